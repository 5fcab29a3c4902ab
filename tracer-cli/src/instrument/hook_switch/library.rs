//! The sites of each module, found on a thread of their own so that the rings are drained meanwhile.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crossbeam::channel::{Sender, unbounded};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::binary::sites::{self, Owner, Patch};
use crate::binary::{Image, Search};
use crate::trace::Module;

/// What may be patched in one file.
#[derive(Default)]
pub struct Patches {
    by_owner: FxHashMap<Owner, Vec<(u64, Patch)>>,
    /// The entries of the offset table that own any, sorted.
    pub slots: Vec<u64>,
    /// Where its build id is in memory, and the bytes there.
    pub signature: Option<(u64, Vec<u8>)>,
    /// Why there are none, though it may call the hooks.
    pub problem: Option<String>,
}

impl Patches {
    fn read(module: &Module, search: &Search) -> Patches {
        let image = match Image::open(module, search) {
            Ok(image) => image,
            Err(problem) => return Patches { problem: Some(problem), ..Patches::default() },
        };
        let (file, mut patches) = (image.file.object(), Patches::default());
        let sites = sites::find(&image);
        patches.problem = sites.as_ref().err().map(|&problem| problem.into());
        for site in sites.unwrap_or_default() {
            if let (Some(owner), Some(patch)) = (site.owner, site.patch) {
                patches.by_owner.entry(owner).or_default().push((site.address, patch));
            }
        }
        let slots = patches
            .by_owner
            .keys()
            .filter_map(|owner| if let Owner::Slot(slot) = owner { Some(*slot) } else { None });
        patches.slots = slots.collect();
        patches.slots.sort_unstable();
        let note = file.section_by_name(".note.gnu.build-id").filter(|note| note.address() != 0);
        patches.signature = note.and_then(|note| Some((note.address(), note.data().ok()?.to_vec())));
        patches
    }

    /// False for a module that has only stubs, which its process takes off by itself.
    pub fn has_sites(&self) -> bool {
        !self.by_owner.is_empty()
    }

    pub fn of(&self, owner: Owner) -> &[(u64, Patch)] {
        self.by_owner.get(&owner).map_or(&[], Vec::as_slice)
    }

    /// From the first of `slots` to the end of the last.
    pub fn slot_span(&self) -> Option<Range<u64>> {
        Some(*self.slots.first()?..self.slots.last()? + 8)
    }
}

pub type Pending = Arc<OnceLock<Patches>>;

pub struct Library {
    search: Search,
    files: FxHashMap<Module, Pending>,
    /// `None` if no thread could be started.
    jobs: Option<Sender<(Module, Pending)>>,
}

impl Library {
    pub fn new(search: Search) -> Library {
        let ((jobs, queue), its_search) = (unbounded::<(Module, Pending)>(), search.clone());
        let work = move || {
            queue.into_iter().for_each(|(module, result)| _ = result.set(Patches::read(&module, &its_search)))
        };
        // It is not waited for: when the program has ended, its results are of no use.
        let started = std::thread::Builder::new().name("sites".into()).spawn(work);
        Library { search, files: FxHashMap::default(), jobs: started.ok().map(|_| jobs) }
    }

    /// Begins on a module, unless that has been done.
    pub fn request(&mut self, module: &Module) -> Pending {
        // A copy of a build under another path has the same sites.
        let key = Module {
            path: if module.build_id.is_empty() { module.path.clone() } else { Vec::new() },
            ..module.clone()
        };
        let pending = self.files.entry(key).or_insert_with(|| {
            let pending = Pending::default();
            if self.jobs.as_ref().is_none_or(|jobs| jobs.send((module.clone(), pending.clone())).is_err()) {
                let _ = pending.set(Patches::read(module, &self.search));
            }
            pending
        });
        pending.clone()
    }

    /// Begins on a program before it has been heard from.
    pub fn expect(&mut self, program: PathBuf) {
        crate::binary::module_at(&program).ok().map(|module| self.request(&module));
    }
}
