//! Puts each sample on its whole path, with the untraced functions that stand among the open calls.
//!
//! The calls inside such a function are suspended for the moment of the sample, which gets them as frames of its own.
//! So the selectors and the analyses need to know nothing of this.

use super::filter::Through;
use crate::trace::{Ending, Frame, Note, Origin, Sample, SampledFrame, Sink};

#[derive(Default)]
pub struct WholePaths {
    open: Vec<Frame>,
}

/// Puts `calls`, which are the innermost open ones, and the untraced callers among them in front of the sample's frames.
fn restate(sample: &mut Sample, calls: &[Frame]) {
    let mut callers = std::mem::take(&mut sample.untraced_callers).into_iter().peekable();
    let (host, mut frames) = (sample.host.take(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        let calls_inside = calls.len() - index;
        while let Some(caller) = callers.next_if(|caller| caller.calls_inside as usize >= calls_inside) {
            frames.push(caller.frame);
        }
        let own = host.filter(|host| calls_inside == 1 && host.function == call.function);
        frames.push(own.unwrap_or(SampledFrame { function: call.function, offset: SampledFrame::NO_OFFSET }));
    }
    sample.frames.splice(..0, frames);
}

impl<S: Sink> Sink for Through<WholePaths, S> {
    fn enter(&mut self, frame: Frame) {
        self.0.open.push(frame);
        self.1.enter(frame);
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.0.open.pop();
        self.1.exit(time, ending);
    }

    fn note(&mut self, time: u64, mut note: Note) {
        let Through(WholePaths { open }, out) = self;
        let mut calls: &[Frame] = &[];
        if let Note::Sample(sample) = &mut note
            && let Some(outermost) = sample.untraced_callers.first()
            && let Some(first) = open.len().checked_sub(outermost.calls_inside as usize)
        {
            calls = &open[first..];
            restate(sample, calls);
        }
        calls.iter().for_each(|_| out.exit(time, Ending::Suspended));
        out.note(time, note);
        for call in calls {
            out.enter(Frame { origin: Origin::Resumed, start: time, earlier: call.age(time), ..*call });
        }
    }
}
