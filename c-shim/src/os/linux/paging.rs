//! Maps the ring file piece by piece, so that a limit on address space leaves the program its room.
//!
//! No descriptor stays open to map from. Instead `mremap` with an old size of 0 makes a second mapping that starts
//! at a page of the first, and may reach any way past its end. So one page of each part is mapped at the start.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tracer_rt::paging::{ChunkPager, Prefix, Segment};
use tracer_rt::region::{Preface, Region};
use tracer_rt::settings::{WRITERS_LOCK, size_limit};

use super::c_library::page_bytes;
use super::sys::{self, Advice, File, Limit};
use super::wrappers::note_before;

const MIN_PREFIX_BYTES: usize = 64 << 10;
const MIN_SEGMENT_BYTES: usize = 1 << 20;
const MAX_SEGMENTS: usize = 1024;

static LOG: GrowingPart = GrowingPart::new();
static JOURNAL: GrowingPart = GrowingPart::new();
static CHUNKS: Chunks = Chunks {
    anchor: Anchor(AtomicUsize::new(0)),
    segment_shift: AtomicUsize::new(0),
    segments: [const { Segment(AtomicU64::new(0)) }; _],
};

pub fn map_region(file: &File, len: u64, preface: Preface) -> sys::Result<Region> {
    let [_, log, journal, slots] = preface.checked_offsets().ok_or(sys::EINVAL)?;
    // Without locks, as on some network file systems, others cannot tell that the run is live. It works still.
    let _ = file.share_byte(WRITERS_LOCK);
    let tables = map(file, 0, log as usize)?;
    let Some(trial) = sys::map_again(tables, page_bytes()) else {
        // Some emulators cannot do that, and get the whole file.
        sys::free(tables as *mut u8, log as usize);
        // SAFETY: a mapping of that length, which is never unmapped.
        return unsafe { Region::new(map(file, 0, len as usize)? as *mut u8, len, preface) }
            .ok_or(sys::EINVAL);
    };
    sys::free(trial as *mut u8, page_bytes());
    for (anchor, offset) in [(&LOG.anchor, log), (&JOURNAL.anchor, journal), (&CHUNKS.anchor, slots)] {
        anchor.0.store(map(file, offset, 1)?, Relaxed);
    }
    let segment_bytes = (len as usize).div_ceil(MAX_SEGMENTS).max(MIN_SEGMENT_BYTES).next_power_of_two();
    CHUNKS.segment_shift.store(segment_bytes.ilog2() as usize, Relaxed);
    // SAFETY: the tables are never unmapped, and each pager has the anchor of its own part.
    unsafe { Region::paged(tables as *mut u8, len, preface, [&LOG, &JOURNAL], &CHUNKS) }.ok_or(sys::EINVAL)
}

/// Returns the address of `offset`. The file's parts start on 4 KiB, and the system's pages may be larger.
fn map(file: &File, offset: u64, len: usize) -> sys::Result<usize> {
    let within_page = offset as usize % page_bytes();
    let address = file.map_from(offset - within_page as u64, (within_page + len) as u64, true)?.addr();
    // Mappings that are made from this one inherit the advice.
    let _ = sys::advise(address, within_page + len, Advice::NoCoreDump);
    Ok(address + within_page)
}

fn unmap(address: usize, len: usize) {
    let within_page = address % page_bytes();
    sys::free((address - within_page) as *mut u8, within_page + len);
}

fn share_of_address_space() -> usize {
    size_limit(u64::MAX, sys::limit(Limit::AddressSpace)) as usize
}

/// Lends out bytes that the recorder has added to the ring file, from a page after its slots.
#[cfg(target_arch = "x86_64")]
pub fn with_appended<T>(
    region: &Region,
    offset: u64,
    len: usize,
    read: impl FnOnce(&[u8]) -> T,
) -> Option<T> {
    let [.., slots] = region.preface().checked_offsets().filter(|_| CHUNKS.anchor.0.load(Relaxed) != 0)?;
    let stride = (share_of_address_space() / 4).max(MIN_SEGMENT_BYTES);
    let address = CHUNKS.anchor.map(offset.checked_sub(slots)? as usize, len, stride)?;
    // SAFETY: the new mapping. The recorder has written it before it answered, and never changes it.
    let result = read(unsafe { core::slice::from_raw_parts(address as *const u8, len) });
    unmap(address, len);
    Some(result)
}

/// The address of the first byte of a part.
struct Anchor(AtomicUsize);

impl Anchor {
    /// Maps `len` bytes from `offset` of the part, which is a multiple of the page size. The way there is mapped
    /// for a moment too, about `stride` bytes at a time.
    fn map(&self, mut offset: usize, len: usize, stride: usize) -> Option<usize> {
        let (anchor, page) = (self.0.load(Relaxed), page_bytes());
        let (within_page, first_page) = (anchor % page, anchor - anchor % page);
        let mut from = first_page;
        loop {
            let skipped = offset.min(stride / page * page);
            offset -= skipped;
            let kept = if offset == 0 { within_page + len } else { page };
            let mapped = sys::map_again(from, skipped + kept);
            if from != first_page {
                unmap(from, page);
            }
            let mapped = mapped?;
            if skipped > 0 {
                unmap(mapped, skipped);
            }
            from = mapped + skipped;
            if offset == 0 {
                return Some(from + within_page);
            }
        }
    }
}

/// The log or the journal. Its mapping is replaced by longer ones, and the old ones stay for those who use them.
struct GrowingPart {
    anchor: Anchor,
    /// `log2 of the length:8 | address:56`, or 0.
    longest: AtomicU64,
}

impl GrowingPart {
    const fn new() -> GrowingPart {
        GrowingPart { anchor: Anchor(AtomicUsize::new(0)), longest: AtomicU64::new(0) }
    }
}

impl Prefix for GrowingPart {
    fn map(&self, bytes: usize) -> Option<usize> {
        let longest = self.longest.load(Relaxed);
        if longest != 0 && bytes <= 1 << (longest >> 56) {
            return Some((longest << 8 >> 8) as usize);
        }
        let len = bytes.max(MIN_PREFIX_BYTES).next_power_of_two();
        let address = self.anchor.map(0, len, 0)?;
        self.longest.fetch_max(u64::from(len.ilog2()) << 56 | address as u64, Relaxed);
        Some(address)
    }
}

/// Segments stay mapped when they are released, until they take more than their share of a limit.
struct Chunks {
    anchor: Anchor,
    segment_shift: AtomicUsize,
    segments: [Segment; MAX_SEGMENTS],
}

impl Chunks {
    fn segment_bytes(&self) -> usize {
        1 << self.segment_shift.load(Relaxed)
    }

    fn segment(&self, offset: usize) -> Option<&Segment> {
        self.segments.get(offset >> self.segment_shift.load(Relaxed))
    }

    fn map_segment(&self, offset: usize) -> Option<usize> {
        let (len, share) = (self.segment_bytes(), share_of_address_space());
        let mapped = self.segments.iter().filter(|segment| segment.address().is_some()).count();
        if (mapped + 1) * len > share {
            self.unmap_idle();
        }
        self.anchor.map(offset / len * len, len, (share / 4).max(len))
    }

    fn unmap_idle(&self) {
        for address in self.segments.iter().filter_map(Segment::take_if_idle) {
            unmap(address, self.segment_bytes());
        }
    }
}

impl ChunkPager for Chunks {
    fn hold(&self, offset: usize) -> bool {
        let Some(segment) = self.segment(offset) else { return false };
        segment.hold(|| self.map_segment(offset), |address| unmap(address, self.segment_bytes()))
    }

    fn release(&self, offset: usize) {
        if let Some(segment) = self.segment(offset) {
            segment.release();
        }
    }

    fn address(&self, offset: usize) -> Option<usize> {
        Some(self.segment(offset)?.address()? + (offset & (self.segment_bytes() - 1)))
    }
}

/// For a program that is about to install a seccomp filter, which need then not allow the calls that map more.
pub fn map_ahead(region: &Region) {
    if CHUNKS.anchor.0.load(Relaxed) == 0 || sys::limit(Limit::AddressSpace) != u64::MAX {
        return;
    }
    let geometry = region.geometry();
    for part in [&LOG, &JOURNAL] {
        part.map(geometry.log_bytes as usize);
    }
    let slot_bytes = geometry.chunk_count as usize * geometry.chunk_bytes() as usize;
    for offset in (0..slot_bytes).step_by(CHUNKS.segment_bytes()) {
        if CHUNKS.hold(offset) {
            CHUNKS.release(offset);
        }
    }
}

/// A program that limits its address space gets back what the buffer has taken so far.
fn before_new_limit(resource: usize) {
    if resource as u32 == Limit::AddressSpace as u32 {
        CHUNKS.unmap_idle();
    }
}

note_before!(setrlimit, SETRLIMIT, |resource, _, _, _| before_new_limit(resource));
note_before!(setrlimit64, SETRLIMIT, |resource, _, _, _| before_new_limit(resource));

/// This cannot use `note_before!`, which passes on only three arguments.
#[unsafe(no_mangle)]
unsafe extern "C" fn prlimit(pid: i32, resource: u32, new: usize, old: usize) -> i32 {
    before_new_limit(resource as usize);
    // SAFETY: the same type, and the program's own arguments.
    unsafe {
        super::real::PRLIMIT.function::<unsafe extern "C" fn(_, _, _, _) -> i32>()(pid, resource, new, old)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prlimit64(pid: i32, resource: u32, new: usize, old: usize) -> i32 {
    // SAFETY: it is the same function on a 64-bit system.
    unsafe { prlimit(pid, resource, new, old) }
}
