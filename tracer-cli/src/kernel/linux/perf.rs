//! `perf_event_open`, and the rings that its events write to: one for each CPU.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use rustix::event::{PollFd, PollFlags, poll};

/// A ring with less room than this may have refused a record, other than a sample with a stack.
pub const LARGEST_RECORD: u64 = 4096 + 128;

/// An event, which is gone when this is dropped or the process ends.
pub struct Event {
    file: File,
    /// When the event is closed, the number of its records that found the ring full is added to this.
    pub lost: Arc<AtomicU64>,
}

impl Event {
    pub fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// What the kernel calls it in its records, and in those of the events that inherit from it.
    pub fn id(&self) -> u64 {
        let mut id = 0;
        // SAFETY: the descriptor is of a perf event that is open, and `id` has room for the answer.
        unsafe { perf_event_open_sys::ioctls::ID(self.descriptor(), &mut id) };
        id
    }

    /// `tid` 0 is the calling thread, and -1 any.
    pub fn open(mut attributes: perf_event_attr, tid: i32, cpu: i32) -> io::Result<Event> {
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: valid attributes, and any path that they point to is kept alive by the caller.
        let descriptor =
            unsafe { perf_event_open_sys::perf_event_open(&mut attributes, tid, cpu, -1, flags) };
        let error = io::Error::last_os_error();
        match descriptor {
            // SAFETY: a new descriptor that nothing else owns.
            0.. => Ok(Event { file: unsafe { File::from_raw_fd(descriptor) }, lost: Arc::default() }),
            // Linux counts an event's lost records since 6.0.
            _ if attributes.read_format != 0 && error.raw_os_error() == Some(libc::EINVAL) => {
                Event::open(perf_event_attr { read_format: 0, ..attributes }, tid, cpu)
            }
            _ => Err(error),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut words = [[0; 8]; 2];
        let _ = self.file.read(words.as_flattened_mut());
        self.lost.fetch_add(u64::from_ne_bytes(words[1]), Relaxed);
    }
}

/// What all our events have in common, which gives their records one layout and one clock.
pub fn attributes(kind: u32, config: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config: config.into(),
        sample_type: (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ID).into(),
        read_format: abi::PERF_FORMAT_LOST.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..perf_event_attr::default()
    };
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// Takes a sample of the registers in `mask` at each occurrence.
pub fn sampling(kind: u32, config: u32, mask: u64) -> perf_event_attr {
    let mut attributes = attributes(kind, config);
    attributes.sample_period = 1;
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
    attributes.sample_regs_user = mask;
    attributes
}

pub struct Ring {
    cpu: i32,
    mapping: MmapRaw,
    /// It counts nothing, and belongs to a thread of ours, so that it outlives the events that write here.
    owner: Event,
}

impl Ring {
    fn new(cpu: i32, bytes: usize) -> io::Result<Ring> {
        let mut attributes = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY);
        attributes.set_disabled(1);
        attributes.set_watermark(1);
        attributes.wakeup_watermark = bytes as u32 / 8;
        let owner = Event::open(attributes, 0, cpu)?;
        let page = rustix::param::page_size();
        let mapping = MmapOptions::new().len(page + bytes.max(page)).map_raw(&owner.file);
        let locked =
            "no memory can be locked for its buffers; raise kernel.perf_event_mlock_kb or `ulimit -l`";
        Ok(Ring { cpu, mapping: mapping.map_err(|_| io::Error::other(locked))?, owner })
    }

    /// Moves the records to `bytes`. Returns the least room that the ring had. Only one thread at a time may call it.
    pub fn drain(&self, bytes: &mut Vec<u8>) -> u64 {
        let page = self.mapping.as_mut_ptr().cast::<perf_event_mmap_page>();
        bytes.clear();
        // SAFETY: the kernel's description of the mapping is at its start. It does not touch the bytes from tail
        // to head: the acquire pairs with its barrier before it moves the head, and the release with its reading
        // of the tail.
        unsafe {
            let (data, size) = (self.mapping.as_ptr().add((*page).data_offset as usize), (*page).data_size);
            let [head, tail] =
                [&raw mut (*page).data_head, &raw mut (*page).data_tail].map(|it| AtomicU64::from_ptr(it));
            let (start, end) = (tail.load(Relaxed), head.load(Acquire));
            if start == end {
                return size;
            }
            let before_wrap = (end - start).min(size - start % size);
            bytes.extend_from_slice(std::slice::from_raw_parts(
                data.add((start % size) as usize),
                before_wrap as usize,
            ));
            bytes.extend_from_slice(std::slice::from_raw_parts(data, (end - start - before_wrap) as usize));
            tail.store(end, Release);
            // It may have filled up while it was being copied.
            size.saturating_sub(head.load(Acquire) - start)
        }
    }
}

pub struct Rings {
    pub each: Vec<Ring>,
    /// The size of each.
    pub bytes: usize,
    /// Records that the events which have been closed had no room for.
    pub lost: Arc<AtomicU64>,
}

fn online_cpus() -> Vec<i32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    let cpus: Vec<i32> = ranges.flatten().collect();
    // SAFETY: `sysconf` takes any name, and touches no memory of ours.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as i32;
    if cpus.is_empty() { (0..count).collect() } else { cpus }
}

impl Rings {
    /// Makes a ring of `bytes`, a power of two, for each CPU. They are smaller if the system does not lock that
    /// much memory.
    pub fn new(bytes: usize) -> io::Result<Rings> {
        const MIN_BYTES: usize = 32 << 10;
        let cpus = online_cpus();
        let mut bytes = bytes.min(((128 << 20) / cpus.len().next_power_of_two()).max(512 << 10));
        loop {
            match cpus.iter().map(|&cpu| Ring::new(cpu, bytes)).collect::<io::Result<_>>() {
                Err(error) if error.raw_os_error().is_none() && bytes > MIN_BYTES => bytes /= 2,
                each => return Ok(Rings { each: each?, bytes, lost: Arc::default() }),
            }
        }
    }

    /// Opens an event for each CPU, which writes to that CPU's ring. Returns them with their CPUs.
    pub fn open(&self, attributes: perf_event_attr, tid: i32) -> io::Result<Vec<(i32, Event)>> {
        let open = |ring: &Ring| {
            let mut event = Event::open(attributes, tid, ring.cpu)?;
            event.lost = self.lost.clone();
            // SAFETY: both descriptors are of perf events that are still open.
            match unsafe {
                perf_event_open_sys::ioctls::SET_OUTPUT(event.descriptor(), ring.owner.descriptor())
            } {
                0 => Ok((ring.cpu, event)),
                _ => Err(io::Error::last_os_error()),
            }
        };
        self.each.iter().map(open).collect()
    }

    /// Opens inherited events on all threads of a process. A thread that is born meanwhile may get them twice.
    pub fn open_in_threads(&self, attributes: perf_event_attr, pid: u32) -> io::Result<Vec<(i32, Event)>> {
        let (mut events, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
        // Only a thread whose parent had no events yet needs the next round.
        for round in 0..3 {
            for tid in crate::os::process::threads(pid).into_iter().filter(|&tid| seen.insert(tid)) {
                match self.open(attributes, tid as i32) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && round > 0 => {}
                    opened => events.extend(opened?),
                }
            }
        }
        Ok(events)
    }

    /// Sleeps until a ring is filling up, `alarm` can be read, or the time is over.
    pub fn wait(&self, alarm: &impl AsFd, time: Duration) {
        let descriptors = self.each.iter().map(|ring| ring.owner.file.as_fd()).chain([alarm.as_fd()]);
        let mut polled: Vec<_> = descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let _ = poll(&mut polled, time.try_into().ok().as_ref());
    }
}

/// Why the kernel would not open an event, and the cure. Anyone may open it while `perf_event_paranoid` is no more
/// than `max_level`.
pub fn refusal(error: &io::Error, max_level: i32) -> String {
    let level = crate::os::kernel_setting("perf_event_paranoid").parse().unwrap_or(max_level);
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) if level > max_level => paranoid_advice(level, max_level),
        Some(libc::EACCES) => "the process is another user's or not dumpable; run as root".into(),
        Some(libc::EPERM) => {
            "a seccomp filter or security module forbids perf_event_open; give a container CAP_PERFMON".into()
        }
        Some(libc::ENOSYS | libc::ENOENT) => {
            "the kernel lacks CONFIG_PERF_EVENTS, or this kind of event".into()
        }
        Some(libc::EINVAL) => "the kernel is too old; it takes Linux 5.13".into(),
        Some(libc::EMFILE) => "it takes a descriptor for each thread and CPU; raise `ulimit -Hn`".into(),
        Some(libc::ENOSPC) => "a debugger or another tracer has taken the hardware breakpoints".into(),
        _ => error.to_string(),
    }
}

/// Linux itself has no level above 2. Debian's and Ubuntu's kernels add one (3 and 4, their defaults) at which
/// `perf_event_open` refuses everyone without `CAP_SYS_ADMIN`, before it ever looks for `CAP_PERFMON`.
fn paranoid_advice(level: i32, max_level: i32) -> String {
    let privilege =
        if level > 2 { "run as root: above 2, it takes CAP_SYS_ADMIN" } else { "get CAP_PERFMON" };
    format!(
        "kernel.perf_event_paranoid is {level}; run `sysctl kernel.perf_event_paranoid={max_level}`, or {privilege}"
    )
}

#[cfg(test)]
#[test]
fn cap_perfmon_is_only_advised_where_it_helps() {
    assert!(paranoid_advice(2, 1).ends_with("paranoid=1`, or get CAP_PERFMON"));
    for level in [3, 4] {
        assert!(
            paranoid_advice(level, 2)
                .ends_with("paranoid=2`, or run as root: above 2, it takes CAP_SYS_ADMIN")
        );
    }
}
