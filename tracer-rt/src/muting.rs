//! What a process must know while the collector switches off hook calls in its code.
//!
//! A function's calls are not all switched off at one moment, and some never are. Its entries and exits then
//! do not pair up, so it is *muted* first: the collector logs it, and every shadow stack ignores it.
//!
//! A module must also not be unloaded between the check of an instruction and its change. Each side raises its
//! own word and then reads the other's, all in one total order, so at least one of them gives way.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::entries::{File, Mapping};
use crate::log::Kind;
use crate::pool::Owner;
use crate::record::{EXIT, Slot};
use crate::region::{Header, Region};
use crate::supply::Host;

const UNLOADING_COUNTS: usize = 64;
const WAIT_STEP_NS: u64 = 1_000_000;
const WAIT_STEPS: u32 = 3000;
const CACHE_ENTRIES: usize = 1024;

#[repr(C, align(64))]
pub struct Muting {
    /// 1 if the collector may patch. It is set before the first process starts.
    planned: AtomicU32,
    /// Rises after a function has been logged as muted.
    mutings: AtomicU32,
    /// The process that is being patched, or 0. A futex.
    target: AtomicU32,
    /// Unloadings that are not among the [`Unloaders`], as the first release's are not. Processes share the counts
    /// by their ids, which can only put a patch off.
    unloading: [AtomicU32; UNLOADING_COUNTS],
}

impl Muting {
    pub fn plan(&self) {
        self.planned.store(1, Relaxed);
    }

    pub fn is_planned(&self) -> bool {
        self.planned.load(Relaxed) != 0
    }

    /// It rises whenever a function has been muted.
    pub fn mutings(&self) -> u32 {
        // Pairs with the release in `mute`.
        self.mutings.load(Acquire)
    }

    /// At what backlog the collector is woken. Until it has heard of a hot function, that pays for its hooks.
    pub fn wake_at(&self, usual_chunks: u32) -> u32 {
        if self.is_planned() { usual_chunks.min(4) } else { usual_chunks }
    }

    fn unloading(&self, pid: u32) -> &AtomicU32 {
        &self.unloading[pid as usize % UNLOADING_COUNTS]
    }
}

/// The threads that are unloading a module, or 0. They are listed by id so that one which dies there blocks nothing.
#[repr(C)]
pub struct Unloaders([AtomicU64; 64]);

/// What a thread has announced its unloading in.
pub enum Unloading<'a> {
    Listed(&'a AtomicU64),
    Counted(&'a AtomicU32),
}

impl Unloading<'_> {
    /// `thread` is the caller. A destructor may have forked, and then the child leaves its parent's entry alone.
    pub fn end(self, thread: Owner) {
        match self {
            Unloading::Listed(entry) => _ = entry.compare_exchange(thread.pack(), 0, SeqCst, SeqCst),
            Unloading::Counted(count) => _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)),
        }
    }
}

impl Unloaders {
    fn has_live_thread_of(&self, host: &impl Host, pid: u32) -> bool {
        let mut threads = self.0.iter().map(|entry| Owner::unpack(entry.load(SeqCst)));
        threads.any(|thread| thread.pid == pid && !host.is_gone(thread))
    }

    /// Takes a free entry, or else that of a thread which is gone.
    fn add(&self, host: &impl Host, thread: Owner) -> Option<&AtomicU64> {
        let replace =
            |entry: &AtomicU64, old| entry.compare_exchange(old, thread.pack(), SeqCst, SeqCst).is_ok();
        let take_over = |entry: &&AtomicU64| {
            let old = entry.load(SeqCst);
            (old == 0 || host.is_gone(Owner::unpack(old))) && replace(entry, old)
        };
        self.0.iter().find(|entry| replace(entry, 0)).or_else(|| self.0.iter().find(take_over))
    }

    /// For a new process or program, whose main thread may have the ids of one that never finished unloading.
    pub fn forget_earlier_process(&self, pid: u32) {
        let main_thread = Owner { pid, tid: pid };
        for entry in self.0.iter().filter(|entry| entry.load(Relaxed) == main_thread.pack()) {
            Unloading::Listed(entry).end(main_thread);
        }
    }
}

impl Header {
    /// Runs `patch` unless the process is unloading a module. Before each write, `patch` must ask the function
    /// that it is given whether it may still go on.
    pub fn while_loaded<T>(
        &self,
        host: &impl Host,
        pid: u32,
        patch: impl FnOnce(&dyn Fn() -> bool) -> T,
    ) -> Option<T> {
        let target = &self.muting.target;
        let is_unloading =
            || self.muting.unloading(pid).load(SeqCst) != 0 || self.unloaders.has_live_thread_of(host, pid);
        target.store(pid, SeqCst);
        let result = if is_unloading() { None } else { Some(patch(&|| target.load(SeqCst) == pid)) };
        target.store(0, SeqCst);
        if is_unloading() {
            host.wake(target);
        }
        result
    }

    /// Waits for a patch that is under way. A collector that is dead or stopped loses its turn. Returns `None` in a
    /// process that is never patched.
    pub fn begin_unloading(&self, host: &impl Host, thread: Owner) -> Option<Unloading<'_>> {
        if !self.muting.is_planned() || host.is_foreign() {
            return None;
        }
        let (target, pid) = (&self.muting.target, thread.pid);
        let unloading = match self.unloaders.add(host, thread) {
            Some(entry) => Unloading::Listed(entry),
            None => {
                self.muting.unloading(pid).fetch_add(1, SeqCst);
                Unloading::Counted(self.muting.unloading(pid))
            }
        };
        for _ in (0..WAIT_STEPS).take_while(|_| target.load(SeqCst) == pid) {
            host.wait(target, pid, WAIT_STEP_NS);
        }
        let _ = target.compare_exchange(pid, 0, SeqCst, SeqCst);
        Some(unloading)
    }
}

/// A function by its file and its offset there, which hold in every process.
fn log_key(region: &Region, layout: u32, function: u64) -> Option<[[u8; 8]; 2]> {
    Mapping::of_layout(region.log(), layout).find_map(|Mapping { file, bias, .. }| {
        let (File { start, end, .. }, offset) =
            (File::decode(&region.log().get(Kind::File, file)?), function.wrapping_sub(bias));
        (start..end).contains(&offset).then(|| [u64::from(file), offset].map(u64::to_le_bytes))
    })
}

/// Tells all processes to ignore a function. If that fails, its calls must be left alone.
pub fn mute(region: &Region, host: &impl Host, layout: u32, function: u64) -> bool {
    let Some([file, offset]) = log_key(region, layout, function) else { return false };
    mute_in_file(region, host, u64::from_le_bytes(file) as u32, u64::from_le_bytes(offset))
}

/// As [`mute`], for a function that is given by its file's id in the log and its offset there.
pub fn mute_in_file(region: &Region, host: &impl Host, file: u32, offset: u64) -> bool {
    let key = [u64::from(file), offset].map(u64::to_le_bytes);
    let key = [key.as_flattened()];
    let add = || {
        let added = region.intern(host, Kind::Muted, &key).is_some();
        // Pairs with the acquire in `Muted::contains`.
        region.header().muting.mutings.fetch_add(u32::from(added), Release);
        added
    };
    region.log().find(Kind::Muted, &key).is_some() || add()
}

/// A thread's memory of which functions are muted. Valid when zeroed.
///
/// A signal handler may use it between any two steps, so each answer is one word.
#[repr(C)]
pub struct Muted {
    /// The mutings and the layout that the answers are for.
    as_of: AtomicU64,
    /// `function << 1 | muted`.
    answers: [AtomicU64; CACHE_ENTRIES],
}

impl Muted {
    #[inline(always)]
    pub fn are_any(region: &Region) -> bool {
        region.header().muting.mutings.load(Relaxed) != 0
    }

    /// Whether `slot` is an entry or exit of a muted function.
    #[inline(always)]
    pub fn ignores(&self, region: &Region, layout: u32, slot: Slot) -> bool {
        Muted::are_any(region) && slot.kind() <= EXIT && self.contains(region, layout, slot.function())
    }

    pub fn contains(&self, region: &Region, layout: u32, function: u64) -> bool {
        let as_of = u64::from(region.header().muting.mutings.load(Acquire)) << 32 | u64::from(layout);
        if self.as_of.load(Relaxed) != as_of {
            self.answers.iter().for_each(|answer| answer.store(0, Relaxed));
            self.as_of.store(as_of, Release);
        }
        let index = crate::table_index(function, CACHE_ENTRIES);
        let mut answer = self.answers[index].load(Relaxed);
        if answer >> 1 != function {
            let logged = log_key(region, layout, function)
                .and_then(|key| region.log().find(Kind::Muted, &[key.as_flattened()]));
            answer = function << 1 | u64::from(logged.is_some());
            self.answers[index].store(answer, Relaxed);
        }
        answer & 1 != 0
    }
}
