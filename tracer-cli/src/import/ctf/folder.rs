//! Finds the traces under a folder.
//!
//! A session of LTTng has a trace for each user or each process. Rotations and snapshots spread one trace over
//! several folders, which its UUID ties together.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::layout::Layout;
use super::metadata;
use super::schema::Clock;
use crate::export::ctf::dialect::{METADATA_FILE, START_KEY};
use crate::text::{count, quoted};

/// Under a relay daemon's folder, a rotated trace is 9 deep.
const MAX_DEPTH: usize = 12;
const MAX_FOLDERS: usize = 200_000;

pub struct Source {
    pub uuid: Option<String>,
    pub environment: BTreeMap<String, String>,
    pub clock: Clock,
    pub layout: Layout,
    pub files: Vec<PathBuf>,
}

impl Source {
    pub fn setting(&self, key: &str) -> &str {
        self.environment.get(key).map_or("", String::as_str)
    }

    /// Whether `export --format ctf` wrote it, and not LTTng.
    pub fn is_export(&self) -> bool {
        self.environment.contains_key(START_KEY)
    }
}

/// Lists a folder in order, without hidden entries. The flag says whether an entry is a folder.
fn entries(folder: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", quoted(folder)))? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            entries.push((entry.path(), entry.file_type()?.is_dir()));
        }
    }
    entries.sort();
    Ok(entries)
}

/// The folders with a `metadata` file. `root` may also be such a file, as Trace Compass takes.
/// Those under it that cannot be listed, such as another user's, go to `closed`.
pub fn find(root: &Path, unreadable: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !root.is_dir() {
        let is_metadata = root.ends_with(METADATA_FILE) && metadata::is_metadata(root);
        return Ok(is_metadata.then(|| root.with_file_name(".")).into_iter().collect());
    }
    let (mut pending, mut found, mut seen) = (vec![(root.to_owned(), 0)], Vec::new(), 0);
    while let Some((folder, depth)) = pending.pop() {
        seen += 1;
        ensure!(
            seen <= MAX_FOLDERS,
            "it has over {} folders; name that of one session",
            count(MAX_FOLDERS as u64)
        );
        if metadata::is_metadata(&folder.join(METADATA_FILE)) {
            found.push(folder);
        } else if depth < MAX_DEPTH {
            let listed = match entries(&folder) {
                Err(_) if depth > 0 => {
                    unreadable.push(folder);
                    continue;
                }
                listed => listed?,
            };
            let inner = listed.into_iter().rev().filter(|(_, is_folder)| *is_folder);
            pending.extend(inner.map(|(path, _)| (path, depth + 1)));
        }
    }
    Ok(found)
}

/// The traces in `folders` that have events of LTTng-UST. Others, such as the kernel's, are not even parsed.
pub fn sources(folders: &[PathBuf]) -> Result<Vec<Source>> {
    let (mut sources, mut by_uuid) = (Vec::<(usize, Source)>::new(), BTreeMap::new());
    for folder in folders {
        let path = folder.join(METADATA_FILE);
        let read = || {
            let text = metadata::read(&path)?;
            let schema = text.contains("lttng_ust_").then(|| metadata::parse(&text)).transpose()?;
            schema.map(|schema| anyhow::Ok((text.len(), Layout::new(&schema)?, schema))).transpose()
        };
        let Some((size, layout, schema)) =
            read().with_context(|| format!("cannot read {}", quoted(&path)))?
        else {
            continue;
        };
        let files = entries(folder)?.into_iter().map(|(path, _)| path);
        let files = files.filter(|file| !file.ends_with(METADATA_FILE) && file.is_file()).collect();
        let mut source =
            Source { uuid: schema.uuid, environment: schema.environment, clock: schema.clock, layout, files };
        let index = source.uuid.clone().map(|uuid| *by_uuid.entry(uuid).or_insert(sources.len()));
        match index.and_then(|index| sources.get_mut(index)) {
            Some((known_size, known)) => {
                // Metadata only grows, so the longest describes all parts.
                if size > *known_size {
                    *known_size = size;
                    std::mem::swap(known, &mut source);
                }
                known.files.append(&mut source.files);
            }
            None => sources.push((size, source)),
        }
    }
    Ok(sources.into_iter().map(|(_, source)| source).collect())
}
