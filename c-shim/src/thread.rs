//! A thread's state, and the only ways to reach it.
//!
//! A thread is in one of three states. *New*: no writer, or one from before a fork. *Writing*: its position has
//! the ring's free slots. *Unseen*: paused or without a chunk, so that events only move its shadow stack.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use tracer_rt::lane::Lane;
use tracer_rt::mark::Mark;
use tracer_rt::record::{ENTRY, EXIT, Position};
use tracer_rt::region::{Region, Trouble};

use crate::process::{self, UNFORKED};
use crate::{cpu, os};

/// Thread-local, and valid when zeroed. The fields are atomic because signal handlers use them too.
#[repr(C)]
pub struct Local {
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
    writer: AtomicPtr<Writer>,
    /// The writer, while the thread is paused.
    pub paused: AtomicPtr<Writer>,
}

/// Mapped memory, valid when zeroed. It passes from thread to thread and is never freed.
#[repr(C)]
pub struct Writer {
    generation: u32,
    /// The process's salt when the lane was last told the layout.
    salt: u32,
    /// Events to let pass before asking for a chunk again.
    pub retry_in: u32,
    /// The stack pointer that the last change of context was heading for.
    pub heading_for: u64,
    /// Whether the collector may switch off hook calls.
    pub may_be_patched: bool,
    next_retired: *mut Writer,
    pub system: os::PerThread,
    pub lane: Lane,
}

impl Local {
    /// The thread's writer, unless it is new.
    ///
    /// # Safety
    /// Signal handlers use the writer too. With signals enabled, touch only what stays sound if one runs between
    /// any two steps, and hold no reference across a call that can reach a hook.
    #[inline(always)]
    pub unsafe fn writer(&self) -> Option<&'static mut Writer> {
        // SAFETY: null or a writer that only this thread uses; the rest is the caller's promise.
        unsafe { self.writer.load(Relaxed).as_mut() }.filter(|writer| process::is_current(writer.generation))
    }

    /// Has the next `entries` calls written with their whole addresses.
    pub fn watch(&self, entries: u32) {
        self.watched.store(entries, Relaxed);
        // Half the clock's range away. A stale value does no harm: it only costs a visit to the slow path.
        self.fast_epoch.store(self.epoch.load(Relaxed) ^ u32::from(entries > 0) << 31, Relaxed);
    }
}

/// Runs `action` with signals blocked and the shadow stack up to date, making a writer if the thread is new.
pub fn exclusively<T>(action: impl FnOnce(&'static Region, &mut Writer) -> T) -> Option<T> {
    let region = process::region()?;
    let _blocked = os::block_signals();
    let (local, generation) = (cpu::local(), process::generation(region));
    let position = Position(local.position.load(Relaxed));
    // SAFETY: only this thread uses its writer, no handler can run, and nothing here reaches a hook.
    let writer = match unsafe { local.writer.load(Relaxed).as_mut() } {
        Some(writer) if writer.generation == generation => {
            writer.lane.catch_up(region, position);
            writer
        }
        Some(inherited) => {
            inherited.lane.inherit(region, position, os::current_thread());
            inherited
        }
        None => begin(region, local)?,
    };
    writer.generation = generation;
    let result = action(region, writer);
    let position = writer.lane.position(region);
    local.position.store(position.0, Relaxed);
    [ENTRY, EXIT]
        .into_iter()
        .for_each(|kind| local.tags[kind as usize].store((position.lap() | kind) as u32, Relaxed));
    local.has_holes.store(u32::from(writer.lane.has_holes()), Relaxed);
    if writer.lane.is_writing() {
        local.paused.store(null_mut(), Relaxed);
    }
    local.epoch.store(((writer.lane.sync_point().ticks >> 32) as u32).wrapping_add(writer.salt), Relaxed);
    local.watch(local.watched.load(Relaxed));
    Some(result)
}

/// Makes the thread ready to write an event. False if there is no chunk for it.
pub fn prepare(region: &Region, writer: &mut Writer) -> bool {
    writer.salt = UNFORKED.salt.load(SeqCst);
    writer.lane.prepare(region, &os::System, process::layout())
}

fn begin(region: &Region, local: &Local) -> Option<&'static mut Writer> {
    let Some(writer) = reuse_retired().or_else(|| os::allocate(size_of::<Writer>()).map(<*mut u8>::cast))
    else {
        region.header().report(Trouble::NoMemory);
        return None;
    };
    local.writer.store(writer, Relaxed);
    // SAFETY: zeroed memory, or the writer of a thread that is gone; nobody else has it.
    let writer = unsafe { &mut *writer };
    writer.lane.adopt(region, os::current_thread(), os::thread_name());
    (writer.retry_in, writer.heading_for) = (0, 0);
    writer.may_be_patched = region.header().patching.is_planned();
    writer.lane.shadow.apply(Mark::AltStack(os::begin_thread(&mut writer.system)));
    Some(writer)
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
        writer.next_retired = null_mut();
        push_retired(writer);
    });
}

/// Puts the name where readers find it, even if that thread never makes another call.
pub fn renamed(tid: u32, name: [u8; 16]) {
    let Some(region) = process::region().filter(|_| process::has_hooks()) else { return };
    let this = os::current_thread();
    // SAFETY: only asks whether there is one.
    if tid == this.tid && unsafe { cpu::local().writer() }.is_some() {
        exclusively(|region, writer| writer.lane.rename(region, name));
    }
    process::rings_of(region, this.pid)
        .filter(|(_, owner)| owner.tid == tid)
        .for_each(|(ring, _)| ring.set_name(name));
}

/// Adds a chain of writers to the retired ones.
fn push_retired(first: *mut Writer) {
    if UNFORKED.retired.compare_exchange(null_mut(), first, Release, Relaxed).is_ok() {
        return;
    }
    // SAFETY: the links of a chain belong to whoever holds it, and that is the caller until it is pushed.
    unsafe {
        let mut last = first;
        while !(*last).next_retired.is_null() {
            last = (*last).next_retired;
        }
        let _ = UNFORKED.retired.fetch_update(Release, Relaxed, |rest| {
            (*last).next_retired = rest;
            Some(first)
        });
    }
}

fn reuse_retired() -> Option<*mut Writer> {
    // Taking the whole chain avoids the ABA problem. The acquire pairs with the releases in `push_retired`.
    let mut first = UNFORKED.retired.swap(null_mut(), Acquire);
    let (mut link, mut found) = (&raw mut first, None);
    for _ in 0..8 {
        // SAFETY: this thread holds the chain's links. A lane's owner does not change while it is retired.
        unsafe {
            let writer = *link;
            if writer.is_null() {
                break;
            }
            if tracer_rt::Host::is_gone(&os::System, (*writer).lane.owner()) {
                *link = (*writer).next_retired;
                found = Some(writer);
                break;
            }
            link = &raw mut (*writer).next_retired;
        }
    }
    if !first.is_null() {
        push_retired(first);
    }
    found
}
