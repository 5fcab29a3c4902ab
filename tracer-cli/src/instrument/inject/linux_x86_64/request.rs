//! Has the shim serve one request in a process that is stopped, by the protocol of [`tracer_rt::injection`].

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use tracer_rt::injection::{self, Failure, Request, Span, Status, THREAD_ID_OFFSET, THREAD_STORAGE, state};
use tracer_rt::plan::Plain;

use super::area::{Area, TABLES_BYTES};
use super::stopped::{Parking, Stopped, StoppedThread};
use super::{Busy, Target};
use crate::binary::unwinder::{Backtrace, FoundBy};
use crate::live::code::Code;
use crate::os::Memory;
use crate::os::process;
use crate::os::ptrace::{self, Thread};

/// Where a `ucontext_t` has the address of the instruction that was interrupted.
const SAVED_PC_OFFSET: u64 = 168;

/// What a request tells the shim of the process.
#[derive(Default)]
struct Tables {
    threads: Vec<injection::Thread>,
    frames: Vec<injection::Frame>,
    resume_words: Vec<u64>,
    ring_mappings: Vec<Span>,
}

impl Tables {
    /// Adds the calls of a thread, as far as unwind tables lead and as there is room for them.
    fn add_stack(
        &mut self,
        thread: injection::Thread,
        backtrace: &Backtrace,
        code: &Code,
        most_frames: usize,
    ) {
        let frames = &backtrace.frames;
        let signal_frames = frames.iter().filter(|frame| frame.caller == FoundBy::SignalContext);
        self.resume_words.extend(signal_frames.map(|frame| frame.sp + SAVED_PC_OFFSET));

        let sure =
            frames.iter().take_while(|frame| frame.caller != FoundBy::FramePointer).take(most_frames).count();
        for (index, frame) in frames[..sure].iter().enumerate().rev() {
            let function = code.at(frame.address).filter(|_| frame.cfa.is_some()).and_then(|loaded| {
                let function = loaded.file.image.function_holding(frame.address.wrapping_sub(loaded.bias))?;
                Some(function.wrapping_add(loaded.bias))
            });
            let is_in_call = index > 0 && frames[index - 1].caller != FoundBy::SignalContext;
            self.frames.push(injection::Frame {
                function: function.unwrap_or(0),
                sp: frame.cfa.map_or(0, |cfa| cfa - 8),
                callee_returns_to: if is_in_call { frame.address + 1 } else { 0 },
                callee_sp: frame.sp.wrapping_sub(8),
            });
        }
        let lacks_callers = !backtrace.is_complete || sure < frames.len();
        self.threads.push(injection::Thread {
            frame_count: sure as u16,
            lacks_callers: lacks_callers.into(),
            ..thread
        });
    }

    fn write(&self, area: &Area, memory: &Memory, attaches: bool) -> Result<()> {
        let mut bytes = Vec::<u8>::new();
        let mut add = |table: &[u8]| {
            let span =
                Span { address: area.tables_address() + bytes.len() as u64, bytes: table.len() as u64 };
            bytes.extend(table);
            span
        };
        let request = Request {
            attaches: attaches.into(),
            threads: add(Plain::as_bytes(&self.threads)),
            frames: add(Plain::as_bytes(&self.frames)),
            resume_words: add(Plain::as_bytes(&self.resume_words)),
            ring_mappings: add(Plain::as_bytes(&self.ring_mappings)),
            ..memory.read(area.request_address())?
        };
        ensure!(bytes.len() as u64 <= TABLES_BYTES, "it has too many threads");
        memory.write(area.tables_address(), &bytes)?;
        Ok(memory.write(area.request_address(), &[request])?)
    }
}

/// The thread's id as its own process knows it, if its control block is glibc's and has the room that the shim uses.
fn checked_id(stopped: &StoppedThread, memory: &Memory) -> Option<u32> {
    let (pointer, tid) = (stopped.registers.fs_base, stopped.thread.tid);
    let block = memory.read_all::<u64>(pointer, THREAD_ID_OFFSET as usize / 8 + 1).ok()?;
    let own_id = block[THREAD_ID_OFFSET as usize / 8] as u32;
    // The other half of the field shows that it is still unused.
    let (end, len) = (THREAD_STORAGE.end as usize / 8, THREAD_STORAGE.count() / 8);
    let is_glibcs = block[0] == pointer && block[end..end + len].iter().all(|&word| word == 0);
    (is_glibcs && (own_id == tid || Some(own_id) == process::nested_id(tid))).then_some(own_id)
}

impl Target {
    /// `backtraces` are those of the stopped threads, in their order.
    pub(super) fn request_attach(
        &self,
        stopped: &mut Stopped,
        backtraces: &[Backtrace],
        area: &Area,
        rings: &File,
    ) -> Result<()> {
        let mut tables = Tables::default();
        let most_frames = TABLES_BYTES as usize / 2 / size_of::<injection::Frame>() / backtraces.len();
        for (stopped, backtrace) in stopped.threads.iter().zip(backtraces) {
            let our_id = stopped.thread.tid;
            let tid = checked_id(stopped, &self.memory).with_context(|| {
                format!("its thread {our_id} was not started by a glibc that is known here; --sample and --probe work without")
            })?;
            let name = process::thread_name(self.pid, our_id);
            let thread = injection::Thread {
                thread_pointer: stopped.registers.fs_base,
                name,
                tid,
                ..Default::default()
            };
            tables.add_stack(thread, backtrace, &self.code, most_frames);
        }
        self.serve(stopped, area, tables, Some(rings))
    }

    pub(super) fn request_letting_go(&self, stopped: &mut Stopped, area: &Area) -> Result<()> {
        let mut tables = Tables::default();
        let ids = stopped.threads.iter().filter_map(|stopped| checked_id(stopped, &self.memory));
        tables.threads.extend(ids.map(|tid| injection::Thread { tid, ..Default::default() }));
        if let Some(ring_file) = self.ring_file(area)? {
            let mappings =
                self.code.mappings.iter().filter(|mapping| mapping.file.as_ref() == Some(&ring_file));
            let spans = mappings
                .map(|it| Span { address: it.addresses.start, bytes: it.addresses.end - it.addresses.start });
            tables.ring_mappings.extend(spans);
        }
        self.serve(stopped, area, tables, None)
    }

    /// With `rings` the request is to attach. After an error, the threads that are still parked see to themselves.
    fn serve(
        &self,
        stopped: &mut Stopped,
        area: &Area,
        mut tables: Tables,
        rings: Option<&File>,
    ) -> Result<()> {
        let (memory, banner, leader) = (&self.memory, area.banner, stopped.leader());
        let park =
            |thread| StoppedThread::park(thread, memory, banner.park.address, |it| it.rbx = banner.control);
        let mut parked: Vec<_> = stopped.threads.iter_mut().map(park).collect::<io::Result<_>>()?;
        tables.resume_words.extend(parked.iter().filter_map(Parking::resume_word));
        tables.write(area, memory, rings.is_some())?;
        memory.write(area.state_word(), &[state::ARMED])?;

        let thread = parked[leader].thread();
        let handed_over = rings.map_or(Ok(()), |rings| self.hand_over(rings, thread, area));
        thread.resume()?;
        ptrace::poll_until(|_| {
            thread.keep_running()?;
            Ok((memory.read::<u64>(area.state_word())? == state::IDLE).then_some(()))
        })?;
        thread.interrupt()?;
        if !banner.park.range().contains(&thread.wait()?.rip) {
            // We have been slow, and it has gone on by itself.
            parked.swap_remove(leader);
        }
        parked.into_iter().try_for_each(Parking::unpark)?;
        handed_over.context("it cannot be given the buffer file")?;
        outcome(area.status(memory)?)
    }

    /// Runs the thread up to where the shim expects the ring file's descriptor, or has given up, and sends that.
    fn hand_over(&self, rings: &File, thread: &Thread, area: &Area) -> io::Result<()> {
        loop {
            match thread.run_to_system_call()?.orig_rax as i64 {
                libc::SYS_recvmsg => break,
                libc::SYS_ppoll => return Ok(()),
                _ => {}
            }
        }
        let pid = Pid::from_raw(self.pid as i32).ok_or(io::ErrorKind::NotFound)?;
        let process = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        let number = area.status(&self.memory)?.socket as i32;
        let socket = rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())?;
        let (mut space, files) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [rings.as_fd()]);
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&files));
        rustix::net::sendmsg(socket, &[IoSlice::new(&[])], &mut message, SendFlags::DONTWAIT)?;
        Ok(())
    }
}

fn outcome(status: Status) -> Result<()> {
    let (is, error) =
        (|failure| status.failure == failure as u64, io::Error::from_raw_os_error(status.errno as i32));
    if status.failure == 0 {
        Ok(())
    } else if is(Failure::Loading) {
        Err(Busy::LOADING.into())
    } else if is(Failure::NoRingFile) {
        bail!("it could not take or map the buffer file: {error}")
    } else if is(Failure::CannotWatchLoader) && error.kind() == io::ErrorKind::InvalidInput {
        bail!(
            "its loader has no room for a jump where it tells debuggers of libraries; start it under `tracer-cli record`"
        )
    } else {
        Err(super::code_refusal(anyhow!(error)))
    }
}
