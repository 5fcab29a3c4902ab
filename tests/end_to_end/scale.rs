//! Traces that are very large in one way. tests/bench/scale.py has their times.

use crate::harness::{Sandbox, number};

#[test]
fn recursion_100_000_deep_goes_through_every_command() {
    let sandbox = Sandbox::with("recurse.c");
    sandbox.record(&["./program", "100000"]).ok();
    sandbox.read_every_way("tracer.data");
    let run = |line: &str| sandbox.cli(&line.split(' ').collect::<Vec<_>>());
    for line in
        ["slowest down", "diff tracer.data tracer.data", "snapshot -o copy", "export --format ctf -o ctf"]
    {
        run(line).ok();
    }
    for format in ["perfetto", "chrome", "pprof", "parquet"] {
        run(&format!("export --format {format} -o out")).ok();
    }
    run("import ctf -o imported").ok();
    for trace in ["tracer.data", "copy", "imported"] {
        let tree = sandbox.json(&["tree", "--depth", "100000", trace]);
        assert_eq!(number(&tree["nodes"][99_999]["depth"]), 99_999);
    }
}

#[test]
fn what_grows_with_the_square_of_the_depth_stops_short_or_is_refused() {
    let sandbox = Sandbox::with("recurse.c");
    sandbox.record(&["./program", "100000"]).ok();
    let deep = |line: &str| sandbox.cli(&line.split(' ').chain(["--depth", "100000"]).collect::<Vec<_>>());
    for format in ["folded", "pprof"] {
        deep(&format!("export --format {format} -o out")).refuses("5,000,050,000 frames");
    }
    deep("tree --callers down").ok().says("callers stop at depth 1,002");
    for line in ["flamegraph --weight calls", "flamegraph --chart"] {
        deep(line).ok().says("too large to draw");
        assert!(sandbox.read("flamegraph.svg").contains("the picture stops at depth"), "{line}");
    }
}
