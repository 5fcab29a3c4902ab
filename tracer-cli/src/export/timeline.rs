//! What the formats with a row for each thread share.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::select::Query;
use crate::trace::{Ending, Note, Origin, Thread};

/// Above every id that Linux gives out.
const FIRST_SPARE_TID: u32 = 1 << 23;
const BUFFER_BYTES: usize = 256 << 10;

/// A thread, under ids that no other has at the same time.
pub struct Row<'a> {
    pub thread: &'a Thread,
    pub pid: u32,
    pub tid: u32,
}

/// Viewers keep one stack for each pair of ids, but threads in different PID namespaces can share theirs.
pub fn rows<'a>(query: &Query<'a>) -> Vec<Row<'a>> {
    let mut busy_until = FxHashMap::default();
    let rows = query.threads.iter().zip(FIRST_SPARE_TID..).map(|(&thread, spare_tid)| {
        let (pid, tid) = (thread.info.pid, thread.info.tid);
        let until = busy_until.entry((pid, tid)).or_insert(0);
        if thread.start() < *until {
            return Row { thread, pid, tid: spare_tid };
        }
        *until = thread.end();
        Row { thread, pid, tid }
    });
    rows.collect()
}

/// By pid: the name of the main thread after its last `exec`, or else of the first thread.
pub fn process_names<'a>(query: &Query<'a>) -> BTreeMap<u32, &'a str> {
    let mut names = BTreeMap::new();
    for thread in &query.threads {
        names.entry(thread.info.pid).or_insert(thread.info.name.as_str());
    }
    for info in query.trace.threads.values().map(|thread| &thread.info).filter(|info| info.tid == info.pid) {
        names.entry(info.pid).and_modify(|name| *name = &info.name);
    }
    names
}

pub fn origin_label(origin: Origin) -> &'static str {
    match origin {
        Origin::Called => "called",
        Origin::Continued => "continued",
        Origin::Resumed => "resumed",
        Origin::Restored => "restored",
        Origin::Inherited => "inherited",
    }
}

pub fn ending_label(ending: Ending) -> &'static str {
    match ending {
        Ending::Returned => "returned",
        Ending::Unwound => "unwound",
        Ending::Guessed => "guessed",
        Ending::Suspended => "suspended",
        Ending::Cut => "cut",
        Ending::Unfinished => "unfinished",
    }
}

pub fn origin_labelled(label: &str) -> Option<Origin> {
    use Origin::*;
    [Called, Continued, Resumed, Restored, Inherited]
        .into_iter()
        .find(|&origin| origin_label(origin) == label)
}

pub fn ending_labelled(label: &str) -> Option<Ending> {
    use Ending::*;
    [Returned, Unwound, Guessed, Suspended, Cut, Unfinished].into_iter().find(|&it| ending_label(it) == label)
}

/// The name of an instant event, and its argument if it has one.
pub type Instant<'a> = (&'a str, Option<(&'static str, u64)>);

/// `None` for a note that timelines leave out.
pub fn instant(note: &Note) -> Option<Instant<'_>> {
    Some(match note {
        Note::Mark { name, value } => (name, Some(("value", *value))),
        Note::Waited { ns } => ("[waited for the collector]", Some(("ns", *ns))),
        Note::Lost { events } => ("[events lost]", Some(("events", *events))),
        Note::Paused => ("[paused]", None),
        Note::StrayExit => ("[return without a call]", None),
        Note::OffCpu { .. } | Note::Arguments(_) | Note::Result(_) | Note::Hit(_) => return None,
    })
}

/// A buffer for sinks, which cannot fail. It keeps the first error until the end of the thread.
pub struct Spool<'a> {
    pub bytes: Vec<u8>,
    out: &'a mut dyn Write,
    result: io::Result<()>,
}

impl<'a> Spool<'a> {
    pub fn new(out: &'a mut dyn Write) -> Spool<'a> {
        Spool { bytes: Vec::new(), out, result: Ok(()) }
    }

    #[inline(always)]
    pub fn spill_if_full(&mut self) {
        if self.bytes.len() >= BUFFER_BYTES {
            self.spill();
        }
    }

    fn spill(&mut self) {
        if self.result.is_ok() {
            self.result = self.out.write_all(&self.bytes);
        }
        self.bytes.clear();
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.spill();
        std::mem::replace(&mut self.result, Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Encoder, Frame, Record, Sink, ThreadInfo, Trace};

    #[test]
    fn only_threads_that_overlap_under_one_id_are_renumbered() {
        let mut trace = Trace::new();
        for (id, (start, end)) in (0..).zip([(0, 10), (5, 8), (10, 20)]) {
            let mut encoder = Encoder::new(id, 0);
            encoder.enter(Frame::called(0, start));
            encoder.exit(end, Ending::Returned);
            trace.add(Record::Thread(id, ThreadInfo { pid: 1, tid: 1, name: String::new() }), None);
            encoder.flush().into_iter().for_each(|block| trace.add(block, None));
        }
        let tids: Vec<_> = rows(&Query::all(&trace)).iter().map(|row| row.tid).collect();
        assert_eq!(tids, [1, FIRST_SPARE_TID + 1, 1]);
    }
}
