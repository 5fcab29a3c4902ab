//! Points the slots through which modules call a function at one of ours, and back again.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::c_library::page_bytes;
use super::elf::{Module, Relocation, find_module};
use super::sys;

/// It does nothing if either address is 0.
pub struct Rebinding {
    pub name: &'static [u8],
    /// The function that ours calls on to.
    pub real: usize,
    pub ours: usize,
}

/// A slot that the loader has bound to another function stays, and so does one that it has yet to relocate.
pub fn apply(rebindings: &[Rebinding]) {
    change_slots(rebindings, |rebinding, value, is_unbound| {
        (value == rebinding.real || is_unbound).then_some(rebinding.ours)
    });
}

pub fn undo(rebindings: &[Rebinding]) {
    change_slots(rebindings, |rebinding, value, _| (value == rebinding.ours).then_some(rebinding.real));
}

/// `new_value` gets what a slot holds, and whether that is the code which binds it at its first call.
fn change_slots(rebindings: &[Rebinding], new_value: impl Fn(&Rebinding, usize, bool) -> Option<usize>) {
    let is_complete = |rebinding: &&Rebinding| rebinding.real != 0 && rebinding.ours != 0;
    find_module(|module| {
        for relocation in module.relocations().filter(|relocation| relocation.is_binding()) {
            let name = module.name_of(&relocation.symbol);
            let Some(rebinding) = rebindings.iter().find(|it| Some(it.name) == name).filter(is_complete)
            else {
                continue;
            };
            // SAFETY: an aligned slot of the module's offset table.
            let slot =
                unsafe { AtomicUsize::from_ptr(module.bias.wrapping_add(relocation.offset) as *mut usize) };
            let value = slot.load(Relaxed);
            let is_unbound = relocation.is_lazy() && module.contains(value);
            if is_unbound && asks_for_old_version(module, &relocation, rebinding.name) {
                continue;
            }
            if let Some(new) = new_value(rebinding, value, is_unbound) {
                store(module, slot, new);
            }
        }
        None::<()>
    });
}

/// On x86-64, glibc keeps its first condition variables, which have another layout, for callers that name no later version.
fn asks_for_old_version(module: &Module, relocation: &Relocation, name: &[u8]) -> bool {
    cfg!(target_arch = "x86_64")
        && name.starts_with(b"pthread_cond_")
        && module.version_needed(relocation).is_none_or(|version| version == b"GLIBC_2.2.5")
}

fn store(module: &Module, slot: &AtomicUsize, function: usize) {
    let address = slot.as_ptr().addr();
    let page = address - address % page_bytes()..(address + 1).next_multiple_of(page_bytes());
    if !module.is_made_read_only(page.clone()) {
        return slot.store(function, Relaxed);
    }
    // SAFETY: the page ends with the rights that the loader gave it.
    unsafe {
        if sys::protect(page.clone(), sys::READABLE | sys::WRITABLE).is_ok() {
            slot.store(function, Relaxed);
            let _ = sys::protect(page, sys::READABLE);
        }
    }
}
