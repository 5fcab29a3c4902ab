//! Files and folders that appear only when they are complete.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Stdout, buffered};
use crate::text::quoted;

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// The user has never heard of the temporary file that the error names.
fn without_scratch_name(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("its folder does not exist; make that first"),
        kind => kind.into(),
    }
}

/// Writes a file that appears only when it is complete. `-` is standard output.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if is_stdout(path) {
        return buffered(Stdout(io::stdout()), write);
    }
    crate::os::survive_file_size_limit();
    let write = || {
        // A device or a link is written through, not replaced.
        if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
            return buffered(fs::File::create(path)?, write);
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let file = crate::os::ordinary_file_in(folder).map_err(without_scratch_name)?;
        buffered(file.as_file(), write)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", quoted(path)))
}

/// Fills a folder that appears only when it is complete, in place of nothing but an earlier export. `fill`
/// gets the folder to write in, and its absolute path to be, which is also returned.
pub fn write_folder<T>(
    path: &Path,
    is_export: fn(&Path) -> bool,
    fill: impl FnOnce(&Path, &Path) -> Result<T>,
) -> Result<(T, PathBuf)> {
    crate::os::survive_file_size_limit();
    let home: PathBuf = path.canonicalize().or_else(|_| std::path::absolute(path))?.components().collect();
    let is_taken = || home.symlink_metadata().is_ok();
    let check = || {
        let is_empty = fs::read_dir(&home).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            !is_taken() || is_empty || is_export(&home),
            "something that is not an earlier export is there; choose another path with -o"
        );
        Ok(())
    };
    check()?;
    // It is not hidden, since it can be large and a kill leaves it behind.
    let scratch =
        tempfile::Builder::new().prefix("partial-export-").tempdir_in(home.parent().unwrap_or(&home));
    let scratch = scratch.map_err(without_scratch_name)?;
    let (new, old) = (scratch.path().join("new"), scratch.path().join("old"));
    fs::create_dir(&new)?;
    let result = fill(&new, &home)?;
    check()?;
    if is_taken() {
        fs::rename(&home, &old)?;
    }
    fs::rename(new, &home).inspect_err(|_| _ = fs::rename(old, &home))?;
    Ok((result, home))
}
