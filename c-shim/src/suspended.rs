//! The open frames of coroutines and fibers that are not running, for whichever thread resumes them.
//!
//! Nothing says when a coroutine is destroyed, so this is a cache of fixed size. A stack that has been pushed
//! out of it resumes under an unknown caller.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use tracer_rt::shadow::{Frame, Shadow};

use crate::os;

const ENTRIES: usize = 1 << 18;
const PROBES: usize = 16;
const ARENA_FRAMES: usize = 2 << 20;

#[repr(C)]
struct Entry {
    /// 0 if empty.
    key: AtomicU64,
    /// Whoever sets it owns `stack`. Nobody waits for it.
    busy: AtomicBool,
    /// It has been resumed, and is kept only in case it is resumed again, as a `jmp_buf` can be.
    spent: AtomicBool,
    has_memory: AtomicBool,
    stack: core::cell::UnsafeCell<Stack>,
}

/// A part of the arena, which stays with its entry.
#[derive(Clone, Copy)]
struct Stack {
    start: u32,
    capacity: u16,
    len: u16,
}

#[repr(C)]
struct Table {
    arena_used: AtomicUsize,
    entries: [Entry; ENTRIES],
    arena: core::cell::UnsafeCell<[Frame; ARENA_FRAMES]>,
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());
static OVERFLOWED: AtomicBool = AtomicBool::new(false);

fn table() -> Option<&'static Table> {
    // SAFETY: null, or zeroed memory that is never unmapped, which is a valid empty table.
    unsafe { TABLE.load(Acquire).as_ref() }
}

pub fn is_in_use() -> bool {
    table().is_some()
}

/// Whether any stack has been pushed out or turned away.
pub fn has_overflowed() -> bool {
    OVERFLOWED.load(Relaxed)
}

impl Table {
    fn near(&self, key: u64) -> impl Iterator<Item = &Entry> + Clone {
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % (ENTRIES / PROBES) * PROBES;
        self.entries[first..first + PROBES].iter()
    }

    fn find(&self, key: u64) -> Option<&Entry> {
        self.near(key).find(|entry| entry.key.load(Relaxed) == key)
    }

    /// Runs `action` on the entry's frames, all `capacity` of them, unless another thread is using it.
    fn with<T>(
        &self,
        entry: &Entry,
        needs: usize,
        action: impl FnOnce(&mut u16, &mut [Frame]) -> T,
    ) -> Option<T> {
        if entry.busy.swap(true, Acquire) {
            return None;
        }
        // SAFETY: `busy` is ours, and its acquire pairs with the release below.
        let stack = unsafe { &mut *entry.stack.get() };
        if usize::from(stack.capacity) < needs {
            let capacity = needs.next_power_of_two().max(8);
            let grow = |used: usize| (used + capacity <= ARENA_FRAMES).then_some(used + capacity);
            if let Ok(start) = self.arena_used.fetch_update(Relaxed, Relaxed, grow) {
                *stack = Stack { start: start as u32, capacity: capacity as u16, len: 0 };
                entry.has_memory.store(true, Relaxed);
            }
        }
        // SAFETY: the range is within the arena, and was handed to this entry alone.
        let frames = unsafe {
            let start = self.arena.get().cast::<Frame>().add(stack.start as usize);
            core::slice::from_raw_parts_mut(start, stack.capacity.into())
        };
        let result = (frames.len() >= needs).then(|| action(&mut stack.len, frames));
        entry.busy.store(false, Release);
        result
    }
}

/// A suspended call gathers no time: its start is swapped for its age, and back when it resumes.
fn flip(mut frame: Frame, now: u64) -> Frame {
    if frame.is_call() && frame.since != 0 {
        frame.since = now.saturating_sub(frame.since).max(1);
    }
    frame
}

pub fn save(key: u64, frames: impl Iterator<Item = Frame> + Clone, now: u64) {
    if !is_in_use()
        && let Some(memory) = os::allocate(size_of::<Table>())
        && TABLE.compare_exchange(core::ptr::null_mut(), memory.cast(), Release, Relaxed).is_err()
    {
        os::free(memory, size_of::<Table>());
    }
    let saved = table().is_some_and(|table| (0..PROBES).any(|_| try_save(table, key, frames.clone(), now)));
    if !saved {
        forget(key);
        OVERFLOWED.store(true, Relaxed);
    }
}

fn try_save(table: &Table, key: u64, frames: impl Iterator<Item = Frame> + Clone, now: u64) -> bool {
    let is_free = |entry: &Entry| entry.key.load(Relaxed) == 0 || entry.spent.load(Relaxed);
    let worth = |entry: &&Entry| (!entry.busy.load(Relaxed), is_free(entry), entry.has_memory.load(Relaxed));
    let Some(entry) = table.find(key).or_else(|| table.near(key).max_by_key(worth)) else { return false };
    let (old_key, was_free, count) = (entry.key.load(Relaxed), is_free(entry), frames.clone().count());
    let stored = table.with(entry, count, |len, places| {
        if (entry.key.load(Relaxed), is_free(entry)) != (old_key, was_free) {
            return false;
        }
        OVERFLOWED.fetch_or(old_key != key && !was_free, Relaxed);
        places.iter_mut().zip(frames).for_each(|(place, frame)| *place = flip(frame, now));
        *len = count as u16;
        entry.spent.store(false, Relaxed);
        entry.key.store(key, Relaxed);
        true
    });
    stored == Some(true)
}

pub fn holds(key: u64) -> bool {
    table().is_some_and(|table| table.find(key).is_some())
}

/// Pushes the frames that were saved under `key`.
pub fn restore(key: u64, shadow: &mut Shadow, now: u64) -> bool {
    let restore = |table: &Table| {
        let entry = table.find(key)?;
        table.with(entry, 0, |len, frames| {
            (entry.key.load(Relaxed) == key).then(|| {
                frames.iter().take(usize::from(*len)).for_each(|&frame| shadow.push(flip(frame, now)));
                entry.spent.store(true, Relaxed);
            })
        })?
    };
    table().and_then(restore).is_some()
}

pub fn forget(key: u64) {
    if let Some(entry) = table().and_then(|table| table.find(key)) {
        let _ = entry.key.compare_exchange(key, 0, Relaxed, Relaxed);
    }
}
