//! Stands in front of the functions that leave frames behind or change stacks, as preloading does on Linux.
//!
//! Their entries in a module's import table are pointed at stubs. No code is changed.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tracer_rt::mark::Mark;

use super::pe::Image;
use super::{aborts, crash, sys, unwinding, wide};
use crate::cpu::windows::{self as machine, Call, STUBS};
use crate::{hooks, jumps, thread};

#[link(name = "kernel32", kind = "raw-dylib")]
unsafe extern "system" {
    fn VirtualProtect(address: usize, len: usize, protection: u32, old: &mut u32) -> i32;
    safe fn VirtualQuery(address: usize, information: &mut [u64; 6], len: usize) -> usize;
    safe fn GetThreadId(thread: usize) -> u32;
}

/// What runs before the real function. It is unsafe since it reads the call's arguments as that function would.
type Note = unsafe fn(&Call);

const NOTES: [(&[&str], Note); 15] = [
    (&["__CxxFrameHandler3", "__CxxFrameHandler4", "__C_specific_handler"], unwinding::before_handler),
    (&["RtlUnwindEx", "RtlUnwind"], unwinding::before_unwind),
    (&["longjmp"], unwinding::before_longjmp),
    (&["_setjmp", "_setjmpex", "__intrinsic_setjmp", "__intrinsic_setjmpex"], |call| {
        jumps::jump_point(call.caller_sp())
    }),
    (&["__cxa_begin_catch"], |call| {
        jumps::land(call.caller_sp());
        jumps::catch(call.return_address);
    }),
    (&["SwitchToFiber"], |call| jumps::switch_fiber(machine::current_fiber(), call.arguments[0] as u64)),
    (&["DeleteFiber"], |call| jumps::forget_fiber(call.arguments[0] as u64)),
    (&["ExitThread", "FreeLibraryAndExitThread", "_endthread", "_endthreadex"], |_| {
        hooks::mark(Mark::ThreadEnd)
    }),
    (&["SetThreadDescription"], |call| {
        // SAFETY: the real function is about to read the same text.
        let name = sys::short_name(unsafe { wide::until_zero(call.arguments[1] as _) });
        thread::renamed(GetThreadId(call.arguments[0]), name);
    }),
    (&[SET_FILTER], |_| {}),
    (&["raise"], aborts::before_raise),
    (&["RaiseFailFastException"], aborts::before_fail_fast_exception),
    (&["ExitProcess"], aborts::before_exit),
    (&["TerminateProcess"], aborts::before_terminate),
    (&["IsProcessorFeaturePresent"], aborts::before_feature_test),
];

/// The parts of `NOTES` that keep stacks right, that crash traces add, and that they need in the C runtime too.
const FOR_STACKS: Range<usize> = 0..9;
const FOR_STACKS_AND_CRASHES: Range<usize> = 0..NOTES.len();
const FOR_C_RUNTIME: Range<usize> = 12..NOTES.len();

const SET_FILTER: &str = "SetUnhandledExceptionFilter";

/// For each stub in use, `index in NOTES:16 | real function:48`. Modules may import from different runtimes.
static TARGETS: [AtomicUsize; STUBS] = [const { AtomicUsize::new(0) }; _];

/// Returns the function to go on to.
pub extern "C" fn before_import(stub: u32, call: &Call) -> usize {
    let (target, _errors) = (TARGETS[stub as usize].load(Acquire), machine::keep_errors());
    // SAFETY: the stub took the place of a function that this note is for.
    unsafe { NOTES[target >> 48].1(call) };
    target << 16 >> 16
}

fn stub_for(note: usize, real: usize) -> Option<usize> {
    let wanted = note << 48 | real;
    let take = |target: &AtomicUsize| {
        target.compare_exchange(0, wanted, Release, Relaxed).err().is_none_or(|it| it == wanted)
    };
    TARGETS.iter().position(take).map(machine::stub)
}

pub fn redirect(image: Image) {
    redirect_some(image, if crash::is_installed() { FOR_STACKS_AND_CRASHES } else { FOR_STACKS });
}

pub fn redirect_c_runtime(image: Image) {
    // SAFETY: an image is of a loaded module.
    unsafe { aborts::learn_runtime(image.base()) };
    redirect_some(image, FOR_C_RUNTIME);
}

fn redirect_some(image: Image, notes: Range<usize>) {
    const READ_WRITE: u32 = 4;
    const RUN_READ_WRITE: u32 = 0x40;
    for (name, place) in image.imports() {
        let Some(note) = notes.clone().find(|&note| NOTES[note].0.iter().any(|it| it.as_bytes() == name))
        else {
            continue;
        };
        let replacement = match name == SET_FILTER.as_bytes() {
            true => Some(crash::set_next_filter as *const () as usize),
            false => stub_for(note, place.load(Relaxed)),
        };
        let Some(replacement) = replacement else { continue };
        let (address, mut old, mut page) = (place.as_ptr().addr(), 0, [0; 6]);
        // If the linker has merged the table into the code, other threads may be running in its page.
        VirtualQuery(address, &mut page, size_of::<[u64; 6]>());
        let writable = if page[4] >> 32 & 0xf0 != 0 { RUN_READ_WRITE } else { READ_WRITE };
        // SAFETY: the page gets its protection back, and the replacement does what the function did.
        unsafe {
            if VirtualProtect(address, 8, writable, &mut old) != 0 {
                place.store(replacement, Release);
                VirtualProtect(address, 8, old, &mut old);
            }
        }
    }
}
