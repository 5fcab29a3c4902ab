//! The first pass over an LTTng trace, for what only later events tell: binaries, callers, and what is missing.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::events::Event;
use super::fields::{Field, Kind};
use super::mappings::{Mapping, Mappings};
use super::packets::Index;
use super::threads::{Before, Thread, Threads, Visitor};
use crate::stacks::pairs::{Callers, Hook, Lookahead};

#[derive(Default)]
pub struct FirstPass {
    /// The binaries of each program, indexed as [`Threads::images`].
    pub mappings: Vec<Mappings>,
    /// The callers that were already open when a stretch began, by thread and stretch. A stretch is a run of a
    /// thread's events with no gap in it.
    pub callers: FxHashMap<(usize, u64), Callers>,
    pub threads: Threads,
    /// The time of the first function event.
    pub start: Option<u64>,
    /// Events that the tracer counted as discarded, and packets that are missing between others.
    pub discarded: u64,
    pub missing_packets: u64,
    /// How often a thread's calls were cut by a gap.
    pub cuts: u64,
    pub damaged_files: Vec<usize>,
    /// For each thread, the number of its current stretch and the callers that have shown in it so far.
    stretches: Vec<(u64, Lookahead)>,
    /// Whether the trace says when a library is really gone. If not, `dlclose` has to do.
    has_unloads: bool,
    has_pids: bool,
}

impl FirstPass {
    pub fn new(index: &Index) -> Result<FirstPass> {
        let channels = || index.source.layout.channels.values();
        let mut survey = FirstPass {
            damaged_files: index.damaged_files.clone(),
            has_unloads: channels().any(|channel| channel.declares(|kind| kind == Kind::Unload)),
            has_pids: !index.source.setting("vpid").is_empty()
                || channels().any(|it| it.fields.has(Field::Pid)),
            ..FirstPass::default()
        };
        survey.threads = Threads::walk(index, &mut survey)?;
        survey.mappings.resize_with(survey.threads.images.len(), Mappings::default);
        (0..survey.stretches.len()).for_each(|thread| survey.end_stretch(thread, true));
        survey.stretches = Vec::new();
        Ok(survey)
    }

    fn end_stretch(&mut self, thread: usize, is_last: bool) {
        let (number, ahead) = &mut self.stretches[thread];
        let callers = std::mem::take(ahead).callers;
        if !callers.is_empty() {
            self.callers.insert((thread, *number), Callers { end_it: callers.end_it && is_last, ..callers });
        }
        *number += 1;
    }
}

impl Visitor for FirstPass {
    #[inline(always)]
    fn hook(&mut self, index: usize, _: &Thread, before: Before, hook: Hook, _: &Event) -> Result<()> {
        match before {
            Before::Event => {}
            Before::Nothing | Before::NothingKept => {
                self.start.get_or_insert(hook.time);
                self.stretches.push(Default::default());
            }
            Before::Gap => {
                self.cuts += 1;
                self.end_stretch(index, false);
            }
        }
        self.stretches[index].1.take(hook);
        Ok(())
    }

    fn state(&mut self, image: usize, event: &Event) {
        self.mappings.resize_with(self.mappings.len().max(image + 1), Mappings::default);
        let (mappings, start) = (&mut self.mappings[image], event.get(Field::Address));
        match (event.kind, mappings.latest(start)) {
            (Kind::Binary | Kind::Load, _) => {
                let mapping = Mapping {
                    addresses: start..start.saturating_add(event.get(Field::Size)),
                    path: event.bytes(Field::Path).into(),
                    is_pic: event.kind == Kind::Load || event.get(Field::IsPic) != 0,
                    seen: event.time,
                    ..Mapping::default()
                };
                mappings.add(mapping, !self.has_pids);
            }
            (Kind::BuildId, Some(mapping)) => mapping.build_id = event.bytes(Field::BuildId).into(),
            (Kind::Unload, Some(mapping)) => mapping.times.end = event.time,
            (Kind::Close, Some(mapping)) if !self.has_unloads => mapping.times.end = event.time,
            _ => {}
        }
    }

    fn gap(&mut self, event: &Event) {
        self.discarded = self.discarded.saturating_add(event.gap.events);
        self.missing_packets = self.missing_packets.saturating_add(event.gap.packets);
        self.damaged_files.extend(event.gap.damaged_file);
    }
}
