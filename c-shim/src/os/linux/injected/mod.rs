//! The shim in a process that `attach` has put it into. The loader does not know of it there, and runs no constructor.
//!
//! A request is served on a thread that was stopped anywhere, perhaps inside `malloc`, while the others stay stopped. So
//! nothing here takes a lock or calls what may. The command line has seen to it that no thread is inside the loader,
//! this library or a stub.

mod redirect;
mod threads;

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use tracer_rt::injection::{Control, Failure, Request, Span, Status};
use tracer_rt::plan::Plain;
use tracer_rt::region::{Region, gate::PAUSED};

pub use threads::{RUN_KEY, claim_thread};

use super::elf::Module;
use super::sys::{self, Errno};
use super::{System, link_map, patching};
use crate::{gate, process, run, suspended};

/// Null unless the shim was injected.
static CONTROL: AtomicPtr<Control> = AtomicPtr::new(null_mut());
static IS_ALL_STOPPED: AtomicBool = AtomicBool::new(false);

type Outcome = Result<(), (Failure, Errno)>;

pub fn is_injected() -> bool {
    !CONTROL.load(Relaxed).is_null()
}

/// Whether a request is being served, so that no other thread runs.
pub fn is_all_stopped() -> bool {
    IS_ALL_STOPPED.load(Relaxed)
}

/// Whether the `attach` of this run has died, or has had to let go without putting the code back.
pub fn is_abandoned(region: &Region) -> bool {
    is_injected() && region.header().gate.load(Relaxed) & PAUSED != 0
}

/// The shim itself, if it was injected.
pub fn own_module() -> Option<Module> {
    let control = core::ptr::NonNull::new(CONTROL.load(Relaxed))?.as_ptr();
    // SAFETY: the area is never unmapped, and every request has the same address of the shim's file.
    unsafe {
        let image = (*control).request.image as usize;
        Some(Module::from_header(image, image))
    }
}

fn update_status(change: impl FnOnce(&mut Status)) {
    // SAFETY: this is only called once the shim is injected, and then while all is stopped or under the loader's lock.
    unsafe {
        let place = &raw mut (*CONTROL.load(Relaxed)).status;
        let mut status = place.read_volatile();
        change(&mut status);
        place.write_volatile(status);
    }
}

/// # Safety
/// It is one of a request's tables, with items of that type.
unsafe fn table<'a, T: Plain>(span: Span) -> &'a [T] {
    // SAFETY: the caller's promise. The command line changes no table while a request is being served.
    unsafe { core::slice::from_raw_parts(span.address as *const T, span.bytes as usize / size_of::<T>()) }
}

/// # Safety
/// `control` is that of this shim's area, and has an armed request.
pub unsafe extern "C" fn serve(control: *mut Control) {
    // SAFETY: the caller's promise.
    let request = unsafe { (*control).request };
    CONTROL.store(control, Relaxed);
    IS_ALL_STOPPED.store(true, Relaxed);
    let outcome = if !link_map::is_consistent() {
        Err((Failure::Loading, Errno(0)))
    } else if request.attaches != 0 {
        start_afresh(control, &request);
        update_status(|status| status.is_attached = 1);
        // The command line stops this thread at each system call until it has sent the file, so that comes first.
        let ring_file = receive_ring_file();
        find_functions();
        attach(&request, ring_file)
    } else {
        let_go(&request).inspect(|()| {
            start_afresh(control, &request);
            find_functions();
        })
    };
    update_status(|status| {
        (status.failure, status.errno) =
            outcome.err().map_or((0, 0), |(failure, errno)| (failure as u64, errno.number() as u64));
    });
    IS_ALL_STOPPED.store(false, Relaxed);
}

/// Gives every static its first value, and leaves the shim idle.
#[inline(never)]
fn start_afresh(control: *mut Control, request: &Request) {
    // SAFETY: these are the shim's own statics, and no other thread runs. The copy is as long as the first.
    unsafe {
        let (data, first_data) = (request.data.address as *mut u8, request.first_data as *const u8);
        data.copy_from_nonoverlapping(first_data, request.data.bytes as usize);
        sys::replace_with_zeroes(request.zeroed_data.address as usize, request.zeroed_data.bytes as usize);
    }
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
    CONTROL.store(control, Relaxed);
    IS_ALL_STOPPED.store(true, Relaxed);
    process::stay_idle();
    update_status(|status| *status = Status::default());
}

/// A wrapper must work even while the shim is idle: the program may have kept its address, or a context that resumes in it.
fn find_functions() {
    super::find_functions();
    patching::find_unwinders();
}

fn attach(request: &Request, ring_file: sys::Result<sys::File>) -> Outcome {
    let anchor = super::read_clocks();
    let map = |file: sys::File| super::map_region(&file, file.status()?.size, run::read_preface(&file)?);
    let region = ring_file.and_then(map).map_err(|errno| (Failure::NoRingFile, errno))?;
    update_status(|status| status.header = core::ptr::from_ref(region.header()).addr() as u64);
    threads::begin_run(region.preface().run_id);
    let _blocked = super::block_signals();
    redirect::watch_loader()?;
    let region = process::join(region, anchor, || false);
    patching::patch_at_rest();
    publish_plans();
    // SAFETY: the command line has found each of these words on a stack, which is stopped.
    for &word in unsafe { table::<u64>(request.resume_words) } {
        // SAFETY: likewise. A stub goes on as the instruction would have that it has a copy of.
        unsafe {
            let word = word as *mut usize;
            word.write_unaligned(patching::new_address_of(word.read_unaligned()));
        }
    }
    redirect::wrap_functions();
    threads::list_open_calls(region, request);
    gate::follow(region.header());
    Ok(())
}

/// The process need not be able to reach the ring file by any path, so it gets a descriptor.
fn receive_ring_file() -> sys::Result<sys::File> {
    let [ours, tracers] = sys::socket_pair()?;
    update_status(|status| status.socket = tracers.number() as u64);
    ours.receive_file()
}

fn let_go(request: &Request) -> Outcome {
    gate::close_for_good();
    claim_thread();
    let _blocked = super::block_signals();
    if let Some(region) = process::region() {
        process::now(region);
        process::note_alive(region);
        threads::end_watches(region, request);
    }
    let removed = patching::remove_all();
    publish_plans();
    removed.and_then(|()| redirect::undo()).map_err(|errno| (Failure::CannotRestore, errno))?;
    process::UNFORKED.blocks.unmap_all();
    suspended::unmap_all();
    // SAFETY: a table of the request. With the statics gone, nothing leads to these mappings.
    for mapping in unsafe { table::<Span>(request.ring_mappings) } {
        sys::free(mapping.address as *mut u8, mapping.bytes as usize);
    }
    Ok(())
}

/// The command line needs to know the stubs, so as to wait until no thread is in one.
fn publish_plans() {
    let (control, mut count) = (CONTROL.load(Relaxed), 0);
    for address in patching::plan_addresses() {
        // SAFETY: as in `update_status`. The table of modules has no more entries than this list.
        unsafe { (&raw mut (*control).plans[count]).write_volatile(address as u64) };
        count += 1;
    }
    update_status(|status| status.plan_count = count as u64);
}

/// The loader calls it under its lock, before and after each change. New modules have run no code yet.
pub extern "C" fn modules_changed(_: u64, _: u64, _: u64, _: u64, _: u64) {
    let Some(region) = process::region().filter(|_| link_map::is_consistent()) else { return };
    claim_thread();
    let _blocked = super::block_signals();
    super::real::find_all();
    patching::forget_unloaded_modules();
    region.header().expire_lease(&System);
    if !is_abandoned(region) {
        super::scan_modules();
        patching::patch_at_rest();
        super::probing::after_patching();
        redirect::wrap_functions();
    }
    publish_plans();
}
