//! Gives the embedded library and headers a path: their copies beside the program, as in a release archive, or else
//! a cache, under a name that their contents decide.
//!
//! Only the owner may be able to change the library, since programs run it. Everyone must be able to read it,
//! since a program that drops root passes it on to its children.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::os::{Width, shim_for_32_bits};
use crate::text::quoted;

/// What glibc's loader puts in the place of `$PLATFORM` in a process of each width. musl's leaves it as it is.
const PLATFORMS_OF_64_BITS: [&str; 4] = ["x86_64", "haswell", "xeon_phi", "$PLATFORM"];
const PLATFORMS_OF_32_BITS: [&str; 2] = ["i686", "i586"];

/// A path within a folder, and its contents.
type File = (String, &'static [u8]);

pub fn install_library(width: Width) -> Result<PathBuf> {
    let (name, bytes) = c_shim::LIBRARY;
    match (width, c_shim::FOR_32_BITS) {
        (Width::Bits64, _) | (Width::Any, Err(_)) => Ok(install("lib", &[(name.into(), bytes)])?.join(name)),
        (Width::Bits32, _) => Ok(install_for_all_platforms()?.join(PLATFORMS_OF_32_BITS[0]).join(name)),
        // A prefix may have the 64-bit library alone, on a machine with no place to write the other.
        (Width::Any, Ok(_)) => install_for_all_platforms()
            .map(|folder| folder.join("$PLATFORM").join(name))
            .or_else(|_| install_library(Width::Bits64)),
    }
}

/// The loader complains on the program's stderr of a library of the wrong width, so one path has to lead each process
/// to its own. That path is also right for 64 bits once a shell has expanded `$PLATFORM` to nothing.
fn install_for_all_platforms() -> Result<PathBuf> {
    let ((name, wide), (_, narrow)) = (c_shim::LIBRARY, shim_for_32_bits()?.library);
    let mut files = vec![(name.to_owned(), wide)];
    files.extend(PLATFORMS_OF_64_BITS.map(|platform| (format!("{platform}/{name}"), wide)));
    files.extend(PLATFORMS_OF_32_BITS.map(|platform| (format!("{platform}/{name}"), narrow)));
    // It shares the folder of the 64-bit library in the cache, which a container may have been given.
    find_in_prefix("lib/tracer", &files)
        .map_or_else(|| install_in_cache(&folder_name(&files[..1]), &files), Ok)
}

pub fn install_static_library(width: Width) -> Result<PathBuf> {
    let (folder, (name, bytes)) = match width {
        Width::Bits32 => ("lib/tracer/i686", shim_for_32_bits()?.archive),
        Width::Bits64 => ("lib", c_shim::ARCHIVE),
        Width::Any => bail!("a program is linked for one width; give --bits 32 or --bits 64"),
    };
    Ok(install(folder, &[(name.into(), bytes)])?.join(name))
}

pub fn install_import_library(_: Width) -> Result<PathBuf> {
    bail!("--import-library only works on Windows; here, link with the file that `tracer-cli shim` prints")
}

/// Returns their folder.
pub fn install_headers() -> Result<PathBuf> {
    install(
        "include",
        &c_shim::HEADERS.iter().map(|(name, text)| (name.to_string(), text.as_bytes())).collect::<Vec<_>>(),
    )
}

/// The folder of plans, which programs run as they do the library.
pub fn plan_folder() -> Result<PathBuf> {
    install_in_cache("plans", &[])
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn folder_name(files: &[File]) -> String {
    format!("{:016x}", tracer_rt::log::hash(files.iter().flat_map(|(_, bytes)| bytes.iter().copied())))
}

fn install(folder_in_prefix: &str, files: &[File]) -> Result<PathBuf> {
    find_in_prefix(folder_in_prefix, files).map_or_else(|| install_in_cache(&folder_name(files), files), Ok)
}

/// It takes no place to write, and a program that is linked with that library then loads no second copy.
fn find_in_prefix(name: &str, files: &[File]) -> Option<PathBuf> {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join(name).canonicalize().ok()?;
    let is_intact = |(name, bytes): &File| {
        let Ok(path) = folder.join(name).canonicalize() else { return false };
        let is_sound = |status: fs::Metadata| {
            status.is_file() && [0, user()].contains(&status.uid()) && status.mode() & 0o026 == 0o004
        };
        let is_safe = |path: &Path| path.parent().is_some_and(|parent| check_place(parent).is_ok());
        is_safe(&folder.join(name))
            && is_safe(&path)
            && path.metadata().is_ok_and(is_sound)
            && fs::read(&path).is_ok_and(|found| found == *bytes)
    };
    (check_spelling(&folder).is_ok() && files.iter().all(is_intact)).then_some(folder)
}

fn install_in_cache(name: &str, files: &[File]) -> Result<PathBuf> {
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
    let is_noexec = statvfs(existing).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC));
    ensure!(!is_noexec, "its file system is mounted noexec");
    Ok(())
}

fn install_in(root: &Path, name: &str, files: &[File]) -> Result<PathBuf> {
    check_spelling(root)?;
    let existing = root.ancestors().skip(1).take(2).find(|folder| folder.exists()).unwrap_or(root);
    check_place(&existing.canonicalize()?)?;
    let folder = root.join(name);
    for level in folder.ancestors().take(3).collect::<Vec<_>>().into_iter().rev() {
        make_folder(level, root)?;
    }
    for (name, bytes) in files {
        let path = folder.join(name);
        let parent = path.parent().unwrap_or(&folder);
        if fs::read(&path).ok().as_deref() == Some(bytes) {
            continue;
        }
        make_folder(parent, root)?;
        // The loader knows a link and its target for one library. Only files in subfolders repeat others.
        match files.iter().find(|(_, first)| first == bytes).filter(|(first, _)| first != name) {
            Some((first, _)) => {
                let link = |path: &Path| std::os::unix::fs::symlink(Path::new("..").join(first), path);
                tempfile::Builder::new().make_in(parent, link)?.persist(&path)?;
            }
            None => {
                let mut file = tempfile::NamedTempFile::new_in(parent)?;
                file.write_all(bytes)?;
                file.as_file().set_permissions(Permissions::from_mode(0o644))?;
                file.persist(&path)?;
            }
        }
    }
    Ok(folder)
}

/// A folder that is there already will do, unless it is within `root` and others can change it.
fn make_folder(folder: &Path, root: &Path) -> Result<()> {
    match fs::create_dir(folder) {
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755))?,
        Err(error) if !folder.exists() => return Err(error.into()),
        Err(_) => {}
    }
    let status = folder.symlink_metadata()?;
    let is_ours = status.is_dir() && status.uid() == user() && status.mode() & 0o022 == 0;
    ensure!(is_ours || !folder.starts_with(root), "others can change it");
    Ok(())
}
