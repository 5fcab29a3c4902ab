//! What `--json` prints.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::write_file;
pub use crate::export::slowest::mark;
use crate::select::Query;
use crate::symbols::Names;
use crate::{caveats, overhead};

pub fn print(object: &impl Serialize) -> Result<()> {
    write_file(Path::new("-"), |out| {
        serde_json::to_writer_pretty(&mut *out, object)?;
        Ok(writeln!(out)?)
    })
}

type Items<'a> = &'a mut dyn Iterator<Item = Value>;

/// Prints an object with these lists, whose items are made one at a time, and then the keys of `rest`.
pub fn print_lists<const N: usize>(lists: [(&str, Items); N], rest: &Value) -> Result<()> {
    struct Lists<'a, const N: usize>([(&'a str, Once<'a>); N]);
    struct Once<'a>(RefCell<Items<'a>>);
    #[derive(Serialize)]
    struct Object<'a, const N: usize> {
        #[serde(flatten)]
        lists: Lists<'a, N>,
        #[serde(flatten)]
        rest: &'a Value,
    }

    impl<const N: usize> Serialize for Lists<'_, N> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_map(self.0.iter().map(|(key, items)| (key, items)))
        }
    }
    impl Serialize for Once<'_> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_seq(&mut *self.0.borrow_mut())
        }
    }
    print(&Object { lists: Lists(lists.map(|(key, items)| (key, Once(RefCell::new(items))))), rest })
}

/// Adds the keys that say what a trace lacks, but for those that the object has. Damage only shows in a
/// walk, so this comes after that.
pub fn with_caveats(mut object: Value, query: &Query, names: &Names) -> Value {
    if object["lost"].is_null() {
        object["lost"] = query.trace.lost().into();
    }
    overhead::add_json(&mut object, query, names);
    object["warnings"] =
        caveats::why_empty(query.trace).into_iter().chain(caveats::of(query.trace)).collect();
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

    pub fn write(out: &mut dyn Write, items: impl Iterator<Item = Value>) -> io::Result<()> {
        let mut list = List::new(out);
        items.for_each(|item| list.add(&item));
        list.finish()
    }
}
