//! Who wakes whom, from the kernel's `sched_waking` tracepoint.
//!
//! An event on a thread reports both the wakeups that it makes and those that it gets. Either sample names the thread
//! that was running, which is only the waker if no interrupt had come between.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::kernel_symbols::KernelSymbols;
use super::perf;

const FORMAT_FILE: &str = "events/sched/sched_waking/format";
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Bits of a tracepoint's `common_flags`.
const IN_HARD_INTERRUPT: u8 = 0x08;
const IN_SOFT_INTERRUPT: u8 = 0x10;
const IN_NMI: u8 = 0x40;

pub type LazySymbols = std::cell::LazyCell<Option<KernelSymbols>>;

/// The tracepoint's id, and where its data has two fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tracepoint {
    id: u32,
    flags_at: usize,
    woken_at: usize,
}

pub struct Wakeup {
    pub woken: u32,
    /// The kernel's stack, innermost first, if it was serving a soft interrupt.
    soft_interrupt: Option<Vec<u64>>,
}

/// A tracefs that is mounted nowhere, and is gone once it is closed.
fn private_tracefs() -> Option<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&context).ok()?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty()).ok()
}

impl Tracepoint {
    /// `None` without the right to read tracefs, and in a PID namespace, whose ids the tracepoint does not use.
    pub fn find() -> Option<Tracepoint> {
        std::fs::metadata("/proc/self/ns/pid").ok().filter(|it| it.ino() == FIRST_PID_NAMESPACE)?;
        let read = |root: &str| std::fs::read_to_string(format!("{root}/{FORMAT_FILE}")).ok();
        let mounted = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].into_iter().find_map(read);
        let format = mounted.or_else(|| {
            let root = private_tracefs()?;
            read(&format!("/proc/self/fd/{}", root.as_raw_fd()))
        });
        Tracepoint::parse(&format?)
    }

    pub fn parse(format: &str) -> Option<Tracepoint> {
        let offset = |field: &str| {
            format.split_once(&format!(" {field};\toffset:"))?.1.split(';').next()?.parse().ok()
        };
        let id = format.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok())?;
        Some(Tracepoint { id, flags_at: offset("common_flags")?, woken_at: offset("pid")? })
    }

    pub fn attributes(self) -> perf_event_attr {
        let mut attributes = perf::attributes(abi::PERF_TYPE_TRACEPOINT, self.id);
        attributes.sample_period = 1;
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_RAW);
        attributes.set_exclude_kernel(0);
        attributes.set_exclude_callchain_user(1);
        attributes
    }

    /// `None` for a wakeup that an interrupt has made, as a timer's or a disk's.
    pub fn read(self, data: &[u8], kernel_stack: Vec<u64>) -> Option<Wakeup> {
        let flags = data.get(self.flags_at).filter(|&flags| flags & (IN_HARD_INTERRUPT | IN_NMI) == 0)?;
        let woken = u32::from_ne_bytes(*data.get(self.woken_at..)?.first_chunk()?);
        Some(Wakeup { woken, soft_interrupt: (flags & IN_SOFT_INTERRUPT != 0).then_some(kernel_stack) })
    }
}

impl Wakeup {
    /// A packet for the same machine is delivered by a soft interrupt that its sender runs as it finishes sending. Any
    /// other soft interrupt has only borrowed the thread.
    pub fn is_by_running_thread(&self, symbols: &mut LazySymbols) -> bool {
        let Some(stack) = &self.soft_interrupt else { return true };
        let Some(symbols) = &mut **symbols else { return false };
        let names: Vec<_> = stack.iter().filter_map(|&address| symbols.caller(address)).collect();
        let has = |part: &str| names.iter().any(|name| name.contains(part));
        has("process_backlog") && has("local_bh_enable") && has("sendmsg") && !has("irq_exit")
    }
}

#[cfg(test)]
#[test]
fn only_a_wakeup_outside_interrupts_is_the_running_threads() {
    let format = "ID: 358\n\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\n\tfield:int common_pid;\toffset:4;\n\tfield:pid_t pid;\toffset:8;";
    let tracepoint = Tracepoint::parse(format).unwrap();
    assert_eq!(tracepoint, Tracepoint { id: 358, flags_at: 2, woken_at: 8 });
    let read = |flags| tracepoint.read(&[[0, 0, flags, 0], [0; 4], 7u32.to_ne_bytes()].concat(), Vec::new());
    let verdicts = [1, IN_SOFT_INTERRUPT, IN_HARD_INTERRUPT].map(|flags| {
        read(flags).map(|it| (it.woken, it.is_by_running_thread(&mut LazySymbols::new(|| None))))
    });
    assert_eq!(verdicts, [Some((7, true)), Some((7, false)), None]);
}
