//! The files of modules that only a running process can still reach: those in a container, and those that have
//! been replaced or deleted.

use std::sync::{Mutex, PoisonError};

use object::Object;
use rustc_hash::FxHashMap;

use super::locate::open_each;
use super::{ObjectFile, Search};
use crate::os;
use crate::trace::Module;

pub struct LiveFiles {
    processes: Box<dyn Fn() -> Vec<u32> + Send + Sync>,
    /// They are copies, because an open file would keep the program from unmounting its file system.
    copies: Mutex<FxHashMap<Module, Copies>>,
}

#[derive(Clone)]
pub struct Copies {
    pub binary: ObjectFile,
    pub debug_file: Option<ObjectFile>,
}

fn copy(file: &ObjectFile) -> Option<ObjectFile> {
    let copy = ObjectFile::copy(&mut &file.bytes[..], &file.path).ok()?;
    Some(ObjectFile { modified_ns: file.modified_ns, ..copy })
}

fn copy_from_process(pid: u32, module: &Module) -> Option<Copies> {
    let binary = open_each(os::code_files(pid)).find(|file| file.is_build_of(module))?;
    let mut debug_file = None;
    if !binary.object().has_debug_symbols() {
        let root = os::root_of(pid);
        let found = Search::new(Some(root.clone()), Vec::new()).separate_debug_file(module, &binary);
        debug_file = found.ok().flatten().filter(|file| file.path.starts_with(root));
    }
    Some(Copies { binary: copy(&binary)?, debug_file: debug_file.as_ref().and_then(copy) })
}

impl LiveFiles {
    /// `processes` lists those of the run that are alive whenever it is called.
    pub fn new(processes: impl Fn() -> Vec<u32> + Send + Sync + 'static) -> LiveFiles {
        LiveFiles { processes: Box::new(processes), copies: Mutex::default() }
    }

    /// The files that [`LiveFiles::find`] has copied.
    pub fn copied(&self, module: &Module) -> Option<Copies> {
        let key = Module { problem: None, ..module.clone() };
        self.copies.lock().unwrap_or_else(PoisonError::into_inner).get(&key).cloned()
    }

    pub fn find(&self, module: &Module) -> Option<Copies> {
        self.copied(module).or_else(|| {
            let Some(found) = (self.processes)().into_iter().find_map(|pid| copy_from_process(pid, module))
            else {
                // Another thread may have been in time.
                return self.copied(module);
            };
            let key = Module { problem: None, ..module.clone() };
            self.copies.lock().unwrap_or_else(PoisonError::into_inner).insert(key, found.clone());
            Some(found)
        })
    }
}
