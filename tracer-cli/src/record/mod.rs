//! Running a program under the shim, and attaching to one that is running.

mod attach;
mod pipe;
mod probe_methods;
mod without_shim;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use object::BinaryFormat;
use tracer_rt::region::gate;
use tracer_rt::settings::{
    self, BUFFER_VARIABLE, CRASH_VARIABLE, JIT_VARIABLE, OUTPUT_VARIABLE, PAUSED_VARIABLE, PLAN_VARIABLE,
    RUN_VARIABLE,
};

pub use crate::collect::Trigger;
pub use crate::instrument::muting::Muting;
pub use attach::attach;
pub use without_shim::attach_without_shim;

use crate::binary::loading::why_not_joined;
use crate::binary::{ObjectFile, Search};
use crate::collect::{Collector, Mode, Retention, Rings};
use crate::instrument::hook_switch::HookSwitch;
use crate::instrument::muting::Muter;
use crate::instrument::plan::selection::Wanted;
use crate::instrument::plan::service::Planner;
use crate::instrument::plan::stored;
use crate::instrument::throttle::Policy;
use crate::kernel::{Observer, ObserverConfig, Tracee};
use crate::os::{self, NotStarted, Outcome, Program, Signals, Width};
use crate::select::Rules;
use crate::text;
use crate::trace::directory::{self, Writer};
use crate::trace::{Choices, Record, Run, Trace};
use pipe::Pipe;

/// The ring file is sparse. This leaves a chunk for each of some 14,000 threads that run at once.
const CAPACITY: u64 = 1 << 30;
pub const ONLY_HOOKS: &str = "only its hooks, from -finstrument-functions, can be recorded";
/// How long a program that has been started may take to join the run.
const JOIN_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Options {
    pub output: PathBuf,
    pub command: Vec<OsString>,
    /// The buffer's size, if only the latest events are to be kept.
    pub flight: Option<u64>,
    pub triggers: Vec<Trigger>,
    pub drops: bool,
    pub observer_config: ObserverConfig,
    pub crash_trace: bool,
    pub lttng: bool,
    pub jit: bool,
    pub locks: bool,
    pub sync: Option<Duration>,
    pub pipe: Option<OsString>,
    pub search: Search,
    pub rules: Rules,
    pub muting: Muting,
    pub patches: Wanted,
    /// Whether a process that cannot be patched is still to be observed.
    pub can_do_without_patches: bool,
    /// A stored plan for the program to apply.
    pub plan: Option<PathBuf>,
    /// Whether to say nothing but warnings.
    pub quiet: bool,
}

impl Options {
    fn throttle(&self) -> Option<Policy> {
        let triggers = self.triggers.iter().map(|trigger| trigger.pattern.clone()).collect();
        Policy::new(&self.muting, triggers, self.switches_hooks_off())
    }

    /// LTTng would get entries without their exits.
    fn switches_hooks_off(&self) -> bool {
        !self.muting.no_patch && !self.lttng
    }

    /// `None` if no function can come to be muted.
    fn muter<'a>(&self, rings: &'a Rings, program: &Path) -> Option<Muter<'a>> {
        if !self.muting.throttles() && self.rules.hide.is_empty() {
            return None;
        }
        let hook_switch =
            || HookSwitch::new(rings.region(), &rings.system, self.search.clone(), program.to_owned());
        Some(Muter::new(rings.region(), self.switches_hooks_off().then(hook_switch), &self.muting))
    }

    /// The size of a flight recorder that stores nothing until the end.
    fn flight_until_the_end(&self) -> Option<u64> {
        self.flight.filter(|_| self.triggers.is_empty())
    }

    /// Whether any of them has to be settled when a run begins.
    pub fn needs_own_run(&self) -> bool {
        let keeps_less = self.flight.is_some() || self.drops || self.muting.throttles();
        keeps_less || !self.patches.is_nothing() || self.jit || self.sync.is_some() || self.pipe.is_some()
    }

    fn check_suits_32_bits(&self, program: &Path) -> Result<()> {
        let (name, observed) = (text::quoted(program), &self.observer_config);
        let only_for_64_bits = [
            ("--patch and --library-calls need", !self.patches.is_nothing()),
            ("--probe and --capture need", !observed.probes.is_empty()),
            ("--sample needs", observed.sample_hz.is_some()),
            ("--plan needs", self.plan.is_some()),
            ("--locks needs", self.locks),
            ("--lttng needs", self.lttng),
        ];
        if let Some((option_needs, _)) = only_for_64_bits.iter().find(|(_, is_given)| *is_given) {
            bail!("{option_needs} a 64-bit program, and {name} is a 32-bit one; {ONLY_HOOKS}");
        }
        ensure!(
            self.flight.is_none_or(|bytes| bytes <= settings::MAX_RINGS_OF_32_BITS),
            "{name} is a 32-bit program, which cannot use a buffer of more than 2G; give --flight less"
        );
        Ok(())
    }

    /// The collector of a new run, whose first program is `program`. `choices` are those of a stored plan.
    fn collector<'a>(
        &self,
        rings: &'a Rings,
        writer: Writer,
        program: &Path,
        choices: Vec<Choices>,
        say: &'a dyn Fn(&str),
    ) -> Collector<'a> {
        let mut so_far = Trace::new();
        so_far.selection = self.rules.to_record();
        so_far.status.choices = choices;
        so_far.status.has_patched_probes = !self.patches.probes.is_empty();
        let mode = match self.flight {
            None => Mode::Everything { drops: self.drops },
            Some(_) if self.triggers.is_empty() => Mode::Flight,
            Some(size) => Mode::Triggered {
                retention: Box::new(Retention::new(self.triggers.clone(), size)),
                drops: self.drops,
            },
        };
        let mut collector = Collector::new(rings, &so_far, writer, mode, &self.search, self.throttle(), say);
        collector.muter = self.muter(rings, program);
        collector
    }
}

/// Runs the program to its end, and that of its descendants. `say` tells the user what is going on.
///
/// An error means that the program was not started. What goes wrong later is said, and kept in the trace.
pub fn record(mut options: Options, say: &dyn Fn(&str)) -> Result<(PathBuf, Outcome)> {
    let name = options.command[0].clone();
    let not_started = |cause| NotStarted::new(&name, cause);
    let executable = os::find_program(&options.command[0]).map_err(not_started)?;
    // The system would hand it to the shell as a script.
    if cfg!(target_os = "linux")
        && ObjectFile::open(&executable).is_ok_and(|file| file.object().format() == BinaryFormat::Pe)
    {
        let why = "it is a Windows program; record it with tracer-cli.exe";
        return Err(not_started(io::Error::other(why)).into());
    }
    os::survive_file_size_limit();
    if cfg!(target_os = "linux") && os::is_32_bit_program(&executable) {
        options.check_suits_32_bits(&executable)?;
    }
    // LTTng's libraries are of one width.
    let library = os::install_library(if options.lttng { Width::Bits64 } else { Width::Any })?;
    let lttng = options.lttng.then(|| os::lttng_variables(&library, say)).transpose()?;
    if options.may_patch_probes() {
        let modules = probe_methods::modules_of_program(&executable, &options);
        options.choose_probe_methods(modules, false, say)?;
    }
    let (observer_config, tracee) = (options.observer_config.clone(), Tracee::NextExec(&executable));
    let observer = (!observer_config.is_empty())
        .then(|| Observer::new(&observer_config, tracee, &options.search))
        .transpose()?;
    let planner = Planner::new(&options.patches, &options.search, &executable)?;
    let planned = options.plan.as_deref().map(stored::read_choices).transpose()?.unwrap_or_default();
    let plan = options.plan.as_deref().map(std::path::absolute).transpose()?;
    let (path, rings, writer) = create_trace(&options)?;
    if !options.patches.probes.is_empty() {
        rings.region().header().trusted_seccomp_filters.store(os::trusted_seccomp_filters(), Relaxed);
    }
    rings.region().header().records_locks.store(options.locks.into(), Relaxed);
    let _watch = crate::open::watch_processes(&path, None, &mut options.search);
    let planner = planner.map(|planner| planner.serve(rings.region(), &options.search)).transpose()?;
    let pipe = options.pipe.as_deref().map(|command| Pipe::start(command, &path)).transpose()?;

    let mut collector = options.collector(&rings, writer, &executable, planned, say);
    collector.keep_current(options.sync, pipe.is_some());
    let token = settings::run_token(rings.run().id, path.as_os_str().as_encoded_bytes());
    let mut variables = vec![
        (OUTPUT_VARIABLE, Some(path.clone().into())),
        (RUN_VARIABLE, Some(format!("{token:032x}").into())),
        (BUFFER_VARIABLE, None),
        (PAUSED_VARIABLE, None),
        (PLAN_VARIABLE, plan.map(Into::into)),
    ];
    variables.extend(options.crash_trace.then(|| (CRASH_VARIABLE, Some("1".into()))));
    variables.extend(options.jit.then(|| (JIT_VARIABLE, Some("1".into()))));
    if let Some(lttng) = lttng {
        variables.extend(lttng);
        rings.region().header().gate.fetch_or(gate::LTTNG, Relaxed);
    }

    let observer =
        observer.map(|made| made.and_then(|mut it| it.follow(&observer_config, tracee).map(|()| it)));
    observe(&mut collector, observer, &observer_config, options.flight_until_the_end());
    let signals = Signals::catch(&rings.region().header().collector.asleep);
    let mut program = Program::start(&options.command, &library, &variables).map_err(not_started)?;
    collector.started(program.pid());
    let outcome = follow(&mut program, &mut collector, &rings, &signals, say);
    if rings.region().header().programs.load(Relaxed) == 0 {
        collector.status.not_joined = Some(why_not_joined(&executable));
    } else if rings.region().header().programs_with_hooks.load(Relaxed) == 0 {
        let no_hooks = || format!("the program is a 32-bit one and has no hooks; {ONLY_HOOKS}");
        let of_32_bits = os::is_32_bit_program(&executable).then(no_hooks);
        collector.status.not_joined =
            of_32_bits.or_else(|| options.patches.why_nothing_is_traced(&executable));
    }
    rings.update(&mut collector.status);
    crate::collect::untraced::warn(rings.region(), Some(&executable), &mut collector.status);
    if !options.patches.is_nothing() || !options.observer_config.probes.is_empty() {
        for program in crate::collect::untraced::started_with_32_bits(rings.region().log()) {
            let name = text::quoted(&program);
            collector.status.warn(format!(
                "{name} is a 32-bit program, so it was neither patched nor probed; {ONLY_HOOKS}"
            ));
        }
    }
    if let Some(report) = planner.map(|mut planner| planner.finish()) {
        report.store(&mut collector.status).iter().filter(|_| !options.quiet).for_each(|remark| say(remark));
    }
    collector.status.outcome = Some(outcome);
    collector.finish(&path);
    if let Some(Err(error)) = pipe.map(|pipe| pipe.finish(&signals, say)) {
        say(&format!("{error:#}"));
    }
    Ok((path, outcome))
}

/// Hands the collector its observer, if there is to be one and the system has allowed it.
fn observe(
    collector: &mut Collector,
    observer: Option<Result<Observer, String>>,
    config: &ObserverConfig,
    flight: Option<u64>,
) {
    // A flight recorder's events wait in memory until the end.
    let capacity = flight.map_or(1 << 20, |bytes| (bytes / 128).max(1 << 12) as usize);
    match observer {
        Some(Ok(observer)) => {
            collector.status.probed |= !config.probes.is_empty();
            collector.status.has_switches |= config.switches;
            collector.observe(observer, capacity);
        }
        Some(Err(why)) => collector.status.warn(config.refusal(&why)),
        None => {}
    }
}

fn create_trace(options: &Options) -> Result<(PathBuf, Rings, Writer)> {
    let room = directory::make_room(&options.output)?;
    let buffer = options.flight.unwrap_or(settings::DEFAULT_BUFFER);
    let rings = Rings::create(&room.path, buffer, options.flight.unwrap_or(CAPACITY))?;
    let mut writer = Writer::create(&room.path)?;
    let run = Run {
        command: options.command.iter().map(|argument| text::decode(argument.as_encoded_bytes())).collect(),
        host: os::host_name(),
        synced_in_boot: options.sync.map(|_| os::boot_id()),
        ..rings.run()
    };
    let selection = (!options.rules.keeps_all()).then(|| Record::Selection(options.rules.to_record()));
    writer.append(selection.into_iter().chain([Record::Run(run)]))?;
    if options.sync.is_some() {
        writer.sync()?;
        os::sync_folder(&room.path).context("cannot sync the trace's folder")?;
    }
    Ok((room.path, rings, writer))
}

/// Collects until the program and all that it started are gone, or the user has had enough of waiting for those.
fn follow(
    program: &mut Program,
    collector: &mut Collector,
    rings: &Rings,
    signals: &Signals,
    say: &dyn Fn(&str),
) -> Outcome {
    let (mut outcome, mut interrupted) = (None, None);
    collector.run(Duration::MAX, || {
        interrupted = signals.take_interrupt().then(Instant::now).or(interrupted);
        outcome = program.outcome().unwrap_or(Some(Outcome::Exited(1)));
        outcome.is_some()
    });
    if matches!(outcome, Some(Outcome::Killed { .. })) {
        rings.note_alive(program.pid());
    }
    // A Ctrl-C that the program has just died of was meant for its descendants too.
    let (ended, mut stop, mut said) =
        (Instant::now(), interrupted.is_some_and(|at| at.elapsed() < Duration::from_secs(2)), false);
    collector.run(Duration::from_millis(5), || {
        let (running, lingering) = (rings.has_writers() || rings.expects_program(JOIN_TIME), ended.elapsed() > Duration::from_millis(200));
        stop |= signals.take_interrupt();
        if lingering && !stop && rings.has_writers() && !std::mem::replace(&mut said, true) {
            say("the program has ended; waiting for the processes that it started (Ctrl-C finishes the trace now)");
        }
        !running || (stop && lingering)
    });
    if rings.has_writers() {
        collector.status.warn("recording was stopped while some processes were still running");
    }
    outcome.unwrap_or(Outcome::Exited(1))
}
