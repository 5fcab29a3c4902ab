//! The forms that a trace comes in.

use std::path::Path;

use memchr::memmem;
use tracer_rt::log::Kind;
use tracer_rt::settings::{BLOCKS_FILE, BLOCKS_MAGIC, RINGS_FILE};

use super::{folder, reading};
use crate::binary::Search;
use crate::collect::Rings;
use crate::trace::Trace;

/// Parts the files of a CTF folder. `fuzz/make-seeds` writes it.
const NEXT_FILE: &[u8] = b"<next file>";

fn open_and_read(path: &Path) -> Option<Trace> {
    let trace = crate::open::open(path, &Search::default()).ok()?;
    reading::check(&trace);
    // Commands would take most of a fuzzer's time from the parsers, so they have a target of their own.
    if cfg!(test) {
        reading::run_command(&trace, 0);
    }
    Some(trace)
}

pub fn blocks(input: &[u8]) {
    open_and_read(folder([(BLOCKS_FILE, input)]).path());
}

/// A file of blocks, for the commands' analyses and exports.
pub fn commands(input: &[u8]) {
    let folder = folder([(BLOCKS_FILE, input)]);
    if let Ok(trace) = crate::open::open(folder.path(), &Search::default()) {
        reading::run_command(&trace, crc32fast::hash(input));
    }
}

/// A stream must give the calls that it would as a file.
pub fn stream(input: &[u8]) {
    let folder = folder([(BLOCKS_FILE, input)]);
    let (output, search) = (folder.path().join("imported"), Search::default());
    if crate::import::stream::import(input, &output).is_ok() {
        let imported = crate::open::open(&output, &search).expect("an import can be read");
        let stored = crate::open::open(folder.path(), &search);
        assert_eq!(reading::walk(&imported), stored.map_or(0, |trace| reading::walk(&trace)));
    }
}

/// A ring file, and perhaps a file of blocks after it.
pub fn rings(input: &[u8]) {
    let (rings, blocks) = input.split_at(memmem::find(input, &BLOCKS_MAGIC).unwrap_or(input.len()));
    let files = [(RINGS_FILE, rings), (BLOCKS_FILE, blocks)];
    let folder = folder(files.into_iter().filter(|(_, bytes)| !bytes.is_empty()));
    // That would lead to the files of whichever processes have the made-up ids.
    let wants_jit_files = |rings: Rings| rings.region().log().all(Kind::JitFolder).next().is_some();
    if !Rings::open(folder.path(), false).ok().flatten().is_some_and(wants_jit_files) {
        open_and_read(folder.path());
    }
}

/// Metadata, and then the files of its streams.
pub fn ctf(input: &[u8]) {
    let (mut files, mut start) = (Vec::new(), 0);
    for end in memmem::find_iter(input, NEXT_FILE).chain([input.len()]) {
        let name = if start == 0 { "metadata".into() } else { format!("stream_{}", files.len()) };
        files.push((name, &input[start..end]));
        start = end + NEXT_FILE.len();
    }
    open_and_read(folder(files).path());
}
