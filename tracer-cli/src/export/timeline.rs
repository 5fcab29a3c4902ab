//! What the formats with a row for each thread share.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::select::Query;
use crate::trace::{Note, Probed, Thread, Value, Wait, Waiting};

/// Made-up thread ids start here, above every id that Linux gives out.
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

/// Names each process after its main thread since the last `exec`, or else after its first thread.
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

/// The name of an instant event, and its argument if it has one.
pub type Instant<'a> = (&'a str, Option<(&'static str, u64)>);

/// `None` for a note that goes into [`SliceArguments`].
pub fn instant(note: &Note) -> Option<Instant<'_>> {
    Some(match note {
        Note::Mark { name, value } => (name, Some(("value", *value))),
        Note::Waited { ns } => ("[waited for the collector]", Some(("ns", *ns))),
        Note::Lost { events } => ("[events lost]", Some(("events", *events))),
        Note::Paused => ("[paused]", None),
        Note::StrayExit => ("[return without a call]", None),
        Note::OffCpu { .. }
        | Note::Arguments(_)
        | Note::Outputs(_)
        | Note::Result(_)
        | Note::Hit(_)
        | Note::Sample(_)
        | Note::Link(_) => {
            return None;
        }
    })
}

/// The name of the slice that a wait is drawn as, under the call that it was in.
pub fn wait_label(why: Wait) -> &'static str {
    match why {
        Wait::Blocked => "[blocked]",
        Wait::Preempted => "[preempted]",
    }
}

/// What goes with the end of a slice: its call's arguments, result and waiting. Most calls have none.
#[derive(Default)]
pub struct SliceArguments {
    /// The open calls that have any, each with the depth of the stack when it is the innermost.
    open: Vec<(usize, Probed, Waiting)>,
    innermost: usize,
}

impl SliceArguments {
    fn of(&mut self, frames: usize) -> &mut (usize, Probed, Waiting) {
        if self.open.last().is_none_or(|&(last, ..)| last != frames) {
            self.open.push((frames, Probed::default(), Waiting::default()));
        }
        self.innermost = frames;
        let last = self.open.len() - 1;
        &mut self.open[last]
    }

    pub fn add(&mut self, frames: usize, note: Note) {
        if matches!(note, Note::Link(_)) {
            return;
        }
        let (_, probed, waiting) = self.of(frames);
        if let Some(Note::OffCpu { ns, why }) = probed.take(note) {
            *waiting = waiting.plus(Waiting::of(why, ns));
        }
    }

    #[inline(always)]
    pub fn has(&self, frames: usize) -> bool {
        self.innermost == frames
    }

    /// Removes what the innermost call has gathered, as it ends. `frames` is the depth of the stack.
    pub fn take(&mut self, frames: usize) -> (Probed, Waiting) {
        let Some((_, probed, waiting)) = self.open.pop_if(|(last, ..)| *last == frames) else {
            return Default::default();
        };
        let (_, _, of_caller) = self.of(frames - 1);
        *of_caller = of_caller.plus(waiting);
        (probed, waiting)
    }

    /// The same, as a slice's arguments. The names of the tracer's own are none that a parameter can have.
    pub fn take_labelled(&mut self, frames: usize) -> Vec<(String, Value)> {
        let (probed, waiting) = self.take(frames);
        let waits = [("blocked ns", waiting.blocked_ns), ("preempted ns", waiting.preempted_ns)];
        let waits =
            waits.into_iter().filter(|&(_, ns)| ns > 0).map(|(name, ns)| (name.into(), Value::Unsigned(ns)));
        probed.named_values().map(|(name, value)| (name.into(), value.clone())).chain(waits).collect()
    }
}

/// A buffer for sinks, which cannot fail. It keeps the first error until the end of the thread.
pub struct OutputBuffer<'a> {
    pub bytes: Vec<u8>,
    out: &'a mut dyn Write,
    result: io::Result<()>,
}

impl<'a> OutputBuffer<'a> {
    pub fn new(out: &'a mut dyn Write) -> OutputBuffer<'a> {
        OutputBuffer { bytes: Vec::new(), out, result: Ok(()) }
    }

    #[inline(always)]
    pub fn write_if_full(&mut self) {
        if self.bytes.len() >= BUFFER_BYTES {
            self.write_out();
        }
    }

    fn write_out(&mut self) {
        if self.result.is_ok() {
            self.result = self.out.write_all(&self.bytes);
        }
        self.bytes.clear();
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.write_out();
        std::mem::replace(&mut self.result, Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Encoder, Ending, Frame, Record, Sink, ThreadInfo, Trace};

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
