//! Whether a thread has ended, for processes to which its ids may mean nothing.
//!
//! Linux marks a thread's robust futexes when it exits, is killed or runs another program, whatever its PID
//! namespace. So each ring has such a futex, which anyone can read without a system call or a descriptor.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::pool::{Owner, Ring};
use crate::supply::Host;

/// The value of [`Ring::foreign`] for an owner that could not tell which PID namespace it is in.
pub const UNKNOWN_NAMESPACE: u32 = 1;

impl Ring {
    /// Whether the owner's ids mean the same to `host`.
    pub fn shares_ids_with(&self, host: &impl Host) -> bool {
        let namespace = host.pid_namespace();
        namespace != UNKNOWN_NAMESPACE && namespace == self.foreign.load(Relaxed)
    }

    /// Whether `owner` has ended for certain. Asking by id covers the threads whose futex the kernel does not mark.
    pub fn is_gone(&self, owner: Owner, host: &impl Host) -> bool {
        self.has_died(owner) || (self.shares_ids_with(host) && host.is_gone(owner))
    }
}

/// The kernel's `struct robust_list_head`, of which a thread has one. It usually belongs to the C library.
///
/// Our futex is never put on the list, where the program would follow pointers through the ring file. It is named
/// as the *pending* operation, which the kernel treats alike. The C library only writes that field, around each use
/// of a robust mutex. That takes the futex off the kernel's mind until it is named again, and harms nothing.
#[repr(C)]
pub struct RobustList {
    first: AtomicUsize,
    futex_offset: AtomicUsize,
    pending: AtomicUsize,
}

impl RobustList {
    /// Makes a zeroed head an empty list.
    pub fn initialize(&self) {
        self.first.store((&raw const *self).addr(), Relaxed);
        self.pending.store(0, Relaxed);
    }

    /// Has the kernel mark the low half of `word` if that holds this thread's id when it ends. This does nothing in
    /// a signal handler that has interrupted the use of a robust mutex.
    pub fn watch(&self, word: &AtomicU64) {
        if self.pending.load(Relaxed) == 0 {
            self.pending.store(word.as_ptr().addr().wrapping_sub(self.futex_offset.load(Relaxed)), Relaxed);
        }
    }

    /// Undoes [`RobustList::watch`] for any word in `memory`.
    pub fn forget<T: ?Sized>(&self, memory: &T) {
        let word = self.pending.load(Relaxed).wrapping_add(self.futex_offset.load(Relaxed));
        if word.wrapping_sub((memory as *const T).addr()) < size_of_val(memory) {
            self.pending.store(0, Relaxed);
        }
    }
}
