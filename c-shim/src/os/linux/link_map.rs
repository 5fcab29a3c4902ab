//! glibc's list of modules, as a debugger reads it.

use core::ffi::c_char;

use super::c_library;
use super::elf::Module;

const CONSISTENT: u32 = 0;
const ADDING: u32 = 1;

/// `r_debug_extended`. It has `next` from version 2 on, which is glibc 2.35.
#[repr(C)]
pub struct Namespace {
    pub version: i32,
    pub first: *const LinkMap,
    breakpoint: usize,
    state: u32,
    _loader_base: usize,
    pub next: *const Namespace,
}

/// The public part of a `link_map`.
#[repr(C)]
pub struct LinkMap {
    bias: usize,
    name: *const c_char,
    pub dynamic_section: usize,
    pub next: *const LinkMap,
}

fn first_namespace() -> Option<*const Namespace> {
    Some(c_library::debugger_interface() as *const Namespace).filter(|namespace| !namespace.is_null())
}

fn state() -> Option<u32> {
    // SAFETY: a field that every version has.
    first_namespace().map(|namespace| unsafe { (&raw const (*namespace).state).read_volatile() })
}

/// Whether the loader is between mapping modules and running their constructors.
pub fn is_adding_modules() -> bool {
    state() == Some(ADDING)
}

pub fn is_consistent() -> bool {
    state() == Some(CONSISTENT)
}

/// The address of the empty function that the loader calls before and after each change, or 0.
pub fn breakpoint() -> usize {
    // SAFETY: a field that every version has.
    first_namespace().map_or(0, |namespace| unsafe { (*namespace).breakpoint })
}

/// Asks each module in turn until one answers, without the loader's lock. One whose file is not mapped from its start
/// at its bias, as a prelinked library's is not, is passed over.
///
/// # Safety
/// The list is consistent, and no other thread runs.
pub unsafe fn find_unlocked<T>(mut ask: impl FnMut(&Module) -> Option<T>) -> Option<T> {
    // SAFETY: the caller's promise. The first entry is the program's.
    unsafe {
        let program = (*first_namespace()?).first.as_ref()?;
        let libraries = core::iter::successors(program.next.as_ref(), |map| map.next.as_ref());
        let libraries = libraries.filter_map(|map| {
            Module::at(map.bias, map.bias, map.name).filter(|module| module.contains(map.dynamic_section))
        });
        let program = Module::from_segment_table(program.bias, c_library::program_headers());
        core::iter::once(program).chain(libraries).find_map(|module| ask(&module))
    }
}
