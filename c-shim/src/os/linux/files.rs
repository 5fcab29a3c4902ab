//! Paths, locks and space for a trace, where they take more than one system call.

use super::sys::{self, Advice, Errno, File};
use crate::text::Path;

pub fn make_absolute(path: &mut Path, name: &[u8]) {
    if !name.starts_with(b"/") && path.fill(sys::current_folder) && path.bytes() != b"/" {
        path.push(b"/");
    }
    let name = name.strip_prefix(b"./").unwrap_or(name);
    path.push(&name[..name.iter().rposition(|&byte| byte != b'/').map_or(name.len(), |last| last + 1)]);
}

/// Keeps two runs that start at once from moving each other's traces. A lock that stays busy is done without.
pub fn lock_parent(trace: &Path) -> Option<File> {
    let end = trace.bytes().iter().rposition(|&byte| byte == b'/')?;
    let parent = File::open(Path::of(&[&trace.bytes()[..=end]]).c_str(), sys::FOLDER).ok()?;
    for _ in 0..100 {
        if parent.try_lock_whole() != Err(Errno(11)) {
            break;
        }
        sys::sleep(2_000_000);
    }
    Some(parent)
}

/// Sizes a new ring file. A kernel that cannot reserve its pages one by one has them all allocated now.
pub fn size_rings(file: &File, len: u64) -> sys::Result<()> {
    file.set_len(len)?;
    match sys::advise((&raw const len).addr(), 1, Advice::PopulateWrite) {
        Err(sys::EINVAL) => file.allocate(len),
        _ => Ok(()),
    }
}
