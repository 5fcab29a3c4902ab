//! What the call tree and the selectors make of samples.

use super::tree::{Labels, Tree};
use super::weight::Weight;
use crate::select::{Query, Rules};
use crate::trace::testing::{Event, sample, trace_of};
use crate::trace::{
    Ending, Frame, NameStyle, Names, Note, Sample, SampledFrame, Trace, UntracedCaller, Wait,
};

const NAMES: [&str; 5] = ["main", "short", "sort", "compare", "start"];

/// Each sample stands for another power of two, so a sum tells which samples are in it.
fn sampled() -> Trace {
    let overhead = Note::Sample(Sample { ns: 16, is_overhead: true, ..Sample::default() });
    let events = [
        Event::Note(0, sample(1, &[5])),
        Event::Enter(Frame::called(1, 10)),
        Event::Note(20, sample(2, &[])),
        Event::Enter(Frame::called(2, 30)),
        Event::Note(32, sample(4, &[3, 4])),
        Event::Exit(35, Ending::Returned),
        Event::Note(50, sample(8, &[3, 4])),
        Event::Note(60, overhead),
        Event::Exit(110, Ending::Returned),
    ];
    trace_of(&NAMES, events)
}

/// Every node of the tree, as `outer;inner WEIGHT`.
fn paths(trace: &Trace, weight: Weight, select: impl FnOnce(&mut Query)) -> String {
    let (mut query, names) = (weight.query(&Query::all(trace)), Names::new(trace, NameStyle::Short));
    select(&mut query);
    query.rules.classify(trace);
    let (tree, labels) = (Tree::build(&query, false, 100), Labels::of_functions(&names));
    let line = |node: usize| {
        let mut path: Vec<_> = tree.path(node as u32).map(|it| labels.text(it.label)).collect();
        path.reverse();
        format!("{} {}", path.join(";"), weight.of(&tree.nodes[node]))
    };
    let nodes = (1..tree.nodes.len()).filter(|&node| weight != Weight::Cpu || tree.nodes[node].cpu_ns > 0);
    nodes.map(line).collect::<Vec<_>>().join(", ")
}

fn cpu(select: impl FnOnce(&mut Query)) -> String {
    paths(&sampled(), Weight::Cpu, select)
}

fn rules(hide: &str, prune: &str, focus: &str) -> Rules {
    let list = |text: &str| text.split_whitespace().map(|pattern| pattern.parse().unwrap()).collect();
    Rules::new(list(hide), list(prune), list(focus))
}

#[test]
fn samples_extend_the_open_stack_and_overhead_stands_apart() {
    let all = "start 1, main 2, main;short;sort;compare 4, main;sort;compare 8";
    assert_eq!(cpu(|_| {}), format!("{all}, [tracer overhead] 16"));
    assert_eq!(cpu(|query| query.compensation_ps = Some(1000)), all);
}

#[test]
fn samples_add_no_path_to_other_weights() {
    assert_eq!(paths(&sampled(), Weight::Time, |_| {}), "main 95, main;short 5");
    assert_eq!(paths(&sampled(), Weight::Calls, |query| query.rules = rules("", "", "compare")), "");
}

#[test]
fn a_dropped_frame_leaves_its_samples_to_its_caller() {
    let with = |paths: &str| format!("{paths}, [tracer overhead] 16");
    let selected = |hide, prune| cpu(|query| query.rules = rules(hide, prune, ""));
    assert_eq!(selected("short sort", ""), with("start 1, main 2, main;compare 12"));
    assert_eq!(selected("", "sort"), with("start 1, main 10, main;short 4"));
    assert_eq!(selected("", "short"), with("start 1, main 6, main;sort;compare 8"));
    assert_eq!(selected("", "main"), with("start 1, [unknown] 14"));
    assert_eq!(cpu(|query| query.rules.min_duration = 6), with("start 1, main 6, main;sort;compare 8"));
    assert_eq!(cpu(|query| query.rules.depth = Some(1)), with("start 1, main 14"));
    assert_eq!(cpu(|query| query.rules.depth = Some(2)), with("start 1, main 2, main;short 4, main;sort 8"));
}

#[test]
fn focus_finds_a_function_that_was_only_sampled() {
    let focused = |focus, depth| {
        cpu(|query| {
            query.rules = rules("", "", focus);
            query.rules.depth = depth;
        })
    };
    assert_eq!(focused("sort", None), "main;short;sort;compare 4, main;sort;compare 8");
    assert_eq!(focused("compare", Some(1)), "main;short;sort;compare 4, main;sort;compare 8");
    assert_eq!(focused("sort", Some(1)), "main;short;sort 4, main;sort 8");
    assert_eq!(focused("short", Some(2)), "main;short;sort 4");
}

#[test]
fn a_window_keeps_the_samples_within_it() {
    assert_eq!(cpu(|query| (query.from, query.to) = (33, 55)), "main;sort;compare 8");
}

#[test]
fn without_samples_cpu_time_is_self_time_less_waiting() {
    let wait = Event::Note(50, Note::OffCpu { ns: 30, why: Wait::Blocked });
    let (enter, exit) = (Event::Enter(Frame::called(1, 0)), Event::Exit(100, Ending::Returned));
    let trace = trace_of(&NAMES, [enter.clone(), wait, exit.clone()]);
    assert_eq!(paths(&trace, Weight::Cpu, |_| {}), "main 70");
    let error = Weight::Cpu.check(&trace_of(&NAMES, [enter, exit])).unwrap_err().to_string();
    assert!(error.contains("`record --sample`"), "{error}");
}

#[test]
fn a_sampled_function_that_the_trace_lacks_is_unknown() {
    let trace = trace_of(&NAMES, [Event::Note(0, sample(1, &[1, 999]))]);
    assert_eq!(paths(&trace, Weight::Cpu, |_| {}), "main;[unknown] 1");
}

#[test]
fn an_untraced_caller_is_on_the_path_of_its_traced_callees() {
    let sort = UntracedCaller { frame: SampledFrame { function: 3, offset: 0 }, calls_inside: 1 };
    let events = [
        Event::Enter(Frame::called(1, 10)),
        Event::Enter(Frame::called(4, 20)),
        Event::Note(30, Note::Sample(Sample { ns: 7, untraced_callers: vec![sort], ..Sample::default() })),
        Event::Exit(40, Ending::Returned),
        Event::Exit(50, Ending::Returned),
    ];
    let trace = trace_of(&NAMES, events);
    let whole = |[hide, focus]: [&[&str]; 2]| {
        paths(&trace, Weight::Cpu, |query| {
            let parse = |texts: &[&str]| texts.iter().map(|it| it.parse().unwrap()).collect();
            (query.rules, query.whole_paths) = (Rules::new(parse(hide), vec![], parse(focus)), true);
        })
    };
    assert_eq!(whole([&[], &[]]), "main;sort;compare 7");
    assert_eq!(whole([&[], &["sort"]]), "main;sort;compare 7");
    assert_eq!(whole([&["sort"], &[]]), "main;compare 7");
    assert_eq!(super::cpu::by_function(&Query::all(&trace))[3].total_ns, 7);
}
