//! Records a running process that was not started with the shim, into a new trace.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tracer_rt::log::Kind;
use tracer_rt::settings::RINGS_FILE;

use super::Options;
use super::pipe::Pipe;
use crate::collect::{Collector, Rings};
use crate::instrument::inject::{self, Target};
use crate::instrument::plan::service::Planner;
use crate::kernel::{Observer, Tracee};
use crate::os::{self, Signals};
use crate::text;

const POLL: Duration = Duration::from_millis(10);

/// Records until `duration` is over, the user interrupts, or the process ends, and then leaves it as it was.
pub fn attach_without_shim(
    pid: u32,
    mut options: Options,
    duration: Option<Duration>,
    say: &dyn Fn(&str),
) -> Result<()> {
    os::survive_file_size_limit();
    let mut warnings = Vec::new();
    if options.may_patch_probes() {
        let modules = Target::open(pid, &options.search).map(|target| target.modules());
        options.choose_probe_methods(modules, true, say)?;
    }
    let target = (!options.patches.is_nothing()).then(|| Target::open(pid, &options.search)).transpose();
    let mut target = unless_optional(target, pid, &options, &mut warnings)?.flatten();
    // Probes come after patches, so that they can keep out of their way. With no patches, a refusal costs no trace.
    let mut observer = None;
    if target.is_none() {
        let made = Observer::new(&options.observer_config, Tracee::Process(pid), &options.search)?;
        let refusal = |why: String| {
            anyhow!([&warnings[..], &[options.observer_config.refusal(&why)]].concat().join("; and "))
        };
        observer = Some(Ok(made.map_err(refusal)?));
    }

    let (path, rings, writer) = super::create_trace(&options)?;
    let _watch = crate::open::watch_processes(&path, Some(pid), &mut options.search);
    let signals = Signals::catch(&rings.region().header().collector.asleep);
    let pipe = options.pipe.as_deref().map(|command| Pipe::start(command, &path)).transpose()?;
    if options.jit {
        // This is how a process says that the files which engines write for `perf` are wanted.
        rings.region().intern(&rings.system, Kind::JitFolder, &[format!("/proc/{pid}/cwd").as_bytes()]);
    }
    let trusted_filters = target.as_ref().map_or(0, Target::trusted_seccomp_filters);
    rings.region().header().trusted_seccomp_filters.store(trusted_filters, Relaxed);
    let mut planner = None;
    if let Some(modules) = target.as_ref().map(Target::modules) {
        let mut new = Planner::for_running(&options.patches, &options.search, open_rings(&path)?)?;
        target = target.filter(|_| new.prepare(&modules));
        planner = Some(new.serve(rings.region(), &options.search)?);
    }
    let mut collector = options.collector(&rings, writer, &os::program_of(pid), Vec::new(), say);
    collector.keep_current(options.sync, pipe.is_some());
    collector.status.pid = Some(pid);

    // If this process dies, the lease runs out, and the traced one then takes its patches off by itself.
    rings.set_paused(true);
    let _lease = rings.resume_for_now();
    let session = Session { pid, options: &options, rings: &rings, signals: &signals, say };
    let outcome = session.run(&mut collector, target.as_mut(), &path, observer, duration, &mut warnings);
    if let Some(target) = target {
        session.let_go(target, &mut collector);
    }

    warnings.into_iter().for_each(|warning| collector.status.warn(warning));
    if let Some(report) = planner.map(|mut planner| planner.finish()) {
        let remarks = report.store(&mut collector.status);
        if matches!(outcome, Ok(true)) && !options.quiet {
            remarks.iter().for_each(|remark| say(remark));
        }
    }
    collector.finish(&path);
    if let Some(Err(error)) = pipe.map(|pipe| pipe.finish(&signals, say)) {
        say(&format!("{error:#}"));
    }
    outcome.map(drop)
}

/// A lock goes with an opening of a file, so the process gets one of its own.
fn open_rings(trace: &Path) -> Result<File> {
    Ok(File::options().read(true).write(true).open(trace.join(RINGS_FILE))?)
}

/// Makes a warning of a failure to patch, if the user has not asked for patches by name.
fn unless_optional<T>(
    result: Result<T>,
    pid: u32,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Option<T>> {
    match result.with_context(|| format!("cannot patch process {pid}")) {
        Err(error) if options.can_do_without_patches => {
            warnings.push(format!("{error:#}"));
            Ok(None)
        }
        other => other.map(Some),
    }
}

struct Session<'a> {
    pid: u32,
    options: &'a Options,
    rings: &'a Rings,
    signals: &'a Signals<'a>,
    say: &'a dyn Fn(&str),
}

impl Session<'_> {
    /// Returns whether the process was patched. It may have been changed even if not.
    fn run(
        &self,
        collector: &mut Collector,
        target: Option<&mut Target>,
        trace: &Path,
        mut observer: Option<Result<Observer, String>>,
        duration: Option<Duration>,
        warnings: &mut Vec<String>,
    ) -> Result<bool> {
        let Session { pid, options, rings, .. } = *self;
        let attached = target.map(|target| target.attach(&open_rings(trace)?)).transpose();
        let pause = unless_optional(attached, pid, options, warnings)?.flatten();
        let mut config = options.observer_config.clone();
        config.uses_nested_ids = pause.is_some();
        if observer.is_none() && !config.is_empty() {
            observer = Some(Observer::new(&config, Tracee::Process(pid), &options.search)?);
        }
        let is_observed = matches!(observer, Some(Ok(_)));
        super::observe(collector, observer, &config, options.flight_until_the_end());
        if !is_observed {
            let why = if pause.is_some() {
                "no patched function was running or was called"
            } else {
                "nothing was patched"
            };
            collector.status.not_joined = Some(why.into());
        }
        collector.store_status();
        if pause.is_none() && !is_observed {
            return Ok(false);
        }

        let stopped =
            pause.map_or(String::new(), |pause| format!(", which stopped it for {}", as_text(pause)));
        (self.say)(&format!("attached{stopped}{}", if duration.is_some() { "" } else { "; Ctrl-C lets go" }));
        let start = Instant::now();
        collector.run(POLL, || {
            let has_ended = if pause.is_some() { !rings.has_writers() } else { !os::is_running(pid) };
            has_ended
                || self.signals.take_interrupt()
                || duration.is_some_and(|duration| start.elapsed() >= duration)
        });
        if pause.is_some() && !rings.has_writers() && os::has_memory(pid) {
            warnings.push(format!(
                "process {pid} has started another program, which was not traced; attach again"
            ));
        } else if !os::has_memory(pid) && !options.quiet {
            (self.say)(&format!("process {pid} has ended"));
        }
        Ok(pause.is_some())
    }

    /// The rings are drained meanwhile, since a thread that waits for that is inside the shim.
    fn let_go(&self, target: Target, collector: &mut Collector) {
        let (region, search) = (self.rings.region(), &self.options.search);
        let (pause, warnings) = std::thread::scope(|scope| {
            let tracer = scope.spawn(|| inject::let_go_of_run(target, region, search));
            collector.run(Duration::from_millis(1), || tracer.is_finished());
            tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        if !pause.is_zero() && !self.options.quiet {
            (self.say)(&format!("put its code back, which stopped it for {}", as_text(pause)));
        }
        if warnings.is_empty() && self.rings.has_writers() {
            collector.status.warn("a child that we may not trace is left to take its patches off by itself");
        }
        warnings.into_iter().for_each(|warning| collector.status.warn(warning));
    }
}

fn as_text(pause: Duration) -> String {
    text::duration(pause.as_nanos() as u64)
}
