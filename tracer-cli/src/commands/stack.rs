mod json;
mod process;
mod text;

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::output::stacks::Printer;
use super::output::words::describe_outcome;
use super::output::{self, FAINT};
use super::reading::{Reading, Time};
use crate::analysis::stack::{self, Moment, RecentEvent};
use crate::select::Query;
use crate::text::{counted, moment};
use crate::trace::caveats;
use crate::trace::{Crash, Function, Names, Note, Place, TableNames, Thread};

const TARGET_HELP: &str = "A process id, a trace, or a folder of CTF [default: tracer.data]";

/// Show each thread's stack and what it waits for, in a process or a trace
#[derive(clap::Args)]
#[command(mut_arg("trace", |it| it.value_name("TRACE|PID").help(TARGET_HELP)), after_help = "Examples:
  tracer-cli stack 1234                    # any running process: waits, lock holders and deadlocks
  tracer-cli stack                         # the trace in tracer.data, as after a crash
  tracer-cli stack --at 1.25s --last 50 --thread 'worker*'

With a process id, lines are those that each frame has reached, and a thread may be stopped for a moment.
With a trace, they are where each function begins, and nothing is stopped.")]
pub struct Arguments {
    /// Show the stacks at this time: 1.5s, or -2s from the end [default: the last]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "to")]
    at: Option<Time>,
    /// How many of each thread's last calls to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    last: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let path = self.reading.path();
        match path.to_str().and_then(|text| text.parse().ok()).filter(|_| !path.is_dir()) {
            Some(pid) => self.show_process(pid),
            None => self.show_trace(),
        }
    }

    fn show_trace(&self) -> Result<()> {
        self.reading.run(|query, names| {
            caveats::why_no_calls(query.trace).into_iter().for_each(output::say);
            let (trace, span) = (query.trace, query.trace.span());
            let to = self.at.map_or(query.to, |time| time.in_trace(trace));
            ensure!(to >= span.start, "the trace only starts at {}; give a later --at", moment(span.start));
            let query = Query { to, progress: &|_| {}, ..query.clone() };
            let threads = query.threads.iter().filter(|thread| thread.start() <= to);
            let mut moments: Vec<_> =
                threads.map(|&thread| (thread, stack::moment_or_fault(&query, thread, self.last))).collect();
            let crashes: Vec<_> = trace.crashes.iter().filter(|crash| crash.time <= to).collect();
            let printer = Printer { trace, names: TableNames::new(names) };
            if self.json {
                let threads: Vec<_> =
                    moments.iter().map(|(thread, moment)| thread_json(&printer, thread, moment)).collect();
                let crashes: Vec<_> = crashes.iter().map(|crash| crash_json(&printer, crash)).collect();
                let object = json!({ "threads": threads, "crashes": crashes });
                return output::json::print(&output::json::with_caveats(object, &query, names));
            }
            // Threads that are in no call would bury the others, but they are all that a clean run has.
            let all = moments.len();
            let is_busy =
                |moment: &Moment| !moment.open.is_empty() || moment.paused || !moment.handler.is_empty();
            if moments.iter().any(|(_, moment)| is_busy(moment)) {
                moments.retain(|(_, moment)| is_busy(moment));
            }
            output::print(|out| {
                if let Some(outcome) = trace.status.outcome.filter(|_| to == u64::MAX) {
                    writeln!(out, "the program {}\n", describe_outcome(outcome))?;
                }
                crashes.iter().try_for_each(|crash| printer.crash(out, crash))?;
                moments.iter().try_for_each(|(thread, moment)| printer.thread(out, thread, moment))?;
                if moments.len() < all {
                    writeln!(
                        out,
                        "{FAINT}{} in no traced call{FAINT:#}",
                        counted((all - moments.len()) as u64, "more thread")
                    )?;
                }
                Ok(())
            })
        })
    }
}

fn thread_json(printer: &Printer, thread: &Thread, at: &Moment) -> Value {
    let frames = at.open.iter().enumerate().rev().map(|(index, frame)| {
        let Function { file, line, .. } = &printer.trace.functions[frame.function as usize];
        json!({
            "name": &printer.names.whole()[frame.function], "file": file, "line": line, "open_ns": frame.age(at.time),
            "is_lower_bound": frame.older, "values": at.probed(index).to_json(),
        })
    });
    let handler: Vec<_> =
        at.handler.iter().rev().map(|frame| &printer.names.whole()[frame.function]).collect();
    let calls = at.recent.iter().filter_map(|recent| match &recent.what {
        RecentEvent::Call(frame, end) => Some(json!({
            "name": &printer.names.whole()[frame.function], "depth": recent.depth, "start_ns": frame.start,
            "duration_ns": end.map(|(ns, _)| ns), "ending": end.map(|(_, ending)| ending.label()),
            "values": recent.probed.to_json(),
        })),
        RecentEvent::Note(_) => None,
    });
    let marks = at.recent.iter().filter_map(|recent| match &recent.what {
        RecentEvent::Note(Note::Mark { name, value }) => Some(output::json::mark(name, *value, recent.time)),
        _ => None,
    });
    json!({
        "pid": thread.info.pid, "tid": thread.info.tid, "name": thread.info.name, "time_ns": at.time, "paused": at.paused,
        "frames": frames.collect::<Vec<_>>(), "last_calls": calls.collect::<Vec<_>>(), "marks": marks.collect::<Vec<_>>(),
        "fault_handler": handler,
    })
}

fn crash_json(printer: &Printer, crash: &Crash) -> Value {
    let frames = (0..).zip(&crash.frames).map(|(index, frame)| {
        let guessed = crash.guessed_from.is_some_and(|first| index >= first);
        let name = Names::of_one(printer.trace, &frame.at, printer.names.whole().style());
        let module = printer.trace.module_of(&frame.at).map(|module| module.display_path());
        let offset = if let Place::Module { offset, .. } = frame.at.place { Some(offset) } else { None };
        json!({
            "name": name, "file": frame.at.file, "line": frame.at.line, "repeats": frame.repeats, "guessed": guessed,
            "inlined": crash.is_inlined(index as usize), "module": module, "offset": offset,
        })
    });
    json!({
        "pid": crash.pid, "tid": crash.tid, "signal": crash.signal, "time_ns": crash.time, "address": crash.address,
        "frames": frames.collect::<Vec<_>>(), "minidump": printer.trace.minidump_of(crash).map(Path::to_string_lossy),
    })
}
