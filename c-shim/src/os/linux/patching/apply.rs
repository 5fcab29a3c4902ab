//! Maps a plan near its module, checks it against the code in memory, and makes its edits.

use core::ops::Range;

use tracer_rt::plan::{self, Answer, Failure, Header, Plan};

use super::table::Entry;
use crate::cpu;
use crate::os::linux::elf::{Code, Module};
use crate::os::sys::{self, Errno, File};
use crate::text::Path;

/// How far a displacement reaches, less a margin for addresses just outside a module.
const REACH: usize = (1 << 31) - (1 << 20);
/// Free addresses are looked for in steps of at least this size.
const SEARCH_STEP: usize = 4 << 20;
/// Addresses below this stay unmapped, so that a null pointer with an offset still faults.
const LOWEST: usize = 1 << 20;

pub type Outcome<T> = Result<T, (Failure, u64)>;

/// Where a plan comes from.
pub enum Source<'a> {
    Recorder(Answer<'a>),
    Memory(&'a [u8]),
}

fn failed(failure: Failure) -> impl Fn(Errno) -> (Failure, u64) {
    move |errno| (failure, errno.number() as u64)
}

pub fn apply(entry: &Entry, module: &Module, source: Source) -> Outcome<()> {
    let mapping = match source {
        Source::Recorder(answer) => map_file(entry, &open(&answer).map_err(failed(Failure::CannotOpen))?),
        Source::Memory(plan) => map_copy(entry, plan),
    }?;
    // SAFETY: the mapping that has just been made, which nothing else knows of.
    let file = unsafe { core::slice::from_raw_parts_mut(mapping.start as *mut u8, mapping.len()) };
    let prepared = match plan::relocate(file, mapping.start as u64, module.bias as u64, cpu::stub_hooks()) {
        // SAFETY: nothing writes to the mapping after this.
        Some(()) => unsafe { sys::protect(mapping.clone(), sys::READABLE | sys::EXECUTABLE) },
        None => Err(sys::EINVAL),
    };
    if prepared.is_err() {
        sys::free(mapping.start as *mut u8, mapping.len());
        return prepared.map_err(failed(Failure::CannotWrite));
    }
    entry.set_plan(mapping.clone());
    let Some(plan) = entry.plan() else { return Ok(()) };
    super::probes::prepare(&plan, entry.request().file)?;
    let object = plan.header.debug_object;
    entry.debug_object.register(mapping.start + object.offset as usize, object.bytes as usize);
    match with_writable_code(module, || edit_all(&plan, module, mapping.start))? {
        0 => Ok(()),
        differing => Err((Failure::CodeDiffers, differing)),
    }
}

pub fn with_writable_code<T>(module: &Module, edit: impl FnOnce() -> T) -> Outcome<T> {
    // The pages stay executable throughout, so a failure to take the right to write away again does no harm.
    let protect_code = |extra| {
        // SAFETY: no segment gets fewer rights than its header asks for.
        let protect = |code: Code| unsafe { sys::protect(code.pages, code.protection | extra) };
        module.code_segments().try_for_each(protect)
    };
    let written = protect_code(sys::WRITABLE).map(|()| edit());
    let _ = protect_code(0);
    written.map_err(failed(Failure::CannotWrite))
}

#[inline(never)]
fn open(answer: &Answer) -> sys::Result<File> {
    let mut path = Path::new();
    answer.path().for_each(|byte| path.push(&[byte]));
    File::open(path.c_str(), sys::READ)
}

fn alignment_in(header: &[u8]) -> usize {
    let field = header.get(core::mem::offset_of!(Header, alignment)..).and_then(<[u8]>::first_chunk);
    u32::from_le_bytes(field.copied().unwrap_or_default()) as usize
}

fn map_file(entry: &Entry, file: &File) -> Outcome<Range<usize>> {
    let mut header = [0; size_of::<Header>()];
    let len = file.read(&mut header).and_then(|_| file.status()).map_err(failed(Failure::CannotOpen))?.size
        as usize;
    map_near(entry.addresses(), len, alignment_in(&header), |address| file.map_private_at(address, len))
}

fn map_copy(entry: &Entry, plan: &[u8]) -> Outcome<Range<usize>> {
    let place = |address| sys::allocate_with(address, plan.len(), sys::READABLE | sys::WRITABLE);
    let mapping = map_near(entry.addresses(), plan.len(), alignment_in(plan), place)?;
    // SAFETY: new memory of that length.
    unsafe { (mapping.start as *mut u8).copy_from_nonoverlapping(plan.as_ptr(), plan.len()) };
    Ok(mapping)
}

/// Offers addresses to `place`, which returns false if something else is there.
///
/// Below the module is best. Above a program is its heap, so there the search starts as far away as it can.
pub fn map_near(
    module: Range<usize>,
    len: usize,
    alignment: usize,
    place: impl Fn(usize) -> sys::Result<bool>,
) -> Outcome<Range<usize>> {
    let alignment = alignment.next_power_of_two();
    let step = alignment.max(SEARCH_STEP);
    let below = module.end.saturating_sub(REACH).max(LOWEST)..module.start;
    for area in [below, module.end..module.start + REACH] {
        let highest = area.end.saturating_sub(len) & !(alignment - 1);
        for address in (area.start..=highest).rev().step_by(step) {
            if place(address).map_err(failed(Failure::CannotOpen))? {
                return Ok(address..address + len);
            }
        }
    }
    Err((Failure::NoRoom, 0))
}

/// The module's code at one of its own addresses, unless that lies outside its segments.
pub fn code_at(module: &Module, address: u32, len: usize) -> Option<&[u8]> {
    let start = module.bias.wrapping_add(address as usize);
    let is_code =
        module.code_segments().any(|code| code.pages.start <= start && start + len <= code.pages.end);
    is_code.then(|| module.loaded_bytes(start, len)).flatten()
}

/// Returns how many functions were left alone, as when one has a debugger's breakpoint in it.
fn edit_all(plan: &Plan, module: &Module, plan_address: usize) -> u64 {
    let mut differing = plan.functions.len() as u64;
    for function in plan.applicable(|address, bytes| code_at(module, address, bytes.len()) == Some(bytes)) {
        differing -= 1;
        for edit in plan.edits_of(function) {
            let bytes = edit.relocated(plan_address.wrapping_sub(module.bias) as u32);
            let address = module.bias.wrapping_add(edit.address as usize) as *mut u8;
            // SAFETY: the check above has found these bytes in the module's code, which is writable now. No thread
            // is running it, and a return address is never inside an edit.
            unsafe { address.copy_from_nonoverlapping(bytes.as_ptr(), edit.len.into()) };
        }
    }
    differing
}
