//! The stream that `record --pipe` sends, which is a `blocks` file as it grows.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result};
use tracer_rt::settings::BLOCKS_MAGIC;

use crate::trace::directory::{self, Writer};
use crate::trace::{Record, Status, Stored, file};

/// Stores the bytes as they arrive, so that the trace can be read meanwhile, and up to any cut.
pub fn import(input: impl Read, output: &Path) -> Result<()> {
    let (mut input, mut start) = (BufReader::with_capacity(256 << 10, input), Vec::new());
    input.by_ref().take(file::START_BYTES as u64).read_to_end(&mut start)?;
    // A stream can be cut within its first bytes too.
    if start.is_empty() || !file::start().starts_with(&start) {
        file::check_start(&start, BLOCKS_MAGIC, file::VERSION)
            .context("the input is not a stream from `record --pipe`")?;
    }
    let path = directory::make_room(output)?.path;
    let mut writer = Writer::create(&path)?;
    loop {
        let len = match input.fill_buf() {
            Ok(bytes @ [_, ..]) => writer.append_bytes(bytes).map(|()| bytes.len())?,
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            _ => break,
        };
        input.consume(len);
    }

    let Stored { trace, cut_at, .. } = Stored::read(&path, false)?;
    trace.check_bodies();
    let mut status = Status { finished: true, ..trace.status.clone() };
    if trace.damaged.into_inner() > 0 {
        status.warn("the stream was damaged on its way; the calls there are left out");
    }
    if !trace.status.finished {
        status.warn("the stream was cut before its end; the trace is whole up to there");
    }
    if status != trace.status {
        let mut rest = cut_at.map(|len| Writer::resume(&path, len)).transpose()?;
        rest.as_mut().unwrap_or(&mut writer).append([Record::Status(status.into())])?;
    }
    writer.sync()
}
