//! Notes the modules and programs whose hooks may not reach this library, so that a reader can warn of them.
//!
//! A module calls the entry hook through a slot of its global offset table. A slot that is bound says where the calls
//! go. For one that is bound lazily, this follows the loader's rules of lookup.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use tracer_rt::Host;
use tracer_rt::log::Kind;
use tracer_rt::region::Region;
use tracer_rt::settings::RUN_VARIABLE;
use tracer_rt::untraced::{Cause, Untraced};

use super::elf::{self, Module, find_module};
use super::environment::{self, Strings};
use super::link_map::Namespace;
use super::modules::log_file;
use super::{System, real, sys};
use crate::process;
use crate::text::Path;

const ENTRY_HOOK: &[u8] = tracer_rt::settings::ENTRY_HOOK.as_bytes();

/// The loader's counts of loads and unloads at the last check, and how many modules there were then.
static CHECKED_LOADS: AtomicU64 = AtomicU64::new(u64::MAX);
static CHECKED_UNLOADS: AtomicU64 = AtomicU64::new(0);
static CHECKED_MODULES: AtomicUsize = AtomicUsize::new(0);
/// The thread whose last `dlopen` had `RTLD_DEEPBIND`, or 0; and how many modules there were before that call.
static DEEP_BINDING_THREAD: AtomicU32 = AtomicU32::new(0);
static BEFORE_DEEP_BIND: AtomicUsize = AtomicUsize::new(0);
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

/// Checks the modules that have been loaded since the last call, and returns whether any of them calls the hooks.
/// The caller holds the loader's lock, and `first` is the first module in its list.
pub fn check_modules(region: &Region, first: &Module) -> bool {
    check_other_namespaces(region, first);
    let has_new = CHECKED_LOADS.swap(first.loads, Relaxed) != first.loads;
    // New modules are at the end of the list, but after an unload there is no telling where they begin.
    let has_unloads = CHECKED_UNLOADS.swap(first.unloads, Relaxed) != first.unloads;
    if !has_new && !has_unloads {
        return false;
    }
    let first_new = if has_unloads { 0 } else { CHECKED_MODULES.load(Relaxed) };
    let first_deep = if is_deep_binding() { BEFORE_DEEP_BIND.load(Relaxed) } else { usize::MAX };
    let (mut index, mut has_hooks) = (0, false);
    find_module(|module| {
        if has_new && index >= first_new {
            has_hooks |= check(region, module, (index >= first_deep).then_some(Cause::DeepBind));
        }
        index += 1;
        None::<()>
    });
    CHECKED_MODULES.store(index, Relaxed);
    has_hooks
}

fn is_deep_binding() -> bool {
    let thread = DEEP_BINDING_THREAD.load(Relaxed);
    thread != 0 && thread == super::current_thread().tid
}

/// Call this before each `dlopen`.
pub fn expect_modules(is_deep: bool) {
    if is_deep || is_deep_binding() {
        super::scan_modules();
        BEFORE_DEEP_BIND.store(CHECKED_MODULES.load(Relaxed), Relaxed);
        DEEP_BINDING_THREAD.store(if is_deep { super::current_thread().tid } else { 0 }, Relaxed);
    }
}

/// Call this before each `dlmopen` into another namespace.
pub fn expect_namespace() {
    HAS_NAMESPACES.store(true, Relaxed);
}

/// Checks the modules that may have been loaded without calling `__gmon_start__`, if there can be any.
pub fn check_unannounced() {
    if HAS_NAMESPACES.load(Relaxed) || DEEP_BINDING_THREAD.load(Relaxed) != 0 {
        super::scan_modules();
    }
}

/// Returns whether the module imports the hooks. `isolation` says why it does not look in the global scope first.
fn check(region: &Region, module: &Module, isolation: Option<Cause>) -> bool {
    let is_hook = |it: &elf::Relocation| it.is_binding() && module.name_of(&it.symbol) == Some(ENTRY_HOOK);
    let Some(slot) = module.relocations().find(is_hook) else {
        // The linker may have bound its calls to its own definition, which only a look at its code can tell.
        if module.lookup(ENTRY_HOOK).is_some()
            && module.lookup(b"__libc_start_main").is_none()
            && !real::is_us(module)
        {
            log_file(region, module);
        }
        return false;
    };
    let slot = module.loaded_bytes(module.bias.wrapping_add(slot.offset), size_of::<usize>());
    let target = slot.and_then(|bytes| bytes.try_into().ok()).map(usize::from_ne_bytes);
    // Modules are told apart by their bias, since they can only be borrowed inside `find_module`.
    let binds_to = |it: &Module| target.is_some() && it.lookup(ENTRY_HOOK) == target;
    let bound = find_module(|it| binds_to(it).then_some(it.bias));
    let in_scope = || find_module(|it| it.lookup(ENTRY_HOOK).map(|_| it.bias));
    let ours = find_module(|it| real::is_us(it).then_some(it.bias));
    let (cause, provider) = match isolation {
        // A module that is linked with the shim finds it among its own dependencies.
        Some(_) if bound == ours || module.needs(b"libtracer.so") => return true,
        Some(cause) => (cause, None),
        None => match bound.or_else(in_scope) {
            Some(bias) if Some(bias) != ours => (
                Cause::OtherHooks,
                find_module(|it| if it.bias == bias { log_file(region, it) } else { None }),
            ),
            _ => return true,
        },
    };
    if let Some(module) = log_file(region, module) {
        report(region, Untraced { cause, module, provider: provider.unwrap_or(0) }, &[]);
    }
    true
}

/// `dl_iterate_phdr` lists only its caller's namespace, so the others are found as a debugger finds them.
fn check_other_namespaces(region: &Region, program: &Module) {
    if !HAS_NAMESPACES.load(Relaxed) {
        return;
    }
    if !elf::has_object_finder() {
        return report(region, Untraced { cause: Cause::Namespace, module: 0, provider: 0 }, &[]);
    }
    // SAFETY: the loader has put null or the address of its first namespace there. It frees no namespace, and it
    // changes their lists and unmaps modules only under the lock that our caller holds.
    unsafe {
        let first = (program.debugger_interface() as *const Namespace).as_ref();
        let mut namespace = first.filter(|first| first.version >= 2).and_then(|first| first.next.as_ref());
        while let Some(current) = namespace {
            let mut map = current.first.as_ref();
            while let Some(module) = map {
                elf::with_module_at(module.dynamic_section, |it| check(region, it, Some(Cause::Namespace)));
                map = module.next.as_ref();
            }
            namespace = current.next.as_ref();
        }
    }
}

/// Notes a program that is about to be started. If `searches` is set, a name without a slash is looked up in `PATH`.
///
/// # Safety
/// `name` is null or a C string, and `variables` is an environment.
#[inline(never)]
pub unsafe fn note_program(name: *const c_char, searches: bool, variables: Strings) {
    let Some(region) = process::region().filter(|_| !name.is_null()) else { return };
    // SAFETY: the caller's promise. The real function is about to read the process's environment too.
    let (name, run, preloads, folders) = unsafe {
        (
            CStr::from_ptr(name).to_bytes(),
            environment::find(variables, RUN_VARIABLE),
            environment::find(variables, "LD_PRELOAD").unwrap_or_default(),
            environment::find(environment::current(), "PATH").unwrap_or(b"/bin:/usr/bin"),
        )
    };
    let has_shim = preloads.windows(9).any(|word| word == b"libtracer");
    let cause = if run.is_some() && has_shim { Cause::Started } else { Cause::StartedOutside };
    let folders = if searches && !name.contains(&b'/') { folders } else { b"" };
    let mut path = Path::new();
    for folder in folders.split(|&byte| byte == b':') {
        path.truncate(0);
        if folder.is_empty() {
            super::make_absolute(&mut path, name);
        } else {
            super::make_absolute(&mut path, folder);
            path.push(b"/");
            path.push(name);
        }
        if sys::status(path.c_str()).is_ok() {
            return report(region, Untraced { cause, module: 0, provider: 0 }, path.bytes());
        }
    }
}

/// If the log has no room, this goes unsaid: most entries turn out to need no warning.
fn report(region: &Region, entry: Untraced, path: &[u8]) {
    let reserve = |words: &[AtomicU64]| System.reserve(words.as_ptr().addr(), size_of_val(words));
    region.log().intern(Kind::Untraced, &[entry.encode().as_flattened(), path], reserve);
}
