//! Leads to an injected shim what the loader would have led to a preloaded one: the calls of the functions that it
//! wraps, and the news of modules.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use tracer_rt::injection::Failure;

use super::Outcome;
use crate::cpu::{self, FAR_JUMP_BYTES};
use crate::os::linux::real::{self, Real};
use crate::os::linux::rebinding::{self, Rebinding};
use crate::os::linux::{link_map, patching, sys};

/// Those that stacks and threads' names depend on. None keeps a frame of ours while the program waits or runs.
static WRAPPED: [&Real; 15] = [
    &real::SETJMP,
    &real::UNDERSCORE_SETJMP,
    &real::SIGSETJMP,
    &real::LONGJMP,
    &real::UNDERSCORE_LONGJMP,
    &real::SIGLONGJMP,
    &real::LONGJMP_CHK,
    &real::GETCONTEXT,
    &real::SETCONTEXT,
    &real::SWAPCONTEXT,
    &real::SIGALTSTACK,
    &real::SET_IP,
    &real::BEGIN_CATCH,
    &real::SETNAME,
    &real::VFORK,
];

/// The loader's function for debuggers while it jumps to our hook, or 0; and the bytes that it had.
static WATCHED: AtomicUsize = AtomicUsize::new(0);
static ORIGINAL: [AtomicU8; FAR_JUMP_BYTES] = [const { AtomicU8::new(0) }; _];

fn wrappers() -> [Rebinding; WRAPPED.len()] {
    let own = super::own_module();
    WRAPPED.map(|function| Rebinding {
        name: function.name.as_bytes(),
        real: function.at_start().unwrap_or(0),
        ours: own.as_ref().and_then(|own| own.lookup(function.name.as_bytes())).unwrap_or(0),
    })
}

pub fn wrap_functions() {
    rebinding::apply(&wrappers());
}

pub fn watch_loader() -> Outcome {
    let address = link_map::breakpoint();
    let refusal = |errno| (Failure::CannotWatchLoader, errno);
    if !sys::is_readable(address, FAR_JUMP_BYTES) {
        return Err(refusal(sys::EINVAL));
    }
    // SAFETY: as just checked.
    let original = unsafe { *(address as *const [u8; FAR_JUMP_BYTES]) };
    if !cpu::is_empty_function(address, &original) {
        return Err(refusal(sys::EINVAL));
    }
    // SAFETY: no thread is in the loader, and the hook does all that this function did.
    unsafe { sys::write_code_in_place(address, &cpu::far_jump(cpu::loader_hook as *const () as usize)) }
        .map_err(refusal)?;
    ORIGINAL.iter().zip(original).for_each(|(kept, byte)| kept.store(byte, Relaxed));
    WATCHED.store(address, Relaxed);
    Ok(())
}

pub fn undo() -> sys::Result<()> {
    rebinding::undo(&wrappers());
    rebinding::undo(&patching::unwinder_rebindings());
    let (address, original) = (WATCHED.load(Relaxed), ORIGINAL.each_ref().map(|byte| byte.load(Relaxed)));
    if address == 0 {
        return Ok(());
    }
    // SAFETY: no thread is in the loader, and these are its own bytes.
    unsafe { sys::write_code_in_place(address, &original) }
}
