//! The mapping and unmapping of a segment of chunks, under loom.

#[allow(dead_code)]
#[path = "../src/paging.rs"]
mod paging;

mod sync {
    pub use loom::sync::atomic::{AtomicU64, Ordering};
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use paging::Segment;

/// Thread `n` maps the segment at page `n`. Loom fails a use of a page that is not ordered before its unmapping.
#[derive(Default)]
struct AddressSpace {
    segment: Segment,
    is_mapped: [UnsafeCell<bool>; 3],
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for AddressSpace {}

impl AddressSpace {
    fn is_mapped(&self, address: usize) -> bool {
        // SAFETY: loom checks that nobody writes meanwhile.
        self.is_mapped[address / 4096].with(|mapped| unsafe { *mapped })
    }

    fn set_mapped(&self, address: usize, mapped: bool) {
        // SAFETY: loom checks that nobody reads or writes meanwhile.
        assert_ne!(self.is_mapped[address / 4096].with_mut(|place| unsafe { place.replace(mapped) }), mapped);
    }

    fn use_and_trim(&self, own_address: usize) {
        let map = || {
            self.set_mapped(own_address, true);
            Some(own_address)
        };
        assert!(self.segment.hold(map, |address| self.set_mapped(address, false)));
        assert!(self.is_mapped(self.segment.address().unwrap()));
        self.segment.release();
        if let Some(address) = self.segment.take_if_idle() {
            self.set_mapped(address, false);
        }
    }
}

#[test]
fn a_segment_is_unmapped_once_and_never_under_a_thread_that_holds_it() {
    loom::model(|| {
        let space = Arc::new(AddressSpace::default());
        let other = space.clone();
        let other = thread::spawn(move || other.use_and_trim(4096));
        space.use_and_trim(8192);
        other.join().unwrap();
        assert!(!space.is_mapped(4096) && !space.is_mapped(8192));
    });
}
