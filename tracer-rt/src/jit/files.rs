//! The two files that JIT engines write for `perf`: `/tmp/perf-PID.map` and `jit-PID.dump`.

use core::ops::Range;

use super::MAX_NAME_BYTES;

fn code(start: u64, size: u64) -> Option<Range<u64>> {
    Some(start..start.checked_add(size)?).filter(|addresses| !addresses.is_empty())
}

fn cut(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_NAME_BYTES)]
}

/// Reads `START SIZE NAME`, with numbers in hexadecimal.
pub fn perf_map_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    fn number(text: &[u8]) -> Option<(u64, &[u8])> {
        let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
        let digits =
            str::from_utf8(digits.strip_prefix(b"0x").or(digits.strip_prefix(b"0X")).unwrap_or(digits))
                .ok()?;
        Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
    }
    // An engine that maps the file into memory leaves zeros after the last line.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).split(|&byte| byte == 0).next()?;
    let (start, rest) = number(line.trim_ascii())?;
    let (size, name) = number(rest)?;
    Some((code(start, size)?, cut(name)))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The start of a jitdump file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DumpHeader {
    /// Where the records start.
    pub len: usize,
    /// Whether times are the CPU's counter, and not `CLOCK_MONOTONIC`.
    pub uses_counter: bool,
}

impl DumpHeader {
    pub const BYTES: usize = 40;

    pub fn parse(bytes: &[u8]) -> Option<DumpHeader> {
        let (magic, len, flags) = (u32_at(bytes, 0)?, u32_at(bytes, 8)? as usize, u64_at(bytes, 32)?);
        // An early form of the header ends before the flags.
        let uses_counter = len >= Self::BYTES && flags & 1 != 0;
        (magic == 0x4a69_5444 && len >= 32).then_some(DumpHeader { len, uses_counter })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DumpRecord<'a> {
    pub len: usize,
    pub time: u64,
    pub event: DumpEvent<'a>,
}

/// `index` ties a move to the load that has its name.
#[derive(Clone, Debug, PartialEq)]
pub enum DumpEvent<'a> {
    Load {
        addresses: Range<u64>,
        index: u64,
        name: &'a [u8],
    },
    Move {
        addresses: Range<u64>,
        index: u64,
    },
    Other,
    /// There is no telling where the next record starts.
    Damaged,
}

impl<'a> DumpRecord<'a> {
    const PREFIX_BYTES: usize = 16;
    const NAME_START: usize = 56;
    /// As much of a record as is ever read. The machine code that follows is not.
    pub const HEAD_BYTES: usize = Self::NAME_START + MAX_NAME_BYTES;

    /// Reads the record at the start of `bytes`. `None` if too little of it is there yet.
    pub fn parse(bytes: &'a [u8]) -> Option<DumpRecord<'a>> {
        let (kind, len, time) = (u32_at(bytes, 0)?, u32_at(bytes, 4)? as usize, u64_at(bytes, 8)?);
        let head = bytes.get(..len.min(Self::HEAD_BYTES))?;
        let placed = |at| Some((code(u64_at(head, at)?, u64_at(head, at + 8)?)?, u64_at(head, at + 16)?));
        let event = match (kind, placed(32), placed(40)) {
            _ if len < Self::PREFIX_BYTES => DumpEvent::Damaged,
            (0, Some((addresses, index)), _) => {
                let name = head[Self::NAME_START..].split(|&byte| byte == 0).next()?;
                DumpEvent::Load { addresses, index, name }
            }
            (1, _, Some((addresses, index))) => DumpEvent::Move { addresses, index },
            _ => DumpEvent::Other,
        };
        Some(DumpRecord { len, time, event })
    }
}

/// The last name that a whole perf map gives to `address`.
pub fn last_in_perf_map(file: &[u8], address: u64) -> Option<(Range<u64>, &[u8])> {
    let lines = file.rsplit(|&byte| byte == b'\n');
    lines.filter_map(perf_map_line).find(|(addresses, _)| addresses.contains(&address))
}

/// The last name that a whole jitdump file gives to `address`.
pub fn last_in_dump(file: &[u8], address: u64) -> Option<(Range<u64>, &[u8])> {
    let start = DumpHeader::parse(file)?.len;
    let events = || {
        let mut offset = start;
        core::iter::from_fn(move || {
            let record = DumpRecord::parse(file.get(offset..)?)?;
            offset += record.len;
            Some(record.event).filter(|event| *event != DumpEvent::Damaged)
        })
    };
    let holders = events().enumerate().filter(|(_, event)| match event {
        DumpEvent::Load { addresses, .. } | DumpEvent::Move { addresses, .. } => addresses.contains(&address),
        _ => false,
    });
    let (earlier, holder) = holders.last()?;
    match holder {
        DumpEvent::Move { addresses, index: moved } => events().take(earlier).find_map(|event| match event {
            DumpEvent::Load { index, name, .. } if index == moved => Some((addresses.clone(), name)),
            _ => None,
        }),
        DumpEvent::Load { addresses, name, .. } => Some((addresses, name)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    #[test]
    fn a_perf_map_gives_its_last_line_for_an_address() {
        let map =
            b"1000 20 old\nnonsense\n0x1010  0x10 LazyCompile:*new file.js:1\r\n1000 0 empty\n1018 10 unended";
        assert_eq!(last_in_perf_map(map, 0x1015), Some((0x1010..0x1020, &b"LazyCompile:*new file.js:1"[..])));
        assert_eq!(last_in_perf_map(map, 0x1000), Some((0x1000..0x1020, &b"old"[..])));
        assert_eq!(last_in_perf_map(map, 0x1020), Some((0x1018..0x1028, &b"unended"[..])));
        assert_eq!(last_in_perf_map(map, 0x1028), None);
        assert_eq!(perf_map_line(b"ffffffffffffffff 2 wraps"), None);
    }

    #[test]
    fn a_dump_is_followed_through_moves_and_up_to_a_cut() {
        let record = |kind: u64, words: &[u64], rest: &[u8]| {
            let len = (16 + words.len() * 8 + rest.len()) as u64;
            let words = [len << 32 | kind, 5].into_iter().chain(words.iter().copied());
            words.flat_map(u64::to_le_bytes).chain(rest.iter().copied()).collect::<Vec<_>>()
        };
        let file = [
            [1 << 32 | 0x4a69_5444, 40, 0, 0, 0].map(u64::to_le_bytes).concat(),
            record(0, &[0, 0, 0x1000, 4, 1], b"first\0code"),
            record(2, &[0x1000, 0], b""),
            record(0, &[0, 0, 0x2000, 4, 2], b"second\0code"),
            record(1, &[0, 0, 0x2000, 0x1000, 4, 2], b""),
        ]
        .concat();
        assert_eq!(last_in_dump(&file, 0x1003), Some((0x1000..0x1004, &b"second"[..])));
        assert_eq!(last_in_dump(&file[..file.len() - 1], 0x1003), Some((0x1000..0x1004, &b"first"[..])));
        assert!((0..file.len()).all(|len| last_in_dump(&file[..len], 0x1004).is_none()));
        assert_eq!(DumpRecord::parse(&[0; 16]).map(|record| record.event), Some(DumpEvent::Damaged));
    }
}
