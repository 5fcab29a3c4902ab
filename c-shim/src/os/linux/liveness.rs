//! Has the kernel mark a thread's ring when the thread ends. [`tracer_rt::liveness`] says how.

use tracer_rt::lane::Lane;
use tracer_rt::liveness::RobustList;
use tracer_rt::region::Region;

use super::sys;
use crate::process;

/// One for each thread. Valid when zeroed.
#[repr(C)]
pub struct DeathWatch {
    /// The thread's robust list, or null if the system has none.
    list: *const RobustList,
    /// For a thread that has no list: musl makes one late or never, and a raw `clone` loses it.
    own_list: RobustList,
}

impl DeathWatch {
    /// For a thread that is new, or is in a new process.
    pub fn begin(&mut self, region: &Region) {
        self.list = self.find_list();
        // SAFETY: null, or this thread's list, which lasts as long as the thread does.
        if let Some(list) = unsafe { self.list.as_ref() } {
            list.forget(region.pool().rings);
        }
    }

    /// Call it often, since each use of a robust mutex undoes it. It makes no system call.
    pub fn renew(&self, region: &Region, lane: &Lane) {
        // SAFETY: null, or the list that `begin` has found for this thread.
        if let (Some(list), Some(ring)) = (unsafe { self.list.as_ref() }, lane.ring(region)) {
            ring.arm(lane.owner());
            list.watch(&ring.life);
        }
    }

    fn find_list(&self) -> *const RobustList {
        match sys::robust_list(sys::THIS_THREAD) {
            Ok(list) if list.is_null() => {
                self.own_list.initialize();
                // SAFETY: a writer is never freed, and only passes to another thread once this one is gone.
                unsafe { sys::set_robust_list(&self.own_list) };
                &self.own_list
            }
            Ok(list) => list,
            Err(_) => core::ptr::null(),
        }
    }
}

/// A fork child inherits the watch on its parent's ring, and in a new PID namespace it can have its parent's id.
pub fn forget_parents_ring() {
    let Some(region) = process::region().filter(|_| process::has_hooks()) else { return };
    // SAFETY: null, or this thread's list.
    if let Some(list) = sys::robust_list(sys::THIS_THREAD).ok().and_then(|list| unsafe { list.as_ref() }) {
        list.forget(region.pool().rings);
    }
}
