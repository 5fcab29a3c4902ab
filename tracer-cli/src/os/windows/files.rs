//! Private files, locks and mappings.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::FileExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use tracer_rt::os::{self as shared, RoomLock};

pub type FolderLock = RoomLock;

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn read_at(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.seek_read(buffer, offset)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            len => (offset, buffer) = (offset + len as u64, &mut buffer[len..]),
        }
    }
    Ok(())
}

/// `path` is absolute. A folder that is there already is left as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    // This spelling has no limit on its length.
    let parent = path.parent().unwrap_or(path).canonicalize().unwrap_or_else(|_| path.with_file_name(""));
    let units: Vec<_> =
        parent.join(path.file_name().unwrap_or_default()).as_os_str().encode_wide().chain([0]).collect();
    match shared::make_private_folder(&units).map_err(|error| io::Error::from_raw_os_error(error as i32)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// It is as private as its folder.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// A temporary file with the permissions of any new file.
pub fn ordinary_file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::new_in(folder)
}

/// A new file takes its folder's permissions, so there is nothing to do.
pub fn copy_owner(_like: &Path, _path: &Path) {}

pub fn size_on_disk(folder: &Path) -> u64 {
    // A folder's own listing can be out of date for a file that is being written.
    let files =
        fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.path().metadata().ok());
    files.map(|file| file.len()).sum()
}

/// Flushing a file also flushes the journal that has its name.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn lock_folder(_: &Path) -> Option<FolderLock> {
    RoomLock::take()
}

/// Whether another open file has a lock on that byte, or on any.
pub fn is_locked(file: &File, byte: Option<u64>) -> bool {
    shared::is_locked(file.as_raw_handle().addr(), byte)
}

/// False if another has it. On a file system without locks, nobody does.
pub fn try_lock_byte(file: &File, byte: u64) -> bool {
    shared::try_lock(file.as_raw_handle().addr(), byte, 1, true)
}

/// A write to a sparse file's mapping raises an exception when the disk is full, and nothing can prevent that.
pub fn can_reserve_lazily() -> bool {
    false
}

/// Setting the length of a file has taken its space already.
pub fn allocate(_: &File, _len: u64) -> io::Result<()> {
    Ok(())
}

/// The system trims these pages by itself.
pub fn release_pages(_: &memmap2::MmapRaw) {}
