//! Switches off the hook calls of muted functions in running processes.
//!
//! It acts on what the rings show: an event of a muted function shows that its process still has calls to switch off.
//! So it need not follow forks, execs or loaded libraries, and a process that never calls a function costs nothing.

mod library;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::entries::Mapping;
use tracer_rt::muting;
use tracer_rt::region::Region;

use super::MutedCall;
use crate::binary::Search;
use crate::binary::sites::{Owner, Patch};
use crate::os::{self, Memory};
use crate::text::printable;
use crate::trace::Module;
use library::{Library, Patches, Pending};

/// Events that were written before a patch are still read for a while, and some sites are never patched. So a
/// function is looked at again after the first time, and then ever more rarely while there is nothing to do.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A process that cannot be patched for longer than this gets a warning.
const LONGEST_UNLOADING: Duration = Duration::from_secs(2);
/// Past this many, processes and layouts are forgotten, and looked at anew if they call again.
const REMEMBERED: usize = 256;
/// Sites that are closer than this are read together.
const READ_SPAN: u64 = 4096;

/// Stands for the id of any process in another PID namespace.
const FOREIGN: u32 = 0;

/// A module as some process has loaded it.
struct Loaded {
    module: Module,
    addresses: std::ops::Range<u64>,
    bias: u64,
    patches: Pending,
}

#[derive(Default)]
struct Process {
    memory: Option<Memory>,
    /// Since when every attempt to patch it has found it unloading a module.
    put_off_since: Option<Instant>,
    /// When each function may next be looked at, and the pause that led to that.
    visits: FxHashMap<MutedCall, (Instant, Duration)>,
}

pub struct HookSwitch<'a> {
    region: &'a Region,
    system: &'a os::System,
    library: Library,
    layouts: FxHashMap<u32, Rc<[Loaded]>>,
    processes: FxHashMap<u32, Process>,
    /// The functions to look at, by process and layout.
    wanted: FxHashMap<(u32, u32), FxHashSet<u64>>,
    pub patched_sites: u64,
    problems: BTreeSet<String>,
}

impl<'a> HookSwitch<'a> {
    /// It must be made before the program starts.
    pub fn new(
        region: &'a Region,
        system: &'a os::System,
        search: Search,
        program: PathBuf,
    ) -> HookSwitch<'a> {
        region.header().muting.plan();
        let mut library = Library::new(search);
        library.expect(program);
        HookSwitch {
            region,
            system,
            library,
            layouts: FxHashMap::default(),
            processes: FxHashMap::default(),
            wanted: FxHashMap::default(),
            patched_sites: 0,
            problems: BTreeSet::new(),
        }
    }

    /// `pid` is `None` for a process whose id means something else here.
    pub fn add_calls(&mut self, pid: Option<u32>, calls: Vec<MutedCall>) {
        let pid = pid.unwrap_or(FOREIGN);
        let (process, now) = (self.processes.get(&pid), Instant::now());
        let is_due = |call: &MutedCall| {
            process.and_then(|it| it.visits.get(call)).is_none_or(|(next, _)| *next <= now)
        };
        for MutedCall { layout, address } in calls.into_iter().filter(is_due) {
            self.wanted.entry((pid, layout)).or_default().insert(address);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Patches the functions whose calls have been seen, as far as its sites are known. The mutings must be in the trace by now.
    pub fn work(&mut self) {
        if self.processes.len() > REMEMBERED {
            self.processes.retain(|_, process| process.memory.as_ref().is_some_and(Memory::is_alive));
            self.processes.extract_if(|_, _| true).take(REMEMBERED / 4).for_each(drop);
        }
        for ((pid, layout), functions) in std::mem::take(&mut self.wanted) {
            let modules = self.modules(layout);
            let mut process = self.processes.remove(&pid).unwrap_or_default();
            // A large module that is still being read must not hold up the others, or be forgotten.
            let is_ready = |loaded: &Loaded| loaded.patches.get().is_some();
            let (ready, waiting): (FxHashSet<_>, FxHashSet<_>) =
                functions.into_iter().partition(|function| {
                    modules.iter().all(|loaded| !loaded.addresses.contains(function) || is_ready(loaded))
                });
            let patched =
                self.patch_process(pid, &mut process, layout, &modules, &ready).unwrap_or_else(|problem| {
                    self.problems.insert(problem);
                    Some(FxHashSet::default())
                });
            let (now, is_final) = (Instant::now(), modules.iter().all(is_ready));
            for address in ready.into_iter().filter(|_| patched.is_some()) {
                let (next, pause) =
                    process.visits.entry(MutedCall { layout, address }).or_insert((now, FIRST_PAUSE));
                let was_idle =
                    is_final && patched.as_ref().is_some_and(|patched| !patched.contains(&address));
                *pause = if was_idle { (*pause * 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
                *next = now + *pause;
            }
            self.wanted.extend((!waiting.is_empty()).then_some(((pid, layout), waiting)));
            self.processes.insert(pid, process);
        }
    }

    fn modules(&mut self, layout: u32) -> Rc<[Loaded]> {
        if self.layouts.len() > REMEMBERED {
            self.layouts.clear();
        }
        let (log, library) = (self.region.log(), &mut self.library);
        let read = || {
            let mappings: Vec<_> = Mapping::of_layout(log, layout).collect();
            let loaded = mappings.into_iter().rev().filter_map(|Mapping { file, bias, .. }| {
                let (module, range) = Module::from_log(log, file)?;
                let addresses = range.start.wrapping_add(bias)..range.end.wrapping_add(bias);
                Some(Loaded { patches: library.request(&module), module, addresses, bias })
            });
            loaded.collect()
        };
        self.layouts.entry(layout).or_insert_with(read).clone()
    }

    /// Returns the functions that had any calls left to switch off, or `None` if this is not the moment.
    fn patch_process(
        &mut self,
        pid: u32,
        process: &mut Process,
        layout: u32,
        modules: &[Loaded],
        functions: &FxHashSet<u64>,
    ) -> Result<Option<FxHashSet<u64>>, String> {
        let (region, system, mut patched) = (self.region, self.system, FxHashSet::default());
        let has_sites = modules.iter().any(|loaded| loaded.patches.get().is_some_and(Patches::has_sites));
        if has_sites && pid == FOREIGN {
            return Err("a process is in another PID namespace; record from inside it".into());
        }
        let mut functions = functions.clone();
        functions.retain(|&function| {
            let home = modules.iter().find(|loaded| loaded.addresses.contains(&function));
            let problem = home.and_then(|loaded| Some((loaded, loaded.patches.get()?.problem.as_ref()?)));
            self.problems.extend(
                problem.map(|(loaded, problem)| format!("in {}, {problem}", loaded.module.file_name())),
            );
            problem.is_none() && muting::mute(region, system, layout, function)
        });
        if functions.is_empty() || !has_sites {
            return Ok(Some(patched));
        }
        if !process.memory.as_ref().is_some_and(Memory::is_alive) {
            process.memory = Memory::open_if_in_run(pid, &region.preface().to_bytes())?;
        }
        let Some(memory) = &process.memory else { return Ok(Some(patched)) };
        let patch_all = |may_write: &dyn Fn() -> bool| {
            let ready = || modules.iter().filter_map(|loaded| Some((loaded, loaded.patches.get()?)));
            for (loaded, patches) in ready() {
                let is_its = |function: &u64| loaded.addresses.contains(function);
                if functions.iter().any(is_its) && !loaded.is_still_there(patches, memory) {
                    functions.retain(|function| !is_its(function));
                }
            }
            for (loaded, patches) in ready() {
                let sites = loaded.sites_of(&functions, patches, memory);
                if !sites.is_empty() && loaded.is_still_there(patches, memory) {
                    switch_off(&sites, memory, may_write, |function| {
                        self.patched_sites += 1;
                        patched.insert(function);
                    })?;
                }
            }
            Ok::<(), String>(())
        };
        let done = region.header().while_loaded(system, pid, patch_all).transpose()?;
        if done.is_some() {
            process.put_off_since = None;
        } else if process.put_off_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_UNLOADING {
            return Err("a process stayed inside dlclose, or died there with an older shim".into());
        }
        Ok(done.map(|()| patched))
    }

    /// Why some calls were not switched off.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|problem| {
            format!("some throttled or hidden functions were left out of the trace but still paid for their hooks, which could not be switched off: {}", printable(problem))
        })
    }
}

/// A site in a process, and the function there that it belongs to.
struct Target {
    address: u64,
    patch: Patch,
    function: u64,
}

impl Loaded {
    /// By address.
    fn sites_of(&self, functions: &FxHashSet<u64>, patches: &Patches, memory: &Memory) -> Vec<Target> {
        let own = functions.iter().filter(|function| self.addresses.contains(function));
        let mut owners: Vec<_> =
            own.map(|&function| (Owner::Address(function.wrapping_sub(self.bias)), function)).collect();
        if let Some(span) = patches.slot_span()
            && let Ok(table) =
                memory.read_all::<u8>(span.start.wrapping_add(self.bias), (span.end - span.start) as usize)
        {
            owners.extend(patches.slots.iter().filter_map(|&slot| {
                let function = u64::from_le_bytes(*table[(slot - span.start) as usize..].first_chunk()?);
                functions.contains(&function).then_some((Owner::Slot(slot), function))
            }));
        }
        let targets = owners.into_iter().flat_map(|(owner, function)| {
            patches.of(owner).iter().map(move |&(site, patch)| Target {
                address: site.wrapping_add(self.bias),
                patch,
                function,
            })
        });
        let mut targets: Vec<_> = targets.collect();
        targets.sort_unstable_by_key(|target| target.address);
        targets
    }

    /// Another library may have taken its place, and may have the same instructions in the same places.
    fn is_still_there(&self, patches: &Patches, memory: &Memory) -> bool {
        match &patches.signature {
            Some((address, expected)) => memory
                .read_all::<u8>(address.wrapping_add(self.bias), expected.len())
                .is_ok_and(|found| found == *expected),
            None => memory.is_mapped_from(self.addresses.start, &os::path_from_bytes(&self.module.path)),
        }
    }
}

/// Leaves an instruction alone unless it is as in the file: it may be patched already, or have a breakpoint.
fn switch_off(
    mut sites: &[Target],
    memory: &Memory,
    may_write: &dyn Fn() -> bool,
    mut done: impl FnMut(u64),
) -> Result<(), String> {
    while let Some(start) = sites.first().map(|site| site.address) {
        let near;
        (near, sites) = sites.split_at(sites.partition_point(|site| site.address - start < READ_SPAN));
        let place = |site: &Target| {
            (site.address - start) as usize..(site.address - start) as usize + site.patch.original().len()
        };
        let Ok(code) = memory.read_all::<u8>(start, near.last().map_or(0, |site| place(site).end)) else {
            continue;
        };
        for site in near.iter().filter(|site| code.get(place(site)) == Some(site.patch.original())) {
            if !may_write() || !memory.write_code(site.address, site.patch.replacement)? {
                return Ok(());
            }
            done(site.function);
        }
    }
    Ok(())
}
