//! Keeps the log's list of this process's modules up to date.
//!
//! Only the loader's notifications change the table here, one at a time. Hooks read it without a lock.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use tracer_rt::entries::{File, Mapping};
use tracer_rt::log::Kind;
use tracer_rt::region::{Region, Trouble};

use super::pe::Image;
use super::wide::{self, Counted};
use super::{System, environment, imports, sites};
use crate::text::Path;
use crate::{cpu, process};

struct Loaded {
    /// 0 while the entry is free. Its release publishes the other fields.
    base: AtomicUsize,
    size: AtomicUsize,
    /// Its id in the log, or 0.
    file: AtomicU32,
    /// Whether a hook has been called from it.
    has_run: AtomicBool,
    is_redirected: AtomicBool,
}

static MODULES: [Loaded; 4096] = [const {
    Loaded {
        base: AtomicUsize::new(0),
        size: AtomicUsize::new(0),
        file: AtomicU32::new(0),
        has_run: AtomicBool::new(false),
        is_redirected: AtomicBool::new(false),
    }
}; _];
/// The entries from here on have never been used.
static USED: AtomicUsize = AtomicUsize::new(0);

/// An `LDR_DLL_NOTIFICATION_DATA`.
#[repr(C)]
struct Notice {
    flags: u32,
    path: &'static Counted,
    name: &'static Counted,
    base: usize,
    size: u32,
}

/// The start of an `LDR_DATA_TABLE_ENTRY`.
#[repr(C)]
struct Listed {
    next: *const Listed,
    other_links: [usize; 5],
    base: usize,
    entry_point: usize,
    size: u32,
    path: Counted,
}

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    safe fn LdrRegisterDllNotification(
        flags: u32,
        callback: extern "system" fn(u32, &Notice),
        context: usize,
        cookie: &mut usize,
    ) -> i32;
}

fn in_use() -> impl Iterator<Item = (&'static Loaded, usize)> {
    MODULES
        .iter()
        .take(USED.load(Acquire))
        .map(|module| (module, module.base.load(Acquire)))
        .filter(|it| it.1 != 0)
}

fn holding(address: u64) -> Option<(&'static Loaded, usize)> {
    in_use().find(|(module, base)| (address as usize).wrapping_sub(*base) < module.size.load(Relaxed))
}

/// Lists the modules that are there already. The loader's lock must be held.
pub fn watch() {
    let Some(region) = process::region() else { return };
    let windows = environment::get("SystemRoot").unwrap_or(br"C:\Windows");
    // SAFETY: the process's block leads to the loader's list, which is a circle and does not change meanwhile.
    unsafe {
        let head = (*cpu::windows::process_block().add(3) + 16) as *const Listed;
        let mut listed = *head.cast::<*const Listed>();
        while listed != head {
            let (Listed { next, base, size, path: units, .. }, mut path) = (&*listed, Path::new());
            wide::push(&mut path, units.units());
            let module = add(region, *base, *size as usize, path.bytes());
            // Untraced code can unwind traced frames too. The system's own and the C runtimes are left alone.
            if let Some(module) = module.filter(|_| !is_runtime(path.bytes(), windows)) {
                redirect(module, *base);
            }
            listed = *next;
        }
    }
    LdrRegisterDllNotification(0, notified, 0, &mut 0);
}

fn is_runtime(path: &[u8], windows: &[u8]) -> bool {
    let starts =
        |text: &[u8], start: &[u8]| text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    let name = path.rsplit(|&byte| byte == b'\\').next().unwrap_or(path);
    starts(path, windows) || ["vcruntime", "ucrtbase", "msvcr"].iter().any(|it| starts(name, it.as_bytes()))
}

/// This comes before a new module's imports are filled in, so those wait for its first hook.
extern "system" fn notified(reason: u32, notice: &Notice) {
    const LOADED: u32 = 1;
    let Some(region) = process::region() else { return };
    if reason == LOADED {
        let mut path = Path::new();
        // SAFETY: the loader's own string.
        wide::push(&mut path, unsafe { notice.path.units() });
        add(region, notice.base, notice.size as usize, path.bytes());
    } else if let Some((module, base)) = holding(notice.base as u64) {
        module.base.store(0, Release);
        if module.has_run.load(Relaxed) {
            sites::forget(base as u64..base as u64 + u64::from(notice.size));
        }
        process::set_layout(in_use().fold(0, |layout, (module, base)| extend(region, layout, module, base)));
    }
}

fn add(region: &Region, base: usize, size: usize, path: &[u8]) -> Option<&'static Loaded> {
    if holding(base as u64).is_some() {
        return None;
    }
    let Some(index) = MODULES.iter().position(|module| module.base.load(Relaxed) == 0) else {
        region.header().report(Trouble::LogFull);
        return None;
    };
    // SAFETY: the loader has mapped it, and is waiting for us.
    let (module, id) = (&MODULES[index], unsafe { Image::new(base, size) }.build_id());
    let file = File { end: size as u64, build_id_len: id.bytes().len() as u64, ..File::default() };
    let file = region.intern(&System, Kind::File, &[file.encode().as_flattened(), id.bytes(), path]);
    module.file.store(file.unwrap_or(0), Relaxed);
    module.size.store(size, Relaxed);
    module.has_run.store(false, Relaxed);
    module.is_redirected.store(false, Relaxed);
    module.base.store(base, Release);
    USED.fetch_max(index + 1, Release);
    process::set_layout(extend(region, process::layout(), module, base));
    Some(module)
}

/// If the log is full, the layout is the modules that did fit.
fn extend(region: &Region, layout: u32, module: &Loaded, base: usize) -> u32 {
    let mapping =
        Mapping { previous: layout, file: module.file.load(Relaxed), bias: base as u64, name_hash: 0 };
    region.intern(&System, Kind::Mapping, &[mapping.encode().as_flattened()]).unwrap_or(layout)
}

fn redirect(module: &Loaded, base: usize) {
    if !module.is_redirected.swap(true, Relaxed) {
        // SAFETY: the callers hold the loader's lock, or were called from this module.
        imports::redirect(unsafe { Image::new(base, module.size.load(Relaxed)) });
    }
}

/// A hook has been called from `address`.
pub fn note_hook(address: u64) {
    if let Some((module, base)) = holding(address) {
        module.has_run.store(true, Relaxed);
        redirect(module, base);
    }
}

/// The log id of the file that holds `address`, and the offset in it.
pub fn locate(address: u64) -> Option<(u32, u64)> {
    holding(address).map(|(module, base)| (module.file.load(Relaxed), address - base as u64))
}
