//! Uprobes that report from all threads of one process.
//!
//! A uprobe's own perf event reports from one thread. It cannot be inherited safely: the kernel would look up
//! its path, and check for `CAP_SYS_ADMIN`, in each `fork` and `pthread_create` of the program, and fail those.
//! A BPF program on a uprobe runs in every thread, so ours has one that only triggers a sample.
//!
//! All of it hangs on descriptors, so nothing outlives this process.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings as abi;
use rustix::thread::{CapabilitySet, capabilities};

use super::perf::{self, Event, Rings};

// From linux/bpf.h.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const PROG_TYPE_KPROBE: u32 = 2;
const TRACE_UPROBE_MULTI: u32 = 48;
const FUNC_PERF_EVENT_OUTPUT: i32 = 25;

const PMU: &str = "/sys/bus/event_source/devices/uprobe/type";

pub struct Uprobes {
    program: OwnedFd,
    /// The kind of perf event to make for each address, where one link cannot take them all.
    pmu: Option<u32>,
    _map: OwnedFd,
    _outputs: Vec<(i32, Event)>,
}

/// The probes are there while this is. Dropping it takes tens of milliseconds.
pub struct Link {
    _link: Option<OwnedFd>,
    _events: Vec<Event>,
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// `attributes` are the words of `union bpf_attr`, on a little-endian machine.
fn bpf(command: u32, attributes: &[u64]) -> io::Result<i32> {
    // SAFETY: these commands only read the attributes and what they point to, which the kernel checks.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn create(command: u32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: a new descriptor that nothing else owns.
    bpf(command, attributes).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// `bpf_perf_event_output(context, map, BPF_F_CURRENT_CPU, stack, 0); return 0;`
fn instructions(map: i32) -> [u64; 10] {
    let instruction =
        |code: u32, to: u32, from: u32, value: i32| pair(code | to << 8 | from << 12, value as u32);
    [
        instruction(0x7a, 10, 0, 0) | u64::from(-8i16 as u16) << 16, // *(r10 - 8) = 0
        instruction(0x18, 2, 1, map),                                // r2 = the map, in two instructions
        0,
        instruction(0xb4, 3, 0, -1), // w3 = BPF_F_CURRENT_CPU
        instruction(0xbf, 4, 10, 0), // r4 = r10
        instruction(0x07, 4, 0, -8), // r4 -= 8
        instruction(0xb7, 5, 0, 0),  // r5 = 0
        instruction(0x85, 0, 0, FUNC_PERF_EVENT_OUTPUT),
        instruction(0xb7, 0, 0, 0), // r0 = 0
        instruction(0x95, 0, 0, 0), // exit
    ]
}

/// Links for many addresses came with Linux 6.6, and have reported from all threads since 6.10.
pub fn has_links() -> bool {
    let release = crate::text::decode(rustix::system::uname().release().to_bytes());
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0u32));
    (numbers.next(), numbers.next()) >= (Some(6), Some(10))
}

fn is_administrator() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

impl Uprobes {
    /// Hits become samples of the registers in `mask`. The error says why there are no uprobes.
    pub fn new(rings: &Rings, mask: u64, with_links: bool) -> Result<Uprobes, String> {
        let pmu = std::fs::read_to_string(PMU).ok().and_then(|kind| kind.trim().parse().ok());
        let pmu = pmu.ok_or("uprobes need a kernel with CONFIG_UPROBE_EVENTS")?;
        if !is_administrator() {
            return Err("uprobes need CAP_SYS_ADMIN".into());
        }
        let load = || {
            let mut output = perf::sampling(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_BPF_OUTPUT, mask);
            output.set_exclude_kernel(0);
            let outputs = rings.open(output, -1)?;
            let entries = outputs.iter().map(|&(cpu, _)| cpu as u32 + 1).max().unwrap_or(1);
            let map = create(MAP_CREATE, &[pair(MAP_TYPE_PERF_EVENT_ARRAY, 4), pair(4, entries)])?;
            for (cpu, event) in &outputs {
                let descriptor = event.descriptor();
                bpf(MAP_UPDATE_ELEM, &[map.as_raw_fd() as u64, address(cpu), address(&descriptor), 0])?;
            }
            // The kernel keeps this helper for programs whose licence is compatible with the GPL, as MIT's is.
            let (code, licence) = (instructions(map.as_raw_fd()), c"Dual MIT/GPL");
            let mut attributes = [0; 9];
            attributes[..3].copy_from_slice(&[
                pair(PROG_TYPE_KPROBE, code.len() as u32),
                address(code.as_ptr()),
                address(licence.as_ptr()),
            ]);
            attributes[8] = pair(0, if with_links { TRACE_UPROBE_MULTI } else { 0 });
            let program = create(PROG_LOAD, &attributes)?;
            io::Result::Ok(Uprobes {
                program,
                pmu: (!with_links).then_some(pmu),
                _map: map,
                _outputs: outputs,
            })
        };
        load().map_err(|error| {
            format!("uprobes need BPF, and CAP_SYS_ADMIN outside any user namespace: {error}")
        })
    }

    /// Probes `file` at these offsets, wherever process `pid` has it mapped or will have.
    pub fn link(&self, pid: u32, file: &File, offsets: &[u64]) -> io::Result<Link> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let Some(pmu) = self.pmu else {
            let attributes = [
                pair(self.program.as_raw_fd() as u32, 0),
                pair(TRACE_UPROBE_MULTI, 0),
                address(path.as_ptr()),
                address(offsets.as_ptr()),
                0,
                0,
                pair(offsets.len() as u32, 0),
                pair(pid, 0),
            ];
            return Ok(Link { _link: Some(create(LINK_CREATE, &attributes)?), _events: Vec::new() });
        };
        let open = |&offset: &u64| {
            let mut attributes = perf::attributes(pmu, 0);
            (attributes.uprobe_path, attributes.probe_offset) = (address(path.as_ptr()), offset);
            let event = Event::open(attributes, pid as i32, -1)?;
            // SAFETY: the descriptors of an event and of a program.
            match unsafe {
                perf_event_open_sys::ioctls::SET_BPF(event.descriptor(), self.program.as_raw_fd() as u32)
            } {
                0 => Ok(event),
                _ => Err(io::Error::last_os_error()),
            }
        };
        Ok(Link { _link: None, _events: offsets.iter().map(open).collect::<io::Result<_>>()? })
    }
}

/// Drops links side by side, which takes hardly longer than dropping one.
pub fn remove(links: Vec<Link>) -> Vec<std::thread::JoinHandle<()>> {
    let spawn = |link: Link| std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(link)).ok();
    links.into_iter().filter_map(spawn).collect()
}
