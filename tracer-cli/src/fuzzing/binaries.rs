//! Programs and their debug information: ELF with DWARF, PE, PDB, and unwind tables.

use std::collections::BTreeMap;
use std::io::Cursor;

use addr2line::gimli::X86_64;
use pdb_addr2line::pdb::PDB;

use super::{folder, plans};
use crate::binary::inspection::Inspection;
use crate::binary::linkage::Linkage;
use crate::binary::unwinder::{self, MAX_FRAMES, Registers, StackCopy, Unwinder};
use crate::binary::x86_64::exits::Outline;
use crate::binary::{Binaries, Binary, Image, Search, module_at, resolvers};
use crate::instrument::plan::{self, selection::Selection};
use crate::trace::Module;
use crate::values::{self, Probe, Spec};

/// A damaged table can claim any number of functions, and the first ones reach the same code.
const MAX_FUNCTIONS: usize = 32;

/// What `inspect`, the naming of calls and of crashes, and `--probe` read of a program.
pub fn program(input: &[u8]) {
    let folder = folder([("binary", input)]);
    let path = folder.path().join("binary");
    let Ok(module) = module_at(&path) else { return };
    let Ok(binary) = Binary::open(&module, &Search::default()) else { return };
    Linkage::of(&binary.image.file);
    resolvers::warnings(&path);
    let _ = Inspection::of(module, &binary, std::iter::empty(), true);
    let addresses: Vec<_> = binary.function_addresses().take(MAX_FUNCTIONS).collect();
    for &address in &addresses {
        let inside = address.saturating_add(9);
        binary.with_inlined(inside, binary.describe(inside, false));
        binary.inline_chain(inside);
        binary.prologue(address);
        binary.folding_problem(address);
        binary.image.variable_around(inside);
    }
    binary.problem(true);
    if plan::check(&binary.image).is_ok() {
        probe(&binary, &addresses);
    }
}

fn probe(binary: &Binary, addresses: &[u64]) {
    for function in addresses.iter().filter_map(|&address| binary.image.function_at(address)) {
        let _ = Outline::of(&binary.image, function);
    }
    let wanted: BTreeMap<_, _> = addresses.iter().map(|&address| (address, vec![0])).collect();
    let described = values::describe(binary, &[Probe { spec: Spec::Address(0), capture: None }], &wanted);
    let probes = described.into_iter().map(|(address, it)| (address, it.signature)).collect();
    if let Ok(planned) = plan::make(&binary.image, &Selection { probes, ..Selection::default() }) {
        plans::check(&binary.image, &tracer_rt::plan::Plan::read(&planned.file).expect("a plan can be read"));
    }
}

/// A PDB whose program is missing, and has the build id that the PDB claims.
pub fn pdb(input: &[u8]) {
    const CODE: std::ops::Range<u64> = 0x1000..0x1200;
    let read_id = || {
        let mut pdb = PDB::open(Cursor::new(input)).ok()?;
        let information = pdb.pdb_information().ok()?;
        let age = pdb.debug_information().ok()?.age().unwrap_or(information.age);
        Some([&information.guid.to_bytes_le()[..], &age.to_le_bytes()].concat())
    };
    // The library's panics are for the product to catch, which it does below.
    let build_id = std::panic::catch_unwind(read_id).ok().flatten().unwrap_or(vec![0; 20]);
    let mut module = Module { path: br"C:\program.exe".into(), build_id, ..Module::default() };
    let folder = folder([("program.pdb", input)]);
    let mut binaries = Binaries::new(Search::new(None, vec![folder.path().into()]));
    for offset in CODE.step_by(16) {
        let function = binaries.describe(0, &mut module, offset, offset % 32 == 0);
        binaries.with_inlined(0, &module, offset, function);
    }
}

/// A program, whose last bytes also serve as the stack. It is unwound from several places in each function.
pub fn unwinder(input: &[u8]) {
    let folder = folder([("binary", input)]);
    let Ok(module) = module_at(&folder.path().join("binary")) else { return };
    let Ok(image) = Image::open(&module, &Search::default()) else { return };
    let functions: Vec<_> = image.parts().iter().take(MAX_FUNCTIONS).map(|part| part.range.clone()).collect();
    let stack = StackCopy { start: 0x7000, bytes: &input[input.len().saturating_sub(256)..] };
    let mut tables = Unwinder::new(image.into());
    for address in functions.into_iter().flat_map(|range| range.step_by(5).take(8)) {
        let mut registers = Registers([Some(stack.start + 64); 17]);
        registers.set(X86_64::RSP, Some(stack.start));
        registers.set(X86_64::RA, Some(address));
        let backtrace =
            unwinder::unwind(registers, |address, registers| Some(tables.step(address, registers, &stack)));
        assert!(backtrace.frames.len() <= MAX_FRAMES);
        assert!(backtrace.frames.iter().all(|frame| frame.cfa.is_none_or(|cfa| cfa > frame.sp)));
    }
}
