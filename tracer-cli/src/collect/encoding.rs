//! A ring's rebuilt calls on their way into the blocks of its threads.

use rustc_hash::FxHashSet;

use super::activity::{Activity, LifeId};
use super::sieve::{Held, Sieve};
use crate::stacks::{Observed, Output, Rebuilder};
use crate::text;
use crate::trace::{Encoder, Ending, Frame, Note, PlainCalls, Progress, Record, Sink, ThreadInfo};

#[derive(Default)]
pub(super) struct Stream {
    pub rebuilder: Rebuilder,
    pub progress: Progress,
    pub current: Option<Current>,
    /// The rebuilder has yet to see the start of the chunk that `progress` is in.
    pub behind: bool,
    /// How many of the sieve's mutings its stack has been cleared of.
    pub mutings: u32,
}

/// The thread whose events a stream is at.
pub(super) struct Current {
    pub id: u32,
    /// Its queue of what the kernel has seen.
    pub life: Option<LifeId>,
    pub info: ThreadInfo,
    /// Whether `info` is in a record yet.
    pub stored: bool,
    pub encoder: Encoder,
    pub held: Held,
}

#[derive(Default)]
pub(super) struct Threads {
    pub activity: Option<Activity>,
    pub next_id: u32,
    /// Records of threads and blocks that are ready.
    pub records: Vec<Record>,
    pub sieve: Option<Sieve>,
    /// The events that the sieve was given, less those in blocks.
    pub ignored: i64,
}

impl Threads {
    pub fn flush(&mut self, current: &mut Current) {
        if !std::mem::replace(&mut current.stored, true) {
            self.records.push(Record::Thread(current.id, current.info.clone()));
        }
        for record in current.encoder.flush() {
            if let (Record::Block(head, _), Some(_)) = (&record, &self.sieve) {
                self.ignored -= head.counts.events() as i64;
            }
            self.records.push(record);
        }
    }
}

/// A stream's output. The encoder is held by value, to keep the hot loop free of checks.
pub(super) struct Encoding<'a> {
    pub current: Current,
    /// False while `current` is only a stand-in, before any thread has begun.
    pub begun: bool,
    pub threads: &'a mut Threads,
}

impl Current {
    pub fn new(id: u32, info: ThreadInfo, sequence: u64) -> Current {
        Current {
            id,
            life: None,
            info,
            stored: false,
            encoder: Encoder::new(id, sequence),
            held: Held::default(),
        }
    }

    pub fn rename(&mut self, name: [u8; 16]) {
        let name = text::decode_padded(&name);
        self.stored &= name == self.info.name;
        self.info.name = name;
    }
}

/// Calls a method of the sink that is next: the encoder, or the sieve in front of it.
macro_rules! pass_on {
    ($encoding:ident.$method:ident($($argument:expr),*)) => {{
        let Current { encoder, held, .. } = &mut $encoding.current;
        match &mut $encoding.threads.sieve {
            None => encoder.$method($($argument),*),
            Some(sieve) => sieve.through(held, encoder).$method($($argument),*),
        }
    }};
}

impl Sink for Encoding<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        pass_on!(self.enter(frame));
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        pass_on!(self.exit(time, ending));
    }

    fn note(&mut self, time: u64, note: Note) {
        pass_on!(self.note(time, note));
    }

    fn plain(&mut self, calls: &PlainCalls) {
        pass_on!(self.plain(calls));
    }
}

impl Output for Encoding<'_> {
    fn begin_thread(&mut self, pid: u32, tid: u32) {
        if std::mem::replace(&mut self.begun, true) {
            self.threads.flush(&mut self.current);
        }
        self.leave_thread();
        self.current = Current::new(self.threads.new_id(), ThreadInfo { pid, tid, name: String::new() }, 0);
    }

    fn follow_thread(&mut self, ticks: u64) -> Option<Rebuilder> {
        let activity =
            self.threads.activity.as_mut().filter(|_| self.begun && self.current.life.is_none())?;
        activity.follow(&mut self.current, ticks)
    }

    fn next_observed(&self) -> Option<u64> {
        self.threads.activity.as_ref()?.next_at(self.current.life?)
    }

    #[inline]
    fn take_observed(&mut self, ticks: u64) -> Option<Observed> {
        let observed = self.threads.activity.as_mut()?.take(self.current.life?, ticks)?;
        self.threads.ignored += observed.events() * i64::from(self.threads.sieve.is_some());
        Some(observed)
    }

    fn name_thread(&mut self, name: [u8; 16]) {
        self.current.rename(name);
    }
}

/// For slots that are in blocks already.
pub(super) struct Silent;

impl Sink for Silent {
    fn enter(&mut self, _: Frame) {}
    fn exit(&mut self, _: u64, _: Ending) {}
    fn note(&mut self, _: u64, _: Note) {}
}

impl Output for Silent {
    fn begin_thread(&mut self, _: u32, _: u32) {}
    fn name_thread(&mut self, _: [u8; 16]) {}
}

impl Stream {
    pub fn encode<T>(
        &mut self,
        threads: &mut Threads,
        action: impl FnOnce(&mut Rebuilder, &mut Encoding) -> T,
    ) -> T {
        let begun = self.current.is_some();
        let current = self.current.take().unwrap_or_else(|| Current::new(0, ThreadInfo::default(), 0));
        let mut out = Encoding { current, begun, threads };
        if let Some(sieve) = out.threads.sieve.as_ref().filter(|sieve| sieve.mutings != self.mutings) {
            self.mutings = sieve.mutings;
            let open = self.rebuilder.open_functions().filter(|&function| sieve.is_muted(function));
            let muted: FxHashSet<_> = open.collect();
            self.rebuilder.forget(|function| muted.contains(&function), &mut out);
        }
        let result = action(&mut self.rebuilder, &mut out);
        self.current = out.begun.then_some(out.current);
        result
    }
}
