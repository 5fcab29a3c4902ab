//! Reads every chunk once and leaves the rings as they are: for a reader, and at the end of a flight recording.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::blocks::JobOutput;
use super::cursor::Cursors;
use super::pipeline::{max_workers, with_pipeline};
use super::registry::Registry;
use super::rings::Survey;
use super::worker::{Job, Worker};
use super::{Context, Rings};
use crate::binary::Search;
use crate::trace::{Progress, Trace};

/// The pages of the ring file are given back each time that this much has been read, which bounds the memory.
const RESIDENT_BYTES: u64 = 32 << 20;

/// Adds to `trace` what the rings have beyond its last commit.
pub fn read_undrained(rings: &Rings, survey: Survey, trace: &mut Trace, search: &Search) {
    let context = Context::new(rings, trace, Registry::new(rings.region(), trace, search, None));
    let (mut cursors, mut worker, is_over) = (Cursors::new(trace), Worker::new(&context), !survey.live);
    let mut ignored = trace.status.ignored as i64;
    drain(survey, max_workers(), &context, &mut cursors, &mut worker, |out, _| {
        out.count(&mut trace.status, &mut ignored);
        context.registry.take_records().into_iter().chain(out.records).for_each(|it| trace.add(it, None));
    });
    context.registry.add_crashes();
    context.registry.finish_naming();
    context.registry.take_records().into_iter().for_each(|record| trace.add(record, None));
    context.registry.warn(&mut trace.status, is_over);
    if is_over {
        context.registry.with(|functions| functions.jit_names.warn_of_late_maps(&mut trace.status));
    }
}

/// `store` gets the records bit by bit, with the progress of the rings that they are from.
pub(super) fn drain(
    survey: Survey,
    max_workers: usize,
    context: &Context,
    cursors: &mut Cursors,
    worker: &mut Worker,
    mut store: impl FnMut(JobOutput, Vec<Progress>),
) {
    let (mut unread, mut waiting) = (FxHashMap::<u64, VecDeque<_>>::default(), VecDeque::new());
    for (chunk, copy) in survey.chunks {
        let stream = chunk.label.stream;
        if !unread.contains_key(&stream) {
            waiting.push_back(stream);
        }
        unread.entry(stream).or_default().push_back((chunk, copy));
    }
    let (chunk_bytes, mut resident_bytes) = (context.rings.region().geometry().chunk_bytes(), 0);
    with_pipeline(context, max_workers, |pipeline| {
        while !waiting.is_empty() || !pipeline.is_idle() {
            while let Some(stream) = waiting.pop_front_if(|_| pipeline.has_room()) {
                let rest = unread.entry(stream).or_default();
                let chunks: Vec<_> = rest.drain(..rest.len().min(Job::max_chunks(context))).collect();
                let (cursor, ring) = (cursors.take(stream), survey.rings.get(&stream).cloned());
                pipeline.submit(Job { cursor, chunks, ring, may_go_on: false, catch_up: None });
            }
            for batch in pipeline.receive(worker, Duration::from_secs(1)) {
                let progress = batch.cursor.progress;
                store(batch.out, vec![progress]);
                cursors.put_back(batch.cursor);
                if !unread[&progress.stream].is_empty() {
                    waiting.push_back(progress.stream);
                }
                resident_bytes += batch.chunk_count as u64 * chunk_bytes;
            }
            if resident_bytes > RESIDENT_BYTES {
                context.rings.release_pages();
                resident_bytes = 0;
            }
        }
    });
    context.rings.release_pages();
    let rings: Vec<_> = cursors.streams().into_iter().map(|id| (id, survey.rings.get(&id))).collect();
    let progress = cursors.finish(&rings, context, &mut worker.workspace);
    store(std::mem::take(&mut worker.workspace.out), progress);
}
