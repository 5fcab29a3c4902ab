//! Makes room for a new trace, by the same rules as `tracer-cli record`.

use core::ffi::CStr;
use core::fmt;

use tracer_rt::settings::{RINGS_FILE, magic_of};

use crate::os::sys::{self, Errno, File};
use crate::text::{Path, Text};

pub enum Refusal {
    NotATrace,
    OldIsNotATrace,
    Live,
    System(Errno),
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Refusal {
        Refusal::System(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Refusal::NotATrace => out.write_str("something that is not a trace is there"),
            Refusal::OldIsNotATrace => {
                out.write_str("its .old name is taken by something other than a finished trace")
            }
            Refusal::Live => out.write_str("a running program is writing there"),
            Refusal::System(error) => error.fmt(out),
        }
    }
}

pub fn open_rings(trace: &Path, flags: usize) -> sys::Result<File> {
    File::open(trace.c_str(), sys::FOLDER)?
        .open_inside(Text::<16>::of(&[RINGS_FILE.as_bytes()]).c_str(), flags)
}

/// False if nothing or an empty folder is there.
fn has_finished_trace(path: &CStr) -> Result<bool, Refusal> {
    let folder = match File::open(path, sys::FOLDER) {
        Err(sys::ENOENT) => return Ok(false),
        Err(sys::ENOTDIR) if sys::status(path).is_ok() => return Err(Refusal::NotATrace),
        other => other?,
    };
    let (mut files, mut foreign, mut live) = (0, false, false);
    folder.list(|name| {
        let magic = magic_of(name.to_bytes());
        let (file, mut start) = (magic.and_then(|_| folder.open_inside(name, sys::READ).ok()), [0; 8]);
        files += 1;
        live |= file.as_ref().is_some_and(File::is_locked);
        foreign |= match file.map(|file| file.read(&mut start)) {
            // A run that is killed before its first write leaves an empty file.
            Some(Ok(0)) => false,
            Some(Ok(_)) => magic.is_none_or(|magic| !start.starts_with(magic)),
            _ => true,
        };
    })?;
    match (live, foreign) {
        (true, _) => Err(Refusal::Live),
        (_, true) => Err(Refusal::NotATrace),
        _ => Ok(files > 0),
    }
}

/// Leaves an empty folder at `trace`. An earlier trace there becomes `.old`.
pub fn make_room(trace: &Path) -> Result<(), Refusal> {
    if has_finished_trace(trace.c_str())? {
        let old = Path::of(&[trace.bytes(), b".old"]);
        if has_finished_trace(old.c_str()).map_err(|_| Refusal::OldIsNotATrace)? {
            let folder = File::open(old.c_str(), sys::FOLDER)?;
            folder.list(|name| _ = magic_of(name.to_bytes()).map(|_| folder.remove_inside(name)))?;
        }
        sys::rename(trace.c_str(), old.c_str())?;
    }
    match sys::make_private_folder(trace.c_str()) {
        Ok(()) | Err(sys::EEXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Takes away what a failed attempt has left.
pub fn remove(trace: &Path) {
    if let Ok(folder) = File::open(trace.c_str(), sys::FOLDER) {
        folder.remove_inside(Text::<16>::of(&[RINGS_FILE.as_bytes()]).c_str());
    }
    sys::remove_folder(trace.c_str());
}
