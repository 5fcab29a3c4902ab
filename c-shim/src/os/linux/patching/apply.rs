//! Maps a plan near its module, checks it against the code in memory, and makes its edits.

use core::ops::Range;

use tracer_rt::plan::{Answer, Edit, Failure, Function, Header, Plan};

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

type Outcome<T> = Result<T, (Failure, u64)>;

fn failed(failure: Failure) -> impl Fn(Errno) -> (Failure, u64) {
    move |errno| (failure, errno.number() as u64)
}

pub fn apply(entry: &Entry, module: &Module, answer: &Answer) -> Outcome<()> {
    let mapping = map_near(entry.addresses(), &open(answer).map_err(failed(Failure::CannotOpen))?)?;
    // SAFETY: the mapping that has just been made, which nothing else knows of.
    let file = unsafe { core::slice::from_raw_parts_mut(mapping.start as *mut u8, mapping.len()) };
    let prepared = match prepare(file, module.bias) {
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
    let object = plan.header.debug_object;
    entry.debug_object.register(mapping.start + object.offset as usize, object.bytes as usize);

    // The pages stay executable throughout, so a failure to take the right to write away again does no harm.
    let protect_code = |extra| {
        // SAFETY: no segment gets fewer rights than its header asks for.
        let protect = |code: Code| unsafe { sys::protect(code.pages, code.protection | extra) };
        module.code_segments().try_for_each(protect)
    };
    let written = protect_code(sys::WRITABLE).map(|()| edit_all(&plan, module, mapping.start));
    let _ = protect_code(0);
    match written.map_err(failed(Failure::CannotWrite))? {
        0 => Ok(()),
        differing => Err((Failure::CodeDiffers, differing)),
    }
}

#[inline(never)]
fn open(answer: &Answer) -> sys::Result<File> {
    let mut path = Path::new();
    answer.path().for_each(|byte| path.push(&[byte]));
    File::open(path.c_str(), sys::READ)
}

/// Below the module is best. Above a program is its heap, so there the search starts as far away as it can.
fn map_near(module: Range<usize>, file: &File) -> Outcome<Range<usize>> {
    let mut header = [0; size_of::<Header>()];
    let len = file.read(&mut header).and_then(|_| file.status()).map_err(failed(Failure::CannotOpen))?.size
        as usize;
    let alignment =
        header[core::mem::offset_of!(Header, alignment)..].first_chunk().copied().unwrap_or_default();
    let alignment = (u32::from_le_bytes(alignment) as usize).next_power_of_two();
    let step = alignment.max(SEARCH_STEP);
    let below = module.end.saturating_sub(REACH).max(LOWEST)..module.start;
    for area in [below, module.end..module.start + REACH] {
        let highest = area.end.saturating_sub(len) & !(alignment - 1);
        for address in (area.start..=highest).rev().step_by(step) {
            if file.map_private_at(address, len).map_err(failed(Failure::CannotOpen))? {
                return Ok(address..address + len);
            }
        }
    }
    Err((Failure::NoRoom, 0))
}

/// Fills in the header, and corrects all that depends on where the plan is.
fn prepare(file: &mut [u8], bias: usize) -> Option<()> {
    let (address, mut header) = (file.as_ptr().addr(), *Plan::read(file)?.header);
    let distance = address.wrapping_sub(bias) as u32;
    let (stubs, tables) = file.split_at_mut_checked(header.fixups.offset as usize)?;
    for offset in tables.get(..header.fixups.bytes as usize)?.as_chunks().0 {
        let field = stubs.get_mut(u32::from_le_bytes(*offset) as usize..)?.first_chunk_mut()?;
        *field = u32::from_le_bytes(*field).wrapping_sub(distance).to_le_bytes();
    }
    for offset in header.section_addresses {
        let field = stubs.get_mut(offset as usize..)?.first_chunk_mut()?;
        *field = u64::from_le_bytes(*field).wrapping_add(address as u64).to_le_bytes();
    }
    header.bias = bias as u64;
    header.entry_hook = cpu::stub_entry as *const () as u64;
    header.exit_hook = cpu::stub_exit as *const () as u64;
    // SAFETY: `Plan::read` has found a header there.
    unsafe { file.as_mut_ptr().cast::<Header>().write(header) };
    Some(())
}

/// The module's code at an edit, unless that lies outside its segments.
pub fn code_at<'a>(module: &'a Module, edit: &Edit, len: usize) -> Option<&'a [u8]> {
    let start = module.bias.wrapping_add(edit.address as usize);
    let is_code =
        module.code_segments().any(|code| code.pages.start <= start && start + len <= code.pages.end);
    is_code.then(|| module.loaded_bytes(start, len)).flatten()
}

/// Returns how many functions were left alone, as when one has a debugger's breakpoint in it.
fn edit_all(plan: &Plan, module: &Module, plan_address: usize) -> u64 {
    let is_as_planned = |function: &Function| {
        plan.edits_of(function).iter().all(|edit| {
            plan.original(edit)
                .is_some_and(|original| code_at(module, edit, original.len()) == Some(original))
        })
    };
    // A borrower writes into its lender's code. So it is only patched if all are, and then all have been checked first.
    let (is_all_as_planned, mut differing) = (plan.functions.iter().all(is_as_planned), 0);
    for function in plan.functions {
        if !is_all_as_planned && (function.is_borrower != 0 || !is_as_planned(function)) {
            differing += 1;
            continue;
        }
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
