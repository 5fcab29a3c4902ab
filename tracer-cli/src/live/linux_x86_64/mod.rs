//! Looks into a process through `/proc`, and through ptrace where that is not enough.

mod capture;
pub mod code;
pub mod descriptors;
mod futexes;
mod guesses;
mod names;
mod owners;
pub mod system_calls;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::Architecture;

use super::{Process, Thread, Wait, deadlocks};
use crate::binary::Search;
use crate::os::denial::memory_denial;
use crate::os::{Memory, process};
use crate::trace::{NameStyle, ThreadInfo};
use code::Code;
use descriptors::Descriptors;
use names::Namer;

const MAP_PATIENCE: Duration = Duration::from_secs(10);

/// A process whose files have been read.
pub struct Target {
    pid: u32,
    /// A thread that lives. What all threads share cannot be reached through a main thread that has ended.
    live_tid: u32,
    memory: Memory,
    code: Code,
    owners: owners::Owners,
    /// The mappings that have glibc's code, and in a static program the program's too.
    glibc: Vec<std::ops::Range<u64>>,
}

impl Target {
    pub fn open(pid: u32, search: &Search) -> Result<Target> {
        let lives = |&tid: &u32| process::status(pid, tid).is_some_and(|(_, state)| !b"ZX".contains(&state));
        let live_tid = process::threads(pid).into_iter().find(lives).context("it has ended")?;
        check_has_readable_map(pid)?;
        let memory = Memory::open_to_read(live_tid).map_err(|error| memory_denial(live_tid, error))?;
        let code = Code::new(live_tid, search)?;
        let program = process::entry_point(live_tid).and_then(|address| code.at(address));
        let is_foreign = |loaded: code::Loaded| loaded.file.image.architecture == Architecture::I386;
        ensure!(
            program.is_some() || !code.all().any(is_foreign),
            "it is a 32-bit program; use a debugger, as in `gdb -p {pid}`"
        );
        let glibc = futexes::glibc_code(&code);
        Ok(Target { pid, live_tid, memory, code, owners: owners::Owners::new(pid), glibc })
    }
}

/// A thread in an uninterruptible sleep can hold the lock on the memory map, which every read of memory needs.
fn check_has_readable_map(pid: u32) -> Result<()> {
    let (sender, receiver) = crossbeam::channel::bounded(1);
    std::thread::Builder::new().spawn(move || {
        let _ = sender.send(process::mappings(pid).map(|mappings| mappings.is_empty()));
    })?;
    let is_empty = receiver.recv_timeout(MAP_PATIENCE).ok().with_context(|| {
        format!("the kernel keeps its memory locked; `sudo cat /proc/{pid}/task/*/stack` shows where")
    })?;
    ensure!(
        !is_empty.map_err(|error| memory_denial(pid, error))?,
        "it has no memory of its own: it is a thread of the kernel, or is ending"
    );
    Ok(())
}

/// Takes every thread's stack and wait. Names are looked up afterwards, when no thread is stopped.
pub fn look(pid: u32, search: &Search, style: NameStyle) -> Result<Process> {
    let mut target = Target::open(pid, search)?;
    let captures = target.capture_all();
    ensure!(!captures.is_empty(), "it has ended");
    let blockers = captures.iter().filter_map(|it| Some((it.tid, it.wait.as_ref()?.blocker()?)));
    let mut deadlocks = deadlocks::cycles(blockers.collect());
    deadlocks.retain(|cycle| target.confirm_deadlock(cycle, &captures));

    let pauses = captures.iter().filter_map(|capture| capture.pause).collect();
    let mut namer = Namer::new(&target.code, target.live_tid, search, style);
    let descriptors = Descriptors::of(target.live_tid);
    let mut threads = Vec::new();
    for mut capture in captures {
        match &mut capture.wait {
            Some(Wait::Lock { lock, .. }) => lock.symbol = namer.variable(lock.address),
            Some(wait) => descriptors.complete(pid, wait),
            None => {}
        }
        threads.push(Thread {
            frames: namer.frames(&capture.backtrace),
            ends_early: capture.failure.or_else(|| namer.why_incomplete(&capture.backtrace)),
            info: ThreadInfo { pid, tid: capture.tid, name: capture.name },
            own_tid: target.owners.own_id(capture.tid),
            state: capture.state,
            wait: capture.wait,
        });
    }
    let own_pid = target.owners.own_id(pid);
    Ok(Process { pid, own_pid, threads, deadlocks, pauses, warnings: namer.warnings() })
}
