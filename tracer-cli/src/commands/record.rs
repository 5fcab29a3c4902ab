use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_rt::settings::{BUFFER_SYNTAX, DEFAULT_TRACE, parse_buffer};

use super::observing::Observing;
use super::output::{self, say, warn};
use super::reading::DebugFiles;
use super::selecting::{CallSelectors, Throttling};
use crate::record::{self, Condition, Options};
use crate::symbols::Search;
use crate::text::{self, counted, quoted};
use crate::trace::{Outcome, Trace};
use crate::{caveats, open, os, overhead};

/// Run a program and record every call
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli record -- ./server --port 8080
  tracer-cli record --throttle -- ./server                      # at close to its own speed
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

The program must be compiled with -finstrument-functions, unless --probe is given.
On Windows, /Gh /GH does too, and it must be
linked with `tracer-cli shim --import-library`. The exit status is the program's.")]
pub struct Arguments {
    /// The trace to write; an earlier one there becomes TRACE.old
    #[arg(short, long, value_name = "TRACE", default_value = DEFAULT_TRACE)]
    output: PathBuf,
    /// Keep only the latest events, in a buffer of this size (16 bytes each), such as 4M
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_buffer(text.as_bytes()).ok_or(BUFFER_SYNTAX))]
    flight: Option<u64>,
    /// With --flight, keep the moments around each call that is slower than this (repeatable)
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
    #[arg(long)]
    lttng: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    throttling: Throttling,
    #[command(flatten)]
    selectors: CallSelectors,
    #[command(flatten)]
    observing: Observing,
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
        let search = self.debug_files.search()?;
        let options = Options {
            output: self.output.clone(),
            command: self.command,
            flight: self.flight,
            triggers: self.trigger,
            drops: self.on_full == OnFull::Drop,
            wishes: self.observing.wishes(),
            crash_trace: self.crash_trace,
            lttng: self.lttng,
            jit: self.jit,
            sync: self.sync.map(Duration::from_nanos),
            pipe: self.pipe,
            search: search.clone(),
            rules: self.selectors.rules(),
            muting: self.throttling.muting(),
        };
        let (status, trace) = run_program(options, &search, self.quiet)?;
        if trace.is_some_and(|trace| caveats::why_empty(&trace).is_none()) && !self.quiet {
            say(next_steps(&self.output));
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
            let _ = super::stack::print_fault(trace, &mut anstream::stderr());
        }
        summarize(trace, &shown_path, quiet);
    }
    Ok((os::exit_status(outcome), trace))
}

pub fn summarize(trace: &Trace, path: &Path, quiet: bool) {
    if !trace.stack_maps.is_empty() && !quiet {
        let sections = counted(trace.stack_maps.len() as u64, "section");
        say(format!(
            "JIT code registered {sections} of stack maps; see `tracer-cli stackmap {}`",
            quoted(path)
        ));
    }
    if let Some(why) = caveats::why_empty(trace) {
        warn(why);
    } else if !quiet {
        let (events, threads) =
            (counted(trace.counts().events(), "event"), counted(trace.threads.len() as u64, "thread"));
        let lost = if trace.lost() == 0 { "none".into() } else { text::count(trace.lost()) };
        say(format!(
            "{events} from {threads}, {lost} lost; {} in {}",
            text::bytes(os::size_on_disk(path)),
            quoted(path)
        ));
        overhead::omissions(trace).into_iter().chain(overhead::remarks(trace, false)).for_each(say);
    }
    caveats::of(trace).into_iter().for_each(warn);
}

pub fn next_steps(path: &Path) -> String {
    let path = if path == Path::new(DEFAULT_TRACE) { String::new() } else { format!(" {}", quoted(path)) };
    format!("next, try `tracer-cli flamegraph{path}` or `tracer-cli report{path}`")
}
