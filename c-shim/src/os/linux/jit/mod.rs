//! Generated code in this process: its names and its stack maps, and the ways in which we learn of them.
//!
//! One lock guards it all. No hook takes it, but for the first in a fork child.

mod api;
mod files;
mod gdb;
mod lock;
mod memory;
mod names;
mod native_maps;
mod publish;
mod stack_map_api;
mod stack_maps;

use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::mark::Mark;
use tracer_rt::region::Region;
use tracer_rt::settings::JIT_VARIABLE;

pub use files::in_files;
pub use gdb::watch_modules;
pub use lock::{after_fork, before_fork};

use super::elf::find_module;
use super::{backtrace, environment, real};
use crate::text::Path;
use crate::{hooks, process};
use lock::Patience;
use names::Names;
use publish::Publisher;
use stack_maps::StackMaps;

/// When the program began, by the wall clock, if `TRACER_JIT` is on; else 0.
static LISTENING_SINCE: AtomicU64 = AtomicU64::new(0);

pub struct State {
    names: Names,
    maps: StackMaps,
    /// That of the process under whose id the journal has our entries.
    generation: u32,
}

pub struct Function<'a> {
    pub addresses: Range<u64>,
    pub name: &'a [u8],
    /// Whether the trace has been told of it.
    is_published: bool,
}

pub fn prepare() {
    if environment::is_on(JIT_VARIABLE) && !super::is_spare_copy() {
        LISTENING_SINCE.store(super::wall_ns(), Relaxed);
    }
}

fn listening_since() -> Option<u64> {
    Some(LISTENING_SINCE.load(Relaxed)).filter(|&time| time != 0)
}

/// Once the C library is ready.
pub fn begin_program() {
    if find_module(|module| module.imports(c"tracer_shim_print_stack").then_some(())).is_some() {
        backtrace::load_unwinder();
    }
    if listening_since().is_some() {
        watch_modules();
        process::region().map(files::log_folders);
    }
}

/// Whether the program has linked this library for the sake of `tracer_stackmap.h`, and shows no wish for a trace.
pub fn is_only_for_stack_maps() -> bool {
    let is_preloaded = |list: &[u8]| list.windows(9).any(|part| part == b"libtracer");
    let imports = |prefix: &[u8]| find_module(|module| module.imports_prefix(prefix).then_some(())).is_some();
    !environment::get("LD_PRELOAD").is_some_and(is_preloaded)
        && imports(b"tracer_stackmap_")
        && !imports(tracer_rt::settings::ENTRY_HOOK.as_bytes())
}

/// For a new process or program. What an earlier one with its id has left is over, and what it inherits is its own.
pub fn begin_process(region: &Region) {
    if lock::is_unused() {
        Publisher::of(Some(region)).end_earlier_process();
    } else {
        change(Patience::Bounded, |_, _| ());
    }
}

/// Runs `action` under the lock, with everything in the journal that is ready for it.
fn change<T>(patience: Patience, action: impl FnOnce(&mut State, &Publisher) -> T) -> Option<T> {
    process::ensure_started();
    let generation = process::region().map_or(0, process::generation);
    let (mut state, publisher) = (lock::acquire(patience)?, Publisher::of(process::region()));
    if core::mem::replace(&mut state.generation, generation) != generation {
        publisher.end_earlier_process();
        state.names.publish_again(&publisher);
        state.maps.forget_tickets();
    }
    state.maps.settle(&publisher);
    Some(action(&mut state, &publisher))
}

/// Gives the trace the stack maps that have been relocated since they were registered.
pub fn settle() {
    if !lock::is_unused() {
        change(Patience::Bounded, |_, _| ());
    }
}

/// For what the program asks for, which is never inside a hook.
fn change_for_program(action: impl FnOnce(&mut State, &Publisher)) {
    let waited = change(Patience::Endless, |state, publisher| {
        action(state, publisher);
        publisher.waited_ns()
    });
    waited.filter(|&ns| ns > 0).inspect(|&ns| hooks::mark(Mark::Waited(ns)));
}

fn register(addresses: Range<u64>, name: &[u8]) {
    change_for_program(|state, publisher| state.names.add(addresses, name, publisher));
}

/// # Safety
/// The section must stay readable until it is unregistered.
unsafe fn register_stack_maps(section: Range<u64>) {
    // SAFETY: the caller's promise.
    change_for_program(|state, publisher| unsafe { state.maps.add_generated(section, publisher) });
}

fn unregister(addresses: Range<u64>) {
    change_for_program(|state, publisher| {
        state.names.remove(&addresses, publisher);
        state.maps.remove_generated(&addresses, publisher);
    });
}

/// `show` runs under the lock.
pub fn registered<T>(address: u64, show: impl FnOnce(Function) -> T) -> Option<T> {
    (!lock::is_unused()).then(|| lock::acquire(Patience::Bounded)?.names.at(address).map(show)).flatten()
}

#[inline(never)]
pub fn look_up<T>(address: u64, show: impl Fn(Function) -> T) -> Option<T> {
    registered(address, &show).or_else(|| in_files(address, &mut Path::new(), |_, function| show(function)))
}

/// Makes sure that the trace has a name for each generated function of a crash. Returns the moment, in ticks.
pub fn note_crash(addresses: impl Iterator<Item = u64>) -> u64 {
    settle();
    let publisher = Publisher::of(process::region());
    let now = publisher.now();
    let is_in_module =
        |address| process::region().and_then(|it| super::modules::locate(it, address)).is_some();
    for address in addresses.filter(|&address| !is_in_module(address)) {
        look_up(address, |function| (!function.is_published).then(|| publisher.name_at(now, &function)));
    }
    now
}

pub fn hint() -> &'static str {
    if listening_since().is_some() {
        "the JIT engine has not named some frames; add tracer_llvm.h or tracer_jit_register to the program"
    } else {
        "some frames are in generated code; TRACER_JIT=1 (record --jit) or tracer_llvm.h would name them"
    }
}

/// An engine calls this once it has relocated its code.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_frame(tables: *const c_void) {
    // A program that links this library may have been linked without libgcc, since we have this function.
    if !real::REGISTER_FRAME.exists() {
        backtrace::load_unwinder();
    }
    // SAFETY: the same type, and the program's own argument.
    unsafe { real::REGISTER_FRAME.function::<unsafe extern "C" fn(_)>()(tables) };
    backtrace::sort_new_tables();
    settle();
}
