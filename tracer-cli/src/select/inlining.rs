//! `--inlines`: puts the inlined functions into samples, ahead of the selectors, which can then name them.

use super::filter::Through;
use crate::text::demangle::Suffixed;
use crate::trace::{Ending, Frame, FunctionId, Note, Sample, SampledFrame, Sink, Trace};

pub struct Inlining<'a> {
    trace: &'a Trace,
    open: Vec<FunctionId>,
}

impl<'a> Inlining<'a> {
    pub fn new(trace: &'a Trace) -> Inlining<'a> {
        Inlining { trace, open: Vec::new() }
    }

    fn inlined_at(&self, frame: SampledFrame) -> &'a [FunctionId] {
        self.trace.inlined.get(&frame).map_or(&[], Vec::as_slice)
    }

    /// What was inlined into the innermost open call. Where the compiler has put hooks into inlined functions, that
    /// call is one of them, and those outside it are open already.
    fn inlined_in_open_call(&self, host: SampledFrame) -> &'a [FunctionId] {
        let (chain, Some(&open)) = (self.inlined_at(host), self.open.last()) else { return &[] };
        // A function's first instruction can be from another file, and then its inlined copies have another id.
        let symbol = |id: FunctionId| Suffixed::identity(self.trace.functions[id as usize].first_symbol());
        match chain.iter().rposition(|&inlined| symbol(inlined) == symbol(open)) {
            Some(place) => &chain[place + 1..],
            None if open == host.function => chain,
            // The hooks of an inlined function lie a little apart from its code, so the two can disagree.
            None => &[],
        }
    }

    fn expand(&self, sample: &mut Sample) {
        let inlined = |&function: &FunctionId| SampledFrame { function, offset: SampledFrame::NO_OFFSET };
        let outer = sample.host.take().map_or(&[][..], |host| self.inlined_in_open_call(host));
        let mut frames: Vec<_> = outer.iter().map(inlined).collect();
        for &frame in &sample.frames {
            frames.push(frame);
            frames.extend(self.inlined_at(frame).iter().map(inlined));
        }
        sample.frames = frames;
    }
}

impl<S: Sink> Sink for Through<Inlining<'_>, S> {
    fn enter(&mut self, frame: Frame) {
        self.0.open.push(frame.function);
        self.1.enter(frame);
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.0.open.pop();
        self.1.exit(time, ending);
    }

    fn note(&mut self, time: u64, mut note: Note) {
        if let Note::Sample(sample) = &mut note {
            self.0.expand(sample);
        }
        self.1.note(time, note);
    }
}
