//! Makes room for a new trace, by the same rules as `tracer-cli record`.

use core::ffi::CStr;
use core::fmt;

use tracer_rt::settings::{BLOCKS_FILE, BLOCKS_MAGIC, RINGS_FILE, RINGS_MAGIC};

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

/// The folder, if it holds a finished trace; `None` if nothing or an empty folder is there.
fn earlier_trace(path: &CStr) -> Result<Option<File>, Refusal> {
    let folder = match File::open(path, sys::FOLDER) {
        Err(sys::ENOENT) => return Ok(None),
        Err(sys::ENOTDIR) if sys::status(path).is_ok() => return Err(Refusal::NotATrace),
        other => other?,
    };
    let (mut files, mut foreign, mut live) = (0, false, false);
    folder.list(|name| {
        let known = [(RINGS_FILE, RINGS_MAGIC), (BLOCKS_FILE, BLOCKS_MAGIC)];
        let magic =
            known.iter().find(|(known, _)| known.as_bytes() == name.to_bytes()).map(|(_, magic)| *magic);
        let (file, mut start) = (magic.and_then(|_| folder.open_inside(name, sys::READ).ok()), [0; 8]);
        files += 1;
        live |= file.as_ref().is_some_and(File::is_locked);
        foreign |= file.is_none_or(|file| file.read(&mut start).is_err() || Some(start) != magic);
    })?;
    match (live, foreign) {
        (true, _) => Err(Refusal::Live),
        (_, true) => Err(Refusal::NotATrace),
        _ => Ok((files > 0).then_some(folder)),
    }
}

/// Leaves an empty folder at `trace`. An earlier trace there becomes `.old`.
pub fn make_room(trace: &Path) -> Result<(), Refusal> {
    if earlier_trace(trace.c_str())?.is_some() {
        let old = Path::of(&[trace.bytes(), b".old"]);
        if let Some(folder) = earlier_trace(old.c_str()).map_err(|_| Refusal::OldIsNotATrace)? {
            for name in [RINGS_FILE, BLOCKS_FILE] {
                folder.remove_inside(Text::<16>::of(&[name.as_bytes()]).c_str());
            }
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
