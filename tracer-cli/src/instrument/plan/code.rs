//! A binary as the planner sees it: its parts, each with what the unwind data and symbols say of it.

use std::ops::Range;

use addr2line::gimli::UnwindContext;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::cpu;
use super::instruction::{Flow, Instruction};
use super::refusal::Refusal;
use crate::binary::Image;
use crate::binary::image::{self, Area, Frame};
use crate::binary::inspection::START_UP_CODE;
use crate::binary::sites::{Callee, callee_in_slot};

/// An address this far outside the binary is still within a stub's reach.
const MARGIN: u64 = 1 << 16;

/// These leave a frame open for good, after the shim has noted where they go.
const CONTEXT_SWITCHES: [&str; 8] = [
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "getcontext",
    "setcontext",
    "swapcontext",
    "vfork",
];
/// A call of one of these can return more than once, or in another stack's turn.
const RETURN_AGAIN: [&str; 9] = [
    "setjmp",
    "_setjmp",
    "sigsetjmp",
    "__sigsetjmp",
    "getcontext",
    "swapcontext",
    "setcontext",
    "vfork",
    "__vfork",
];

/// glibc calls a thread's start routine and its destructors from these. The shim ends all frames between the two.
const THREAD_START_UP: [&str; 3] = ["start_thread", "__call_tls_dtors", "__nptl_deallocate_tsd"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A symbol says that a function starts here.
    Named,
    /// It starts as a function does, but may be a fragment.
    Unnamed,
    /// The compiler has moved it out of a function.
    Fragment,
    /// It runs before `main` or a thread's start routine, and is left out so that those are roots.
    StartUp,
}

pub struct Part {
    pub range: Range<u64>,
    pub role: Role,
    pub refusal: Option<Refusal>,
    /// The place of its unwind record among all of them.
    pub order: usize,
    pub landing_pads: Vec<u64>,
    frames: Vec<(u64, Frame)>,
}

/// What a function of another module means for its callers.
#[derive(Clone, Copy, PartialEq)]
pub enum Import {
    Ordinary,
    NeverReturns,
    /// Its call is over by the time that the shim has noted where it goes, or it returns more than once.
    ChangesContext,
    /// The shim takes a call of it for the landing of an exception, which ends the frames of all its callers.
    SetsLandingPad,
    /// The compiler or the start-up code calls it, rather than the program.
    Hook,
}

pub struct Code<'a> {
    image: &'a Image,
    pub is_fixed: bool,
    span: Range<u64>,
    /// The sections of code, by address, as are the next two.
    pub text: Vec<Range<u64>>,
    pub parts: Vec<Part>,
    pub pointers: &'a [u64],
    /// By the address of a slot or of its PLT entry: the slot, and what it is for.
    imports: FxHashMap<u64, (u64, Import)>,
}

impl<'a> Code<'a> {
    pub fn new(image: &'a Image) -> Code<'a> {
        let mut offsets: Vec<_> = image.unwind_entries().iter().map(|entry| entry.offset).collect();
        offsets.sort_unstable();
        let read = |context: &mut _, part| read_part(image, part, &offsets, context);
        let mut code = Code {
            image,
            is_fixed: image.is_fixed,
            span: image.span(),
            text: image.ranges_of(Area::Code).collect(),
            parts: image.parts().par_iter().with_min_len(256).map_init(UnwindContext::new, read).collect(),
            pointers: image.code_pointers(),
            imports: FxHashMap::default(),
        };
        code.read_imports();
        code.leave_out_glibc_start_up();
        code
    }

    fn read_imports(&mut self) {
        let image = self.image;
        for (slot, name) in image.imported_slots() {
            let import = match callee_in_slot(image, slot) {
                Callee::Hook(_) => Import::Hook,
                _ if START_UP_CODE.contains(&name) || ["mcount", "__fentry__"].contains(&name) => {
                    Import::Hook
                }
                _ if name == "_Unwind_SetIP" => Import::SetsLandingPad,
                _ if CONTEXT_SWITCHES.contains(&name) || RETURN_AGAIN.contains(&name) => {
                    Import::ChangesContext
                }
                Callee::NeverReturns => Import::NeverReturns,
                Callee::Other => Import::Ordinary,
            };
            self.imports.insert(slot, (slot, import));
        }
        for (entry, slot) in image.ranges_of(Area::Stubs).flat_map(|range| cpu::plt_entries(image, range)) {
            if let Some(&import) = self.imports.get(&slot) {
                self.imports.insert(entry, import);
            }
        }
    }

    /// Without its debug file, the caller of `main` has no name. `__libc_start_main` calls it, and it never returns.
    fn leave_out_glibc_start_up(&mut self) {
        let start = self.image.symbols().iter().find(|it| it.is_defined && &*it.name == "__libc_start_main");
        let Some(start) = start.and_then(|symbol| self.part_at(symbol.address)) else { return };
        for symbol in self.image.symbols().iter().filter(|symbol| THREAD_START_UP.contains(&&*symbol.name)) {
            if let Some(part) = self.part_at(symbol.address) {
                self.parts[part].role = Role::StartUp;
            }
        }
        for call in self.instructions_of(start).iter().filter(|it| it.flow == Flow::Call) {
            if let Some(callee) = self.part_at(call.operand)
                && self.parts[callee].role == Role::Unnamed
                && !self.instructions_of(callee).iter().any(|it| it.flow == Flow::Return)
            {
                self.parts[callee].role = Role::StartUp;
            }
        }
    }

    fn instructions_of(&self, part: usize) -> Vec<Instruction> {
        let (range, mut instructions) = (&self.parts[part].range, Vec::new());
        cpu::decode(self, range.start, self.bytes(range), &mut instructions);
        instructions
    }

    pub fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        self.image.code(range).unwrap_or_default()
    }

    pub fn bytes_of(&self, instruction: &Instruction) -> &'a [u8] {
        self.bytes(&(instruction.address..instruction.end()))
    }

    /// Whether a stub can reach `address`, wherever within reach of the binary it is put.
    pub fn is_near(&self, address: u64) -> bool {
        (self.span.start.saturating_sub(MARGIN)..self.span.end + MARGIN).contains(&address)
    }

    pub fn text_at(&self, address: u64) -> Option<&Range<u64>> {
        let before = &self.text[..self.text.partition_point(|text| text.start <= address)];
        before.last().filter(|text| text.contains(&address))
    }

    pub fn part_at(&self, address: u64) -> Option<usize> {
        self.image.part_index(address)
    }

    fn frame_at(&self, address: u64) -> Frame {
        let frames = self.part_at(address).map_or(&[][..], |part| &self.parts[part].frames);
        frames[..frames.partition_point(|&(start, _)| start <= address)]
            .last()
            .map_or(Frame::Unknown, |it| it.1)
    }

    /// Whether the return address is on top of the stack at `address`.
    pub fn is_frameless(&self, address: u64) -> bool {
        self.frame_at(address) == Frame::Empty
    }

    pub fn has_frame_pointer(&self, address: u64) -> bool {
        self.frame_at(address) == Frame::Anchored
    }

    /// Where the four-byte offsets at `table` lead, for as long as that is into code.
    pub fn table_entries(&self, table: u64) -> impl Iterator<Item = u64> {
        let is_in_function = self.text_at(table).is_some() && self.part_at(table).is_some();
        let bytes = if is_in_function { &[] } else { self.image.bytes_from(table) };
        let offsets = bytes.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes));
        // An entry for a case that cannot happen may point just past the last function.
        let is_code = |&to: &u64| self.text_at(to).or_else(|| self.text_at(to.wrapping_sub(1))).is_some();
        offsets.map(move |offset| table.wrapping_add_signed(offset.into())).take_while(is_code)
    }

    /// The slot through which a call or jump reaches another module, and what it is for.
    pub fn import_used_by(&self, instruction: &Instruction) -> Option<(u64, Import)> {
        let is_jump = instruction.is_direct_jump() || matches!(instruction.flow, Flow::IndirectJump(_));
        if !is_jump && !instruction.is_call() {
            return None;
        }
        let is_through_slot = instruction.relative_field != 0;
        let &(slot, import) = self.imports.get(&instruction.operand)?;
        let is_use = is_jump || self.can_redirect_call(instruction);
        (is_use && is_through_slot == (slot == instruction.operand)).then_some((slot, import))
    }

    /// Whether it is a call that can go to a stub instead, from which a jump reaches its callee.
    pub fn can_redirect_call(&self, instruction: &Instruction) -> bool {
        cpu::is_plain_call(instruction, self.bytes_of(instruction)) && self.is_near(instruction.operand)
    }
}

fn read_part(
    image: &Image,
    part: &image::Part,
    offsets: &[usize],
    context: &mut UnwindContext<usize>,
) -> Part {
    let (range, entries, symbols) =
        (part.range.clone(), image.unwind_entries(), image.symbols_at(part.range.start));
    let entry = entries.get(entries.partition_point(|entry| entry.range.start < range.start));
    let (frames, landings) = (image.frames(part, context).unwrap_or_default(), image.landings(part));
    let is_named = |names: &[&str]| symbols.iter().any(|symbol| names.contains(&&*symbol.name));
    let first_frame = frames.first().map_or(Frame::Unknown, |&(_, frame)| frame);
    let role = match first_frame {
        Frame::Outermost => Role::StartUp,
        // The resolver of an ifunc only runs for the loader, and has the name of the function that it chooses.
        _ if is_named(&START_UP_CODE) || symbols.iter().any(|symbol| symbol.is_indirect) => Role::StartUp,
        Frame::Fixed | Frame::Anchored => Role::Fragment,
        _ if part.is_cold => Role::Fragment,
        _ if symbols.is_empty() => Role::Unnamed,
        _ => Role::Named,
    };
    let all_symbols = image.symbols();
    let next_symbol = all_symbols.get(all_symbols.partition_point(|symbol| symbol.address <= range.start));
    let refusal = if is_named(&CONTEXT_SWITCHES) {
        Some(Refusal::NeverReturnsNormally)
    } else if first_frame == Frame::Unknown || landings.is_none() {
        Some(Refusal::NoUnwindData)
    } else if frames.iter().any(|&(_, frame)| matches!(frame, Frame::Outermost | Frame::Unknown)) {
        Some(Refusal::IrregularFrame)
    } else if next_symbol.is_some_and(|symbol| symbol.address < range.end) {
        Some(Refusal::SharedCode)
    } else {
        None
    };
    let mut landing_pads: Vec<_> = landings.into_iter().flatten().map(|landing| landing.pad).collect();
    landing_pads.dedup();
    let order = entry.map_or(0, |entry| offsets.partition_point(|&offset| offset < entry.offset));
    Part { range, role, refusal, order, landing_pads, frames }
}
