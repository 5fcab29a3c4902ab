//! A process with all its threads stopped, and running code of ours on one of them.

use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use tracer_rt::injection::Parked;
use tracer_rt::plan::RED_ZONE;

use super::Busy;
use crate::os::Memory;
use crate::os::denial::denial;
use crate::os::process;
use crate::os::ptrace::{self, Registers, Thread};

/// How long threads run when they have been stopped in the wrong place.
const STEP: Duration = Duration::from_micros(20);

pub struct StoppedThread {
    pub thread: Thread,
    /// Those that it goes on with.
    pub registers: Registers,
}

/// Dropping it lets the threads go.
pub struct Stopped {
    pid: u32,
    pub threads: Vec<StoppedThread>,
}

impl Stopped {
    pub fn none_of(pid: u32) -> Stopped {
        Stopped { pid, threads: Vec::new() }
    }

    /// A thread may start another until it has stopped, so this goes on until there is no new one.
    pub fn stop_the_rest(&mut self) -> Result<()> {
        let mut known: FxHashSet<_> = self.threads.iter().map(|stopped| stopped.thread.tid).collect();
        loop {
            let new: Vec<_> =
                process::threads(self.pid).into_iter().filter(|&tid| known.insert(tid)).collect();
            if new.is_empty() {
                ensure!(!self.threads.is_empty(), "it has ended");
                return Ok(());
            }
            let seized: Result<Vec<_>> =
                new.into_iter().filter_map(|tid| self.seize(tid).transpose()).collect();
            self.add_when_stopped(seized?)?;
        }
    }

    /// `None` if it has ended.
    fn seize(&self, tid: u32) -> Result<Option<Thread>> {
        ptrace::unless_gone(Thread::seize(tid)).or_else(|error| {
            let tracer = process::status_field(tid, "TracerPid").and_then(|id| id.parse().ok());
            match process::status(self.pid, tid) {
                None | Some((_, b'Z' | b'X')) => Ok(None),
                // The thread of our last try has ended, and the kernel has yet to let go for it.
                _ if tracer.and_then(process::of_thread) == Some(std::process::id()) => {
                    Err(Busy::NO_STOP.into())
                }
                _ => Err(denial(tid, error)),
            }
        })
    }

    fn add_when_stopped(&mut self, threads: Vec<Thread>) -> Result<()> {
        for thread in threads {
            match ptrace::unless_gone(thread.wait()) {
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(Busy::NO_STOP.into()),
                stop => self.threads.extend(stop?.map(|registers| StoppedThread { thread, registers })),
            }
        }
        Ok(())
    }

    /// Lets these threads run for a moment. Those that still live come last in the list afterwards.
    pub fn step(&mut self, tids: &[u32]) -> Result<()> {
        let chosen = self.threads.extract_if(.., |stopped| tids.contains(&stopped.thread.tid));
        let threads: Vec<_> = chosen.map(|stopped| stopped.thread).collect();
        // One that has been killed refuses both, and is found to be gone below.
        threads.iter().for_each(|thread| _ = thread.resume());
        std::thread::sleep(STEP);
        threads.iter().for_each(|thread| _ = thread.interrupt());
        self.add_when_stopped(threads)
    }

    /// The index of the thread that is best to run our code on. Were that interrupted in a timed wait, it would replace
    /// what the kernel has kept for restarting the thread's own.
    pub fn leader(&self) -> usize {
        self.threads.iter().position(|stopped| !ptrace::has_restart_block(&stopped.registers)).unwrap_or(0)
    }
}

/// A thread whose registers are on its stack, from where it takes them back by itself if we die.
pub struct Parking<'a> {
    stopped: &'a mut StoppedThread,
    memory: &'a Memory,
    /// The address of its [`Parked`].
    frame: u64,
    signal_mask: u64,
}

impl StoppedThread {
    /// Points it at a routine that ends by unparking. `arguments` sets the registers that this takes.
    pub fn park<'a>(
        &'a mut self,
        memory: &'a Memory,
        routine: u64,
        arguments: impl FnOnce(&mut Registers),
    ) -> io::Result<Parking<'a>> {
        self.abort_restartable_sequence(memory)?;
        let r = ptrace::after_restart(&self.registers);
        let registers = [
            r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15,
        ];
        let signal_mask = self.thread.signal_mask()?;
        let frame = r.rsp.wrapping_sub(u64::from(RED_ZONE) + size_of::<Parked>() as u64);
        memory.write(frame, &[Parked { signal_mask, registers, flags: r.eflags, resume: r.rip }])?;

        // With no system call to its name, the kernel has none to restart.
        let mut parked = Registers { rip: routine, rsp: frame, orig_rax: u64::MAX, ..self.registers };
        arguments(&mut parked);
        self.thread.set_registers(&parked)?;
        self.thread.set_signal_mask(u64::MAX)?;
        Ok(Parking { stopped: self, memory, frame, signal_mask })
    }

    /// The kernel does this to a thread that was stopped inside such a sequence, but only if it resumes there.
    fn abort_restartable_sequence(&mut self, memory: &Memory) -> io::Result<()> {
        let area = self.thread.restartable_sequence_area()?;
        let descriptor = if area == 0 { 0 } else { memory.read(area + 8)? };
        if descriptor != 0
            && let Ok([_, start, len, abort]) = memory.read_all::<u64>(descriptor, 4).as_deref()
            && self.registers.rip.wrapping_sub(*start) < *len
        {
            self.registers.rip = *abort;
        }
        Ok(())
    }

    /// Has it make a system call, by the shim's routine for that, which has been copied to `routine`.
    pub fn system_call(
        &mut self,
        memory: &Memory,
        routine: u64,
        number: i64,
        arguments: [u64; 6],
    ) -> io::Result<u64> {
        let parking = self.park(memory, routine, |registers| {
            registers.rax = number as u64;
            [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9] =
                arguments;
        })?;
        let thread = parking.thread();
        thread.run_to_system_call()?;
        let result = thread.run_to_system_call()?.rax as i64;
        // Its own system call is only restarted from the kind of stop that it was in.
        thread.interrupt()?;
        thread.resume()?;
        thread.wait()?;
        parking.unpark()?;
        u64::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
    }
}

impl Parking<'_> {
    pub fn thread(&self) -> &Thread {
        &self.stopped.thread
    }

    /// The address of the word that says where it goes on. One that waits in the kernel must stay where it is.
    pub fn resume_word(&self) -> Option<u64> {
        (!ptrace::is_waiting(&self.stopped.registers))
            .then_some(self.frame + offset_of!(Parked, resume) as u64)
    }

    /// Does for it what it would do itself, but that a signal which has come meanwhile still ends its system call.
    pub fn unpark(self) -> io::Result<()> {
        if let Some(word) = self.resume_word() {
            self.stopped.registers.rip = self.memory.read(word)?;
        }
        self.thread().set_signal_mask(self.signal_mask)?;
        self.thread().set_registers(&self.stopped.registers)
    }
}
