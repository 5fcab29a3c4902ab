//! `report --locks`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Arguments, csv_cell};
use crate::analysis::links::chain::{self, Step};
use crate::analysis::links::ranking::{self, LockTotals, Party, Share};
use crate::analysis::links::{Links, LockWait};
use crate::commands::output::json::Item;
use crate::commands::output::{self, FAINT, HEADING, NAME};
use crate::describe::{wait_text, waits as to_json};
use crate::select::Query;
use crate::text::{count, counted, duration, printable};
use crate::trace::{Lock, Names, TableNames, WaitKind};

/// How many locks of each table are shown unless the user says, and how many paths for each.
const LOCKS: usize = 10;
const PATHS: usize = 3;
const UNFINISHED: usize = 10;
const NO_WAKER: &str = "timed out, or waker unknown";

struct Report<'a> {
    links: &'a Links<'a>,
    query: &'a Query<'a>,
    names: TableNames<'a>,
}

impl Arguments {
    pub(super) fn report_locks(&self, query: &Query, names: &Names) -> Result<()> {
        self.reading.selectors.need_true_times()?;
        let links = &Links::read(query.trace);
        ensure!(
            query.trace.status.has_locks || !links.waits.is_empty(),
            "the trace has no waits for locks; `record --locks` records them, as TRACER_LOCKS=1 does with the shim"
        );
        let (report, locks) =
            (Report { links, query, names: TableNames::new(names) }, ranking::rank(links, query));
        let listed = &locks[..self.limit().min(locks.len())];
        if self.json {
            let unfinished = &mut unfinished_waits(&locks)
                .map(|wait| Item::of(to_json::step(&report.follow(wait), links, names)));
            let rest = output::json::with_caveats(json!({ "has_gaps": links.has_gaps }), query, names);
            output::json::print_lists(
                [
                    ("locks", &mut listed.iter().map(|it| Item::of(report.to_json(it)))),
                    ("unfinished", unfinished),
                ],
                &rest,
            )?;
        } else if self.csv {
            output::write_file(Path::new("-"), |out| write_csv(listed, out))?;
        } else {
            let limit = self.limit.unwrap_or(if self.all { usize::MAX } else { LOCKS });
            output::print(|out| report.print(out, &locks, limit))?;
        }
        if links.has_gaps {
            output::warn(
                "recording was paused or its buffer overwritten at times, so waits from then are missing or have no known holder",
            );
        }
        Ok(())
    }
}

/// Those for a mutex or a rwlock. Every idle thread has one for something else.
fn unfinished_waits<'a>(locks: &'a [LockTotals]) -> impl Iterator<Item = &'a LockWait> {
    locks.iter().filter(|it| it.is_held()).flat_map(LockTotals::unfinished)
}

fn write_csv(locks: &[LockTotals], out: &mut dyn Write) -> Result<()> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(["kind", "address", "symbol", "pid", "count", "total_ns", "max_ns", "unfinished"])?;
    for it in locks {
        let symbol = it.lock.and_then(Lock::symbol).map(|symbol| csv_cell(&symbol));
        let (kind, address) = (to_json::kind(it.lock), to_json::address(it.lock));
        out.serialize((
            kind,
            address,
            symbol,
            it.pid,
            it.waits.len(),
            it.total_ns,
            it.max_ns,
            it.unfinished().count(),
        ))?;
    }
    Ok(out.flush()?)
}

impl<'a> Report<'a> {
    fn follow(&self, wait: &'a LockWait) -> Step<'a> {
        chain::follow_wait(self.links, self.query, wait)
    }

    fn to_json(&self, it: &LockTotals) -> Value {
        let shares = it.shares(self.links, self.query);
        let share = |Share { party, ns, waits }: &Share| {
            let (path, peer) = match party {
                Party::Path(path) => (&path[..], None),
                Party::Thread(peer) => (&[][..], Some(peer)),
            };
            let thread = peer.and_then(|peer| Some(&self.links.info(peer.thread?).name));
            json!({ "path": to_json::path(path, self.names.whole()), "tid": peer.map(|peer| peer.tid), "thread": thread, "total_ns": ns, "count": waits })
        };
        json!({
            "kind": to_json::kind(it.lock), "address": to_json::address(it.lock), "symbol": it.lock.and_then(Lock::symbol),
            "pid": it.pid, "count": it.waits.len(), "total_ns": it.total_ns, "max_ns": it.max_ns,
            "unfinished": it.unfinished().count(), "waking_ns": shares.waking_ns, "unknown_ns": shares.unknown_ns,
            "causes": shares.causes.iter().map(share).collect::<Value>(),
            "waiters": shares.waiters.iter().map(share).collect::<Value>(),
        })
    }

    /// A wait that is part of another's chain is not shown again.
    fn print_unfinished(&self, out: &mut dyn Write, mut rest: Vec<&'a LockWait>) -> Result<()> {
        writeln!(out, "{HEADING}Waits that never ended{HEADING:#}")?;
        rest.sort_by_key(|wait| wait.waiter.time);
        for _ in 0..UNFINISHED {
            let Some(&wait) = rest.first() else { break };
            let (thread, steps) = (self.links.info(wait.waiter.thread), [self.follow(wait)]);
            let subject = format!("thread {} ({}) ", thread.tid, printable(&thread.name));
            output::print_waits(out, &steps, &subject, 2, self.links, &self.names)?;
            for step in std::iter::successors(steps.first(), |step| step.cause.as_ref()?.steps.first()) {
                rest.retain(|&other| !std::ptr::eq(other, step.longest));
            }
        }
        if !rest.is_empty() {
            writeln!(out, "  {FAINT}... and {} more; --json lists them{FAINT:#}", count(rest.len() as u64))?;
        }
        Ok(writeln!(out)?)
    }

    fn print(&self, out: &mut dyn Write, locks: &'a [LockTotals], limit: usize) -> Result<()> {
        let unfinished: Vec<_> = unfinished_waits(locks).collect();
        if !unfinished.is_empty() {
            self.print_unfinished(out, unfinished)?;
        }
        let (held, others) = locks.split_at(locks.partition_point(LockTotals::is_held));
        let has_processes = locks.iter().any(|it| it.pid != locks[0].pid);
        if held.is_empty() {
            writeln!(out, "no thread waited for a pthread mutex or rwlock")?;
        } else {
            self.print_table(out, "LOCK", held, limit, has_processes)?;
        }
        if !others.is_empty() {
            writeln!(out)?;
            self.print_table(out, "OTHER WAITS (idle threads have these too)", others, limit, has_processes)?;
        }
        Ok(())
    }

    fn print_table(
        &self,
        out: &mut dyn Write,
        title: &str,
        locks: &[LockTotals],
        limit: usize,
        has_processes: bool,
    ) -> Result<()> {
        writeln!(out, "{HEADING}{:>10}  {:>10}  {:>10}  {title}{HEADING:#}", "TOTAL", "WAITS", "MAX")?;
        for it in locks.iter().take(limit) {
            let name = it.lock.map_or("pipes, sockets and others in the kernel".into(), Lock::describe);
            let process = if has_processes { format!(" of process {}", it.pid) } else { String::new() };
            let (total, waits, max) =
                (duration(it.total_ns), count(it.waits.len() as u64), duration(it.max_ns));
            writeln!(
                out,
                "{total:>10}  {waits:>10}  {max:>10}  {HEADING}{}{HEADING:#}{process}",
                printable(&name)
            )?;
            let shares = it.shares(self.links, self.query);
            let (cause, waking, unknown) = match it.lock.map(|lock| lock.kind) {
                _ if it.is_held() => {
                    ("held by", "released, and the waiter not yet running", "holder unknown")
                }
                Some(WaitKind::Join) => {
                    ("while it was in", "after its last traced call", "no more is known of it")
                }
                Some(WaitKind::Condition) => {
                    ("woken by", "woken, and the waiter not yet running with its mutex", NO_WAKER)
                }
                _ => ("woken by", "woken, and the waiter not yet running", NO_WAKER),
            };
            self.print_shares(out, cause, &shares.causes, it.pid)?;
            for (what, ns) in [(waking, shares.waking_ns), (unknown, shares.unknown_ns)] {
                if ns > 0 && ns >= it.total_ns / 20 {
                    writeln!(out, "{:>10}  {:>22}    {what}", duration(ns), "")?;
                }
            }
            self.print_shares(out, "waited for by", &shares.waiters, it.pid)?;
        }
        if locks.len() > limit {
            writeln!(
                out,
                "{FAINT}... and {} more; --all lists them{FAINT:#}",
                count((locks.len() - limit) as u64)
            )?;
        }
        Ok(())
    }

    fn print_shares(&self, out: &mut dyn Write, verb: &str, shares: &[Share], pid: u32) -> Result<()> {
        for Share { party, ns, waits } in shares.iter().take(PATHS) {
            let party = match party {
                Party::Path(path) => output::path(path, &self.names),
                Party::Thread(peer) => format!("{NAME}{}{NAME:#}", wait_text::peer(*peer, pid, self.links)),
            };
            writeln!(out, "{:>10}  {:>10}  {:>10}    {verb} {party}", duration(*ns), count(*waits), "")?;
        }
        if let Some(rest) = shares.get(PATHS..).filter(|rest| !rest.is_empty()) {
            let ns = rest.iter().fold(0u64, |sum, share| sum.saturating_add(share.ns));
            writeln!(
                out,
                "{FAINT}{:>10}  {:>22}    {verb} {}{FAINT:#}",
                duration(ns),
                "",
                counted(rest.len() as u64, "other")
            )?;
        }
        Ok(())
    }
}
