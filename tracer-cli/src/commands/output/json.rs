//! What `--json` prints.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::write_file;
use crate::analysis::overhead;
pub use crate::describe::slowest::mark;
use crate::select::Query;
use crate::trace::{Names, caveats, omissions};

type Items<'a> = &'a mut dyn Iterator<Item = Value>;

struct StreamedArray<'a>(RefCell<Items<'a>>);

impl Serialize for StreamedArray<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(&mut *self.0.borrow_mut())
    }
}

pub fn print(object: &Value) -> Result<()> {
    write_file(Path::new("-"), |out| {
        serde_json::to_writer_pretty(&mut *out, object)?;
        Ok(writeln!(out)?)
    })
}

/// As [`print`], with these lists, whose items are made one at a time, ahead of the keys of `rest`.
pub fn print_lists<const N: usize>(lists: [(&str, Items); N], rest: &Value) -> Result<()> {
    write_file(Path::new("-"), |out| {
        let mut serializer = serde_json::Serializer::pretty(&mut *out);
        let mut object = serializer.serialize_map(None)?;
        for (key, items) in lists {
            object.serialize_entry(key, &StreamedArray(RefCell::new(items)))?;
        }
        for (key, value) in rest.as_object().into_iter().flatten() {
            object.serialize_entry(key, value)?;
        }
        object.end()?;
        Ok(writeln!(out)?)
    })
}

/// Adds the keys that say what a trace lacks, but for those that the object has. Damage only shows in a
/// walk, so this comes after that.
pub fn with_caveats(mut object: Value, query: &Query, names: &Names) -> Value {
    if object["lost"].is_null() {
        object["lost"] = query.trace.lost().into();
    }
    overhead::add_json(&mut object, query, names);
    let warnings = caveats::why_empty(query.trace).into_iter().chain(caveats::of(query.trace));
    object["warnings"] = warnings.chain(omissions::unpatched(query.trace)).collect();
    object
}

/// A list that is written as it comes, since it may not fit in memory.
pub struct List<'a> {
    out: &'a mut dyn Write,
    is_empty: bool,
    /// Visitors cannot fail, so the first error waits for the end.
    written: io::Result<()>,
}

impl<'a> List<'a> {
    pub fn new(out: &'a mut dyn Write) -> List<'a> {
        List { written: write!(out, "["), out, is_empty: true }
    }

    pub fn add(&mut self, item: &Value) {
        if self.written.is_ok() {
            let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
            self.written = write!(self.out, "{comma}\n{item}");
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.written.and_then(|()| write!(self.out, "\n]"))
    }
}
