mod json;

use std::cell::OnceCell;
use std::io::{self, Write};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::output::words::{describe_note, describe_release, ending_word, origin_word};
use super::output::{self, FAINT, HEADING, NAME, NOTICE, indent};
use super::reading::Reading;
use crate::analysis::links::Links;
use crate::analysis::replay::{Folded, Line, Replay};
use crate::select::Query;
use crate::text::{count, duration, moment};
use crate::trace::caveats;
use crate::trace::{Frame, Link, Note, Probed, TableNames, Thread, Trace};

/// Show each thread's calls in order, indented, with their durations
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli replay --depth 3 | less
  tracer-cli replay --focus handle_request --min-duration 5ms

A run of identical calls is shown once, with its count and the time of all of them.")]
pub struct Arguments {
    /// Print one JSON object, with each call as it ends
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.run(|query, names| {
            caveats::why_no_calls(query.trace).into_iter().for_each(output::say);
            // A progress bar would get in the way of the lines.
            let query = Query { progress: &|_| {}, ..query.clone() };
            let is_whole = query.is_unfiltered();
            if self.json {
                return output::write_file("-".as_ref(), |out| Ok(json::write(&query, names, out)?));
            }
            let mut printer = Printer {
                names: TableNames::new(names),
                prepared: is_whole.then_some(0),
                split: query.trace.has_waiting(),
                trace: query.trace,
                lock_names: OnceCell::new(),
            };
            output::print(|out| {
                Ok(query.threads.iter().try_for_each(|thread| printer.write_thread(&query, thread, out))?)
            })
        })
    }
}

struct Printer<'a> {
    names: TableNames<'a>,
    /// See [`TableNames::prepare_ahead`]. `None` if selectors leave out functions.
    prepared: Option<usize>,
    /// Whether durations come with their parts on and off the CPU.
    split: bool,
    trace: &'a Trace,
    lock_names: OnceCell<LockNames>,
}

/// By process and address. `None` where several locks have had that address.
type LockNames = FxHashMap<(u32, u64), Option<String>>;

/// A release has only its lock's address, and the waits for that lock have its name.
fn lock_names(trace: &Trace) -> LockNames {
    let mut names = LockNames::default();
    for (pid, lock) in Links::read(trace).locks {
        let name = lock.describe();
        names
            .entry((pid, lock.address))
            .or_insert_with(|| Some(name.clone()))
            .take_if(|known| *known != name);
    }
    names
}

impl Printer<'_> {
    fn write_thread(&mut self, query: &Query, thread: &Thread, out: &mut dyn Write) -> io::Result<()> {
        let (mut written, mut has_heading) = (Ok(()), false);
        let mut replay = Replay::new(|depth, line: Line| {
            if !std::mem::replace(&mut has_heading, true) {
                let times = time_columns(["DURATION", "RUNNING", "BLOCKED", "PREEMPTED"], self.split);
                written = writeln!(
                    out,
                    "{HEADING}{}\n{:>14} {times}  CALL{HEADING:#}",
                    thread.info.describe(),
                    "START"
                );
            }
            if written.is_ok() {
                written = self.write_line(thread, depth, line, out);
            }
        });
        query.walk(thread, &mut replay);
        replay.finish();
        written
    }

    fn write_line(
        &mut self,
        thread: &Thread,
        depth: usize,
        line: Line,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (names, split) = (&self.names, self.split);
        if let Some(prepared) = &mut self.prepared
            && let Line::Leaf(Folded { frame, .. }) | Line::Open(frame, ..) = line
        {
            names.prepare_ahead(frame.function, prepared);
        }
        let name = |frame: &Frame| format!("{NAME}{}{NAME:#}", names.get(frame.function));
        let called = |frame, probed: Option<&Probed>| {
            name(frame) + &probed.map(Probed::arguments_text).unwrap_or_default()
        };
        let result = |calls: Option<&Folded>| {
            calls.and_then(|calls| calls.probed.as_deref()).map(Probed::result_text).unwrap_or_default()
        };
        let (first, calls, text): (Option<&Frame>, Option<&Folded>, _) = match line {
            Line::Note(time, note) => {
                let (time, blank) = (moment(time), times(None, split));
                let text = self.describe_release(thread, note).unwrap_or_else(|| describe_note(note));
                return writeln!(
                    out,
                    "{FAINT}{time:>14}{FAINT:#} {blank}  {}{NOTICE}-- {text}{NOTICE:#}",
                    indent(depth)
                );
            }
            Line::Leaf(calls) => (
                Some(&calls.frame),
                Some(calls),
                called(&calls.frame, calls.probed.as_deref()) + &result(Some(calls)),
            ),
            Line::Open(frame, probed, calls) => {
                (Some(frame), calls, called(frame, probed) + &result(calls) + " {")
            }
            Line::Close(frame, calls @ Some(_)) => {
                (None, calls, format!("}} {}{}", name(frame), result(calls)))
            }
            Line::Close(_, None) => (None, None, "}".into()),
        };
        let start = first.map(|frame| moment(frame.start)).unwrap_or_default();
        let time = times(calls.filter(|calls| !calls.probed.as_ref().is_some_and(|it| it.is_hit)), split);
        write!(out, "{FAINT}{start:>14}{FAINT:#} {time}  {}{text}", indent(depth))?;
        if let Some(calls) = calls.filter(|calls| calls.repeats > 1) {
            write!(out, " {HEADING}x{}{HEADING:#}", count(calls.repeats))?;
        }
        let remarks =
            first.and_then(origin_word).into_iter().chain(calls.and_then(|calls| ending_word(calls.ending)));
        remarks.into_iter().try_for_each(|remark| write!(out, " {NOTICE}({remark}){NOTICE:#}"))?;
        writeln!(out)
    }

    fn describe_release(&self, thread: &Thread, note: &Note) -> Option<String> {
        let Note::Link(Link::Release { address, .. }) = note else { return None };
        let names = self.lock_names.get_or_init(|| lock_names(self.trace));
        Some(describe_release(names.get(&(thread.info.pid, *address))?.as_ref()?))
    }
}

/// The duration, and its parts if they are known.
fn time_columns(cells: [impl std::fmt::Display; 4], split: bool) -> String {
    let [all, running, blocked, preempted] = cells;
    match split {
        true => format!("{all:>10} {running:>10} {blocked:>10} {preempted:>10}"),
        false => format!("{all:>10}"),
    }
}

fn times(calls: Option<&Folded>, split: bool) -> String {
    let Some(&Folded { total_ns, waiting, .. }) = calls else { return time_columns([""; 4], split) };
    let part = |ns| if split && ns > 0 { duration(ns) } else { String::new() };
    let running = part(total_ns.saturating_sub(waiting.ns()));
    time_columns([duration(total_ns), running, part(waiting.blocked_ns), part(waiting.preempted_ns)], split)
}
