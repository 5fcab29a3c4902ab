//! Waits and their chains in words, for the terminal and the viewer.

use anstyle::Style;

use crate::analysis::links::chain::{Cause, Role, Step};
use crate::analysis::links::{Links, LockWait, Peer, WaitEnding};
use crate::text::{counted, duration, printable};
use crate::trace::{TableNames, WaitKind, WaitOutcome};

pub struct WaitText<'a> {
    pub links: &'a Links<'a>,
    pub names: &'a TableNames<'a>,
    /// The styles of what deserves notice, and of names.
    pub notice: Style,
    pub name: Style,
}

/// Such as `thread 12 (janitor)`, with its process unless that is `own_pid`.
pub fn peer(peer: Peer, own_pid: u32, links: &Links) -> String {
    let name =
        peer.thread.map_or(String::new(), |thread| format!(" ({})", printable(&links.info(thread).name)));
    let process =
        peer.pid.filter(|&pid| pid != own_pid).map_or(String::new(), |pid| format!(" of process {pid}"));
    format!("thread {}{name}{process}", peer.tid)
}

/// What can follow "the wait".
pub fn outcome_words(outcome: WaitOutcome) -> &'static str {
    match outcome {
        WaitOutcome::Succeeded => "ended",
        WaitOutcome::TimedOut => "timed out",
        WaitOutcome::Interrupted => "was interrupted by a signal",
        WaitOutcome::Cancelled => "was cancelled",
        WaitOutcome::OwnerDied => "ended because the holder had died",
        WaitOutcome::Failed => "was called off",
    }
}

impl<'a> WaitText<'a> {
    pub fn plain(links: &'a Links<'a>, names: &'a TableNames<'a>) -> WaitText<'a> {
        WaitText { links, names, notice: Style::new(), name: Style::new() }
    }

    /// A line for each step, and indented below it those that it leads to. `subject` starts the first lines, and is
    /// empty or ends in a space.
    pub fn lines(&self, steps: &[Step], subject: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for step in steps {
            lines.push(format!("{subject}{}", self.describe(step)));
            if let Some(cause) = &step.cause {
                let further = self.lines(&cause.steps, &format!("thread {} ", cause.peer.tid));
                lines.extend(further.into_iter().map(|line| format!("  {line}")));
            }
        }
        lines
    }

    /// Such as `waited 5 ms for mutex lock, held by thread 12 (janitor)`.
    pub fn describe(&self, step: &Step) -> String {
        let WaitText { links, notice, name, .. } = self;
        let (wait, lock) = (step.longest, links.lock(step.longest));
        let mut text = match step.ns {
            0 if wait.is_lower_bound() => format!("{notice}began to wait{notice:#} "),
            ns if wait.is_lower_bound() => format!("{notice}waited at least {}{notice:#} ", duration(ns)),
            ns => format!("{notice}waited {}{notice:#} ", duration(ns)),
        };
        text += &match (lock, &step.cause) {
            (Some(_), Some(Cause { role: Role::Joined, .. })) => "to join".into(),
            (Some(lock), _) => format!("for {name}{}{name:#}", printable(&lock.describe())),
            (None, _) => "in the kernel".into(),
        };
        if step.waits > 1 {
            text += &format!(" in {}; the longest took {}", counted(step.waits, "wait"), duration(wait.ns()));
        }
        text += &match (&step.cause, lock.map(|lock| lock.kind)) {
            (Some(cause), _) => self.describe_cause(cause, wait),
            (None, Some(WaitKind::Mutex | WaitKind::Rwlock)) => ", whose holder is unknown".into(),
            (None, _) if wait.ending == WaitEnding::Returned(WaitOutcome::Succeeded) => {
                ", and who woke it is unknown".into()
            }
            (None, _) => String::new(),
        };
        match wait.ending {
            WaitEnding::Returned(WaitOutcome::Succeeded) => text,
            WaitEnding::Returned(outcome) => format!("{text}; the wait {}", outcome_words(outcome)),
            WaitEnding::Unfinished if step.cause.as_ref().is_some_and(|cause| cause.closes_cycle) => {
                format!("{text}; {notice}that is a deadlock{notice:#}")
            }
            WaitEnding::Unfinished => format!("{text}; the wait never ended"),
            WaitEnding::Cut => format!("{text}; the end of the wait was not recorded"),
        }
    }

    fn describe_cause(&self, cause: &Cause, wait: &LockWait) -> String {
        let WaitText { links, name, .. } = self;
        let who = peer(cause.peer, links.info(wait.waiter.thread).pid, links);
        let held_ns = cause.times.end - cause.times.start;
        let text = match cause.role {
            Role::Holder if held_ns < wait.ns() - wait.ns() / 10 => {
                format!(", held for {} by {who}", duration(held_ns))
            }
            Role::Holder => format!(", held by {who}"),
            Role::FirstHolder => format!(", held at first by {who}"),
            Role::Waker if held_ns < wait.ns() - wait.ns() / 10 => {
                format!(", woken after {} by {who}", duration(held_ns))
            }
            Role::Waker => format!(", woken by {who}"),
            Role::Joined => format!(" {who}"),
        };
        if cause.path.is_empty() {
            text
        } else {
            format!("{text}, which was in {name}{}{name:#}", self.names.path(&cause.path))
        }
    }
}
