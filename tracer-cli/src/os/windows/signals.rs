//! Ctrl-C and Ctrl-Break. The console sends them to the program too; the recorder lives on to finish the trace.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

unsafe extern "system" fn handle(event: u32) -> i32 {
    let is_interrupt = [CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event);
    INTERRUPTED.fetch_or(is_interrupt, SeqCst);
    is_interrupt.into()
}

pub struct Signals<'a>(std::marker::PhantomData<&'a AtomicU32>);

impl<'a> Signals<'a> {
    /// No sleep on `_alarm` is long, so an interrupt waits for the end of one.
    pub fn catch(_alarm: &'a AtomicU32) -> Signals<'a> {
        // SAFETY: the handler only sets a flag.
        unsafe { SetConsoleCtrlHandler(Some(handle), 1) };
        Signals(std::marker::PhantomData)
    }

    /// Whether the user has asked to stop since this was last called.
    pub fn take_interrupt(&self) -> bool {
        INTERRUPTED.swap(false, SeqCst)
    }
}

impl Drop for Signals<'_> {
    fn drop(&mut self) {
        // SAFETY: takes the same handler away.
        unsafe { SetConsoleCtrlHandler(Some(handle), 0) };
    }
}
