//! Parquet, with a row for each call, or for each stretch of one that was interrupted.
//!
//! Columns are only strings and signed integers: Spark refuses timestamps in nanoseconds.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use super::timeline::{self, SliceArguments};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Argument, Frame, FunctionId, Names, Note, ThreadInfo};

const GROUP_ROWS: usize = 1 << 18;
const BATCH_ROWS: usize = 1 << 12;

struct Row<'a> {
    call: Call,
    id: u64,
    /// The caller's id and function.
    parent: Option<(u64, FunctionId)>,
    thread: &'a ThreadInfo,
    process: &'a str,
    /// The arguments and the result, of a call that was probed.
    values: Option<Box<[Option<String>; 2]>>,
}

/// The texts that rows refer to by index.
struct StringTables<'a> {
    query: &'a Query<'a>,
    names: &'a Names,
    run_id: String,
    has_waiting: bool,
}

enum Cell {
    Text(for<'a> fn(&'a StringTables, &'a Row) -> Option<&'a str>),
    Number(fn(&StringTables, &Row) -> Option<u64>),
    /// A number that is close to the one in the row before, so that delta encoding suits it.
    Serial(fn(&StringTables, &Row) -> Option<u64>),
}

const COLUMNS: [(&str, Cell); 22] = [
    ("host", Cell::Text(|tables, _| Some(&tables.query.trace.run.host))),
    ("run", Cell::Text(|tables, _| Some(&tables.run_id))),
    ("pid", Cell::Number(|_, row| Some(row.thread.pid.into()))),
    ("process", Cell::Text(|_, row| Some(row.process))),
    ("tid", Cell::Number(|_, row| Some(row.thread.tid.into()))),
    ("thread", Cell::Text(|_, row| Some(&row.thread.name))),
    ("id", Cell::Serial(|_, row| Some(row.id))),
    ("parent_id", Cell::Serial(|_, row| Some(row.parent?.0))),
    (
        "start_unix_ns",
        Cell::Serial(|tables, row| tables.query.trace.run.start_wall_ns.checked_add(row.call.frame.start)),
    ),
    ("duration_ns", Cell::Number(|_, row| Some(row.call.total_ns))),
    ("self_ns", Cell::Number(|_, row| Some(row.call.self_ns))),
    ("depth", Cell::Number(|_, row| Some(row.call.depth as u64))),
    ("function", Cell::Text(|tables, row| Some(&tables.names[row.call.frame.function]))),
    ("parent", Cell::Text(|tables, row| Some(&tables.names[row.parent?.1]))),
    (
        "file",
        Cell::Text(|tables, row| {
            tables.query.trace.functions[row.call.frame.function as usize].file.as_deref()
        }),
    ),
    (
        "line",
        Cell::Number(|tables, row| {
            Some(tables.query.trace.functions[row.call.frame.function as usize].line?.into())
        }),
    ),
    ("origin", Cell::Text(|_, row| Some(row.call.frame.origin.label()))),
    ("ending", Cell::Text(|_, row| Some(row.call.ending.label()))),
    ("blocked_ns", Cell::Number(|tables, row| tables.has_waiting.then_some(row.call.waiting.blocked_ns))),
    ("preempted_ns", Cell::Number(|tables, row| tables.has_waiting.then_some(row.call.waiting.preempted_ns))),
    ("arguments", Cell::Text(|_, row| row.values.as_ref()?[0].as_deref())),
    ("result", Cell::Text(|_, row| row.values.as_ref()?[1].as_deref())),
];

fn write_column<'a, T: DataType>(
    column: &mut SerializedColumnWriter,
    rows: &'a [Row<'a>],
    mut cell: impl FnMut(&'a Row<'a>) -> Option<T::T>,
) -> Result<()> {
    let (mut values, mut present) = (Vec::new(), Vec::new());
    for batch in rows.chunks(BATCH_ROWS) {
        values.clear();
        present.clear();
        for value in batch.iter().map(&mut cell) {
            present.push(i16::from(value.is_some()));
            values.extend(value);
        }
        column.typed::<T>().write_batch(&values, Some(&present), None)?;
    }
    Ok(())
}

struct RowGroupWriter<'a> {
    tables: StringTables<'a>,
    /// The library needs a writer that is `Send`, so it writes to memory, which is moved to `out` after each row group.
    file: SerializedFileWriter<Vec<u8>>,
    out: &'a mut dyn Write,
    rows: Vec<Row<'a>>,
    result: Result<()>,
}

impl RowGroupWriter<'_> {
    fn write_rows(&mut self) -> Result<()> {
        let (mut group, tables) = (self.file.next_row_group()?, &self.tables);
        for (_, cell) in &COLUMNS {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            match cell {
                Cell::Text(text) => {
                    // All texts are in tables or rows, so their addresses tell them apart, and each is copied once.
                    let mut copies = rustc_hash::FxHashMap::default();
                    write_column::<ByteArrayType>(&mut column, &self.rows, |row| {
                        let text = text(tables, row)?;
                        Some(copies.entry(&raw const *text).or_insert_with(|| ByteArray::from(text)).clone())
                    })?
                }
                Cell::Number(number) | Cell::Serial(number) => {
                    write_column::<Int64Type>(&mut column, &self.rows, |row| {
                        number(tables, row)?.try_into().ok()
                    })?
                }
            }
            column.close()?;
        }
        group.close()?;
        Ok(self.out.write_all(&std::mem::take(self.file.inner_mut()))?)
    }

    fn end_group(&mut self) {
        if self.result.is_ok() && !self.rows.is_empty() {
            self.result = self.write_rows();
        }
        self.rows.clear();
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
            Box::new([
                probed.arguments.as_deref().map(Argument::list),
                probed.result.map(|it| it.to_string()),
            ])
        });
        self.groups.rows.push(Row { call: Call { ..*call }, id, parent, thread, process, values });
        if self.groups.rows.len() == GROUP_ROWS {
            self.groups.end_group();
        }
    }

    fn note(&mut self, _: u64, note: Note) {
        if note.is_of_call() {
            self.details.add(self.stack.len(), note);
        }
    }
}

fn create_file() -> Result<SerializedFileWriter<Vec<u8>>> {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let mut fields = String::new();
    for (name, cell) in &COLUMNS {
        fields += &match cell {
            Cell::Text(_) => format!("optional binary {name} (STRING);"),
            Cell::Number(_) | Cell::Serial(_) => format!("optional int64 {name};"),
        };
        if let Cell::Serial(_) = cell {
            properties = properties
                .set_column_dictionary_enabled((*name).into(), false)
                .set_column_encoding((*name).into(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    let schema = parse_message_type(&format!("message calls {{ {fields} }}"))?;
    Ok(SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?)
}

pub fn write(query: &Query, names: &Names, out: &mut dyn Write) -> Result<()> {
    let tables = StringTables {
        query,
        names,
        has_waiting: query.trace.has_waiting(),
        run_id: format!("{:016x}", query.trace.run.id),
    };
    let mut groups = RowGroupWriter { tables, file: create_file()?, out, rows: Vec::new(), result: Ok(()) };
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
    Ok(groups.out.write_all(&groups.file.into_inner()?)?)
}
