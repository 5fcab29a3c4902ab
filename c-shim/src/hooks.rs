//! Writing an event, in all the cases that the assembly hooks leave to Rust.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use tracer_rt::mark::Mark;
use tracer_rt::pool::SharedSlot;
use tracer_rt::record::{ENTRY, EXIT, Position, Slot, Sp};
use tracer_rt::region::gate;

use crate::process::{self, OFF, UNFORKED};
use crate::thread::{self, Local, Writer};
use crate::{cost, cpu, os};

/// After failing to get a chunk, a thread lets this many events pass before it tries again.
const RETRY_AFTER: u32 = 16 * 1024;

/// A hook that found the gate closed. While paused, this is all that runs.
///
/// `caller` is the function's return address; `site` and `sp` are the hook's own, as seen from the function.
pub extern "C" fn gated<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64, gate: u32) {
    // SAFETY: the thread's own writer. The two methods allow for signal handlers.
    match unsafe { cpu::local().paused.load(Relaxed).as_mut() } {
        Some(writer) if gate & (gate::PAUSED | gate::LTTNG) == gate::PAUSED && !writer.may_be_patched => {
            match KIND {
                ENTRY => writer.lane.shadow.enter_unseen(function | site << 48, Sp::of(sp)),
                _ => writer.lane.shadow.exit(function),
            }
        }
        _ if gate & gate::LTTNG != 0 => forwarded::<KIND>(function, caller, site, sp),
        _ => unwritten::<KIND>(function, caller, site, sp),
    }
}

/// LTTng gets the call even during a pause, as nothing would mend its stacks. Its time goes to the caller.
#[inline(never)]
extern "C" fn forwarded<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64) {
    if KIND == ENTRY {
        os::forward_to_lttng(KIND, function, caller);
    }
    unwritten::<KIND>(function, caller, site, sp);
    if KIND == EXIT {
        os::forward_to_lttng(KIND, function, caller);
    }
}

/// A hook that has reserved `position`, but whose clock or modules are out of date.
pub extern "C" fn stale<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64, position: u64) {
    discard(cpu::local(), Position(position));
    unwritten::<KIND>(function, caller, site, sp);
}

/// A hook that has written the slot at `address` while some slot is voided, perhaps that one.
pub extern "C" fn written<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64, address: u64) {
    if was_voided(cpu::local(), address) {
        unwritten::<KIND>(function, caller, site, sp);
    }
}

/// A hook that has no slot.
#[inline(never)]
pub extern "C" fn unwritten<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64) {
    if function == cost::PROBE {
        return cost::stand_in();
    }
    if !process::has_hooks() {
        // Code that no module owns, or a hook that runs before the constructors.
        process::ensure_started();
        let Some(region) = process::region() else { return };
        if process::found_hooks(region) {
            os::scan_modules();
        }
    }
    let local = cpu::local();
    let watched = local.watched.load(Relaxed);
    if KIND == ENTRY && watched > 0 {
        local.watch(watched - 1);
        os::check_module(function);
        mark(Mark::Caller(caller));
        mark(Mark::HookSite(site));
    }
    write(Slot::event(KIND, function, site, Sp::of(sp)));
}

/// Writes a mark that takes one slot.
#[inline]
pub fn mark(mark: Mark) {
    if process::has_hooks() {
        write(mark.encode().1);
    }
}

/// Does what the assembly hooks do, and goes on to the slow path until the slot is written or counted as lost.
pub fn write(slot: Slot) {
    let local = cpu::local();
    loop {
        let gate = process::gate();
        if gate & OFF != 0 {
            return;
        }
        if gate & gate::PAUSED != 0 {
            return write_paused(local, slot);
        }
        let ticks = if gate & gate::SYSTEM_CLOCK != 0 { os::monotonic_ns() } else { cpu::counter() };
        let position = cpu::reserve();
        compiler_fence(SeqCst);
        if position.room() > 0 {
            if ((ticks >> 32) as u32).wrapping_add(UNFORKED.salt.load(Relaxed)) == local.epoch.load(Relaxed) {
                fill(position, slot.at(ticks));
                if !was_voided(local, position.address()) {
                    return;
                }
                continue;
            }
            discard(local, position);
        }
        if !make_ready(local) {
            return write_unbuffered(local, slot);
        }
    }
}

fn fill(position: Position, slot: Slot) {
    // SAFETY: the caller reserved this slot of the region, and its chunk is not reused until it is written.
    unsafe { &*(position.address() as *const SharedSlot) }.write(slot, position.lap());
    compiler_fence(SeqCst);
}

fn discard(local: &Local, position: Position) {
    // SAFETY: only asks whether there is one.
    if unsafe { local.writer() }.is_some() {
        fill(position, Mark::Pad.encode().1);
        was_voided(local, position.address());
    } else {
        // This is a fork child, and the slot is its parent's.
        let reserved = position.0.wrapping_add(Position::STEP);
        let _ = local.position.compare_exchange(reserved, position.0, Relaxed, Relaxed);
    }
}

fn was_voided(local: &Local, address: u64) -> bool {
    // SAFETY: `hole_at` only reads, and `settle` asks again with signals blocked.
    let suspect = || unsafe { local.writer() }?.lane.hole_at(process::region()?, address);
    local.has_holes.load(Relaxed) != 0
        && suspect().is_some()
        && thread::exclusively(|region, writer| writer.lane.settle(region, address)).unwrap_or(false)
}

fn make_ready(local: &Local) -> bool {
    // SAFETY: a count that a handler may upset without harm.
    if let Some(writer) = unsafe { local.writer() }.filter(|writer| writer.retry_in > 0) {
        writer.retry_in = writer.retry_in.saturating_sub(1);
        return false;
    }
    let ready = thread::exclusively(|region, writer| {
        let ready = thread::prepare(region, writer);
        writer.retry_in = if ready { 0 } else { RETRY_AFTER };
        ready.then_some(region)
    });
    ready.flatten().inspect(|region| cost::measure_once(region, local)).is_some()
}

fn write_unbuffered(local: &Local, slot: Slot) {
    // Failed reservations must not add up until the count of slots wraps.
    let _ = local.position.fetch_update(Relaxed, Relaxed, |word| (Position(word).room() == 0).then_some(0));
    if let Some(region) = process::region() {
        region.header().unbuffered_events.fetch_add(u64::from(slot.kind() <= EXIT), Relaxed);
    }
    // SAFETY: see `move_shadow`.
    if let Some(writer) = unsafe { local.writer() } {
        move_shadow(writer, slot);
    }
}

fn write_paused(local: &Local, slot: Slot) {
    if local.paused.load(Relaxed).is_null() {
        thread::exclusively(|region, writer| {
            writer.lane.pause(region, &os::System);
            local.paused.store(writer, Relaxed);
        });
    }
    // SAFETY: see `move_shadow`.
    if let Some(writer) = unsafe { local.paused.load(Relaxed).as_mut() } {
        move_shadow(writer, slot);
    }
}

/// Runs with signals enabled. A handler's calls are balanced and the shadow checks its bounds, so that is sound.
fn move_shadow(writer: &mut Writer, slot: Slot) {
    if process::region().is_some_and(|region| writer.lane.muted.ignores(region, process::layout(), slot)) {
        return;
    }
    let shadow = &mut writer.lane.shadow;
    match slot.kind() {
        ENTRY => shadow.enter_unseen(slot.value, slot.sp()),
        _ => _ = shadow.step(slot, Default::default(), Default::default()),
    }
}
