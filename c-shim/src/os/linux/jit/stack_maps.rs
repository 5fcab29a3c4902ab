//! The sections of stack maps in this process, and an index of their records by address.

use core::ops::Range;
use core::slice::from_raw_parts;

use tracer_rt::jit::journal::Kind;
use tracer_rt::jit::ranges::Entry;
use tracer_rt::log::hash;
use tracer_rt::stackmap::{self, Flaw, Function, Records};

use super::memory::{Table, table};
use super::publish::{Publisher, UNPUBLISHED};

/// A search goes through this many records one by one.
const RUN_RECORDS: usize = 8;

/// As `tracer_stackmap.h` has them.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Status {
    Ok,
    NoRecord,
    NoSection,
    UnknownCode,
    Unreadable,
    Damaged,
    OtherVersion,
    NoMemory,
}

impl Status {
    pub fn from_field(field: u64) -> Status {
        use Status::*;
        [Ok, NoRecord, NoSection, UnknownCode, Unreadable, Damaged, OtherVersion, NoMemory][field as usize]
    }
}

/// Records of one function that follow each other, in order of address.
#[derive(Clone, Copy)]
pub struct Run {
    /// The start of the section that it is in.
    section: u64,
    pub function: u64,
    pub stack_size: u64,
    pub records: Records<'static>,
}

impl Run {
    fn fields(&self) -> [u64; 7] {
        let [[a, b], [c, d]] =
            [self.records.bytes, self.records.constants].map(|it| [it.as_ptr().addr(), it.len()]);
        [self.section, self.function, self.stack_size, a as _, b as _, c as _, d as _]
    }

    fn of(entry: Entry<7>) -> Run {
        let [section, function, stack_size, a, b, c, d] = entry.fields;
        // SAFETY: the slices that `fields` took apart. A run is removed before its section goes.
        let [bytes, constants] =
            [(a, b), (c, d)].map(|(start, len)| unsafe { from_raw_parts(start as _, len as _) });
        Run { section, function, stack_size, records: Records { bytes, constants } }
    }
}

/// What is known of a section, as the fields of its entry.
struct Section {
    /// The addresses that its records are for.
    covers: Range<u64>,
    /// The address of its module's name, or 0 for generated code.
    module: u64,
    hash: u64,
    ticket: u64,
}

impl Section {
    fn fields(&self) -> [u64; 5] {
        [self.covers.start, self.covers.end, self.module, self.hash, self.ticket]
    }

    fn of([start, end, module, hash, ticket]: [u64; 5]) -> Section {
        Section { covers: start..end, module, hash, ticket }
    }
}

pub struct StackMaps {
    runs: Table<7>,
    sections: Table<5>,
    /// Sections of generated code whose addresses are still 0, as MCJIT announces them.
    unrelocated: Table<0>,
    /// Sections of generated code that could not be read, each with its status.
    flawed: Table<1>,
    /// Modules that have been searched, each with its status, and the loader's count of unloads by then.
    pub modules: Table<1>,
    pub unloads: u64,
}

/// # Safety
/// The memory must be readable for as long as the result is used.
unsafe fn bytes_of(section: &Range<u64>) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { from_raw_parts(section.start as *const u8, (section.end - section.start) as usize) }
}

pub fn functions(section: &[u8]) -> impl Iterator<Item = Function<'_>> {
    stackmap::maps(section).flatten().flat_map(|map| map.functions())
}

fn check(section: &[u8]) -> Result<(), Status> {
    stackmap::maps(section).try_for_each(|map| map.map(drop)).map_err(|error| match error.flaw {
        Flaw::Version(_) => Status::OtherVersion,
        Flaw::Cut(_) | Flaw::Damaged(_) => Status::Damaged,
    })
}

/// Takes the next run off a function's records, and gives the offsets that it spans.
fn split_run<'a>(records: &mut Records<'a>) -> Option<(Records<'a>, Range<u64>)> {
    let (all, first) = (*records, records.next()?.offset());
    let (mut last, mut count) = (first, 1);
    // Offset 0 stands alone: it can be the return address of a call that ends the function before.
    while let Some(next) = { *records }.next().map(|record| record.offset())
        && (next == last || (next > last && count < RUN_RECORDS && first != 0))
    {
        records.next();
        (last, count) = (next, count + 1);
    }
    let bytes = &all.bytes[..all.bytes.len() - records.bytes.len()];
    Some((Records { bytes, ..all }, first.into()..u64::from(last) + 1))
}

impl StackMaps {
    pub const EMPTY: StackMaps = StackMaps {
        runs: table(),
        sections: table(),
        unrelocated: table(),
        flawed: table(),
        modules: table(),
        unloads: 0,
    };

    /// The first record at or after `address`, as the start of what is left of its run.
    pub fn at_or_after(&self, address: u64) -> Option<Run> {
        let mut run = Run::of(self.runs.at_or_after(address)?);
        while run.function.wrapping_add({ run.records }.next()?.offset().into()) < address {
            run.records.next();
        }
        Some(run)
    }

    /// Each with the address of its module's name, or 0.
    pub fn sections(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.sections.iter().map(|entry| (entry.addresses, Section::of(entry.fields).module))
    }

    /// What is wrong with some section of generated code.
    pub fn generated_flaw(&self) -> Option<Status> {
        self.flawed.at_or_after(0).map(|entry| Status::from_field(entry.fields[0]))
    }

    /// Adds a section to the index. `address_of` gives a function's address.
    ///
    /// # Safety
    /// The section must stay readable until it is removed.
    pub unsafe fn add(
        &mut self,
        addresses: Range<u64>,
        module: u64,
        address_of: impl Fn(&Function) -> u64,
        publisher: &Publisher,
    ) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { bytes_of(&addresses) };
        check(bytes)?;
        self.remove(&addresses, publisher);
        let mut section =
            Section { covers: Range { start: u64::MAX, end: 0 }, module, hash: 0, ticket: UNPUBLISHED[0] };
        let mut fits =
            self.sections.insert(Entry { addresses: addresses.clone(), fields: section.fields(), text: &[] });
        for mut function in functions(bytes) {
            let (start, stack_size) = (address_of(&function), function.stack_size.unwrap_or(u64::MAX));
            // Each object has a map of an inline function, and linkers keep the first one's code.
            let is_same = |run: Run| run.function == start;
            if start == 0
                || [0, 1].iter().any(|by| self.at_or_after(start.wrapping_add(*by)).is_some_and(is_same))
            {
                continue;
            }
            while let Some((records, offsets)) = split_run(&mut function.records).filter(|_| fits) {
                let covers = start.saturating_add(offsets.start)..start.saturating_add(offsets.end);
                if !covers.is_empty() && self.runs.first_in(&covers).is_none() {
                    let fields =
                        Run { section: addresses.start, function: start, stack_size, records }.fields();
                    section.covers =
                        section.covers.start.min(covers.start)..section.covers.end.max(covers.end);
                    fits = self.runs.insert(Entry { addresses: covers, fields, text: &[] });
                }
            }
        }
        if module == 0 && fits {
            section.hash = hash(bytes.iter().copied());
            section.ticket = publisher.begin(Kind::StackMaps, addresses.clone(), bytes)[0];
        }
        self.sections.set_fields(addresses.start, section.fields());
        if !fits {
            self.remove(&addresses, publisher);
        }
        fits.then_some(()).ok_or(Status::NoMemory)
    }

    fn remove(&mut self, addresses: &Range<u64>, publisher: &Publisher) {
        while let Some(Entry { addresses, fields, .. }) = self.sections.first_in(addresses) {
            let Section { mut covers, ticket, .. } = Section::of(fields);
            while let Some(run) = self.runs.first_in(&covers) {
                let (start, is_its) = (run.addresses.start, run.fields[0] == addresses.start);
                covers.start = run.addresses.end;
                is_its.then(|| self.runs.remove(start));
            }
            self.sections.remove(addresses.start);
            publisher.end([ticket, 0], addresses, None);
        }
    }

    /// Forgets all modules, since some are gone.
    pub fn remove_modules(&mut self, publisher: &Publisher) {
        let mut address = 0;
        while let Some(Entry { addresses, fields, .. }) = self.sections.at_or_after(address) {
            address = addresses.end;
            (Section::of(fields).module != 0).then(|| self.remove(&addresses, publisher));
        }
        self.modules.clear();
    }

    /// # Safety
    /// As for [`StackMaps::add`].
    pub unsafe fn add_generated(&mut self, addresses: Range<u64>, publisher: &Publisher) {
        // An engine may tell us in two ways.
        let is_known = |entry: Entry<5>| {
            // SAFETY: the caller's promise.
            let bytes = unsafe { bytes_of(&addresses) };
            entry.addresses == addresses && Section::of(entry.fields).hash == hash(bytes.iter().copied())
        };
        if !self.sections.at(addresses.start).is_some_and(is_known) {
            self.remove_generated(&addresses, publisher);
            self.unrelocated.insert(Entry { addresses, fields: [], text: &[] });
            self.settle(publisher);
        }
    }

    pub fn remove_generated(&mut self, addresses: &Range<u64>, publisher: &Publisher) {
        let mut rest = addresses.clone();
        while let Some(Entry { addresses, fields, .. }) = self.sections.first_in(&rest) {
            rest.start = addresses.end;
            (Section::of(fields).module == 0).then(|| self.remove(&addresses, publisher));
        }
        while let Some(entry) = self.unrelocated.first_in(addresses) {
            self.unrelocated.remove(entry.addresses.start);
        }
        while let Some(entry) = self.flawed.first_in(addresses) {
            self.flawed.remove(entry.addresses.start);
        }
    }

    /// Takes in the sections that have been relocated by now.
    #[inline]
    pub fn settle(&mut self, publisher: &Publisher) {
        let mut address = 0;
        while let Some(Entry { addresses, .. }) = self.unrelocated.at_or_after(address) {
            address = addresses.end;
            // SAFETY: whoever added it has promised so.
            if functions(unsafe { bytes_of(&addresses) }).any(|function| function.address == 0) {
                continue;
            }
            self.unrelocated.remove(addresses.start);
            // SAFETY: as above.
            let added = unsafe { self.add(addresses.clone(), 0, |function| function.address, publisher) };
            if let Err(status) = added {
                // A reader of the trace can then say what is wrong with it.
                // SAFETY: as above.
                let receipt =
                    publisher.begin(Kind::StackMaps, addresses.clone(), unsafe { bytes_of(&addresses) });
                publisher.end(receipt, addresses.clone(), None);
                self.flawed.insert(Entry { addresses, fields: [status as u64], text: &[] });
            }
        }
    }

    /// In a fork child. The trace has these sections as its parent's.
    pub fn forget_tickets(&mut self) {
        let mut address = 0;
        while let Some(Entry { addresses, fields, .. }) = self.sections.at_or_after(address) {
            address = addresses.end;
            self.sections.set_fields(
                addresses.start,
                Section { ticket: UNPUBLISHED[0], ..Section::of(fields) }.fields(),
            );
        }
    }
}
