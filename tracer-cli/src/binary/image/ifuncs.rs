//! Indirect functions, whose code the loader chooses by calling a resolver.

use object::Architecture;

use super::Image;
use crate::binary::x86_64;

pub struct Ifunc {
    pub name: String,
    pub resolver: u64,
    /// The functions that the resolver chooses among. It is empty if they cannot be told.
    pub implementations: Vec<u64>,
}

impl Image {
    pub fn ifuncs(&self) -> &[Ifunc] {
        self.ifuncs.get_or_init(|| {
            let mut symbols: Vec<_> =
                self.symbols().iter().filter(|it| it.is_indirect && it.is_defined).collect();
            symbols.dedup_by_key(|symbol| symbol.address);
            let ifuncs = symbols.into_iter().map(|symbol| Ifunc {
                name: symbol.base_name().into(),
                resolver: symbol.address,
                implementations: match self.architecture {
                    Architecture::X86_64 => x86_64::implementations(self, symbol.address),
                    _ => Vec::new(),
                },
            });
            ifuncs.collect()
        })
    }

    pub fn ifunc_at(&self, resolver: u64) -> Option<&Ifunc> {
        self.ifuncs().iter().find(|ifunc| ifunc.resolver == resolver)
    }
}
