//! Sorts the events of an LTTng trace by process and thread, and finds where a thread's are not whole.
//!
//! An import goes through a trace twice, and both times gets the same numbers for threads and images.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::events::{self, Event};
use super::fields::{Field, Kind};
use super::packets::Index;
use crate::stacks::pairs::Hook;

/// No thread moves to another CPU, makes a call there and comes back in less time.
const MIGRATION_NS: u64 = 10_000;

/// One program that a process has run.
#[derive(Default)]
pub struct Image {
    /// The thread of LTTng's that dumps the state. After `exec`, or in a new process with that id, it is another.
    listener: Option<u32>,
    /// The time of its last event.
    pub end: u64,
    /// When the last gap ends that began before that event.
    pub gap_until: u64,
}

pub struct Thread {
    pub image: usize,
    pub pid: u32,
    pub tid: u32,
    /// The time of its last event.
    pub last: u64,
    stream: usize,
    channel: u64,
}

/// What comes before a thread's event.
#[derive(Clone, Copy, PartialEq)]
pub enum Before {
    Event,
    Nothing,
    /// No event of this thread, but some are missing that may have been its own.
    NothingKept,
    /// Some of its events may be missing since its last.
    Gap,
}

pub trait Visitor {
    /// Takes an entry or an exit. `thread` is as it was before this event.
    fn hook(
        &mut self,
        index: usize,
        thread: &Thread,
        before: Before,
        hook: Hook,
        event: &Event,
    ) -> Result<()>;
    /// Takes an event that says which binaries a program has loaded.
    fn state(&mut self, _image: usize, _event: &Event) {}
    /// Takes a gap in a channel that has function events.
    fn gap(&mut self, _event: &Event) {}
}

/// A PID namespace, and a process id in it.
type ProcessKey = (u64, u32);

#[derive(Default)]
pub struct Threads {
    pub threads: Vec<Thread>,
    pub images: Vec<Image>,
    /// Function events that were passed over, for want of a thread id or because another channel has them.
    pub without_thread: u64,
    pub repeated: u64,
    /// Whether the events of different processes could not be told apart.
    pub lacks_pids: bool,
    /// When the last gap so far ends, in any stream and in each.
    gap_until: u64,
    stream_gaps: Vec<u64>,
    current_images: FxHashMap<ProcessKey, usize>,
    /// The index of each thread, by its program and its id.
    current_threads: FxHashMap<(usize, u32), usize>,
    /// For each stream, the thread of its last event, which is most often that of the next too.
    recent: Vec<Option<((ProcessKey, u32), usize)>>,
}

impl Threads {
    pub fn walk(index: &Index, visitor: &mut impl Visitor) -> Result<Threads> {
        let count = index.streams.len();
        let mut all =
            Threads { stream_gaps: vec![0; count], recent: vec![None; count], ..Threads::default() };
        let has_calls: Vec<_> = index.streams.iter().map(|it| it.channel.declares(Kind::is_entry)).collect();
        // With a buffer for each process, the metadata names it.
        let only_pid = index.source.setting("vpid").parse().ok();
        events::merge(index, |event| {
            let fields = event.stream.channel.fields;
            let pid = fields.has(Field::Pid).then(|| event.get(Field::Pid) as u32).or(only_pid);
            let process = (event.get(Field::PidNamespace), pid.unwrap_or(0));
            let tid = fields.has(Field::Tid).then(|| event.get(Field::Tid) as u32);
            match (event.kind, tid) {
                (kind, Some(tid)) if kind.is_entry() || kind.is_exit() => {
                    all.lacks_pids |= pid.is_none();
                    return all.hook(event, process, tid, visitor);
                }
                (kind, None) if kind.is_entry() || kind.is_exit() => all.without_thread += 1,
                (Kind::DumpStart, Some(tid)) if pid.is_some() => all.begin_dump(process, tid),
                (Kind::Binary | Kind::Load | Kind::BuildId | Kind::Unload | Kind::Close, _) => {
                    visitor.state(all.image(process), event);
                }
                (Kind::Gap, _) if has_calls[event.stream_index] => {
                    all.gap_until = all.gap_until.max(event.gap.until);
                    all.stream_gaps[event.stream_index] = event.gap.until;
                    visitor.gap(event);
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn image(&mut self, process: ProcessKey) -> usize {
        *self.current_images.entry(process).or_insert_with(|| {
            self.images.push(Image::default());
            self.images.len() - 1
        })
    }

    fn begin_dump(&mut self, process: ProcessKey, listener: u32) {
        let image = self.image(process);
        if self.images[image].listener.is_some_and(|earlier| earlier != listener) {
            self.current_images.remove(&process);
            self.recent.fill(None);
        }
        let image = self.image(process);
        self.images[image].listener = Some(listener);
    }

    #[inline(never)]
    fn find_thread(&mut self, event: &Event, process: ProcessKey, tid: u32) -> usize {
        let image = self.image(process);
        let index = *self.current_threads.entry((image, tid)).or_insert(self.threads.len());
        if index == self.threads.len() {
            let (stream, channel) = (event.stream_index, event.stream.channel_id);
            self.threads.push(Thread { image, pid: process.1, tid, last: event.time, stream, channel });
        }
        self.recent[event.stream_index] = Some(((process, tid), index));
        index
    }

    #[inline(always)]
    fn hook(
        &mut self,
        event: &Event,
        process: ProcessKey,
        tid: u32,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let (known, stream, time) = (self.threads.len(), event.stream_index, event.time);
        let index = match self.recent[stream] {
            Some((key, index)) if key == (process, tid) => index,
            _ => self.find_thread(event, process, tid),
        };
        let thread = &mut self.threads[index];
        if thread.channel != event.stream.channel_id {
            self.repeated += 1;
            return Ok(());
        }
        // Gaps are known from the time at which they begin, so these overlap the time since its last event.
        let is_own_gap = || self.stream_gaps[stream].max(self.stream_gaps[thread.stream]) > thread.last;
        let before = match () {
            () if index == known && self.gap_until == 0 => Before::Nothing,
            () if index == known => Before::NothingKept,
            () if self.gap_until > thread.last && (time - thread.last >= MIGRATION_NS || is_own_gap()) => {
                Before::Gap
            }
            () => Before::Event,
        };
        let function = if event.kind == Kind::FastExit { 0 } else { event.get(Field::Address) };
        let site =
            if matches!(event.kind, Kind::Entry | Kind::Exit) { event.get(Field::CallSite) } else { 0 };
        visitor.hook(
            index,
            thread,
            before,
            Hook { is_entry: event.kind.is_entry(), function, site, time },
            event,
        )?;
        (thread.last, thread.stream) = (time, stream);
        let image = &mut self.images[thread.image];
        (image.end, image.gap_until) = (time, self.gap_until);
        Ok(())
    }
}
