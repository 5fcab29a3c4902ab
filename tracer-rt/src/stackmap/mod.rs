//! LLVM's `.llvm_stackmaps` section: version 3, little-endian. Nothing here allocates.
//!
//! A linked section is one *map* for each object file, end to end:
//!
//! ```text
//! map       version:8 0:24 functions:32 constants:32 records:32, then those three tables
//! function  address:64 stack size:64 records:64
//! record    id:64 offset:32 0:16 locations:16, those, padding to 8, 0:16 live-outs:16, those, padding to 8
//! location  kind:8 0:8 size:16 register:16 0:16 offset or constant:32
//! live-out  register:16 0:8 size:8
//! ```
//!
//! A map is checked whole when it is parsed, so that nothing after that can fail.

#[cfg(test)]
mod tests;

use core::fmt;
use core::ops::Range;

pub const SECTION_NAME: &str = ".llvm_stackmaps";
pub const VERSION: u8 = 3;

const HEADER_BYTES: usize = 16;
const FUNCTION_BYTES: usize = 24;
const RECORD_HEAD_BYTES: usize = 16;
const LOCATION_BYTES: usize = 12;
const LIVE_OUT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    /// Where the map starts in the section.
    pub offset: usize,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Version(u8),
    /// The section ends inside this part.
    Cut(&'static str),
    Damaged(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the stack map at byte {} ", self.offset)?;
        match self.flaw {
            Flaw::Version(version) => {
                write!(out, "has version {version}, and only version {VERSION} can be read")
            }
            Flaw::Cut(part) => write!(out, "is cut short: the section ends inside its {part}"),
            Flaw::Damaged(what) => write!(out, "is damaged: {what}"),
        }
    }
}

impl core::error::Error for Error {}

/// The little-endian number in `bytes[at..at + N]`.
fn number<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    bytes[at..at + N].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The maps of a section. An error is the last item.
pub fn maps(section: &[u8]) -> impl Iterator<Item = Result<Map<'_>, Error>> + Clone {
    let mut offset = 0;
    core::iter::from_fn(move || {
        let rest = section.get(offset..).filter(|rest| !rest.is_empty())?;
        let map = Map::parse(rest, offset).map_err(|flaw| Error { offset, flaw });
        offset = map.map_or(section.len(), |map| offset + map.len());
        // Linkers and JIT allocators pad with zeros.
        offset +=
            section[offset..].chunks(8).take_while(|word| word.iter().all(|&byte| byte == 0)).count() * 8;
        Some(map)
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Map<'a> {
    /// Where it starts in the section.
    pub offset: usize,
    functions: &'a [u8],
    constants: &'a [u8],
    records: &'a [u8],
}

impl<'a> Map<'a> {
    fn parse(bytes: &'a [u8], offset: usize) -> Result<Map<'a>, Flaw> {
        if bytes[0] != VERSION {
            return Err(Flaw::Version(bytes[0]));
        }
        let take = |bytes: &'a [u8], len: u64, part| {
            usize::try_from(len).ok().and_then(|len| bytes.split_at_checked(len)).ok_or(Flaw::Cut(part))
        };
        let (header, rest) = take(bytes, HEADER_BYTES as u64, "header")?;
        let (functions, rest) = take(rest, number::<4>(header, 4) * FUNCTION_BYTES as u64, "functions")?;
        let (constants, records) = take(rest, number::<4>(header, 8) * 8, "constants")?;
        let (count, mut len) = (number::<4>(header, 12), 0);
        for _ in 0..count {
            len += Record::parse(&records[len..], constants)?.bytes.len();
        }
        let mut counts = functions.chunks_exact(FUNCTION_BYTES).map(|function| number::<8>(function, 16));
        if counts.try_fold(0, u64::checked_add) != Some(count) {
            return Err(Flaw::Damaged("its functions' counts of records do not add up to its own"));
        }
        Ok(Map { offset, functions, constants, records: &records[..len] })
    }

    fn len(&self) -> usize {
        HEADER_BYTES + self.functions.len() + self.constants.len() + self.records.len()
    }

    pub fn constants(&self) -> impl ExactSizeIterator<Item = i64> + use<'a> {
        self.constants.chunks_exact(8).map(|constant| number::<8>(constant, 0) as i64)
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'a>> + use<'a> {
        let Map { offset, functions, constants, mut records } = *self;
        functions.chunks_exact(FUNCTION_BYTES).enumerate().map(move |(index, function)| {
            let own = Records { bytes: records, constants }.take(number::<8>(function, 16) as usize);
            let (bytes, rest) = records.split_at(own.map(|record| record.bytes.len()).sum());
            records = rest;
            Function {
                address: number::<8>(function, 0),
                address_offset: offset + HEADER_BYTES + index * FUNCTION_BYTES,
                stack_size: Some(number::<8>(function, 8)).filter(|&size| size != u64::MAX),
                records: Records { bytes, constants },
            }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Function<'a> {
    /// As the bytes have it, which in a file may be before relocation.
    pub address: u64,
    /// Where that is in the section.
    pub address_offset: usize,
    /// `None` if the frame's size is only known at run time.
    pub stack_size: Option<u64>,
    pub records: Records<'a>,
}

/// Records that follow each other, and the constants that they refer to.
#[derive(Clone, Copy, Debug)]
pub struct Records<'a> {
    pub bytes: &'a [u8],
    pub constants: &'a [u8],
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let record = Record::frame(self.bytes, self.constants)?;
        self.bytes = &self.bytes[record.bytes.len()..];
        Some(record)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    bytes: &'a [u8],
    constants: &'a [u8],
}

/// Registers go by their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Register(u16),
    /// The address `register + offset`, such as that of an `alloca`.
    Direct {
        register: u16,
        offset: i32,
    },
    /// What is stored at `register + offset`.
    Indirect {
        register: u16,
        offset: i32,
    },
    Constant(i32),
    ConstantIndex {
        index: u32,
        value: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub value: Value,
    pub size: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveOut {
    pub register: u16,
    pub size: u8,
}

/// What the locations of a `gc.statepoint` mean. The ranges are of their indices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statepoint {
    pub calling_convention: u32,
    pub flags: u32,
    pub deopt: Range<usize>,
    /// A base pointer and then a pointer derived from it, and so on.
    pub pairs: Range<usize>,
    /// Stack slots of the function's own that hold roots.
    pub allocas: Range<usize>,
}

impl<'a> Record<'a> {
    /// Finds the end of the record at the start of `bytes`.
    fn frame(bytes: &'a [u8], constants: &'a [u8]) -> Option<Record<'a>> {
        let live_outs = Record { bytes: bytes.get(..RECORD_HEAD_BYTES)?, constants }.live_outs_start();
        let count = number::<2>(bytes.get(..live_outs)?, live_outs - 2) as usize;
        Some(Record {
            bytes: bytes.get(..(live_outs + count * LIVE_OUT_BYTES).next_multiple_of(8))?,
            constants,
        })
    }

    fn parse(bytes: &'a [u8], constants: &'a [u8]) -> Result<Record<'a>, Flaw> {
        let record = Record::frame(bytes, constants).ok_or(Flaw::Cut("records"))?;
        (0..record.location_count()).try_for_each(|index| record.decode(index).map(drop))?;
        Ok(record)
    }

    pub fn id(&self) -> u64 {
        number::<8>(self.bytes, 0)
    }

    /// From the start of the function: to the return address of a statepoint, or the start of a patch point.
    pub fn offset(&self) -> u32 {
        number::<4>(self.bytes, 8) as u32
    }

    pub fn location_count(&self) -> usize {
        number::<2>(self.bytes, 14) as usize
    }

    fn live_outs_start(&self) -> usize {
        (RECORD_HEAD_BYTES + self.location_count() * LOCATION_BYTES).next_multiple_of(8) + 4
    }

    fn decode(&self, index: usize) -> Result<Location, Flaw> {
        let bytes = &self.bytes[RECORD_HEAD_BYTES + index * LOCATION_BYTES..][..LOCATION_BYTES];
        let (register, offset) = (number::<2>(bytes, 4) as u16, number::<4>(bytes, 8) as i32);
        let value = match bytes[0] {
            1 => Value::Register(register),
            2 => Value::Direct { register, offset },
            3 => Value::Indirect { register, offset },
            4 => Value::Constant(offset),
            5 => {
                let constant = self.constants.chunks_exact(8).nth(offset as u32 as usize);
                let constant = constant.ok_or(Flaw::Damaged("a location names a constant that it lacks"))?;
                Value::ConstantIndex { index: offset as u32, value: number::<8>(constant, 0) as i64 }
            }
            _ => return Err(Flaw::Damaged("a location is of no known kind")),
        };
        Ok(Location { value, size: number::<2>(bytes, 2) as u16 })
    }

    pub fn location(&self, index: usize) -> Option<Location> {
        (index < self.location_count()).then(|| self.decode(index).ok()).flatten()
    }

    pub fn locations(self) -> impl Iterator<Item = Location> {
        (0..).map_while(move |index| self.location(index))
    }

    pub fn live_outs(&self) -> impl ExactSizeIterator<Item = LiveOut> + use<'a> {
        let start = self.live_outs_start();
        let all =
            self.bytes[start..].chunks_exact(LIVE_OUT_BYTES).take(number::<2>(self.bytes, start - 2) as _);
        all.map(|bytes| LiveOut { register: number::<2>(bytes, 0) as u16, size: bytes[3] })
    }

    /// The format does not say which records are statepoints. This reads any that has their shape.
    pub fn statepoint(&self) -> Option<Statepoint> {
        const MAX_CALLING_CONVENTION: u32 = 1023;
        const KNOWN_FLAGS: u32 = 3;
        let constant = |index| match self.location(index)?.value {
            Value::Constant(value) => u32::try_from(value).ok(),
            _ => None,
        };
        let (calling_convention, flags) = (constant(0)?, constant(1)?);
        let (deopt, end) = (3..3 + constant(2)? as usize, self.location_count());
        let is_direct = |index: &usize| {
            matches!(self.location(*index), Some(Location { value: Value::Direct { .. }, .. }))
        };
        let allocas = (deopt.end..end).rev().take_while(is_direct).last().unwrap_or(end);
        let fits = calling_convention <= MAX_CALLING_CONVENTION
            && flags <= KNOWN_FLAGS
            && allocas.checked_sub(deopt.end)?.is_multiple_of(2)
            && self.live_outs().len() == 0;
        fits.then_some(Statepoint {
            calling_convention,
            flags,
            pairs: deopt.end..allocas,
            deopt,
            allocas: allocas..end,
        })
    }
}
