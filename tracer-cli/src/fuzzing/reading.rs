//! What commands do with a trace that has been opened.

use std::io;

use crate::analysis::by_value::Groups;
use crate::analysis::diff::{self, Diff, Run};
use crate::analysis::links::{Links, chain, ranking};
use crate::analysis::overhead;
use crate::analysis::replay::Replay;
use crate::analysis::slowest::Slowest;
use crate::analysis::tree::{DEFAULT_DEPTH, Labels, Tree};
use crate::analysis::weight::Weight;
use crate::analysis::{stack, statistics};
use crate::describe;
use crate::export::flamegraph::{self, Picture};
use crate::export::folded;
use crate::export::{chrome, ctf, parquet, perfetto, pprof};
use crate::select::{MatchedCalls, Query, Rules};
use crate::trace::{Ending, Frame, NameStyle, Names, Note, Origin, SampledFrame, Sink, Trace, caveats};
use crate::view::Routes;

/// Asserts what all sinks rely on.
struct Checker {
    functions: usize,
    time: u64,
    depth: usize,
    calls: u64,
}

impl Checker {
    fn reach(&mut self, time: u64) {
        assert!(time >= self.time, "time went back from {} to {time}", self.time);
        self.time = time;
    }
}

impl Sink for Checker {
    fn enter(&mut self, frame: Frame) {
        assert!((frame.function as usize) < self.functions, "a function is not in the trace");
        self.reach(frame.start);
        self.depth += 1;
        self.calls += u64::from(frame.origin == Origin::Called);
    }

    fn exit(&mut self, time: u64, _: Ending) {
        self.reach(time);
        self.depth = self.depth.checked_sub(1).expect("an exit has its entry");
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::Sample(mut sample) = note {
            let is_known = |frame: &mut SampledFrame| (frame.function as usize) < self.functions;
            assert!(sample.all_frames().all(is_known), "a sampled function is not in the trace");
        }
        self.reach(time);
    }
}

pub fn walk_selected(query: &Query) -> u64 {
    let calls = query.threads.iter().map(|thread| {
        let mut checker = Checker { functions: query.trace.functions.len(), time: 0, depth: 0, calls: 0 };
        query.feed(thread, &mut checker);
        assert_eq!(checker.depth, 0, "calls are left open");
        checker.calls
    });
    calls.sum()
}

/// Returns the number of calls.
pub fn walk(trace: &Trace) -> u64 {
    walk_selected(&Query::all(trace))
}

/// Reads every event and sample, and all that would be said of the trace.
pub fn check(trace: &Trace) {
    walk(trace);
    if trace.has_samples() {
        walk_selected(&Query::all(trace).with_samples());
    }
    let mut said =
        [caveats::of(trace), crate::trace::omissions::of(trace), overhead::remarks(trace, false)].concat();
    said.extend(caveats::why_empty(trace));
    assert!(!said.concat().contains(char::is_control), "a terminal would obey {said:?}");
}

/// Each costs far more than opening, so a fuzzer takes one selection and one command, by `choice`. Tests take all.
pub fn run_command(trace: &Trace, choice: u32) {
    let (names, choice) = (Names::new(trace, NameStyle::Short), choice as usize);
    let is_chosen = |index: usize, of: usize, choice: usize| cfg!(test) || index == choice % of;
    for (index, select) in SELECTIONS.iter().enumerate() {
        if is_chosen(index, SELECTIONS.len(), choice >> 16) {
            let mut query = Query::all(trace);
            select(&mut query);
            query.rules.classify_whole(trace);
            walk_selected(&query);
            walk_selected(&query.with_samples());
            let commands = COMMANDS.iter().enumerate();
            let chosen = commands.filter(|&(index, _)| is_chosen(index, COMMANDS.len(), choice));
            chosen.for_each(|(_, command)| command(&query, &names));
        }
    }
}

const SELECTIONS: [fn(&mut Query); 5] = [
    |_| {},
    |query| {
        let span = query.span();
        let third = (span.end - span.start) / 3;
        (query.from, query.to) = (span.start + third, span.end - third);
    },
    |query| {
        let [hide, prune, focus] = ["*f", "*p", "*a*"].map(|text| vec![text.parse().unwrap()]);
        query.rules = Rules::new(hide, prune, focus);
    },
    |query| (query.rules.depth, query.rules.min_duration) = (Some(3), 100),
    |query| {
        let condition = "return != 0 || return == 0".parse().unwrap();
        query.rules.matched = MatchedCalls::find(query, &[condition]).ok().map(Into::into);
    },
];

const COMMANDS: [fn(&Query, &Names); 15] = [
    report,
    draw,
    replay,
    open_calls,
    slowest,
    diff,
    snapshot,
    view,
    export_ctf,
    |query, _| _ = Groups::gather(query, &"return".parse().unwrap()),
    |query, names| _ = chrome::write(query, names, &mut io::sink()).unwrap(),
    |query, names| _ = perfetto::write(query, names, &mut io::sink()).unwrap(),
    |query, names| parquet::write(query, names, &mut io::sink()).unwrap(),
    |query, names| {
        pprof::write(query, &tree(&query.with_samples()), names, Weight::Cpu, &mut io::sink()).unwrap()
    },
    |query, names| {
        report(&Query { compensation_ps: query.trace.status.hook_cost_ps, ..query.clone() }, names)
    },
];

fn tree(query: &Query) -> Tree {
    Tree::build(query, false, DEFAULT_DEPTH)
}

fn report(query: &Query, _: &Names) {
    let functions = statistics::by_function(query);
    crate::analysis::cpu::by_function(query);
    assert_eq!(functions.iter().map(|(_, function)| function.calls).sum::<u64>(), walk_selected(query));
    for durations in functions.iter().map(|(_, function)| &function.durations) {
        assert!([durations.min(), durations.percentile(50), durations.max()].is_sorted());
    }
}

/// inferno multiplies times as plain integers. Past a year, that only spoils its colours in a release build.
fn is_drawable(query: &Query) -> bool {
    query.trace.span().end.saturating_mul(query.trace.threads.len() as u64) < 1 << 55
}

fn draw(query: &Query, names: &Names) {
    let (labels, tree) = (&Labels::new(query, names), Tree::build(query, true, DEFAULT_DEPTH));
    let picture = Picture { title: "", subtitle: String::new(), weight: Weight::Time, labels };
    folded::write(&tree, labels, Weight::Time, &mut io::sink()).unwrap();
    if is_drawable(query) {
        // A picture of nothing is an error.
        let _ = [false, true].map(|reverse| picture.graph(&tree, reverse, &mut io::sink()));
        let _ = picture.chart(query, DEFAULT_DEPTH, &mut io::sink());
    }
}

fn replay(query: &Query, _: &Names) {
    for thread in &query.threads {
        let mut replay = Replay::new(|_, _| {});
        query.walk(thread, &mut replay);
        replay.finish();
    }
}

fn open_calls(query: &Query, _: &Names) {
    for thread in &query.threads {
        let open = stack::moment(query, thread, 10).open;
        let runs = stack::fold_recursion(&open);
        assert_eq!(runs.iter().map(|(cycle, turns)| cycle * turns).sum::<usize>(), open.len());
    }
}

fn slowest(query: &Query, names: &Names) {
    let wanted: Vec<_> = (0..query.trace.functions.len()).map(|id| id % 2 == 0).collect();
    describe::slowest::describe(&Slowest::find(query, &wanted, 3), query, names);
    let links = Links::read(query.trace);
    ranking::rank(&links, query).iter().for_each(|lock| _ = lock.shares(&links, query));
    for wait in links.waits.iter().take(3) {
        describe::waits::step(&chain::follow_wait(&links, query, wait), &links, names);
    }
}

fn diff<'a>(query: &Query<'a>, _: &Names) {
    for weight in [Weight::Time, Weight::Cpu, Weight::Calls] {
        let run = |query: &Query<'a>| [Run { query: query.clone(), tree: tree(&weight.query(query)) }];
        let (before, after) = (run(&Query::all(query.trace)), run(query));
        let diff = Diff::new([&before, &after], diff::Options::new(weight));
        diff.changed_paths();
        diff.verdict(0.1);
        is_drawable(query).then(|| flamegraph::difference(&diff, "", &mut io::sink()));
    }
}

fn snapshot(query: &Query, _: &Names) {
    let mut copy = Trace::new();
    query.trace.catalog().for_each(|record| copy.add(record, None));
    query.threads.iter().for_each(|thread| _ = query.copy(thread, 0, |record| copy.add(record, None)));
    assert_eq!((walk(&copy), copy.damaged.into_inner()), (walk_selected(&query.with_samples()), 0));
}

fn view(query: &Query, names: &Names) {
    let routes = Routes::new(query.clone(), &|_| {}, names, Default::default());
    let parameters = serde_urlencoded::from_str("cells=50&function=1").unwrap();
    for route in ["trace", "timeline", "links", "profile", "callers", "slowest", "durations"] {
        assert!(routes.answer(route, &parameters).is_some());
    }
}

fn export_ctf(query: &Query, names: &Names) {
    let folder = tempfile::tempdir().unwrap();
    let _ = ctf::write(query, names, folder.path(), folder.path());
}
