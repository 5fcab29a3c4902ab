//! The functions behind `tracer.h`, which documents them.

use core::ffi::{CStr, c_char, c_int, c_void};

use tracer_rt::links::{FlowKind, LinkMark};
use tracer_rt::log::Kind;
use tracer_rt::mark::Mark;
use tracer_rt::record::{ENTRY, EXIT, SPAN_BASE, Slot, Sp};
use tracer_rt::region::Region;
use tracer_rt::settings::SNAPSHOT_MARK;

use crate::{cpu, gate, hooks, jumps, os, process, run};

const MAX_NAME_BYTES: usize = 1024;

/// A program that calls the API writes events, with or without hooks.
fn region() -> Option<&'static Region> {
    process::ensure_started();
    let region = process::region()?;
    if !process::has_hooks() && process::found_hooks(region) {
        os::scan_modules();
    }
    Some(region)
}

/// The log id of a name: 0, which reads as a name that was lost, if the log is full.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn intern(name: *const c_char) -> Option<u32> {
    // SAFETY: the caller's promise.
    let name = if name.is_null() { b"(null)" } else { unsafe { CStr::from_ptr(name) }.to_bytes() };
    Some(region()?.intern(&os::System, Kind::Name, &[&name[..name.len().min(MAX_NAME_BYTES)]]).unwrap_or(0))
}

/// # Safety
/// As for [`intern`].
#[inline(always)]
unsafe fn span(kind: u64, name: *const c_char) {
    // SAFETY: the caller's promise.
    if let Some(name) = unsafe { intern(name) } {
        hooks::write(Slot::event(kind, SPAN_BASE + u64::from(name), 0, Sp::of(cpu::stack_pointer())));
    }
}

#[unsafe(no_mangle)]
extern "C" fn tracer_shim_set_paused(paused: c_int) {
    if let Some(region) = region() {
        gate::set_paused(region.header(), paused != 0);
        // Any write makes this thread start or stop now, and not at its next call.
        hooks::mark(Mark::Pad);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracer_shim_span_begin(name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { span(ENTRY, name) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracer_shim_span_end(name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { span(EXIT, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracer_shim_mark(name: *const c_char, value: u64) {
    // SAFETY: the header asks for a C string.
    if let Some(name) = unsafe { intern(name) } {
        hooks::mark(Mark::User { name, value });
    }
}

#[unsafe(no_mangle)]
extern "C" fn tracer_shim_flow_begin(id: u64) {
    if region().is_some() {
        hooks::mark(Mark::Link(LinkMark::FlowBegin { kind: FlowKind::Job, id }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn tracer_shim_flow_end(id: u64) {
    if region().is_some() {
        hooks::mark(Mark::Link(LinkMark::FlowEnd { kind: FlowKind::Job, id }));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracer_shim_snapshot(path: *const c_char) -> c_int {
    let Some(region) = region() else { return -1 };
    let name = region.intern(&os::System, Kind::Name, &[SNAPSHOT_MARK.as_bytes()]).unwrap_or(0);
    hooks::mark(Mark::User { name, value: 0 });
    if path.is_null() {
        return 0;
    }
    process::note_alive(region);
    // SAFETY: the header asks for a C string.
    run::write_snapshot(region, unsafe { CStr::from_ptr(path) }.to_bytes()).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn tracer_shim_fiber_switch(from: *const c_void, to: *const c_void) {
    jumps::switch_fiber(from.addr() as u64, to.addr() as u64);
}

#[unsafe(no_mangle)]
extern "C" fn tracer_shim_fiber_forget(fiber: *const c_void) {
    jumps::forget_fiber(fiber.addr() as u64);
}
