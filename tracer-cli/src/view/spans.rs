//! What a timeline draws, and the merging of what is too small to draw.

/// The rows above a thread's calls, and the row of its outermost call.
pub const GAPS: u16 = 0;
pub const MARKS: u16 = 1;
pub const WAITS: u16 = 2;
pub const CALLS: u16 = 3;

/// A span's flags. A mixed one stands for things of several kinds, and its `what` is the one with the most time.
pub const MIXED: u8 = 1;
pub const UNFINISHED: u8 = 2;
pub const UNWOUND: u8 = 4;
/// The call began before this stretch of it, or goes on after it.
pub const EARLIER: u8 = 8;
pub const LATER: u8 = 16;

/// A merged span is at most this many times the resolution wide, so that it shows how busy each part was.
const MAX_MERGED_WIDTH: u64 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// How many calls, marks, waits or gaps it stands for.
    pub count: u64,
    /// Their time in all. For a lone mark its value, and for gaps the events that were lost.
    pub amount: u64,
    /// A function, a mark's name, or the kind of a wait or gap.
    pub what: u32,
    pub row: u16,
    pub flags: u8,
}

impl Span {
    /// One call, of this stretch of it and the next.
    pub fn joined_with(self, next: Span) -> Span {
        let flags = self.flags & EARLIER | next.flags & !EARLIER;
        Span { end: next.end, amount: next.end - self.start, flags, ..self }
    }
}

/// Takes each row's spans in the order of time, and merges neighbours that are shorter than its resolution.
pub struct Merger {
    resolution: u64,
    /// For each row, the span that is growing if its count is not 0, and by how much its `what` leads the others.
    growing: Vec<(Span, u64)>,
    spans: Vec<Span>,
}

impl Merger {
    pub fn new(resolution: u64) -> Merger {
        Merger { resolution, growing: Vec::new(), spans: Vec::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, span: Span) {
        let (resolution, width) = (self.resolution, span.end - span.start);
        match self.growing.get_mut(usize::from(span.row)) {
            Some((last, lead))
                if last.count > 0
                    && (width < resolution || span.count > 1)
                    && span.start.saturating_sub(last.end) < resolution
                    && span.end.saturating_sub(last.start) / MAX_MERGED_WIDTH < resolution =>
            {
                // This is the Boyer-Moore majority vote, with each span weighted by its time.
                let (same, weight) = (last.what == span.what, width + 1);
                last.what = if !same && weight > *lead { span.what } else { last.what };
                *lead = if same { *lead + weight } else { lead.abs_diff(weight) };
                last.flags |= span.flags | (u8::from(!same) * MIXED);
                last.end = last.end.max(span.end);
                last.count += span.count;
                last.amount = last.amount.saturating_add(span.amount);
            }
            _ => self.start(span),
        }
    }

    #[inline(never)]
    fn start(&mut self, span: Span) {
        self.growing.resize(self.growing.len().max(usize::from(span.row) + 1), Default::default());
        let (place, width) = (&mut self.growing[usize::from(span.row)], span.end - span.start);
        let (last, _) = std::mem::take(place);
        if last.count > 0 {
            self.spans.push(last);
        }
        if width < self.resolution || span.count > 1 {
            *place = (span, width + 1)
        } else {
            self.spans.push(span)
        }
    }

    pub fn finish(mut self) -> Vec<Span> {
        self.spans.extend(self.growing.iter().map(|(span, _)| span).filter(|span| span.count > 0));
        self.spans.shrink_to_fit();
        self.spans
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn merged(spans: &[Span], resolution: u64) -> Vec<Span> {
        let mut merger = Merger::new(resolution);
        spans.iter().for_each(|&span| merger.push(span));
        merger.finish()
    }

    proptest! {
        #![proptest_config(crate::trace::testing::seeded())]
        #[test]
        fn merging_twice_keeps_every_call_and_leaves_wide_ones_alone(
            calls in prop::collection::vec((0..30u64, prop_oneof![0..10u64, 0..300u64], 0..3u32), 1..300),
        ) {
            let mut time = 0;
            let spans: Vec<_> = calls.iter().map(|&(gap, width, what)| {
                time += gap + width;
                Span { start: time - width, end: time, count: 1, amount: width, what, row: CALLS, flags: 0 }
            }).collect();
            let result = merged(&merged(&spans, 20), 100);
            let mut rest = &spans[..];
            for span in &result {
                let (own, after) = rest.split_at(span.count as usize);
                prop_assert_eq!((span.start, span.end), (own[0].start, own[own.len() - 1].end));
                prop_assert_eq!(span.amount, own.iter().map(|it| it.amount).sum::<u64>());
                prop_assert!(own.len() == 1 || own.iter().all(|it| it.amount < 100));
                prop_assert!(own.iter().any(|it| it.what == span.what));
                prop_assert_eq!(span.flags & MIXED != 0, own.iter().any(|it| it.what != span.what));
                rest = after;
            }
            prop_assert!(rest.is_empty() && result.len() as u64 <= 2 * time / 100 + 2);
        }
    }
}
