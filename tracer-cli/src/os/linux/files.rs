//! Private files, locks and mappings.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub type FolderLock = File;

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// A folder that is there already is left as it is: the files in it are private.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// A temporary file with the permissions of any new file.
pub fn ordinary_file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Gives `path` to the owner of `like`, as when root has added to a user's trace.
pub fn copy_owner(like: &Path, path: &Path) {
    let _ = like
        .metadata()
        .and_then(|owner| std::os::unix::fs::chown(path, Some(owner.uid()), Some(owner.gid())));
}

/// The disk space of the files in a folder.
pub fn size_on_disk(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.len().min(file.blocks() * 512)).sum()
}

/// Makes the names in a folder, and its own, survive the machine.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// As the shim does, this goes without a lock that stays busy.
pub fn lock_folder(folder: &Path) -> Option<FolderLock> {
    let folder = File::open(folder).ok()?;
    for _ in 0..100 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            _ => break,
        }
    }
    Some(folder)
}

/// These locks belong to the open file, so they last while any mapping of it does.
fn byte_lock(file: &File, command: i32, byte: Option<u64>) -> Option<libc::flock> {
    let (l_start, l_len) = byte.map_or((0, 0), |byte| (byte as _, 1));
    let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: an open file and a valid request.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } == 0).then_some(lock)
}

/// Whether another open file has a lock on that byte, or on any.
pub fn is_locked(file: &File, byte: Option<u64>) -> bool {
    byte_lock(file, libc::F_OFD_GETLK, byte).is_some_and(|lock| i32::from(lock.l_type) != libc::F_UNLCK)
}

/// False if another has it. On a file system without locks, nobody does.
pub fn try_lock_byte(file: &File, byte: u64) -> bool {
    byte_lock(file, libc::F_OFD_SETLK, Some(byte)).is_some() || !is_locked(file, Some(byte))
}

/// Puts disk space behind part of a mapping. Kernels before 5.14 cannot, and have had it allocated.
pub(super) fn populate(address: usize, len: usize) -> io::Result<()> {
    let within_page = address % rustix::param::page_size();
    // SAFETY: the advice changes no contents.
    match unsafe { libc::madvise((address - within_page) as _, len + within_page, libc::MADV_POPULATE_WRITE) }
    {
        0 => Ok(()),
        _ => Some(io::Error::last_os_error())
            .filter(|error| error.kind() != ErrorKind::InvalidInput)
            .map_or(Ok(()), Err),
    }
}

/// Whether writers can reserve a ring file's pages as they reach them.
pub fn can_reserve_lazily() -> bool {
    // SAFETY: an empty range.
    unsafe { libc::madvise(std::ptr::null_mut(), 0, libc::MADV_POPULATE_WRITE) == 0 }
}

pub fn allocate(file: &File, len: u64) -> io::Result<()> {
    // SAFETY: an open file.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as _) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// Lets go of the pages of a shared mapping that have been read. They stay in the file.
pub fn release_pages(mapping: &memmap2::MmapRaw) {
    // SAFETY: on a shared file mapping this changes no contents.
    let _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

/// Takes away what the umask has left of other users' right to write to a file.
pub fn forbid_others_to_write(path: &Path) {
    if let Some(status) = path.metadata().ok().filter(|status| status.is_file()) {
        let _ =
            std::fs::set_permissions(path, PermissionsExt::from_mode(status.permissions().mode() & !0o022));
    }
}

/// By a file's name. Before glibc 2.34, threads had a library of their own.
pub fn is_glibc(name: &str) -> bool {
    ["libc.so", "libc-2.", "libpthread"].iter().any(|start| name.starts_with(start))
}
