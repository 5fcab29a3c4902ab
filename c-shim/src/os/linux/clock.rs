//! The system's clocks, through the vDSO.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::clock::Reading;

use super::sys;
use crate::cpu;

/// The vDSO's `clock_gettime`, or 0.
pub static FAST_CLOCK: AtomicUsize = AtomicUsize::new(0);

fn read(clock: usize) -> u64 {
    let mut time = [0; 2];
    // SAFETY: 0, or the address of the kernel's `clock_gettime`.
    match unsafe {
        core::mem::transmute::<usize, Option<extern "C" fn(usize, &mut [usize; 2])>>(FAST_CLOCK.load(Relaxed))
    } {
        Some(clock_gettime) => clock_gettime(clock, &mut time),
        None => sys::clock_gettime(clock, &mut time),
    }
    // Read without a sign, 32 bits of seconds last until the year 2106.
    (time[0] as u64).wrapping_mul(1_000_000_000).wrapping_add(time[1] as u64)
}

pub fn wall_ns() -> u64 {
    read(0)
}

pub fn monotonic_ns() -> u64 {
    read(1)
}

/// The counter and the monotonic clock at one moment: tried again if the thread was interrupted between them.
pub fn read_clocks() -> Reading {
    let mut reading = Reading::default();
    for _ in 0..4 {
        let (before, ns, after) = (cpu::counter(), monotonic_ns(), cpu::counter());
        let spread = after.wrapping_sub(before);
        reading = Reading { ticks: before.wrapping_add(spread / 2), ns };
        if spread < 400 {
            break;
        }
    }
    reading
}

/// The kernel only runs on the counter if that is steady and the same on all cores.
pub fn counter_is_trusted() -> bool {
    let mut name = [0; 32];
    let source = c"/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let len = sys::File::open(source, sys::READ).and_then(|file| file.read(&mut name)).unwrap_or(0);
    name[..len].trim_ascii() == cpu::linux::COUNTER_CLOCK_SOURCE
}
