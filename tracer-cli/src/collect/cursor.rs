//! How far one ring has been read, and all that it takes to go on from there.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::clock::Reading;
use tracer_rt::pool::Described;
use tracer_rt::record::Slot;

use super::blocks::{BlockSink, JobOutput, ThreadBlocks};
use super::code_cache::{CodeCache, Lookup};
use super::filter::RecordFilter;
use super::slots::{head_len, settled};
use super::{Context, RingState};
use crate::stacks::{Discard, Feed, Output, Rebuilder, Scratch};
use crate::text;
use crate::trace::{Progress, ThreadInfo, Trace};

/// A wait that goes on is stored each time that it has grown by a quarter, but within these intervals. That is how much
/// of it a killed recorder can lose.
const WAIT_STORED_EVERY_NS: [u64; 2] = [1_000_000_000, 10_000_000_000];

/// The memory that a worker reads with. It holds nothing that a ring's next reader would need.
pub struct Workspace {
    pub code: CodeCache,
    pub scratch: Scratch,
    /// `None` if every event is kept.
    pub filter: Option<RecordFilter>,
    /// The slots that the filter has let through.
    pub filtered: Vec<Slot>,
    pub out: JobOutput,
}

/// Brings a thread that has made no event for a while up to a time.
#[derive(Clone, Copy)]
pub struct CatchUp {
    /// When the sweep began, in nanoseconds since the start of the run. All earlier events are in the job.
    pub time: u64,
    /// The time up to which all of the kernel's events have been queued, if the kernel is observed.
    pub horizon: Option<Reading>,
    /// Whether a wait that goes on is shown however short it is.
    pub shows_all_waits: bool,
}

/// Where a reader has left a ring. Another can go on from there, with the stack that the ring's own chunks give.
#[derive(Clone, Default)]
pub struct Bookmark {
    progress: Progress,
    /// The id of the thread that was running there, who it is, and the number of its next block. That leaves
    /// a gap in the numbers, which tells a reader that the block does not go on from the one before.
    thread: Option<(u32, ThreadInfo, u64)>,
    /// The trace has `--trigger`, so events that its recorder has read may be missing after this place.
    is_triggered: bool,
}

#[derive(Default)]
pub struct RingCursor {
    rebuilder: Rebuilder,
    pub progress: Progress,
    thread: Option<ThreadBlocks>,
    /// The rebuilder has yet to see the start of the chunk that `progress` is in.
    needs_replay: bool,
    is_triggered: bool,
    /// How many muted functions its stack has been cleared of.
    mutings: usize,
    /// The end of its last provisional block.
    wait_shown_until: u64,
}

/// The cursors that no worker has at present.
pub struct Cursors {
    idle: FxHashMap<u64, Box<RingCursor>>,
    /// Where an earlier collector has left the rings that have not been read since.
    bookmarks: FxHashMap<u64, Bookmark>,
    is_triggered: bool,
}

impl Cursors {
    pub fn new(trace: &Trace) -> Cursors {
        let is_triggered = trace.status.triggered;
        let bookmark = |mut progress: Progress| {
            let thread = progress.thread.and_then(|id| trace.threads.get(&id));
            let thread = thread.filter(|_| progress.chunk != Progress::OVER);
            // A provisional block ends after the place that was committed with it.
            progress.time = progress.time.max(thread.map_or(0, |thread| thread.end()));
            let thread = thread.map(|thread| (thread.id, thread.info.clone(), thread.fresh_sequence()));
            Bookmark { progress, thread, is_triggered }
        };
        let bookmarks = trace.progress.iter().map(|(&stream, &progress)| (stream, bookmark(progress)));
        Cursors { idle: FxHashMap::default(), bookmarks: bookmarks.collect(), is_triggered }
    }

    pub fn take(&mut self, stream: u64) -> Box<RingCursor> {
        self.idle.remove(&stream).unwrap_or_else(|| {
            let progress = Progress { stream, ..Progress::default() };
            let start = Bookmark { progress, thread: None, is_triggered: self.is_triggered };
            Box::new(RingCursor::at(self.bookmarks.remove(&stream).unwrap_or(start)))
        })
    }

    pub fn put_back(&mut self, cursor: Box<RingCursor>) {
        self.idle.insert(cursor.progress.stream, cursor);
    }

    /// In the order in which the rings were made.
    pub fn streams(&self) -> Vec<u64> {
        let mut streams: Vec<_> = self.idle.keys().copied().collect();
        streams.sort_unstable();
        streams
    }

    /// Ends rings for good, and returns their last progress. Calls that are open last as long as their thread is
    /// known to have lived, and a thread that died with its process lived as long as any other of that process.
    pub fn finish(
        &mut self,
        rings: &[(u64, Option<&RingState>)],
        context: &Context,
        workspace: &mut Workspace,
    ) -> Vec<Progress> {
        context.poll_kernel();
        let process_of =
            |ring: Option<&RingState>| ring.filter(|ring| !ring.ended).map(|ring| ring.owner.pid);
        let cursors: Vec<_> = rings.iter().map(|&(stream, ring)| (self.take(stream), ring)).collect();
        let mut process_ends: FxHashMap<u32, u64> = FxHashMap::default();
        for (cursor, ring) in &cursors {
            if let Some(pid) = process_of(*ring) {
                let end = process_ends.entry(pid).or_default();
                *end = cursor.rebuilder.time().max(*end);
            }
        }
        let finish = |(mut cursor, ring): (Box<RingCursor>, Option<&RingState>)| {
            let process_end = process_of(ring).map_or(0, |pid| process_ends[&pid]);
            cursor.finish(
                process_end.max(ring.map_or(0, |ring| ring.alive_at)),
                u64::MAX,
                context,
                workspace,
            );
            cursor.flush(ring, context, workspace);
            Progress { chunk: Progress::OVER, ..cursor.progress }
        };
        cursors.into_iter().map(finish).collect()
    }
}

impl RingCursor {
    pub fn at(Bookmark { progress, thread, is_triggered }: Bookmark) -> RingCursor {
        let ids = thread.as_ref().map(|(_, info, _)| (info.pid, info.tid));
        RingCursor {
            rebuilder: Rebuilder::resuming(ids, progress.time),
            progress,
            needs_replay: thread.is_some(),
            thread: thread.map(|(id, info, sequence)| ThreadBlocks::new(id, info, sequence)),
            is_triggered,
            ..RingCursor::default()
        }
    }

    /// For a thread of which there are only the kernel's events.
    pub fn without_ring(thread: ThreadBlocks) -> RingCursor {
        RingCursor { rebuilder: Rebuilder::without_ring(), thread: Some(thread), ..RingCursor::default() }
    }

    /// The place of a cursor that has been flushed.
    pub fn bookmark(&self) -> Bookmark {
        // A provisional block may have the next number already.
        let thread = self.thread.as_ref().map(|it| (it.id, it.info.clone(), it.encoder.sequence() + 2));
        let progress = Progress { time: self.progress.time.max(self.wait_shown_until), ..self.progress };
        Bookmark { progress, thread, is_triggered: self.is_triggered }
    }

    pub fn thread(&mut self) -> Option<&mut ThreadBlocks> {
        self.thread.as_mut()
    }

    pub fn into_parts(self) -> Option<(Rebuilder, ThreadBlocks)> {
        Some((self.rebuilder, self.thread?))
    }

    pub fn set_lacks_callers(&mut self, lacks_callers: bool) {
        self.rebuilder.lacks_callers = lacks_callers;
    }

    /// Has `action` put calls into the thread's blocks, after ending those of functions that have been muted.
    fn encode<T>(
        &mut self,
        context: &Context,
        filter: &mut Option<RecordFilter>,
        out: &mut JobOutput,
        action: impl FnOnce(&mut Rebuilder, &mut BlockSink) -> T,
    ) -> T {
        let mut muted = FxHashSet::default();
        if let Some(filter) = filter.as_ref().filter(|filter| filter.mutings() > self.mutings) {
            self.mutings = filter.mutings();
            muted.extend(self.rebuilder.open_functions().filter(|&function| filter.is_muted(function)));
        }
        let mut sink = BlockSink::new(self.thread.take(), context, filter.as_mut(), out);
        if !muted.is_empty() {
            self.rebuilder.forget(|function| muted.contains(&function), &mut sink);
        }
        let result = action(&mut self.rebuilder, &mut sink);
        self.thread = sink.into_thread();
        self.progress.thread = self.thread.as_ref().map(|thread| thread.id);
        self.progress.time = self.rebuilder.time();
        result
    }

    /// Reads what is new among the `slots` of a chunk. If its thread `may_go_on`, this stops at a slot that a hook
    /// has yet to write. `drained` is how many of the ring's events a collector had read before.
    pub fn read(
        &mut self,
        (chunk, mut slots): (&Described, &[Slot]),
        may_go_on: bool,
        drained: u64,
        context: &Context,
        workspace: &mut Workspace,
    ) {
        let (label, lap, start) = (chunk.label, chunk.lap, self.progress);
        if label.sequence < start.chunk || label.sequence == Progress::OVER {
            return;
        }
        let mut from = if label.sequence == start.chunk { start.slot as usize } else { 0 };
        if may_go_on && chunk.used.is_none() {
            slots = settled(slots, from, lap);
        }
        workspace.begin_chunk(context);
        if label.sequence > start.chunk {
            self.skip_to(label.events_before, drained, context, workspace);
        } else if self.needs_replay {
            from = from.max(head_len(slots));
            self.replay(&slots[..from.min(slots.len())], lap, context, workspace);
        }
        self.needs_replay = false;

        let Workspace { code, scratch, filter, filtered, out } = workspace;
        let (code, timebase) = (&mut Lookup::new(code, &context.registry), context.rings.timebase());
        let (mut fed, mut events) = ((slots, from), 0);
        if let Some(filter) = filter {
            let unread = slots.get(from..).unwrap_or_default();
            events = filter.remove_muted(unread, lap, self.rebuilder.layout(), code, filtered);
            fed = (filtered, 0);
        }
        let (fed_events, dropped) = self.encode(context, filter, out, |rebuilder, out| {
            let fed_events = rebuilder.feed(fed.0, fed.1, Feed { code, out, scratch, lap, timebase });
            (fed_events, out.charge(rebuilder.time_after(slots, lap, timebase), events, false))
        });
        events += fed_events;
        let joined_events = std::mem::take(&mut self.rebuilder.joined_events);
        out.joined_events += joined_events;
        if let Some(filter) = filter {
            filter.switch_off_together(&dropped, self.rebuilder.layout());
            filter.report_throttle(&context.registry);
            out.ignored = out.ignored.saturating_add_unsigned(events - joined_events);
        }
        self.progress.events = self.progress.events.saturating_add(events);
        (self.progress.chunk, self.progress.slot) = match chunk.used {
            Some(_) => (label.sequence + 1, 0),
            None => (label.sequence, slots.len().max(from) as u32),
        };
    }

    /// Passes over chunks that are gone. They may have had marks even if they had no events, so the stack is cut.
    fn skip_to(&mut self, events_before: u64, drained: u64, context: &Context, workspace: &mut Workspace) {
        let missing = events_before.saturating_sub(self.progress.events);
        let skipped =
            if self.is_triggered { missing.min(drained.saturating_sub(self.progress.events)) } else { 0 };
        if missing > 0 {
            context.has_gaps.store(true, Relaxed);
        }
        let Workspace { filter, out, .. } = workspace;
        out.skipped = out.skipped.saturating_add(skipped);
        self.encode(context, filter, out, |rebuilder, out| rebuilder.skip(missing - skipped, out));
        self.progress.events = events_before;
    }

    /// Learns the stack from the start of a chunk, whose calls an earlier reader has stored already.
    fn replay(&mut self, slots: &[Slot], lap: u64, context: &Context, workspace: &mut Workspace) {
        let (Workspace { code, scratch, filter, filtered, out }, time) = (workspace, self.progress.time);
        let (code, timebase) = (&mut Lookup::new(code, &context.registry), context.rings.timebase());
        let mut slots = slots;
        if let Some(filter) = filter {
            filter.remove_muted(slots, lap, 0, code, filtered);
            slots = filtered;
        }
        self.rebuilder.rewind();
        self.rebuilder.feed(slots, 0, Feed { code, out: &mut Discard, scratch, lap, timebase });
        self.rebuilder.joined_events = 0;
        self.encode(context, filter, out, |rebuilder, out| {
            rebuilder.restate(time, out);
            // The thread is known already, so it claims the kernel's events from the start of the run on.
            out.follow_thread(0);
        });
    }

    /// Stores what the kernel has seen of the thread since its last event, and lets out the open calls that are
    /// long enough for `--min-duration` by now. Its ring must have been read to the end.
    pub fn catch_up(&mut self, until: CatchUp, context: &Context, workspace: &mut Workspace) {
        let (Workspace { filter, out, .. }, shown_until) = (workspace, self.wait_shown_until);
        self.wait_shown_until = self.encode(context, filter, out, |rebuilder, out| {
            rebuilder.observe_until(until.horizon.map_or(0, |horizon| horizon.ticks), u64::MAX, out);
            out.charge(until.time, 0, false);
            if let Some(filter) = &out.filter {
                filter.pass_time(until.time, &mut out.thread.filter, &mut out.thread.encoder);
            }
            let (Some(Reading { ns: now, .. }), Some(queue)) = (until.horizon, out.thread.queue) else {
                return shown_until;
            };
            let Some(wait) = context.kernel().and_then(|kernel| kernel.queues.wait_at(queue, now)) else {
                return shown_until;
            };
            let shown = shown_until.saturating_sub(wait.since);
            let [soonest, latest] = WAIT_STORED_EVERY_NS;
            let is_due = (now - wait.since).saturating_sub(shown) >= (shown / 4).clamp(soonest, latest);
            if !is_due && !until.shows_all_waits {
                return shown_until;
            }
            out.provisionally(|out| rebuilder.show_wait(&wait, now, out));
            now
        });
    }

    /// Ends the open calls at `end` or when the kernel saw the thread end, after the kernel's events up to `ticks`.
    pub fn finish(&mut self, end: u64, ticks: u64, context: &Context, workspace: &mut Workspace) {
        self.encode(context, &mut workspace.filter, &mut workspace.out, |rebuilder, out| {
            rebuilder.observe_until(ticks, u64::MAX, out);
            rebuilder.finish(end.max(out.release_queue().unwrap_or(0)), out);
            out.charge(rebuilder.time(), 0, true);
        });
        workspace.out.has_met_damage |= self.rebuilder.has_met_damage();
    }

    /// Ends the present block. `ring` has the thread's latest name.
    pub fn flush(&mut self, ring: Option<&RingState>, context: &Context, workspace: &mut Workspace) {
        if let (Some(thread), Some(ring)) = (&mut self.thread, ring)
            && (ring.owner.pid, ring.owner.tid) == (thread.info.pid, thread.info.tid)
        {
            thread.rename(text::decode_padded(&ring.name));
        }
        self.encode(context, &mut workspace.filter, &mut workspace.out, |_, out| out.flush());
    }
}

impl Workspace {
    pub fn new(context: &Context) -> Workspace {
        Workspace {
            code: CodeCache::default(),
            scratch: Scratch::default(),
            filter: context.registry.new_filter(),
            filtered: Vec::new(),
            out: JobOutput::default(),
        }
    }

    /// Learns all that happened elsewhere before a chunk's slots were written. So call it when those are at hand.
    pub fn begin_chunk(&mut self, context: &Context) {
        context.poll_kernel();
        self.code.expire_jit_names();
        if let Some(filter) = &mut self.filter {
            filter.learn_mutings(&context.registry);
        }
    }
}
