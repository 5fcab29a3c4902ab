//! Keeps the log's list of this process's modules up to date.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use tracer_rt::entries::{File, Mapping};
use tracer_rt::log::{self, Kind};
use tracer_rt::region::Region;

use super::elf::{Module, find_module};
use super::{System, c_library, crash, real, sys, untraced};
use crate::text::Path;
use crate::{cpu, jumps, process};

const RTLD_DEEPBIND: usize = 8;
const LM_ID_BASE: usize = 0;

/// The loader's count of loads and unloads at the last scan that was logged.
static LOGGED_CHANGES: AtomicU64 = AtomicU64::new(u64::MAX);
/// A `dlopen` has begun, and no module has announced itself since.
static LOADING: AtomicBool = AtomicBool::new(false);
/// A `dlmopen` has begun, and the next hook is to look for what it has loaded.
static AWAITS_NAMESPACE: AtomicBool = AtomicBool::new(false);

/// Nearly every module calls this before its constructors, while the loader still holds its lock.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    process::ensure_started();
    super::jit::watch_modules();
    scan_modules();
    super::locks::wrap_new_modules();
    super::patching::patch_after_load();
    super::probing::after_patching();
    super::lttng::update_modules();
}

/// With glibc, a wrapper that returned here would change whose RUNPATH and `$ORIGIN` apply. musl does not ask
/// who called, and its modules do not announce themselves.
extern "C" fn before_dlopen(_: usize, flags: usize, _: u64, caller: usize) -> usize {
    unsafe extern "C" fn open_and_scan(path: usize, flags: c_int) -> usize {
        // SAFETY: the same type, and the program's own arguments.
        let handle = unsafe { real::DLOPEN.function::<unsafe extern "C" fn(_, _) -> usize>()(path, flags) };
        super::jit::watch_modules();
        scan_modules();
        super::locks::wrap_new_modules();
        handle
    }
    let real = real::DLOPEN.for_caller(caller);
    untraced::expect_modules(flags & RTLD_DEEPBIND != 0);
    LOADING.store(true, Relaxed);
    cpu::local().watch(jumps::WATCHED_ENTRIES);
    if c_library::is_glibc() { real } else { open_and_scan as *const () as usize }
}
cpu::linux::jump_wrapper!(dlopen, before_dlopen);

/// Modules in another namespace do not find our `__gmon_start__`, so they are looked for after the call. That has to
/// wait for the next hook, `dlclose` or exit if the loader needs to know who called, to search for the file.
extern "C" fn before_dlmopen(namespace: usize, path: usize, _: u64, caller: usize) -> usize {
    unsafe extern "C" fn open_and_scan(namespace: usize, path: usize, flags: c_int) -> usize {
        // SAFETY: the same type, and the program's own arguments.
        let handle = unsafe {
            real::DLMOPEN.function::<unsafe extern "C" fn(_, _, _) -> usize>()(namespace, path, flags)
        };
        scan_modules();
        handle
    }
    let real = real::DLMOPEN.for_caller(caller);
    if namespace == LM_ID_BASE || path == 0 {
        return real;
    }
    untraced::expect_namespace();
    // SAFETY: the real function is about to read the same string.
    let path = unsafe { CStr::from_ptr(path as *const _) }.to_bytes();
    if path.contains(&b'/') && !path.contains(&b'$') {
        return open_and_scan as *const () as usize;
    }
    AWAITS_NAMESPACE.store(true, Relaxed);
    cpu::local().watch(jumps::WATCHED_ENTRIES);
    real
}
cpu::linux::jump_wrapper!(dlmopen, before_dlmopen);

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    untraced::check_unannounced();
    let unloading = process::begin_unloading();
    // SAFETY: the same type, and the program's own argument.
    let result = unsafe { real::DLCLOSE.function::<unsafe extern "C" fn(_) -> c_int>()(handle) };
    if let Some(unloading) = unloading {
        unloading.end(super::current_thread());
    }
    super::patching::forget_unloaded_modules();
    scan_modules();
    super::lttng::update_modules();
    result
}

/// For the calls just after a `dlopen`: a module that was linked without start files does not announce itself.
pub fn check_module(function: u64) {
    // A stub can be anywhere in the C library, and its hook has not saved all that a call of the loader may change.
    if super::patching::is_patched(function) {
        return;
    }
    if AWAITS_NAMESPACE.load(Relaxed) && AWAITS_NAMESPACE.swap(false, Relaxed) {
        scan_modules();
    }
    let Some(region) = process::region().filter(|_| LOADING.load(Relaxed)) else { return };
    if locate(region, function).is_none() {
        scan_modules();
    }
}

/// The file that holds `address`, and its bias. This only reads the log.
pub fn locate(region: &Region, address: u64) -> Option<(log::Entry<'_>, u64)> {
    Mapping::of_layout(region.log(), process::layout()).find_map(|mapping| {
        let entry = region.log().get(Kind::File, mapping.file)?;
        let file = File::decode(&entry);
        (file.start..file.end).contains(&address.wrapping_sub(mapping.bias)).then_some((entry, mapping.bias))
    })
}

/// Logs the modules if they have changed. A process with no hooks has no use for that, and logs nothing.
pub fn scan_modules() {
    let Some(region) = process::region() else { return };
    let _blocked = super::block_signals();
    // The loader's lock is recursive, so the outer iteration keeps other scans out until this one is done.
    find_module(|first| {
        super::probing::after_load(region, first.loads);
        // No module's hooks are bound to a shim that was injected, and the recorder says so.
        if !super::injected::is_injected() && untraced::check_modules(region, first) {
            process::found_hooks(region);
        }
        let changes = first.loads + first.unloads;
        if (process::has_hooks() || crash::is_installed()) && LOGGED_CHANGES.swap(changes, Relaxed) != changes
        {
            LOADING.store(false, Relaxed);
            process::generation(region);
            process::set_layout(log_layout(region));
            // musl holds no lock, so this may have replaced the layout of a scan that began later.
            if LOGGED_CHANGES.load(SeqCst) != changes {
                LOGGED_CHANGES.store(u64::MAX, SeqCst);
                scan_modules();
            }
        }
        Some(())
    });
}

/// If the log is full, the layout is the modules that did fit.
fn log_layout(region: &Region) -> u32 {
    let mut layout = 0;
    find_module(|module| {
        let (bias, name_hash) = (module.bias as u64, log::hash(module.name().iter().copied()));
        let same = |mapping: &Mapping| (mapping.bias, mapping.name_hash) == (bias, name_hash);
        let known =
            Mapping::of_layout(region.log(), process::layout()).find(same).map(|mapping| mapping.file);
        let logged = known.or_else(|| log_file(region, module)).and_then(|file| {
            let mapping = Mapping { previous: layout, file, bias, name_hash };
            region.intern(&System, Kind::Mapping, &[mapping.encode().as_flattened()])
        });
        layout = logged.unwrap_or(layout);
        None::<()>
    });
    layout
}

#[inline(never)]
pub fn log_file(region: &Region, module: &Module) -> Option<u32> {
    let (mut path, mut has_link) = (Path::new(), false);
    match module.name() {
        [] | b"/proc/self/exe" => {
            has_link = path.fill(|buffer| sys::read_link(c"/proc/self/exe", buffer));
            _ = has_link || program_argument(&mut path);
            // A program that has been running for long may have had its file replaced.
            path.truncate(path.bytes().strip_suffix(b" (deleted)").unwrap_or(path.bytes()).len());
        }
        name if module.is_vdso() => path.push(name),
        name => super::make_absolute(&mut path, name),
    }
    let loaded_file = if has_link { c"/proc/self/exe" } else { path.c_str() };
    let (build_id, (start, end)) = (module.build_id(), module.range());
    let status = build_id.is_empty().then(|| sys::status(loaded_file).ok()).flatten();
    let (size, modified) = status.map_or((0, 0), |status| (status.size, status.modified_ns));
    let file =
        File { start: start as u64, end: end as u64, size, modified, build_id_len: build_id.len() as u64 };
    region.intern(&System, Kind::File, &[file.encode().as_flattened(), build_id, path.bytes()])
}

/// Where there is no `/proc`. A wrong guess fails the reader's check of the build id.
fn program_argument(path: &mut Path) -> bool {
    let name = super::environment::arguments().next();
    name.map(|name| super::make_absolute(path, name.to_bytes())).is_some()
}
