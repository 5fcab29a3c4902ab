//! What the threads of one process share: the region and the loaded modules.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tracer_rt::clock::Reading;
use tracer_rt::layouts::OwnLayout;
use tracer_rt::liveness::UNKNOWN_NAMESPACE;
use tracer_rt::muting::Unloading;
use tracer_rt::pool::{Owner, Ring};
use tracer_rt::recycling::FIRST_ID;
use tracer_rt::region::Region;
use tracer_rt::settings::CLOCK_VARIABLE;

use crate::text::Printable;
use crate::thread_memory::Blocks;
use crate::{cpu, gate, os, run};

/// A page that the kernel zeroes in a fork child, however the fork was made.
#[repr(C)]
pub struct Unforked {
    /// Hooks add this to the clock's high half before they compare it with their thread's. Changing it
    /// sends every thread through its slow path.
    pub salt: AtomicU32,
    /// Tells this process's writers from those that it inherited. 0 until it has noticed that it is new.
    generation: AtomicU32,
    pid: AtomicU32,
    /// As [`Ring::foreign`] has it.
    pid_namespace: AtomicU32,
    pub blocks: Blocks,
    _alignment: cpu::PageAligned,
}

pub static UNFORKED: Unforked = Unforked {
    salt: AtomicU32::new(0),
    generation: AtomicU32::new(0),
    pid: AtomicU32::new(0),
    pid_namespace: AtomicU32::new(0),
    blocks: Blocks::new(),
    _alignment: cpu::PageAligned,
};

struct OnceRegion(UnsafeCell<Option<Region>>);
// SAFETY: written once by the thread that wins `STATE`, and read only after it has released `STARTED`. An injected
// shim writes it while no other thread runs.
unsafe impl Sync for OnceRegion {}

static REGION: OnceRegion = OnceRegion(UnsafeCell::new(None));
static STATE: AtomicU32 = AtomicU32::new(0);
const STARTING: u32 = 1;
const STARTED: u32 = 2;

static CHANGES: AtomicU32 = AtomicU32::new(0);
static LAYOUT: AtomicU32 = AtomicU32::new(0);
static OWN_LAYOUT: OwnLayout = OwnLayout::empty();
static HAS_HOOKS: AtomicBool = AtomicBool::new(false);
/// The first reading of the clocks, as ticks and nanoseconds.
static ANCHOR: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

#[inline(always)]
pub fn region() -> Option<&'static Region> {
    // SAFETY: see `OnceRegion`. The acquire pairs with the release in `start`.
    (STATE.load(Acquire) == STARTED).then(|| unsafe { &*REGION.0.get() }.as_ref()).flatten()
}

/// For a process that has joined a run: whether its statics still look as it left them.
#[inline(always)]
pub fn is_intact() -> bool {
    // A generation is a count of changes. The acquire pairs with the release in `generation`.
    region().is_some() && UNFORKED.generation.load(Acquire) <= CHANGES.load(Relaxed)
}

/// Joins or starts a run, once. Hooks and wrappers can be reached before any constructor, so each may call it.
#[inline(always)]
pub fn ensure_started() {
    if STATE.load(Acquire) == 0 {
        start();
    }
    #[cfg(target_os = "linux")]
    os::injected::claim_thread();
}

/// Keeps hooks and wrappers from starting a run, and closes the gate until one is joined.
pub fn stay_idle() {
    STATE.store(STARTED, Release);
    gate::close_for_good();
}

#[cold]
fn start() {
    if STATE.compare_exchange(0, STARTING, Acquire, Relaxed).is_err() {
        return;
    }
    let _blocked = os::block_signals();
    os::prepare();
    let anchor = os::read_clocks();
    let Some(region) = run::join_or_start_run() else { return stay_idle() };
    let region = join(region, anchor, system_clock_is_asked_for);
    #[cfg(target_os = "linux")]
    {
        os::locks::begin_program(region);
        os::patching::patch_at_start();
        os::probing::after_patching();
    }
    gate::follow(region.header());
}

/// Becomes one of the run's programs. `anchor` is a reading of the clocks from before.
pub fn join(region: Region, anchor: Reading, wants_system_clock: fn() -> bool) -> &'static Region {
    // SAFETY: see `OnceRegion`.
    let region = unsafe { &*(*REGION.0.get()).insert(region) };
    STATE.store(STARTED, Release);

    let header = region.header();
    let choice =
        || 1 + if !wants_system_clock() && os::counter_is_trusted() { 0 } else { gate::SYSTEM_CLOCK };
    let _ = header.clock_choice.fetch_update(Relaxed, Relaxed, |chosen| (chosen == 0).then(choice));
    if region.uses_system_clock() {
        header.gate.fetch_or(gate::SYSTEM_CLOCK, Relaxed);
    }
    ANCHOR[0].store(anchor.ticks, Relaxed);
    ANCHOR[1].store(anchor.ns, Relaxed);
    header.programs.fetch_add(1, Relaxed);
    generation(region);
    // Rings with our id belong to the program that this one replaced.
    rings_of(region, pid()).for_each(|(ring, owner)| _ = ring.end(owner));
    os::watch_process();
    os::scan_modules();
    region
}

fn system_clock_is_asked_for() -> bool {
    let Some(clock) = os::environment::get(CLOCK_VARIABLE) else { return false };
    if clock != b"monotonic" {
        let clock = Printable(clock);
        os::complain(format_args!("ignoring {CLOCK_VARIABLE}={clock}: its only value is monotonic"));
    }
    clock == b"monotonic"
}

/// The live rings of a process in our PID namespace.
pub fn rings_of(region: &Region, pid: u32) -> impl Iterator<Item = (&Ring, Owner)> {
    region.pool().rings_in_use().iter().filter_map(move |ring| {
        let (owner, ended) = ring.owner()?;
        (owner.pid == pid && !ended && ring.shares_ids_with(&os::System)).then_some((ring, owner))
    })
}

/// Notes that all threads of the calling process have lived until now, so that calls they are in count so far.
pub fn note_alive(region: &Region) {
    let now = os::monotonic_ns();
    // A seccomp filter that the program has installed by now need not allow asking for its id.
    let pid = if UNFORKED.generation.load(Acquire) != 0 { pid() } else { os::current_thread().pid };
    rings_of(region, pid).for_each(|(ring, _)| ring.alive_at.store(now, Relaxed));
}

/// This process's generation. In a fork child, the first call sets it up as a process of its own.
pub fn generation(region: &Region) -> u32 {
    if UNFORKED.generation.load(Acquire) == 0 {
        UNFORKED.pid.store(os::current_thread().pid, Relaxed);
        let namespace = match os::pid_namespace() {
            inode if inode == region.preface().pid_namespace => 0,
            // The inode is 0 where there is no `/proc` to ask, as in a chroot.
            inode => (inode as u32).max(UNKNOWN_NAMESPACE),
        };
        UNFORKED.pid_namespace.store(namespace, Relaxed);
        if namespace == 0 && region.header().muting.is_planned() {
            region.header().unloaders.forget_earlier_process(pid());
        }
        if UNFORKED.generation.compare_exchange(0, interrupt_all_threads(), Release, Relaxed).is_ok() {
            os::begin_process(region);
        }
    }
    UNFORKED.generation.load(Acquire)
}

#[inline(always)]
pub fn is_current(generation: u32) -> bool {
    UNFORKED.generation.load(Relaxed) == generation
}

/// Does what the kernel does to [`UNFORKED`], for kernels that cannot.
pub fn forget_parent() {
    UNFORKED.salt.store(0, Relaxed);
    UNFORKED.generation.store(0, Relaxed);
    UNFORKED.blocks.forget();
}

/// Returns a number that neither this process nor its ancestors have had.
fn interrupt_all_threads() -> u32 {
    let change = CHANGES.fetch_add(1, Relaxed) + 1;
    // Salts are far apart, so that no passage of time makes up for a change.
    UNFORKED.salt.store(change.wrapping_mul(0x9e37_79b1), SeqCst);
    change
}

pub fn pid() -> u32 {
    UNFORKED.pid.load(Relaxed)
}

pub fn pid_namespace() -> u32 {
    UNFORKED.pid_namespace.load(Relaxed)
}

/// Whether this process is in another PID namespace than the run's, or cannot tell.
pub fn is_foreign() -> bool {
    pid_namespace() != 0
}

/// Keeps the collector from patching this process until the result is ended.
pub fn begin_unloading() -> Option<Unloading<'static>> {
    let region = region().filter(|region| region.header().muting.is_planned())?;
    generation(region);
    region.header().begin_unloading(&os::System, os::current_thread())
}

/// Read the salt first: then a layout that is too old comes with a salt that is too old.
pub fn layout() -> u32 {
    let layout = LAYOUT.load(SeqCst);
    // The log may have recycled it while no chunk of this process referred to it.
    if layout >= FIRST_ID
        && let Some(region) = region()
    {
        OWN_LAYOUT.restore(region.log());
    }
    layout
}

pub fn set_layout(layout: u32) {
    if layout >= FIRST_ID
        && let Some(region) = region()
    {
        OWN_LAYOUT.copy_from(region.log(), layout);
    }
    if LAYOUT.swap(layout, SeqCst) != layout {
        interrupt_all_threads();
    }
}

/// Whether any code here calls the hooks. Other processes write nothing.
#[inline(always)]
pub fn has_hooks() -> bool {
    HAS_HOOKS.load(Relaxed)
}

/// Returns whether this is news.
pub fn found_hooks(region: &Region) -> bool {
    let news = !HAS_HOOKS.swap(true, Relaxed);
    region.header().programs_with_hooks.fetch_add(u32::from(news), Relaxed);
    news
}

/// Reads the event clock and the monotonic one, and improves the run's rate with them.
pub fn now(region: &Region) -> Reading {
    if region.uses_system_clock() {
        let ns = os::monotonic_ns();
        return Reading { ticks: ns, ns };
    }
    let now = os::read_clocks();
    region
        .header()
        .calibration
        .offer(Reading { ticks: ANCHOR[0].load(Relaxed), ns: ANCHOR[1].load(Relaxed) }, now);
    now
}
