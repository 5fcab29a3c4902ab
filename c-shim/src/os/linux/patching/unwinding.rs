//! Lets the program's unwinders find the unwind data of stubs, for when a signal has interrupted one.
//!
//! The loader does not know of plans. So the slot through which an unwinder asks about an address is pointed here.
//! Registering the data with libgcc instead would make it allocate in signal handlers, and lock for every frame.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::table;
use crate::os::linux::c_library::page_bytes;
use crate::os::linux::elf::{Module, find_module};
use crate::os::sys;

const FIND_FDE: &[u8] = b"_Unwind_Find_FDE";
const FIND_OBJECT: &[u8] = b"_dl_find_object";

static REAL_FIND_FDE: AtomicUsize = AtomicUsize::new(0);
static REAL_FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The loader's count of loads when the modules were last searched for unwinders.
static SEARCHED_AT: AtomicUsize = AtomicUsize::new(0);

/// libgcc's `struct dwarf_eh_bases`.
#[repr(C)]
struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    unwind_index: usize,
}

pub fn is_in_stub(address: u64) -> bool {
    table::patched().any(|entry| entry.plan_addresses().contains(&(address as usize)))
}

/// The record for a stub or trampoline at `address`, and the address that it starts at.
fn find_record(address: usize) -> Option<(usize, usize)> {
    table::patched().find_map(|entry| {
        let mapping = entry.plan_addresses();
        if mapping.contains(&address) {
            let offset = (address - mapping.start) as u32;
            let start = address - (offset % tracer_rt::plan::UNWIND_SPAN) as usize;
            return Some((mapping.start + entry.plan()?.unwind_record(offset)? as usize, start));
        }
        let plan = entry.addresses().contains(&address).then(|| entry.plan())??;
        plan.trampolines.binary_search(&(address.wrapping_sub(entry.bias.load(Relaxed)) as u32)).ok()?;
        // SAFETY: an address in the module's code.
        let is_there = unsafe { (address as *const u8).read() } == crate::cpu::JUMP_OPCODE;
        is_there.then_some((mapping.start + plan.header.trampoline_record as usize, address))
    })
}

unsafe extern "C" fn find_fde(address: usize, bases: *mut Bases) -> usize {
    // SAFETY: the unwinder's own arguments, and the function that the slot stood for, which has this type.
    unsafe {
        if let Some((record, function)) = find_record(address) {
            bases.write(Bases { text: 0, data: 0, function });
            return record;
        }
        core::mem::transmute::<usize, unsafe extern "C" fn(_, _) -> usize>(REAL_FIND_FDE.load(Relaxed))(
            address, bases,
        )
    }
}

unsafe extern "C" fn find_object(address: usize, found: *mut FoundObject) -> c_int {
    type Find = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;
    let entry = table::patched().find(|entry| entry.plan_addresses().contains(&address));
    // SAFETY: as in `find_fde`. A stub counts as part of its module, but for its unwind data.
    unsafe {
        let real = core::mem::transmute::<usize, Find>(REAL_FIND_OBJECT.load(Relaxed));
        let Some((entry, Some(plan))) = entry.map(|entry| (entry, entry.plan())) else {
            return real(address, found);
        };
        let (result, mapping) = (real(entry.addresses().start, found), entry.plan_addresses());
        ((*found).start, (*found).end) = (mapping.start, mapping.end);
        (*found).unwind_index = mapping.start + plan.header.unwind_index.offset as usize;
        result
    }
}

/// Call with the loader's lock held.
pub fn redirect_unwinders() {
    let loads = find_module(|first| Some(first.loads as usize)).unwrap_or(0);
    if SEARCHED_AT.swap(loads, Relaxed) == loads {
        return;
    }
    let (find_fde_at, find_object_at) =
        (find_module(|it| it.lookup(FIND_FDE)), find_module(|it| it.lookup(FIND_OBJECT)));
    REAL_FIND_FDE.store(find_fde_at.unwrap_or(0), Relaxed);
    REAL_FIND_OBJECT.store(find_object_at.unwrap_or(0), Relaxed);
    find_module(|module| {
        // The shared libgcc calls its own function through a slot. A copy that is linked in asks the C library.
        if find_fde_at.is_some_and(|address| module.contains(address)) {
            rebind(module, FIND_FDE, find_fde as *const () as usize);
        } else if find_object_at.is_some_and(|address| !module.contains(address)) {
            rebind(module, FIND_OBJECT, find_object as *const () as usize);
        }
        None::<()>
    });
}

fn rebind(module: &Module, name: &[u8], function: usize) {
    for relocation in module.relocations() {
        if !relocation.is_binding() || module.name_of(&relocation.symbol) != Some(name) {
            continue;
        }
        let address = module.bias.wrapping_add(relocation.offset);
        let page = address - address % page_bytes()..(address + 1).next_multiple_of(page_bytes());
        let is_read_only = module.is_made_read_only(page.clone());
        // SAFETY: an aligned slot of the offset table, which gets a function of the same type. Its page ends with the
        // rights that the loader gave it.
        unsafe {
            let slot = AtomicUsize::from_ptr(address as *mut usize);
            if slot.load(Relaxed) == function
                || (is_read_only && sys::protect(page.clone(), sys::READABLE | sys::WRITABLE).is_err())
            {
                continue;
            }
            slot.store(function, Relaxed);
            if is_read_only {
                let _ = sys::protect(page, sys::READABLE);
            }
        }
    }
}
