//! The threads of a running process as text: deadlocks first, and then each stack once.

use std::collections::HashMap;
use std::io::{self, Write};

use super::process::{Shown, Traced};
use crate::analysis::stack::fold_recursion_by;
use crate::commands::output::stacks::age;
use crate::commands::output::{FAINT, HEADING, NAME, NOTICE};
use crate::live::{Descriptor, Frame, Lock, LockKind, Owner, Process, State, Thread, Wait};
use crate::text::{count, counted, duration, file_name, moment, printable};
use crate::trace::Probed;

/// Longer lists of threads, descriptors and children are cut. JSON has them whole.
const MAX_LISTED: usize = 8;

pub fn process(out: &mut dyn Write, process: &Process, shown: &[Shown]) -> io::Result<()> {
    process.deadlocks.iter().try_for_each(|cycle| deadlock(out, process, cycle))?;
    for group in groups(process, shown) {
        heading(out, process, &group)?;
        stack(out, group[0])?;
        writeln!(out)?;
    }
    let threads = counted(process.threads.len() as u64, "thread");
    let stops = match process.pauses.iter().max() {
        Some(longest) => {
            format!(
                "{} stopped, for at most {}",
                count(process.pauses.len() as u64),
                duration(longest.as_nanos() as u64)
            )
        }
        None => "none had to be stopped".into(),
    };
    writeln!(out, "{FAINT}process {} has {threads}; {stops}{FAINT:#}", process.pid)
}

fn deadlock(out: &mut dyn Write, process: &Process, cycle: &[u32]) -> io::Result<()> {
    let waits = || cycle.iter().filter_map(|&tid| Some((tid, process.thread(tid)?.wait.as_ref()?)));
    let until = if waits().any(|(_, wait)| wait.has_timeout()) { ", until a timeout ends it" } else { "" };
    let style = NOTICE.bold();
    writeln!(out, "{style}deadlock of {}{until}:{style:#}", counted(cycle.len() as u64, "thread"))?;
    for (tid, wait) in waits() {
        writeln!(out, "  {} {}", thread_name(process, tid), describe_wait(process, wait))?;
    }
    writeln!(out)
}

/// Threads with the same stack and wait, of which the trace has nothing more to say. Those of deadlocks come first, and
/// then those that others wait for.
fn groups<'a>(process: &Process, shown: &'a [Shown<'a>]) -> Vec<Vec<&'a Shown<'a>>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    let mut ranks: HashMap<_, _> =
        process.threads.iter().filter_map(|thread| Some((thread.wait.as_ref()?.blocker()?, 1))).collect();
    ranks.extend(process.deadlocks.iter().flatten().map(|&tid| (tid, 0)));
    for member in shown {
        let Thread { info, state, wait, frames, ends_early, .. } = member.thread;
        let alone = (member.traced.is_some() || ranks.contains_key(&info.tid)).then_some(info.tid);
        let place = *places.entry((alone, state, wait, frames, ends_early)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(member);
    }
    groups.sort_by_key(|group| ranks.get(&group[0].thread.info.tid).copied().unwrap_or(2));
    groups
}

fn heading(out: &mut dyn Write, process: &Process, group: &[&Shown]) -> io::Result<()> {
    let Shown { thread, traced } = group[0];
    let state = match thread.state {
        State::Uninterruptible => "in an uninterruptible sleep",
        state => state.label(),
    };
    if group.len() > 1 {
        let members =
            group.iter().map(|it| format!("{} ({})", it.thread.info.tid, printable(&it.thread.info.name)));
        writeln!(
            out,
            "{HEADING}{}{HEADING:#}, {state}: {}",
            counted(group.len() as u64, "thread"),
            list(members)
        )?;
    } else {
        let time =
            traced.as_ref().map(|traced| format!(" at {}", moment(traced.moment.time))).unwrap_or_default();
        writeln!(out, "{HEADING}{}{HEADING:#}{time}, {state}", thread.info.describe())?;
    }
    match &thread.wait {
        Some(wait) => writeln!(out, "  {NOTICE}{}{NOTICE:#}", describe_wait(process, wait)),
        None => Ok(()),
    }
}

fn stack(out: &mut dyn Write, Shown { thread, traced }: &Shown) -> io::Result<()> {
    let (frames, with_ages) = (&thread.frames, traced.as_ref().filter(|traced| !traced.calls.is_empty()));
    let age_column = |index: usize| match with_ages {
        Some(Traced { calls, moment, .. }) => {
            format!(
                " {:>12}",
                calls.get(&index).map(|&call| age(&moment.open[call], moment.time)).unwrap_or_default()
            )
        }
        None => String::new(),
    };
    if with_ages.is_some() {
        writeln!(out, "  {:>6} {:>12}", "", "OPEN FOR")?;
    }
    let (first_guess, mut start) = (frames.iter().position(|frame| frame.is_guess), 0);
    for (cycle, turns) in fold_recursion_by(frames, Frame::eq) {
        for (index, frame) in frames.iter().enumerate().skip(start).take(cycle) {
            if first_guess == Some(index) {
                writeln!(
                    out,
                    "  {:>6}  {NOTICE}what follows is a guess from the stack's contents{NOTICE:#}",
                    ""
                )?;
            }
            let probed = with_ages.and_then(|traced| Some(traced.moment.probed(*traced.calls.get(&index)?)));
            let described = describe_frame(frame, &probed.map(Probed::arguments_text).unwrap_or_default());
            writeln!(out, "  {:>6}{}  {described}", format!("#{index}"), age_column(index))?;
        }
        start += cycle * turns;
        if turns > 1 {
            let what = if cycle == 1 { "that call".into() } else { format!("those {cycle} calls") };
            let (oldest, more) = (age_column(start - 1), count(turns as u64 - 1));
            writeln!(out, "  {:>6}{oldest}  {NOTICE}{what} {more} more times{NOTICE:#}", "...")?;
        }
    }
    if let Some(why) = &thread.ends_early {
        writeln!(out, "  {:>6}  {NOTICE}the stack ends early: {why}{NOTICE:#}", "")?;
    }
    let Some(Traced { printer, moment, is_joined, .. }) = traced else { return Ok(()) };
    if !is_joined {
        writeln!(out, "  traced calls:")?;
        printer.open_calls(out, moment)?;
    }
    printer.last_calls(out, moment)
}

fn describe_frame(frame: &Frame, arguments: &str) -> String {
    let place = match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (_, _, Some((module, offset))) if frame.symbol.is_some() => {
            format!("{}+{offset:#x}", file_name(module))
        }
        _ => String::new(),
    };
    let place = if place.is_empty() { place } else { format!("  {FAINT}{}{FAINT:#}", printable(&place)) };
    format!(
        "{NAME}{}{NAME:#}{arguments}{place}{}",
        printable(&frame.name),
        if frame.is_inlined { "  (inlined)" } else { "" }
    )
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    crate::text::list(items, MAX_LISTED)
}

fn thread_name(process: &Process, tid: u32) -> String {
    match process.thread(tid) {
        Some(thread) => format!("thread {tid} ({})", printable(&thread.info.name)),
        None => format!("thread {tid}"),
    }
}

fn describe_wait(process: &Process, wait: &Wait) -> String {
    let text = match wait {
        Wait::Lock { lock, .. } => format!("waits for {}", describe_lock(process, lock)),
        Wait::Join { thread: Owner::Thread(tid), .. } => {
            format!("waits to join {}", thread_name(process, *tid))
        }
        Wait::Join { .. } => "waits to join a thread that is not known".into(),
        Wait::Descriptors { call, descriptors } if descriptors.is_empty() => {
            format!("waits in {call} on no descriptor")
        }
        Wait::Descriptors { call, descriptors } => {
            format!("waits in {call} on {}", list(descriptors.iter().map(describe_descriptor)))
        }
        Wait::FileLock { descriptor, holder } => {
            let holder = holder
                .map_or("whose holder is unknown".into(), |pid| format!("which process {pid} has locked"));
            format!("waits for a lock on {}, {holder}", describe_descriptor(descriptor))
        }
        Wait::Child { pids } => match pids[..] {
            [] => "waits for a child process".into(),
            [pid] => format!("waits for child process {pid}"),
            _ => format!("waits for any of the child processes {}", list(pids.iter().map(u32::to_string))),
        },
        Wait::Sleep => "waits for time to pass".into(),
        Wait::Signal => "waits for a signal".into(),
        Wait::SystemCall { number } => format!("waits in system call {number}"),
    };
    if wait.has_timeout() { format!("{text}, with a timeout") } else { text }
}

fn describe_lock(process: &Process, lock: &Lock) -> String {
    let (noun, can_be_held) = match lock.kind {
        LockKind::Mutex | LockKind::Rwlock | LockKind::Futex => (lock.kind.label(), true),
        LockKind::Semaphore | LockKind::Barrier => (lock.kind.label(), false),
        LockKind::Stdio => ("stdio lock", true),
        LockKind::Condition => ("condition variable", false),
        LockKind::Once => ("pthread_once", true),
    };
    let name =
        lock.symbol.as_deref().map_or_else(|| format!("{:#x}", lock.address), |it| printable(it).into());
    let owner = match lock.owner {
        Owner::Thread(tid) => format!(", held by {}", thread_name(process, tid)),
        Owner::OtherProcess { pid, tid } => format!(", held by thread {tid} of process {pid}"),
        Owner::Gone(tid) => format!(", held by thread {tid}, which has ended or was left behind by a fork"),
        Owner::Readers => ", held by readers, who are unknown".into(),
        Owner::Unknown if can_be_held => ", whose holder is unknown".into(),
        Owner::Unknown => String::new(),
    };
    format!("{noun} {name}{owner}")
}

fn describe_descriptor(descriptor: &Descriptor) -> String {
    format!("fd {} ({})", descriptor.number, printable(descriptor.target.as_deref().unwrap_or("closed")))
}
