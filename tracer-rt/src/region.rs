//! The ring file: a header, the ring and chunk tables, the log, the journal, and the slots. Each starts on a page.
//!
//! The file is sparse. Its maker reserves the header; writers reserve the rest as they first reach it.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::RINGS_VERSION;
use crate::clock::{Calibration, Rate};
use crate::collector::Collector;
use crate::jit::journal::{self, Journal, JournalState};
use crate::lease::Lease;
use crate::log::{self, Kind, Log, LogState};
use crate::muting::{Muting, Unloaders};
use crate::paging::{Array, ChunkPager, Prefix};
use crate::pool::{Chunk, Owner, Pool, PoolState, Ring, SharedSlot};
use crate::settings::RINGS_MAGIC;
use crate::supply::Host;

const PAGE: u64 = 4096;
/// Twice what the largest buffer has. A reader goes through their tables, however sparse the file is.
const MAX_CHUNKS: u32 = 1 << 21;
const CELL_BYTES: usize = size_of::<journal::Cell>();
pub const HEADER_BYTES: usize = 2 * PAGE as usize;
const _: () = assert!(size_of::<Header>() <= HEADER_BYTES && size_of::<Preface>() == 64);

/// The sizes of a region's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Geometry {
    /// A power of two, `256..=16384`.
    pub chunk_slots: u32,
    pub chunk_count: u32,
    /// How many chunks are used before history is overwritten, when there is no collector.
    pub budget: u32,
    /// The journal of generated code is as long.
    pub log_bytes: u32,
}

impl Geometry {
    /// Plans a file of at most `capacity` bytes that overwrites past `buffer` bytes. `None` if that is too small.
    pub fn plan(buffer: u64, capacity: u64) -> Option<Geometry> {
        let buffer = buffer.min(capacity);
        // Each thread needs a chunk, so a small buffer gets small ones.
        let chunk_bytes = 1 << (buffer / 128).clamp(4 << 10, 64 << 10).ilog2();
        let log_bytes = (capacity / 16).clamp(PAGE * 2, log::MAX_BYTES as u64) / PAGE * PAGE;
        let chunks_in = |bytes: u64, log_bytes: u64| {
            let tables = (size_of::<Ring>() + size_of::<Chunk>()) as u64;
            bytes.saturating_sub(HEADER_BYTES as u64 + 2 * PAGE + 2 * log_bytes) / (chunk_bytes + tables)
        };
        let chunk_count =
            Some(chunks_in(capacity, log_bytes).min(MAX_CHUNKS.into()) as u32).filter(|&count| count >= 2)?;
        let budget = chunks_in(buffer, log_bytes.min(buffer / 16)).clamp(2, chunk_count.into()) as u32;
        Some(Geometry {
            chunk_slots: chunk_bytes as u32 / 16,
            chunk_count,
            budget,
            log_bytes: log_bytes as u32,
        })
    }

    fn is_sound(self) -> bool {
        self.chunk_slots.is_power_of_two()
            && self.chunk_count <= MAX_CHUNKS
            && (256..=16384).contains(&self.chunk_slots)
            && (PAGE..=log::MAX_BYTES as u64).contains(&self.log_bytes.into())
            && u64::from(self.log_bytes).is_multiple_of(PAGE)
    }

    /// Where the chunk table, the log, the journal and the slots start.
    fn offsets(self) -> [u64; 4] {
        let table = |entry: usize| (u64::from(self.chunk_count) * entry as u64).next_multiple_of(PAGE);
        let chunks = HEADER_BYTES as u64 + table(size_of::<Ring>());
        let log = chunks + table(size_of::<Chunk>());
        [chunks, log, log + u64::from(self.log_bytes), log + 2 * u64::from(self.log_bytes)]
    }

    pub fn chunk_bytes(self) -> u64 {
        u64::from(self.chunk_slots) * 16
    }

    pub fn file_bytes(self) -> u64 {
        self.offsets()[3] + u64::from(self.chunk_count) * self.chunk_bytes()
    }
}

const X86: u32 = 3;
const X86_64: u32 = 62;
const AARCH64: u32 = 183;
const OWN_CPU: u32 = if cfg!(target_arch = "aarch64") {
    AARCH64
} else if cfg!(target_arch = "x86") {
    X86
} else {
    X86_64
};

/// The start of the file, which never changes. The rest of a new file is zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Preface {
    pub magic: [u8; 8],
    pub version: u32,
    /// The maker's CPU, by its number in ELF's `e_machine`.
    pub cpu: u32,
    pub geometry: Geometry,
    pub run_id: u64,
    /// `CLOCK_MONOTONIC` and `CLOCK_REALTIME` when the run began, in nanoseconds.
    pub start_ns: u64,
    pub start_wall_ns: u64,
    /// The inode of the maker's PID namespace, or 0.
    pub pid_namespace: u64,
}

impl Preface {
    pub fn new(
        geometry: Geometry,
        run_id: u64,
        start_ns: u64,
        start_wall_ns: u64,
        pid_namespace: u64,
    ) -> Preface {
        let (magic, version) = (RINGS_MAGIC, RINGS_VERSION);
        Preface { magic, version, cpu: OWN_CPU, geometry, run_id, start_ns, start_wall_ns, pid_namespace }
    }

    /// Where the chunk table, the log, the journal and the slots start. `None` unless this is a sound preface.
    pub fn checked_offsets(&self) -> Option<[u64; 4]> {
        let is_sound = self.magic == RINGS_MAGIC && self.version == RINGS_VERSION && self.geometry.is_sound();
        is_sound.then(|| self.geometry.offsets())
    }

    /// As Rust has it.
    pub fn cpu_name(&self) -> &'static str {
        match self.cpu {
            X86 => "x86",
            X86_64 => "x86_64",
            AARCH64 => "aarch64",
            _ => "unknown",
        }
    }

    pub fn to_bytes(self) -> [u8; 64] {
        // SAFETY: a `repr(C)` struct of integers with no padding; its size is asserted above.
        unsafe { core::mem::transmute(self) }
    }

    pub fn from_bytes(bytes: [u8; 64]) -> Preface {
        // SAFETY: every bit pattern is a valid value of its integer fields.
        unsafe { core::mem::transmute(bytes) }
    }
}

/// Something that went wrong in a traced process. Readers say what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NoSpace = 1,
    LogFull = 2,
    CollectorLost = 4,
    NoMemory = 8,
    /// Signal handlers interrupted more hooks at once than a lane can keep track of.
    NestedSignals = 16,
    CollectorCannotWrite = 32,
    JournalFull = 64,
    /// An engine has GDB's JIT interface, and we could not listen to it.
    JitNotWatched = 128,
    /// Frames with cleanup code were unwound, and only the end of that could be seen.
    BlindUnwind = 1 << 16,
    DeepBind = 1 << 17,
    /// Hooks ran before the loader had finished, when nothing can be recorded.
    CallsWhileLoading = 1 << 24,
    /// The program wrote over the shim's own memory, and its process was traced no further.
    Overwritten = 1 << 25,
    /// Older crashes have been recycled, and no collector had taken them.
    CrashesOverwritten = 1 << 28,
    /// A probe did not follow a pointer, as a seccomp filter forbids that or might.
    MemoryNotRead = 1 << 29,
    /// A process is a 32-bit one, or its lock functions are not those of a shared C library, so they were left alone.
    LocksNotWrapped = 1 << 30,
}

/// Bits of [`Header::gate`]. Hooks leave their fast path while any is set.
pub mod gate {
    pub const PAUSED: u32 = 1;
    /// The CPU's counter is not to be trusted, so ticks are `CLOCK_MONOTONIC` nanoseconds.
    pub const SYSTEM_CLOCK: u32 = 2;
    /// Hooks also pass each call on to LTTng.
    pub const LTTNG: u32 = 1 << 4;
}

#[repr(C)]
pub struct Header {
    _preface: [AtomicU64; 8],
    /// Every hook reads this, so its cache line holds only what hardly ever changes.
    pub gate: AtomicU32,
    /// 0 until the first process has chosen the clock; then 1, or 1 + [`gate::SYSTEM_CLOCK`].
    pub clock_choice: AtomicU32,
    trouble: AtomicU32,
    pub calibration: Calibration,
    pub pool: PoolState,
    pub collector: Collector,
    pub probing: crate::probing::Probing,
    pub evictions: AtomicU32,
    /// Programs that joined the run, and those among them that call the hooks.
    pub programs: AtomicU32,
    pub programs_with_hooks: AtomicU32,
    /// Programs that were started with the run's environment; and when the last of them was.
    pub programs_expected: AtomicU32,
    pub last_expected_at: AtomicU64,
    /// Programs that were started without it.
    pub programs_escaped: AtomicU32,
    /// Events of rings that were overwritten whole.
    pub vanished_events: AtomicU64,
    /// Events of threads that had no chunk to write to.
    pub unbuffered_events: AtomicU64,
    pub log: LogState,
    pub journal: JournalState,
    pub muting: Muting,
    /// What a hook costs, in picoseconds. It has not been measured while this is 0 or 1.
    pub hook_cost_ps: AtomicU32,
    /// 1 once any thread has run a hook while paused.
    pub was_paused: AtomicU32,
    pub lease: Lease,
    pub unloaders: Unloaders,
    /// Under `--patch`, how processes wait for [plans](crate::plan).
    pub planning: crate::probing::Probing,
    /// How many times a process has put back the original code of a function.
    pub restored_functions: AtomicU32,
    /// A process that has at most this many seccomp filters has only such as let it read its memory through the kernel.
    pub trusted_seccomp_filters: AtomicU32,
    /// It rises whenever a process has logged the signatures of a module.
    pub signature_additions: AtomicU32,
    /// 1 if processes record their waits for locks.
    pub records_locks: AtomicU32,
    /// The last id that was given to the flow into a new thread or process.
    pub last_flow: AtomicU64,
}

// Running services have the first release's shim, so what it knows stays where it is.
const _: () = assert!(core::mem::offset_of!(Header, was_paused) == 4996);
// Processes of both widths share the file.
const _: () = assert!(core::mem::offset_of!(Header, last_flow) == 5552);
const _: () = assert!(size_of::<Ring>() == 128 && size_of::<Chunk>() == 64);

impl Header {
    pub fn report(&self, trouble: Trouble) {
        if self.trouble() & trouble as u32 == 0 {
            self.trouble.fetch_or(trouble as u32, Relaxed);
        }
    }

    /// Pauses the run again if the collector that resumed it has died.
    pub fn expire_lease(&self, host: &impl Host) {
        self.lease.expire(&self.gate, |pid| !host.is_foreign() && host.is_gone(Owner { pid, tid: pid }));
    }

    /// Whether a thread may have run hooks and yet have no ring.
    pub fn may_lack_rings(&self) -> bool {
        self.was_paused.load(Relaxed) != 0
            || [&self.vanished_events, &self.unbuffered_events].iter().any(|events| events.load(Relaxed) > 0)
    }

    /// The bits of every [`Trouble`] so far.
    pub fn trouble(&self) -> u32 {
        self.trouble.load(Relaxed)
    }
}

/// A mapped ring file. It keeps its own copy of the preface, so that no stray write can move its bounds.
#[derive(Clone, Copy)]
pub struct Region {
    preface: Preface,
    header: &'static Header,
    pool: Pool<'static>,
    log: Log<'static>,
    journal: Journal<'static>,
}

impl Region {
    /// `None` unless the mapping holds all but the slots. Chunks that a cut file lacks are left out.
    ///
    /// # Safety
    /// `base` must be the page-aligned start of `len` bytes that stay mapped while any copy of the region is used.
    pub unsafe fn new(base: *mut u8, len: u64, preface: Preface) -> Option<Region> {
        use core::slice::from_raw_parts as slice;
        let [_, log, journal, slots] = preface.checked_offsets()?.map(|offset| offset as usize);
        let slot_count = (len as usize).checked_sub(slots)? / size_of::<SharedSlot>();
        // SAFETY: each part is page-aligned and within `len`, as just checked, and is made of atomics, for
        // which any bytes are valid and which other processes may change.
        unsafe {
            let words = Array::whole(slice(base.add(log).cast(), (journal - log) / 8));
            let cells = Array::whole(slice(base.add(journal).cast(), (slots - journal) / CELL_BYTES));
            let mut region = Region::assemble(base, len, preface, words, cells)?;
            region.pool.slots = slice(base.add(slots).cast(), slot_count);
            Some(region)
        }
    }

    /// As [`Region::new`], for a file of `len` bytes of which only the header and the two tables are at `base`.
    ///
    /// # Safety
    /// Those stay mapped while any copy of the region is used, and the pagers map the other parts of that file.
    pub unsafe fn paged(
        base: *mut u8,
        len: u64,
        preface: Preface,
        [log, journal]: [&'static dyn Prefix; 2],
        chunks: &'static dyn ChunkPager,
    ) -> Option<Region> {
        let bytes = preface.geometry.log_bytes as usize;
        // SAFETY: the caller's promise. The parts are page-aligned and made of atomics.
        let mut region = unsafe {
            let (words, cells) = (Array::paged(log, bytes / 8), Array::paged(journal, bytes / CELL_BYTES));
            Region::assemble(base, len, preface, words, cells)?
        };
        region.pool.pager = Some(chunks);
        Some(region)
    }

    /// A region that still lacks its slots.
    ///
    /// # Safety
    /// If the file's `len` covers the header and the two tables, they are at `base`, and stay mapped.
    unsafe fn assemble(
        base: *mut u8,
        len: u64,
        preface: Preface,
        words: Array<'static, AtomicU64>,
        cells: Array<'static, journal::Cell>,
    ) -> Option<Region> {
        let (geometry, [chunks, _, _, slots]) = (preface.geometry, preface.checked_offsets()?);
        let count = (len.checked_sub(slots)? / geometry.chunk_bytes()).min(geometry.chunk_count.into());
        // SAFETY: the caller's promise. These are made of atomics, for which any bytes are valid.
        let (header, rings, chunks) = unsafe {
            use core::slice::from_raw_parts as slice;
            let rings = slice(base.add(HEADER_BYTES).cast(), geometry.chunk_count as usize);
            (&*base.cast::<Header>(), rings, slice(base.add(chunks as usize).cast(), count as usize))
        };
        let chunk_slots = geometry.chunk_slots as usize;
        let pool = Pool { state: &header.pool, rings, chunks, slots: &[], pager: None, chunk_slots };
        let usual_bytes = (u64::from(geometry.budget) * geometry.chunk_bytes() / 32).max(8 << 20);
        let journal = Journal { state: &header.journal, cells, usual_cells: usual_bytes / CELL_BYTES as u64 };
        Some(Region { preface, header, pool, log: Log { state: &header.log, words }, journal })
    }

    pub fn preface(&self) -> &Preface {
        &self.preface
    }

    pub fn geometry(&self) -> Geometry {
        self.preface.geometry
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        self.header
    }

    #[inline(always)]
    pub fn pool(&self) -> &Pool<'_> {
        &self.pool
    }

    pub fn log(&self) -> Log<'_> {
        self.log
    }

    pub fn journal(&self) -> Journal<'_> {
        self.journal
    }

    pub fn uses_system_clock(&self) -> bool {
        self.header.clock_choice.load(Relaxed) & gate::SYSTEM_CLOCK != 0
    }

    pub fn rate(&self) -> Rate {
        if self.uses_system_clock() { Rate::ONE } else { self.header.calibration.rate() }
    }

    /// Makes a sparse copy of a region that may be in use. `write(offset, address, len)` stores a part of it.
    /// A chunk's table entry goes after its slots, and is left out if the chunk was reused meanwhile.
    pub fn copy_out(&self, mut write: impl FnMut(u64, *const u8, usize) -> bool) -> bool {
        fn bytes<T: ?Sized>(part: &T) -> (*const u8, usize) {
            ((part as *const T).cast(), size_of_val(part))
        }
        let (pool, [chunk_table, log, journal, all_slots]) = (self.pool, self.geometry().offsets());
        let mut put = |offset: u64, (from, len)| write(offset, from, len);
        for chunk in pool.all() {
            // SAFETY: atomics and padding, read as they are. `still_holds` below tells whether that was sound.
            let entry = unsafe { core::ptr::read_volatile(&pool.chunks[chunk.index as usize]) };
            let offset = all_slots + pool.offset_of(chunk.index) as u64;
            let copied =
                pool.with_slots(chunk.index, |slots| put(offset, bytes(&slots[..pool.extent(&chunk)])));
            let entry_offset = chunk_table + u64::from(chunk.index) * size_of::<Chunk>() as u64;
            if copied != Some(true) || (pool.still_holds(&chunk) && !put(entry_offset, bytes(&entry))) {
                return false;
            }
        }
        let (Some(words), Some(cells)) = (self.log.used_words(), self.journal.used_cells()) else {
            return false;
        };
        put(HEADER_BYTES as u64, bytes(pool.rings_in_use()))
            && put(log, bytes(words))
            && put(journal, bytes(cells))
            && put(0, bytes(self.header))
    }

    pub(crate) fn reserve<T: ?Sized>(&self, host: &impl Host, memory: &T) -> bool {
        let reserved = host.reserve((memory as *const T).addr(), size_of_val(memory));
        if !reserved {
            self.header.report(Trouble::NoSpace);
        }
        reserved
    }

    /// Adds to the log, as [`Log::intern`] does, and reports a failure.
    pub fn intern(&self, host: &impl Host, kind: Kind, parts: &[&[u8]]) -> Option<u32> {
        let id = self.log.intern(kind, parts, |words| self.reserve(host, words));
        if id.is_none() {
            self.header.report(Trouble::LogFull);
        }
        if kind == Kind::Mapping {
            self.rank_layouts_if_due();
        }
        let has_overwritten = || self.log.recycled(kind).is_some_and(|table| table.has_overwritten());
        // A collector takes each crash long before that.
        if kind == Kind::Crash && self.header.collector.terms().is_none() && has_overwritten() {
            self.header.report(Trouble::CrashesOverwritten);
        }
        id
    }
}
