//! Open calls and crashes as text, for `stack` and for `record` when a program has died.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::words::{describe_note, ending_word};
use super::{FAINT, HEADING, NAME, NOTICE, indent, say};
use crate::analysis::stack::{self, Moment, RecentEvent};
use crate::select::Query;
use crate::text::{self, count, duration, moment, printable};
use crate::trace::{Crash, Frame, Function, NameStyle, Names, Outcome, TableNames, Thread, Trace};

/// The threads that a fatal signal may have struck.
pub fn print_fault(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    const CANDIDATES: usize = 3;
    let (query, names) = (Query::all(trace), Names::new(trace, NameStyle::Short));
    let printer = Printer { trace, names: TableNames::new(&names) };
    let moment_of = |thread| (thread, stack::moment_or_fault(&query, thread, 10));
    let mut explained = false;
    for crash in trace.crashes.iter().take(CANDIDATES) {
        explained |= Some(crash.pid) == trace.status.pid;
        say(format!("process {} got {}", crash.pid, text::signal(crash.signal)));
        printer.crash(out, crash)?;
        let thread =
            query.threads.iter().rfind(|thread| (thread.info.pid, thread.info.tid) == (crash.pid, crash.tid));
        thread
            .map(|&thread| moment_of(thread))
            .map_or(Ok(()), |(thread, moment)| printer.thread(out, thread, &moment))?;
    }
    let Some(Outcome::Killed { signal, main_thread }) = trace.status.outcome.filter(|_| !explained) else {
        return Ok(());
    };
    say(format!("the program was killed by {}", text::signal(signal)));
    let mut seen = rustc_hash::FxHashSet::default();
    // After an exec, a thread id stands for its latest program.
    let threads = query
        .threads
        .iter()
        .rev()
        .filter(|thread| Some(thread.info.pid) == trace.status.pid && seen.insert(thread.info.tid));
    let mut moments: Vec<_> =
        threads.map(|&thread| moment_of(thread)).filter(|(_, moment)| !moment.open.is_empty()).collect();
    moments.retain(|(thread, _)| {
        main_thread.is_none_or(|is_main| is_main == (thread.info.tid == thread.info.pid))
    });
    moments.sort_by_key(|(_, moment)| Reverse(moment.last_active));
    if moments.len() > 1 {
        let which = match moments.len() {
            all @ ..=CANDIDATES => format!("these {all} threads were in traced calls"),
            all => format!("of {all} threads, these {CANDIDATES} were active last"),
        };
        say(format!("which thread got it is not known (--crash-trace would tell); {which}"));
    }
    moments.iter().take(CANDIDATES).try_for_each(|(thread, moment)| printer.thread(out, thread, moment))
}

pub struct Printer<'a> {
    pub trace: &'a Trace,
    pub names: TableNames<'a>,
}

fn source(function: &Function) -> String {
    match (&function.file, function.line) {
        (Some(file), Some(line)) => format!("  {FAINT}{}:{line}{FAINT:#}", printable(file)),
        _ => String::new(),
    }
}

/// How long a call has been open, with `>` if that is a lower bound.
pub fn age(call: &Frame, now: u64) -> String {
    format!("{}{}", if call.older { ">" } else { "" }, duration(call.age(now)))
}

impl Printer<'_> {
    pub fn thread(&self, out: &mut dyn Write, thread: &Thread, at: &Moment) -> io::Result<()> {
        writeln!(out, "{HEADING}{}{HEADING:#} at {}", thread.info.describe(), moment(at.time))?;
        self.open_calls(out, at)?;
        self.last_calls(out, at)?;
        writeln!(out)
    }

    pub fn open_calls(&self, out: &mut dyn Write, at: &Moment) -> io::Result<()> {
        if !at.handler.is_empty() {
            writeln!(out, "  {NOTICE}as it was when it entered a handler for faults{NOTICE:#}")?;
        }
        let frames: Vec<_> = at.open.iter().rev().copied().collect();
        match (frames.is_empty(), at.paused) {
            (true, true) => writeln!(out, "  paused, so its calls are not known")?,
            (true, false) => writeln!(out, "  no open calls")?,
            (false, _) => writeln!(out, "  {:>6} {:>12}", "", "OPEN FOR")?,
        }
        let mut number = 0;
        for (cycle, turns) in stack::fold_recursion(&frames) {
            for (number, frame) in frames.iter().enumerate().skip(number).take(cycle) {
                let age = age(frame, at.time);
                let (name, function) =
                    (self.names.get(frame.function), &self.trace.functions[frame.function as usize]);
                writeln!(
                    out,
                    "  {:>6} {age:>12}  {NAME}{name}{NAME:#}{}{}",
                    format!("#{number}"),
                    at.probed(frames.len() - 1 - number).arguments_text(),
                    source(function)
                )?;
            }
            if turns > 1 {
                let (what, oldest) = (
                    if cycle == 1 { "that call".into() } else { format!("those {cycle} calls") },
                    frames[number + cycle * turns - 1],
                );
                writeln!(
                    out,
                    "  {:>6} {:>12}  {NOTICE}{what} {} more times{NOTICE:#}",
                    "...",
                    duration(oldest.age(at.time)),
                    count(turns as u64 - 1)
                )?;
            }
            number += cycle * turns;
        }
        Ok(())
    }

    pub fn last_calls(&self, out: &mut dyn Write, at: &Moment) -> io::Result<()> {
        if !at.recent.is_empty() {
            writeln!(out, "  last calls:")?;
        }
        let least_depth = at.recent.iter().map(|recent| recent.depth).min().unwrap_or(0);
        for recent in &at.recent {
            let (time, text) = match &recent.what {
                RecentEvent::Note(note) => {
                    (String::new(), format!("{NOTICE}-- {}{NOTICE:#}", describe_note(note)))
                }
                RecentEvent::Call(frame, end) => {
                    let remark = end
                        .and_then(|(_, ending)| ending_word(ending))
                        .map(|word| format!(" ({word})"))
                        .unwrap_or_default();
                    let name = self.names.get(frame.function);
                    (
                        end.map_or_else(|| "open".into(), |(ns, _)| duration(ns)),
                        format!(
                            "{NAME}{name}{NAME:#}{}{}{remark}",
                            recent.probed.arguments_text(),
                            recent.probed.result_text()
                        ),
                    )
                }
            };
            writeln!(
                out,
                "  {FAINT}{:>14}{FAINT:#} {time:>10}  {}{text}",
                moment(recent.time),
                indent(recent.depth - least_depth)
            )?;
        }
        if let [handler, ..] = &at.handler[..] {
            let name = |frame: &Frame| self.names.get(frame.function);
            let inside = at.handler[1..].last().map(|last| format!(", and was last in {}", name(last)));
            writeln!(
                out,
                "  then {NAME}{}{NAME:#} ran{}; `stack --at=-1ns` shows its calls",
                name(handler),
                inside.unwrap_or_default()
            )?;
        }
        Ok(())
    }

    pub fn crash(&self, out: &mut dyn Write, crash: &Crash) -> io::Result<()> {
        let address = crash.address.map(|address| format!(" at address {address:#x}")).unwrap_or_default();
        let (signal, mut number) = (text::signal(crash.signal), 0u64);
        writeln!(
            out,
            "{HEADING}{signal}{address} in thread {} of process {}{HEADING:#} at {}",
            crash.tid,
            crash.pid,
            moment(crash.time)
        )?;
        // The functions so far in the machine's frame.
        let mut calls = 0;
        for (index, frame) in (0..).zip(&crash.frames) {
            let is_inlined = crash.is_inlined(index as usize);
            calls += 1;
            if crash.guessed_from == Some(index) {
                writeln!(
                    out,
                    "  {:>6}  {NOTICE}that code has no unwind table, so what follows is a guess{NOTICE:#}",
                    ""
                )?;
            }
            let name = Names::of_one(self.trace, &frame.at, self.names.whole().style());
            writeln!(
                out,
                "  {:>6}  {NAME}{}{NAME:#}{}{}",
                format!("#{number}"),
                printable(&name),
                source(&frame.at),
                if is_inlined { "  (inlined)" } else { "" }
            )?;
            if frame.repeats > 0 {
                let what = if calls == 1 { "that call".into() } else { format!("those {calls} calls") };
                writeln!(
                    out,
                    "  {:>6}  {NOTICE}{what} {} more times{NOTICE:#}",
                    "...",
                    count(frame.repeats.into())
                )?;
            }
            number += 1 + calls * u64::from(frame.repeats);
            if !is_inlined {
                calls = 0;
            }
        }
        if let Some(file) = self.trace.minidump_of(crash) {
            writeln!(out, "  its minidump is {}", text::quoted(file))?;
        }
        writeln!(out)
    }
}
