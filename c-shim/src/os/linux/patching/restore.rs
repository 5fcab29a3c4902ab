//! Puts the original code of muted functions back, while other threads may be running it.
//!
//! Code is never edited in place. A copy of its pages is edited, and one `mremap` puts that in their place, so every
//! thread sees all of a function as patched or all as restored. A thread that is in a stub or on a trampoline goes on,
//! since those stay, and each leads back to the start of an original instruction.
//!
//! The process does this itself, from a hook's slow path. So it takes no rights, and no death of the recorder can leave
//! it half done.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tracer_rt::log::Kind;
use tracer_rt::plan::{Edit, Failure, Function, Plan};
use tracer_rt::region::Region;

use super::table::{self, Entry};
use crate::os::linux::c_library::page_bytes;
use crate::os::linux::elf::{Code, Module};
use crate::os::linux::symbol_table::{MappedFile, path_of};
use crate::os::{self, injected, sys};
use crate::text::Path;
use crate::{gate, process};

/// The id of the process while one of its threads is restoring. A fork child finds its parent's, and takes no notice.
static RESTORING: AtomicU32 = AtomicU32::new(0);

/// Stands for the count of mutings once an `attach` has abandoned the process. Every function counts as muted then.
const ALL_MUTED: u32 = u32::MAX;

/// For a thread that is running `function`, which keeps that module loaded. Other modules wait for their own turn.
#[inline]
pub fn restore_muted(function: usize) {
    let Some(region) = process::region() else { return };
    let mutings = if injected::is_abandoned(region) { ALL_MUTED } else { region.header().muting.mutings() };
    if mutings != 0
        && let Some(entry) = table::patched().find(|entry| entry.addresses().contains(&function))
        && entry.mutings.load(Relaxed) != mutings
    {
        restore_module(region, entry, mutings);
    }
}

#[cold]
#[inline(never)]
fn restore_module(region: &Region, entry: &Entry, mutings: u32) {
    let _blocked = os::block_signals();
    let (pid, module) = (process::pid(), entry.module());
    let Some(plan) = entry.plan() else { return };
    // The acquire pairs with the release below.
    if RESTORING.swap(pid, Acquire) == pid {
        return;
    }
    if mutings == ALL_MUTED {
        gate::close_for_good();
    }
    let restorer = Restorer { region, entry, plan, module: &module, is_all_muted: mutings == ALL_MUTED };
    if let Err(errno) = module.code_segments().try_for_each(|code| restorer.restore_segment(&code)) {
        super::report(region, entry.request(), Failure::CannotRestore, errno.number() as u64);
    }
    entry.mutings.store(mutings, Relaxed);
    RESTORING.store(0, Release);
}

struct Restorer<'a> {
    region: &'a Region,
    entry: &'a Entry,
    plan: Plan<'a>,
    module: &'a Module,
    is_all_muted: bool,
}

impl Restorer<'_> {
    fn addresses_of(&self, edit: &Edit) -> Range<usize> {
        let start = self.module.bias.wrapping_add(edit.address as usize);
        start..start + usize::from(edit.len)
    }

    fn undone_edits(&self, function: &Function) -> impl Iterator<Item = &Edit> {
        self.plan.edits_of(function).iter().filter(|edit| edit.flags & Edit::TRAMPOLINE == 0 && edit.len != 0)
    }

    /// The muted functions that are still patched, and all of whose edits are in `pages`.
    fn restorable(&self, pages: Range<usize>) -> impl Iterator<Item = &Function> {
        let file = u64::from(self.entry.request().file);
        let is_in_force = move |edit: &Edit| {
            let addresses = self.addresses_of(edit);
            pages.start <= addresses.start && addresses.end <= pages.end && self.entry.has_edit(edit)
        };
        let logged = self.region.log().all(Kind::Muted).filter(move |muted| muted.word(0) == file);
        let logged =
            logged.filter_map(|muted| self.plan.function_at(muted.word(1))).filter(|_| !self.is_all_muted);
        let all = if self.is_all_muted { self.plan.functions } else { &[] };
        logged.chain(all).filter(move |function| {
            function.is_permanent == 0 && self.undone_edits(function).all(&is_in_force)
        })
    }

    fn restore_segment(&self, code: &Code) -> sys::Result<()> {
        let (mut start, mut end) = (usize::MAX, 0);
        for edit in self.restorable(code.pages.clone()).flat_map(|function| self.undone_edits(function)) {
            (start, end) = (start.min(self.addresses_of(edit).start), end.max(self.addresses_of(edit).end));
        }
        // Code that the program may write to could change between the copy and the swap.
        if start > end || code.protection & sys::WRITABLE != 0 {
            return Ok(());
        }
        let pages = start - start % page_bytes()..end.next_multiple_of(page_bytes());
        let copy = self.map_file(code.file_offset + (pages.start - code.pages.start) as u64, pages.len());
        let copy = copy.or_else(|| sys::allocate(pages.len())).ok_or(sys::ENOMEM)?;
        // SAFETY: the first is the new mapping. The second is code, which only the holder of `RESTORING` changes.
        let (new, live) = unsafe {
            let live = core::slice::from_raw_parts(pages.start as *const u8, pages.len());
            (core::slice::from_raw_parts_mut(copy, pages.len()), live)
        };
        for (new, live) in new.chunks_mut(page_bytes()).zip(live.chunks(page_bytes())) {
            // A page that is as in the file stays shared with it.
            if !new.as_chunks::<8>().0.iter().eq(live.as_chunks::<8>().0) {
                new.copy_from_slice(live);
            }
        }
        let mut restored = 0;
        for function in self.restorable(pages.clone()) {
            restored += 1;
            for edit in self.undone_edits(function) {
                let (offset, len) = (self.addresses_of(edit).start - pages.start, usize::from(edit.len));
                if let Some(original) = self.plan.original(edit) {
                    new[offset..][..len].copy_from_slice(&original[..len]);
                }
            }
        }
        // SAFETY: the copy is ours alone. It differs from the live pages only as the head of this file explains.
        let swapped = unsafe {
            sys::protect(copy.addr()..copy.addr() + pages.len(), code.protection)
                .and_then(|()| sys::move_over(copy, pages.clone()))
        };
        swapped.inspect_err(|_| sys::free(copy, pages.len()))?;
        self.region.header().restored_functions.fetch_add(restored, Relaxed);
        Ok(())
    }

    /// A private mapping of the module's file, so that the pages keep their name in `/proc/PID/maps`.
    fn map_file(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let logged = self.region.log().get(Kind::File, self.entry.request().file)?;
        // The thread's stack may be small.
        let memory = sys::allocate(size_of::<Path>())?;
        // SAFETY: zeroed memory is an empty path.
        let path = unsafe { &mut *memory.cast::<Path>() };
        path_of(&logged, path);
        let is_same = MappedFile::of_entry(&logged, path).is_some();
        let file = sys::File::open(path.c_str(), sys::READ).ok();
        sys::free(memory, size_of::<Path>());
        let file = file.filter(|file| {
            is_same && file.status().is_ok_and(|it| it.size + page_bytes() as u64 > offset + len as u64)
        })?;
        file.map_private(0, offset, len).ok()
    }
}
