use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_rt::settings::{BUFFER_SYNTAX, DEFAULT_TRACE, parse_buffer};

use super::output::summary::{suggest_next_steps, summarize};
use super::output::{self, say};
use super::reading::DebugFiles;
use super::selecting::{CallSelectors, Patching, Throttling};
use crate::binary::Search;
use crate::kernel::options::ObserverArgs;
use crate::record::{self, Condition, Options};
use crate::trace::{Outcome, Trace};
use crate::{open, os, text};

/// Run a program and record every call
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli record -- ./server --port 8080
  tracer-cli record --patch -- python3 script.py                # a binary as it was shipped
  tracer-cli record --throttle -- ./server                      # at close to its own speed
  tracer-cli record --patch --budget 5% -- ./server             # all the calls that 5% of its time can pay for
  tracer-cli record --flight 4M --crash-trace -- ./server       # only the last moments, for days
  tracer-cli record --flight 64M --trigger 'handle>50ms' -- ./server
  tracer-cli record --sched --probe fsync -- ./server           # waiting, and code without hooks
  tracer-cli record --pipe 'ssh host tracer-cli import - -o trace' -- ./server

With LTTng:
  lttng create
  lttng enable-event --userspace 'lttng_ust_cyg_profile:*,lttng_ust_statedump:*,lttng_ust_lib:*'
  lttng add-context --userspace --type=vpid --type=vtid --type=procname
  lttng start
  tracer-cli record --lttng -- ./server

The program must be compiled with -finstrument-functions, unless --patch or --probe is given. On Windows, /Gh /GH does
too, and it must be linked with `tracer-cli shim --import-library`. The exit status is the program's.")]
pub struct Arguments {
    /// The trace to write; an earlier one there becomes TRACE.old
    #[arg(short, long, value_name = "TRACE", default_value = DEFAULT_TRACE)]
    output: PathBuf,
    /// Keep only the latest events, at 16 bytes each, in a buffer of this size: 64K to 64G
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_buffer(text.as_bytes()).ok_or(BUFFER_SYNTAX))]
    flight: Option<u64>,
    /// With --flight, keep the moments around each call that is slower than this, such as 'handle>50ms'
    /// (repeatable)
    #[arg(long, value_name = "FUNCTION>DURATION", requires = "flight")]
    trigger: Vec<Condition>,
    /// What a thread does when the collector falls behind
    #[arg(long, value_enum, default_value_t = OnFull::Wait, value_name = "POLICY")]
    on_full: OnFull,
    /// On a fatal signal, write the whole stack to stderr and the trace, from inside the program
    #[arg(long)]
    crash_trace: bool,
    /// Name JIT code, from GDB's JIT interface and from jitdump and perf map files
    #[arg(long)]
    jit: bool,
    /// Put all events on disk this often, such as 1s, in case the machine goes down
    #[arg(long, value_name = "INTERVAL", value_parser = text::parse_duration)]
    sync: Option<u64>,
    /// Also stream the trace to this shell command, which can end in `tracer-cli import - -o TRACE`
    #[arg(long, value_name = "COMMAND")]
    pipe: Option<OsString>,
    /// Also pass each call on to LTTng, as lttng_ust_cyg_profile events in the sessions that are running
    #[arg(long, conflicts_with_all = ["patch", "library_calls"])]
    lttng: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    patching: Patching,
    #[command(flatten)]
    throttling: Throttling,
    #[command(flatten)]
    selectors: CallSelectors,
    #[command(flatten)]
    observer: ObserverArgs,
    #[command(flatten)]
    debug_files: DebugFiles,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnFull {
    /// Wait, so that nothing is lost
    Wait,
    /// Overwrite its latest events, which are counted
    Drop,
}

impl Arguments {
    pub fn run(self) -> Result<i32> {
        let only_at_the_end = self.flight.is_some() && self.trigger.is_empty();
        ensure!(
            !only_at_the_end || (self.sync.is_none() && self.pipe.is_none()),
            "--flight stores nothing until the end, so --sync and --pipe would have nothing to pass on; add --trigger, or leave out --flight"
        );
        ensure!(self.sync.is_none_or(|ns| ns >= 1_000_000), "--sync takes an interval of 1ms or more");
        if self.jit {
            os::require_linux("--jit")?;
        }
        // `--patch git log -- file` is sound, so only what can hardly be a command is refused.
        if let [program, next, ..] = &self.command[..]
            && (next == "--" || os::find_program(program).is_err())
        {
            self.patching
                .refuse_detached_pattern(program, "the program to run; for that, put -- before it")?;
        }
        let search = self.debug_files.search()?;
        let options = Options {
            output: self.output.clone(),
            command: self.command,
            flight: self.flight,
            triggers: self.trigger,
            drops: self.on_full == OnFull::Drop,
            observer_config: self.observer.into_config(),
            crash_trace: self.crash_trace,
            lttng: self.lttng,
            jit: self.jit,
            sync: self.sync.map(Duration::from_nanos),
            pipe: self.pipe,
            search: search.clone(),
            rules: self.selectors.rules(),
            muting: self.throttling.muting(),
            patches: self.patching.wanted(),
            quiet: self.quiet,
        };
        let (status, trace) = run_program(options, &search, self.quiet)?;
        if let Some(trace) = trace {
            suggest_next_steps(&trace, &self.output, self.quiet);
        }
        Ok(status)
    }
}

/// Records, and tells how it went. Returns the status to exit with, and the trace if it can be read.
pub fn run_program(options: Options, search: &Search, quiet: bool) -> Result<(i32, Option<Trace>)> {
    let shown_path = options.output.clone();
    let (path, outcome) = record::record(options, &|text| say(text))?;
    let mut trace = open::open(&path, search).inspect_err(output::fail).ok();
    if let Some(trace) = &mut trace {
        trace.status.outcome = Some(outcome);
        if matches!(outcome, Outcome::Killed { .. }) || !trace.crashes.is_empty() {
            let _ = output::stacks::print_fault(trace, &mut anstream::stderr());
        }
        summarize(trace, &shown_path, quiet);
    }
    Ok((os::exit_status(outcome), trace))
}
