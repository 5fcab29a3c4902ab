use std::io::{self, Write};

use anyhow::Result;

use super::output::{self, FAINT, HEADING, NAME, NOTICE, indent};
use super::reading::Reading;
use crate::analysis::replay::{Folded, Line, Replay};
use crate::select::Query;
use crate::symbols::Names;
use crate::text::{count, counted, duration, moment, printable};
use crate::trace::{Ending, Frame, Note, Origin};

/// Show each thread's calls in order, indented, with their durations
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli replay --depth 3 | less
  tracer-cli replay --focus handle_request --min-duration 5ms

A run of identical calls is shown once, with its count and the time of all of them.")]
pub struct Arguments {
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.run(|query, names| {
            // A progress bar would get in the way of the lines.
            let query = Query { progress: &|_| {}, ..query.clone() };
            output::print(|out| {
                for thread in &query.threads {
                    let (mut written, mut heading) = (Ok(()), Some(thread.info.describe()));
                    let mut replay = Replay::new(|depth, line: Line| {
                        let heading = heading.take().map_or(Ok(()), |heading| {
                            writeln!(
                                out,
                                "{HEADING}{heading}\n{:>14} {:>10}  CALL{HEADING:#}",
                                "START", "DURATION"
                            )
                        });
                        written = std::mem::replace(&mut written, Ok(()))
                            .and(heading)
                            .and_then(|()| write_line(out, names, depth, line));
                    });
                    query.walk(thread, &mut replay);
                    replay.finish();
                    written?;
                }
                Ok(())
            })
        })
    }
}

pub fn describe_note(note: &Note) -> String {
    match note {
        Note::Mark { name, value } => format!("mark {} = {value}", printable(name)),
        Note::Waited { ns } => format!("waited {} for the collector", duration(*ns)),
        Note::Lost { events } => format!("{} lost", counted(*events, "event")),
        Note::Paused => "paused".into(),
        Note::StrayExit => "return from a call that was not seen".into(),
    }
}

pub fn ending_word(ending: Ending) -> Option<&'static str> {
    match ending {
        Ending::Returned => None,
        Ending::Unwound => Some("unwound"),
        Ending::Guessed => Some("unwound, time guessed"),
        Ending::Suspended => Some("suspended"),
        Ending::Cut => Some("goes on"),
        Ending::Unfinished => Some("unfinished"),
    }
}

fn origin_word(frame: &Frame) -> Option<&'static str> {
    match frame.origin {
        Origin::Called => None,
        Origin::Continued | Origin::Restored => Some("called earlier"),
        Origin::Resumed => Some("resumed"),
        Origin::Inherited => Some("inherited"),
    }
}

fn write_line(out: &mut dyn Write, names: &Names, depth: usize, line: Line) -> io::Result<()> {
    let name = |frame: &Frame| format!("{NAME}{}{NAME:#}", printable(&names[frame.function]));
    let (first, calls, text): (Option<&Frame>, Option<&Folded>, _) = match line {
        Line::Note(time, note) => {
            return writeln!(
                out,
                "{FAINT}{:>14}{FAINT:#} {:10}  {}{NOTICE}-- {}{NOTICE:#}",
                moment(time),
                "",
                indent(depth),
                describe_note(note)
            );
        }
        Line::Leaf(calls) => (Some(&calls.frame), Some(calls), name(&calls.frame)),
        Line::Open(frame, calls) => (Some(frame), calls, name(frame) + " {"),
        Line::Close(frame, calls @ Some(_)) => (None, calls, format!("}} {}", name(frame))),
        Line::Close(_, None) => (None, None, "}".into()),
    };
    let start = first.map(|frame| moment(frame.start)).unwrap_or_default();
    let time = calls.map(|calls| duration(calls.total_ns)).unwrap_or_default();
    write!(out, "{FAINT}{start:>14}{FAINT:#} {time:>10}  {}{text}", indent(depth))?;
    if let Some(calls) = calls.filter(|calls| calls.repeats > 1) {
        write!(out, " {HEADING}x{}{HEADING:#}", count(calls.repeats))?;
    }
    let remarks =
        first.and_then(origin_word).into_iter().chain(calls.and_then(|calls| ending_word(calls.ending)));
    remarks.into_iter().try_for_each(|remark| write!(out, " {NOTICE}({remark}){NOTICE:#}"))?;
    writeln!(out)
}
