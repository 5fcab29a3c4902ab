use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracer_rt::settings::DEFAULT_TRACE;

use super::output::say;
use super::output::summary::{suggest_next_steps, summarize};
use super::reading::DebugFiles;
use super::recording::Collecting;
use crate::instrument::inject;
use crate::record::Options;
use crate::trace::Trace;
use crate::{open, os, record, text};

/// Record a running process for a while, and then detach
#[derive(clap::Args)]
// It still takes --locks, to say what to use instead.
#[command(mut_arg("locks", |locks| locks.hide(true)), after_help = "Examples:
  tracer-cli attach 1234 --patch --budget 5% --sample --duration 10s
  tracer-cli attach 1234 --patch='handle*' --flight 64M --trigger 'handle_request>50ms'
  tracer-cli attach 1234 --probe handle_request --sched --duration 10s

A program that has the shim gets the events added to its own trace:
  TRACER_PAUSED=1 TRACER_OUTPUT=service.trace LD_PRELOAD=$(tracer-cli shim) ./service &
  tracer-cli attach service.trace --duration 10s")]
pub struct Arguments {
    /// The process id, or the trace of a program that has the shim preloaded
    #[arg(value_name = "TRACE|PID")]
    target: PathBuf,
    /// Detach after this long, such as 10s [default: at Ctrl-C]
    #[arg(long, value_parser = text::parse_duration)]
    duration: Option<u64>,
    /// The trace to write, unless the process has one [default: tracer.data]
    #[arg(short, long, value_name = "TRACE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    collecting: Collecting,
    #[command(flatten)]
    debug_files: DebugFiles,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        os::refuse_suspension();
        let pid = self.target.to_str().and_then(|text| text.parse().ok()).filter(|_| !self.target.is_dir());
        let output = self.output.as_deref().unwrap_or(Path::new(DEFAULT_TRACE));
        let options = self.collecting.into_options(output, Vec::new(), self.debug_files.search()?)?;
        let (duration, quiet) = (self.duration.map(Duration::from_nanos), options.quiet);
        let (search, asks_for_nothing) =
            (options.search.clone(), options.observer_config.is_empty() && options.patches.is_nothing());
        if let Some(pid) = pid.filter(|_| !options.observer_config.probes.is_empty()) {
            let is_32_bit = os::is_32_bit_program(&os::program_of(pid));
            ensure!(
                !is_32_bit,
                "process {pid} is a 32-bit one, and cannot be probed; {}",
                record::ONLY_HOOKS
            );
        }
        let path = match pid {
            Some(pid) if clean_up(pid, &options)? && asks_for_nothing => return Ok(()),
            Some(pid) => match os::trace_of_process(pid) {
                Err(_) if !asks_for_nothing => {
                    attach_without_shim(pid, options, duration).map(|()| output.to_owned())?
                }
                trace => {
                    let trace = trace?;
                    let place = text::quoted(&trace);
                    ensure!(
                        self.output.is_none(),
                        "the process has the shim, so its events go to {place}; leave out -o"
                    );
                    attach_to_trace(&trace, Some(pid), options, duration).map(|()| trace)?
                }
            },
            None if asks_for_nothing => {
                attach_to_trace(&self.target, None, options, duration).map(|()| self.target)?
            }
            None => bail!(
                "--patch, --sample, --probe and --sched need a process id, and {} is none; `pgrep` finds one by name",
                text::quoted(&self.target)
            ),
        };
        let trace = open::open(&path, &search)?;
        summarize(&trace, &path, quiet);
        suggest_next_steps(&trace, &path, quiet);
        Ok(())
    }
}

/// Returns whether an `attach` that was killed had left anything in the process.
fn clean_up(pid: u32, options: &Options) -> Result<bool> {
    os::check_is_process(pid)?;
    let was_needed =
        inject::clean_up(pid, &options.search).with_context(|| format!("cannot attach to process {pid}"))?;
    if was_needed {
        say(format!("removed the patches that an earlier `attach` had left in process {pid}"));
    }
    Ok(was_needed)
}

fn attach_without_shim(pid: u32, options: Options, duration: Option<Duration>) -> Result<()> {
    let command = os::command_line(pid).into_iter().map(Into::into).collect();
    record::attach_without_shim(pid, Options { command, ..options }, duration, &|text| say(text))
}

fn attach_to_trace(
    trace: &Path,
    pid: Option<u32>,
    options: Options,
    duration: Option<Duration>,
) -> Result<()> {
    ensure!(
        !options.needs_own_run(),
        "the program has the shim, and goes on as it was started, so only --sample, --probe and --sched can be added; \
         for the rest, start it with a plan or under `tracer-cli record`"
    );
    let observed =
        pid.filter(|_| !options.observer_config.is_empty()).map(|pid| (&options.observer_config, pid));
    record::attach(trace, observed, duration, options.search.clone(), &|text| say(text))
}

/// For `profile --pid`. The trace is a new one even if the process has the shim, and then it has only samples.
pub fn profile_process(pid: u32, mut options: Options, duration: Option<Duration>) -> Result<Trace> {
    os::refuse_suspension();
    clean_up(pid, &options)?;
    if let Ok(trace) = os::trace_of_process(pid) {
        say(format!(
            "process {pid} has the shim, so it is only sampled; its calls go to {}",
            text::quoted(&trace)
        ));
        options.patches = Default::default();
    }
    let (path, search, quiet) = (options.output.clone(), options.search.clone(), options.quiet);
    attach_without_shim(pid, options, duration)?;
    let trace = open::open(&path, &search)?;
    summarize(&trace, &path, quiet);
    Ok(trace)
}
