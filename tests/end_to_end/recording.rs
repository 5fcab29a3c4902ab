//! Both ways in, on ordinary programs.

use crate::harness::*;

#[test]
fn sixteen_busy_threads_lose_nothing() {
    let sandbox = Sandbox::with("busy.c");
    let leaves: u64 = sandbox.record(&["./program", "16", "300000"]).ok().stdout.trim().parse().unwrap();
    let expected = [("main", 1), ("worker", 16), ("worker;pair", leaves / 2), ("worker;pair;leaf", leaves)];
    assert_eq!(sandbox.stacks(&[]), counts(&expected));
    let info = sandbox.json(&["info"]);
    assert_eq!((number(&info["events"]), number(&info["lost"])), (2 + 16 * 2 + leaves * 3, 0));
    assert_eq!(sandbox.list("tracer.data"), ["blocks"]);
}
