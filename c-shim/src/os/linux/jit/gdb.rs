//! GDB's JIT interface. An engine describes its code in ELF objects, and after each change calls an empty
//! function, on which a debugger breaks. That call does not go through the PLT, so we write a jump there.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::region::Trouble;
use tracer_rt::stackmap::SECTION_NAME;

use super::publish::Publisher;
use crate::cpu::jit::{BREAKPOINT, JUMP_BYTES, JUMP_REACH, has_room_for_jump, jump, listening_stub};
use crate::os::linux::elf::{Module, Symbol, find_module};
use crate::os::linux::symbol_table::{MappedFile, Object};
use crate::os::{self, sys};
use crate::process;
use crate::text::Path;

const FUNCTION: &[u8] = b"__jit_debug_register_code";
const DESCRIPTOR: &[u8] = b"__jit_debug_descriptor";
const REGISTERED: u32 = 1;
const UNREGISTERED: u32 = 2;
const STUB_BYTES: usize = 4096;

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *const CodeEntry,
}

#[repr(C)]
struct CodeEntry {
    neighbours: [usize; 2],
    object: *const u8,
    size: usize,
}

/// The loader's counts at the last search, and how many modules there were.
static SEARCHED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; _];

/// Searches the modules that are new.
pub fn watch_modules() {
    if super::listening_since().is_none() {
        return;
    }
    let _blocked = os::block_signals();
    // The loader's lock is recursive, so the outer iteration keeps other searches out.
    find_module(|first| {
        let [loads, unloads, count] = &SEARCHED;
        let (any_unloaded, mut index) = (unloads.swap(first.unloads, Relaxed) != first.unloads, 0);
        let known = if any_unloaded { 0 } else { count.load(Relaxed) };
        if loads.swap(first.loads, Relaxed) != first.loads || any_unloaded {
            find_module(|module| {
                index += 1;
                (index > known && !os::linux::real::is_us(module)).then(|| watch(module));
                None::<()>
            });
            count.store(index, Relaxed);
        }
        Some(())
    });
}

#[inline(never)]
fn watch(module: &Module) {
    let exported = module.symbol(FUNCTION).zip(module.symbol(DESCRIPTOR));
    let Some((function, descriptor)) = exported.or_else(|| in_file(module)) else { return };
    // Another module's descriptor of that name may have taken its place.
    let bound =
        module.relocations().find(|it| it.is_binding() && module.name_of(&it.symbol) == Some(DESCRIPTOR));
    let (site, own) = (module.bias.wrapping_add(function.value), module.bias.wrapping_add(descriptor.value));
    let (listener, argument): (unsafe extern "C" fn(usize), _) = match bound {
        Some(relocation) => (notified_through, module.bias.wrapping_add(relocation.offset)),
        None => (notified, own),
    };
    // SAFETY: a function that is loaded, and what follows it in a mapping of whole pages.
    let code = sys::is_readable(site, JUMP_BYTES).then(|| unsafe { *(site as *const [u8; JUMP_BYTES]) });
    if code.is_some_and(|code| is_watched(site, code)) {
        return;
    }
    let fits = code
        .is_some_and(|code| !code.starts_with(BREAKPOINT) && has_room_for_jump(code, site, function.size));
    let stub = fits.then(|| place_stub(site, listening_stub(listener, argument).as_flattened())).flatten();
    // SAFETY: the function does nothing, there is room, and the module's constructors have yet to run.
    if !stub.is_some_and(|stub| unsafe { sys::write_code(site, &jump(site, stub)) }) {
        Publisher::of(process::region()).report(Trouble::JitNotWatched);
    }
}

fn in_file(module: &Module) -> Option<(Symbol, Symbol)> {
    let file = MappedFile::of_module(module, &mut Path::new())?;
    let find =
        |wanted| file.object().symbols().find(|(_, name)| name() == Some(wanted)).map(|(symbol, _)| symbol);
    Some((find(FUNCTION)?, find(DESCRIPTOR)?))
}

/// Where a stub for `site` may go. Above a program is its heap, so those places are far from it.
fn stub_places(site: usize) -> impl Iterator<Item = usize> {
    let distances = (16..JUMP_REACH.ilog2()).flat_map(|power| [2, 3].map(|halves| halves << (power - 1)));
    let below = distances.filter_map(move |distance: usize| site.checked_sub(distance));
    let above = (1..16).map(move |step| site + JUMP_REACH - (step << 20));
    below.chain(above).map(|place| place & !0xffff).filter(|&place| place != 0)
}

fn is_watched(site: usize, code: [u8; JUMP_BYTES]) -> bool {
    stub_places(site).any(|place| jump(site, place) == code)
}

fn place_stub(site: usize, code: &[u8]) -> Option<usize> {
    let stub = stub_places(site).find(|&place| sys::allocate_at(place, STUB_BYTES))?;
    // SAFETY: memory that is ours alone.
    unsafe { sys::write_code(stub, code) }.then_some(stub)
}

/// # Safety
/// `slot` holds the address of a descriptor.
unsafe extern "C" fn notified_through(slot: usize) {
    // SAFETY: the caller's promise.
    unsafe { notified(*(slot as *const usize)) }
}

/// # Safety
/// `descriptor` is the engine's, which keeps it still meanwhile.
unsafe extern "C" fn notified(descriptor: usize) {
    // SAFETY: the caller's promise. A linker may have merged the function with other empty ones, and then the
    // entry can be one that is gone, so it is only read where that cannot fault.
    let (action, object) = unsafe {
        let Descriptor { version: 1, action, relevant } = *(descriptor as *const Descriptor) else { return };
        let Some(entry) =
            relevant.as_ref().filter(|_| sys::is_readable(relevant.addr(), size_of::<CodeEntry>()))
        else {
            return;
        };
        if !sys::is_readable(entry.object.addr(), entry.size) {
            return;
        }
        (action, Object(core::slice::from_raw_parts(entry.object, entry.size)))
    };
    let sections = || object.sections_named(SECTION_NAME).filter_map(|it| range(it.address, it.size));
    super::change_for_program(|state, publisher| match action {
        REGISTERED => {
            functions(object).for_each(|(addresses, name)| state.names.add(addresses, name, publisher));
            // The code may be for another process.
            for section in sections().filter(|it| sys::is_readable(it.start as _, (it.end - it.start) as _)) {
                // SAFETY: an engine frees a section after it has unregistered the object.
                unsafe { state.maps.add_generated(section, publisher) };
            }
        }
        UNREGISTERED => {
            functions(object).for_each(|(addresses, _)| state.names.remove(&addresses, publisher));
            sections().for_each(|section| state.maps.remove_generated(&section, publisher));
        }
        _ => {}
    });
    os::linux::crash::stay_first_for_abort();
}

fn range(start: usize, size: usize) -> Option<Range<u64>> {
    Some(start as u64..start.checked_add(size)? as u64).filter(|_| start != 0 && size != 0)
}

fn functions(object: Object<'_>) -> impl Iterator<Item = (Range<u64>, &[u8])> {
    object.symbols().filter(|(symbol, _)| symbol.is_function()).filter_map(move |(symbol, name)| {
        // A section that was not loaded has no address.
        let section = object.section(symbol.section.into()).filter(|section| section.address != 0)?;
        let base = if object.is_relocatable() { section.address } else { 0 };
        Some((range(base.checked_add(symbol.value)?, symbol.size)?, name()?))
    })
}
