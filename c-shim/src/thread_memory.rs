//! The memory that each traced thread needs. It is never freed, but passes from threads that are gone to new ones.
//!
//! More is mapped only when no retired block can be had, and a thread that looks for one hides from the others only
//! the blocks that are still in use. So the total follows the most threads that have existed at once.

use core::cell::UnsafeCell;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use tracer_rt::Host;
use tracer_rt::pool::Owner;

use crate::os;
use crate::thread::{GUARD, Writer};

/// Set in a block's owner while the block is among the retired ones.
const RETIRED: u64 = 1 << 63;
/// A block starts on a page, so that its page's number fits in this many bits.
const PAGE_NUMBER_BITS: u32 = 36;

/// One thread's block. It is valid when zeroed.
#[repr(C)]
pub struct ThreadMemory {
    /// [`GUARD`], unless the program has written over the block.
    pub guard: AtomicU64,
    /// `RETIRED | pid << 32 | tid`.
    owner: AtomicU64,
    /// The block that was mapped before this one.
    older: AtomicPtr<ThreadMemory>,
    next_retired: AtomicPtr<ThreadMemory>,
    pub system: UnsafeCell<os::PerThread>,
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub open_probes: os::patching::OpenProbes,
    pub writer: UnsafeCell<Writer>,
}

impl ThreadMemory {
    pub fn set_owner(&self, thread: Owner) {
        self.owner.store(u64::from(thread.pid) << 32 | u64::from(thread.tid), Relaxed);
    }

    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn owner(&self) -> Owner {
        unpack(self.owner.load(Relaxed))
    }

    fn as_ptr(&self) -> *mut ThreadMemory {
        core::ptr::from_ref(self).cast_mut()
    }
}

fn unpack(owner: u64) -> Owner {
    Owner { pid: ((owner & !RETIRED) >> 32) as u32, tid: owner as u32 }
}

fn block_at(pointer: *mut ThreadMemory) -> Option<&'static ThreadMemory> {
    // SAFETY: the lists of this module hold only null and blocks, which are never unmapped.
    unsafe { pointer.as_ref() }
}

/// A process's blocks. It is empty when zeroed.
pub struct Blocks {
    /// The top of a stack: a count of changes, which defeats the ABA problem, above the block's page number.
    retired: AtomicU64,
    /// Leads through all blocks, by `older`.
    newest: AtomicPtr<ThreadMemory>,
    count: AtomicU32,
    taken_since_sweep: AtomicU32,
}

impl Blocks {
    pub const fn new() -> Blocks {
        Blocks {
            retired: AtomicU64::new(0),
            newest: AtomicPtr::new(null_mut()),
            count: AtomicU32::new(0),
            taken_since_sweep: AtomicU32::new(0),
        }
    }

    /// For a fork child, whose blocks' owners are threads of its parent.
    pub fn forget(&self) {
        self.retired.store(0, Relaxed);
        self.newest.store(null_mut(), Relaxed);
        self.count.store(0, Relaxed);
    }

    /// For an injected shim that lets go, after which no thread's storage is believed.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn unmap_all(&self) {
        let mut next = self.newest.load(Acquire);
        while let Some(block) = block_at(next) {
            next = block.older.load(Relaxed);
            os::free(block.as_ptr().cast(), size_of::<ThreadMemory>());
        }
        self.forget();
    }

    /// A block for the calling thread: zeroed, or as a thread that is gone has left it.
    pub fn take(&self, thread: Owner) -> Option<&'static ThreadMemory> {
        let taken = self.taken_since_sweep.fetch_add(1, Relaxed);
        let mut block = self.reuse();
        // Sweeping no more often than this costs a new thread two system calls on average.
        if block.is_none() && taken > self.count.load(Relaxed) / 2 {
            self.taken_since_sweep.store(0, Relaxed);
            self.sweep(thread.pid);
            block = self.reuse();
        }
        let block = block.or_else(|| self.map())?;
        block.set_owner(thread);
        Some(block)
    }

    /// Offers the block of a thread that has begun to exit. It is handed out once that thread is gone.
    pub fn retire(&self, block: &ThreadMemory) {
        if block.owner.fetch_or(RETIRED, Relaxed) & RETIRED == 0 {
            self.push(block);
        }
    }

    fn map(&self) -> Option<&'static ThreadMemory> {
        let block = block_at(os::allocate(size_of::<ThreadMemory>())?.cast())?;
        block.guard.store(GUARD, Relaxed);
        // The release pairs with the acquire in `sweep`.
        let _ = self.newest.fetch_update(Release, Relaxed, |older| {
            block.older.store(older, Relaxed);
            Some(block.as_ptr())
        });
        self.count.fetch_add(1, Relaxed);
        Some(block)
    }

    fn reuse(&self) -> Option<&'static ThreadMemory> {
        let mut still_exiting = null_mut();
        let found = loop {
            let Some(block) = self.pop() else { break None };
            if os::System.is_gone(unpack(block.owner.load(Relaxed))) {
                break Some(block);
            }
            block.next_retired.store(still_exiting, Relaxed);
            still_exiting = block.as_ptr();
        };
        while let Some(block) = block_at(still_exiting) {
            still_exiting = block.next_retired.load(Relaxed);
            self.push(block);
        }
        found
    }

    /// Retires the blocks of threads that ended unnoticed, such as one whose first traced call came after the last of
    /// its destructors. A `vfork` child's block is left alone, since the parent's thread goes on with it.
    fn sweep(&self, pid: u32) {
        let mut next = self.newest.load(Acquire);
        while let Some(block) = block_at(next) {
            let owner = block.owner.load(Relaxed);
            if owner & RETIRED == 0
                && unpack(owner).pid == pid
                && os::System.is_gone(unpack(owner))
                && block.owner.compare_exchange(owner, owner | RETIRED, Relaxed, Relaxed).is_ok()
            {
                self.push(block);
            }
            next = block.older.load(Relaxed);
        }
    }

    fn push(&self, block: &ThreadMemory) {
        // The release pairs with the acquires in `pop`.
        let _ = self.retired.fetch_update(Release, Relaxed, |top| {
            block.next_retired.store(pointer_in(top), Relaxed);
            Some(replaced(top, block.as_ptr()))
        });
    }

    fn pop(&self) -> Option<&'static ThreadMemory> {
        let without_top = |top| Some(replaced(top, block_at(pointer_in(top))?.next_retired.load(Relaxed)));
        block_at(pointer_in(self.retired.fetch_update(Acquire, Acquire, without_top).ok()?))
    }
}

fn pointer_in(top: u64) -> *mut ThreadMemory {
    ((top % (1 << PAGE_NUMBER_BITS)) << 12) as *mut ThreadMemory
}

fn replaced(top: u64, block: *mut ThreadMemory) -> u64 {
    ((top >> PAGE_NUMBER_BITS) + 1) << PAGE_NUMBER_BITS | block as u64 >> 12
}
