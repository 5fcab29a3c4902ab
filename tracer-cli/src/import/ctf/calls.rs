//! The second pass over an LTTng trace, which writes its calls.

use anyhow::Result;

use super::blocks::Blocks;
use super::events::Event;
use super::fields::Field;
use super::functions::Functions;
use super::packets::Index;
use super::survey::FirstPass;
use super::threads::{Before, Thread, Threads, Visitor};
use crate::stacks::pairs::{Callers, Hook, Stretch};
use crate::text::decode_padded;
use crate::trace::{Ending, Note, Sink, ThreadInfo};

#[derive(Default)]
struct ThreadState {
    stretch: Stretch,
    number: u64,
    /// The function that the thread began with, if that was seen.
    root: Option<u64>,
    name: Vec<u8>,
}

pub struct Calls<'a, 'b> {
    pub blocks: &'a mut Blocks<'b>,
    pub functions: &'a mut Functions,
    pub survey: &'a FirstPass,
    /// The date that times count from.
    pub zero: u64,
    /// This trace's programs are numbered from here, among those of the whole session.
    pub first_image: usize,
}

struct SecondPass<'a, 'b> {
    calls: Calls<'a, 'b>,
    /// One for each thread.
    states: Vec<ThreadState>,
    /// For each program, whether `main` has been entered, which means that it was seen from its start.
    began: Vec<bool>,
    /// For each stream, the discarded events that no thread has a note of yet.
    unreported_losses: Vec<u64>,
    /// The name for threads whose events have no `procname`.
    process_name: &'a str,
}

impl<'a> Calls<'a, '_> {
    /// Returns the number of discarded events that no note accounts for.
    pub fn write(self, index: &'a Index) -> Result<u64> {
        let (began, unreported_losses) =
            (vec![false; self.survey.mappings.len()], vec![0; index.streams.len()]);
        let process_name = index.source.setting("procname");
        let mut writing =
            SecondPass { calls: self, states: Vec::new(), began, unreported_losses, process_name };
        let all = Threads::walk(index, &mut writing)?;
        let SecondPass { calls: Calls { blocks, functions, zero, .. }, states, unreported_losses, .. } =
            writing;
        for ((thread, state), (info, encoder)) in all.threads.iter().zip(states).zip(&mut blocks.threads) {
            // Open calls last as long as their process, unless their exits may have been lost in a gap.
            let image = &all.images[thread.image];
            let (end, ending) = if image.gap_until > thread.last && image.end > thread.last {
                (thread.last, Ending::Cut)
            } else {
                (image.end, Ending::Unfinished)
            };
            state.stretch.end(end - zero, ending, encoder);
            if !state.name.is_empty() {
                info.name = decode_padded(&state.name);
            }
        }
        blocks.end_threads(&mut functions.records)?;
        Ok(unreported_losses.into_iter().fold(0, u64::saturating_add))
    }
}

impl SecondPass<'_, '_> {
    #[inline(never)]
    fn begin_stretch(&mut self, index: usize, thread: &Thread, before: Before, hook: Hook, stream: usize) {
        let Calls { blocks, functions, survey, zero, first_image } = &mut self.calls;
        if before != Before::Gap {
            let name = self.process_name.into();
            blocks.add_thread(ThreadInfo { pid: thread.pid, tid: thread.tid, name });
            self.states.push(ThreadState::default());
        }
        let (state, out, time) = (&mut self.states[index], &mut blocks.threads[index].1, hook.time - *zero);
        std::mem::take(&mut state.stretch).end(thread.last - *zero, Ending::Cut, out);
        if let events @ 1.. = std::mem::take(&mut self.unreported_losses[stream]) {
            out.note(time, Note::Lost { events });
        }
        state.number += u64::from(before == Before::Gap);
        let (none, mappings) = (Callers::default(), &survey.mappings[thread.image]);
        let callers = survey.callers.get(&(index, state.number)).unwrap_or(&none);
        let mut name =
            |hook: &Hook| functions.at(*first_image + thread.image, mappings, hook.function, hook.time);
        let known: Vec<_> = callers.known.iter().rev().map(&mut name).collect();

        // Is the outermost frame that is known a root? A thread's start routine is called by another binary.
        let outermost = callers.known.last().unwrap_or(&hook);
        let binary = mappings.find(outermost.function, outermost.time).filter(|_| outermost.site != 0);
        let is_called_from_outside = binary.map(|binary| !binary.addresses.contains(&outermost.site));
        let is_first = before != Before::Gap && callers.is_empty();
        let is_root = match is_called_from_outside {
            _ if callers.has_more => false,
            _ if known.first().is_some_and(|&function| functions.is_main(function)) => true,
            _ if state.root == Some(outermost.function) => true,
            Some(true) => is_first || callers.end_it,
            Some(false) => is_first && before == Before::Nothing && self.began[thread.image],
            None => is_first && before == Before::Nothing,
        };
        let enters_main = known.is_empty() && hook.is_entry && !callers.has_more && {
            let function = functions.at(*first_image + thread.image, mappings, hook.function, hook.time);
            functions.is_main(function)
        };
        state.root = state.root.or((is_first && is_root).then_some(hook.function));
        state.stretch = Stretch::begin(time, !is_root && !enters_main, &known, out);
    }
}

impl Visitor for SecondPass<'_, '_> {
    #[inline(always)]
    fn hook(
        &mut self,
        index: usize,
        thread: &Thread,
        before: Before,
        hook: Hook,
        event: &Event,
    ) -> Result<()> {
        if before != Before::Event {
            self.begin_stretch(index, thread, before, hook, event.stream_index);
        }
        let Calls { blocks, functions, survey, zero, first_image } = &mut self.calls;
        let (state, out, time) = (&mut self.states[index], &mut blocks.threads[index].1, hook.time - *zero);
        if hook.is_entry {
            let mappings = &survey.mappings[thread.image];
            let function = functions.at(*first_image + thread.image, mappings, hook.function, hook.time);
            if state.stretch.is_at_root() && functions.is_main(function) {
                self.began[thread.image] = true;
                state.stretch.drop_unknown(time, out);
            }
            state.stretch.enter(hook.function, function, time, out);
        } else {
            state.stretch.exit(hook.function, time, out);
        }
        let name = event.bytes(Field::ThreadName);
        if state.name != name {
            state.name = name.into();
        }
        blocks.count_event(&mut functions.records)
    }

    fn gap(&mut self, event: &Event) {
        let unreported_losses = &mut self.unreported_losses[event.stream_index];
        *unreported_losses = unreported_losses.saturating_add(event.gap.events);
    }
}
