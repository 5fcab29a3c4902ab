//! The open frames of coroutines and fibers that are not running, for whichever thread resumes them.
//!
//! Nothing says when a coroutine is destroyed, so this is a cache, which grows up to a limit. A stack that has been
//! pushed out of it resumes under an unknown caller.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use tracer_rt::shadow::{Frame, Shadow};

use crate::os;

/// The entries of each hash table. A table is added when a key finds no place in those before it.
const TABLE_ENTRIES: [usize; 3] = [1 << 10, 1 << 14, 1 << 18];
const PROBES: usize = 16;
const ARENA_FRAMES: usize = 2 << 20;
/// The arena is mapped in blocks, each with room for the deepest stack.
const BLOCK_FRAMES: usize = 2 * tracer_rt::shadow::CAPACITY;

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

static TABLES: [AtomicPtr<Entry>; TABLE_ENTRIES.len()] = [const { AtomicPtr::new(null_mut()) }; _];
static BLOCKS: [AtomicPtr<Frame>; ARENA_FRAMES / BLOCK_FRAMES] = [const { AtomicPtr::new(null_mut()) }; _];
static ARENA_USED: AtomicUsize = AtomicUsize::new(0);
static OVERFLOWED: AtomicBool = AtomicBool::new(false);

pub fn is_in_use() -> bool {
    !TABLES[0].load(Relaxed).is_null()
}

/// Whether any stack has been pushed out or turned away.
pub fn has_overflowed() -> bool {
    OVERFLOWED.load(Relaxed)
}

/// For an injected shim that lets go, while no thread is inside it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn unmap_all() {
    fn unmap<T>(place: &AtomicPtr<T>, count: usize) {
        let memory = place.swap(null_mut(), Acquire);
        if !memory.is_null() {
            os::free(memory.cast(), count * size_of::<T>());
        }
    }
    TABLES.iter().zip(TABLE_ENTRIES).for_each(|(table, entries)| unmap(table, entries));
    BLOCKS.iter().for_each(|block| unmap(block, BLOCK_FRAMES));
}

/// Makes `place` point to `count` zeroed items that are never unmapped, unless it does. False if there is no room.
fn allocate_once<T>(place: &AtomicPtr<T>, count: usize) -> bool {
    if place.load(Acquire).is_null() {
        let Some(memory) = os::allocate(count * size_of::<T>()) else { return false };
        if place.compare_exchange(null_mut(), memory.cast(), Release, Acquire).is_err() {
            os::free(memory, count * size_of::<T>());
        }
    }
    true
}

/// The entries that `key` may be in, from the largest table to the smallest.
fn near(key: u64) -> impl Iterator<Item = &'static Entry> {
    let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    TABLES.iter().zip(TABLE_ENTRIES).rev().flat_map(move |(table, entries)| {
        let table = table.load(Acquire);
        if table.is_null() {
            return &[][..];
        }
        // SAFETY: a range within the table, which is never unmapped. Zeroed memory is an empty entry.
        unsafe { core::slice::from_raw_parts(table.add((hash * PROBES) & (entries - 1)), PROBES) }
    })
}

fn find(key: u64) -> Option<&'static Entry> {
    near(key).find(|entry| entry.key.load(Relaxed) == key)
}

/// The entry to save a stack in: its own, a free one, one in a new table, or as a last resort another's.
fn place_for(key: u64) -> Option<&'static Entry> {
    if let Some(own) = find(key) {
        return Some(own);
    }
    for (table, entries) in TABLES.iter().zip(TABLE_ENTRIES) {
        if near(key).any(Entry::is_free) || !allocate_once(table, entries) {
            break;
        }
    }
    near(key).max_by_key(|entry| (!entry.busy.load(Relaxed), entry.is_free(), entry.has_memory.load(Relaxed)))
}

/// Returns the start of `capacity` frames of the arena, all in one block.
fn allocate_frames(capacity: usize) -> Option<usize> {
    let start_after = |used: usize| {
        let fits_block = used % BLOCK_FRAMES + capacity <= BLOCK_FRAMES;
        if fits_block { used } else { used.next_multiple_of(BLOCK_FRAMES) }
    };
    let grow = |used: usize| {
        let start = start_after(used);
        allocate_once(BLOCKS.get(start / BLOCK_FRAMES)?, BLOCK_FRAMES).then_some(start + capacity)
    };
    ARENA_USED.fetch_update(Relaxed, Relaxed, grow).ok().map(start_after)
}

impl Entry {
    fn is_free(&self) -> bool {
        self.key.load(Relaxed) == 0 || self.spent.load(Relaxed)
    }

    /// Runs `action` on the entry's frames, all `capacity` of them, unless another thread is using it.
    fn with<T>(&self, needs: usize, action: impl FnOnce(&mut u16, &mut [Frame]) -> T) -> Option<T> {
        if self.busy.swap(true, Acquire) {
            return None;
        }
        // SAFETY: `busy` is ours, and its acquire pairs with the release below.
        let stack = unsafe { &mut *self.stack.get() };
        let capacity = needs.next_power_of_two().max(8);
        if usize::from(stack.capacity) < needs
            && let Some(start) = allocate_frames(capacity)
        {
            *stack = Stack { start: start as u32, capacity: capacity as u16, len: 0 };
            self.has_memory.store(true, Relaxed);
        }
        let mut frames = &mut [][..];
        if stack.capacity > 0 {
            let start = stack.start as usize;
            let block = BLOCKS[start / BLOCK_FRAMES].load(Acquire);
            // SAFETY: the range is within a block that is mapped, and was handed to this entry alone.
            frames = unsafe {
                core::slice::from_raw_parts_mut(block.add(start % BLOCK_FRAMES), stack.capacity.into())
            };
        }
        let result = (frames.len() >= needs).then(|| action(&mut stack.len, frames));
        self.busy.store(false, Release);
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
    if !(0..PROBES).any(|_| try_save(key, frames.clone(), now)) {
        forget(key);
        OVERFLOWED.store(true, Relaxed);
    }
}

fn try_save(key: u64, frames: impl Iterator<Item = Frame> + Clone, now: u64) -> bool {
    let Some(entry) = place_for(key) else { return false };
    let (old_key, was_free, count) = (entry.key.load(Relaxed), entry.is_free(), frames.clone().count());
    let stored = entry.with(count, |len, places| {
        if (entry.key.load(Relaxed), entry.is_free()) != (old_key, was_free) {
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
    find(key).is_some()
}

/// Pushes the frames that were saved under `key`.
pub fn restore(key: u64, shadow: &mut Shadow, now: u64) -> bool {
    let Some(entry) = find(key) else { return false };
    let restored = entry.with(0, |len, frames| {
        if entry.key.load(Relaxed) != key {
            return false;
        }
        frames.iter().take(usize::from(*len)).for_each(|&frame| shadow.push(flip(frame, now)));
        entry.spent.store(true, Relaxed);
        true
    });
    restored == Some(true)
}

pub fn forget(key: u64) {
    if let Some(entry) = find(key) {
        let _ = entry.key.compare_exchange(key, 0, Relaxed, Relaxed);
    }
}
