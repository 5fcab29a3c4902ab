//! What to read of a probed call, and what the bytes mean.
//!
//! The user's [`Probe`]s and a function's declaration give a [`Signature`]: a recipe for the entry and one for the return,
//! and the formats of what they write. The shim runs the recipes in the program. The kernel's probes have them run here,
//! over the registers alone.

mod capture;
mod expression;
mod libc_names;
mod place;
mod probe;
mod prototypes;
mod recipe;
mod signature;

use std::collections::BTreeMap;

use tracer_rt::recipe::Step;
use tracer_rt::recipe::register::{ARGUMENTS, RAX};

pub use expression::Capture;
pub use probe::{Probe, Spec, SpecArgument};
pub use signature::{Moment, Signature};

use crate::binary::Binary;
use crate::binary::types::{Declaration, Home, Meaning, Piece, Scalar, Shape, Type, Variable};
use crate::text::shell_word;
use crate::trace::{ERRNO_NAME, Module, RESULT_NAME};
use place::Place;
use prototypes::Prototype;
use recipe::Builder;

/// By DWARF's numbers.
const REGISTER_NAMES: [&str; 10] = ["rax", "rdx", "rcx", "", "rsi", "rdi", "", "rsp", "r8", "r9"];

/// A function's signature, and why some of its captures show `?`, each with the index of its probe.
pub struct Described {
    pub signature: Signature,
    pub failures: Vec<(usize, String)>,
}

/// `wanted` has the indices of the `probes` that match each function of `binary`.
pub fn describe(
    binary: &Binary,
    probes: &[Probe],
    wanted: &BTreeMap<u64, Vec<usize>>,
) -> BTreeMap<u64, Described> {
    let mut described = BTreeMap::new();
    let mut add = |address: u64, declaration: Option<Declaration>| {
        // Functions that share their code need not share the names or types of their parameters.
        let declaration = declaration.filter(|_| binary.names(address, true).len() <= 1);
        let prototype = Prototype::of(binary, address, declaration.is_some());
        let probes = wanted[&address].iter().map(|&index| (index, &probes[index]));
        let mut found = match &prototype {
            Some(prototype) => build(Some(&prototype.declaration()), Some(prototype), probes, &ARGUMENTS),
            None => build(declaration.as_ref(), None, probes, &ARGUMENTS),
        };
        found.signature.replaces_process = prototypes::replaces_process(binary, address);
        described.insert(address, found);
    };
    let addresses: Vec<_> = wanted.keys().copied().collect();
    match binary.dwarf().filter(|_| !addresses.is_empty()) {
        Some(dwarf) => dwarf.declarations(&binary.image, &addresses, add),
        None => addresses.into_iter().for_each(|address| add(address, None)),
    }
    described
}

/// Tells of debug information that [`describe`] has lacked so far.
pub fn missing_debug_file(binary: &Binary, module: &Module) -> Option<String> {
    let why = binary.dwarf()?.missing_split_file()?;
    Some(format!(
        "probes in {} show registers in place of parameters: {why}",
        shell_word(&module.display_path())
    ))
}

/// For an instruction that is no function's start. It may be just after a call, as well as just before one.
#[cfg(target_os = "linux")]
pub fn describe_instant(probes: &[Probe], wanted: &[usize]) -> Described {
    let registers = [&ARGUMENTS[..], &[RAX]].concat();
    build(None, None, wanted.iter().map(|&index| (index, &probes[index])), &registers)
}

fn in_register(name: &str, register: u8) -> Variable<'static> {
    let (kind, pieces) = (Type::of(Shape::Scalar(Scalar::RAW)), vec![Piece::whole(Home::Register(register))]);
    Variable { name: name.into(), kind, pieces }
}

/// Without a declaration, a probe shows `registers`.
fn build<'p>(
    declaration: Option<&Declaration>,
    prototype: Option<&Prototype>,
    probes: impl Iterator<Item = (usize, &'p Probe)> + Clone,
    registers: &[u8],
) -> Described {
    let (mut entry, mut exit, mut failures) = (Builder::default(), Builder::default(), Vec::new());
    let shows_all = probes.clone().any(|(_, probe)| probe.capture.is_none());
    if shows_all {
        match declaration {
            Some(declaration) => {
                entry.max_array_bytes = prototype.map(|_| prototypes::MAX_BUFFER_BYTES);
                declaration.parameters.iter().for_each(|parameter| entry.add_variable(parameter));
                declaration.result.iter().for_each(|result| exit.add_variable(result));
            }
            None => {
                let named = |&register: &u8| in_register(REGISTER_NAMES[usize::from(register)], register);
                registers.iter().map(named).for_each(|register| entry.add_variable(&register));
                exit.add_variable(&in_register(RESULT_NAME, RAX));
            }
        }
        prototype.inspect(|prototype| add_outputs(prototype, &mut entry, &mut exit));
    }
    let mut names = Vec::new();
    for (index, capture) in probes.filter_map(|(index, probe)| Some((index, probe.capture.as_ref()?))) {
        if names.contains(&&capture.name) {
            continue;
        }
        names.push(&capture.name);
        let builder = if capture.is_at_return() { &mut exit } else { &mut entry };
        if let Err(why) = capture::add(capture, declaration, builder) {
            builder.add_unknown(&capture.name);
            failures.push((index, why));
        }
    }
    let result = declaration.and_then(|declaration| declaration.result.as_ref());
    if result.is_some_and(|result| result.pieces.iter().any(|piece| piece.home == Home::BehindFirstArgument))
    {
        entry.remember(&ARGUMENTS[..1]);
    }
    let fails_with = prototype.filter(|_| shows_all).and_then(|prototype| prototype.fails_with);
    Described { signature: Signature::new(entry.finish(), exit.finish(), fails_with), failures }
}

/// `errno`, and the buffer that the function has filled.
fn add_outputs(prototype: &Prototype, entry: &mut Builder, exit: &mut Builder) {
    if prototype.fails_with.is_some() {
        let errno = Shape::Scalar(Scalar { bytes: 4, meaning: Meaning::Errno });
        exit.add(ERRNO_NAME, &Place::Word(vec![Step::Errno]), &errno);
    }
    if let Some((name, position)) = prototype.filled_buffer() {
        entry.remember(&ARGUMENTS[position..][..2]);
        // With `MSG_TRUNC`, the result can be more than there was room for.
        let count = [Step::Register(RAX), Step::Recall(1), Step::Minimum];
        exit.add_bytes(name, &[Step::Recall(0)], &count, prototypes::MAX_BUFFER_BYTES);
    }
}
