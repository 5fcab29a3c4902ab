//! Collects the stubs and edits of many functions, and writes them as a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tracer_rt::plan::{Edit, Function, Header, MAGIC, Plain, Table};

use super::code::Code;
use super::placement::Placement;
use super::selection::Selection;
use super::tail_calls::TailCalls;
use super::{Refusal, cpu, debug_object};

const PAGE: u32 = 4096;
/// Instructions are fetched in blocks, so a function's stubs start at a multiple of this.
const STUB_ALIGNMENT: usize = 16;

/// From `offset` on, a stub stands for the instruction at `original`, with `depth` more bytes on the stack.
#[derive(Clone, Copy)]
pub struct Row {
    pub offset: u32,
    pub original: u32,
    pub depth: i32,
}

/// The probed functions of the whole module, whose calls may end in any function's stubs.
#[derive(Clone, Copy)]
pub struct Probes<'a> {
    pub selection: &'a Selection,
    pub tail_calls: &'a TailCalls,
}

pub struct Unwind {
    pub records: Vec<u8>,
    pub index: Vec<u32>,
    pub trampoline_record: u32,
}

/// What a plan does not trace. It follows the plan's last table, and only the command line reads it.
#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// The entries of the offset table through which some calls are counted and not timed.
    pub untimed_slots: BTreeSet<u64>,
    /// The address of each function that a pattern or a probe matches, and why it is left alone if it is.
    pub verdicts: BTreeMap<u64, Option<Refusal>>,
    /// See [`TailCalls::cut_short`].
    pub cut_short: BTreeSet<u64>,
}

impl Notes {
    pub fn read(header: &Header, file: &[u8]) -> Option<Notes> {
        let start = header.originals.offset as usize + header.originals.bytes as usize;
        postcard::from_bytes(file.get(start..)?).ok()
    }
}

/// All offsets count from the start of `stubs`, as if the plan's header were there.
#[derive(Default)]
pub struct Output {
    pub stubs: Vec<u8>,
    /// The displacements in `stubs` that refer to the binary, and those that refer to the header.
    pub fixups: Vec<u32>,
    pub header_references: Vec<u32>,
    /// As [`Header::copies`] and [`Header::library_returns`], but in any order.
    pub copies: Vec<[u32; 2]>,
    library_returns: Vec<[u32; 2]>,
    rows: Vec<Row>,
    functions: Vec<Function>,
    edits: Vec<Edit>,
    originals: Vec<u8>,
    /// As [`Header::signatures`].
    signatures: Vec<u8>,
    /// Only its counts are filled in.
    pub header: Header,
    pub notes: Notes,
    /// The successors of tail calls that have no room for their events. The plan is of no use unless this is empty.
    pub unfit_successors: Vec<u64>,
}

impl Output {
    /// An output that starts with room for the header.
    pub fn for_file() -> Output {
        Output { stubs: vec![0; size_of::<Header>().next_multiple_of(STUB_ALIGNMENT)], ..Output::default() }
    }

    pub fn add_function(&mut self, code: &Code, placement: &Placement, probes: Probes) {
        let first_edit = self.edits.len();
        cpu::emit(code, placement, probes, self);
        self.stubs.resize(self.stubs.len().next_multiple_of(STUB_ALIGNMENT), cpu::FILLER);
        let edits = &self.edits[first_edit..];
        if edits.is_empty() {
            return;
        }
        let replaces_code = |edit: &Edit| {
            let (start, nodes) = (u64::from(edit.address), &placement.body.nodes);
            let next = nodes[nodes.partition_point(|node| node.instruction.end() <= start)..].first();
            next.is_some_and(|node| node.instruction.address < start + cpu::JUMP_BYTES)
        };
        // A thread may rest on a trampoline. And the events of other functions stay whatever becomes of this one.
        let is_permanent = edits.iter().any(|edit| edit.flags & Edit::TRAMPOLINE != 0 && replaces_code(edit))
            || placement.is_lender
            || placement.is_successor
            || placement.timed_calls + placement.untimed_calls > 0;
        self.functions.push(Function {
            address: placement.body.address as u32,
            first_edit: first_edit as u32,
            edit_count: edits.len() as u32,
            is_permanent: is_permanent.into(),
            is_borrower: placement.is_borrower.into(),
            is_traced: placement.is_traced.into(),
        });
        self.library_returns
            .extend(placement.library_returns.iter().map(|pair| pair.map(|address| address as u32)));
        if let Some(signature) = placement.signature.filter(|_| placement.is_traced) {
            let bytes = signature.to_bytes();
            self.signatures.extend(
                [placement.body.address as u32, bytes.len() as u32].map(u32::to_le_bytes).as_flattened(),
            );
            self.signatures.extend(bytes);
        }
        self.header.traced += u32::from(placement.is_traced);
        self.header.timed_calls += placement.timed_calls;
        self.header.untimed_calls += placement.untimed_calls;
        self.notes.untimed_slots.extend(&placement.untimed_slots);
    }

    pub fn add_row(&mut self, row: Row) {
        self.rows.pop_if(|last| last.offset == row.offset);
        if self.rows.last().is_none_or(|last| (last.original, last.depth) != (row.original, row.depth)) {
            self.rows.push(row);
        }
    }

    /// Replaces the first bytes of `checked`, all of which must be as in the file.
    pub fn add_edit(&mut self, code: &Code, checked: Range<u64>, replacement: &[u8], flags: u8) {
        let original =
            code.bytes(&(checked.start..checked.end.max(checked.start + replacement.len() as u64)));
        let mut edit = Edit {
            address: checked.start as u32,
            original: self.originals.len() as u32,
            original_len: original.len() as u32,
            len: replacement.len() as u8,
            flags,
            replacement: [0; _],
        };
        edit.replacement[..replacement.len()].copy_from_slice(replacement);
        self.originals.extend(original);
        self.edits.push(edit);
    }

    pub fn append(&mut self, mut other: Output) {
        let shift = self.stubs.len() as u32;
        for &field in other.fixups.iter().chain(&other.header_references) {
            if let Some(bytes) = other.stubs[field as usize..].first_chunk_mut() {
                *bytes = u32::from_le_bytes(*bytes).wrapping_sub(shift).to_le_bytes();
            }
        }
        let (edits, originals) = (self.edits.len() as u32, self.originals.len() as u32);
        self.stubs.extend(other.stubs);
        self.fixups.extend(other.fixups.iter().map(|field| field + shift));
        self.copies.extend(other.copies.iter().map(|&[address, offset]| [address, offset + shift]));
        self.library_returns.extend(other.library_returns);
        self.unfit_successors.extend(other.unfit_successors);
        self.rows.extend(other.rows.iter().map(|row| Row { offset: row.offset + shift, ..*row }));
        self.functions
            .extend(other.functions.iter().map(|it| Function { first_edit: it.first_edit + edits, ..*it }));
        self.edits.extend(other.edits.iter().map(|edit| Edit {
            original: edit.original + originals,
            replacement: edit.relocated(shift),
            ..*edit
        }));
        self.originals.extend(other.originals);
        self.signatures.extend(other.signatures);
        self.header.traced += other.header.traced;
        self.header.unread += other.header.unread;
        self.header.refused += other.header.refused;
        self.header.timed_calls += other.header.timed_calls;
        self.header.untimed_calls += other.header.untimed_calls;
        self.notes.untimed_slots.extend(other.notes.untimed_slots);
        self.notes.verdicts.extend(other.notes.verdicts);
    }

    /// The plan's file, from an output that began as [`Output::for_file`].
    pub fn into_file(mut self) -> Vec<u8> {
        self.copies.sort_unstable();
        self.library_returns.sort_unstable();
        let mut file = self.stubs;
        let stubs_end = file.len() as u32;
        let alignment = stubs_end.next_power_of_two().max(PAGE);
        let unwind = cpu::describe(&self.rows, stubs_end, alignment, stubs_end + debug_object::HEAD_BYTES);
        let (head, section_addresses) = debug_object::head(stubs_end, unwind.records.len() as u32);
        let is_trampoline = |edit: &&Edit| edit.flags & Edit::TRAMPOLINE != 0;
        let mut trampolines: Vec<_> =
            self.edits.iter().filter(is_trampoline).map(|edit| edit.address).collect();
        trampolines.sort_unstable();
        let mut add = |bytes: &[u8]| {
            file.extend(bytes);
            Table { offset: (file.len() - bytes.len()) as u32, bytes: bytes.len() as u32 }
        };
        let mut header = Header {
            magic: MAGIC,
            alignment,
            stubs_end,
            debug_object: Table { bytes: (head.len() + unwind.records.len()) as u32, ..add(&head) },
            section_addresses,
            unwind_records: add(&unwind.records),
            unwind_index: add(Plain::as_bytes(&unwind.index)),
            trampoline_record: unwind.trampoline_record,
            functions: add(Plain::as_bytes(&self.functions)),
            edits: add(Plain::as_bytes(&self.edits)),
            fixups: add(Plain::as_bytes(&self.fixups)),
            trampolines: add(Plain::as_bytes(&trampolines)),
            copies: add(Plain::as_bytes(&self.copies)),
            library_returns: add(Plain::as_bytes(&self.library_returns)),
            signatures: add(&self.signatures),
            originals: add(&self.originals),
            ..self.header
        };
        file.extend(postcard::to_stdvec(&self.notes).unwrap_or_default());
        header.checksum = checksum(header, &file);
        file[..size_of::<Header>()].copy_from_slice(Plain::as_bytes(&[header]));
        file
    }
}

pub fn checksum(header: Header, file: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(Plain::as_bytes(&[Header { checksum: 0, ..header }]));
    hasher.update(&file[size_of::<Header>()..]);
    hasher.finalize()
}
