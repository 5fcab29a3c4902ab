//! Which of the functions with one name a process really calls: the loader chooses among the implementations of
//! an ifunc, and among the versions of a symbol.

use crate::binary::Image;
use crate::binary::image::Symbol;
use crate::os::Memory;

/// What decides whether a process reaches a function by its name.
#[derive(Clone)]
pub enum Binding {
    Always,
    /// It is one of those that the resolver at this address chooses among.
    Implementation {
        resolver: u64,
    },
    /// It serves the programs that were linked against an earlier release of its library.
    OldVersion {
        name: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reached {
    /// Also where there is no telling.
    Yes,
    No,
    /// The loader is about to choose.
    NotYetKnown,
}

/// A file in a process, and what is added to its addresses there.
pub type Mapped<'a> = (&'a Image, u64);

/// The code that calls of `symbols` can lead to. Current versions come first, as breakpoints may run out.
pub fn targets(image: &Image, symbols: &[&Symbol]) -> Vec<(u64, Binding)> {
    let has_current = symbols.iter().any(|symbol| !symbol.is_old_version);
    let (mut implementations, mut plain, mut old) = (Vec::new(), Vec::new(), Vec::new());
    for symbol in symbols {
        if let Some(ifunc) = image.ifunc_at(symbol.address) {
            let binding = Binding::Implementation { resolver: ifunc.resolver };
            implementations.extend(ifunc.implementations.iter().map(|&address| (address, binding.clone())));
        } else if symbol.is_old_version && has_current {
            old.push((symbol.address, Binding::OldVersion { name: symbol.name.to_string() }));
        } else {
            plain.push((symbol.address, Binding::Always));
        }
    }
    [implementations, plain, old].concat()
}

impl Binding {
    /// Whether process `pid`, which has the files `all`, reaches the function at `address` in `home`.
    pub fn is_reached(&self, address: u64, pid: u32, home: Mapped, all: &[Mapped]) -> Reached {
        match self {
            Binding::Always => Reached::Yes,
            Binding::Implementation { resolver } => is_chosen(address, *resolver, pid, home, all),
            Binding::OldVersion { name } if is_imported(name, address, home.0, all) == Some(false) => {
                Reached::No
            }
            Binding::OldVersion { .. } => Reached::Yes,
        }
    }
}

/// Whether any file imports the version of `name` that is at `address` in `home`. `None` if one names no version,
/// which leaves it to the loader.
fn is_imported(name: &str, address: u64, home: &Image, all: &[Mapped]) -> Option<bool> {
    let version = home.versions_of(name).find(|it| it.address == Some(address))?.name?;
    let imports = all.iter().flat_map(|(image, _)| image.versions_of(name)).filter(|it| it.address.is_none());
    let wanted: Vec<_> = imports.map(|import| import.name).collect::<Option<_>>()?;
    Some(wanted.contains(&version))
}

/// Reads the loader's choice from the offset tables. Where it binds lazily, that is only made at the first call,
/// and so every implementation needs its probe.
fn is_chosen(address: u64, resolver: u64, pid: u32, (home, bias): Mapped, all: &[Mapped]) -> Reached {
    let implementations = home.ifunc_at(resolver).map_or(&[][..], |ifunc| &ifunc.implementations);
    let mut answer = Reached::Yes;
    // A process whose files ask for other versions of the name never calls this one.
    if let Some(symbol) = home.symbols_at(resolver).first()
        && all.iter().any(|(image, _)| image.imports(&symbol.name))
        && is_imported(&symbol.name, resolver, home, all) == Some(false)
    {
        answer = Reached::No;
    }
    for &(image, its_bias) in all {
        for (place, slot) in image.slots() {
            let is_for_ifunc = match &slot.symbol {
                Some(name) => home.symbols_at(resolver).iter().any(|symbol| *symbol.name == **name),
                None => std::ptr::eq(image, home) && slot.value == resolver,
            };
            if !is_for_ifunc {
                continue;
            }
            let word =
                Memory::open_to_read(pid).and_then(|memory| memory.read::<u64>(place.wrapping_add(its_bias)));
            match word.ok().map(|word| word.wrapping_sub(bias)) {
                Some(chosen) if chosen == address => return Reached::Yes,
                Some(chosen) if implementations.contains(&chosen) => return Reached::No,
                // A file's slots for its own ifuncs are filled as it is loaded.
                Some(_) if slot.symbol.is_none() => answer = Reached::NotYetKnown,
                _ => {}
            }
        }
    }
    answer
}
