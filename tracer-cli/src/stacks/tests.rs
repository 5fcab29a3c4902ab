//! Fixed slots go in, and the snapshot shows each beside what came of it.

use tracer_rt::mark::Cause;

use std::fmt::Write;

use proptest::prelude::*;

use super::*;
use crate::trace::testing::{Event, seeded};

const LAP: u64 = 4;

/// Functions are letters, each with a frame of 16 bytes, and there is no debug information.
struct Letters;

impl Code for Letters {
    fn set_layout(&mut self, _: u32) {}

    fn function(&mut self, address: u64) -> FunctionCode {
        FunctionCode {
            id: address as u8 as u32,
            kind: CodeKind::Prologue,
            frame_bytes: 16,
            ..FunctionCode::default()
        }
    }

    fn skips_exits(&mut self, _: u64) -> bool {
        true
    }

    fn inline_chain(&mut self, _: u64) -> Vec<String> {
        Vec::new()
    }

    fn mark_name(&mut self, id: u32) -> String {
        id.to_string()
    }
}

impl Output for Vec<Event> {
    fn begin_thread(&mut self, _: u32, _: u32) {}
    fn name_thread(&mut self, _: [u8; 16]) {}
}

/// The slots of a word. `a2` enters `a` with its stack pointer 2 frames down, and `a2i` an inlined copy; `/a` exits.
/// `set2`, `jump2` and `land2` are marks. `head:a1,b2` and `switch:` list a stack, in which `?` is two unknown calls.
fn slots_of(word: &str) -> Vec<Slot> {
    let sp =
        |word: &str| 0x1000 - 16 * word.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or(0u64);
    let function = |word: &str| u64::from(word.as_bytes()[0]);
    let marks = match word.split_once(':') {
        Some((cause, frames)) => {
            let frame = |word| match word {
                "?" => shadow::Frame::unknown(2, Sp::of(0x1000)),
                _ => shadow::Frame { value: function(word), since: 0, sp: Sp::of(sp(word)), flags: 0 },
            };
            let frames: Vec<_> = frames.split_terminator(',').map(frame).map(Mark::Frame).collect();
            let cause = if cause == "head" { Cause::ChunkHead } else { Cause::Switch };
            let thread = Mark::Thread { pid: 1, tid: 1, starts: false };
            [vec![thread, Mark::Stack { cause, frames: frames.len() as u32 }], frames].concat()
        }
        None if word.starts_with("set") => vec![Mark::JumpPoint(sp(word))],
        None if word.starts_with("jump") => vec![Mark::Jump(Sp::of(sp(word)))],
        None if word.starts_with("land") => vec![Mark::Landing(Sp::of(sp(word)))],
        None if word == "end" => vec![Mark::ThreadEnd],
        None if word == "pause" => vec![Mark::Pause],
        None if word.starts_with('/') => return vec![Slot::event(EXIT, function(&word[1..]), 0, Sp(0))],
        None => {
            return vec![Slot::event(ENTRY, function(word), word.ends_with('i').into(), Sp::of(sp(word)))];
        }
    };
    marks
        .into_iter()
        .map(Mark::encode)
        .flat_map(|(operand, slot)| operand.into_iter().chain([slot]))
        .collect()
}

fn rebuild(slots: &[Slot]) -> Vec<Event> {
    let (mut rebuilder, mut events) = (Rebuilder::default(), Vec::new());
    let (timebase, scratch) = (Timebase { rate: Rate::ONE, start_ns: 0 }, &mut Scratch::default());
    rebuilder.feed(slots, 0, Feed { code: &mut Letters, out: &mut events, scratch, lap: LAP, timebase });
    rebuilder.finish(0, &mut events);
    events
}

/// Word number N happens at time N.
fn timed(words: &[&str]) -> Vec<Slot> {
    let at = |time: u64, slot: Slot| {
        let is_operand = Mark::decode(Slot::default(), slot) == Some(Mark::Pad);
        Slot { tag: if is_operand { slot.tag } else { slot.at(time).tag } | LAP, ..slot }
    };
    (0..)
        .zip(words)
        .flat_map(|(time, word)| slots_of(word).into_iter().map(move |slot| at(time, slot)))
        .collect()
}

fn shown(script: &str) -> String {
    let words: Vec<_> = script.split(' ').collect();
    let (mut results, mut stack) = (vec![Vec::new(); words.len()], Vec::new());
    for event in rebuild(&timed(&words)) {
        let (time, text) = match event {
            Event::Enter(frame) => {
                stack.push(if frame.function == UNKNOWN_FUNCTION {
                    '?'
                } else {
                    frame.function as u8 as char
                });
                (frame.start, format!("{} {:?}", String::from_iter(&stack), frame.origin))
            }
            Event::Exit(time, ending) => (time, format!("{} {ending:?}", stack.pop().unwrap())),
            Event::Note(time, note) => (time, format!("{note:?}")),
        };
        results[time as usize].push(text);
    }
    words.iter().zip(results).fold(String::new(), |mut text, (word, results)| {
        writeln!(text, "  {}", format!("{word:<14}{}", results.join(", ")).trim_end()).unwrap();
        text
    })
}

#[test]
fn each_rule_gives_its_calls() {
    let scripts = [
        ("a jump goes to its setjmp, past inlined frames", "head: a1 set1 b1i c2 jump1 d2 /d /a"),
        ("a jump that left no mark shows at the next entry", "head: a1 b2 c3 d2 /d /a"),
        ("an exit ends the calls inside it", "head: a1 b2 c3 /a"),
        ("an inlined frame that never exits ends at the landing", "head: a1 b1i c2 land1 d2 /d /a"),
        ("an inlined frame that exits later caught the exception", "head: a1 b1i c2 land1 d2 /d /b /a"),
        ("an exit without an entry is counted", "head: a1 /x /a"),
        ("a reader can start at any chunk", "head:a1,b2 /b c2 head:a1,c2 /c"),
        ("unknown callers are left one by one", "head:a1,? /x /y b2 /b /a"),
        ("a switch suspends one stack and resumes another", "head: a1 switch:t9 /t switch:a1 /a"),
        ("a pause cuts the stack, and a thread's end unwinds it", "head: a1 pause head:a1,b2 end"),
    ];
    insta::assert_snapshot!(scripts.map(|(rule, script)| format!("{rule}\n{}", shown(script))).join("\n"));
}

proptest! {
    #![proptest_config(seeded())]

    /// The traced program can write anything over its rings.
    #[test]
    fn any_slots_give_balanced_calls_in_the_order_of_time(
        words in prop::collection::vec("[abc][1-4]i?|/[abc]|(set|jump|land)[1-4]|end|(head|switch):([ab][1-4],|\\?,){0,3}", 0..80),
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..128u32), 0..12),
    ) {
        let mut slots = timed(&["head:"].into_iter().chain(words.iter().map(String::as_str)).collect::<Vec<_>>());
        for (place, bit) in damage {
            let slot = place.get_mut(&mut slots);
            *(if bit < 64 { &mut slot.tag } else { &mut slot.value }) ^= 1 << (bit % 64);
        }
        let (mut depth, mut now) = (0, 0);
        for event in rebuild(&slots) {
            let (time, change) = match event {
                Event::Enter(frame) => (frame.start, 1),
                Event::Exit(time, _) => (time, -1),
                Event::Note(time, _) => (time, 0),
            };
            prop_assert!(time >= now && depth + change >= 0);
            (depth, now) = (depth + change, time);
        }
        prop_assert_eq!(depth, 0);
    }
}
