//! Tells whether a hook has come too early to start tracing, as the hooks of an ifunc resolver do.

use super::link_map;
use crate::cpu;

/// Whether the loader has applied this library's relocations. Until then no pointer in a static is valid, and no
/// function of another module can be called.
pub fn is_relocated() -> bool {
    static TARGET: u8 = 1;
    static POINTER: &u8 = &TARGET;
    // SAFETY: a static, which is read as a number since it need not be a valid reference yet.
    unsafe { (&raw const POINTER).cast::<usize>().read_volatile() == (&raw const TARGET).addr() }
}

/// Each test is safe only once those before it have passed. A static program runs its resolvers before it has a
/// thread pointer, and glibc's loader fills in thread-local storage after it has relocated every module.
pub fn is_loading() -> bool {
    !is_relocated()
        || !cpu::linux::has_thread_pointer()
        || !cpu::local().has_guard()
        || link_map::is_adding_modules()
}
