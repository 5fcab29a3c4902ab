//! A plan: all that a process needs in order to patch one binary, worked out beforehand by the command line.
//!
//! A plan is a file that is mapped whole, within a jump's reach of the binary and at a multiple of
//! [`Header::alignment`]. It holds, in this order, the [`Header`], the stubs, their unwind data, and the tables.
//!
//! Addresses in the binary are as `nm` prints them. Displacements between the stubs and the binary are stored as
//! if the plan were mapped at the binary's address 0, so whoever maps it corrects them by the true distance.
//!
//! A process asks for plans through the log: it adds a [`Request`] for each module, wakes the recorder, and then
//! finds an [`Answer`] for each.

use crate::log::{Entry, Kind, Log};

/// It changes whenever the layout, or the way that a stub calls a hook, does.
pub const MAGIC: [u8; 8] = *b"TRACERp3";

/// A stub steps over this much of the stack, which the function may be using, before it pushes anything.
pub const RED_ZONE: u32 = 128;
/// An entry's site is its function's address plus this, if the stack is aligned as the ABI says, and otherwise the
/// address alone. A slot's stack pointer is too coarse to tell a misaligned callee from its caller.
pub const ALIGNED_SITE: u16 = 8;
/// Each unwind record describes this many bytes of stubs, so that an address leads straight to its record.
pub const UNWIND_SPAN: u32 = 4096;

/// A part of the file.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Table {
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Header {
    /// The process fills in these four. Unwind data finds the bias by rounding a stub's address down.
    pub bias: u64,
    pub entry_hook: u64,
    pub exit_hook: u64,
    pub probe_hook: u64,
    pub magic: [u8; 8],
    /// A power of two that is at least a page, and at least `stubs_end`.
    pub alignment: u32,
    /// The stubs lie between the header and this offset.
    pub stubs_end: u32,
    /// An `.eh_frame_hdr` section, with one entry for each [`UNWIND_SPAN`] from the start of the file.
    pub unwind_index: Table,
    /// An `.eh_frame` section. Its last record serves any trampoline.
    pub unwind_records: Table,
    pub trampoline_record: u32,
    /// An ELF object for debuggers, which ends with the unwind records.
    pub debug_object: Table,
    /// The offsets of the two addresses in that, to which the plan's own is to be added.
    pub section_addresses: [u32; 2],
    /// Of [`Function`], by address.
    pub functions: Table,
    /// Of [`Edit`].
    pub edits: Table,
    /// The bytes that edits expect to find.
    pub originals: Table,
    /// Of `u32`: the offset of each displacement in a stub that refers to the binary.
    pub fixups: Table,
    /// Of `u32`, sorted: the addresses of jumps to stubs that stand where the binary has no such instruction.
    pub trampolines: Table,
    /// Of pairs of `u32`, sorted: the address of each instruction that has moved, and the offset of its copy.
    pub copies: Table,
    /// Likewise: the return address of each timed call of another module, and the slot that it calls through.
    pub library_returns: Table,
    /// For each probed function, its address and a length as `u32`, and then that many bytes of its signature.
    pub signatures: Table,
    /// The CRC-32 of the file, with 0 in this place.
    pub checksum: u32,
    /// How many functions were chosen and cannot be patched.
    pub refused: u32,
    /// How many calls of other modules are traced with their ends, and how many as instants.
    pub timed_calls: u32,
    pub untimed_calls: u32,
    /// How many functions have their own entries and exits traced.
    pub traced: u32,
    /// How many functions could not be searched for calls of other modules.
    pub unread: u32,
    pub spare: u32,
}

/// The edits of one function, which are made together or not at all.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Function {
    pub address: u32,
    pub first_edit: u32,
    pub edit_count: u32,
    /// 1 if its edits must never be undone.
    pub is_permanent: u8,
    /// 1 if it has a trampoline in bytes that another function's edits vacate.
    pub is_borrower: u8,
    /// 1 if its own entry and exits are events, and not only its calls of other modules.
    pub is_traced: u16,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Edit {
    pub address: u32,
    /// Where in [`Header::originals`] the bytes are that must be at `address`. There are at least `len` of them.
    pub original: u32,
    pub original_len: u32,
    /// How much of `replacement` is written. 0 only checks instructions that a stub has a copy of.
    pub len: u8,
    pub flags: u8,
    pub replacement: [u8; 6],
}

impl Edit {
    /// The last four bytes are a displacement that refers to a stub.
    pub const TO_STUB: u8 = 1;
    /// A thread may be about to run it at any time, so it stays when its function is restored.
    pub const TRAMPOLINE: u8 = 2;

    /// The replacement, for a plan that is mapped `distance` bytes above the binary's address 0.
    pub fn relocated(&self, distance: u32) -> [u8; 6] {
        let mut bytes = self.replacement;
        if self.flags & Edit::TO_STUB != 0
            && let Some(displacement) = bytes[..self.len.into()].last_chunk_mut()
        {
            *displacement = u32::from_le_bytes(*displacement).wrapping_add(distance).to_le_bytes();
        }
        bytes
    }
}

/// A type that a plan has tables of.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Plain: Copy {
    fn as_bytes(all: &[Self]) -> &[u8] {
        // SAFETY: the same memory, of which the trait promises that all is initialized.
        unsafe { core::slice::from_raw_parts(all.as_ptr().cast(), size_of_val(all)) }
    }
}

const _: () = assert!(size_of::<Header>() == 176 && size_of::<Function>() == 16 && size_of::<Edit>() == 20);
// SAFETY: an integer.
unsafe impl Plain for u8 {}
// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: integers.
unsafe impl Plain for [u32; 2] {}
// SAFETY: integers, whose sizes add up to the size that is asserted above.
unsafe impl Plain for Header {}
// SAFETY: as for `Header`.
unsafe impl Plain for Function {}
// SAFETY: as for `Header`.
unsafe impl Plain for Edit {}

impl Table {
    pub fn of<T: Plain>(self, file: &[u8]) -> Option<&[T]> {
        let bytes = file.get(self.offset as usize..)?.get(..self.bytes as usize)?;
        // SAFETY: any bytes are valid values.
        let (before, items, after) = unsafe { bytes.align_to() };
        (before.is_empty() && after.is_empty()).then_some(items)
    }
}

/// A plan's file, with its tables found.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub header: &'a Header,
    pub functions: &'a [Function],
    pub fixups: &'a [u32],
    pub trampolines: &'a [u32],
    copies: &'a [[u32; 2]],
    library_returns: &'a [[u32; 2]],
    unwind_index: &'a [u32],
    edits: &'a [Edit],
    originals: &'a [u8],
    signatures: &'a [u8],
}

impl<'a> Plan<'a> {
    /// `None` unless `file` is a plan of this version, aligned for its header, and has all its tables.
    pub fn read(file: &'a [u8]) -> Option<Plan<'a>> {
        let header: &Header = Table { offset: 0, bytes: size_of::<Header>() as u32 }.of(file)?.first()?;
        let is_sound = header.magic == MAGIC
            && header.alignment.is_power_of_two()
            && header.stubs_end <= header.alignment
            && header.stubs_end as usize <= file.len();
        is_sound.then_some(Plan {
            header,
            functions: header.functions.of(file)?,
            fixups: header.fixups.of(file)?,
            trampolines: header.trampolines.of(file)?,
            copies: header.copies.of(file)?,
            library_returns: header.library_returns.of(file)?,
            unwind_index: header.unwind_index.of(file)?,
            edits: header.edits.of(file)?,
            originals: header.originals.of(file)?,
            signatures: header.signatures.of(file)?,
        })
    }

    /// The address of each probed function, and the bytes that tell a reader what its values mean.
    pub fn signatures(&self) -> impl Iterator<Item = (u32, &'a [u8])> + use<'a> {
        let mut rest = self.signatures;
        core::iter::from_fn(move || {
            let mut word = || Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?));
            let (function, len) = (word()?, word()?);
            Some((function, rest.split_off(..len as usize)?))
        })
    }

    pub fn edits_of(&self, function: &Function) -> &'a [Edit] {
        let edits = self.edits.get(function.first_edit as usize..);
        edits.and_then(|edits| edits.get(..function.edit_count as usize)).unwrap_or(&[])
    }

    /// What must be at the edit's address. `None` if the edit is malformed.
    pub fn original(&self, edit: &Edit) -> Option<&'a [u8]> {
        let bytes = self.originals.get(edit.original as usize..)?.get(..edit.original_len as usize)?;
        (usize::from(edit.len) <= bytes.len().min(edit.replacement.len())).then_some(bytes)
    }

    /// The functions that may be patched. `holds` tells whether the module has some bytes at an address.
    pub fn applicable(self, holds: impl Fn(u32, &[u8]) -> bool) -> impl Iterator<Item = &'a Function> {
        let is_as_planned = move |function: &Function| {
            let is_there = |edit: &Edit| self.original(edit).is_some_and(|bytes| holds(edit.address, bytes));
            self.edits_of(function).iter().all(is_there)
        };
        // A borrower writes into its lender's code. So it is only patched if all are, and then all have been checked first.
        let is_all_as_planned = self.functions.iter().all(&is_as_planned);
        (self.functions.iter()).filter(move |function| {
            is_all_as_planned || (function.is_borrower == 0 && is_as_planned(function))
        })
    }

    pub fn function_at(&self, address: u64) -> Option<&'a Function> {
        let index = self.functions.binary_search_by_key(&address, |function| function.address.into());
        self.functions.get(index.ok()?)
    }

    /// The offset of the copy of the instruction at `address`, if that has moved.
    pub fn copy_of(&self, address: u32) -> Option<u32> {
        look_up(self.copies, address)
    }

    /// The slot of the offset table that a timed call goes through, by its return address.
    pub fn library_call_returning_to(&self, address: u32) -> Option<u32> {
        look_up(self.library_returns, address)
    }

    /// The offset of the unwind record for the stub at `offset`.
    pub fn unwind_record(&self, offset: u32) -> Option<u32> {
        // The index starts with three words. Then come pairs of an address and its record.
        let record = self.unwind_index.get(3 + 2 * (offset / UNWIND_SPAN) as usize + 1)?;
        Some(record.wrapping_add(self.header.unwind_index.offset))
    }
}

fn look_up(pairs: &[[u32; 2]], key: u32) -> Option<u32> {
    pairs.binary_search_by_key(&key, |&[key, _]| key).ok().map(|index| pairs[index][1])
}

/// Fills in the header of a plan that is to be at `address`, and corrects all that depends on where that is.
pub fn relocate(file: &mut [u8], address: u64, bias: u64, hooks: [u64; 3]) -> Option<()> {
    let [entry_hook, exit_hook, probe_hook] = hooks;
    let header = Header { bias, entry_hook, exit_hook, probe_hook, ..*Plan::read(file)?.header };
    let distance = address.wrapping_sub(bias) as u32;
    let (stubs, tables) = file.split_at_mut_checked(header.fixups.offset as usize)?;
    for offset in tables.get(..header.fixups.bytes as usize)?.as_chunks().0 {
        let field = stubs.get_mut(u32::from_le_bytes(*offset) as usize..)?.first_chunk_mut()?;
        *field = u32::from_le_bytes(*field).wrapping_sub(distance).to_le_bytes();
    }
    for offset in header.section_addresses {
        let field = stubs.get_mut(offset as usize..)?.first_chunk_mut()?;
        *field = u64::from_le_bytes(*field).wrapping_add(address).to_le_bytes();
    }
    file[..size_of::<Header>()].copy_from_slice(Plain::as_bytes(&[header]));
    Some(())
}

/// A module that a process has loaded, and would patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// The id of its file in the log.
    pub file: u32,
    /// Whether it is the process's executable.
    pub is_program: bool,
}

impl Request {
    pub fn encode(self) -> [u8; 8] {
        (u64::from(self.is_program) << 32 | u64::from(self.file)).to_le_bytes()
    }

    /// Answers and failures start with their request too.
    pub fn decode(entry: &Entry) -> Request {
        Request { file: entry.word(0) as u32, is_program: entry.word(0) >> 32 != 0 }
    }
}

/// A request, and then the path of its plan or, for a process that can reach no path of the recorder's, the three words
/// of [`Answer::appended`].
pub struct Answer<'a>(Entry<'a>);

impl<'a> Answer<'a> {
    pub fn to(request: Request, log: Log<'a>) -> Option<Answer<'a>> {
        log.all(Kind::PlanAnswer).find(|entry| Request::decode(entry) == request).map(Answer)
    }

    /// It is empty if nothing is to be patched.
    pub fn path(&self) -> impl Iterator<Item = u8> + use<'a> {
        self.0.bytes().skip(8)
    }

    /// What stands in the place of a path for a plan that follows the slots in the ring file. No path starts with 0.
    pub fn appended(offset: u64, len: u64) -> [[u8; 8]; 3] {
        [0, offset, len].map(u64::to_le_bytes)
    }

    /// The offset and length of such a plan.
    pub fn place_in_ring_file(&self) -> Option<(u64, u64)> {
        (self.path().next() == Some(0)).then(|| (self.0.word(2), self.0.word(3)))
    }
}

/// Why a process did not do all that a plan says. The log has the request, this, and a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The number is an `errno` value.
    CannotOpen = 1,
    NoRoom = 2,
    /// The number is an `errno` value.
    CannotWrite = 3,
    /// The number counts functions whose code in memory is not that of the file.
    CodeDiffers = 4,
    MayBeRunning = 5,
    /// The number is an `errno` value.
    CannotRestore = 6,
    TooManyModules = 7,
    NoAnswer = 8,
    TooManyMuted = 9,
    TextRelocations = 10,
    TooManySignatures = 11,
}

impl Failure {
    pub fn decode(entry: &Entry) -> Option<(Failure, u64)> {
        use Failure::*;
        let all = [
            CannotOpen,
            NoRoom,
            CannotWrite,
            CodeDiffers,
            MayBeRunning,
            CannotRestore,
            TooManyModules,
            NoAnswer,
            TooManyMuted,
            TextRelocations,
            TooManySignatures,
        ];
        Some((all.into_iter().find(|&failure| failure as u64 == entry.word(1))?, entry.word(2)))
    }
}
