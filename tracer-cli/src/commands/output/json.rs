//! What `--json` prints.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::write_file;
use crate::analysis::overhead;
pub use crate::describe::slowest::mark;
use crate::select::Query;
use crate::trace::{Names, caveats, omissions};

/// An item of [`print_lists`] as text, so that all cores can share the work of making it.
pub struct Item(serde_json::Result<String>);

impl Item {
    pub fn of(item: impl Serialize) -> Item {
        Item(serde_json::to_string_pretty(&item).map(|text| text.replace('\n', "\n    ")))
    }
}

pub fn print(object: &Value) -> Result<()> {
    write_file(Path::new("-"), |out| {
        serde_json::to_writer_pretty(&mut *out, object)?;
        Ok(writeln!(out)?)
    })
}

/// As [`print`], with these lists, whose items are made one at a time, ahead of the keys of `rest`.
pub fn print_lists<const N: usize>(
    lists: [(&str, &mut dyn Iterator<Item = Item>); N],
    rest: &Value,
) -> Result<()> {
    write_file(Path::new("-"), |out| {
        for (index, (key, items)) in lists.into_iter().enumerate() {
            write!(out, "{}\n  \"{key}\": [", if index == 0 { "{" } else { "," })?;
            let mut comma = "";
            for Item(text) in items {
                write!(out, "{}\n    {}", std::mem::replace(&mut comma, ","), text?)?;
            }
            write!(out, "{}]", if comma.is_empty() { "" } else { "\n  " })?;
        }
        // All that follows the opening brace of `rest` ends the object.
        match &serde_json::to_string_pretty(rest)?[1..] {
            "}" => Ok(writeln!(out, "\n}}")?),
            keys => Ok(writeln!(out, ",{keys}")?),
        }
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

    pub fn add(&mut self, item: &impl Serialize) {
        if self.written.is_ok() {
            let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
            self.written =
                writeln!(self.out, "{comma}").and_then(|()| Ok(serde_json::to_writer(&mut *self.out, item)?));
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.written.and_then(|()| write!(self.out, "\n]"))
    }
}
