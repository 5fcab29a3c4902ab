//! Gives the embedded library and headers a path: their copies beside the program, as in a release archive, or else
//! a cache, under a name that their contents decide.
//!
//! Only the owner may be able to change the library, since programs run it. Everyone must be able to read it,
//! since a program that drops root passes it on to its children.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::text::quoted;

pub fn install_library() -> Result<PathBuf> {
    Ok(install("lib", &[c_shim::LIBRARY])?.join(c_shim::LIBRARY.0))
}

pub fn install_static_library() -> Result<PathBuf> {
    Ok(install("lib", &[c_shim::ARCHIVE])?.join(c_shim::ARCHIVE.0))
}

pub fn install_import_library() -> Result<PathBuf> {
    bail!("--import-library only works on Windows; here, link with the file that `tracer-cli shim` prints")
}

/// Returns their folder.
pub fn install_headers() -> Result<PathBuf> {
    install(
        "include",
        &c_shim::HEADERS.iter().map(|(name, text)| (*name, text.as_bytes())).collect::<Vec<_>>(),
    )
}

/// The folder of plans, which programs run as they do the library.
pub fn plan_folder() -> Result<PathBuf> {
    install_in_cache("plans", &[])
}

fn user() -> u32 {
    // SAFETY: it has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

fn install(folder_in_prefix: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let name =
        format!("{:016x}", tracer_rt::log::hash(files.iter().flat_map(|(_, bytes)| bytes.iter().copied())));
    find_in_prefix(folder_in_prefix, files).map_or_else(|| install_in_cache(&name, files), Ok)
}

/// It takes no place to write, and a program that is linked with that library then loads no second copy.
fn find_in_prefix(name: &str, files: &[(&str, &[u8])]) -> Option<PathBuf> {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join(name).canonicalize().ok()?;
    let is_intact = |&(name, bytes): &(&str, &[u8])| {
        let path = folder.join(name);
        let is_sound = |status: fs::Metadata| {
            status.is_file() && [0, user()].contains(&status.uid()) && status.mode() & 0o026 == 0o004
        };
        path.symlink_metadata().is_ok_and(is_sound) && fs::read(&path).is_ok_and(|found| found == bytes)
    };
    let is_usable = check_spelling(&folder).and_then(|()| check_place(&folder)).is_ok();
    (is_usable && files.iter().all(is_intact)).then_some(folder)
}

fn install_in_cache(name: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME")
        .or_else(|| Some(variable("HOME")?.join(".cache")))
        .map(|cache| cache.join("tracer-cli"));
    let temporary = ["/var/tmp".into(), "/tmp".into(), std::env::temp_dir(), "/dev/shm".into()];
    let shared = temporary.map(|folder: PathBuf| folder.join(format!("tracer-cli-{}", user())));
    let mut refusals = Vec::new();
    for root in cache.into_iter().chain(shared) {
        match install_in(&root, name, files) {
            Ok(folder) => return Ok(folder),
            Err(error) => refusals.push(format!("{}: {error}", quoted(&root))),
        }
    }
    refusals.dedup();
    bail!(
        "there is no place for the shim ({}); set XDG_CACHE_HOME to a folder of your own",
        refusals.join("; ")
    )
}

fn check_spelling(path: &Path) -> Result<()> {
    ensure!(
        !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)),
        "LD_PRELOAD cannot hold this path"
    );
    Ok(())
}

/// `existing` has no symbolic link in it.
fn check_place(existing: &Path) -> Result<()> {
    for folder in existing.ancestors() {
        let status = folder.metadata()?;
        let others_can_replace = status.mode() & 0o022 != 0 && status.mode() & 0o1000 == 0;
        ensure!(
            [0, user()].contains(&status.uid()) && !others_can_replace,
            "others can change {}",
            quoted(folder)
        );
        ensure!(user() != 0 || status.mode() & 1 != 0, "other users cannot read it");
    }
    ensure!(!is_noexec(existing), "its file system is mounted noexec");
    Ok(())
}

fn install_in(root: &Path, name: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    check_spelling(root)?;
    let existing = root.ancestors().skip(1).take(2).find(|folder| folder.exists()).unwrap_or(root);
    check_place(&existing.canonicalize()?)?;
    let folder = root.join(name);
    for level in folder.ancestors().take(3).collect::<Vec<_>>().into_iter().rev() {
        match fs::create_dir(level) {
            Ok(()) => fs::set_permissions(level, Permissions::from_mode(0o755))?,
            Err(error) if !level.exists() => return Err(error.into()),
            Err(_) => {}
        }
        let status = level.symlink_metadata()?;
        let is_ours = status.is_dir() && status.uid() == user() && status.mode() & 0o022 == 0;
        ensure!(is_ours || !level.starts_with(root), "others can change it");
    }
    for (name, bytes) in files {
        if fs::read(folder.join(name)).ok().as_deref() != Some(bytes) {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(folder.join(name))?;
        }
    }
    Ok(folder)
}

fn is_noexec(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: a C string, and a place for the result, which is all integers.
    unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut status) == 0 && status.f_flag & libc::ST_NOEXEC != 0
    }
}
