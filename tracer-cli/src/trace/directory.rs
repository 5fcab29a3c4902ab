//! The trace directory: telling one from anything else, and making room for a new one.
//!
//! The shim follows the same rules when it starts a run by itself.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tracer_rt::settings::{BLOCKS_FILE, magic_of};

use super::{Record, file};
use crate::os;
use crate::text::quoted;

#[derive(PartialEq)]
enum PathContents {
    /// Or an empty folder.
    Nothing,
    Trace,
    LiveTrace,
    Other,
}

fn contents_of(path: &Path) -> Result<PathContents> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(PathContents::Nothing);
        }
        Err(_) if path.symlink_metadata().is_ok() && !path.is_dir() => return Ok(PathContents::Other),
        other => other?,
    };
    let mut found = PathContents::Nothing;
    for entry in entries {
        let entry = entry?;
        let magic = magic_of(entry.file_name().as_encoded_bytes()).filter(|_| entry.path().is_file());
        let Some(magic) = magic else { return Ok(PathContents::Other) };
        let (mut file, mut start) = (File::open(entry.path())?, [0; 8]);
        if os::is_locked(&file, None) {
            return Ok(PathContents::LiveTrace);
        }
        // A run that is killed before its first write leaves an empty file, which must not block the next.
        let is_empty = file.metadata()?.len() == 0;
        if !is_empty && (file.read_exact(&mut start).is_err() || !start.starts_with(magic)) {
            return Ok(PathContents::Other);
        }
        found = PathContents::Trace;
    }
    Ok(found)
}

/// A directory that is ready for a new trace. Until it is dropped, no other run can make room beside it.
pub struct ReservedDirectory {
    /// Absolute.
    pub path: PathBuf,
    _lock: Option<os::FolderLock>,
}

/// Leaves an empty, private directory at `path`. An earlier trace there becomes `.old`.
pub fn make_room(path: &Path) -> Result<ReservedDirectory> {
    let make = || {
        let absolute: PathBuf = std::path::absolute(path)?.components().collect();
        let lock = absolute.parent().and_then(os::lock_folder);
        match contents_of(&absolute)? {
            PathContents::Nothing => {}
            PathContents::Other => {
                bail!("something that is not a trace is there; choose another path for the trace")
            }
            PathContents::LiveTrace => {
                bail!("a running program is writing there; choose another path for the trace")
            }
            PathContents::Trace => keep_as_old(&absolute)?,
        }
        os::make_private_folder(&absolute)?;
        Ok(ReservedDirectory { path: absolute, _lock: lock })
    };
    make().with_context(|| format!("cannot write a trace to {}", quoted(path)))
}

fn keep_as_old(path: &Path) -> Result<()> {
    let old = path.with_added_extension("old");
    match contents_of(&old)? {
        PathContents::Nothing => {}
        PathContents::Trace => {
            let is_ours = |entry: &fs::DirEntry| magic_of(entry.file_name().as_encoded_bytes()).is_some();
            fs::read_dir(&old)?.flatten().filter(is_ours).for_each(|entry| _ = fs::remove_file(entry.path()));
        }
        _ => bail!(
            "the trace there would become {}, which is not a finished trace; move that away",
            quoted(&old)
        ),
    }
    // Not every system lets a folder replace an empty one.
    let _ = fs::remove_dir(&old);
    Ok(fs::rename(path, old)?)
}

/// Appends records to a trace's `blocks` file.
pub struct Writer {
    out: BufWriter<File>,
    path: PathBuf,
}

impl Writer {
    /// Starts the file in a directory that has none, and keeps it locked so that the trace counts as live.
    pub fn create(directory: &Path) -> Result<Writer> {
        let path = directory.join(BLOCKS_FILE);
        let create = || {
            let mut file = os::create_private_file(&path)?;
            os::try_lock_byte(&file, tracer_rt::settings::COLLECTOR_LOCK);
            file.write_all(&file::start()).inspect_err(|_| _ = fs::remove_file(&path))?;
            std::io::Result::Ok(file)
        };
        let file = create().with_context(|| format!("cannot create {}", quoted(&path)))?;
        Ok(Writer { out: BufWriter::with_capacity(256 << 10, file), path })
    }

    /// Goes on with a file after its first `len` bytes.
    pub fn resume(directory: &Path, len: u64) -> Result<Writer> {
        let path = directory.join(BLOCKS_FILE);
        let open = || {
            let mut file = File::options().write(true).open(&path)?;
            file.set_len(len).and_then(|()| file.seek(SeekFrom::End(0))).map(|_| file)
        };
        let file = open().with_context(|| format!("cannot append to {}", quoted(&path)))?;
        Ok(Writer { out: BufWriter::with_capacity(256 << 10, file), path })
    }

    /// When this returns, the records would survive the death of this process.
    pub fn append(&mut self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let written = records.into_iter().try_for_each(|record| file::write(&mut self.out, &record));
        written
            .and_then(|()| self.out.flush())
            .with_context(|| format!("cannot write to {}", quoted(&self.path)))
    }

    /// The same, for records as a file has them.
    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.out.write_all(bytes).and_then(|()| self.out.flush());
        written.with_context(|| format!("cannot write to {}", quoted(&self.path)))
    }

    /// Makes what has been appended survive the machine.
    pub fn sync(&self) -> Result<()> {
        self.out.get_ref().sync_data().with_context(|| format!("cannot sync {}", quoted(&self.path)))
    }
}
