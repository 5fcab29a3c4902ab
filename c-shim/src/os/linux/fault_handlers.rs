//! Logs which functions the program has installed to handle faults, so that a reader can tell a crash from the
//! handler's own calls. The handlers themselves are installed as they were given.

use tracer_rt::log::Kind;

use super::wrappers::note_before;
use super::{System, modules};
use crate::process;

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const FAULTS: [u32; 5] = [4, 6, 7, 8, 11];

fn log_handler(signal: usize, handler: usize) {
    // 0 and 1 are the default action and none.
    if !FAULTS.contains(&(signal as u32)) || handler <= 1 || !process::has_hooks() {
        return;
    }
    let Some(region) = process::region() else { return };
    let Some((file, bias)) = modules::locate(region, handler as u64) else { return };
    let words = [u64::from(file.id), (handler as u64).wrapping_sub(bias)].map(u64::to_le_bytes);
    region.intern(&System, Kind::FaultHandler, &[words.as_flattened()]);
}

fn before_sigaction(signal: usize, action: usize, _: u64, _: usize) {
    // SAFETY: null, or a `struct sigaction`, which starts with the handler. The real function is about to read it.
    if let Some(&handler) = unsafe { (action as *const usize).as_ref() } {
        log_handler(signal, handler);
    }
}

note_before!(sigaction, SIGACTION, before_sigaction);
note_before!(signal, SIGNAL, |signal, handler, _, _| log_handler(signal, handler));
// This is what `signal` becomes under glibc with `-std=c11`.
note_before!(__sysv_signal, SYSV_SIGNAL, |signal, handler, _, _| log_handler(signal, handler));
