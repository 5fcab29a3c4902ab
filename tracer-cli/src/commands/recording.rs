//! What the commands that record share: their options, and the run of a program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use tracer_rt::settings::{BUFFER_SYNTAX, parse_buffer};

use super::output::summary::summarize;
use super::output::{self, say};
use super::selecting::{Patching, Throttling};
use crate::binary::Search;
use crate::kernel::options::ObserverArgs;
use crate::record::{self, Options, Trigger};
use crate::trace::{Outcome, Trace};
use crate::{open, os, text};

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Recording {
    /// On a fatal signal, write the stack to stderr and the trace
    ///
    /// The program does that itself, and the stack has the functions that are not traced too.
    #[arg(long)]
    crash_trace: bool,
    /// Also pass each call on to LTTng, as lttng_ust_cyg_profile events in the sessions that are running
    #[arg(long, conflicts_with_all = ["patch", "library_calls"])]
    lttng: bool,
    /// Patch and throttle from the start, as a file from `tracer-cli plan` says
    #[arg(long, value_name = "FILE", conflicts_with_all = ["lttng", "no_patch"])]
    plan: Option<PathBuf>,
    #[command(flatten)]
    pub collecting: Collecting,
}

/// The options that also work on a process that is running already.
#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Collecting {
    /// Flight recorder: keep only the latest events, such as 4M
    ///
    /// The buffer can have from 64K to 64G, and an event takes 16 bytes.
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_buffer(text.as_bytes()).ok_or(BUFFER_SYNTAX))]
    flight: Option<u64>,
    /// With --flight, save what surrounds slow calls (repeatable)
    ///
    /// For example, 'handle>50ms' saves the buffer whenever a call of handle takes over 50 ms.
    #[arg(long, value_name = "FUNCTION>DURATION", requires = "flight")]
    trigger: Vec<Trigger>,
    /// What a thread does when the collector falls behind
    #[arg(long, value_enum, default_value_t = OnFull::Wait, value_name = "POLICY")]
    on_full: OnFull,
    /// Record waits for locks, and the threads that held them
    ///
    /// That includes condition variables, semaphores and joins.
    #[arg(long)]
    locks: bool,
    /// Name JIT code
    ///
    /// The names come from GDB's JIT interface, and from jitdump and perf map files.
    #[arg(long)]
    jit: bool,
    /// Put all events on disk this often, such as 1s, in case the machine goes down
    #[arg(long, value_name = "INTERVAL", value_parser = text::parse_duration)]
    sync: Option<u64>,
    /// Also stream the trace to this shell command, which can end in `tracer-cli import - -o TRACE`
    #[arg(long, value_name = "COMMAND")]
    pipe: Option<OsString>,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub patching: Patching,
    #[command(flatten)]
    throttling: Throttling,
    #[command(flatten)]
    observer: ObserverArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnFull {
    /// Wait, so that nothing is lost
    Wait,
    /// Overwrite its latest events, which are counted
    Drop,
}

impl Recording {
    /// The first of these options that the user has given, such as `--flight`.
    pub fn first_given(matches: &clap::ArgMatches) -> Option<String> {
        let options = <Recording as clap::Args>::augment_args(clap::Command::default());
        let is_given = |id: &clap::Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
        let option = options.get_arguments().find(|option| is_given(option.get_id()))?;
        Some(format!("--{}", option.get_long()?))
    }

    pub fn into_options(self, output: &Path, command: Vec<OsString>, search: Search) -> Result<Options> {
        let Recording { crash_trace, lttng, plan, collecting } = self;
        if plan.is_some() {
            os::require_linux("--plan")?;
        }
        ensure!(
            !command.is_empty() || !(crash_trace || lttng || plan.is_some()),
            "--crash-trace, --lttng and --plan take effect as a program starts, so they need `-- PROGRAM`"
        );
        Ok(Options { crash_trace, lttng, plan, ..collecting.into_options(output, command, search)? })
    }
}

impl Collecting {
    pub fn into_options(self, output: &Path, command: Vec<OsString>, search: Search) -> Result<Options> {
        let only_at_the_end = self.flight.is_some() && self.trigger.is_empty();
        ensure!(
            !only_at_the_end || (self.sync.is_none() && self.pipe.is_none()),
            "--flight stores nothing until the end, so --sync and --pipe would have nothing to pass on; add --trigger, or leave out --flight"
        );
        ensure!(self.sync.is_none_or(|ns| ns >= 1_000_000), "--sync takes an interval of 1ms or more");
        if self.jit {
            os::require_linux("--jit")?;
        }
        if self.locks {
            os::require_linux("--locks")?;
            ensure!(
                !command.is_empty(),
                "--locks takes effect as a program starts; use `record --locks`, or preload the shim with TRACER_LOCKS=1. `tracer-cli stack PID` shows what a running process waits for"
            );
        }
        Ok(Options {
            output: output.to_owned(),
            command,
            flight: self.flight,
            triggers: self.trigger,
            drops: self.on_full == OnFull::Drop,
            observer_config: self.observer.into_config()?,
            jit: self.jit,
            locks: self.locks,
            sync: self.sync.map(Duration::from_nanos),
            pipe: self.pipe,
            search,
            muting: self.throttling.muting(),
            patches: self.patching.wanted(),
            quiet: self.quiet,
            ..Options::default()
        })
    }
}

/// Records, and tells how it went. Returns the status to exit with, and the trace if it can be read.
pub fn run_program(options: Options) -> Result<(i32, Option<Trace>)> {
    let (shown_path, search, quiet) = (options.output.clone(), options.search.clone(), options.quiet);
    let (path, outcome) = record::record(options, &|text| say(text))?;
    let mut trace = open::open(&path, &search).inspect_err(output::fail).ok();
    if let Some(trace) = &mut trace {
        trace.status.outcome = Some(outcome);
        if matches!(outcome, Outcome::Killed { .. }) || !trace.crashes.is_empty() {
            let _ = output::stacks::print_fault(trace, &mut anstream::stderr());
        }
        summarize(trace, &shown_path, quiet);
    }
    Ok((os::exit_status(outcome), trace))
}
