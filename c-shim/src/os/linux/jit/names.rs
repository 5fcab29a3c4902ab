//! The names of the generated code that is live.

use core::ops::Range;

use tracer_rt::jit::MAX_NAME_BYTES;
use tracer_rt::jit::journal::Kind;
use tracer_rt::jit::ranges::Entry;
use tracer_rt::region::Trouble;

use super::Function;
use super::memory::{Table, table};
use super::publish::{Publisher, UNPUBLISHED};

/// The fields are a receipt from the journal.
pub struct Names(Table<2>);

impl Names {
    pub const EMPTY: Names = Names(table());

    pub fn at(&self, address: u64) -> Option<Function<'_>> {
        let Entry { addresses, fields, text } = self.0.at(address)?;
        Some(Function { addresses, name: text, is_published: fields != UNPUBLISHED })
    }

    /// Whatever it overlaps must have been freed: some engines never say so.
    pub fn add(&mut self, addresses: Range<u64>, name: &[u8], publisher: &Publisher) {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        match self.0.first_in(&addresses) {
            _ if addresses.is_empty() => return,
            Some(old) if old.addresses == addresses && old.text == name => return,
            Some(_) => self.remove(&addresses, publisher),
            None => {}
        }
        let receipt = publisher.begin(Kind::Code, addresses.clone(), name);
        if !self.0.insert(Entry { addresses: addresses.clone(), fields: receipt, text: name }) {
            publisher.end(receipt, addresses, Some(name));
            publisher.report(Trouble::JournalFull);
        }
    }

    pub fn remove(&mut self, addresses: &Range<u64>, publisher: &Publisher) {
        while let Some(old) = self.0.first_in(addresses) {
            publisher.end(old.fields, old.addresses.clone(), Some(old.text));
            let Range { start, end } = old.addresses;
            self.0.remove(start);
            if end >= addresses.end {
                break;
            }
        }
    }

    /// In a fork child, whose receipts are its parent's.
    pub fn publish_again(&mut self, publisher: &Publisher) {
        let mut address = 0;
        while let Some(Entry { addresses, text, .. }) = self.0.at_or_after(address) {
            address = addresses.end;
            let receipt = publisher.begin(Kind::Code, addresses.clone(), text);
            self.0.set_fields(addresses.start, receipt);
        }
    }
}
