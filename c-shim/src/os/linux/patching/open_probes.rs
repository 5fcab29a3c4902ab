//! What a thread keeps of its probed calls between their entries and their ends. It is valid when zeroed.
//!
//! A call goes by a key, which is the same at all of its events. Calls may be left by a `longjmp` and signal handlers may
//! come between, so nothing here relies on a call's end being seen.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub struct OpenProbes {
    /// A key mixed with a word, and that word. A deeper call can overwrite a cell, and the mixing shows that.
    words: [[AtomicU64; 2]; 32],
    /// The key and stack pointer of each call that goes on after a tail call, or zeros.
    handed_over: [[AtomicU64; 2]; 16],
}

impl OpenProbes {
    fn cell(&self, key: u64, index: u8) -> &[AtomicU64; 2] {
        &self.words[tracer_rt::table_index(key, self.words.len() / 2) * 2 + usize::from(index & 1)]
    }

    pub fn remember(&self, key: u64, index: u8, word: u64) {
        let [mixed_key, kept] = self.cell(key, index);
        kept.store(word, Relaxed);
        mixed_key.store(key ^ word.rotate_left(17), Relaxed);
    }

    pub fn take_word(&self, key: u64, index: u8) -> Option<u64> {
        let [mixed_key, kept] = self.cell(key, index);
        let word = kept.load(Relaxed);
        if mixed_key.load(Relaxed) != key ^ word.rotate_left(17) {
            return None;
        }
        // A later call from the same place may miss its entry, as during a pause.
        mixed_key.store(0, Relaxed);
        Some(word)
    }

    /// Returns false if there is no room, as that many calls further out have been handed over.
    pub fn hand_over(&self, key: u64, sp: u64) -> bool {
        let sp_of = |[_, sp]: &&[AtomicU64; 2]| sp.load(Relaxed);
        let all = || self.handed_over.iter();
        // One that is no further out has been left, unless it is in another coroutine. A free one comes before those.
        let place =
            all().find(|it| sp_of(it) == sp).or_else(|| all().min_by_key(sp_of).filter(|it| sp_of(it) < sp));
        let Some([its_key, its_sp]) = place else { return false };
        its_sp.store(sp, Relaxed);
        its_key.store(key, Relaxed);
        true
    }

    /// Whether the call was handed over. It no longer is.
    pub fn take_over(&self, key: u64) -> bool {
        let found = self.handed_over.iter().find(|[its_key, _]| its_key.load(Relaxed) == key);
        found.inspect(|place| place.iter().for_each(|word| word.store(0, Relaxed))).is_some()
    }
}
