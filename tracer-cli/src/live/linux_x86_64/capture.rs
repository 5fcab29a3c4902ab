//! Takes each thread's stack and wait at one moment, and disturbs the thread as little as can be.
//!
//! For a thread that is off the CPU, `/proc` has the system call, its arguments, the stack pointer and the program
//! counter. That is mostly enough, and its count of context switches shows that it has not run while we read. Otherwise
//! it is stopped, by itself. Nothing is written to its memory, so the kernel can let it go at any moment if we die.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::Target;
use super::system_calls::SystemCall;
use crate::binary::unwinder::{Backtrace, MAX_FRAMES};
use crate::live::{State, Wait};
use crate::os::denial::denial;
use crate::os::{process, ptrace};

/// A running thread may be inside a call that a stop would cut short, so it gets this many chances to fall asleep.
const ROUNDS: usize = 4;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(1);
/// A thread that we have stopped needs a CPU to go back to sleep, which can take long on a busy machine.
const SETTLING: Duration = Duration::from_secs(2);

pub struct Capture {
    pub tid: u32,
    pub name: String,
    pub state: State,
    pub wait: Option<Wait>,
    pub backtrace: Backtrace,
    /// Why it has no stack.
    pub failure: Option<String>,
    pub pause: Option<Duration>,
}

/// A thread that is off the CPU. Two of these are equal only if it has not run in between.
#[derive(PartialEq)]
struct Rest {
    switches: u64,
    call: SystemCall,
}

impl Target {
    /// Threads that end meanwhile are left out.
    pub fn capture_all(&mut self) -> Vec<Capture> {
        let (mut captures, mut restless) = (Vec::new(), process::threads(self.pid));
        for _ in 0..ROUNDS {
            restless.retain(|&tid| self.capture_at_rest(tid).map(|it| captures.push(it)).is_none());
            if !restless.is_empty() {
                std::thread::sleep(BETWEEN_ROUNDS);
            }
        }
        for tid in restless {
            let Some(blank) = self.blank(tid) else { continue };
            match self.capture_stopped(&blank, None) {
                Ok(capture) => captures.extend(capture),
                Err(error) => {
                    let failure = Some(format!("it could not be stopped: {error}"));
                    captures.push(self.capture_at_rest(tid).unwrap_or(Capture { failure, ..blank }));
                }
            }
        }
        captures.sort_by_key(|capture| (capture.tid != self.pid, capture.tid));
        captures
    }

    /// Only its name and state.
    fn blank(&self, tid: u32) -> Option<Capture> {
        let (name, letter) = process::status(self.pid, tid)?;
        let state = match letter {
            b'R' => State::Running,
            b'D' => State::Uninterruptible,
            b'T' | b't' => State::Stopped,
            b'Z' | b'X' => State::Ended,
            _ => State::Sleeping,
        };
        Some(Capture {
            tid,
            name,
            state,
            wait: None,
            backtrace: Backtrace::default(),
            failure: None,
            pause: None,
        })
    }

    fn rest(&self, tid: u32) -> Option<Rest> {
        let switches = process::context_switches(self.pid, tid)?;
        let call = SystemCall::of_thread(self.pid, tid)?;
        (process::context_switches(self.pid, tid)? == switches).then_some(Rest { switches, call })
    }

    /// `None` if it runs.
    fn capture_at_rest(&mut self, tid: u32) -> Option<Capture> {
        let rest = self.rest(tid);
        let mut capture = self.blank(tid)?;
        if capture.state == State::Ended {
            capture.backtrace.is_complete = true;
            return Some(capture);
        }
        let rest = rest?;
        capture.backtrace = self.code.unwind_from(rest.call.registers(), &self.memory);
        capture.wait = self.wait(&rest.call, &capture.backtrace);
        let lacks_registers = !capture.backtrace.is_complete
            && capture.backtrace.frames.len() < MAX_FRAMES
            && !self.guess_caller(&mut capture.backtrace);
        self.guess_frame_pointer(&mut capture.backtrace);
        if self.rest(tid)? != rest {
            return None;
        }
        if lacks_registers
            && capture.state != State::Uninterruptible
            && rest.call.survives_stop(tid)
            && let Ok(stopped) = self.capture_stopped(&capture, Some(&rest.call))
        {
            return stopped;
        }
        Some(capture)
    }

    /// `before` is how it was seen a moment ago, in `call_before`. `None` if it has ended.
    fn capture_stopped(
        &mut self,
        before: &Capture,
        call_before: Option<&SystemCall>,
    ) -> Result<Option<Capture>> {
        // The unwinder's caches cannot be shared between threads, but they can be lent to one.
        let (tid, target) = (before.tid, self);
        ptrace::as_tracer(move || {
            let (target, start) = (&*target, Instant::now());
            let stop = ptrace::Thread::seize(tid).and_then(|thread| Ok((thread.wait()?, thread)));
            let (registers, thread) = match ptrace::unless_gone(stop) {
                Ok(Some(stop)) => stop,
                Ok(None) => return Ok(None),
                Err(_) if target.blank(tid).is_none_or(|now| now.state == State::Ended) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Err(anyhow!("it stays in the kernel; `sudo cat /proc/{tid}/stack` shows where"));
                }
                Err(error) => return Err(denial(tid, error)),
            };
            let mut backtrace = target.code.unwind(&registers, &target.memory);
            let call = SystemCall::of_stopped(&registers, call_before);
            let wait = call.as_ref().and_then(|call| target.wait(call, &backtrace));
            if target.guess_caller(&mut backtrace) {
                target.guess_frame_pointer(&mut backtrace);
            }
            drop(thread);
            let pause = Some(start.elapsed());
            let state = match before.state {
                State::Stopped => State::Stopped,
                _ if call.is_some() => State::Sleeping,
                _ => State::Running,
            };
            Ok(Some(Capture { tid, name: before.name.clone(), state, wait, backtrace, failure: None, pause }))
        })
    }

    /// Threads are captured one after another, so their waits can form a cycle that never was. It is real if they
    /// still wait in the same way, over a stretch of time in which none of them runs.
    pub fn confirm_deadlock(&self, cycle: &[u32], captures: &[Capture]) -> bool {
        let rests = || cycle.iter().map(|&tid| self.rest(tid)).collect::<Option<Vec<_>>>();
        let waits_as_before = |(&tid, rest): (&u32, &Rest)| {
            let backtrace = self.code.unwind_from(rest.call.registers(), &self.memory);
            let wait = self.wait(&rest.call, &backtrace);
            captures.iter().any(|capture| capture.tid == tid && capture.wait == wait)
        };
        let start = Instant::now();
        while start.elapsed() < SETTLING {
            if let Some(first) = rests() {
                let is_same = cycle.iter().zip(&first).all(waits_as_before);
                if !is_same || rests() == Some(first) {
                    return is_same;
                }
            }
            std::thread::sleep(BETWEEN_ROUNDS);
        }
        false
    }
}
