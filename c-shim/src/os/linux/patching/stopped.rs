//! What patching needs in a process that has been running, and whose threads are now all stopped.

use tracer_rt::injection;
use tracer_rt::plan::{ALIGNED_SITE, Edit};
use tracer_rt::record::{ENTRY, Slot, Sp};
use tracer_rt::shadow::Frame;

use super::apply::with_writable_code;
use super::table::{self, Entry};
use crate::os::sys::{self, Errno};

/// The patched module that holds `address`, and that address as `nm` prints it.
fn locate(address: u64) -> Option<(&'static Entry, u32)> {
    let entry = table::patched().find(|entry| entry.addresses().contains(&(address as usize)))?;
    Some((entry, (address as usize).wrapping_sub(entry.module().bias) as u32))
}

/// Whether the function that has an edit at `address` has been patched.
fn is_edited(entry: &Entry, address: u32) -> bool {
    let Some(plan) = entry.plan() else { return false };
    let covers = |edit: &Edit| address.wrapping_sub(edit.address) < edit.original_len;
    let function = plan.functions.iter().find(|function| plan.edits_of(function).iter().any(covers));
    function.is_some_and(|function| entry.has_patched(function))
}

/// Where a thread that was about to run the instruction at `address` must go on, since a jump may have replaced that.
pub fn new_address_of(address: usize) -> usize {
    let copy = locate(address as u64).and_then(|(entry, own)| {
        let offset = entry.plan()?.copy_of(own).filter(|_| is_edited(entry, own))?;
        Some(entry.plan_addresses().start + offset as usize)
    });
    copy.unwrap_or(address)
}

/// The calls of a frame whose ends will be events: that of its function, and then its call into a library.
pub fn traced_calls(frame: &injection::Frame) -> impl Iterator<Item = Frame> + use<> {
    let is_traced = locate(frame.function).is_some_and(|(entry, own)| {
        let function = entry.plan().and_then(|plan| plan.function_at(own.into()));
        function.is_some_and(|function| function.is_traced != 0 && entry.has_patched(function))
    });
    let library_call = locate(frame.callee_returns_to).and_then(|(entry, own)| {
        let slot = entry.plan()?.library_call_returning_to(own).filter(|_| is_edited(entry, own - 1))?;
        Some(open_call(entry.module().bias as u64 + u64::from(slot), frame.callee_sp))
    });
    is_traced.then(|| open_call(frame.function, frame.sp)).into_iter().chain(library_call)
}

/// As a stub's entry would have left it, but for the time.
fn open_call(function: u64, sp: u64) -> Frame {
    let entry = Slot::event(ENTRY, function, function + (sp & u64::from(ALIGNED_SITE)), Sp::of(sp));
    Frame { value: entry.value, since: 0, sp: entry.sp(), flags: Frame::OLDER }
}

/// Puts all original code back, and unmaps the plans. No thread may be in a stub or on a trampoline.
pub fn remove_all() -> sys::Result<()> {
    for entry in table::patched() {
        let (module, Some(plan)) = (entry.module(), entry.plan()) else { continue };
        let undo_edits = || {
            let edits = plan.functions.iter().flat_map(|function| plan.edits_of(function));
            for edit in edits.filter(|edit| entry.has_edit(edit)) {
                let Some(original) = plan.original(edit) else { continue };
                let address = module.bias.wrapping_add(edit.address as usize) as *mut u8;
                // SAFETY: the module's code, which has this edit and is writable now. No thread runs.
                unsafe { address.copy_from_nonoverlapping(original.as_ptr(), edit.len.into()) };
            }
        };
        with_writable_code(&module, undo_edits).map_err(|(_, errno)| Errno(errno as i32))?;
        entry.unmap_plan();
    }
    Ok(())
}
