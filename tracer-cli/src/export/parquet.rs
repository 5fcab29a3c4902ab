//! Parquet, with a row for each call, or for each stretch of one that was interrupted, and for each sample.
//!
//! Columns are only strings and signed integers: Spark refuses timestamps in nanoseconds.

mod file;
pub mod links;

use std::io::Write;
use std::rc::Rc;

use anyhow::Result;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::folded;
use super::sample_stacks::whole_stack;
use super::timeline::{self, SliceArguments};
use crate::analysis::tree::{Label, Labels};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Argument, Frame, Function, FunctionId, Names, Note, Sample, ThreadInfo};
use file::{ColumnType, GROUP_ROWS, TableFile, write_column};

/// A row group also ends when the distinct stacks of its samples take this much memory.
const GROUP_STACK_BYTES: usize = 32 << 20;
/// The library wants its own copy of each name. So many are kept for later rows.
const MAX_COPIED_NAMES: usize = 1 << 14;

enum Subject {
    Call(Call),
    Sample { ns: u64, stack: Rc<str> },
}

struct Row<'a> {
    subject: Subject,
    time: u64,
    depth: usize,
    /// A sample's is its innermost, and one of the tracer's overhead has none.
    function: Option<FunctionId>,
    id: u64,
    /// The caller's id and function.
    parent: Option<(u64, FunctionId)>,
    thread: &'a ThreadInfo,
    process: &'a str,
    /// The arguments and the result, of a call that was probed.
    values: Option<Box<[Option<String>; 2]>>,
}

impl Row<'_> {
    fn call(&self) -> Option<&Call> {
        if let Subject::Call(call) = &self.subject { Some(call) } else { None }
    }

    fn sample(&self) -> Option<(u64, &str)> {
        if let Subject::Sample { ns, stack } = &self.subject { Some((*ns, stack)) } else { None }
    }
}

/// The texts that rows refer to by index.
struct StringTables<'a> {
    query: &'a Query<'a>,
    names: &'a Names<'a>,
    run_id: String,
    has_waiting: bool,
}

impl StringTables<'_> {
    fn function(&self, row: &Row) -> Option<&Function> {
        self.query.trace.functions.get(row.function? as usize)
    }
}

enum Cell {
    Text(for<'a> fn(&'a StringTables, &'a Row) -> Option<&'a str>),
    /// The name of a function, or of the tracer's overhead.
    Name(fn(&Row) -> Option<Label>),
    Number(fn(&StringTables, &Row) -> Option<u64>),
    Serial(fn(&StringTables, &Row) -> Option<u64>),
}

impl Cell {
    fn column_type(&self) -> ColumnType {
        match self {
            Cell::Text(_) | Cell::Name(_) => ColumnType::Text,
            Cell::Number(_) => ColumnType::Number,
            Cell::Serial(_) => ColumnType::Serial,
        }
    }
}

const COLUMNS: [(&str, Cell); 24] = [
    ("host", Cell::Text(|tables, _| Some(&tables.query.trace.run.host))),
    ("run", Cell::Text(|tables, _| Some(&tables.run_id))),
    ("pid", Cell::Number(|_, row| Some(row.thread.pid.into()))),
    ("process", Cell::Text(|_, row| Some(row.process))),
    ("tid", Cell::Number(|_, row| Some(row.thread.tid.into()))),
    ("thread", Cell::Text(|_, row| Some(&row.thread.name))),
    ("id", Cell::Serial(|_, row| Some(row.id))),
    ("parent_id", Cell::Serial(|_, row| Some(row.parent?.0))),
    ("start_unix_ns", Cell::Serial(|tables, row| tables.query.trace.run.start_wall_ns.checked_add(row.time))),
    ("duration_ns", Cell::Number(|_, row| Some(row.call()?.total_ns))),
    ("self_ns", Cell::Number(|_, row| Some(row.call()?.self_ns))),
    ("depth", Cell::Number(|_, row| Some(row.depth as u64))),
    ("function", Cell::Name(|row| Some(row.function.map_or(Label::Overhead, Label::Function)))),
    ("parent", Cell::Name(|row| Some(Label::Function(row.parent?.1)))),
    ("file", Cell::Text(|tables, row| tables.function(row)?.file.as_deref())),
    ("line", Cell::Number(|tables, row| Some(tables.function(row)?.line?.into()))),
    ("origin", Cell::Text(|_, row| Some(row.call().map_or("sampled", |call| call.frame.origin.label())))),
    ("ending", Cell::Text(|_, row| Some(row.call()?.ending.label()))),
    ("blocked_ns", Cell::Number(|tables, row| tables.has_waiting.then_some(row.call()?.waiting.blocked_ns))),
    (
        "preempted_ns",
        Cell::Number(|tables, row| tables.has_waiting.then_some(row.call()?.waiting.preempted_ns)),
    ),
    ("arguments", Cell::Text(|_, row| row.values.as_ref()?[0].as_deref())),
    ("result", Cell::Text(|_, row| row.values.as_ref()?[1].as_deref())),
    ("cpu_ns", Cell::Number(|_, row| Some(row.sample()?.0))),
    ("stack", Cell::Text(|_, row| Some(row.sample()?.1))),
];

struct RowGroupWriter<'a> {
    tables: StringTables<'a>,
    file: TableFile<'a>,
    rows: Vec<Row<'a>>,
    /// The stacks that `rows` have, and their size.
    stacks: FxHashSet<Rc<str>>,
    stack_bytes: usize,
    result: Result<()>,
}

impl<'a> RowGroupWriter<'a> {
    fn push(&mut self, row: Row<'a>) {
        self.rows.push(row);
        if self.rows.len() == GROUP_ROWS || self.stack_bytes >= GROUP_STACK_BYTES {
            self.end_group();
        }
    }

    /// Spells a stack as folded stacks do.
    fn stack_text(&mut self, stack: &[Label]) -> Rc<str> {
        let labels = Labels::of_functions(self.tables.names);
        let frames: Vec<_> =
            stack.iter().map(|&label| folded::frame(&labels.text(label)).into_owned()).collect();
        let text = Rc::<str>::from(frames.join(";"));
        if let Some(known) = self.stacks.get(&text) {
            return known.clone();
        }
        self.stack_bytes += text.len();
        self.stacks.insert(text.clone());
        text
    }

    fn write_rows(&mut self) -> Result<()> {
        let (tables, rows) = (&self.tables, &self.rows);
        self.file.add_group(&COLUMNS, |cell, column| match cell {
            Cell::Text(text) => {
                // All texts are in tables or rows, so their addresses tell them apart, and each is copied once.
                let mut copies = FxHashMap::default();
                write_column::<ByteArrayType, _>(column, rows, |row| {
                    let text = text(tables, row)?;
                    Some(copies.entry(&raw const *text).or_insert_with(|| ByteArray::from(text)).clone())
                })
            }
            Cell::Name(label) => {
                let (labels, mut copies) = (Labels::of_functions(tables.names), FxHashMap::default());
                write_column::<ByteArrayType, _>(column, rows, |row| {
                    if copies.len() == MAX_COPIED_NAMES {
                        copies.clear();
                    }
                    let label = label(row)?;
                    Some(copies.entry(label).or_insert_with(|| ByteArray::from(&*labels.text(label))).clone())
                })
            }
            Cell::Number(number) | Cell::Serial(number) => {
                write_column::<Int64Type, _>(column, rows, |row| number(tables, row)?.try_into().ok())
            }
        })
    }

    fn end_group(&mut self) {
        if self.result.is_ok() && !self.rows.is_empty() {
            self.result = self.write_rows();
        }
        self.rows.clear();
        self.stacks.clear();
        self.stack_bytes = 0;
    }
}

/// Numbers one thread's calls as they begin, and adds their rows as they end.
struct RowBuilder<'a, 'b> {
    groups: &'b mut RowGroupWriter<'a>,
    thread: &'a ThreadInfo,
    process: &'a str,
    next_id: &'b mut u64,
    stack: Vec<(u64, FunctionId)>,
    details: SliceArguments,
}

impl RowBuilder<'_, '_> {
    fn add_sample(&mut self, time: u64, sample: &Sample) {
        let stack = whole_stack(self.stack.iter().map(|&(_, function)| function), sample);
        let row = Row {
            subject: Subject::Sample { ns: sample.ns, stack: self.groups.stack_text(&stack) },
            time,
            depth: self.stack.len(),
            function: stack.last().and_then(|label| label.function()),
            id: *self.next_id,
            parent: self.stack.last().copied(),
            thread: self.thread,
            process: self.process,
            values: None,
        };
        *self.next_id += 1;
        self.groups.push(row);
    }
}

impl Visitor for RowBuilder<'_, '_> {
    fn enter(&mut self, frame: &Frame) {
        self.stack.push((*self.next_id, frame.function));
        *self.next_id += 1;
    }

    fn exit(&mut self, call: &Call) {
        let Some((id, _)) = self.stack.pop() else { return };
        let (parent, thread, process) = (self.stack.last().copied(), self.thread, self.process);
        let values = self.details.has(call.depth + 1).then(|| {
            let (probed, _) = self.details.take(call.depth + 1);
            Box::new([probed.arguments.as_deref().map(Argument::list), probed.outcome()])
        });
        let (time, depth, function) = (call.frame.start, call.depth, Some(call.frame.function));
        let subject = Subject::Call(Call { ..*call });
        self.groups.push(Row { subject, time, depth, function, id, parent, thread, process, values });
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::Sample(sample) = &note {
            self.add_sample(time, sample);
        } else if note.is_of_call() {
            self.details.add(self.stack.len(), note);
        }
    }
}

pub fn write(query: &Query, names: &Names, out: &mut dyn Write) -> Result<()> {
    let query = &query.with_samples();
    let tables = StringTables {
        query,
        names,
        has_waiting: query.trace.has_waiting(),
        run_id: format!("{:016x}", query.trace.run.id),
    };
    let mut groups = RowGroupWriter {
        tables,
        file: TableFile::new("calls", COLUMNS.iter().map(|(name, cell)| (*name, cell.column_type())), out)?,
        rows: Vec::new(),
        stacks: FxHashSet::default(),
        stack_bytes: 0,
        result: Ok(()),
    };
    let (processes, mut next_id) = (timeline::process_names(query), 0);
    for &thread in &query.threads {
        let (info, process) = (&thread.info, processes[&thread.info.pid]);
        let mut numbering = RowBuilder {
            groups: &mut groups,
            thread: info,
            process,
            next_id: &mut next_id,
            stack: Vec::new(),
            details: SliceArguments::default(),
        };
        query.walk(thread, &mut numbering);
        std::mem::replace(&mut groups.result, Ok(()))?;
    }
    groups.end_group();
    groups.result?;
    groups.file.finish()
}
