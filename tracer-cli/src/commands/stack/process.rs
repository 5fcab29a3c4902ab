//! `stack PID`: the threads of a running process, with their traced calls if it has the shim.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::{Arguments, json, text};
use crate::analysis::stack::{self, Moment};
use crate::commands::output;
use crate::commands::output::stacks::Printer;
use crate::live::{self, Process, State};
use crate::os;
use crate::select::Query;
use crate::trace::{self, Place, TableNames, Trace, caveats, omissions};

/// A thread as it is shown.
pub struct Shown<'a> {
    pub thread: &'a live::Thread,
    pub traced: Option<Traced<'a>>,
}

/// What the shim has recorded of a thread.
pub struct Traced<'a> {
    pub printer: &'a Printer<'a>,
    pub thread: &'a trace::Thread,
    pub moment: Moment,
    /// For the index of each native frame that has an open call, that call's index.
    pub calls: HashMap<usize, usize>,
    /// Whether every open call is among those.
    pub is_joined: bool,
}

impl<'a> Traced<'a> {
    fn new(
        printer: &'a Printer<'a>,
        thread: &'a trace::Thread,
        moment: Moment,
        native: &live::Thread,
    ) -> Traced<'a> {
        let function = |call: &trace::Frame| &printer.trace.functions[call.function as usize];
        let is_same = |&index: &usize, frame: &live::Frame| {
            let call = &moment.open[index];
            let starts_alike =
                match (function(call).place, printer.trace.module_of(function(call)), &frame.module) {
                    (Place::Module { offset, .. }, Some(module), Some((path, _))) => {
                        frame.unnamed_start == Some(offset) && *path == module.display_path()
                    }
                    _ => false,
                };
            starts_alike
                || frame.name == printer.names.whole()[call.function]
                || (frame.symbol.is_some() && frame.symbol.as_deref() == function(call).symbol.as_deref())
        };
        let has_frame = |&index: &usize| function(&moment.open[index]).place != Place::Span;
        let open: Vec<_> = (0..moment.open.len()).rev().filter(has_frame).collect();
        // The trace is read a moment after the stacks, by when a running thread is in other calls.
        let indices = stack::align(&open, &native.frames, is_same).filter(|_| native.state != State::Running);
        let calls: HashMap<_, _> = indices.into_iter().flatten().zip(open).collect();
        let is_joined = calls.len() == moment.open.len() && !moment.paused;
        Traced { printer, thread, moment, calls, is_joined }
    }
}

impl Arguments {
    pub(super) fn show_process(mut self, pid: u32) -> Result<()> {
        let search = self.reading.debug_files.search()?;
        if !os::is_running(pid) && self.reading.path().exists() {
            return self.show_trace();
        }
        if let Err(error) = os::check_is_process(pid) {
            bail!("there is no such trace, and {error}");
        }
        if self.at.is_some() || !self.reading.selectors.choose_only_threads() {
            let Ok(trace) = os::trace_of_process(pid) else {
                bail!(
                    "times and calls can only be chosen in a trace, and process {pid} has none; leave those options out"
                );
            };
            return self.show_trace_at(trace);
        }
        let looked = live::look(pid, &search, self.reading.naming.names);
        let looked = looked.with_context(|| format!("cannot look into process {pid}"));
        let mut process = match (looked, os::trace_of_process(pid).ok()) {
            (Err(error), Some(trace)) => {
                output::warn(format!("only its trace is shown: {error:#}"));
                return self.show_trace_at(trace);
            }
            (looked, trace) => {
                self.reading.trace = trace;
                looked?
            }
        };
        let mut trace = None;
        if self.reading.trace.is_some() {
            match self.reading.open() {
                Ok(opened) => trace = Some(opened),
                Err(error) => process.warnings.push(format!("ages and last calls are left out: {error:#}")),
            }
        }
        let result = self.print_process(&process, trace.as_ref());
        trace.iter().flat_map(omissions::of).for_each(output::say);
        process.warnings.into_iter().chain(trace.iter().flat_map(caveats::of)).for_each(output::warn);
        result
    }

    fn show_trace_at(mut self, trace: PathBuf) -> Result<()> {
        self.reading.trace = Some(trace);
        self.show_trace()
    }

    fn print_process(&self, process: &Process, trace: Option<&Trace>) -> Result<()> {
        let no_trace = Trace::default();
        let query = Query::all(trace.unwrap_or(&no_trace));
        let names = self.reading.names(query.trace);
        let printer = Printer { trace: query.trace, names: TableNames::new(&names) };
        // After an exec, a thread id stands for its latest program, which comes last.
        let own = query.threads.iter().filter(|thread| thread.info.pid == process.own_pid);
        let traced: HashMap<_, _> = own.map(|&thread| (thread.info.tid, thread)).collect();

        let selected = process.threads.iter().filter(|thread| self.reading.selectors.selects(&thread.info));
        let mut shown = Vec::new();
        for thread in selected {
            let traced = traced.get(&thread.own_tid).map(|&traced| {
                Traced::new(&printer, traced, stack::moment(&query, traced, self.last), thread)
            });
            shown.push(Shown { thread, traced });
        }
        ensure!(!shown.is_empty(), "no thread matches --pid and --thread; leave them out to see all");
        if self.json {
            return output::json::print(&json::process(process, &shown, trace.map(|_| (&query, &names))));
        }
        output::print(|out| Ok(text::process(out, process, &shown)?))
    }
}
