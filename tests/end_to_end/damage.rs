//! A real trace, cut and corrupted everywhere: what was not hit is still read, and the rest is said to be missing.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::harness::*;

const START_BYTES: usize = 12;
/// The first byte of a record's head.
const FUNCTION: u8 = 2;
const BLOCK: u8 = 4;
const COMMIT: u8 = 5;

/// Names, by start, by depth, and by how many calls before had both the same.
type Calls = BTreeMap<(u64, usize, usize), String>;

/// The calls and the warnings of a trace, or why it is refused.
fn read(sandbox: &Sandbox, path: &str) -> Result<(Calls, String), String> {
    let trace = tracer_cli::Trace::open(sandbox.path(path)).map_err(|error| error.to_string())?;
    let mut calls = Calls::new();
    trace.for_each_call(|call| {
        let earlier = calls.range((call.start_ns, call.depth, 0)..(call.start_ns, call.depth + 1, 0)).count();
        calls.extend(call.is_first_stretch.then(|| ((call.start_ns, call.depth, earlier), call.name.into())));
    });
    Ok((calls, trace.warnings().join("\n")))
}

/// Whether `all` has each of these calls, under its name unless that is shown to be unknown.
fn are_among(calls: &Calls, all: &Calls) -> bool {
    calls.iter().all(|(key, name)| all.get(key).is_some_and(|other| name == other || name == "[unknown]"))
}

/// Has the service work in several blocks, and calls `meanwhile` before it ends.
fn record(sandbox: &Sandbox, meanwhile: impl FnOnce(&mut Background)) {
    let arguments = ["record", "-q", "--pipe", "cat > stream", "--", "./program"];
    let mut service = Background::start(&mut sandbox.cli_command(&arguments));
    let wait_for = |leaves: usize| {
        wait_until("the calls are in a block", || {
            sandbox.shell("mkdir -p so-far && cp tracer.data/blocks so-far").ok();
            read(sandbox, "so-far").unwrap().0.values().filter(|name| *name == "leaf").count() == leaves
        })
    };
    service.ask("idle 0");
    for round in 1..=3 {
        service.ask("work 2");
        wait_for(2 * round);
    }
    meanwhile(&mut service);
    service.wait();
}

/// A file of blocks, and what each of its records holds.
struct Recording {
    sandbox: Sandbox,
    bytes: Vec<u8>,
    records: Vec<(Range<usize>, u8, Calls)>,
    all: Calls,
}

impl Recording {
    /// `file` is in a sandbox whose `tracer.data` is then written over with each variant of it.
    fn new(sandbox: Sandbox, file: &str) -> Recording {
        let bytes = std::fs::read(sandbox.path(file)).unwrap();
        let number = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
        let record = |at: usize| {
            let end = (at + 20 < bytes.len()).then(|| at + 20 + number(at + 4) + number(at + 8));
            end.filter(|&end| end <= bytes.len()).map(|end| (at..end, bytes[at + 20]))
        };
        let places: Vec<_> =
            std::iter::successors(record(START_BYTES), |(last, _)| record(last.end)).collect();
        sandbox.shell("mkdir alone").ok();
        let calls_of = |wanted: &Range<usize>| {
            let kept = places.iter().filter(|(place, kind)| place == wanted || *kind != BLOCK);
            let parts: Vec<_> = kept.map(|(place, _)| &bytes[place.clone()]).collect();
            sandbox.write("alone/blocks", [&bytes[..START_BYTES], &parts.concat()].concat());
            read(&sandbox, "alone").unwrap().0
        };
        let records: Vec<_> =
            places.iter().map(|(place, kind)| (place.clone(), *kind, calls_of(place))).collect();
        assert!(records.iter().filter(|(_, _, calls)| !calls.is_empty()).count() >= 4);
        let all = read(&sandbox, "tracer.data").unwrap().0;
        Recording { sandbox, bytes, records, all }
    }

    fn finished(file: &str) -> Recording {
        let sandbox = Sandbox::with("service.c");
        record(&sandbox, |_| {});
        let recording = Recording::new(sandbox, file);
        assert_eq!(recording.all.len(), 2 + 5 + 3 * 4);
        recording
    }

    /// Each with the bytes that it has hit.
    fn variants(&self, at: usize) -> [(Vec<u8>, Range<usize>); 4] {
        let (before, after) = self.bytes.split_at(at);
        let changed = after[0] ^ 1 << (at * at / 3 % 8);
        let zeroed = at..self.bytes.len().min(at + 64);
        [
            (before.into(), at..self.bytes.len()),
            ([before, &[changed], &after[1..]].concat(), at..at + 1),
            ([before, &after[1..]].concat(), at..at + 1),
            ([before, &vec![0xaa; zeroed.len()], &self.bytes[zeroed.end..]].concat(), zeroed),
        ]
    }

    /// Returns the calls and the warnings of a trace that has been made from a variant.
    #[track_caller]
    fn check(&self, trace: &str, hit: &Range<usize>) -> (Calls, String) {
        let (calls, warnings) = read(&self.sandbox, trace).unwrap();
        assert!(are_among(&calls, &self.all), "{hit:?} gives {calls:?}");
        let spared =
            self.records.iter().filter(|(place, ..)| place.end <= hit.start || place.start >= hit.end);
        for key in spared.flat_map(|(_, _, calls)| calls.keys()) {
            assert!(calls.contains_key(key), "{hit:?} has cost the call {key:?}: {warnings}");
        }
        (calls, warnings)
    }

    #[track_caller]
    fn check_file(&self, bytes: &[u8], hit: &Range<usize>) -> (Calls, String) {
        self.sandbox.write("tracer.data/blocks", bytes);
        self.check("tracer.data", hit)
    }
}

fn tells_of_damage(warnings: &str) -> bool {
    ["damaged", "cut"].iter().any(|word| warnings.contains(word))
}

#[test]
fn a_file_of_blocks_loses_only_what_was_hit() {
    let recording = Recording::finished("tracer.data/blocks");
    for (bytes, hit) in (0..recording.bytes.len()).flat_map(|at| recording.variants(at)) {
        if bytes.starts_with(&recording.bytes[..START_BYTES]) {
            let (_, warnings) = recording.check_file(&bytes, &hit);
            assert!(tells_of_damage(&warnings) || bytes == recording.bytes, "{hit:?}: {warnings}");
        } else {
            recording.sandbox.write("tracer.data/blocks", bytes);
            let error = read(&recording.sandbox, "tracer.data").unwrap_err();
            assert!(error.contains("first bytes are damaged") || error.contains("format version"), "{error}");
        }
    }
}

#[test]
fn a_stream_loses_only_what_was_hit() {
    let recording = Recording::finished("stream");
    // An import is a process, so only each record's ends and a place within it are tried.
    let records = recording.records.iter().filter(|(_, kind, _)| [FUNCTION, BLOCK].contains(kind));
    let records = records.step_by(2).chain(recording.records.last());
    let places = records.flat_map(|(place, ..)| [place.start, place.start + 5, place.end - 1]);
    for (bytes, hit) in places.flat_map(|at| recording.variants(at)) {
        recording.sandbox.write("part", bytes);
        let said = recording.sandbox.cli(&["import", "part", "-o", "copy"]).ok().stderr;
        assert!(
            tells_of_damage(&said) && tells_of_damage(&recording.check("copy", &hit).1),
            "{hit:?}: {said}"
        );
    }
}

#[test]
fn whole_records_that_are_missing_or_repeated_mislead_nobody() {
    let recording = Recording::finished("tracer.data/blocks");
    let Recording { bytes, records, all, .. } = &recording;
    let mut unsaid = Vec::new();
    for (place, kind, _) in records {
        let repeated = [&bytes[..place.end], &bytes[place.start..]].concat();
        assert_eq!(recording.check_file(&repeated, &(0..0)).0, *all);
        let (calls, warnings) =
            recording.check_file(&[&bytes[..place.start], &bytes[place.end..]].concat(), place);
        unsaid.extend((calls != *all && !tells_of_damage(&warnings)).then_some(*kind));
    }
    // A function has two records, for its place and then its name, and either is enough to name its calls.
    assert!(unsaid.is_empty(), "{unsaid:?}");
}

#[test]
fn damage_to_the_blocks_of_a_killed_recording_makes_the_rings_repeat_and_rename_nothing() {
    let sandbox = Sandbox::with("service.c");
    record(&sandbox, |recorder| {
        let service: i32 = recorder.ask("pid 0").parse().unwrap();
        recorder.signal(libc::SIGSTOP);
        // A function that only the rings have.
        recorder.ask("slow 1");
        recorder.signal(libc::SIGKILL);
        // SAFETY: the test has started that process, which waits for its input.
        unsafe { libc::kill(service, libc::SIGKILL) };
    });
    let recording = Recording::new(sandbox, "tracer.data/blocks");
    assert!(recording.all.values().any(|name| name == "doze"));
    for (place, ..) in
        recording.records.iter().filter(|(_, kind, _)| [FUNCTION, BLOCK, COMMIT].contains(kind))
    {
        let [_, (changed, hit), ..] = recording.variants(place.start + 20);
        assert!(tells_of_damage(&recording.check_file(&changed, &hit).1), "{hit:?}");
    }
}

#[test]
fn a_ring_file_loses_only_the_threads_that_were_hit() {
    const CHUNK_BYTES: usize = 4096;
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("TRACER_BUFFER=64K LD_PRELOAD=$SHIM ./program 1 3").ok();
    let (bytes, all) =
        (std::fs::read(sandbox.path("tracer.data/rings")).unwrap(), read(&sandbox, "tracer.data").unwrap().0);
    let read_variant = |bytes: &[u8]| {
        sandbox.write("tracer.data/rings", bytes);
        read(&sandbox, "tracer.data")
            .inspect_err(|error| assert!(error.contains("damaged") || error.contains("version"), "{error}"))
    };
    let mut kept = Vec::new();
    for cut in (0..bytes.len()).step_by(CHUNK_BYTES / 2) {
        let Ok((calls, warnings)) = read_variant(&bytes[..cut]) else { continue };
        assert!(are_among(&calls, &all) && warnings.contains("cut short"), "{cut}: {warnings}");
        kept.push(calls.len());
    }
    kept.dedup();
    // main has the first chunk, and the worker the second.
    assert_eq!(kept, [0, 1, 11]);

    let used: Vec<_> = (0..bytes.len()).step_by(8).filter(|&at| bytes[at..at + 8] != [0; 8]).collect();
    let workers_chunk = used[used.len() - 1] / CHUNK_BYTES * CHUNK_BYTES;
    for &at in &used {
        let mut changed = bytes.clone();
        changed[at + at / 8 % 7] ^= 1 << (at / 8 % 5);
        let result = read_variant(&changed);
        if at >= workers_chunk {
            assert!(result.unwrap().0.values().any(|name| name == "main"), "{at}");
        }
        // Slots have no checksum. What can be told is one that is of no kind.
        if at >= workers_chunk && at % 16 == 8 {
            changed[at..at + 8].copy_from_slice(&bytes[at..at + 8]);
            changed[at] |= 3;
            assert!(tells_of_damage(&read_variant(&changed).unwrap().1), "{at}");
        }
    }
}
