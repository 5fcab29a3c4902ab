//! Sections of LLVM stack maps, from binaries and from traces, with their functions' names.

mod binary;
mod registers;

use anyhow::{Context, Result, ensure};
use object::Architecture;
use rustc_hash::FxHashMap;
use tracer_rt::stackmap::{self, Map};

pub use binary::of_binary;
pub use registers::register_name;

use crate::trace::Trace;

pub struct Section {
    /// What it is part of, in words.
    pub origin: String,
    pub pid: Option<u32>,
    pub architecture: Architecture,
    bytes: Vec<u8>,
    /// By where their addresses are in `bytes`.
    targets: FxHashMap<usize, Target>,
}

/// The function that an entry is for.
#[derive(Clone, Default)]
pub struct Target {
    pub symbol: Option<String>,
    /// As `nm` prints it, or where generated code was.
    pub address: u64,
}

impl Section {
    /// `resolve` is given each function, once the whole section is known to be sound.
    fn new(
        origin: String,
        architecture: Architecture,
        bytes: Vec<u8>,
        resolve: impl Fn(&stackmap::Function) -> Target,
    ) -> Result<Section> {
        let maps: Vec<_> = stackmap::maps(&bytes).collect::<Result<_, _>>()?;
        let functions = maps.iter().flat_map(Map::functions);
        let targets = functions.map(|function| (function.address_offset, resolve(&function))).collect();
        Ok(Section { origin, pid: None, architecture, bytes, targets })
    }

    pub fn maps(&self) -> impl Iterator<Item = Map<'_>> {
        stackmap::maps(&self.bytes).flatten()
    }

    pub fn target(&self, function: &stackmap::Function) -> &Target {
        &self.targets[&function.address_offset]
    }
}

/// In the order in which they were registered.
pub fn of_trace(trace: &Trace) -> Result<Vec<Section>> {
    ensure!(
        !trace.stack_maps.is_empty(),
        "no JIT code has registered stack maps in it; add tracer_llvm.h to the program, or for MCJIT use \
         `record --jit`. For code that was compiled ahead of time, give its binary"
    );
    let sections = trace.stack_maps.values().map(|maps| {
        let origin = format!("generated code of process {}, section at {:#x}", maps.pid, maps.address);
        let names: FxHashMap<_, _> = maps.names.iter().cloned().collect();
        let resolve =
            |it: &stackmap::Function| Target { symbol: names.get(&it.address).cloned(), address: it.address };
        let section =
            Section::new(origin.clone(), registers::architecture(&maps.cpu), maps.bytes.clone(), resolve);
        Ok(Section { pid: Some(maps.pid), ..section.context(origin)? })
    });
    sections.collect()
}
