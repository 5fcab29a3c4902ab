//! A trace as far as its file of blocks goes.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashSet;
use tracer_rt::settings::BLOCKS_FILE;

use super::losses::Losses;
use super::{Function, Record, Trace, file};

/// What a file of blocks holds.
pub struct Stored {
    pub trace: Trace,
    /// How much of the file was used, if there is one.
    pub len: Option<u64>,
    /// The start of the record that the file ends inside.
    pub cut_at: Option<u64>,
    /// Damage follows blocks that no commit covers. The rings may have their events again.
    pub may_lack_commit: bool,
}

impl Stored {
    /// `with_rings`, blocks after the last commit are left out, since the rings still have their events.
    pub fn read(path: &Path, with_rings: bool) -> Result<Stored> {
        Stored::read_sharing(path, with_rings, &FxHashSet::default())
    }

    /// The same, with no second copy of the symbols that are `known`.
    pub fn read_sharing(path: &Path, with_rings: bool, known: &FxHashSet<Arc<str>>) -> Result<Stored> {
        let mut trace = Trace::new();
        let blocks = match File::open(path.join(BLOCKS_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Stored { trace, len: None, cut_at: None, may_lack_commit: false });
            }
            other => other?,
        };
        let (mut held, mut used) = (Vec::new(), file::START_BYTES as u64);
        let (mut losses, mut has_other_run) = (Losses::new(), false);
        let flaws = file::scan(&blocks, |mut record, extent| {
            // Its ids would give the wrong names to the calls so far.
            has_other_run |= matches!(&record, Record::Run(run) if ![0, run.id].contains(&trace.run.id));
            if has_other_run {
                return;
            }
            if let Record::Function(_, Function { symbol: Some(symbol), .. }) = &mut record
                && let Some(equal) = known.get(symbol)
            {
                *symbol = equal.clone();
            }
            losses.follow(&record, extent);
            let settles =
                !with_rings || matches!(record, Record::Run(_) | Record::Commit(_) | Record::Status(_));
            held.push((record, extent));
            if settles {
                held.drain(..).for_each(|(record, extent)| trace.add(record, Some(extent)));
                used = extent.end();
            }
        })?;
        if has_other_run {
            trace.status.warn("records of another run follow this one's, and were ignored");
        }
        if flaws.damaged_places > 0 {
            losses.skip_to(flaws.cut_at.unwrap_or(blocks.metadata()?.len()));
        }
        let damaged = *trace.damaged.get_mut() + flaws.damaged_places;
        *trace.damaged.get_mut() = damaged.max(trace.lacks_records().into());
        if with_rings && !trace.status.finished {
            losses.reserve_ids(&mut trace);
        }
        trace.file = Some(blocks);
        Ok(Stored { trace, len: Some(used), cut_at: flaws.cut_at, may_lack_commit: losses.may_lack_commit() })
    }
}
