//! Opens a trace, whether it is finished, live, killed or never had a collector.

mod inlines;
mod watch;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;
use tracer_rt::settings::{BLOCKS_FILE, DEFAULT_TRACE, MinidumpName, RINGS_FILE};

pub use inlines::add_inlines;
pub use watch::watch_processes;

use crate::binary::{self, Search};
use crate::collect::{Rings, read_undrained, request_checkpoint, untraced};
use crate::import::ctf::Folders;
use crate::kernel::MISSING_WHEN_UNOBSERVED;
use crate::os;
use crate::text::quoted;
use crate::trace::{Stored, Trace};

pub fn open(path: &Path, search: &Search) -> Result<Trace> {
    open_sharing(path, search, &FxHashSet::default())
}

fn open_sharing(path: &Path, search: &Search, symbols: &FxHashSet<Arc<str>>) -> Result<Trace> {
    let search = &mut search.clone();
    watch::search_processes(path, search);
    let mut trace = read(path, search, symbols).with_context(|| format!("cannot read {}", quoted(path)))?;
    binary::complete(&mut trace, search);
    trace.find_open_waits();
    let minidumps =
        trace.crashes.iter().map(|crash| (crash.pid, path.join(MinidumpName(crash.pid).to_string())));
    trace.minidumps = minidumps.filter(|(_, file)| file.is_file()).collect();
    Ok(trace)
}

/// Opens traces that are to be compared. Runs of one program have nearly all symbols in common, and share them.
pub fn open_all(paths: &[impl AsRef<Path>], search: &Search) -> Result<Vec<Trace>> {
    let (mut traces, mut symbols) = (Vec::<Trace>::new(), FxHashSet::default());
    for path in paths {
        if let Some(last) = traces.last_mut() {
            last.share_symbols(&mut symbols);
        }
        let next = rayon::in_place_scope(|scope| {
            // Every walk needs this, and a core is free.
            scope.spawn(|_| _ = traces.last().map(Trace::canonical));
            open_sharing(path.as_ref(), search, &symbols)
        });
        traces.push(next?);
    }
    Ok(traces)
}

pub fn check_is_trace(path: &Path) -> Result<()> {
    match std::fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && path == Path::new(DEFAULT_TRACE) => bail!(
            "there is no trace here; make one with `tracer-cli record -- PROGRAM`. If you used LD_PRELOAD, the \
             loader ignored it, as it does for a static or setuid program, or a path with a space"
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("there is no such trace; give the folder that `record -o` or TRACER_OUTPUT named")
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            bail!("it is not a trace: a trace is a folder, as `record` makes")
        }
        Err(error) => Err(error.into()),
        Ok(_) if [RINGS_FILE, BLOCKS_FILE].iter().any(|name| path.join(name).is_file()) => Ok(()),
        Ok(_) => bail!("it is not a trace: it has no file named {BLOCKS_FILE} or {RINGS_FILE}"),
    }
}

fn read(path: &Path, search: &Search, symbols: &FxHashSet<Arc<str>>) -> Result<Trace> {
    if let Err(error) = check_is_trace(path) {
        return match Folders::find(path)? {
            Some(folders) => folders.open(search),
            None if path.is_dir() => bail!("{error}, and no folder under it has CTF metadata"),
            None => Err(error),
        };
    }
    if let Some(rings) = request_checkpoint(path) {
        let mut trace = Stored::read(path, true)?.trace;
        if !trace.status.finished {
            trace.live = true;
            rings.update(&mut trace.status);
            untraced::warn(rings.region(), None, &mut trace.status);
        }
        return Ok(trace);
    }
    // The rings come first: whatever a collector takes from them meanwhile is in the blocks by then.
    let rings = Rings::open(path, false);
    let surveyed = rings.as_ref().ok().and_then(Option::as_ref).map(|rings| (rings, rings.survey()));
    let Stored { mut trace, len, may_lack_commit, .. } =
        Stored::read_sharing(path, surveyed.is_some(), symbols)?;
    let restarted = trace.run.synced_in_boot.as_ref().is_some_and(|boot| *boot != os::boot_id());
    match surveyed {
        _ if trace.status.finished => {}
        Some((rings, _)) if len.is_some() && trace.run.id != 0 && rings.run().id != trace.run.id => {
            trace.status.warn("its buffer file is from another run, and was ignored");
        }
        Some(_) if restarted => trace
            .status
            .warn("the machine went down while recording, or the trace is from another one; it is complete up to the last --sync"),
        Some(_) if may_lack_commit => {
            trace = Stored::read(path, false)?.trace;
            trace
                .status
                .warn("the last events are left out: damage hides how far the buffer had been read");
        }
        Some((rings, survey)) => {
            if trace.run.id == 0 {
                trace.run = rings.run();
            }
            trace.live = survey.live;
            let has_unfinished_recorder = trace.status.pid.is_some() && trace.status.outcome.is_none();
            if has_unfinished_recorder && !survey.live {
                trace.status.warn("the recording did not finish; the rest was recovered from the buffer");
            }
            if has_unfinished_recorder && (trace.status.probed || trace.has_waiting()) {
                let part = match rings.has_collector() {
                    true => "in what the collector has not stored yet",
                    false => "from up to 10 s before the recording ended",
                };
                trace.status.warn(format!("{part}, {MISSING_WHEN_UNOBSERVED}"));
            }
            rings.update(&mut trace.status);
            untraced::warn(rings.region(), None, &mut trace.status);
            read_undrained(rings, survey, &mut trace, search);
        }
        None => match rings {
            Err(error) if len.is_none() => return Err(error),
            Err(error) => trace.status.warn(format!("the last events are missing: {error}")),
            Ok(_) => {
                trace.status.warn("the trace has no proper end: it was cut short, or is still being written")
            }
        },
    }
    Ok(trace)
}
