//! pprof's `profile.proto`, gzipped: a sample for each path, with its calls, its self time and, on request, its
//! CPU time.
//!
//! Encoded messages merge when they are joined, so the profile is written a piece at a time.

use std::io::{self, BufWriter, Write};

use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::folded;
use super::protobuf::messages;
use crate::analysis::tree::{self, Tree};
use crate::analysis::weight::Weight;
use crate::select::Query;
use crate::text::{Fingerprint, hex, shell_word};
use crate::trace::{FunctionId, Names, NamesAhead, Place, Trace};

messages! {
    Profile {
        1 => sample_type: Vec<ValueType> as message repeated,
        2 => sample: Option<Sample> as message,
        3 => mapping: Option<Mapping> as message,
        4 => location: Option<Location> as message,
        5 => function: Option<Function> as message,
        6 => string_table: Vec<String> as string repeated,
        9 => time_nanos: u64 as uint64,
        10 => duration_nanos: u64 as uint64,
        11 => period_type: Option<ValueType> as message,
        12 => period: u64 as uint64,
        13 => comment: Vec<u64> as uint64 repeated,
        14 => default_sample_type: u64 as uint64,
    }
    ValueType {
        1 => kind: u64 as uint64,
        2 => unit: u64 as uint64,
    }
    Sample {
        1 => location_id: Vec<u64> as uint64 repeated,
        2 => value: Vec<u64> as uint64 repeated,
        3 => label: Vec<Label> as message repeated,
    }
    Label {
        1 => key: u64 as uint64,
        2 => text: u64 as uint64,
    }
    Mapping {
        1 => id: u64 as uint64,
        5 => filename: u64 as uint64,
        6 => build_id: u64 as uint64,
        7 => has_functions: bool as bool,
    }
    Location {
        1 => id: u64 as uint64,
        2 => mapping_id: u64 as uint64,
        4 => line: Option<Line> as message,
    }
    Line {
        1 => function_id: u64 as uint64,
        2 => line: u32 as uint32,
    }
    Function {
        1 => id: u64 as uint64,
        2 => name: u64 as uint64,
        3 => system_name: u64 as uint64,
        4 => filename: u64 as uint64,
        5 => start_line: u32 as uint32,
    }
}

struct ProfileWriter<'a> {
    out: BufWriter<GzEncoder<&'a mut dyn Write>>,
    strings: FxHashMap<Fingerprint, u64>,
    unwritten_strings: Vec<String>,
}

impl ProfileWriter<'_> {
    fn string(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(Fingerprint::of(text)).or_insert_with(|| {
            self.unwritten_strings.push(text.into());
            next
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    fn write(&mut self, piece: Profile) -> io::Result<()> {
        let piece = Profile { string_table: std::mem::take(&mut self.unwritten_strings), ..piece };
        self.out.write_all(&piece.encode_to_vec())
    }

    fn write_head(&mut self, query: &Query, with_cpu: bool) -> io::Result<()> {
        let (run, span) = (&query.trace.run, query.span());
        let command = run.command.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
        // The format wants the empty string first.
        self.string("");
        let mut sample_type = vec![self.value_type("calls", "count"), self.value_type("wall", "nanoseconds")];
        sample_type.extend(query.trace.has_waiting().then(|| self.value_type("wait", "nanoseconds")));
        sample_type.extend(with_cpu.then(|| self.value_type("cpu", "nanoseconds")));
        let default = if with_cpu { "cpu" } else { "wall" };
        let head = Profile {
            sample_type,
            default_sample_type: self.string(default),
            period_type: Some(self.value_type(default, "nanoseconds")),
            period: 1,
            time_nanos: run.start_wall_ns.saturating_add(span.start),
            duration_nanos: span.end - span.start,
            comment: vec![self.string(&format!("{}: {command}", run.host))],
            ..Profile::default()
        };
        self.write(head)?;
        for (id, module) in (1..).zip(&query.trace.modules) {
            let (filename, build_id) =
                (self.string(&module.display_path()), self.string(&hex(&module.build_id)));
            let mapping = Mapping { id, filename, build_id, has_functions: true };
            self.write(Profile { mapping: Some(mapping), ..Profile::default() })?;
        }
        Ok(())
    }

    fn write_function(&mut self, trace: &Trace, id: FunctionId, name: &str) -> io::Result<()> {
        let nowhere = crate::trace::Function::default();
        let (id, function) = (location_id(id), trace.functions.get(id as usize).unwrap_or(&nowhere));
        let (line, name) = (function.line.unwrap_or(0), self.string(name));
        // pprof rewrites a name that equals the system's, which could merge two functions.
        let system_name =
            Some(self.string(function.symbol.as_deref().unwrap_or(""))).filter(|&it| it != name);
        let filename = self.string(function.file.as_deref().unwrap_or(""));
        let mapping_id = match function.place {
            Place::Module { module, .. } if trace.module_of(function).is_some() => u64::from(module) + 1,
            _ => 0,
        };
        self.write(Profile {
            function: Some(Function {
                id,
                name,
                system_name: system_name.unwrap_or(0),
                filename,
                start_line: line,
            }),
            location: Some(Location { id, mapping_id, line: Some(Line { function_id: id, line }) }),
            ..Profile::default()
        })
    }
}

fn location_id(function: FunctionId) -> u64 {
    u64::from(function) + 1
}

/// Processes and threads at the root of `tree` become the samples' labels. The `weight` is the one that `tree` was
/// built for.
pub fn write(
    query: &Query,
    tree: &Tree,
    names: &Names,
    weight: Weight,
    out: &mut dyn Write,
) -> io::Result<()> {
    folded::check_size(tree)?;
    let out = BufWriter::new(GzEncoder::new(out, flate2::Compression::fast()));
    let mut names = NamesAhead::new(names, query.is_unfiltered());
    let mut pieces = ProfileWriter { out, strings: FxHashMap::default(), unwritten_strings: Vec::new() };
    pieces.write_head(query, weight == Weight::Cpu)?;
    let thread_names: FxHashMap<_, _> = query.threads.iter().map(|it| (it.info.tid, &it.info.name)).collect();
    let has_waiting = query.trace.has_waiting();
    // The overhead is written as one more function.
    let overhead = query.trace.functions.len() as FunctionId;
    let mut written = vec![false; overhead as usize + 1];
    for (index, node) in (0..).zip(&tree.nodes) {
        let function = match node.label {
            tree::Label::Function(function) => function,
            tree::Label::Overhead => overhead,
            tree::Label::Process(_) | tree::Label::Thread(_) => continue,
        };
        if !std::mem::replace(&mut written[function as usize], true) {
            let name = if function == overhead { tree::OVERHEAD_NAME.into() } else { names.get(function) };
            pieces.write_function(query.trace, function, &name)?;
        }
        let mut sample = Sample { value: vec![Weight::Calls.of(node), node.self_ns], ..Sample::default() };
        sample.value.extend(has_waiting.then_some(node.wait_ns));
        sample.value.extend((weight == Weight::Cpu).then_some(node.cpu_ns));
        for step in tree.path(index) {
            let mut label = |key, text: &str| {
                sample.label.push(Label { key: pieces.string(key), text: pieces.string(text) })
            };
            match step.label {
                tree::Label::Function(function) => sample.location_id.push(location_id(function)),
                tree::Label::Overhead => sample.location_id.push(location_id(overhead)),
                tree::Label::Process(pid) => label("pid", &pid.to_string()),
                tree::Label::Thread(tid) => {
                    label("tid", &tid.to_string());
                    label("thread", thread_names[&tid]);
                }
            }
        }
        pieces.write(Profile { sample: Some(sample), ..Profile::default() })?;
    }
    pieces.out.into_inner()?.finish().map(drop)
}
