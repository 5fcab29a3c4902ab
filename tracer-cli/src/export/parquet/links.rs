//! The tables of waits and of flows, with a row for each.

use std::io::Write;

use anyhow::Result;
use parquet::data_type::{ByteArrayType, Int64Type};

use super::file::{ColumnType, GROUP_ROWS, TableFile, write_column};
use crate::analysis::links::{Flow, Links, LockWait, PathId, Point};
use crate::describe::waits;
use crate::export::folded;
use crate::select::Query;
use crate::trace::{Labelled, Lock, Names, ThreadInfo};

struct Source<'a> {
    links: &'a Links<'a>,
    query: &'a Query<'a>,
    names: &'a Names<'a>,
}

impl Source<'_> {
    fn host(&self) -> Option<String> {
        Some(self.query.trace.run.host.clone())
    }

    fn run(&self) -> Option<String> {
        Some(format!("{:016x}", self.query.trace.run.id))
    }

    fn unix_ns(&self, time: u64) -> Option<u64> {
        self.query.trace.run.start_wall_ns.checked_add(time)
    }

    fn thread(&self, at: Point) -> &ThreadInfo {
        self.links.info(at.thread)
    }

    /// As folded stacks spell it.
    fn stack(&self, path: PathId) -> Option<String> {
        let path = self.query.rules.shown_part(&self.links.path(path));
        let frames: Vec<_> = path.iter().map(|&function| folded::frame(&self.names[function])).collect();
        (!frames.is_empty()).then(|| frames.join(";"))
    }
}

enum Cell<R> {
    Text(fn(&Source, &R) -> Option<String>),
    /// One with the top bit set, as an id can be, comes out negative.
    Number(fn(&Source, &R) -> Option<u64>),
}

const WAITS: &[(&str, Cell<LockWait>)] = &[
    ("host", Cell::Text(|it, _| it.host())),
    ("run", Cell::Text(|it, _| it.run())),
    ("pid", Cell::Number(|it, wait| Some(it.thread(wait.waiter).pid.into()))),
    ("tid", Cell::Number(|it, wait| Some(it.thread(wait.waiter).tid.into()))),
    ("thread", Cell::Text(|it, wait| Some(it.thread(wait.waiter).name.clone()))),
    ("start_unix_ns", Cell::Number(|it, wait| it.unix_ns(wait.waiter.time))),
    ("duration_ns", Cell::Number(|_, wait| Some(wait.ns()))),
    ("kind", Cell::Text(|it, wait| Some(waits::kind(it.links.lock(wait)).into()))),
    ("address", Cell::Number(|it, wait| waits::address(it.links.lock(wait)))),
    ("symbol", Cell::Text(|it, wait| it.links.lock(wait).and_then(Lock::symbol))),
    ("origin", Cell::Text(|_, wait| Some(if wait.is_older { "restored" } else { "called" }.into()))),
    ("ending", Cell::Text(|_, wait| Some(wait.ending.label().into()))),
    ("stack", Cell::Text(|it, wait| it.stack(wait.waiter.path))),
    ("holder_tid", Cell::Number(|_, wait| Some(wait.owner?.tid.into()))),
    ("waker_pid", Cell::Number(|_, wait| Some(wait.ended_by?.peer.pid?.into()))),
    ("waker_tid", Cell::Number(|_, wait| Some(wait.ended_by?.peer.tid.into()))),
    ("waker_unix_ns", Cell::Number(|it, wait| it.unix_ns(wait.ended_by?.time))),
    ("waker_stack", Cell::Text(|it, wait| it.stack(wait.ended_by?.path?))),
];

const FLOWS: &[(&str, Cell<Flow>)] = &[
    ("host", Cell::Text(|it, _| it.host())),
    ("run", Cell::Text(|it, _| it.run())),
    ("kind", Cell::Text(|_, flow| Some(flow.kind.label().into()))),
    ("id", Cell::Number(|_, flow| Some(flow.id))),
    ("queue_ns", Cell::Number(|_, flow| flow.queue_ns())),
    ("work_ns", Cell::Number(|_, flow| flow.work_ns())),
    ("from_pid", Cell::Number(|it, flow| Some(it.thread(flow.from?).pid.into()))),
    ("from_tid", Cell::Number(|it, flow| Some(it.thread(flow.from?).tid.into()))),
    ("from_unix_ns", Cell::Number(|it, flow| it.unix_ns(flow.from?.time))),
    ("from_stack", Cell::Text(|it, flow| it.stack(flow.from?.path))),
    ("to_pid", Cell::Number(|it, flow| Some(it.thread(flow.to?).pid.into()))),
    ("to_tid", Cell::Number(|it, flow| Some(it.thread(flow.to?).tid.into()))),
    ("to_unix_ns", Cell::Number(|it, flow| it.unix_ns(flow.to?.time))),
    ("to_stack", Cell::Text(|it, flow| it.stack(flow.to?.path))),
];

fn write_table<R>(
    name: &str,
    columns: &[(&str, Cell<R>)],
    rows: &[&R],
    source: &Source,
    out: &mut dyn Write,
) -> Result<usize> {
    let types = columns.iter().map(|(name, cell)| match cell {
        Cell::Text(_) => (*name, ColumnType::Text),
        Cell::Number(_) => (*name, ColumnType::Number),
    });
    let mut file = TableFile::new(name, types, out)?;
    for rows in rows.chunks(GROUP_ROWS) {
        file.add_group(columns, |cell, column| match cell {
            Cell::Text(text) => write_column::<ByteArrayType, _>(column, rows, |row| {
                Some(text(source, row)?.into_bytes().into())
            }),
            Cell::Number(number) => {
                write_column::<Int64Type, _>(column, rows, |row| Some(number(source, row)? as i64))
            }
        })?;
    }
    file.finish()?;
    Ok(rows.len())
}

/// Returns the number of rows.
pub fn write_waits(query: &Query, names: &Names, out: &mut dyn Write) -> Result<usize> {
    let links = &Links::read(query.trace);
    write_table("waits", WAITS, &links.selected_waits(query), &Source { links, query, names }, out)
}

/// Returns the number of rows.
pub fn write_flows(query: &Query, names: &Names, out: &mut dyn Write) -> Result<usize> {
    let links = &Links::read(query.trace);
    write_table("flows", FLOWS, &links.selected_flows(query), &Source { links, query, names }, out)
}
