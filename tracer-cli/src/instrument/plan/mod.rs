//! Plans how to trace a binary that has no hooks: which bytes to replace, and the stubs that they jump to.
//!
//! Every entry and every exit gets an event of its own, so no return address changes. A function is patched wholly or
//! not at all, and when in doubt not at all. The steps are [`survey`], then for each function [`body`], [`placement`]
//! and [`output`]. The result is a file in the layout of [`tracer_rt::plan`]. Nothing here touches a process but
//! [`service`], which answers the shim's requests.

mod batch;
mod body;
mod cache;
pub mod choices;
mod code;
mod coverage;
mod debug_object;
pub mod failures;
mod instruction;
mod outcomes;
pub mod output;
mod placement;
pub mod probes;
mod refusal;
pub mod selection;
pub mod service;
mod space;
pub mod stored;
mod survey;
mod tail_calls;
mod x86_64;

use std::collections::BTreeSet;

use object::Architecture;
use rayon::prelude::*;

pub use coverage::Coverage;
pub use refusal::{ModuleRefusal, Refusal};

use crate::binary::Image;
use code::Code;
use output::Output;
use selection::Selection;
use survey::Survey;
use tail_calls::TailCalls;
use x86_64 as cpu;

/// The functions that one core takes at a time. They lend each other room, so the plan depends on this number.
const BATCH: usize = 256;
/// Stubs must be within 2 GiB of all of a binary, and need room themselves.
const MAX_SPAN: u64 = 1 << 30;

/// The address of each selected function, in order, and why it is left alone if it is.
type Verdicts = Vec<(u64, Option<Refusal>)>;

pub struct Planned {
    pub file: Vec<u8>,
    pub verdicts: Verdicts,
}

/// Whether anything of a binary may be patched. This only reads its headers and symbols.
pub fn check(image: &Image) -> Result<(), ModuleRefusal> {
    let has_section = |names: &[&str]| names.iter().any(|name| image.file.section(name).is_some());
    let span = image.span();
    if !image.is_elf || image.architecture != Architecture::X86_64 {
        Err(ModuleRefusal::OtherSystem)
    } else if has_section(&[".go.buildinfo", ".gopclntab", ".note.go.buildid"]) {
        Err(ModuleRefusal::MovesStacks("Go"))
    } else if image.defines("caml_try_realloc_stack") {
        Err(ModuleRefusal::MovesStacks("OCaml"))
    } else if has_section(&[".note.GNU-split-stack"]) || image.defines("__morestack") {
        Err(ModuleRefusal::MovesStacks("-fsplit-stack"))
    } else if image.defines("_dl_debug_state") {
        Err(ModuleRefusal::Loader)
    } else if image.defines("_Unwind_SetIP")
        && !image.imports("__libc_start_main")
        && !image.defines("__gxx_personality_v0")
    {
        Err(ModuleRefusal::Unwinder)
    } else if image.file.has_shim() {
        Err(ModuleRefusal::Shim)
    } else if span.end.saturating_sub(span.start) > MAX_SPAN || span.end > 2 * MAX_SPAN {
        Err(ModuleRefusal::TooLarge)
    } else if !image.has_sound_code() {
        Err(ModuleRefusal::Damaged)
    } else {
        Ok(())
    }
}

pub fn make(image: &Image, selection: &Selection) -> Result<Planned, ModuleRefusal> {
    check(image)?;
    let code = Code::new(image);
    let survey = Survey::of(&code);
    if survey.functions.iter().all(|function| function.refusal == Some(Refusal::NoUnwindData)) {
        return Err(ModuleRefusal::NoUnwindData);
    }
    // Whether a successor has room is only known once it is planned. Without it, others may be reached.
    let mut unfit = BTreeSet::new();
    loop {
        // A function that has hooks is a frame of its own, and the exit hook is all that it jumps to.
        let tail_calls = match image.has_hooks() {
            true => TailCalls::default(),
            false => TailCalls::find(&code, &survey, selection, &unfit),
        };
        let (mut output, verdicts) = plan_batches(&code, &survey, selection, &tail_calls)?;
        if output.unfit_successors.is_empty() {
            output.notes.cut_short = tail_calls.cut_short;
            return Ok(Planned { file: output.into_file(), verdicts });
        }
        unfit.extend(output.unfit_successors);
    }
}

fn plan_batches(
    code: &Code,
    survey: &Survey,
    selection: &Selection,
    tail_calls: &TailCalls,
) -> Result<(Output, Verdicts), ModuleRefusal> {
    let (mut output, mut verdicts) = (Output::for_file(), Vec::new());
    let batches: Vec<_> = survey.functions.chunks(BATCH).collect();
    // A few rounds, so that the batches' own outputs are not all in memory beside the whole.
    for round in batches.chunks(128) {
        let planned: Vec<_> =
            round.par_iter().map(|batch| batch::plan(code, survey, batch, selection, tail_calls)).collect();
        for (batch, its_verdicts) in planned {
            output.append(batch);
            verdicts.extend(its_verdicts);
        }
        if output.stubs.len() as u64 > MAX_SPAN / 4 {
            return Err(ModuleRefusal::TooLarge);
        }
    }
    Ok((output, verdicts))
}
