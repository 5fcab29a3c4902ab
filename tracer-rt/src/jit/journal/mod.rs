//! The part of a region that says which generated code was where, and when.
//!
//! It is a circle of cells that all processes write to without a lock. A writer draws a *ticket* from the hand,
//! and the ticket names a cell. Cells of live code are *held*, and the hand passes over them; any other is
//! overwritten. So live code always has its name, and a service that compiles for ever needs bounded memory.
//!
//! A record is a head cell and a chain of further cells. Each cell is guarded as by a sequence lock, with its
//! stamp for the sequence: the fence in [`Journal::fill`] pairs with that in [`Cell::read`], and the release of
//! the stamp with the acquire there. The head is written last.
//!
//! The end of a record is stored in its head. A collector only reads what the hand has newly passed, so for it
//! the record is written once more.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use crate::paging::Array;

/// [`Record::died`] of what is live.
pub const LIVE: u64 = u64::MAX;
/// The circle grows by this many cells at a time.
const GROWTH: u64 = 512;

/// A stamp is `ticket:61 | HEAD | WRITTEN | HELD`.
const HELD: u64 = 1;
const WRITTEN: u64 = 2;
const HEAD: u64 = 4;
const TICKET_SHIFT: u32 = 3;

const WORDS: usize = 14;
/// The first word of a cell is the next cell's ticket. In a head, the record's fields follow.
const DIED: usize = 1;
const OWNER: usize = 2;
const HEAD_WORDS: usize = 6;
const HEAD_BYTES: usize = (WORDS - HEAD_WORDS) * 8;
const TAIL_BYTES: usize = (WORDS - 1) * 8;
pub const MAX_PAYLOAD_BYTES: usize = (1 << 28) - 1;

#[derive(Default)]
#[repr(C, align(128))]
pub struct Cell {
    stamp: AtomicU64,
    /// One more than the last ticket that has filled this cell or passed over it.
    turn: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl Cell {
    /// Its words, if it holds what was written with `ticket`.
    fn read(&self, ticket: u64) -> Option<[u64; WORDS]> {
        let is_it = |stamp: u64| stamp >> TICKET_SHIFT == ticket && stamp & WRITTEN != 0;
        is_it(self.stamp.load(Acquire)).then_some(())?;
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        is_it(self.stamp.load(Relaxed)).then_some(words)
    }
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct JournalState {
    /// The next ticket: `laps * cells + index`. A lap ends at `extent`, so tickets leap there.
    hand: AtomicU64,
    /// How many cells are in use, and have disk space behind them.
    extent: AtomicU64,
    held: AtomicU64,
    /// The ticket up to which the collector has read.
    pub collected: AtomicU64,
    /// A bit for each process id that has written, by its low bits.
    writers: [AtomicU64; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The payload is a name.
    Code = 0,
    /// The payload is a section of stack maps, as relocated.
    StackMaps = 1,
    /// All that this process registered earlier has ended.
    ProcessEnd = 2,
}

/// Times are in the ticks of the run's event clock.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub kind: Kind,
    pub pid: u32,
    /// Whether `pid` is of another PID namespace than the run's.
    pub foreign: bool,
    pub addresses: Range<u64>,
    pub born: u64,
    pub died: u64,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// A writer has the ticket, and has not finished.
    NotYet,
    Nothing,
    Record(Record),
}

/// What a writer needs of its system.
pub trait Writer {
    /// Puts disk space behind cells.
    fn reserve(&self, cells: &[Cell]) -> bool;
    /// May wait for the collector, since a writer is about to overwrite what that has not read.
    fn let_collector_catch_up(&self);
    /// Ends the records of this process if it is gone.
    fn check_on(&self, pid: u32);
}

#[derive(Clone, Copy)]
pub struct Journal<'a> {
    pub state: &'a JournalState,
    pub cells: Array<'a, Cell>,
    /// The circle grows to this many cells before anything is overwritten, and further only for live code.
    pub usual_cells: u64,
}

impl<'a> Journal<'a> {
    fn len(&self) -> u64 {
        self.cells.capacity() as u64
    }

    fn extent(&self) -> u64 {
        self.state.extent.load(Acquire).min(self.len())
    }

    /// `None` if the circle has not grown that far, or there is no address space for it.
    fn cell(&self, ticket: u64) -> Option<&'a Cell> {
        let index = (ticket % self.len()) as usize;
        if index as u64 >= self.extent() {
            return None;
        }
        self.cells.get(index..index + 1)?.first()
    }

    /// `None` if there is no address space for them.
    pub fn used_cells(&self) -> Option<&'a [Cell]> {
        self.cells.get(0..self.extent() as usize)
    }

    /// The next ticket.
    #[inline]
    pub fn hand(&self) -> u64 {
        self.state.hand.load(SeqCst)
    }

    /// Whether anything has been overwritten.
    #[cfg(test)]
    pub fn has_wrapped(&self) -> bool {
        self.hand() > self.len()
    }

    /// The tickets that were drawn from `from` up to `to`. `None` if the hand has gone round meanwhile.
    pub fn tickets(&self, from: u64, to: u64) -> Option<[Range<u64>; 2]> {
        let (lap, extent) = (from - from % self.len(), self.extent());
        let next_lap = lap.checked_add(self.len())?;
        (to.checked_sub(from)? <= self.len()).then(|| [from..to.min(lap + extent), next_lap..to])
    }

    /// Whether the hand has gone more than a third of the way round since `ticket`.
    pub fn is_far_behind(&self, ticket: u64) -> bool {
        let count =
            |tickets: [Range<u64>; 2]| tickets.map(|it| it.end.saturating_sub(it.start)).iter().sum::<u64>();
        let circle = self.extent().max(self.usual_cells.min(self.len()));
        self.tickets(ticket, self.hand()).is_none_or(|tickets| count(tickets) > circle / 3)
    }

    fn draw(&self, writer: &impl Writer) -> Option<u64> {
        loop {
            let (hand, extent) = (self.hand(), self.used_cells()?.len() as u64);
            let index = hand % self.len();
            let ticket = if index < extent { hand } else { (hand - index).wrapping_add(self.len()) };
            let wants_more = extent < self.usual_cells || self.state.held.load(Relaxed) > extent / 2;
            let more = extent..(extent + GROWTH).min(self.len());
            if index >= extent
                && wants_more
                && writer.reserve(self.cells.get(more.start as _..more.end as _)?)
            {
                self.state.extent.fetch_max(more.end, Release);
            } else if extent == 0 {
                return None;
            } else if self.state.hand.compare_exchange(hand, ticket.wrapping_add(1), SeqCst, Relaxed).is_ok()
            {
                return Some(ticket);
            }
        }
    }

    /// Takes the next cell that is not held, and holds it.
    fn claim(&self, writer: &impl Writer) -> Option<u64> {
        for _ in 0..self.len() {
            if self.is_far_behind(self.state.collected.load(Relaxed)) {
                writer.let_collector_catch_up();
            }
            let ticket = self.draw(writer)?;
            let cell = self.cell(ticket)?;
            let take = |stamp: u64| {
                let is_free = stamp & HELD == 0 && cell.turn.load(Relaxed) <= ticket;
                is_free.then_some(ticket << TICKET_SHIFT | HELD)
            };
            let Err(stamp) = cell.stamp.fetch_update(Acquire, Acquire, take) else {
                self.state.held.fetch_add(1, Relaxed);
                return Some(ticket);
            };
            cell.turn.fetch_max(ticket.wrapping_add(1), Release);
            // Each lap asks after other cells.
            if (ticket % self.len() + ticket / self.len()).is_multiple_of(16) {
                self.check_owner(stamp >> TICKET_SHIFT, writer);
            }
        }
        None
    }

    fn check_owner(&self, ticket: u64, writer: &impl Writer) {
        if let Found::Record(Record { pid, foreign: false, died: LIVE, .. }) = self.read(ticket) {
            writer.check_on(pid);
        }
    }

    fn fill(&self, ticket: u64, flags: u64, fields: &[u64], bytes: &[u8]) {
        let Some(cell) = self.cell(ticket) else { return };
        let text = bytes
            .chunks(8)
            .map(|bytes| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        fence(Release);
        cell.words
            .iter()
            .zip(fields.iter().copied().chain(text))
            .for_each(|(word, value)| word.store(value, Relaxed));
        cell.stamp.store(ticket << TICKET_SHIFT | flags | WRITTEN | HELD, Release);
        cell.turn.fetch_max(ticket.wrapping_add(1), Release);
    }

    /// Returns the record's ticket, or `None` if there is no room. A live record is held until [`Journal::end`].
    pub fn append(&self, record: &Record, payload: &[u8], writer: &impl Writer) -> Option<u64> {
        let mut tries = 4;
        loop {
            // If this thread was held up meanwhile, the hand may be back before anyone has read the record.
            let (before, ticket) = (self.hand(), self.write(record, payload, writer)?);
            tries -= 1;
            if record.died == LIVE || tries == 0 || !self.is_far_behind(before) {
                return Some(ticket);
            }
        }
    }

    fn write(&self, record: &Record, payload: &[u8], writer: &impl Writer) -> Option<u64> {
        let (head, tail) = payload.split_at(payload.len().min(HEAD_BYTES));
        // A quarter stays free for what has ended, and to keep the search for a cell short.
        let fits = || {
            let cells = 1 + tail.len().div_ceil(TAIL_BYTES) as u64;
            let room = if record.died == LIVE { self.len() / 4 * 3 } else { self.len() / 8 * 7 };
            self.state.held.load(Relaxed).saturating_add(cells) <= room
        };
        if !fits() {
            // The hand stands still now, so it cannot come upon processes that are gone.
            let (cells, turn) = (self.used_cells()?, record.born as usize);
            if let Some(cell) = cells.get((turn >> 4) % cells.len().max(1)) {
                self.check_owner(cell.stamp.load(Relaxed) >> TICKET_SHIFT, writer);
            }
        }
        (fits() && payload.len() <= MAX_PAYLOAD_BYTES).then_some(())?;
        let (word, bit) = self.writer_bit(record.pid);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
        let (mut next, mut cells) = (0, 0);
        let mut claim = |next| {
            let ticket = self.claim(writer);
            ticket.is_none().then(|| self.let_go(next, cells));
            cells += 1;
            ticket
        };
        for bytes in tail.chunks(TAIL_BYTES).rev() {
            let ticket = claim(next)?;
            self.fill(ticket, 0, &[next], bytes);
            next = ticket;
        }
        let ticket = claim(next)?;
        let about = (record.kind as u64) << 29 | u64::from(record.foreign) << 28 | payload.len() as u64;
        let Record { pid, addresses: Range { start, end }, born, died, .. } = *record;
        self.fill(ticket, HEAD, &[next, died, u64::from(pid) << 32 | about, start, end, born], head);
        if died != LIVE {
            self.let_go(ticket, cells);
        }
        Some(ticket)
    }

    fn writer_bit(&self, pid: u32) -> (&AtomicU64, u64) {
        (&self.state.writers[pid as usize / 64 % self.state.writers.len()], 1 << (pid % 64))
    }

    fn let_go(&self, mut ticket: u64, cells: usize) {
        for _ in 0..cells {
            let Some(cell) = self.cell(ticket) else { return };
            let next = cell.words[0].load(Relaxed);
            let free =
                |stamp: u64| (stamp >> TICKET_SHIFT == ticket && stamp & HELD != 0).then_some(stamp - HELD);
            if cell.stamp.fetch_update(Release, Relaxed, free).is_err() {
                return;
            }
            self.state.held.fetch_sub(1, Relaxed);
            ticket = next;
        }
    }

    /// Notes when a live record ended, and lets it be overwritten. Returns whether that will be soon.
    pub fn end(&self, ticket: u64, died: u64) -> bool {
        if let Some(cell) = self.cell(ticket)
            && let Some(words) = cell.read(ticket)
            && cell.words[DIED].compare_exchange(LIVE, died, SeqCst, Relaxed).is_ok()
        {
            let len = words[OWNER] as usize & MAX_PAYLOAD_BYTES;
            self.let_go(ticket, 1 + len.saturating_sub(HEAD_BYTES).div_ceil(TAIL_BYTES));
        }
        let (hand, index) = (self.hand(), ticket % self.len());
        let last_passed = hand.wrapping_sub((hand % self.len() + self.len() - index) % self.len());
        self.is_far_behind(last_passed)
    }

    /// Ends the records of a process that is gone, or that has run another program.
    pub fn end_process(&self, pid: u32, died: u64, writer: &impl Writer) {
        let ((word, bit), mut any) = (self.writer_bit(pid), false);
        if word.load(Relaxed) & bit == 0 {
            return;
        }
        for ticket in self.heads() {
            let is_its = |record: &Record| record.pid == pid && !record.foreign && record.died == LIVE;
            if matches!(self.read(ticket), Found::Record(record) if is_its(&record) && record.born <= died) {
                self.end(ticket, died);
                any = true;
            }
        }
        if any {
            let end =
                Record { kind: Kind::ProcessEnd, pid, foreign: false, addresses: 0..0, born: died, died };
            self.append(&end, &[], writer);
        }
    }

    /// The tickets of all records, in no order.
    pub fn heads(&self) -> impl Iterator<Item = u64> + use<'a> {
        let stamps = self.used_cells().unwrap_or_default().iter().map(|cell| cell.stamp.load(Relaxed));
        stamps.filter(|stamp| stamp & (HEAD | WRITTEN) != WRITTEN).map(|stamp| stamp >> TICKET_SHIFT)
    }

    pub fn read(&self, ticket: u64) -> Found {
        let Some(cell) = self.cell(ticket) else { return Found::Nothing };
        let (turn, stamp) = (cell.turn.load(Acquire), cell.stamp.load(Acquire));
        if if stamp >> TICKET_SHIFT == ticket { stamp & WRITTEN == 0 } else { turn <= ticket } {
            return Found::NotYet;
        }
        let record = cell.read(ticket).filter(|_| stamp & HEAD != 0).and_then(|words| {
            let [_, died, owner, start, end, born, ..] = words;
            let kind = *[Kind::Code, Kind::StackMaps, Kind::ProcessEnd].get((owner as u32 >> 29) as usize)?;
            let (pid, foreign) = ((owner >> 32) as u32, owner & 1 << 28 != 0);
            Some(Record { kind, pid, foreign, addresses: start..end, born, died })
        });
        record.map_or(Found::Nothing, Found::Record)
    }

    /// Gives `each` a record's payload, piece by piece. `None` if some of it has been overwritten.
    pub fn payload(&self, ticket: u64, mut each: impl FnMut(&[u8])) -> Option<()> {
        let read = |ticket: u64| self.cell(ticket)?.read(ticket);
        let (mut ticket, mut words, mut skipped) = (ticket, read(ticket)?, HEAD_WORDS);
        let mut left = words[OWNER] as usize & MAX_PAYLOAD_BYTES;
        loop {
            let bytes = words.map(u64::to_le_bytes);
            let bytes = bytes[skipped..].as_flattened();
            each(&bytes[..left.min(bytes.len())]);
            left = left.saturating_sub(bytes.len());
            if left == 0 {
                return Some(());
            }
            // A cell only refers to earlier ones, so a loop is damage.
            ticket = Some(words[0]).filter(|&next| next < ticket)?;
            (words, skipped) = (read(ticket)?, 1);
        }
    }
}

#[cfg(test)]
mod tests;
