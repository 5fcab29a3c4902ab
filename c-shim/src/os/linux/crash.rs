//! The handler for fatal signals that `TRACER_CRASH=1` asks for. It takes no lock and does not allocate.
//!
//! libgcc's unwinder reads `.eh_frame`. It is loaded and run once beforehand, so that it has nothing left to set up.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use tracer_rt::entries::Crash;
use tracer_rt::log::Kind;
use tracer_rt::settings::{CRASH_VARIABLE, signal_name};

use super::elf::find_module;
use super::symbol_table::{SymbolTable, path_of};
use super::{System, clock, complain, environment, modules, real, say, sys};
use crate::cpu::linux::Context;
use crate::process;
use crate::text::Printable;

const SIGBUS: c_int = 7;
const SIGSEGV: c_int = 11;
/// With SIGILL, SIGTRAP, SIGABRT, SIGFPE and SIGSYS.
const SIGNALS: [c_int; 7] = [4, 5, 6, SIGBUS, 8, SIGSEGV, 31];
const STACK_BYTES: usize = 256 << 10;
/// Distinct frames; direct recursion takes one.
const MAX_FRAMES: usize = 256;
/// Ends the walk of a stack that leads in a circle.
const MAX_STEPS: usize = 4 << 20;

/// glibc's `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of a `siginfo_t`.
#[repr(C)]
struct Info {
    signal: c_int,
    errno: c_int,
    code: c_int,
    address: u64,
}

unsafe extern "C" {
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
}

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// Written before the handler is installed.
static mut EARLIER: [Action; SIGNALS.len()] =
    [Action { handler: 0, mask: [0; 16], flags: 0, restorer: 0 }; _];
static BACKTRACE: AtomicUsize = AtomicUsize::new(0);
static GET_IP: AtomicUsize = AtomicUsize::new(0);
/// The thread that is reporting, and its report while it unwinds.
static REPORTER: AtomicU32 = AtomicU32::new(0);
static UNWINDING: AtomicPtr<Report> = AtomicPtr::new(core::ptr::null_mut());

struct Report {
    info: *const Info,
    /// As the signal left it.
    context: Context,
    /// `repeats:16 | address:48`, innermost first.
    frames: [u64; MAX_FRAMES],
    len: usize,
    /// Steps taken past the frames of the handler itself.
    steps: usize,
    whole: bool,
}

pub fn is_installed() -> bool {
    INSTALLED.load(Relaxed)
}

pub fn install_if_asked() {
    if !environment::is_on(CRASH_VARIABLE) {
        return;
    }
    INSTALLED.store(true, Relaxed);
    // SAFETY: `dlopen` has this type.
    unsafe {
        real::DLOPEN.function::<unsafe extern "C" fn(*const c_char, c_int) -> usize>()(
            c"libgcc_s.so.1".as_ptr(),
            2,
        )
    };
    let unwinder = find_module(|module| {
        Some((module.lookup(b"_Unwind_Backtrace")?, module.lookup(b"_Unwind_GetIPInfo")?))
    });
    let Some((backtrace, get_ip)) = unwinder else {
        INSTALLED.store(false, Relaxed);
        return complain(format_args!("{CRASH_VARIABLE} needs libgcc_s.so.1; install libgcc"));
    };
    BACKTRACE.store(backtrace, Relaxed);
    GET_IP.store(get_ip, Relaxed);
    walk(core::ptr::null_mut());
    modules::scan_modules();
    give_stack(&mut 0);
    if process::has_hooks() {
        crate::hooks::mark(tracer_rt::mark::Mark::AltStack(super::lifecycle::alt_stack()));
    }
    let (with_info, on_stack, nested) = (4, 0x0800_0000, 0x4000_0000);
    // A fault in the unwinder must reach the handler again.
    let mask = core::array::from_fn(|_| !(1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1)));
    let action = Action {
        handler: handle as *const () as usize,
        mask,
        flags: with_info | on_stack | nested,
        restorer: 0,
    };
    for (index, signal) in SIGNALS.into_iter().enumerate() {
        // SAFETY: valid actions, and nothing reads this earlier one before the call has returned.
        unsafe { sigaction(signal, &raw const action, &raw mut EARLIER[index]) };
    }
}

/// Gives the calling thread an alternate stack if it has none. `memory` is 0, or a stack whose thread is gone.
pub fn give_stack(memory: &mut usize) {
    if !is_installed() || sys::signal_stack().size != 0 {
        return;
    }
    if *memory == 0 {
        *memory = super::allocate(STACK_BYTES).map_or(0, <*mut u8>::addr);
    }
    if *memory != 0 {
        // SAFETY: no other thread has it, and it is never freed.
        unsafe { sys::set_signal_stack(sys::SignalStack { base: *memory, flags: 0, size: STACK_BYTES }) };
    }
}

fn walk(report: *mut Report) {
    type Step = extern "C" fn(*mut c_void, *mut Report) -> c_int;
    extern "C" fn step(frame: *mut c_void, report: *mut Report) -> c_int {
        let mut interrupted = 0;
        // SAFETY: `_Unwind_GetIPInfo` has this type; the report is null or the caller's.
        let (address, report) = unsafe {
            let get_ip: extern "C" fn(*mut c_void, &mut c_int) -> u64 =
                core::mem::transmute(GET_IP.load(Relaxed));
            (get_ip(frame, &mut interrupted), report.as_mut())
        };
        c_int::from(!report.is_some_and(|report| report.add(address, interrupted != 0)))
    }
    // SAFETY: `_Unwind_Backtrace` has this type.
    let backtrace: extern "C" fn(Step, *mut Report) -> c_int =
        unsafe { core::mem::transmute(BACKTRACE.load(Relaxed)) };
    backtrace(step, report);
}

impl Report {
    /// Returns whether to go on.
    fn add(&mut self, address: u64, interrupted: bool) -> bool {
        self.whole = address == 0;
        if self.whole || (self.steps == 0 && !interrupted) {
            return !self.whole;
        }
        self.steps += 1;
        // A return address can be the first byte of the next function.
        let address = (address - u64::from(!interrupted)) << 16 >> 16;
        match self.frames[..self.len].last_mut() {
            Some(last) if *last << 16 >> 16 == address && *last >> 48 < 0xffff => *last += 1 << 48,
            _ if self.len == MAX_FRAMES => return false,
            _ => {
                self.frames[self.len] = address;
                self.len += 1;
            }
        }
        self.steps < MAX_STEPS
    }
}

extern "C" fn handle(_: c_int, info: &Info, context: *mut Context) {
    let tid = super::current_thread().tid;
    // SAFETY: the kernel's context for this signal. A report is only reached from the thread whose stack has it.
    unsafe {
        let interrupted = UNWINDING.load(SeqCst);
        if REPORTER.load(SeqCst) == tid && !interrupted.is_null() {
            // The unwinder has faulted. Say what it found, and return to the first fault in place of this one.
            return finish(&*interrupted, &mut *context);
        }
        for _ in 0..5000 {
            if REPORTER.compare_exchange(0, tid, SeqCst, SeqCst).is_ok() || REPORTER.load(SeqCst) == tid {
                break;
            }
            sys::sleep(1_000_000);
        }
        let mut report = Report { info, context: *context, frames: [0; _], len: 0, steps: 0, whole: false };
        let report = &raw mut report;
        UNWINDING.store(report, SeqCst);
        if info.signal == SIGSEGV && info.address == (*context).pc {
            ((*report).frames[0], (*report).len) = (info.address << 16 >> 16, 1);
            (*context).leave_bad_call();
        }
        walk(report);
        finish(&*report, &mut *context);
    }
}

/// Reports, then arranges for the signal to come again under the earlier handler.
fn finish(report: &Report, context: &mut Context) {
    UNWINDING.store(core::ptr::null_mut(), SeqCst);
    // SAFETY: the first handler's frame is still on this stack.
    let info = unsafe { &*report.info };
    let is_fault = info.code > 0 && matches!(info.signal, SIGSEGV | SIGBUS);
    let thread = super::current_thread();
    let crash = Crash {
        pid: thread.pid,
        tid: thread.tid,
        signal: info.signal as u32,
        layout: process::layout(),
        time: clock::monotonic_ns(),
        address: is_fault.then_some(info.address),
    };
    let frames = &report.frames[..report.len];
    if let Some(region) = process::region() {
        // SAFETY: the same memory, as bytes.
        let bytes = unsafe { core::slice::from_raw_parts(frames.as_ptr().cast(), size_of_val(frames)) };
        region.intern(&System, Kind::Crash, &[crash.encode().as_flattened(), bytes]);
        process::note_alive(region);
    }
    print(&crash, frames, report.whole);

    *context = report.context;
    let index = SIGNALS.iter().position(|&signal| signal == info.signal).unwrap_or(0);
    // The signal stays pending until the return from this handler puts the old mask back.
    sys::set_signal_mask(!0);
    // SAFETY: the action that the C library gave us, and the kernel's own `siginfo_t`.
    unsafe {
        sigaction(info.signal, &raw const EARLIER[index], core::ptr::null_mut());
        sys::raise_with_info(info.signal, report.info.cast());
    }
    REPORTER.store(0, SeqCst);
}

fn print(crash: &Crash, frames: &[u64], whole: bool) {
    let (signal, name) = (signal_name(crash.signal).unwrap_or("a signal"), sys::thread_name());
    let name = Printable(name.split(|&byte| byte == 0).next().unwrap_or(&[]));
    let thread = format_args!("in thread {} ({name}) of process {}", crash.tid, crash.pid);
    match crash.address {
        Some(address) => complain(format_args!("{signal} at address {address:#x} {thread}")),
        None => complain(format_args!("{signal} {thread}")),
    }
    let mut number = 0;
    for &frame in frames {
        let (address, repeats) = (frame << 16 >> 16, frame >> 48);
        match process::region().and_then(|region| modules::locate(region, address)) {
            Some((entry, bias)) => {
                let (path, offset) = (path_of(&entry), address.wrapping_sub(bias));
                let module = Printable(path.bytes().rsplit(|&byte| byte == b'/').next().unwrap_or(&[]));
                let table = SymbolTable::open(&entry, &path);
                match table.as_ref().and_then(|table| table.find(offset as usize)) {
                    Some((name, within)) => {
                        say(format_args!(
                            "  #{number} {}+{within:#x} ({module}+{offset:#x})",
                            Printable(name)
                        ));
                    }
                    None => say(format_args!("  #{number} {module}+{offset:#x}")),
                }
            }
            None => say(format_args!("  #{number} {address:#x}")),
        }
        if repeats > 0 {
            say(format_args!("     and {repeats} more of the same"));
        }
        number += 1 + repeats;
    }
    if !whole {
        say(format_args!("     (outer frames are missing)"));
    }
}
