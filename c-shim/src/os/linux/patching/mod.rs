//! Patches the modules of this process, by the plans that the recorder makes or that a file has stored.
//!
//! A module is only patched while no thread can be in the middle of its instructions: when the process starts, or when
//! `dlopen` has loaded it and its constructors have yet to run. `attach` stops all threads instead, and moves those that are.

mod apply;
mod debugger;
mod open_probes;
mod probes;
mod restore;
mod safe_reading;
mod stopped;
mod stored;
mod table;
mod unwinding;

use tracer_rt::log::Kind;
use tracer_rt::plan::{Answer, Failure, Request};
use tracer_rt::region::Region;

pub use open_probes::OpenProbes;
pub use probes::hit_probe;
pub use restore::restore_muted;
pub use safe_reading::expect_seccomp_filter;
pub use stopped::{new_address_of, remove_all, traced_calls};
pub use unwinding::{find_unwinders, is_in_stub, unwinder_rebindings};

use super::elf::{Module, find_module};
use super::{System, injected, modules, paging, real, sys};
use crate::process;
use table::Entry;

/// Planning the largest of programs on a busy machine takes less than this.
const PATIENCE_NS: u64 = 300_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Start,
    /// A module has called `__gmon_start__`.
    Load,
    /// All threads are stopped, or the loader has just mapped the modules and may have yet to relocate them.
    AtRest,
}

fn region() -> Option<&'static Region> {
    process::region().filter(|region| region.header().planning.is_on() || stored::get().is_some())
}

fn report(region: &Region, request: Request, failure: Failure, number: u64) {
    let words = [request.encode(), (failure as u64).to_le_bytes(), number.to_le_bytes()];
    region.intern(&System, Kind::PlanFailure, &[words.as_flattened()]);
}

pub fn patch_at_start() {
    process::region().map(stored::load);
    patch_new_modules(Occasion::Start);
}

pub fn patch_after_load() {
    patch_new_modules(Occasion::Load);
}

pub fn patch_at_rest() {
    patch_new_modules(Occasion::AtRest);
}

pub fn plan_addresses() -> impl Iterator<Item = usize> {
    table::patched().map(|entry| entry.plan_addresses().start)
}

/// Whether `address` is in a module that has been patched.
pub fn is_patched(address: u64) -> bool {
    table::patched().any(|entry| entry.addresses().contains(&(address as usize)))
}

/// Patches the modules that have not been looked at before.
fn patch_new_modules(occasion: Occasion) {
    let Some(region) = region() else { return };
    let _blocked = super::block_signals();
    // The loader's lock is recursive, so the outer iteration keeps other threads from changing the list or the table.
    find_module(|_| {
        table::remove_unloaded();
        let mut is_unanswered = false;
        let has_recorder = region.header().planning.is_on();
        each_new_module(region, |module, request| {
            if has_recorder && stored::build_of(module).is_none() {
                region.intern(&System, Kind::PlanRequest, &[&request.encode()]);
                is_unanswered |= Answer::to(request, region.log()).is_none();
            }
        });
        if is_unanswered {
            region.header().planning.ask_within(&System, PATIENCE_NS, || {
                region.header().expire_lease(&System);
                injected::is_abandoned(region)
            });
        }
        each_new_module(region, |module, request| {
            let result = table::add(module, request).ok_or((Failure::TooManyModules, 0));
            if let Err((failure, number)) =
                result.and_then(|entry| patch(region, entry, module, occasion, has_recorder))
            {
                report(region, request, failure, number);
            }
        });
        if table::patched().next().is_some() {
            unwinding::redirect_unwinders();
            process::found_hooks(region);
            modules::scan_modules();
        }
        Some(())
    });
}

/// After `dlclose`, so that a module which is loaded again at the same address counts as new.
pub fn forget_unloaded_modules() {
    if table::is_in_use() {
        let _blocked = super::block_signals();
        find_module(|_| {
            table::remove_unloaded();
            Some(())
        });
    }
}

fn each_new_module(region: &Region, mut action: impl FnMut(&Module, Request)) {
    let mut is_program = true;
    find_module(|module| {
        if !table::has(module)
            && !module.is_vdso()
            && !real::is_us(module)
            && let Some(file) = modules::log_file(region, module)
        {
            action(module, Request { file, is_program });
        }
        is_program = false;
        None::<()>
    });
}

fn patch(
    region: &Region,
    entry: &Entry,
    module: &Module,
    occasion: Occasion,
    has_recorder: bool,
) -> apply::Outcome<()> {
    if let Some(build) = stored::build_of(module) {
        check_at_rest(module, occasion)?;
        return stored::apply(region, entry, module, build);
    }
    stored::report_if_stale(region, entry.request().file);
    if !has_recorder {
        return Ok(());
    }
    let answer = Answer::to(entry.request(), region.log()).ok_or((Failure::NoAnswer, 0))?;
    if answer.path().next().is_none() {
        return Ok(());
    }
    check_at_rest(module, occasion)?;
    let Some((offset, len)) = answer.place_in_ring_file() else {
        return apply::apply(entry, module, apply::Source::Recorder(answer));
    };
    let apply = |plan: &[u8]| apply::apply(entry, module, apply::Source::Memory(plan));
    paging::with_appended(region, offset, len as usize, apply).unwrap_or(Err((Failure::NoRoom, 0)))
}

fn check_at_rest(module: &Module, occasion: Occasion) -> apply::Outcome<()> {
    // A module that does not announce itself may have been loaded long ago.
    let is_at_rest = match occasion {
        Occasion::Start => is_single_threaded(),
        Occasion::Load => module.imports(c"__gmon_start__"),
        Occasion::AtRest if module.has_text_relocations() => return Err((Failure::TextRelocations, 0)),
        Occasion::AtRest => true,
    };
    if is_at_rest { Ok(()) } else { Err((Failure::MayBeRunning, 0)) }
}

/// Without `/proc` there is no telling, and hardly any program has threads this early.
fn is_single_threaded() -> bool {
    let mut threads = 0;
    if let Ok(tasks) = sys::File::open(c"/proc/self/task", sys::FOLDER) {
        let _ = tasks.list(|_| threads += 1);
    }
    threads <= 1
}
