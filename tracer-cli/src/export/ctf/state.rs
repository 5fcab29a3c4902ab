//! The stream that has no calls: the run, its modules and functions, and how it ended.

use std::path::Path;

use anyhow::Result;

use super::dialect::{Event, outcome_label, place_label};
use super::stream::{Fields, Position, StreamWriter};
use super::{NAMES_FILE, STATE_FILE, names};
use crate::export::timeline;
use crate::select::Query;
use crate::text;
use crate::trace::{Crash, Function, FunctionId, NameStyle, Names, Trace, caveats, omissions};

/// `functions` are in the order of their synthetic addresses. `zero` is the clock's value when the run began, and
/// `home` is where `folder` will be moved to.
pub fn write(query: &Query, functions: &[FunctionId], folder: &Path, home: &Path, zero: u64) -> Result<()> {
    let trace = query.trace;
    let mut crashes: Vec<_> =
        trace.crashes.iter().filter(|it| (query.from..=query.to).contains(&it.time)).collect();
    crashes.sort_by_key(|crash| crash.time);
    // The state comes a nanosecond before all else, so that every reader has it when it is needed.
    let first = crashes.iter().map(|crash| crash.time).fold(query.span().start, u64::min);
    let time = zero + first - 1;
    let mut stream = StreamWriter::append(&folder.join(STATE_FILE), Position { time, discarded: 0 })?;

    // The names file is not position-independent, so its addresses are looked up as they are.
    let path = text::decode(home.join(NAMES_FILE).as_os_str().as_encoded_bytes());
    let code = names::addresses(functions.len());
    let binary = Fields::default().u64(code.start).u64(code.end - code.start).text(&path).bytes([0; 3]);
    stream.context = Fields::context(0, 0, "");
    let processes = timeline::process_names(query);
    for (&pid, name) in &processes {
        stream.context = Fields::context(pid, pid, name);
        stream.write(Event::Binary, time, &binary.0);
    }
    for (kind, texts) in [("argument", &trace.run.command), ("warning", &warnings(query))] {
        for text in texts {
            stream.write(Event::Run, time, &Fields::default().keyword(kind).text(text).0);
        }
    }
    for (id, module) in (0..).zip(&trace.modules) {
        let fields = Fields::default().u32(id).text(&module.display_path());
        let fields = fields.u32(module.build_id.len() as u32).bytes(module.build_id.iter().copied());
        stream.write(Event::Module, time, &fields.text(module.problem.as_deref().unwrap_or("")).0);
    }
    for (index, &id) in functions.iter().enumerate() {
        let fields = Fields::default().u64(names::address(index));
        stream.write(Event::Function, time, &add_function(fields, &trace.functions[id as usize]).0);
    }
    // These events belong to no thread in the trace, and their time is not known.
    if trace.status.lost > 0 {
        stream.discard(trace.status.lost, time);
    }

    for crash in crashes {
        write_crash(&mut stream, trace, crash, zero + crash.time.min(1 << 62));
    }
    if let Some(outcome) = trace.status.outcome
        && query.to >= query.end
    {
        let pid = trace.status.pid.unwrap_or(0);
        let (kind, value) = outcome_label(outcome);
        stream.context = Fields::context(pid, pid, processes.get(&pid).unwrap_or(&""));
        stream.write(Event::Outcome, zero + query.end, &Fields::default().keyword(kind).u32(value).0);
    }
    stream.finish()?;
    Ok(())
}

/// What a reader of the export should know. It is complete once the calls have been walked.
fn warnings(query: &Query) -> Vec<String> {
    let mut status = query.status_of_copy("export");
    // These become warnings, which an import reads back.
    (status.unpatched, status.untimed_imports, status.choices) = Default::default();
    for omission in omissions::of(query.trace).into_iter().chain(caveats::of_untimed_calls(query.trace)) {
        status.warn(omission);
    }
    if query.trace.has_samples() {
        status.warn("this export is of a trace with samples, and those are left out");
    }
    if status.lost_kernel_records > 0 {
        status.warn(caveats::of_lost_kernel_records(status.lost_kernel_records));
    }
    status.warnings
}

/// Adds the fields that `tracer:function` and `tracer:crash_frame` share.
fn add_function(fields: Fields, function: &Function) -> Fields {
    let (kind, module, value) = place_label(function.place);
    let [symbol, file] = [&function.symbol, &function.file].map(|text| text.as_deref().unwrap_or(""));
    fields.keyword(kind).u32(module).u64(value).text(symbol).text(file).u32(function.line.unwrap_or(0))
}

fn write_crash(stream: &mut StreamWriter, trace: &Trace, crash: &Crash, time: u64) {
    let mut threads = trace.threads.values().map(|thread| &thread.info);
    let thread = threads.rfind(|info| (info.pid, info.tid) == (crash.pid, crash.tid));
    stream.context = Fields::context(crash.pid, crash.tid, thread.map_or("", |info| &info.name));
    let fields = Fields::default().keyword(&text::signal(crash.signal)).u32(crash.signal);
    stream.write(Event::Crash, time, &fields.flag(crash.address.is_some()).u64(crash.address.unwrap_or(0)).0);
    for (index, frame) in (0..).zip(&crash.frames) {
        let fields = Fields::default().text(&Names::of_one(trace, &frame.at, NameStyle::Short));
        let is_guessed = crash.guessed_from.is_some_and(|first| index >= first);
        let fields = add_function(fields, &frame.at).u32(frame.repeats).flag(is_guessed);
        stream.write(Event::CrashFrame, time, &fields.0);
    }
}
