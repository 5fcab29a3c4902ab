//! The modules that have been looked at, and the plan of each that has one.
//!
//! The table only changes under the loader's lock. Hooks and unwinders read it without: they only follow an entry for
//! an address that their own thread is running or will return to, and so that module is not being unloaded.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use tracer_rt::injection::MAX_PLANS;
use tracer_rt::log;
use tracer_rt::plan::{Edit, Function, Plan, Request};

use super::apply::code_at;
use super::debugger;
use crate::os::linux::elf::{Module, find_module};
use crate::os::sys;

/// It is free when zeroed.
pub struct Entry {
    /// A hash of the module's name, which is never 0.
    name: AtomicU64,
    pub bias: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    /// The address and number of its program headers.
    segments: [AtomicUsize; 2],
    file: AtomicU32,
    is_program: AtomicBool,
    is_loaded: AtomicBool,
    /// Where its plan is mapped, or 0.
    plan: AtomicUsize,
    plan_len: AtomicUsize,
    /// The run's count of muted functions when it was last searched for any.
    pub mutings: AtomicU32,
    pub debug_object: debugger::Object,
}

// SAFETY: all its fields are atomics, for which zero is a valid value.
static ENTRIES: [Entry; MAX_PLANS] = unsafe { core::mem::zeroed() };
/// No entry from here on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

fn entries() -> impl Iterator<Item = &'static Entry> {
    ENTRIES.iter().take(USED.load(Relaxed))
}

fn name_of(module: &Module) -> u64 {
    log::hash(module.name().iter().copied()) | 1
}

fn find(module: &Module) -> Option<&'static Entry> {
    let name = name_of(module);
    entries().find(|entry| entry.name.load(Relaxed) == name && entry.bias.load(Relaxed) == module.bias)
}

pub fn is_in_use() -> bool {
    USED.load(Relaxed) != 0
}

pub fn has(module: &Module) -> bool {
    find(module).is_some()
}

pub fn patched() -> impl Iterator<Item = &'static Entry> {
    // The acquire pairs with the release in `Entry::set_plan`.
    entries().filter(|entry| entry.plan.load(Acquire) != 0)
}

pub fn add(module: &Module, request: Request) -> Option<&'static Entry> {
    let index = ENTRIES.iter().position(|entry| entry.name.load(Relaxed) == 0)?;
    let (entry, (start, end), segments) = (&ENTRIES[index], module.range(), module.segment_table());
    entry.name.store(name_of(module), Relaxed);
    entry.bias.store(module.bias, Relaxed);
    entry.start.store(start.wrapping_add(module.bias), Relaxed);
    entry.end.store(end.wrapping_add(module.bias), Relaxed);
    entry.segments[0].store(segments.0, Relaxed);
    entry.segments[1].store(segments.1, Relaxed);
    entry.file.store(request.file, Relaxed);
    entry.is_program.store(request.is_program, Relaxed);
    entry.mutings.store(0, Relaxed);
    USED.fetch_max(index + 1, Relaxed);
    Some(entry)
}

/// Their plans are unmapped too. A thread that was still in a stub would also be about to run the module's own code.
pub fn remove_unloaded() {
    entries().for_each(|entry| entry.is_loaded.store(false, Relaxed));
    find_module(|module| {
        find(module).inspect(|entry| entry.is_loaded.store(true, Relaxed));
        None::<()>
    });
    for entry in entries().filter(|entry| !entry.is_loaded.load(Relaxed)) {
        entry.unmap_plan();
        entry.name.store(0, Relaxed);
    }
}

impl Entry {
    pub fn request(&self) -> Request {
        Request { file: self.file.load(Relaxed), is_program: self.is_program.load(Relaxed) }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    /// The module, without its name.
    pub fn module(&self) -> Module {
        let segments = (self.segments[0].load(Relaxed), self.segments[1].load(Relaxed));
        // SAFETY: these came from the module, which is still loaded as the head of this file explains.
        unsafe { Module::from_segment_table(self.bias.load(Relaxed), segments) }
    }

    pub fn set_plan(&self, mapping: Range<usize>) {
        self.plan_len.store(mapping.len(), Relaxed);
        self.plan.store(mapping.start, Release);
    }

    pub fn unmap_plan(&self) {
        let plan = self.plan.swap(0, Relaxed);
        if plan != 0 {
            self.debug_object.unregister();
            sys::free(plan as *mut u8, self.plan_len.load(Relaxed));
        }
    }

    /// Whether the module's code has the replacement of one of its plan's edits.
    pub fn has_edit(&self, edit: &Edit) -> bool {
        let (module, len) = (self.module(), usize::from(edit.len));
        let expected = edit.relocated(self.plan_addresses().start.wrapping_sub(module.bias) as u32);
        len == 0 || code_at(&module, edit.address, len) == expected.get(..len)
    }

    pub fn has_patched(&self, function: &Function) -> bool {
        self.plan().is_some_and(|plan| plan.edits_of(function).iter().all(|edit| self.has_edit(edit)))
    }

    pub fn plan_addresses(&self) -> Range<usize> {
        let start = self.plan.load(Acquire);
        start..if start == 0 { 0 } else { start + self.plan_len.load(Relaxed) }
    }

    pub fn plan(&self) -> Option<Plan<'static>> {
        let mapping = Some(self.plan_addresses()).filter(|mapping| !mapping.is_empty())?;
        // SAFETY: a mapping that no longer changes, and stays as long as the module does.
        Plan::read(unsafe { core::slice::from_raw_parts(mapping.start as *const u8, mapping.len()) })
    }
}
