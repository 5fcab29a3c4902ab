//! Injection through ptrace, into a dynamically linked program with glibc.
//!
//! Neither `dlopen` nor `malloc` is called: [`area`] maps and relocates the shim, and [`request`] has it do the rest. Every
//! step leaves the process able to go on by itself, so being killed at any moment does it no harm.

mod area;
mod refusals;
mod request;
pub mod seccomp;
mod stopped;

use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::pool::OWNER_DIED;
use tracer_rt::region::{Header, Region};

use crate::binary::Search;
use crate::binary::unwinder::Backtrace;
use crate::live::code::{Code, Loaded};
use crate::os::Memory;
use crate::os::denial::memory_denial;
use crate::os::ptrace::{self, as_tracer};
use crate::os::{self, process};
use crate::text::{file_name, quoted};
use crate::trace::Module;
use area::{Area, Shim};
use stopped::{Stopped, StoppedThread};

/// The other threads wait while some are brought to rest. After this long all are let go, and that is tried again.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const BETWEEN_TRIES: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(10);
/// A process may fork while it is let go of, so its children are looked for more than once.
const MAX_GENERATIONS: usize = 20;

/// Why this is not the moment.
#[derive(Debug)]
struct Busy(&'static str);

impl Busy {
    const NO_STOP: Busy =
        Busy("a thread does not stop, as in an uninterruptible sleep; try again when that is over");
    const LOADING: Busy =
        Busy("a thread stays inside the loader, as in a library's constructor; try again later");
    const IN_TRACER: Busy =
        Busy("a thread stays inside the tracer's code, as under a signal handler; try again later");
}

impl std::fmt::Display for Busy {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.0)
    }
}

impl std::error::Error for Busy {}

fn code_refusal(error: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "the system refuses to change its code ({error}), as it does under MemoryDenyWriteExecute or SELinux; --sample \
         and --probe with --no-patch work without"
    )
}

/// A process that has been checked, and whose files have been read.
pub struct Target {
    pid: u32,
    memory: Memory,
    code: Code,
    shim: Shim,
    /// The addresses of what the loader and the C library export.
    imports: FxHashMap<String, u64>,
    /// The loader's code.
    loader: Vec<Range<u64>>,
    /// Bytes after the end of some module's code, where a routine of ours fits.
    slack: Range<u64>,
    /// As the ring file's header has it.
    trusted_seccomp_filters: u32,
}

fn is_loader(name: &str) -> bool {
    name.starts_with("ld-linux") || name.starts_with("ld-2.")
}

impl Target {
    /// It changes nothing. The error says why the process cannot be patched.
    pub fn open(pid: u32, search: &Search) -> Result<Target> {
        refusals::check(pid)?;
        let memory = Memory::open(pid).map_err(|error| memory_denial(pid, error))?;
        let (code, shim) = (Code::new(pid, search)?, Shim::new()?);
        let is_essential = |name: &str| os::is_glibc(name) || is_loader(name);
        if let Some(path) = code
            .unreadable()
            .map(|mapping| &mapping.path)
            .find(|path| is_essential(file_name(&path.to_string_lossy())))
        {
            bail!(
                "its {} has been replaced or cannot be read, and only root can reach that; attach as root",
                quoted(path)
            );
        }
        let (mut imports, mut loader) = (FxHashMap::default(), Vec::new());
        for Loaded { addresses, bias, file } in
            code.all().filter(|it| is_essential(&it.file.module.file_name()))
        {
            let object = file.image.file.object();
            let exports = object.dynamic_symbols().filter(|symbol| !symbol.is_undefined() && object.is_64());
            imports.extend(
                exports.filter_map(|it| Some((it.name().ok()?.to_owned(), bias.wrapping_add(it.address())))),
            );
            loader.extend(is_loader(&file.module.file_name()).then(|| addresses.clone()));
        }
        ensure!(
            ["_r_debug", "__libc_stack_end", "getauxval", "dl_iterate_phdr"]
                .iter()
                .all(|name| imports.contains_key(*name)),
            "it is not a 64-bit program that is dynamically linked with glibc; --sample and --probe work without"
        );
        let slack = find_slack(&code, shim.remote_call()?.len() as u64)
            .context("it has no unused bytes in its code")?;
        let trusted_seccomp_filters = as_tracer(|| refusals::check_seccomp(pid))?;
        Ok(Target { pid, memory, code, shim, imports, loader, slack, trusted_seccomp_filters })
    }

    pub fn trusted_seccomp_filters(&self) -> u32 {
        self.trusted_seccomp_filters
    }

    /// Those that may be patched, and whether each is the program.
    pub fn modules(&self) -> Vec<(Module, bool)> {
        let entry = process::entry_point(self.pid).and_then(|address| self.code.at(address));
        let mut seen = FxHashSet::default();
        let modules = self.code.all().map(|loaded| &loaded.file.module);
        (modules.filter(|module| module.path != process::VDSO.as_bytes() && seen.insert(*module)))
            .map(|module| {
                (module.clone(), entry.as_ref().is_some_and(|program| program.file.module == *module))
            })
            .collect()
    }

    /// Has the process join the run of this ring file, and patch itself. Returns the longest that it was stopped for.
    pub fn attach(&mut self, rings: &File) -> Result<Duration> {
        self.while_at_rest(|target, stopped, backtraces| {
            ensure!(target.attached_area()?.is_none(), "another `attach` is tracing it");
            let area = target.own_area(stopped)?;
            target.request_attach(stopped, backtraces, &area, rings)
        })
    }

    fn let_go(&mut self) -> Result<Duration> {
        self.code.refresh()?;
        if self.attached_area()?.is_none() {
            return Ok(Duration::ZERO);
        }
        self.while_at_rest(|target, stopped, _| match target.attached_area()? {
            Some(area) => target.request_letting_go(stopped, &area),
            None => Ok(()),
        })
    }

    fn attached_area(&self) -> Result<Option<Area>> {
        for area in Area::all_in(&self.code.mappings, &self.memory) {
            if area.status(&self.memory)?.is_attached != 0 {
                return Ok(Some(area));
            }
        }
        Ok(None)
    }

    /// The device and inode of the ring file that an area's shim has mapped.
    fn ring_file(&self, area: &Area) -> Result<Option<(String, u64)>> {
        let header = area.status(&self.memory)?.header;
        let mapping = self.code.mappings.iter().find(|mapping| mapping.addresses.contains(&header));
        Ok(mapping.filter(|mapping| mapping.is_shared).and_then(|mapping| mapping.file.clone()))
    }

    /// Stops all threads outside the loader and our own code, and runs `work`. Returns the longest pause of any try.
    fn while_at_rest(
        &mut self,
        work: impl Fn(&Target, &mut Stopped, &[Backtrace]) -> Result<()> + Sync,
    ) -> Result<Duration> {
        let (start, mut longest) = (Instant::now(), Duration::ZERO);
        loop {
            let outcome = as_tracer(|| {
                let (mut stopped, stopped_at) = (Stopped::none_of(self.pid), Instant::now());
                let outcome =
                    self.bring_to_rest(&mut stopped).and_then(|stacks| work(self, &mut stopped, &stacks));
                drop(stopped);
                longest = longest.max(stopped_at.elapsed());
                outcome
            });
            match outcome {
                Err(_) if !os::is_running(self.pid) => bail!("it has ended"),
                Err(error) if error.is::<Busy>() && start.elapsed() < PATIENCE => {
                    std::thread::sleep(BETWEEN_TRIES)
                }
                outcome => return outcome.map(|()| longest),
            }
        }
    }

    /// Returns the stack of each thread.
    fn bring_to_rest(&mut self, stopped: &mut Stopped) -> Result<Vec<Backtrace>> {
        let mut deadline = None;
        loop {
            stopped.stop_the_rest()?;
            self.code.refresh()?;
            self.memory.read::<u8>(self.slack.start).context("it has started another program")?;
            let areas = Area::all_in(&self.code.mappings, &self.memory);
            let plans = areas.iter().map(|area| area.plans(&self.memory)).collect::<Result<Vec<_>, _>>()?;
            let is_ours = |address: u64| {
                self.slack.contains(&address)
                    || areas.iter().any(|area| area.code.contains(&address))
                    || plans.iter().flatten().any(|plan| plan.contains(address))
            };
            let is_loaders = |address: u64| self.loader.iter().any(|code| code.contains(&address));
            let obstacle = |backtrace: &Backtrace| {
                let addresses = || backtrace.frames.iter().map(|frame| frame.address);
                let is_loading = || addresses().any(is_loaders).then_some(Busy::LOADING);
                addresses().any(is_ours).then_some(Busy::IN_TRACER).or_else(is_loading)
            };
            let unwind = |stopped: &StoppedThread| self.code.unwind(&stopped.registers, &self.memory);
            let backtraces: Vec<_> = stopped.threads.iter().map(unwind).collect();
            let threads = stopped.threads.iter().zip(&backtraces);
            let mut busy: Vec<_> =
                threads.filter(|(_, it)| obstacle(it).is_some()).map(|(it, _)| it.thread.tid).collect();
            if busy.is_empty() {
                return Ok(backtraces);
            }
            // Threads that have run may have started others or loaded code, so all is looked at again afterwards.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LONGEST_PAUSE);
            while !busy.is_empty() {
                stopped.step(&busy)?;
                let stepped = std::mem::take(&mut busy);
                for stopped in stopped.threads.iter().filter(|stopped| stepped.contains(&stopped.thread.tid))
                {
                    match obstacle(&unwind(stopped)) {
                        Some(why) if ptrace::is_waiting(&stopped.registers) || Instant::now() > deadline => {
                            bail!(why)
                        }
                        Some(_) => busy.push(stopped.thread.tid),
                        None => {}
                    }
                }
            }
        }
    }

    /// The area that has this release's shim. It is made if there is none.
    fn own_area(&self, stopped: &mut Stopped) -> Result<Area> {
        let areas = Area::all_in(&self.code.mappings, &self.memory);
        if let Some(area) = areas.iter().find(|area| self.shim.is_in(area)) {
            return Ok(area.clone());
        }
        let control = match areas.iter().find(|area| self.shim.can_finish(area)) {
            Some(area) => area.banner.control,
            None => self.map_area(stopped)?,
        };
        self.shim.install(&self.memory, control, |name| self.imports.get(name).copied())
    }

    fn map_area(&self, stopped: &mut Stopped) -> Result<u64> {
        let (routine, memory, leader) = (self.shim.remote_call()?, &self.memory, stopped.leader());
        let original = memory.read_all::<u8>(self.slack.start, routine.len())?;
        memory.write(self.slack.start, routine).map_err(|error| code_refusal(error.into()))?;
        let mut call = |number, arguments| {
            stopped.threads[leader].system_call(memory, self.slack.start, number, arguments)
        };

        let (len, writable) = (self.shim.area_bytes(), (libc::PROT_READ | libc::PROT_WRITE) as u64);
        let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        let mapped = call(libc::SYS_mmap, [0, len, writable, private, u64::MAX, 0])
            .context("it has no room for the shim");
        let mapped = mapped.and_then(|control| {
            let (code, runnable) = (self.shim.code_in(control), (libc::PROT_READ | libc::PROT_EXEC) as u64);
            if let Err(error) =
                call(libc::SYS_mprotect, [code.start, code.end - code.start, runnable, 0, 0, 0])
            {
                call(libc::SYS_munmap, [control, len, 0, 0, 0, 0])?;
                return Err(code_refusal(error.into()));
            }
            Ok(control)
        });
        // After a failure of ptrace itself, the thread may still be parked there.
        if stopped.threads[leader]
            .thread
            .registers()
            .is_ok_and(|registers| !self.slack.contains(&registers.rip))
        {
            memory.write(self.slack.start, &original)?;
        }
        mapped
    }
}

/// The last page of a module's code is mapped whole. The C library's is best, as nobody takes a checksum of that.
fn find_slack(code: &Code, len: u64) -> Option<Range<u64>> {
    let mut modules: Vec<_> =
        code.all().filter(|it| it.file.module.path != process::VDSO.as_bytes()).collect();
    modules.sort_by_key(|loaded| !os::is_glibc(&loaded.file.module.file_name()));
    modules.into_iter().find_map(|Loaded { addresses, bias, file }| {
        let ends =
            file.image.segments.iter().filter(|it| it.is_code).map(|it| it.addresses.end.wrapping_add(bias));
        ends.map(|end| end..end + len)
            .find(|slack| addresses.contains(&slack.start) && slack.end <= addresses.end)
    })
}

/// Lets go of every process that has this ring file, which the children that one has forked do. Returns the longest
/// pause, and a warning for each process that still has it.
fn let_go_of_all(
    mut first: Target,
    search: &Search,
    ring_file: Option<(String, u64)>,
) -> (Duration, Vec<String>) {
    let (mut longest, mut warnings, mut tried) = (Duration::ZERO, Vec::new(), FxHashSet::default());
    let mut note = |pid: u32, outcome: Result<Duration>| match outcome {
        Ok(pause) => longest = longest.max(pause),
        Err(_) if ring_file.as_ref().is_some_and(|file| !process::has_mapped(pid, file)) => {}
        Err(error) => warnings
            .push(format!("process {pid} is not wholly as it was, until the next `attach`: {error:#}")),
    };
    note(first.pid, first.let_go());
    tried.extend([first.pid, std::process::id()]);
    for ring_file in ring_file.iter().cycle().take(MAX_GENERATIONS) {
        let mut children = process::all();
        // One that only reads the trace has the file too, but no area.
        children.retain(|&pid| process::has_mapped(pid, ring_file) && tried.insert(pid) && has_area(pid));
        if children.is_empty() {
            break;
        }
        for pid in children {
            note(pid, Target::open(pid, search).and_then(|mut child| child.let_go()));
        }
    }
    (longest, warnings)
}

fn has_area(pid: u32) -> bool {
    Memory::open(pid)
        .is_ok_and(|memory| !Area::all_in(&process::mappings(pid).unwrap_or_default(), &memory).is_empty())
}

pub fn let_go_of_run(target: Target, region: &Region, search: &Search) -> (Duration, Vec<String>) {
    let_go_of_all(target, search, os::ring_file_of(region))
}

/// Takes back what an `attach` that was killed has left in a process. Returns whether there was any.
pub fn clean_up(pid: u32, search: &Search) -> Result<bool> {
    if !has_area(pid) {
        return Ok(false);
    }
    let target = Target::open(pid, search)?;
    let Some(area) = target.attached_area()? else { return Ok(false) };
    let (header, ring_file) = (area.status(&target.memory)?.header, target.ring_file(&area)?);
    if ring_file.is_some() {
        let lease = target.memory.read::<u32>(header + offset_of!(Header, lease) as u64)?;
        ensure!(
            lease & OWNER_DIED != 0,
            "another `attach` is tracing it; read its trace, or stop that one first"
        );
    }
    match let_go_of_all(target, search, ring_file).1.into_iter().next() {
        Some(warning) => bail!(warning),
        None => Ok(true),
    }
}
