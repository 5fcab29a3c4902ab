use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use tracer_rt::stackmap::{Function, LiveOut, Location, Map, Record, VERSION, Value};

use super::output::json::Item;
use super::output::{self, FAINT, HEADING, NAME};
use super::reading::Naming;
use crate::binary::stackmaps::{self, Section, register_name};
use crate::open;
use crate::text::demangle::Spellings;
use crate::text::{counted, printable, quoted};
use crate::trace::NameStyle;

/// List the LLVM stack maps of a binary, or those that JIT code registered in a trace
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli stackmap program.o
  tracer-cli stackmap --json libruntime.so
  tracer-cli record -- ./jit-host && tracer-cli stackmap tracer.data

[rsp+8] is the value stored there; rsp+8 is that address itself.")]
pub struct Arguments {
    /// An object file, archive, executable or shared library, or a trace
    #[arg(value_name = "BINARY|TRACE")]
    input: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    naming: Naming,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let sections = if self.input.is_dir() {
            let trace = open::open(&self.input, &Default::default())?;
            trace.status.warnings.iter().for_each(|warning| output::warn(printable(warning)));
            stackmaps::of_trace(&trace)
        } else {
            stackmaps::of_binary(&self.input)
        };
        let sections =
            sections.with_context(|| format!("cannot list the stack maps of {}", quoted(&self.input)))?;
        let names = Names::new(&sections, self.naming.names);
        let printers = sections.iter().map(|section| Printer { section, names: &names });
        let maps: Vec<_> = printers.flat_map(|it| it.section.maps().map(move |map| (it, map))).collect();
        if !self.json {
            return output::print(|out| {
                Ok(maps.iter().try_for_each(|(printer, map)| printer.map(out, map))?)
            });
        }
        // A large program's records would not fit in memory as one JSON value.
        let mut functions = maps.iter().enumerate().flat_map(|(index, (printer, map))| {
            map.functions().map(move |function| Item::of(printer.function_json(index, &function)))
        });
        let mut headers = maps.iter().map(|(printer, map)| Item::of(printer.map_json(map)));
        output::json::print_lists([("maps", &mut headers), ("functions", &mut functions)], &json!({}))
    }
}

struct Names {
    style: NameStyle,
    /// Short names that several symbols have.
    shared: rustc_hash::FxHashSet<String>,
}

impl Names {
    fn new(sections: &[Section], style: NameStyle) -> Names {
        let symbols = sections.iter().flat_map(|section| {
            section
                .maps()
                .flat_map(|map| map.functions())
                .filter_map(|it| section.target(&it).symbol.as_deref())
        });
        let mut seen = rustc_hash::FxHashSet::default();
        let short = symbols.collect::<rustc_hash::FxHashSet<_>>().into_iter().map(Spellings::short_of);
        Names { style, shared: short.filter(|name| !seen.insert(name.clone())).collect() }
    }

    fn of(&self, target: &stackmaps::Target) -> String {
        let Some(symbol) = &target.symbol else { return format!("{:#x}", target.address) };
        match (self.style, Spellings::of(symbol)) {
            (NameStyle::Raw, _) => symbol.clone(),
            (NameStyle::Short, spellings) if !self.shared.contains(&spellings.short) => spellings.short,
            (_, spellings) => spellings.full,
        }
    }
}

#[derive(Clone, Copy)]
struct Printer<'a> {
    section: &'a Section,
    names: &'a Names,
}

fn locations(record: Record<'_>, indices: Range<usize>) -> impl Iterator<Item = Location> {
    indices.filter_map(move |index| record.location(index))
}

fn pairs(record: Record<'_>, indices: Range<usize>) -> impl Iterator<Item = (Location, Location)> {
    indices.step_by(2).filter_map(move |index| record.location(index).zip(record.location(index + 1)))
}

fn kind(value: Value) -> &'static str {
    match value {
        Value::Register(_) => "register",
        Value::Direct { .. } => "direct",
        Value::Indirect { .. } => "indirect",
        Value::Constant(_) => "constant",
        Value::ConstantIndex { .. } => "constant_index",
    }
}

impl Printer<'_> {
    fn register(&self, number: u16) -> String {
        register_name(self.section.architecture, number)
    }

    fn value(&self, location: Location) -> String {
        match location.value {
            Value::Register(register) => self.register(register),
            Value::Direct { register, offset } => format!("{}{offset:+}", self.register(register)),
            Value::Indirect { register, offset } => format!("[{}{offset:+}]", self.register(register)),
            Value::Constant(value) => value.to_string(),
            Value::ConstantIndex { index, value } => format!("{value} (#{index})"),
        }
    }

    fn map(&self, out: &mut dyn Write, map: &Map) -> io::Result<()> {
        let records: usize = map.functions().map(|function| function.records.count()).sum();
        let parts =
            [(map.functions().count(), "function"), (map.constants().len(), "constant"), (records, "record")];
        writeln!(
            out,
            "{HEADING}{}{HEADING:#}, map at byte {}: {}",
            printable(&self.section.origin),
            map.offset,
            parts.map(|(count, noun)| counted(count as u64, noun)).join(", ")
        )?;
        for (index, constant) in map.constants().enumerate() {
            writeln!(out, "  constant #{index}: {constant} {FAINT}({constant:#x}){FAINT:#}")?;
        }
        for mut function in map.functions() {
            let target = self.section.target(&function);
            let frame =
                function.stack_size.map_or("dynamic frame".into(), |size| format!("frame of {size} bytes"));
            let name = self.names.of(target);
            writeln!(out, "  {NAME}{}{NAME:#} at {:#x}, {frame}", printable(&name), target.address)?;
            function.records.try_for_each(|record| self.record(out, record))?;
        }
        writeln!(out)
    }

    fn record(&self, out: &mut dyn Write, record: Record) -> io::Result<()> {
        let row = |out: &mut dyn Write, label: &str, text: String, size: u16| {
            writeln!(out, "      {label:<15} {text:<23} {FAINT}{}{FAINT:#}", counted(size.into(), "byte"))
        };
        write!(out, "    +{:#x}, id {}", record.offset(), record.id())?;
        match record.statepoint() {
            Some(it) => {
                writeln!(
                    out,
                    ": statepoint, calling convention {}, flags {}",
                    it.calling_convention, it.flags
                )?;
                locations(record, it.deopt).try_for_each(|it| row(out, "deopt", self.value(it), it.size))?;
                for (base, derived) in pairs(record, it.pairs) {
                    row(
                        out,
                        "base, derived",
                        format!("{}, {}", self.value(base), self.value(derived)),
                        derived.size,
                    )?;
                }
                locations(record, it.allocas)
                    .try_for_each(|it| row(out, "alloca", self.value(it), it.size))?;
            }
            None => {
                writeln!(out)?;
                record.locations().try_for_each(|it| {
                    row(out, &kind(it.value).replace('_', " "), self.value(it), it.size)
                })?;
            }
        }
        record.live_outs().try_for_each(|it| row(out, "live-out", self.register(it.register), it.size.into()))
    }

    fn map_json(&self, map: &Map) -> Json {
        json!({
            "found_in": self.section.origin, "pid": self.section.pid, "offset": map.offset, "version": VERSION,
            "constants": map.constants().collect::<Vec<_>>(),
        })
    }

    fn function_json(&self, map: usize, function: &Function) -> Json {
        let target = self.section.target(function);
        json!({
            "name": self.names.of(target), "map": map, "address": target.address, "stack_size": function.stack_size,
            "records": function.records.map(|record| self.record_json(record)).collect::<Vec<_>>(),
        })
    }

    fn record_json(&self, record: Record) -> Json {
        let list = |indices| locations(record, indices).map(|it| self.location_json(it)).collect::<Vec<_>>();
        let statepoint = record.statepoint().map(|it| {
            let pair = |(base, derived)| json!({ "base": self.location_json(base), "derived": self.location_json(derived) });
            json!({
                "calling_convention": it.calling_convention, "flags": it.flags, "deopt": list(it.deopt),
                "pairs": pairs(record, it.pairs).map(pair).collect::<Vec<_>>(), "allocas": list(it.allocas),
            })
        });
        let live_out = |LiveOut { register, size }| json!({ "size": size, "dwarf_register": register, "register_name": self.register(register) });
        json!({
            "id": record.id(), "offset": record.offset(), "locations": list(0..record.location_count()),
            "live_outs": record.live_outs().map(live_out).collect::<Vec<_>>(), "statepoint": statepoint,
        })
    }

    fn location_json(&self, Location { value, size }: Location) -> Json {
        let kind = kind(value);
        match value {
            Value::Register(register) => {
                json!({ "kind": kind, "size": size, "dwarf_register": register, "register_name": self.register(register) })
            }
            Value::Direct { register, offset } | Value::Indirect { register, offset } => json!({
                "kind": kind, "size": size, "dwarf_register": register, "register_name": self.register(register), "offset": offset,
            }),
            Value::Constant(value) => json!({ "kind": kind, "size": size, "value": value }),
            Value::ConstantIndex { index, value } => {
                json!({ "kind": kind, "size": size, "index": index, "value": value })
            }
        }
    }
}
