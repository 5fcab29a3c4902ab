//! The report of an unhandled exception that `TRACER_CRASH=1` asks for. It takes no lock and does not allocate.
//!
//! The frames come from `.pdata`. Their names are in the PDB, so those wait for `tracer-cli stack`.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use tracer_rt::entries::{Crash, File};
use tracer_rt::log::Kind;
use tracer_rt::settings::{CRASH_VARIABLE, signal_name};

use super::unwinding::Exception;
use super::{System, complain, modules, say, sys};
use crate::cpu::windows::{Call, Context, walk};
use crate::process;
use crate::text::{Printable, Text};

/// An `EXCEPTION_POINTERS`.
#[repr(C)]
struct Fault {
    exception: &'static Exception,
    context: &'static Context,
}

#[link(name = "kernel32", kind = "raw-dylib")]
unsafe extern "system" {
    safe fn SetUnhandledExceptionFilter(filter: extern "system" fn(&Fault) -> i32) -> usize;
    safe fn SetThreadStackGuarantee(bytes: &mut u32) -> i32;
    safe fn Sleep(ms: u32);
}

/// Distinct frames; direct recursion takes one.
const MAX_FRAMES: usize = 256;

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// The program's own filter, which runs after ours, or 0.
static NEXT_FILTER: AtomicUsize = AtomicUsize::new(0);
/// The thread that is reporting.
static REPORTER: AtomicU32 = AtomicU32::new(0);

pub fn install_if_asked() {
    if super::environment::is_on(CRASH_VARIABLE) {
        INSTALLED.store(true, Relaxed);
        NEXT_FILTER.store(SetUnhandledExceptionFilter(filter), SeqCst);
        keep_stack_for_report();
    }
}

/// So that the calling thread can report its own overflow.
pub fn keep_stack_for_report() {
    if INSTALLED.load(Relaxed) {
        SetThreadStackGuarantee(&mut (24 << 10));
    }
}

/// What takes the place of `SetUnhandledExceptionFilter`, which the C runtime itself calls before `main`.
pub fn filter_setter() -> Option<usize> {
    extern "system" fn set(filter: usize) -> usize {
        NEXT_FILTER.swap(filter, SeqCst)
    }
    INSTALLED.load(Relaxed).then_some(set as *const () as usize)
}

extern "system" fn filter(fault: &Fault) -> i32 {
    const ACCESS_VIOLATION: u32 = 0xc000_0005;
    const IN_PAGE_ERROR: u32 = 0xc000_0006;
    let Exception { code, parameters, .. } = *fault.exception;
    report(
        code,
        matches!(code, ACCESS_VIOLATION | IN_PAGE_ERROR).then_some(parameters[1]),
        Some(fault.context),
        0,
    );
    // SAFETY: 0, or a filter.
    let next: Option<extern "system" fn(&Fault) -> i32> =
        unsafe { core::mem::transmute(NEXT_FILTER.load(SeqCst)) };
    next.map_or(0, |next| next(fault))
}

/// `abort` ends the process without an exception that anything could see.
pub fn before_abort(call: &Call) {
    const SIGABRT: u32 = 6;
    if INSTALLED.load(Relaxed) {
        report(SIGABRT, None, None, call.caller_sp());
    }
}

/// Frames below `lowest_sp` are our own.
#[inline(never)]
fn report(signal: u32, address: Option<u64>, start: Option<&Context>, lowest_sp: u64) {
    let thread = super::current_thread();
    for _ in 0..500 {
        match REPORTER.compare_exchange(0, thread.tid, SeqCst, SeqCst) {
            Ok(_) => break,
            Err(reporter) if reporter == thread.tid => {
                return say(format_args!("     (outer frames are missing)"));
            }
            Err(_) => Sleep(10),
        }
    }
    let (time, layout) = (super::monotonic_ns(), process::layout());
    let crash = Crash {
        pid: thread.pid,
        tid: thread.tid,
        signal,
        layout,
        time,
        address,
        ticks: 0,
        guessed_from: None,
    };
    announce(&crash);

    // Each is `repeats:16 | address:48`, innermost first.
    let (mut frames, mut len) = ([0u64; MAX_FRAMES], 0usize);
    let whole = walk(start, |frame| {
        // A return address can be the first byte of the next function.
        let address = frame.pc.wrapping_sub(u64::from(len > 0 || start.is_none())) << 16 >> 16;
        match frames[..len].last_mut() {
            _ if frame.sp < lowest_sp => {}
            Some(last) if *last << 16 >> 16 == address && *last >> 48 < 0xffff => *last += 1 << 48,
            _ => (frames[len], len) = (address, len + 1),
        }
        len < MAX_FRAMES
    });
    if let Some(region) = process::region() {
        // SAFETY: the same memory, as bytes.
        let bytes = unsafe { core::slice::from_raw_parts(frames.as_ptr().cast(), len * 8) };
        region.intern(&System, Kind::Crash, &[crash.encode().as_flattened(), bytes]);
        process::note_alive(region);
    }
    frames[..len].iter().fold(0, |number, &frame| print_frame(number, frame << 16 >> 16, frame >> 48));
    if !whole {
        say(format_args!("     (outer frames are missing)"));
    }
    REPORTER.store(0, SeqCst);
}

fn announce(crash: &Crash) {
    let name = sys::thread_name();
    let name = Printable(name.split(|&byte| byte == 0).next().unwrap_or(&[]));
    let thread = format_args!("in thread {} ({name}) of process {}", crash.tid, crash.pid);
    match (signal_name(crash.signal), crash.address) {
        (Some(what), Some(address)) => complain(format_args!("{what} at address {address:#x} {thread}")),
        (Some(what), None) => complain(format_args!("{what} {thread}")),
        (None, _) => complain(format_args!("exception {:#x} {thread}", crash.signal)),
    }
}

/// Returns the next frame's number.
fn print_frame(number: u64, address: u64, repeats: u64) -> u64 {
    let found = modules::locate(address)
        .and_then(|(file, offset)| Some((process::region()?.log().get(Kind::File, file)?, offset)));
    match found {
        Some((entry, offset)) => {
            let mut name = Text::<256>::new();
            for byte in entry.bytes().skip(File::WORDS * 8 + File::decode(&entry).build_id_len as usize) {
                if byte == b'\\' { name.truncate(0) } else { name.push(&[byte]) }
            }
            say(format_args!("  #{number} {}+{offset:#x}", Printable(name.bytes())));
        }
        None => say(format_args!("  #{number} {address:#x}")),
    }
    if repeats > 0 {
        say(format_args!("     and {repeats} more of the same"));
    }
    number + 1 + repeats
}
