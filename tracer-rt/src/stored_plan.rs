//! The file that `tracer-cli plan` writes and `TRACER_PLAN` names. For each of some builds, it has a
//! [plan](crate::plan) to apply or hook calls to switch off.
//!
//! A process says in the log what it has made of the file, as an [`Outcome`], a number and a name.

use crate::log::Entry;
use crate::plan::{self, Plain, Table};

pub const MAGIC: [u8; 8] = *b"TRACERs1";
/// Its tables are found by 32-bit offsets.
pub const MAX_BYTES: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    /// The [`checksum`] of the file.
    pub checksum: u64,
    /// The version of the plans in it.
    pub plan_magic: [u8; 8],
    /// Of [`Build`].
    pub builds: Table,
    /// What the file was made from, by name. Only the command line reads it.
    pub choices: Table,
}

/// What to do to one module.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Build {
    pub build_id: Table,
    /// The last part of its path. A module of that name with another build id shows that the file is stale.
    pub name: Table,
    /// It is empty if nothing is patched.
    pub plan: Table,
    /// Of [`Site`], by function.
    pub sites: Table,
    /// How many functions are not traced because they were muted, and how many because they cannot be patched.
    pub muted: u32,
    pub refused: u32,
}

/// A call of a hook, which a change of its first byte switches off.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Site {
    pub function: u32,
    /// The entry of the offset table that the hook's argument comes from, or 0.
    pub slot: u32,
    pub address: u32,
    pub original: [u8; 6],
    /// How much of `original` is used. With 0 this only says that the function is muted.
    pub len: u8,
    pub replacement: u8,
}

const _: () = assert!(size_of::<Header>() == 40 && size_of::<Build>() == 40 && size_of::<Site>() == 20);
// SAFETY: integers, whose sizes add up to the size that is asserted above.
unsafe impl Plain for Header {}
// SAFETY: as for `Header`.
unsafe impl Plain for Build {}
// SAFETY: as for `Header`.
unsafe impl Plain for Site {}

/// Of all that follows that field. It takes a word at a time, since a program's start waits for it.
pub fn checksum(file: &[u8]) -> u64 {
    let (words, _) = file.get(16..).unwrap_or_default().as_chunks();
    words.iter().fold(file.len() as u64, |sum, word| {
        (sum ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

#[derive(Clone, Copy)]
pub struct StoredPlan<'a> {
    file: &'a [u8],
    pub header: &'a Header,
    pub builds: &'a [Build],
}

impl<'a> StoredPlan<'a> {
    /// `None` unless `file` is aligned for its header, and is whole.
    pub fn read(file: &'a [u8]) -> Option<StoredPlan<'a>> {
        let stored = StoredPlan::read_unchecked(file)?;
        (file.len().is_multiple_of(8) && stored.header.checksum == checksum(file)).then_some(stored)
    }

    /// For a file that has passed [`StoredPlan::read`] before.
    pub fn read_unchecked(file: &'a [u8]) -> Option<StoredPlan<'a>> {
        let header: &Header = Table { offset: 0, bytes: size_of::<Header>() as u32 }.of(file)?.first()?;
        (header.magic == MAGIC).then_some(StoredPlan { file, header, builds: header.builds.of(file)? })
    }

    pub fn is_of_this_release(&self) -> bool {
        self.header.plan_magic == plan::MAGIC
    }

    /// A table that is not in the file is empty.
    pub fn table<T: Plain>(&self, table: Table) -> &'a [T] {
        table.of(self.file).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// These five come with the file's path.
    Loaded = 1,
    /// The number is an `errno` value.
    CannotRead = 2,
    OthersCanWrite = 3,
    Damaged = 4,
    OtherRelease = 5,
    /// These come with a module's name. The number is `refused:32 | muted:32`, from its [`Build`].
    Applied = 6,
    Stale = 7,
}

impl Outcome {
    pub fn decode<'a>(entry: &Entry<'a>) -> Option<(Outcome, u64, impl Iterator<Item = u8> + use<'a>)> {
        use Outcome::*;
        let all = [Loaded, CannotRead, OthersCanWrite, Damaged, OtherRelease, Applied, Stale];
        let outcome = all.into_iter().find(|&outcome| outcome as u64 == entry.word(0))?;
        Some((outcome, entry.word(1), entry.bytes().skip(16)))
    }
}
