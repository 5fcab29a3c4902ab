//! Passes calls on to LTTng-UST's function provider, which `record --lttng` preloads behind this library.
//!
//! This is the one case in which a hook runs foreign code, and three things keep that from harming the program.
//! `errno` is put back. Cancellation is off, as LTTng wakes its consumer by a `write`. Signals are blocked: if
//! a handler jumps out of LTTng's code or calls `exit` inside it, LTTng's destructor waits for ever. That costs
//! more than LTTng does, so a program that cannot have a handler is spared it.

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use tracer_rt::record::ENTRY;

use super::elf::{Module, find_module};
use super::real;
use crate::{cpu, gate};

const CANCEL_DISABLE: c_int = 1;
/// What LTTng takes to record an event. An overflow must come before signals are blocked.
const STACK_BYTES: usize = 3072;
const INSTALL_HANDLER: [&CStr; 7] =
    [c"sigaction", c"__sigaction", c"signal", c"__sysv_signal", c"sysv_signal", c"bsd_signal", c"sigset"];

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// The addresses of LTTng's functions, or 0. Its libraries are preloaded, so they stay.
static ENTER: AtomicUsize = AtomicUsize::new(0);
static EXIT: AtomicUsize = AtomicUsize::new(0);
static UPDATE_MODULES: AtomicUsize = AtomicUsize::new(0);
static MAY_HAVE_HANDLERS: AtomicBool = AtomicBool::new(false);

/// For our constructor, which runs after LTTng's. Until then LTTng would record nothing anyway.
pub fn connect() {
    if gate::read() & gate::LTTNG == 0 {
        return;
    }
    look_for_handlers();
    find_module(|module| {
        module.soname().filter(|name| name.starts_with(b"liblttng-ust-cyg-profile"))?;
        EXIT.store(module.lookup(tracer_rt::settings::EXIT_HOOK.as_bytes())?, Release);
        ENTER.store(module.lookup(tracer_rt::settings::ENTRY_HOOK.as_bytes())?, Release);
        Some(())
    });
    UPDATE_MODULES.store(find_module(|module| module.lookup(b"lttng_ust_dl_update")).unwrap_or(0), Relaxed);
}

/// A sanitizer's runtime has a `sigaction` of its own, which the code that it is linked with does not import.
fn look_for_handlers() {
    let installs = |module: &Module| {
        let is_libc = module.soname().is_some_and(|name| name.starts_with(b"libc."));
        INSTALL_HANDLER.iter().any(|name| module.imports(name))
            || (!is_libc && module.lookup(b"sigaction").is_some())
    };
    let in_program = |module: &Module| (!real::is_us(module) && installs(module)).then_some(());
    if !MAY_HAVE_HANDLERS.load(Relaxed) && find_module(in_program).is_some() {
        MAY_HAVE_HANDLERS.store(true, Relaxed);
    }
}

fn call(function: usize, first: u64, second: u64) {
    if function == 0 {
        return;
    }
    let _blocked = MAY_HAVE_HANDLERS.load(Relaxed).then(|| {
        cpu::probe_stack::<STACK_BYTES>();
        super::block_signals()
    });
    // SAFETY: the thread's own `errno`, a place for the old state, and a function of LTTng's that takes one or
    // two addresses and only records them.
    unsafe {
        let (errno, mut state) = (*__errno_location(), 0);
        pthread_setcancelstate(CANCEL_DISABLE, &raw mut state);
        core::mem::transmute::<usize, extern "C" fn(usize, usize)>(function)(first as _, second as _);
        pthread_setcancelstate(state, &raw mut state);
        *__errno_location() = errno;
    }
}

pub fn forward_to_lttng(kind: u64, function: u64, caller: u64) {
    // The acquire pairs with the releases in `connect`, so that no entry is passed on without its exit.
    call(if kind == ENTRY { &ENTER } else { &EXIT }.load(Acquire), function, caller);
}

/// Has LTTng report the libraries that were loaded or unloaded. Its own wrapper of `dlopen` would do that too,
/// but changes whose RUNPATH and `$ORIGIN` apply.
pub fn update_modules() {
    if ENTER.load(Relaxed) != 0 {
        look_for_handlers();
        call(UPDATE_MODULES.load(Relaxed), 0, 0);
    }
}
