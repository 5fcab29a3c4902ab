use super::*;
use crate::trace::{Encoder, Ending, Frame, Link, Note, Record, Sink, WAKES_ALL, WaitKind};

const ADDRESS: u64 = 0x1000;

/// Thread ids count from 1. Each thread is in one call, which ends at time 1,000.
fn trace_of(threads: &[&[(u64, Link)]]) -> Trace {
    let mut trace = Trace::new();
    for (id, links) in (1..).zip(threads) {
        let mut encoder = Encoder::new(id, 0);
        encoder.enter(Frame::called(0, 0));
        links.iter().for_each(|(time, link)| encoder.note(*time, Note::Link(link.clone())));
        encoder.exit(1000, Ending::Returned);
        trace.add(Record::Thread(id, ThreadInfo { pid: 1, tid: id, name: String::new() }), None);
        encoder.flush().into_iter().for_each(|block| trace.add(block, None));
    }
    trace
}

fn wait(kind: WaitKind, start: u64, end: u64) -> [(u64, Link); 2] {
    let lock = Box::new(Lock { kind, address: ADDRESS, is_shared: false, variable: None });
    [
        (start, Link::WaitBegin { lock: lock.clone(), owner: None }),
        (end, Link::WaitEnd { lock, outcome: WaitOutcome::Succeeded }),
    ]
}

fn release(time: u64, wakes: u16) -> (u64, Link) {
    (time, Link::Release { address: ADDRESS, wakes })
}

fn wakers(threads: &[&[(u64, Link)]]) -> Vec<Option<u32>> {
    Links::read(&trace_of(threads)).waits.iter().map(|wait| Some(wait.ended_by?.peer.tid)).collect()
}

fn holds(threads: &[&[(u64, Link)]]) -> Vec<(u32, u64, u64)> {
    let trace = trace_of(threads);
    let links = Links::read(&trace);
    links.holds(&links.waits[0]).iter().map(|hold| (hold.holder.tid, hold.start, hold.end)).collect()
}

#[test]
fn releases_divide_a_wait_among_its_holders() {
    let threads: [&[_]; 3] = [
        &wait(WaitKind::Mutex, 10, 100),
        &[release(5, 1), release(30, 1)],
        &[release(90, 1), release(101, 1)],
    ];
    assert_eq!(holds(&threads), [(2, 10, 30), (3, 30, 90)]);
    assert_eq!(wakers(&threads), [Some(3)]);
}

#[test]
fn the_culprit_is_the_longest_holder_however_often_it_unlocks() {
    let recursive = [30, 50, 70].map(|time| release(time, 1));
    let trace = trace_of(&[&wait(WaitKind::Mutex, 10, 100), &recursive, &[release(99, 1)]]);
    let links = Links::read(&trace);
    let (peer, _, times) = chain::culprit(&links, &links.waits[0], 10..100).unwrap();
    assert_eq!((peer.tid, times), (2, 10..70));
}

#[test]
fn posts_that_other_threads_have_taken_do_not_end_a_wait() {
    let [first, second] = [61, 200].map(|end| wait(WaitKind::Semaphore, 10, end));
    let trace = trace_of(&[&first, &second, &[20, 30, 40, 60].map(|time| release(time, 1))]);
    assert_eq!(Links::read(&trace).waits[0].ended_by.map(|waker| waker.time), Some(60));
}

#[test]
fn nobody_is_blamed_for_a_time_in_which_releases_may_be_missing() {
    let waiter = wait(WaitKind::Mutex, 10, 100);
    assert_eq!(holds(&[&waiter, &[release(90, 1)], &[(60, Link::Gap)]]), [(2, 60, 90)]);
    assert_eq!(wakers(&[&waiter, &[release(90, 1)], &[(95, Link::Gap)]]), [None]);
}

#[test]
fn a_holder_that_the_lock_names_is_known_whatever_other_threads_have_lost() {
    let lock = Box::new(Lock { kind: WaitKind::Mutex, address: ADDRESS, is_shared: false, variable: None });
    let stuck = [(10, Link::WaitBegin { lock, owner: Some(2) }), (900, Link::StillWaiting)];
    assert_eq!(holds(&[&stuck, &[], &[(800, Link::Gap)]]), [(2, 10, 900)]);
    assert_eq!(holds(&[&stuck, &[(800, Link::Gap)], &[]]), []);
}

#[test]
fn a_signal_is_only_credited_if_no_other_threads_could_have_woken_the_waiter() {
    let [first, second] = [50, 80].map(|end| wait(WaitKind::Condition, 10, end));
    assert_eq!(wakers(&[&first, &second, &[release(40, 1)], &[release(70, 1)]]), [Some(3), Some(4)]);
    assert_eq!(wakers(&[&first, &second, &[release(40, 1)], &[release(45, 1)]]), [None, None]);
    assert_eq!(wakers(&[&first, &second, &[release(40, WAKES_ALL)], &[release(45, 1)]]), [Some(3), Some(3)]);
    assert_eq!(wakers(&[&first, &second, &[release(40, 1)]]), [Some(3), None]);
}

#[test]
fn an_id_can_be_used_again_but_not_twice_at_once() {
    let (kind, id) = (FlowKind::Job, 7);
    let (begin, end) =
        (|time| (time, Link::FlowBegin { kind, id }), |time| (time, Link::FlowEnd { kind, id }));
    let queued = |threads: &[&[(u64, Link)]]| {
        Links::read(&trace_of(threads)).flows.iter().map(Flow::queue_ns).collect::<Vec<_>>()
    };
    assert_eq!(queued(&[&[begin(1), begin(20)], &[end(11)], &[end(25)]]), [Some(10), Some(5)]);
    assert_eq!(
        queued(&[&[begin(1), begin(2), begin(30)], &[end(11), end(25), end(33)]]),
        [None, None, None, None, Some(3)]
    );
}

#[test]
fn work_is_unknown_in_a_call_that_takes_up_several_jobs() {
    let end = |time, id| (time, Link::FlowEnd { kind: FlowKind::Job, id });
    let trace = trace_of(&[&[end(10, 1), end(20, 2)], &[end(30, 3)]]);
    assert_eq!(
        Links::read(&trace).flows.iter().map(Flow::work_ns).collect::<Vec<_>>(),
        [None, None, Some(970)]
    );
}
