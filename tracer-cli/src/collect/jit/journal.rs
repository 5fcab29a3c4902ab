//! Follows the journal that processes write their registrations to.

use tracer_rt::jit::journal::{Found, Journal, Kind, LIVE};
use tracer_rt::region::Region;

use super::history::History;
use crate::text;
use crate::trace::StackMaps;

/// A thread writes one cell at a time. Any more than these are damage, and would be tried again for each chunk.
const MAX_UNFINISHED: usize = 1 << 14;

#[derive(Default)]
pub struct JournalReader {
    /// Its times are ticks of the counter.
    pub history: History,
    /// The first ticket that has not been looked at, and earlier ones whose writers had not finished.
    pub next_ticket: u64,
    unfinished: Vec<u64>,
    /// The latest time in any record so far.
    pub latest: u64,
    /// Sections that have been read, and still lack their functions' names.
    pub sections: Vec<StackMaps>,
    /// Whether records were overwritten before they were read.
    pub has_missed_some: bool,
}

impl JournalReader {
    /// Reads the records that are new. Returns whether there may have been any.
    pub fn catch_up(&mut self, region: &Region) -> bool {
        let (journal, cpu) = (region.journal(), region.preface().cpu_name());
        let hand = journal.hand();
        if hand == self.next_ticket && self.unfinished.is_empty() {
            return false;
        }
        let mut tickets = std::mem::take(&mut self.unfinished);
        match journal.tickets(self.next_ticket, hand) {
            Some(new) => tickets.extend(new.into_iter().flatten()),
            None => {
                // Frees are among what was missed. What is still live is read again.
                self.history.end(0..=u32::MAX, self.latest);
                tickets = journal.heads().collect();
                tickets.sort_unstable();
                self.has_missed_some = true;
            }
        }
        // Records never share cells. In a damaged journal, all could have the same long payload.
        let mut spare_bytes = 2 * size_of_val(journal.used_cells().unwrap_or_default());
        tickets.retain(|&ticket| {
            !self.take(journal, ticket, cpu, &mut spare_bytes) && journal.tickets(ticket, hand).is_some()
        });
        tickets.drain(..tickets.len().saturating_sub(MAX_UNFINISHED));
        (self.next_ticket, self.unfinished) = (hand, tickets);
        true
    }

    /// Reads one record. Returns false if its writer has not finished, so that it must be tried again.
    fn take(&mut self, journal: Journal, ticket: u64, cpu: &str, spare_bytes: &mut usize) -> bool {
        let record = match journal.read(ticket) {
            Found::Record(record) => record,
            other => return other == Found::Nothing,
        };
        let (mut bytes, pid) = (Vec::new(), record.pid);
        let read =
            (*spare_bytes > 0).then(|| journal.payload(ticket, |piece| bytes.extend_from_slice(piece)));
        *spare_bytes = spare_bytes.saturating_sub(bytes.len());
        if read.flatten().is_none() {
            self.has_missed_some = true;
            return true;
        }
        self.latest = self.latest.max(if record.died == LIVE { record.born } else { record.died });
        match record.kind {
            Kind::Code => {
                self.history.add(pid, record.addresses, record.born..record.died, text::decode(&bytes).into())
            }
            Kind::ProcessEnd => self.history.end(pid..=pid, record.died),
            Kind::StackMaps => {
                let (ticks, address) = (record.born, record.addresses.start);
                let cpu = cpu.into();
                self.sections.push(StackMaps { ticks, pid, address, cpu, bytes, names: Vec::new() });
            }
        }
        true
    }
}
