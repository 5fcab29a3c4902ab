//! What all reading commands share: the trace, the selectors, and what is said about both.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tracer_rt::settings::DEFAULT_TRACE;

use super::output::{self, Progress};
use super::selecting::CallSelectors;
use crate::analysis::idle;
use crate::analysis::tree::{DEFAULT_DEPTH, Tree};
use crate::analysis::weight::Weight;
use crate::binary::Search;
use crate::select::{Condition, MatchedCalls, Query, suggestions, unmatched};
use crate::text::{self, counted, quoted};
use crate::trace::{NameStyle, Names, ThreadInfo, Trace, caveats, omissions};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Names")]
pub struct DebugFiles {
    /// Look for the traced machine's files under this folder
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Look for binaries and debug files here too, by name and by build id (repeatable)
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl DebugFiles {
    pub fn search(&self) -> Result<Search> {
        for folder in self.sysroot.iter().chain(&self.debug_dir) {
            ensure!(
                folder.is_dir(),
                "{} is not a folder; --sysroot and --debug-dir take one",
                quoted(folder)
            );
        }
        Ok(Search::new(self.sysroot.clone(), self.debug_dir.clone()))
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Naming {
    /// How much of a name to show
    #[arg(long, value_enum, default_value_t, value_name = "STYLE", help_heading = "Names")]
    pub names: NameStyle,
}

/// A moment, counted from the start of the run or back from its end.
#[derive(Clone, Copy)]
pub struct Time {
    ns: u64,
    from_end: bool,
}

impl std::str::FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Time, String> {
        let rest = text.strip_prefix('-');
        Ok(Time { ns: text::parse_duration(rest.unwrap_or(text))?, from_end: rest.is_some() })
    }
}

impl Time {
    pub fn in_trace(self, trace: &Trace) -> u64 {
        if self.from_end { trace.span().end.saturating_sub(self.ns) } else { self.ns }
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Selectors")]
pub struct Selectors {
    /// Only this process (repeatable)
    #[arg(long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only threads with this id or name (repeatable)
    ///
    /// In a name, * is a wildcard.
    #[arg(long, value_name = "TID|NAME")]
    thread: Vec<String>,
    /// Start at this time of the run: 1.5s, or -2s from the end
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<Time>,
    /// Stop at this time of the run
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<Time>,
    #[command(flatten)]
    calls: CallSelectors,
    /// Only calls whose values match, such as 'size > 4096' (repeatable)
    ///
    /// Their callees are kept too. A condition compares arguments, captures or marks: 'key == "user:7"', or 'path ~
    /// "/etc/*" && errno == ENOENT'.
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Subtract the measured cost of the hooks from all times
    #[arg(long)]
    pub compensate: bool,
}

impl Selectors {
    /// For commands that say when things happened.
    pub fn need_true_times(&self) -> Result<()> {
        ensure!(
            !self.compensate,
            "--compensate shifts all times, and this command shows when calls were made; leave it out"
        );
        Ok(())
    }

    pub fn selects(&self, thread: &ThreadInfo) -> bool {
        let is_thread = |wanted: &String| {
            wanted.parse() == Ok(thread.tid) || crate::select::glob_matches(wanted, &thread.name)
        };
        (self.pid.is_empty() || self.pid.contains(&thread.pid))
            && (self.thread.is_empty() || self.thread.iter().any(is_thread))
    }

    /// Whether they choose no times and no calls.
    pub fn choose_only_threads(&self) -> bool {
        self.from.is_none() && self.to.is_none() && !self.compensate && self.calls.rules().keeps_all()
    }

    pub fn query<'a>(&self, trace: &'a Trace) -> Result<Query<'a>> {
        let mut query = Query::all(trace);
        query.threads.retain(|thread| self.selects(&thread.info));
        if query.threads.is_empty() && !(self.pid.is_empty() && self.thread.is_empty()) {
            let overwritten =
                if trace.lost() > 0 { ". One that has ended may have been overwritten" } else { "" };
            bail!("no thread matches --pid and --thread; `tracer-cli info` lists them{overwritten}");
        }
        query.from = self.from.map_or(0, |time| time.in_trace(trace));
        query.to = self.to.map_or(u64::MAX, |time| time.in_trace(trace));
        let span = trace.span();
        if query.from > query.to.min(span.end) || query.to < span.start {
            bail!(
                "--from and --to leave nothing: the trace goes from {} to {}",
                text::moment(span.start),
                text::moment(span.end)
            );
        }
        if self.compensate {
            let unknown =
                "--compensate needs the cost of a hook, and this trace does not have it; leave it out";
            query.compensation_ps = Some(trace.status.hook_cost_ps.context(unknown)?);
        }
        query.rules = self.calls.rules();
        query.rules.classify_whole(trace);
        if query.rules.focus.iter().all(|pattern| !pattern.matched)
            && let Some(pattern) = query.rules.focus.first()
        {
            bail!("{}", suggestions(pattern, trace));
        }
        unmatched(query.rules.patterns(), trace).into_iter().for_each(output::warn);
        if !self.conditions.is_empty() {
            query.rules.matched = Some(self.matched_calls(&query)?.into());
        }
        Ok(query)
    }

    fn matched_calls(&self, query: &Query) -> Result<MatchedCalls> {
        let matched = MatchedCalls::find(query, &self.conditions)?;
        if matched.undecided > 0 {
            let calls = counted(matched.undecided, "call");
            output::warn(format!(
                "--where leaves out {calls} that might match, with a value that is unknown or cut"
            ));
        }
        let conditions: Vec<_> = self.conditions.iter().map(|it| text::shell_word(&it.text)).collect();
        ensure!(
            !matched.is_empty(),
            "no call matches {}; `tracer-cli report --by NAME` shows what values there are",
            conditions.join(" and ")
        );
        Ok(matched)
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Reading {
    /// The trace, or a folder of CTF as from LTTng [default: tracer.data]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub selectors: Selectors,
    #[command(flatten)]
    pub naming: Naming,
    /// Add inlined functions to the stacks of samples
    ///
    /// They are read from the debug information.
    #[arg(long, help_heading = "Names")]
    pub inlines: bool,
    #[command(flatten)]
    pub debug_files: DebugFiles,
}

impl Reading {
    pub fn path(&self) -> &Path {
        self.trace.as_deref().unwrap_or(Path::new(DEFAULT_TRACE))
    }

    pub fn open(&self) -> Result<Trace> {
        let mut trace = crate::open::open(self.path(), &self.debug_files.search()?)?;
        self.add_inlines(&mut trace)?;
        Ok(trace)
    }

    /// Applies `--inlines`, for a trace that [`Reading::open`] has not opened.
    pub fn add_inlines(&self, trace: &mut Trace) -> Result<()> {
        if self.inlines {
            crate::open::add_inlines(trace, &self.debug_files.search()?).into_iter().for_each(output::warn);
        }
        Ok(())
    }

    /// Runs `action` on the selected part of the trace, and then says what the trace lacks.
    pub fn run(&self, action: impl FnOnce(&Query, &Names) -> Result<()>) -> Result<()> {
        // The process ends with the command, and freeing a large trace takes a while.
        let trace = std::mem::ManuallyDrop::new(self.open()?);
        let result = match caveats::why_empty(&trace) {
            Some(why) => Err(anyhow::anyhow!(why)),
            None => self.run_on(&trace, |query| action(query, &self.names(&trace))),
        };
        omissions::of(&trace).into_iter().for_each(output::say);
        caveats::of(&trace).into_iter().for_each(output::warn);
        result
    }

    pub fn run_on(&self, trace: &Trace, action: impl FnOnce(&Query) -> Result<()>) -> Result<()> {
        let query = self.selectors.query(trace)?;
        let progress = Progress::new(query.work());
        action(&Query { progress: &|events| progress.advance(events), ..query })
    }

    pub fn names<'a>(&self, trace: &'a Trace) -> Names<'a> {
        Names::new(trace, self.naming.names)
    }
}

/// The options of folded stacks and flamegraphs.
#[derive(clap::Args)]
pub struct Paths {
    /// What to measure
    #[arg(long, value_enum, default_value_t)]
    pub weight: Weight,
    /// Keep processes and threads apart
    #[arg(long)]
    pub per_thread: bool,
}

/// How deep paths go: without limit if the user has chosen a depth, since the query sees to that.
pub fn max_depth(query: &Query) -> usize {
    if query.rules.depth.is_some() { usize::MAX } else { DEFAULT_DEPTH }
}

/// The weight to use when `wanted` is asked for. A trace without calls has no wall-clock time, which is the default.
pub fn choose_weight(wanted: Weight, trace: &Trace) -> Result<Weight> {
    if wanted == Weight::Time && trace.has_only_samples() {
        output::say("the trace has samples and no calls, so this is CPU time, as with --weight cpu");
        return Ok(Weight::Cpu);
    }
    wanted.check(trace).map(|()| wanted)
}

/// Says so if a wall-clock picture of `tree` is mostly of idle threads, or leaves out all that was selected.
pub fn advise_on_weight(query: &Query, weight: Weight, tree: &Tree) {
    if weight == Weight::Time {
        idle::remark(query, tree).into_iter().for_each(output::say);
    }
    let has_calls = tree.nodes.iter().any(|node| node.label.function().is_some());
    if weight != Weight::Cpu && !has_calls && query.trace.has_samples() {
        output::say("no traced call is selected; --weight cpu also has the functions that were only sampled");
    }
}

/// Builds the call tree for a weight, and says if it stops short.
pub fn call_tree(query: &Query, weight: Weight, per_thread: bool) -> Tree {
    tree_of(&weight.query(query).with_whole_paths(), per_thread)
}

/// It warns if paths have been cut.
pub fn tree_of(query: &Query, per_thread: bool) -> Tree {
    let tree = Tree::build(query, per_thread, max_depth(query));
    let deeper = match (tree.cut_calls, tree.cut_samples) {
        (0, 0) => return tree,
        (0, samples) => counted(samples, "deeper sample"),
        (calls, _) => counted(calls, "deeper call"),
    };
    output::warn(format!(
        "paths stop at depth {}, with the time of {deeper}; --depth N goes further",
        text::count(DEFAULT_DEPTH as u64)
    ));
    tree
}
