//! A thread's state, and the only ways to reach it.
//!
//! A thread is in one of three states. *New*: it has no writer, or one from before a fork. *Writing*: its position
//! has the ring's free slots. *Unrecorded*: it is paused or has no chunk, so that events only move its shadow stack.
//!
//! Code that a signal can interrupt uses only [`Local`], which is all atomics. The [`Writer`] is reached through
//! [`exclusively`] alone.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use tracer_rt::lane::Lane;
use tracer_rt::mark::Mark;
use tracer_rt::pool::{MAX_VOIDS, Owner};
use tracer_rt::record::{ENTRY, EXIT, Position};
use tracer_rt::region::{Region, Trouble};

use crate::process::{self, UNFORKED};
use crate::thread_memory::ThreadMemory;
use crate::unrecorded::LentStack;
use crate::{cpu, flows, gate, os};

/// A value that no program is likely to fill memory with.
pub const GUARD: u64 = 0x5452_4143_9e37_79b9;

/// Thread-local. A new thread's is zero, but for the guard.
#[repr(C)]
pub struct Local {
    /// [`GUARD`], once the loader has filled in the thread's storage, and unless the program has written over it.
    guard: AtomicU64,
    pub position: AtomicU64,
    /// What the assembly hooks compare with the salted clock: `epoch`, or something else to turn them away.
    pub fast_epoch: AtomicU32,
    /// Not 0 while some interrupted hook has had its slot voided.
    pub has_holes: AtomicU32,
    /// The position's lap plus each kind of event, ready for the assembly hooks. If a handler changes chunks
    /// after a hook has reserved its slot, that slot is void, and its lap does not matter.
    pub tags: [AtomicU32; 2],
    /// The clock's high half plus the salt, as of the last sync mark.
    pub epoch: AtomicU32,
    /// How many more entries get their whole addresses written. See [`Local::watch`].
    pub watched: AtomicU32,
    /// Not 0 while the shim itself is at work. Patched functions that it calls meanwhile are not recorded.
    pub in_shim: AtomicU32,
    /// The value of the gate at which a hook has nothing to do but move `stack`, or 0 if there is no such value.
    pub paused_gate: AtomicU32,
    /// The generation of the process that the writer was set up in, or 0.
    generation: AtomicU32,
    pub stack: LentStack,
    /// How many events to let pass before asking for a chunk again.
    pub retry_in: AtomicU32,
    /// The stack pointer that the last change of context was heading for.
    pub heading_for: AtomicU64,
    /// The flow that has led to this thread, as [`flows::begin`] gave it, until its end is written; else 0.
    pub pending_flow: AtomicU64,
    /// The addresses of the voided slots, or 0.
    pub holes: [AtomicU64; MAX_VOIDS],
    memory: AtomicPtr<ThreadMemory>,
    /// In a shim that was injected, the run and the thread that all this belongs to.
    pub key: AtomicU64,
}

/// The part of a thread's state that is too large or too intricate to share with signal handlers.
#[repr(C)]
pub struct Writer {
    /// The process's salt when the lane was last told the layout.
    salt: u32,
    death_watch: os::DeathWatch,
    /// Another thread has set it up, and has left what only the thread itself can do.
    is_half_begun: bool,
    pub lane: Lane,
}

impl Local {
    /// Whether the thread has made a traced call in this process.
    #[inline(always)]
    pub fn has_writer(&self) -> bool {
        let generation = self.generation.load(Relaxed);
        generation != 0 && process::is_current(generation)
    }

    #[inline(always)]
    pub fn has_guard(&self) -> bool {
        self.guard.load(Relaxed) == GUARD
    }

    /// The thread's block, which a fork child inherits.
    #[inline(always)]
    pub fn memory(&self) -> Option<&'static ThreadMemory> {
        // SAFETY: null, or a block, which is never unmapped.
        unsafe { self.memory.load(Relaxed).as_ref() }
    }

    /// Makes it that of a new thread. Its thread is stopped, or is the caller and has signals blocked.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn clear(&self) {
        // SAFETY: it is all atomics, for which zero is valid, and nothing else uses it meanwhile.
        unsafe { core::ptr::from_ref(self).cast_mut().write_bytes(0, 1) };
        self.guard.store(GUARD, Relaxed);
    }

    /// Has the next `entries` calls written with their whole addresses.
    pub fn watch(&self, entries: u32) {
        self.watched.store(entries, Relaxed);
        // Half the clock's range away. A stale value does no harm: it only costs a visit to the slow path.
        self.fast_epoch.store(self.epoch.load(Relaxed) ^ u32::from(entries > 0) << 31, Relaxed);
    }

    /// Some crash handlers test all anonymous memory by filling it with patterns, and then put it back. If our state
    /// holds such a pattern, this ends the tracing of the process, and the caller must write to none of that state.
    #[inline(always)]
    pub fn stop_if_overwritten(&self) -> bool {
        let is_intact = self.has_guard()
            && self.memory().is_none_or(|memory| memory.guard.load(Relaxed) == GUARD)
            && process::is_intact();
        if !is_intact {
            stop_as_overwritten();
        }
        !is_intact
    }

    /// Tells the hooks how the writer has left things.
    fn update(&self, region: &Region, writer: &mut Writer) {
        let lane = &mut writer.lane;
        let position = lane.position(region);
        self.position.store(position.0, Relaxed);
        for kind in [ENTRY, EXIT] {
            self.tags[kind as usize].store((position.lap() | kind) as u32, Relaxed);
        }
        self.has_holes.store(u32::from(lane.has_holes()), Relaxed);
        for (index, hole) in self.holes.iter().enumerate() {
            hole.store(lane.hole_address(region, index).unwrap_or(0), Relaxed);
        }
        self.epoch.store(((lane.sync_point().ticks >> 32) as u32).wrapping_add(writer.salt), Relaxed);
        self.watch(self.watched.load(Relaxed));
        self.stack.borrow(if lane.is_writing() { None } else { lane.shadow.lend() });
    }
}

#[cold]
pub extern "C" fn stop_as_overwritten() {
    gate::close_for_good();
    gate::report(Trouble::Overwritten);
}

/// Runs `action` with signals blocked and the shadow stack up to date, making a writer if the thread is new.
pub fn exclusively<T>(action: impl FnOnce(&'static Region, &mut Writer) -> T) -> Option<T> {
    let local = cpu::local();
    if gate::read() & gate::FOR_GOOD != 0 {
        return None;
    }
    let region = process::region()?;
    if local.stop_if_overwritten() {
        return None;
    }
    let _blocked = os::block_signals();
    let generation = process::generation(region);
    let is_new = local.memory().is_none();
    let Some(memory) = local.memory().or_else(|| UNFORKED.blocks.take(os::current_thread())) else {
        region.header().report(Trouble::NoMemory);
        return None;
    };
    // SAFETY: only this thread uses the block, no handler can run, and nothing here reaches a hook.
    let writer = unsafe { &mut *memory.writer.get() };
    if is_new {
        begin(region, local, memory, &mut writer.lane, os::current_thread(), os::thread_name());
    } else {
        writer.lane.shadow.take_back(local.stack.depth());
        let position = Position(local.position.load(Relaxed));
        if local.has_writer() {
            writer.lane.catch_up(region, position);
        } else {
            let thread = os::current_thread();
            memory.set_owner(thread);
            writer.lane.inherit(region, position, thread);
        }
    }
    let has_to_finish = core::mem::take(&mut writer.is_half_begun) || is_new;
    if has_to_finish {
        // SAFETY: only this thread uses the block, and no handler can run.
        let alt_stack = os::begin_thread(unsafe { &mut *memory.system.get() });
        writer.lane.write(region, &os::System, Mark::AltStack(alt_stack));
    }
    if local.generation.swap(generation, Relaxed) != generation || has_to_finish {
        writer.death_watch.begin(region);
    }
    let result = action(region, writer);
    writer.death_watch.renew(region, &writer.lane);
    local.update(region, writer);
    Some(result)
}

/// Makes the thread ready to write an event. False if there is no chunk for it.
pub fn prepare(region: &Region, writer: &mut Writer) -> bool {
    region.header().expire_lease(&os::System);
    writer.salt = UNFORKED.salt.load(SeqCst);
    if !writer.lane.prepare(region, &os::System, process::layout()) {
        return false;
    }
    if let Some(flow_end) = flows::take_pending(cpu::local()) {
        writer.lane.write(region, &os::System, flow_end);
    }
    true
}

fn begin(
    region: &Region,
    local: &Local,
    memory: &'static ThreadMemory,
    lane: &mut Lane,
    thread: Owner,
    name: [u8; 16],
) {
    local.memory.store(core::ptr::from_ref(memory).cast_mut(), Relaxed);
    lane.adopt(region, thread, name);
    // Where functions can be muted, each event has to be looked up first.
    if !region.header().muting.is_planned() {
        let clock = if region.uses_system_clock() { gate::SYSTEM_CLOCK } else { 0 };
        local.paused_gate.store(gate::PAUSED | clock, Relaxed);
    }
}

/// Starts the ring of a thread that is stopped, with the calls that it is in, outermost first.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn begin_stopped(
    region: &Region,
    local: &Local,
    thread: Owner,
    name: [u8; 16],
    calls: impl Iterator<Item = tracer_rt::shadow::Frame>,
) {
    let Some(memory) = UNFORKED.blocks.take(thread) else { return region.header().report(Trouble::NoMemory) };
    // SAFETY: the block is new, and its thread is stopped.
    let writer = unsafe { &mut *memory.writer.get() };
    begin(region, local, memory, &mut writer.lane, thread, name);
    calls.for_each(|call| writer.lane.shadow.push(call));
    writer.lane.begin_within_calls(region, &os::System, process::layout());
    writer.is_half_begun = true;
    // No process has this salt, so the thread's first hook takes the slow path.
    writer.salt = UNFORKED.salt.load(SeqCst) ^ 1 << 31;
    local.generation.store(process::generation(region), Relaxed);
    local.update(region, writer);
}

/// Called when the thread begins to exit. It keeps its writer, since destructors can make calls until the very
/// end; another thread takes it over once the kernel says that this one is gone.
pub fn retire() {
    exclusively(|region, writer| {
        let name = os::thread_name();
        writer.lane.rename(region, name);
        writer.lane.write(region, &os::System, Mark::Name(name));
        writer.lane.write(region, &os::System, Mark::ThreadEnd);
        if let Some(ring) = writer.lane.ring(region) {
            ring.exiting.store(1, Relaxed);
        }
        if let Some(memory) = cpu::local().memory() {
            UNFORKED.blocks.retire(memory);
        }
    });
}

/// Puts the name where readers find it, even if that thread never makes another call.
pub fn renamed(tid: u32, name: [u8; 16]) {
    let Some(region) = process::region().filter(|_| process::has_hooks()) else { return };
    let this = os::current_thread();
    if tid == this.tid && cpu::local().has_writer() {
        exclusively(|region, writer| writer.lane.rename(region, name));
    }
    for (ring, owner) in process::rings_of(region, this.pid) {
        if owner.tid == tid {
            ring.set_name(name);
        }
    }
}
