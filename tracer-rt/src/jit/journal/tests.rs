extern crate std;

use std::collections::BTreeMap;
use std::format;
use std::string::String;
use std::sync::atomic::AtomicBool;
use std::vec::Vec;

use super::*;

struct Storage {
    state: JournalState,
    cells: Vec<Cell>,
    usual_cells: u64,
    has_collector: bool,
    /// The one process that is gone.
    gone: u32,
}

impl Storage {
    fn new(cells: usize, usual_cells: u64) -> Storage {
        let cells = (0..cells).map(|_| Cell::default()).collect();
        Storage { state: JournalState::default(), cells, usual_cells, has_collector: false, gone: 99 }
    }

    fn journal(&self) -> Journal<'_> {
        Journal { state: &self.state, cells: Array::whole(&self.cells), usual_cells: self.usual_cells }
    }

    fn add(&self, pid: u32, number: u64, died: u64) -> Option<u64> {
        let addresses = number..number + 1;
        let record = Record { kind: Kind::Code, pid, foreign: false, addresses, born: number, died };
        self.journal().append(&record, name(number).as_bytes(), self)
    }

    /// The number and end of a record, whose name is checked.
    fn get(&self, ticket: u64) -> Option<(u64, u64)> {
        let (Found::Record(record), mut bytes) = (self.journal().read(ticket), Vec::<u8>::new()) else {
            return None;
        };
        self.journal().payload(ticket, |piece| bytes.extend(piece)).filter(|()| record.kind == Kind::Code)?;
        assert_eq!(bytes, name(record.born).as_bytes());
        Some((record.born, record.died))
    }

    fn all(&self) -> BTreeMap<u64, u64> {
        self.journal().heads().filter_map(|ticket| self.get(ticket)).collect()
    }
}

impl Writer for Storage {
    fn reserve(&self, _: &[Cell]) -> bool {
        true
    }

    fn let_collector_catch_up(&self) {
        while self.has_collector && self.journal().is_far_behind(self.state.collected.load(Relaxed)) {
            std::thread::yield_now();
        }
    }

    fn check_on(&self, pid: u32) {
        if pid == self.gone {
            self.journal().end_process(pid, LIVE - 1, self);
        }
    }
}

/// From one cell to four.
fn name(number: u64) -> String {
    format!("{number}-").repeat(number as usize % 50)
}

#[test]
fn live_records_outlast_any_number_of_others() {
    let storage = Storage::new(8192, 1024);
    (0..100).for_each(|number| _ = storage.add(1, number, LIVE).unwrap());
    for number in 100..20_000 {
        storage.journal().end(storage.add(1, number, LIVE).unwrap(), number + 1);
    }
    let all = storage.all();
    assert!((0..100).all(|number| all[&number] == LIVE));
    assert!((19_900..20_000).all(|number| all[&number] == number + 1));
    assert!(storage.journal().has_wrapped() && !all.contains_key(&10_000));
    assert_eq!(storage.journal().extent(), 1024);
}

#[test]
fn the_circle_grows_for_live_records_and_then_refuses() {
    let storage = Storage::new(4096, 512);
    let tickets: Vec<_> = (0..).map_while(|number| storage.add(1, number, LIVE)).collect();
    assert!((3068..=3072).contains(&storage.state.held.load(Relaxed)));
    assert_eq!(storage.all().len(), tickets.len());
    tickets.iter().for_each(|&ticket| _ = storage.journal().end(ticket, 1));
    assert_eq!(storage.state.held.load(Relaxed), 0);
}

#[test]
fn a_process_that_is_gone_makes_room() {
    let storage = Storage::new(1024, 1024);
    let left = (0..).map_while(|number| storage.add(98, number, LIVE)).count() as u64;
    let storage = Storage { gone: 98, ..storage };
    let added = (1000..1200).filter_map(|number| storage.add(1, number, LIVE)).count();
    assert!(added > 100, "{added}");
    assert!(storage.all().range(..left).all(|(_, &died)| died != LIVE));
}

#[test]
fn a_collector_sees_every_record_of_racing_writers() {
    let (storage, done) =
        (&Storage { has_collector: true, ..Storage::new(4096, 1024) }, AtomicBool::new(false));
    let (journal, mut seen, mut waiting) = (storage.journal(), BTreeMap::new(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::scope(|scope| {
                for first in [0, 10_000, 20_000] {
                    scope.spawn(move || {
                        (first..first + 10_000).for_each(|it| _ = storage.add(1, it, it).unwrap())
                    });
                }
            });
            done.store(true, SeqCst);
        });
        loop {
            let (last, from, to) = (done.load(SeqCst), storage.state.collected.load(Relaxed), journal.hand());
            waiting.extend(journal.tickets(from, to).unwrap().into_iter().flatten());
            waiting.retain(|&ticket| {
                let not_yet = journal.read(ticket) == Found::NotYet;
                seen.extend(storage.get(ticket));
                not_yet
            });
            storage.state.collected.store(to, Relaxed);
            if last {
                break;
            }
            std::thread::yield_now();
        }
    });
    assert_eq!(seen.len(), 30_000);
}
