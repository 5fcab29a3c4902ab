//! Writes a Parquet file of any table, a row group at a time.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::DataType;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

pub const GROUP_ROWS: usize = 1 << 18;
const BATCH_ROWS: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq)]
pub enum ColumnType {
    Text,
    Number,
    /// A number that is close to the one in the row before, so that delta encoding suits it.
    Serial,
}

pub struct TableFile<'a> {
    /// The library needs a writer that is `Send`, so it writes to memory, which is moved to `out` after each row group.
    file: SerializedFileWriter<Vec<u8>>,
    out: &'a mut dyn Write,
}

impl<'a> TableFile<'a> {
    pub fn new<'n>(
        table: &str,
        columns: impl Iterator<Item = (&'n str, ColumnType)>,
        out: &'a mut dyn Write,
    ) -> Result<TableFile<'a>> {
        let mut properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        let mut fields = String::new();
        for (name, column_type) in columns {
            fields += &match column_type {
                ColumnType::Text => format!("optional binary {name} (STRING);"),
                ColumnType::Number | ColumnType::Serial => format!("optional int64 {name};"),
            };
            if column_type == ColumnType::Serial {
                properties = properties
                    .set_column_dictionary_enabled(name.into(), false)
                    .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = parse_message_type(&format!("message {table} {{ {fields} }}"))?;
        let file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
        Ok(TableFile { file, out })
    }

    /// `fill` gets each of `columns` in turn, to call [`write_column`] for it.
    pub fn add_group<C>(
        &mut self,
        columns: &[(&str, C)],
        mut fill: impl FnMut(&C, &mut SerializedColumnWriter) -> Result<()>,
    ) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for (_, cell) in columns {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            fill(cell, &mut column)?;
            column.close()?;
        }
        group.close()?;
        Ok(self.out.write_all(&std::mem::take(self.file.inner_mut()))?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.out.write_all(&self.file.into_inner()?)?)
    }
}

pub fn write_column<'a, T: DataType, R>(
    column: &mut SerializedColumnWriter,
    rows: &'a [R],
    mut cell: impl FnMut(&'a R) -> Option<T::T>,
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
