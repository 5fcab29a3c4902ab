//! Calls that wait until their functions have been judged.
//!
//! Which function an address in generated code stands for only shows as its call is rebuilt.

use crate::stacks::Output;
use crate::trace::{Ending, Frame, Note, Sink};

enum Step {
    Enter(Frame),
    Exit(u64, Ending),
    Note(u64, Note),
    BeginThread(u32, u32),
    NameThread([u8; 16]),
}

#[derive(Default)]
pub struct Deferred(Vec<Step>);

impl Deferred {
    pub fn replay(self, out: &mut impl Output) {
        for step in self.0 {
            match step {
                Step::Enter(frame) => out.enter(frame),
                Step::Exit(time, ending) => out.exit(time, ending),
                Step::Note(time, note) => out.note(time, note),
                Step::BeginThread(pid, tid) => out.begin_thread(pid, tid),
                Step::NameThread(name) => out.name_thread(name),
            }
        }
    }
}

impl Sink for Deferred {
    fn enter(&mut self, frame: Frame) {
        self.0.push(Step::Enter(frame));
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.0.push(Step::Exit(time, ending));
    }

    fn note(&mut self, time: u64, note: Note) {
        self.0.push(Step::Note(time, note));
    }
}

impl Output for Deferred {
    fn begin_thread(&mut self, pid: u32, tid: u32) {
        self.0.push(Step::BeginThread(pid, tid));
    }

    fn name_thread(&mut self, name: [u8; 16]) {
        self.0.push(Step::NameThread(name));
    }
}
