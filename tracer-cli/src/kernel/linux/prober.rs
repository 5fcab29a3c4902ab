//! Keeps each process's probes in step with the code that it has mapped.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use anyhow::{Result, bail, ensure};
use perf_event_open_sys::bindings as abi;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Shared;
use super::code::{self, Probe};
use super::patched::PatchedCode;
use super::perf::{self, Event};
use super::queue::{Change, Sites};
use super::specs::{FileId, Loaded, Specs};
use super::uprobes::{self, Link, Uprobes};
use crate::binary::Search;
use crate::kernel::{Method, Notice, ObserverConfig, Tracee};
use crate::os::process::{self, Mapping};
use crate::text::counted;

const IS_PATCHED: &str = "--patch, --library-calls or another probe has replaced or moved that code in the process; probe a function that they have left alone, or run the program without them";

#[derive(Default)]
struct Process {
    /// The probes that are set, by their target and their module's load bias. `None` stands for one that could not
    /// be.
    set: FxHashMap<(u32, u64), Option<Rc<Probe>>>,
    /// The perf events of each breakpoint, by its address.
    breakpoints: FxHashMap<u64, Vec<(i32, Event)>>,
    /// The BPF links of uprobes. They hold wherever their file is mapped, also after `exec`.
    links: Vec<Link>,
    linked: FxHashSet<(FileId, u64)>,
    /// Its loader has yet to resolve an ifunc that is probed, which no event will tell of.
    awaits_loader: bool,
}

pub struct Prober<'a> {
    shared: &'a Shared,
    specs: Specs,
    uprobes: Option<Uprobes>,
    processes: FxHashMap<u32, Process>,
    removals: Vec<JoinHandle<()>>,
    /// The ranks of the specs that have been set somewhere, or failed to be.
    tried: FxHashSet<usize>,
    warned: FxHashSet<String>,
    has_reported_unmatched: bool,
    /// The program runs without the shim, so nothing in it reports exceptions or waits for its probes.
    pub lacks_shim: bool,
}

fn breakpoint(address: u64) -> abi::perf_event_attr {
    let mut attributes = perf::sampling(abi::PERF_TYPE_BREAKPOINT, 0, code::REGISTER_MASK);
    attributes.bp_type = abi::HW_BREAKPOINT_X;
    (attributes.bp_addr, attributes.bp_len) = (address, size_of::<usize>() as u64);
    // Each process gets its own, since their modules go their own ways.
    attributes.set_inherit(1);
    attributes.set_inherit_thread(1);
    attributes.set_remove_on_exec(1);
    attributes
}

impl<'a> Prober<'a> {
    /// Refuses the probes that can be seen to be wrong. A running process has its probes when this returns.
    pub fn new(
        shared: &'a Shared,
        config: &ObserverConfig,
        tracee: Tracee,
        search: Search,
    ) -> Result<Prober<'a>> {
        code::check_machine()?;
        let uprobes = match config.method {
            Some(Method::Patch) => bail!(
                "a process that was started with the shim cannot be patched later; leave out --probe-method"
            ),
            Some(Method::Breakpoints) => Err("uprobes have no such limit".into()),
            _ => Uprobes::new(&shared.rings, code::REGISTER_MASK, uprobes::has_links()),
        };
        let method: String = match &uprobes {
            Ok(_) => "probing with uprobes, at the cost of a trap into the kernel for each hit".into(),
            Err(why) if config.method == Some(Method::Uprobes) => bail!("{why}; leave out --probe-method"),
            Err(why) => format!(
                "probing with hardware breakpoints: a process has {}, and a function takes one for its entry and one for each exit ({why})",
                code::BREAKPOINTS
            ),
        };
        let lacks_shim = match tracee {
            Tracee::NextExec(program) => {
                crate::binary::ObjectFile::open(program).is_ok_and(|file| file.is_static())
            }
            Tracee::Process(_) => true,
        };
        let mut prober = Prober {
            shared,
            specs: Specs::new(&config.probes, search, lacks_shim),
            uprobes: uprobes.ok(),
            processes: FxHashMap::default(),
            removals: Vec::new(),
            tried: FxHashSet::default(),
            warned: FxHashSet::default(),
            has_reported_unmatched: false,
            lacks_shim,
        };
        prober.check(tracee)?;
        let nor_patches = config.why_not_patched.as_ref().map(|why| format!("; a patch will not do ({why})"));
        shared.notices().push(Notice::Info(method + &nor_patches.unwrap_or_default()));
        if let Tracee::Process(pid) = tracee {
            prober.has_reported_unmatched = true;
            prober.update_process(pid);
        }
        Ok(prober)
    }

    fn check(&mut self, tracee: Tracee) -> Result<()> {
        match tracee {
            Tracee::NextExec(program) => {
                // It may be a script.
                if let Ok(id) = self.specs.open_program(program, &program.canonicalize()?) {
                    self.specs.place_in_fixed(id);
                }
            }
            Tracee::Process(pid) => {
                let mappings = process::mappings(pid);
                ensure!(mappings.is_ok(), "cannot look into process {pid}; run as its user");
                let mappings = mappings?;
                let patched = PatchedCode::of(pid, &mappings);
                for loaded in self.specs.in_process(pid, &mappings) {
                    if let Some(spec) = self.specs.spec(loaded.placed.rank) {
                        ensure!(!self.is_patched(&loaded, &patched), "cannot probe {spec}: {IS_PATCHED}");
                    }
                }
            }
        }
        if let Some(refusal) = self.specs.refusals.first() {
            bail!("{refusal}");
        }
        match self.specs.unmatched().first().filter(|_| matches!(tracee, Tracee::Process(_))) {
            Some((spec, why)) => bail!("cannot probe {spec}: {why}"),
            None => Ok(()),
        }
    }

    fn is_patched(&self, loaded: &Loaded, patched: &PatchedCode) -> bool {
        let Some(file) = loaded.file.and_then(|id| self.specs.file(id)) else { return false };
        patched.covers(file.code.image(), loaded.bias, &loaded.placed.probe.addresses())
    }

    pub fn warn(&mut self, warning: String) {
        if self.warned.insert(warning.clone()) {
            self.shared.notices().push(Notice::Warning(warning));
        }
    }

    /// Looks at the processes that have changed. If it `was_asked`, one of them is waiting.
    pub fn update(&mut self, was_asked: bool) {
        let changes = {
            let mut queue = self.shared.queue();
            queue.advance();
            std::mem::take(&mut queue.changes)
        };
        let mut changed = Vec::new();
        for (pid, change) in changes {
            match change {
                Change::ForkedFrom(parent) => {
                    self.forget(pid);
                    if process::share_memory(pid, parent) {
                        continue;
                    }
                }
                Change::Executed => {
                    let process = self.processes.entry(pid).or_default();
                    process.set.clear();
                    process.breakpoints.clear();
                }
                Change::Other => {}
            }
            changed.push(pid);
        }
        changed
            .extend(self.processes.iter().filter(|(_, process)| process.awaits_loader).map(|(&pid, _)| pid));
        changed.sort_unstable();
        changed.dedup();
        changed.into_iter().for_each(|pid| self.update_process(pid));
        std::mem::take(&mut self.specs.refusals).into_iter().for_each(|refusal| self.warn(refusal));
        std::mem::take(&mut self.specs.warnings).into_iter().for_each(|warning| self.warn(warning));
        // Once the program itself has first asked for its probes, say which of them match nothing yet. Our own
        // requests come before it has any code.
        if was_asked
            && !self.shared.stopping.load(SeqCst)
            && !self.processes.is_empty()
            && !std::mem::replace(&mut self.has_reported_unmatched, true)
        {
            let remarks = self.specs.unmatched().into_iter().map(|(spec, _)| {
                Notice::Info(format!(
                    "{spec} is not in the code that is loaded so far, and will be probed if it appears"
                ))
            });
            self.shared.notices().extend(remarks);
        }
    }

    fn forget(&mut self, pid: u32) {
        self.removals.retain(|removal| !removal.is_finished());
        self.removals.extend(
            self.processes.remove(&pid).into_iter().flat_map(|process| uprobes::remove(process.links)),
        );
    }

    /// Hits up to now are still read with the sites that were there before.
    fn publish(&self, pid: u32, sites: Option<Sites>) {
        let mut queue = self.shared.queue();
        queue.advance();
        // The next round starts afresh with a process that has been replaced meanwhile.
        let is_stale =
            queue.changes.iter().any(|&(changed, change)| changed == pid && change != Change::Other);
        match (&mut queue.sites, sites.filter(|_| !is_stale)) {
            (Some(all), Some(sites)) => _ = all.insert(pid, sites),
            (Some(all), None) => _ = all.remove(&pid),
            (None, _) => {}
        }
    }

    fn update_process(&mut self, pid: u32) {
        let mappings = match process::mappings(pid) {
            Ok(mappings) if mappings.is_empty() => {
                self.publish(pid, None);
                return self.forget(pid);
            }
            Ok(mappings) => mappings,
            Err(_) => {
                return self.warn(
                    "a process got no new probes: it is another user's or not dumpable; run as root".into(),
                );
            }
        };
        let mut loaded = self.specs.in_process(pid, &mappings);
        self.drop_patched(pid, &mappings, &mut loaded);
        let mut process = self.processes.remove(&pid).unwrap_or_default();
        process.awaits_loader = loaded.iter().any(|loaded| loaded.is_tentative);
        // Breakpoints are too few to spend on code that may never run.
        loaded.retain(|loaded| self.uprobes.is_some() || !loaded.is_tentative);
        let key = |loaded: &Loaded| (loaded.placed.probe.target.id, loaded.bias);
        let keys: FxHashSet<_> = loaded.iter().map(key).collect();
        let had = process.set.len();
        process.set.retain(|key, _| keys.contains(key));
        if process.set.len() < had || keys.len() > had {
            let sites = process.sites();
            process.breakpoints.retain(|address, _| sites.contains_key(address));
            let new: Vec<_> =
                loaded.iter().filter(|loaded| !process.set.contains_key(&key(loaded))).collect();
            self.link_together(pid, &mut process, &new);
            new.into_iter().for_each(|loaded| self.set(pid, &mut process, loaded));
            // Hits count from here on, when all of a function's probes are in place.
            self.publish(pid, Some(process.sites()));
        }
        self.processes.insert(pid, process);
    }

    /// Probes that are set already count too. A breakpoint leaves the code as it is, and so does not keep a patch away.
    fn drop_patched(&mut self, pid: u32, mappings: &[Mapping], loaded: &mut Vec<Loaded>) {
        let patched = PatchedCode::of(pid, mappings);
        let dropped: Vec<_> = loaded.extract_if(.., |loaded| self.is_patched(loaded, &patched)).collect();
        for rank in dropped.iter().map(|loaded| loaded.placed.rank) {
            self.tried.insert(rank);
            if let Some(spec) = self.specs.spec(rank) {
                self.warn(format!("cannot probe {spec}: {IS_PATCHED}"));
            }
        }
    }

    fn set(&mut self, pid: u32, process: &mut Process, loaded: &Loaded) {
        let (probe, rank) = (&loaded.placed.probe, loaded.placed.rank);
        let key = (probe.target.id, loaded.bias);
        // The probes that we add ourselves have no spec, and their failures are not reported.
        let spec = self.specs.spec(rank).map(ToString::to_string);
        let file = loaded.file.filter(|_| self.uprobes.is_some());
        let needed = |probe: &Probe| {
            let addresses = probe.addresses().into_iter().map(|address| address.wrapping_add(loaded.bias));
            addresses.filter(|address| !process.breakpoints.contains_key(address)).collect::<Vec<_>>()
        };
        let free = code::BREAKPOINTS - process.breakpoints.len();
        let mut choices = [Some(probe.clone()), probe.entry_alone.clone()].into_iter().flatten();
        let chosen = choices.find(|probe| file.is_some() || needed(probe).len() <= free);
        if let Some(spec) = spec.as_ref().filter(|_| !chosen.as_ref().is_some_and(|it| Rc::ptr_eq(it, probe)))
        {
            let outcome = if chosen.is_some() {
                "is probed at its entry alone, as an instant"
            } else {
                "is not probed"
            };
            let needs = counted(probe.addresses().len() as u64, "hardware breakpoint");
            let cure = if loaded.file.is_some() { "; with CAP_SYS_ADMIN there is no such limit" } else { "" };
            self.warn(format!("{spec} {outcome}: it takes {needs}, with {free} left{cure}"));
        }
        self.tried.insert(rank);
        process.set.insert(key, chosen.clone());
        let Some(probe) = chosen else { return };
        let addresses = needed(&probe);
        let result = match file {
            Some(file) => self.link(pid, process, file, probe.addresses()),
            None => self.set_breakpoints(pid, process, addresses),
        };
        if let Err(why) = result {
            process.set.insert(key, None);
            spec.filter(|_| process::is_running(pid))
                .inspect(|spec| self.warn(format!("cannot probe {spec}: {why}")));
        }
    }

    /// Each link waits for the kernel, so a file gets one for all its probes. If that fails, they get one each.
    fn link_together(&self, pid: u32, process: &mut Process, new: &[&Loaded]) {
        let mut by_file: FxHashMap<FileId, Vec<u64>> = FxHashMap::default();
        for (file, loaded) in new.iter().filter_map(|loaded| Some((loaded.file?, loaded))) {
            by_file.entry(file).or_default().extend(loaded.placed.probe.addresses());
        }
        by_file.into_iter().for_each(|(file, addresses)| _ = self.link(pid, process, file, addresses));
    }

    fn link(&self, pid: u32, process: &mut Process, id: FileId, addresses: Vec<u64>) -> Result<(), String> {
        /// The kernel's own code for an instruction that it cannot step over.
        const ENOTSUPP: i32 = 524;
        let (Some(uprobes), Some(file)) = (&self.uprobes, self.specs.file(id)) else { return Ok(()) };
        let offsets = addresses.into_iter().filter_map(|address| file.code.image().file_offset(address));
        let mut offsets: Vec<_> = offsets.filter(|&offset| !process.linked.contains(&(id, offset))).collect();
        offsets.sort_unstable();
        offsets.dedup();
        if !offsets.is_empty() {
            let link =
                uprobes.link(pid, &file.code.file, &offsets).map_err(|error| match error.raw_os_error() {
                    Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC) => {
                        "a uprobe cannot stand on that instruction; try --probe-method breakpoints".into()
                    }
                    _ => format!("{error}; try --probe-method breakpoints"),
                });
            process.links.push(link?);
            process.linked.extend(offsets.into_iter().map(|offset| (id, offset)));
        }
        Ok(())
    }

    fn set_breakpoints(&self, pid: u32, process: &mut Process, addresses: Vec<u64>) -> Result<(), String> {
        let open = |address| Ok((address, self.shared.rings.open_in_threads(breakpoint(address), pid)?));
        let opened: std::io::Result<Vec<_>> = addresses.into_iter().map(open).collect();
        process.breakpoints.extend(opened.map_err(|error| perf::refusal(&error, 2))?);
        Ok(())
    }

    /// Takes the probes away, and tells of those that were never set.
    pub fn finish(mut self) {
        // Probes do not all go at one moment, so the hits from here on would not pair up.
        let mut queue = self.shared.queue();
        queue.advance();
        queue.sites = None;
        drop(queue);
        self.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.forget(pid));
        let mut unset: Vec<_> =
            self.specs.unmatched().iter().map(|(spec, why)| format!("cannot probe {spec}: {why}")).collect();
        let unloaded = self.specs.found().filter(|(rank, _)| !self.tried.contains(rank));
        unset.extend(unloaded.map(|(_, spec)| format!("{spec} was not probed: its file was never loaded")));
        unset.into_iter().for_each(|warning| self.warn(warning));
        self.removals.into_iter().for_each(|removal| _ = removal.join());
    }
}

impl Process {
    fn sites(&self) -> Sites {
        let mut sites = Sites::default();
        for (&(_, bias), probe) in &self.set {
            for (address, site) in probe.iter().flat_map(|probe| probe.sites(bias)) {
                sites.entry(address).or_default().push(site);
            }
        }
        sites.values_mut().for_each(|here| here.sort_by_key(code::Site::order));
        sites
    }
}
