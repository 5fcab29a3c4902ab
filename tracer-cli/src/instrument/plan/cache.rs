//! Plans on disk, where traced processes map them from and later runs find them again.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use tracer_rt::plan::{Header, Plan};

use super::output::Notes;
use super::selection::Selection;
use crate::binary::Image;
use crate::os;
use crate::text::quoted;
use crate::trace::Module;

/// The plans that were used longest ago are removed once all take more than this.
const MAX_BYTES: u64 = 1 << 30;

pub struct Cache {
    folder: PathBuf,
    /// The size and time of this program's file, so that no other release's plans are used.
    planner: Option<(u64, SystemTime)>,
}

impl Cache {
    pub fn open() -> Result<Cache> {
        let planner =
            std::env::current_exe().and_then(fs::metadata).and_then(|it| Ok((it.len(), it.modified()?)));
        Ok(Cache { folder: os::plan_folder()?, planner: planner.ok() })
    }

    pub fn path(&self, module: &Module, image: &Image, selection: &Selection) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        // Symbols refine a plan, and stripping keeps the build id.
        let sizes = (image.file.bytes.len(), image.debug_file().map(|file| file.bytes.len()));
        (self.planner, &module.build_id, sizes, selection).hash(&mut hasher);
        if module.build_id.is_empty() {
            module.hash(&mut hasher);
        }
        self.folder.join(format!("{:016x}", hasher.finish()))
    }

    /// The header and notes of the plan at `path`, if one is there and is whole.
    pub fn find(&self, path: &PathBuf) -> Option<(Header, Notes)> {
        let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let _ = file.set_modified(SystemTime::now());
        read(&bytes)
    }

    /// Only its owner can read a plan, as it has pieces of the binary in it.
    pub fn store(&self, path: &PathBuf, plan: &[u8]) -> Result<(Header, Notes)> {
        self.make_room(plan.len() as u64);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(plan)?;
            file.persist(path).map_err(|error| error.error)
        };
        write().with_context(|| format!("its plan cannot be written to {}", quoted(&self.folder)))?;
        read(plan).context("its plan is malformed")
    }

    fn make_room(&self, mut bytes: u64) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let status = entry.metadata().ok()?;
            Some((status.modified().ok()?, status.len(), entry.path()))
        };
        let mut plans: Vec<_> = entries.filter_map(describe).collect();
        plans.sort();
        for (_, len, path) in plans.into_iter().rev() {
            bytes += len;
            if bytes > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn read(file: &[u8]) -> Option<(Header, Notes)> {
    let header = *Plan::read(file)?.header;
    if header.checksum != super::output::checksum(header, file) {
        return None;
    }
    Some((header, Notes::read(&header, file)?))
}
