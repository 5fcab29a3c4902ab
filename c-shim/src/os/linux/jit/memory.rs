//! Tables of address ranges, in memory from the kernel.

use tracer_rt::jit::ranges::{Memory, Ranges, Word};

use crate::os;

pub type Table<const FIELDS: usize> = Ranges<Pages, FIELDS>;

pub struct Pages(&'static mut [Word]);

pub const fn table<const FIELDS: usize>() -> Table<FIELDS> {
    Ranges::new(Pages(&mut []))
}

impl Memory for Pages {
    fn words(&self) -> &[Word] {
        self.0
    }

    fn words_mut(&mut self) -> &mut [Word] {
        self.0
    }

    fn grow(&mut self, words: usize) -> bool {
        let words = words.next_power_of_two().max(2048);
        let Some(memory) = os::allocate(words * size_of::<Word>()) else { return false };
        // SAFETY: zeroed memory of that size, which is ours until it is dropped.
        let larger = unsafe { core::slice::from_raw_parts_mut(memory.cast::<Word>(), words) };
        larger[..self.0.len()].copy_from_slice(self.0);
        *self = Pages(larger);
        true
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            os::free(self.0.as_mut_ptr().cast(), size_of_val(self.0));
        }
    }
}
