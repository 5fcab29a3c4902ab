//! Stopping the threads of another process, on x86-64, so that they go on unharmed even if this one is killed.
//!
//! Only the thread that has seized one may use it. When that thread ends, the kernel lets go of all that it still holds.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::process;

pub type Registers = libc::user_regs_struct;

/// The kernel's codes for a system call that is to be made again. The last goes on by `restart_syscall`.
const RESTART_CODES: [i64; 4] = [-512, -513, RESTART_UNLESS_HANDLED, RESTART_FROM_BLOCK];
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_BLOCK: i64 = -516;

const SYS_IO_PGETEVENTS: i64 = 333;
/// The calls that a mere stop makes fail with `EINTR`, as signal(7) lists them. Those of sockets only do with a timeout.
const FAIL_WHEN_STOPPED: [i64; 22] = {
    use libc::*;
    [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_IO_PGETEVENTS,
        SYS_io_uring_enter,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
    ]
};

const GET_SECCOMP_FILTER: u32 = 0x420c;
/// A stop takes microseconds, unless the thread has to wait for a CPU. Up to this long, nothing is gained by sleeping.
const SPIN: Duration = Duration::from_micros(200);
/// A thread in an uninterruptible sleep stops only when that ends, and other threads may be waiting for us meanwhile.
const SLEEPER_PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(PartialEq)]
enum Stop {
    Interrupted,
    SystemCall,
    /// The signal is about to be delivered.
    Signal(i32),
}

/// A thread that has been seized. Errors are `ESRCH` once it has ended, and `TimedOut` if it does not stop.
pub struct Thread {
    pub tid: u32,
}

/// Whether a stopped thread was waiting in a system call, which it will make again.
pub fn is_waiting(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0 && RESTART_CODES.contains(&(registers.rax as i64))
}

/// Whether it will go on from what the kernel has kept of that call, such as the time that was left.
pub fn has_restart_block(registers: &Registers) -> bool {
    is_waiting(registers) && registers.rax as i64 == RESTART_FROM_BLOCK
}

/// The registers with which a thread goes on if no signal handler runs first.
pub fn after_restart(registers: &Registers) -> Registers {
    if !is_waiting(registers) {
        return *registers;
    }
    let rax =
        if has_restart_block(registers) { libc::SYS_restart_syscall as u64 } else { registers.orig_rax };
    Registers { rax, rip: registers.rip - 2, ..*registers }
}

/// Runs `work` on a thread of its own, since only the end of its tracer lets go of a thread that has not stopped.
pub fn as_tracer<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().name("tracer-cli".into()).spawn_scoped(scope, work)?;
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Calls `done` until it has an answer, soon at first and then less often.
pub fn poll_until<T>(mut done: impl FnMut(Duration) -> io::Result<Option<T>>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match done(waited)? {
            Some(answer) => return Ok(answer),
            None if waited < SPIN => std::hint::spin_loop(),
            None => std::thread::sleep((waited / 16).min(Duration::from_millis(1))),
        }
    }
}

fn is_esrch(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

/// Makes `None` of the error that says that a thread has ended.
pub fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if is_esrch(&error) { Ok(None) } else { Err(error) })
}

/// # Safety
/// The arguments are what that request takes.
unsafe fn request(request: u32, tid: u32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn address_of<T: ?Sized>(place: &mut T) -> usize {
    std::ptr::from_mut(place).expose_provenance()
}

impl Thread {
    /// Also asks it to stop.
    pub fn seize(tid: u32) -> io::Result<Thread> {
        // Without this option, a thread that we leave at a system call by dying would get a SIGTRAP.
        let options = libc::PTRACE_O_TRACESYSGOOD as usize;
        // SAFETY: it takes no pointer.
        unsafe { request(libc::PTRACE_SEIZE as _, tid, 0, options) }?;
        let thread = Thread { tid };
        thread.interrupt().map(|()| thread)
    }

    fn order(&self, order: u32, signal: i32) -> io::Result<()> {
        // SAFETY: the callers' requests take no pointer.
        unsafe { request(order, self.tid, 0, signal as usize) }.map(drop)
    }

    pub fn interrupt(&self) -> io::Result<()> {
        self.order(libc::PTRACE_INTERRUPT as _, 0)
    }

    pub fn resume(&self) -> io::Result<()> {
        self.order(libc::PTRACE_CONT as _, 0)
    }

    /// The report is left with the kernel, which would forget a signal that we had been told of and died with.
    fn current_stop(&self) -> io::Result<Option<Stop>> {
        let wait = |options: i32| {
            // SAFETY: zero is a valid `siginfo_t`, and the call gets a place for one.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let options = options | libc::WEXITED | libc::WNOHANG | libc::__WALL;
                let has_failed = libc::waitid(libc::P_PID, self.tid, &mut info, options) != 0;
                (if has_failed { libc::CLD_EXITED } else { info.si_code }, info.si_status())
            }
        };
        match wait(libc::WSTOPPED | libc::WNOWAIT) {
            (0, _) => Ok(None),
            (libc::CLD_TRAPPED, status) if status >> 8 != 0 => Ok(Some(Stop::Interrupted)),
            (libc::CLD_TRAPPED, status) if status == libc::SIGTRAP | 0x80 => Ok(Some(Stop::SystemCall)),
            (libc::CLD_TRAPPED, signal) => Ok(Some(Stop::Signal(signal))),
            _ => {
                // Its parent only hears of its end once we have.
                wait(0);
                Err(io::Error::from_raw_os_error(libc::ESRCH))
            }
        }
    }

    fn next_stop(&self) -> io::Result<Stop> {
        poll_until(|waited| {
            let stop = self.current_stop()?;
            let state = || process::status(self.tid, self.tid).map(|(_, state)| state);
            // A main thread that has ended is not reported while others live.
            let is_stuck = || waited > PATIENCE || matches!(state(), Some(b'D' | b'Z'));
            if stop.is_none() && waited > SLEEPER_PATIENCE && is_stuck() {
                return Err(ErrorKind::TimedOut.into());
            }
            Ok(stop)
        })
    }

    /// Waits for the stop that has been asked for. Signals that come first are delivered.
    pub fn wait(&self) -> io::Result<Registers> {
        loop {
            let signal = match self.next_stop()? {
                Stop::Interrupted => return self.hide_interruption(),
                Stop::SystemCall => 0,
                Stop::Signal(signal) => signal,
            };
            // Any stop uses up the request for one.
            self.interrupt()?;
            self.order(libc::PTRACE_CONT as _, signal)?;
        }
    }

    /// Has a call that the stop has ended be made again, which starts its timeout anew.
    fn hide_interruption(&self) -> io::Result<Registers> {
        let mut registers = self.registers()?;
        if registers.rax as i64 == -i64::from(libc::EINTR)
            && FAIL_WHEN_STOPPED.contains(&(registers.orig_rax as i64))
        {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
            self.set_registers(&registers)?;
        }
        Ok(registers)
    }

    /// Runs it until it next enters or leaves a system call.
    pub fn run_to_system_call(&self) -> io::Result<Registers> {
        let mut signal = 0;
        loop {
            self.order(libc::PTRACE_SYSCALL as _, signal)?;
            signal = match self.next_stop()? {
                Stop::SystemCall => return self.registers(),
                Stop::Interrupted => 0,
                Stop::Signal(signal) => signal,
            };
        }
    }

    /// For a thread that has been resumed: passes on what has stopped it since, such as a SIGSTOP.
    pub fn keep_running(&self) -> io::Result<()> {
        match self.current_stop()? {
            None => Ok(()),
            Some(Stop::Signal(signal)) => self.order(libc::PTRACE_CONT as _, signal),
            Some(_) => self.resume(),
        }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: zero is valid for them, and the request gets a place for them.
        unsafe {
            let mut registers: Registers = std::mem::zeroed();
            request(libc::PTRACE_GETREGS as _, self.tid, 0, address_of(&mut registers)).map(|_| registers)
        }
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads such a structure.
        unsafe { request(libc::PTRACE_SETREGS as _, self.tid, 0, address_of(&mut { *registers })) }.map(drop)
    }

    /// Within a call such as `ppoll`, it is the mask from before that call.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: a place for a mask of that size.
        unsafe { request(libc::PTRACE_GETSIGMASK as _, self.tid, 8, address_of(&mut mask)) }.map(|_| mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: a mask of that size.
        unsafe { request(libc::PTRACE_SETSIGMASK as _, self.tid, 8, address_of(&mut mask)) }.map(drop)
    }

    /// The address of its `struct rseq`, or 0.
    pub fn restartable_sequence_area(&self) -> io::Result<u64> {
        const GET_RSEQ_CONFIGURATION: u32 = 0x420f;
        let mut configuration = [0u64; 3];
        // SAFETY: a place of that size, which starts with the address.
        unsafe { request(GET_RSEQ_CONFIGURATION, self.tid, 24, address_of(&mut configuration)) }?;
        Ok(configuration[0])
    }

    /// Reading them takes `CAP_SYS_ADMIN`, and no filter of our own.
    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            // SAFETY: without a place, the request only gives the number of instructions.
            let len = match unsafe { request(GET_SECCOMP_FILTER, self.tid, filters.len(), 0) } {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(filters),
                len => len?,
            };
            let mut filter =
                vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; len.max(libc::BPF_MAXINSNS as usize)];
            // SAFETY: a place for the longest filter that there can be.
            let len =
                unsafe { request(GET_SECCOMP_FILTER, self.tid, filters.len(), address_of(&mut filter[..])) }?;
            filter.truncate(len);
            filters.push(filter);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let signal = match self.current_stop() {
            Ok(Some(Stop::Signal(signal))) => signal,
            _ => 0,
        };
        // After an error, it may have stopped without having been waited for.
        let _ = self.hide_interruption();
        let _ = self.order(libc::PTRACE_DETACH as _, signal);
    }
}
