//! The stored plan that `TRACER_PLAN` names.
//!
//! The file is copied and not mapped, so that nothing which happens to it later can reach the running program.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use tracer_rt::log::Kind;
use tracer_rt::muting;
use tracer_rt::plan::Failure;
use tracer_rt::region::{Region, gate};
use tracer_rt::settings::PLAN_VARIABLE;
use tracer_rt::stored_plan::{Build, MAX_BYTES, Outcome, Site, StoredPlan};

use super::apply::{self, Source};
use super::table::Entry;
use crate::os::linux::elf::Module;
use crate::os::{System, environment, sys};
use crate::text::Path;

/// The copy, once it has been found sound. It is set while the process starts, and never freed.
static FILE: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());
static LEN: AtomicUsize = AtomicUsize::new(0);

fn report(region: &Region, outcome: Outcome, number: u64, name: &[u8]) {
    region.intern(&System, Kind::StoredPlan, &[&(outcome as u64).to_le_bytes(), &number.to_le_bytes(), name]);
}

pub fn get() -> Option<StoredPlan<'static>> {
    let file = core::ptr::NonNull::new(FILE.load(Relaxed))?;
    // SAFETY: see `FILE`.
    StoredPlan::read_unchecked(unsafe { core::slice::from_raw_parts(file.as_ptr(), LEN.load(Relaxed)) })
}

#[inline(never)]
pub fn load(region: &Region) {
    let Some(path) = environment::get(PLAN_VARIABLE) else { return };
    // LTTng would get entries without their exits.
    if region.header().gate.load(Relaxed) & gate::LTTNG != 0 {
        return;
    }
    match read(&Path::of(&[path])) {
        Ok(outcome) => report(region, outcome, 0, path),
        Err(errno) => report(region, Outcome::CannotRead, errno.number() as u64, path),
    }
}

fn read(path: &Path) -> sys::Result<Outcome> {
    let file = sys::File::open(path.c_str(), sys::READ)?;
    let status = file.status()?;
    if !status.is_regular_file() || !(1..=MAX_BYTES).contains(&status.size) {
        return Ok(Outcome::Damaged);
    }
    if !sys::is_own_or_roots(&status) || status.others_can_write() {
        return Ok(Outcome::OthersCanWrite);
    }
    let len = status.size as usize;
    let memory = sys::allocate(len).ok_or(sys::ENOMEM)?;
    // SAFETY: the new memory, which nothing else knows of.
    let bytes = unsafe { core::slice::from_raw_parts_mut(memory, len) };
    let outcome = file.read_all(bytes).map(|()| match StoredPlan::read(bytes) {
        Some(stored) if stored.is_of_this_release() => Outcome::Loaded,
        Some(_) => Outcome::OtherRelease,
        None => Outcome::Damaged,
    });
    if outcome == Ok(Outcome::Loaded) {
        LEN.store(len, Relaxed);
        FILE.store(memory, Relaxed);
    } else {
        sys::free(memory, len);
    }
    outcome
}

/// What the stored plan has for this very build of a module.
pub fn build_of(module: &Module) -> Option<&'static Build> {
    let stored = get().filter(|_| !module.build_id().is_empty())?;
    stored.builds.iter().find(|build| stored.table::<u8>(build.build_id) == module.build_id())
}

/// For a module that has no [`build_of`]. `file` is its id in the log.
pub fn report_if_stale(region: &Region, file: u32) {
    let (Some(stored), Some(logged)) = (get(), region.log().get(Kind::File, file)) else { return };
    let len = logged.bytes().count();
    for name in stored.builds.iter().map(|build| stored.table::<u8>(build.name)) {
        let last_part = logged.bytes().skip(len.saturating_sub(name.len() + 1));
        if last_part.eq(b"/".iter().chain(name).copied()) {
            report(region, Outcome::Stale, 0, name);
        }
    }
}

pub fn apply(region: &Region, entry: &Entry, module: &Module, build: &Build) -> apply::Outcome<()> {
    let Some(stored) = get() else { return Ok(()) };
    let counts = u64::from(build.refused) << 32 | u64::from(build.muted);
    report(region, Outcome::Applied, counts, stored.table(build.name));
    let (plan, sites) = (stored.table::<u8>(build.plan), stored.table::<Site>(build.sites));
    if !sites.is_empty() {
        region.header().muting.plan();
        let mute =
            |site: &Site| muting::mute_in_file(region, &System, entry.request().file, site.function.into());
        // A function is muted even if its calls turn out to stay, so that it is missing wholly and not in part.
        let is_whole = sites.iter().all(mute);
        if !is_whole {
            return Err((Failure::TooManyMuted, 0));
        }
        apply::with_writable_code(module, || sites.iter().for_each(|site| switch_off(module, site)))?;
    }
    if plan.is_empty() { Ok(()) } else { apply::apply(entry, module, Source::Memory(plan)) }
}

fn switch_off(module: &Module, site: &Site) {
    let at = |address: u32| module.bias.wrapping_add(address as usize);
    let Some(original) = site.original.get(..site.len.into()).filter(|bytes| !bytes.is_empty()) else {
        return;
    };
    // The loader may have bound the slot to another module's function, which is not muted.
    let is_own =
        site.slot == 0 || module.loaded_bytes(at(site.slot), 8) == Some(&at(site.function).to_ne_bytes()[..]);
    if is_own && apply::code_at(module, site.address, original.len()) == Some(original) {
        // SAFETY: the module's code, which is writable now and which no thread is running.
        unsafe { (at(site.address) as *mut u8).write(site.replacement) };
    }
}
