//! From what the user has asked for to probes in files.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::binding::{self, Binding, Reached};
use super::code::{Code, Probe, in_registers};
use crate::binary::Search;
use crate::os::process::Mapping;
use crate::text::quoted;
use crate::values::{self, Spec};

/// No process maps anything outside these.
const USER_ADDRESSES: std::ops::Range<u64> = 0x1_0000..1 << 56;
const CATCH: &str = "__cxa_begin_catch";
const LOADER: &str = "ld-linux-x86-64.so";
/// The rank of a probe of our own.
const OWN: usize = usize::MAX;

/// A device and an inode.
pub type FileId = (u64, u64);

enum State {
    /// With the reason, as far as one is known yet.
    Waiting(Option<String>),
    Found,
    /// It has been refused, or repeats another.
    Settled,
}

struct Wanted {
    spec: Spec,
    /// For a path that exists. Any other is the name of a module.
    file: Option<FileId>,
    state: State,
    /// For an address in memory that no file describes.
    loose: Option<Rc<Probe>>,
}

pub struct File {
    pub code: Code,
    pub probes: Vec<Placed>,
}

#[derive(Clone)]
pub struct Placed {
    /// The place of its spec on the command line.
    pub rank: usize,
    pub probe: Rc<Probe>,
    /// A process gets the probe if it reaches the code by any of these.
    bindings: Vec<Binding>,
}

impl Placed {
    fn new(rank: usize, probe: Rc<Probe>) -> Placed {
        Placed { rank, probe, bindings: vec![Binding::Always] }
    }
}

/// A probe in a process.
pub struct Loaded {
    pub placed: Placed,
    pub file: Option<FileId>,
    /// What to add to its addresses.
    pub bias: u64,
    /// It is on an implementation of an ifunc, and the loader is about to choose one.
    pub is_tentative: bool,
}

pub struct Specs {
    /// These two are by rank.
    requests: Vec<values::Probe>,
    wanted: Vec<Wanted>,
    search: Search,
    /// Whether exception handlers get a probe.
    pub catches: bool,
    /// `None` for what is no ELF file, or is the shim.
    pub files: FxHashMap<FileId, Option<File>>,
    /// By what the process's map says, which on some file systems is not what `stat` says.
    mapped: FxHashMap<(String, u64), Option<FileId>>,
    /// Why probes are refused, in words for the user.
    pub refusals: Vec<String>,
    /// What the probes that are set will lack.
    pub warnings: Vec<String>,
}

fn id_of(path: &Path) -> Option<FileId> {
    path.metadata().ok().filter(|status| status.is_file()).map(|status| (status.dev(), status.ino()))
}

impl Specs {
    /// Checks all that can be checked without a process.
    pub fn new(requests: &[values::Probe], search: Search, catches: bool) -> Specs {
        let specs = || requests.iter().map(|request| &request.spec);
        let wanted = specs().map(|spec| {
            let file = if let Spec::InFile(path, _) = spec { id_of(path) } else { None };
            Wanted { spec: spec.clone(), file, state: State::Waiting(None), loose: None }
        });
        let (files, mapped) = Default::default();
        let mut all = Specs {
            requests: requests.to_vec(),
            wanted: wanted.collect(),
            search,
            catches,
            files,
            mapped,
            refusals: Vec::new(),
            warnings: Vec::new(),
        };
        for (rank, spec) in specs().enumerate() {
            match spec {
                Spec::InFile(path, _) if all.wanted[rank].file.is_some() => {
                    if let Err(why) = all.open(path, &path.canonicalize().unwrap_or_default()) {
                        all.refuse(rank, &why);
                    }
                }
                Spec::InFile(path, _) if path.components().count() > 1 => all.refuse(rank, "there is no such file"),
                Spec::Address(address) if !USER_ADDRESSES.contains(address) => all.refuse(
                    rank,
                    &format!("that address is unmapped in every process; one from nm or objdump is written FILE+{address:#x}"),
                ),
                _ => {}
            }
        }
        all
    }

    pub fn spec(&self, rank: usize) -> Option<&Spec> {
        self.wanted.get(rank).map(|wanted| &wanted.spec)
    }

    fn refuse(&mut self, rank: usize, why: &str) {
        let wanted = &mut self.wanted[rank];
        self.refusals.push(format!("cannot probe {}: {why}", wanted.spec));
        wanted.state = State::Settled;
    }

    /// The ranks that have the same spec as `rank`, as a probe and its captures do.
    fn ranks_like(&self, rank: usize) -> Vec<usize> {
        (0..self.wanted.len()).filter(|&other| self.wanted[other].spec == self.wanted[rank].spec).collect()
    }

    /// `ranks` are all that want this address. They share one probe.
    fn place(&mut self, rank: usize, ranks: &[usize], file: &mut File, address: u64, binding: Binding) {
        let is_same = |placed: &&mut Placed| placed.rank != OWN && placed.probe.target.address == address;
        if let Some(placed) = file.probes.iter_mut().find(is_same) {
            placed.bindings.push(binding);
            if matches!(self.wanted[rank].state, State::Waiting(_)) {
                self.wanted[rank].state = State::Settled;
            }
            return;
        }
        match file.code.probe(address, &self.requests, ranks) {
            Ok(probe) => {
                file.probes.push(Placed { rank, probe: Rc::new(probe), bindings: vec![binding] });
                self.wanted[rank].state = State::Found;
                self.warnings.extend(file.code.missing_debug_file());
            }
            Err(why) => self.refuse(rank, &why),
        }
    }

    /// Finds the probes of a program that has not started yet, and so can wait for a debuginfod server.
    pub fn open_program(&mut self, path: &Path, name: &Path) -> Result<FileId, String> {
        self.open_with(path, name, &self.search.with_debuginfod())
    }

    /// Finds the probes of a file, which the program knows as `name`.
    fn open(&mut self, path: &Path, name: &Path) -> Result<FileId, String> {
        self.open_with(path, name, &self.search.clone())
    }

    fn open_with(&mut self, path: &Path, name: &Path, search: &Search) -> Result<FileId, String> {
        let id = id_of(path).ok_or("there is no such file")?;
        if self.files.contains_key(&id) {
            return Ok(id);
        }
        // Debug files are found by way of the name, if that leads to the same file here.
        let code = Code::open(if id_of(name) == Some(id) { name } else { path }, name, search)?;
        let mut file = File { code, probes: Vec::new() };
        // A program that links the static library has the shim's functions too.
        if file.code.image().file.has_shim() && !file.code.image().defines("main") {
            self.files.insert(id, None);
            return Ok(id);
        }
        let (mut patterns, pattern_ranks) = values::Probe::patterns(&self.requests);
        let matched: FxHashMap<_, _> =
            pattern_ranks.into_iter().zip(file.code.functions_matching(&mut patterns)).collect();
        let (mut all_targets, mut ranks_at) = (Vec::new(), FxHashMap::<u64, Vec<usize>>::default());
        for rank in 0..self.wanted.len() {
            let Wanted { spec, file: wanted_file, state, .. } = &mut self.wanted[rank];
            let targets = match spec {
                // The loader has private copies of the C library's functions, which nobody means.
                Spec::Function(name) if !name.starts_with('_') && file.code.is_called(LOADER.as_ref()) => {
                    Vec::new()
                }
                Spec::Function(_) => {
                    let symbols = matched.get(&rank).map_or(&[][..], Vec::as_slice);
                    let targets = binding::targets(file.code.image(), symbols);
                    if targets.is_empty() && !symbols.is_empty() && matches!(state, State::Waiting(_)) {
                        let why = "it is an indirect function, and the code that its resolver chooses cannot be told or is in the vDSO; probe a caller, or that code by its address";
                        *state = State::Waiting(Some(why.into()));
                    }
                    targets
                }
                Spec::InFile(_, address) if *wanted_file == Some(id) => vec![(*address, Binding::Always)],
                Spec::InFile(wanted, address) if wanted_file.is_none() && file.code.is_called(wanted) => {
                    vec![(*address, Binding::Always)]
                }
                _ => Vec::new(),
            };
            for (address, binding) in targets {
                ranks_at.entry(address).or_default().push(rank);
                all_targets.push((rank, address, binding));
            }
        }
        for (rank, address, binding) in all_targets {
            self.place(rank, &ranks_at[&address], &mut file, address, binding);
        }
        if self.catches {
            let symbols = file.code.image().symbols().iter().filter(|it| it.is_defined && *it.name == *CATCH);
            let catches = symbols.take(1).map(|found| file.code.catch(found.address));
            file.probes.extend(catches.map(|probe| Placed::new(OWN, Rc::new(probe))).collect::<Vec<_>>());
        }
        self.files.insert(id, Some(file));
        Ok(id)
    }

    /// Checks the addresses that are in a program which is always loaded at the same place.
    pub fn place_in_fixed(&mut self, id: FileId) {
        for rank in 0..self.wanted.len() {
            let holds = |address| {
                let image = self.file(id).map(|file| file.code.image());
                image.is_some_and(|image| image.is_fixed && image.segment(address).is_some())
            };
            if let Wanted { spec: Spec::Address(address), state: State::Waiting(_), .. } = self.wanted[rank]
                && holds(address)
            {
                self.place_in(rank, id, address);
            }
        }
    }

    pub fn file(&self, id: FileId) -> Option<&File> {
        self.files.get(&id)?.as_ref()
    }

    fn place_in(&mut self, rank: usize, id: FileId, address: u64) {
        if let Some(mut file) = self.files.remove(&id).flatten() {
            self.place(rank, &self.ranks_like(rank), &mut file, address, Binding::Always);
            self.files.insert(id, Some(file));
        }
    }

    /// The file of a mapping of code, and its bias there.
    fn module(&mut self, pid: u32, mapping: &Mapping) -> Option<(FileId, u64)> {
        let key = mapping.file.as_ref().filter(|_| mapping.is_code && !mapping.is_shared)?;
        let id = self.mapped.get(key).copied().unwrap_or_else(|| {
            let paths = mapping.paths(pid);
            let id = paths.iter().find_map(|path| self.open(path, &mapping.path).ok());
            // If no path leads anywhere, this process may just have ended.
            self.mapped.extend(paths.iter().any(|path| path.exists()).then(|| (key.clone(), id)));
            id
        })?;
        Some((id, self.file(id)?.code.image().bias(&mapping.addresses, mapping.offset)?))
    }

    /// The probes that a process has the code for, in the order of the command line.
    pub fn in_process(&mut self, pid: u32, mappings: &[Mapping]) -> Vec<Loaded> {
        let mut loaded = Vec::new();
        for rank in 0..self.wanted.len() {
            let Wanted { spec: Spec::Address(address), state, loose, .. } = &self.wanted[rank] else {
                continue;
            };
            let (address, is_open) = (*address, matches!(state, State::Waiting(_)) || loose.is_some());
            let Some(mapping) = mappings.iter().find(|it| is_open && it.addresses.contains(&address)) else {
                continue;
            };
            let ranks = self.ranks_like(rank);
            let signature =
                in_registers(values::describe_instant(&self.requests, &ranks), &self.requests, &ranks);
            match (self.module(pid, mapping), &mut self.wanted[rank]) {
                (Some((id, bias)), Wanted { loose: None, .. }) => {
                    self.place_in(rank, id, address.wrapping_sub(bias))
                }
                (None, wanted) if ranks[0] != rank => wanted.state = State::Settled,
                (None, wanted) if mapping.is_code => {
                    let signature = match signature {
                        Ok(signature) => signature,
                        Err(why) => {
                            self.refuse(rank, &why);
                            continue;
                        }
                    };
                    let probe = wanted
                        .loose
                        .get_or_insert_with(|| Rc::new(Probe::in_memory(address, signature)))
                        .clone();
                    wanted.state = State::Found;
                    loaded.push(Loaded {
                        placed: Placed::new(rank, probe),
                        file: None,
                        bias: 0,
                        is_tentative: false,
                    });
                }
                (None, wanted @ Wanted { loose: None, .. }) => {
                    let name = if mapping.path == Path::new("") {
                        "anonymous memory".into()
                    } else {
                        quoted(&mapping.path)
                    };
                    wanted.state =
                        State::Waiting(Some(format!("that address is outside code, in data of {name}")));
                }
                _ => {}
            }
        }
        let modules: Vec<_> = mappings.iter().filter_map(|it| Some((it, self.module(pid, it)?))).collect();
        let images: Vec<_> =
            modules.iter().filter_map(|&(_, (id, bias))| Some((self.file(id)?.code.image(), bias))).collect();
        for (&(mapping, (id, bias)), &home) in modules.iter().zip(&images) {
            for placed in self.file(id).into_iter().flat_map(|file| &file.probes) {
                let address = placed.probe.target.address;
                if !mapping.addresses.contains(&address.wrapping_add(bias)) {
                    continue;
                }
                let answers: Vec<_> =
                    placed.bindings.iter().map(|it| it.is_reached(address, pid, home, &images)).collect();
                if answers.iter().any(|&answer| answer != Reached::No) {
                    let is_tentative = !answers.contains(&Reached::Yes);
                    loaded.push(Loaded { placed: placed.clone(), file: Some(id), bias, is_tentative });
                }
            }
        }
        loaded.sort_by_key(|loaded| loaded.placed.rank);
        loaded
    }

    /// The specs that have led to probes in files or memory, with their ranks.
    pub fn found(&self) -> impl Iterator<Item = (usize, &Spec)> {
        let found = self.wanted.iter().enumerate().filter(|(_, wanted)| matches!(wanted.state, State::Found));
        found.map(|(rank, wanted)| (rank, &wanted.spec))
    }

    /// The specs that have led nowhere so far, each with the reason.
    pub fn unmatched(&self) -> Vec<(&Spec, String)> {
        let waiting = self.wanted.iter().filter_map(|Wanted { spec, state, .. }| {
            let State::Waiting(why) = state else { return None };
            let usual = || match spec {
                Spec::Function(name) => format!(
                    "no function of the program or its libraries has that name{}. If it is stripped, give FILE+0xADDRESS",
                    self.nearest(name)
                ),
                Spec::InFile(..) => "there is no such file here, and no loaded module has that name".into(),
                Spec::Address(_) => "that address is unmapped".into(),
            };
            Some((spec, why.clone().unwrap_or_else(usual)))
        });
        waiting.collect()
    }

    fn nearest(&self, name: &str) -> String {
        let names = self.files.values().flatten().flat_map(|file| file.code.names_like(name));
        crate::text::nearest(name, names).map(|offer| format!("; {offer}")).unwrap_or_default()
    }
}
