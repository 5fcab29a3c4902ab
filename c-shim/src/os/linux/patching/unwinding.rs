//! Lets the program's unwinders find the unwind data of stubs, for when a signal has interrupted one.
//!
//! The loader does not know of plans, nor of a shim that was injected. So the slot through which an unwinder asks about an address is pointed here.
//! Registering the data with libgcc instead would make it allocate in signal handlers, and lock for every frame.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::table;
use crate::os::injected;
use crate::os::linux::elf::find_module;
use crate::os::linux::rebinding::{self, Rebinding};

const FIND_FDE: &[u8] = b"_Unwind_Find_FDE";
const FIND_OBJECT: &[u8] = b"_dl_find_object";

static REAL_FIND_FDE: AtomicUsize = AtomicUsize::new(0);
static REAL_FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The loader's count of loads when the modules were last searched for unwinders.
static SEARCHED_AT: AtomicUsize = AtomicUsize::new(usize::MAX);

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

/// The same for an address in a shim that was injected.
fn find_own_record(address: usize) -> Option<(usize, usize)> {
    let index = injected::own_module().filter(|own| own.contains(address))?.unwind_index()?;
    // SAFETY: linkers write three words, the last of which counts the sorted pairs of a function and its record.
    let pairs: &[[i32; 2]] =
        unsafe { core::slice::from_raw_parts((index + 12) as _, *((index + 8) as *const u32) as usize) };
    let at = |offset: i32| index.wrapping_add_signed(offset as isize);
    let &[function, record] =
        pairs[..pairs.partition_point(|&[function, _]| at(function) <= address)].last()?;
    Some((at(record), at(function)))
}

unsafe extern "C" fn find_fde(address: usize, bases: *mut Bases) -> usize {
    // SAFETY: the unwinder's own arguments, and the function that the slot stood for, which has this type.
    unsafe {
        if let Some((record, function)) = find_record(address).or_else(|| find_own_record(address)) {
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
        if let Some(own) = injected::own_module().filter(|own| own.contains(address)) {
            // The rest of the answer has to be some module's, so it is that of the loader.
            let result = real(REAL_FIND_OBJECT.load(Relaxed), found);
            ((*found).start, (*found).end) = (own.bias, own.bias + own.range().1);
            (*found).unwind_index = own.unwind_index().unwrap_or(0);
            return result;
        }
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
    find_unwinders();
    rebinding::apply(&unwinder_rebindings());
}

pub fn find_unwinders() {
    REAL_FIND_FDE.store(find_module(|it| it.lookup(FIND_FDE)).unwrap_or(0), Relaxed);
    REAL_FIND_OBJECT.store(find_module(|it| it.lookup(FIND_OBJECT)).unwrap_or(0), Relaxed);
}

/// The shared libgcc calls its own function through a slot. A copy that is linked in asks the C library.
pub fn unwinder_rebindings() -> [Rebinding; 2] {
    [
        Rebinding { name: FIND_FDE, real: REAL_FIND_FDE.load(Relaxed), ours: find_fde as *const () as usize },
        Rebinding {
            name: FIND_OBJECT,
            real: REAL_FIND_OBJECT.load(Relaxed),
            ours: find_object as *const () as usize,
        },
    ]
}
