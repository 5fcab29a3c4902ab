//! The stream that `record --pipe` sends, which is a `blocks` file as it grows.

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use tracer_rt::settings::BLOCKS_MAGIC;

use crate::trace::directory::{self, Writer};
use crate::trace::file::{self, Item};
use crate::trace::{Record, Status};

/// Stores each record as it arrives, so that the trace can be read meanwhile, and up to any cut.
pub fn import(input: impl Read, output: &Path) -> Result<()> {
    let (mut input, mut start) = (BufReader::new(input), Vec::new());
    input.by_ref().take(file::START_BYTES as u64).read_to_end(&mut start)?;
    // A stream can be cut within its first bytes too.
    if start.is_empty() || !file::start().starts_with(&start) {
        file::check_start(&start, BLOCKS_MAGIC).context("the input is not a stream from `record --pipe`")?;
    }
    let mut writer = Writer::create(&directory::make_room(output)?.path)?;
    let mut status = Status::default();
    let flaw = loop {
        let (mut record, extent) = match file::read_head(&mut input, 0) {
            Ok(Item::Record(record, extent)) => (record, extent),
            Ok(Item::Damaged) => break "damaged",
            _ => break "cut",
        };
        let mut bytes = Vec::new();
        if input.by_ref().take(extent.len.into()).read_to_end(&mut bytes).unwrap_or(0) < extent.len as usize {
            break "cut";
        }
        match &mut record {
            _ if crc32fast::hash(&bytes) != extent.crc => break "damaged",
            Record::Block(_, body) => *body = bytes,
            Record::Status(latest) => status = latest.clone(),
            _ => {}
        }
        writer.append([record])?;
    };
    if !status.finished {
        status.warn(format!("the stream was {flaw} before its end; the trace is whole up to there"));
        writer.append([Record::Status(Status { finished: true, ..status })])?;
    }
    writer.sync()
}
