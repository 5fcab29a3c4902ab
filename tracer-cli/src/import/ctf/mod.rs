//! Traces in the Common Trace Format: LTTng's with function events, and our own exports.
//!
//! The format is read by [`metadata`], [`layout`], [`packets`] and [`events`]. What LTTng's events mean is for
//! [`lttng`], in two passes: [`survey`] and [`calls`]. docs/lttng.md has the rules.

mod blocks;
mod calls;
mod decode;
mod events;
mod exported;
mod fields;
mod folder;
mod functions;
mod json;
mod layout;
mod lttng;
mod mappings;
mod metadata;
mod packets;
mod schema;
mod survey;
#[cfg(test)]
mod tests;
mod threads;
mod tokens;
mod tsdl;

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::binary::Search;
use crate::text::{counted, quoted};
use crate::trace::directory::{self, Writer};
use crate::trace::{Record, Trace, file};
use blocks::Blocks;

/// Takes the bytes of a `metadata` file as far as the steps that decode events.
#[cfg(any(test, fuzzing))]
pub fn compile_metadata(bytes: &[u8]) -> Result<()> {
    let schema = metadata::parse(&String::from_utf8_lossy(&metadata::unpack(bytes.into())?))?;
    layout::Layout::new(&schema).map(drop)
}

/// The CTF traces at or under a path.
pub struct Folders {
    traces: Vec<PathBuf>,
    /// The warning about folders that could not be listed.
    unreadable: Option<String>,
}

impl Folders {
    pub fn find(path: &Path) -> Result<Option<Folders>> {
        let mut unreadable = Vec::new();
        let traces = folder::find(path, &mut unreadable)?;
        let unreadable = unreadable.first().map(|first| {
            let (folders, first) = (counted(unreadable.len() as u64, "folder"), quoted(first));
            format!(
                "{folders} could not be listed, such as {first}; to have the traces there, run as their owner"
            )
        });
        match unreadable {
            Some(unreadable) if traces.is_empty() => bail!(unreadable),
            unreadable => Ok((!traces.is_empty()).then_some(Folders { traces, unreadable })),
        }
    }

    /// `store` gets no record unless the traces are fit to be imported.
    fn convert(&self, search: &Search, mut store: impl FnMut(Vec<Record>) -> Result<()>) -> Result<()> {
        let mut store = |mut records: Vec<Record>| {
            if let (Some(Record::Status(status)), Some(unreadable)) = (records.last_mut(), &self.unreadable) {
                status.warn(unreadable.clone());
            }
            store(records)
        };
        let (sources, mut blocks) = (folder::sources(&self.traces)?, Blocks::new(&mut store));
        match sources.iter().find(|source| source.is_export()) {
            Some(export) => {
                ensure!(
                    self.traces.len() == 1,
                    "it holds an export and other traces; name the folder of one"
                );
                exported::write(&packets::Index::new(export)?, &mut blocks)
            }
            None => lttng::Session::survey(&sources)?.write(search, &mut blocks),
        }
    }

    pub fn import(&self, search: &Search, output: &Path) -> Result<()> {
        let mut writer = None;
        self.convert(search, |records| {
            let writer = match &mut writer {
                Some(writer) => writer,
                None => writer.insert(Writer::create(&directory::make_room(output)?.path)?),
            };
            writer.append(records)
        })
    }

    /// Imports into a file with no name, so that memory does not grow with the calls.
    pub fn open(&self, search: &Search) -> Result<Trace> {
        const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR, or use `tracer-cli import`";
        crate::os::survive_file_size_limit();
        let scratch = tempfile::tempfile().context(NO_ROOM)?;
        let (mut out, mut trace) = (BufWriter::new(&scratch), Trace::new());
        out.write_all(&file::start()).context(NO_ROOM)?;
        self.convert(search, |records| {
            let written = records.iter().try_for_each(|record| file::write(&mut out, record));
            written.and_then(|()| out.flush()).context(NO_ROOM)
        })?;
        drop(out);
        file::scan(&scratch, |record, extent| trace.add(record, Some(extent)))?;
        trace.file = Some(scratch);
        Ok(trace)
    }
}
