//! Writes the stubs of a function, and the edits that lead to them.
//!
//! An event is this sequence. The hook keeps all other registers and the flags, restores `rdi`, and returns with the
//! stack pointer back where it was.
//!
//! ```text
//! lea  rsp, [rsp - 128]
//! push rdi
//! lea  rdi, [rip + function]
//! call [rip + hook]
//! ```
//!
//! For an event with values, `rdi` gets the address of its recipe, which stands before the function's stubs.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use tracer_rt::plan::{Edit, Header, RED_ZONE};
use tracer_rt::recipe::Head;

use crate::instrument::plan::body::Exit;
use crate::instrument::plan::code::Code;
use crate::instrument::plan::instruction::{Flow, Instruction};
use crate::instrument::plan::output::{Output, Probes, Row};
use crate::instrument::plan::placement::{Event, Hook, Link, Placement};
use crate::values::{Moment, Signature};

const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const CALL: u8 = 0xe8;
/// It has no effect on a direct call but to make it a byte longer.
const ADDRESS_SIZE_PREFIX: u8 = 0x67;
const BELOW: u8 = 2;
const LOAD_ADDRESS_INTO_RDI: [u8; 3] = [0x48, 0x8d, 0x3d];

struct Emitter<'a> {
    code: &'a Code<'a>,
    placement: &'a Placement<'a>,
    out: &'a mut Output,
    /// The offset of each moved node's copy.
    copies: FxHashMap<usize, u32>,
    /// Displacements that are to lead to the copy of a node.
    pending: Vec<(usize, usize)>,
    probes: Probes<'a>,
    /// Where each is in the stubs.
    recipes: FxHashMap<Recipe, u32>,
}

/// What the probe hook is to do for a probed function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Recipe {
    function: u64,
    /// Those of a [`Head`] that do not follow from the function's signature.
    flags: u8,
    /// At a tail call, the result is yet to be made.
    reads_values: bool,
}

/// Adds the function's stubs and edits to `out`.
pub fn emit(code: &Code, placement: &Placement, probes: Probes, out: &mut Output) {
    let (copies, pending, recipes) = Default::default();
    let mut emitter = Emitter { code, placement, out, copies, pending, probes, recipes };
    if placement.signature.is_some() || placement.is_successor {
        let at_exits = (0..placement.body.nodes.len()).flat_map(|node| emitter.exit_recipes(node));
        let all: Vec<_> = emitter.entry_recipe().into_iter().chain(at_exits).collect();
        all.into_iter().for_each(|recipe| emitter.put_recipe(recipe));
    }
    let linked = emitter.copy_windows();
    for (field, node) in std::mem::take(&mut emitter.pending) {
        emitter.point(field, emitter.copies[&node]);
    }
    for (node, body_node) in placement.body.nodes.iter().enumerate() {
        let instruction = &body_node.instruction;
        if instruction.is_call() && placement.departures.contains_key(&node) {
            emitter.redirect_call(node, instruction);
        } else if instruction.is_direct_jump() && !placement.is_moved(node) {
            match body_node.target {
                Some(target) if emitter.copies.contains_key(&target) && !linked.contains(&target) => {
                    emitter.redirect_jump(node, instruction, emitter.copies[&target]);
                }
                None if emitter.has_exit_events(node) => {
                    let stub = emitter.offset();
                    emitter.tail_call(node, instruction);
                    emitter.redirect_jump(node, instruction, stub);
                }
                _ => {}
            }
        }
    }
}

/// The condition of a conditional jump, as its opcode has it.
fn condition(bytes: &[u8]) -> u8 {
    let is_long = bytes.len() >= 6 && bytes[bytes.len() - 6] == 0x0f;
    bytes[bytes.len() - if is_long { 5 } else { 2 }] & 0xf
}

impl Emitter<'_> {
    fn offset(&self) -> u32 {
        self.out.stubs.len() as u32
    }

    fn put(&mut self, bytes: &[u8]) {
        self.out.stubs.extend_from_slice(bytes);
    }

    /// Says that what follows stands for the instruction at `original`, with `depth` more bytes on the stack.
    fn stand_for(&mut self, original: u64, depth: i32) {
        self.out.add_row(Row { offset: self.offset(), original: original as u32, depth });
    }

    /// Writes an instruction that ends with the displacement of an address in the binary.
    fn put_to_binary(&mut self, opcode: &[u8], address: u64) {
        self.put(opcode);
        self.out.fixups.push(self.offset());
        self.put(&(address as u32).wrapping_sub(self.offset() + 4).to_le_bytes());
    }

    /// Writes a jump whose displacement [`Emitter::point`] fills in, and returns where that is.
    fn put_open_jump(&mut self, opcode: &[u8]) -> usize {
        self.put(opcode);
        self.put(&[0; 4]);
        self.out.stubs.len() - 4
    }

    fn point(&mut self, field: usize, to: u32) {
        self.out.stubs[field..][..4].copy_from_slice(&to.wrapping_sub(field as u32 + 4).to_le_bytes());
    }

    /// `lea rsp, [rsp + bytes]`, which leaves the flags alone.
    fn move_stack_pointer(&mut self, bytes: i32) {
        match i8::try_from(bytes) {
            Ok(small) => self.put(&[0x48, 0x8d, 0x64, 0x24, small as u8]),
            Err(_) => self.put(&[&[0x48, 0x8d, 0xa4, 0x24][..], &bytes.to_le_bytes()].concat()),
        }
    }

    /// Writes `bytes`, which end as `instruction` does, and keeps any relative address in them pointing to its target.
    fn put_like(&mut self, bytes: &[u8], instruction: &Instruction) {
        self.put(bytes);
        if instruction.relative_field != 0 {
            let field = self.offset() - u32::from(instruction.len - instruction.relative_field);
            let displacement = (instruction.operand as u32).wrapping_sub(self.offset());
            self.out.stubs[field as usize..][..4].copy_from_slice(&displacement.to_le_bytes());
            self.out.fixups.push(field);
        }
    }

    fn entry_recipe(&self) -> Option<Recipe> {
        let Placement { is_traced, signature, body, .. } = self.placement;
        (*is_traced && signature.is_some()).then_some(Recipe {
            function: body.address,
            flags: 0,
            reads_values: true,
        })
    }

    /// Those of the function's own probe, or of the probes whose tail calls lead to it.
    fn exit_recipes(&self, node: usize) -> Vec<Recipe> {
        let Placement { body, is_successor, .. } = self.placement;
        let (jump, tail_calls) = (&body.nodes[node].instruction, self.probes.tail_calls);
        let goes_on = |function| jump.is_direct_jump() && tail_calls.leads_to(function, jump.operand);
        let recipe = |function, flags| Recipe {
            function,
            flags: Head::RETURN | flags,
            reads_values: jump.is_return(),
        };
        match self.placement.signature.filter(|_| self.placement.is_traced) {
            _ if body.nodes[node].exit == Exit::Never => Vec::new(),
            Some(_) if goes_on(body.address) => vec![recipe(body.address, Head::HANDS_OVER)],
            Some(signature) if signature.has_outputs() => vec![recipe(body.address, 0)],
            None if *is_successor => {
                let ending = tail_calls.predecessors_of(body.address).iter().filter(|&&it| !goes_on(it));
                ending.map(|&function| recipe(function, Head::IF_HANDED_OVER)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Writes a [`Head`] and its steps, unless it has done so already.
    fn put_recipe(&mut self, recipe @ Recipe { function, mut flags, reads_values }: Recipe) {
        if self.recipes.contains_key(&recipe) {
            return;
        }
        let (start, signature) = (self.offset(), &self.probes.selection.probes[&function]);
        let moment = if flags & Head::RETURN == 0 { Moment::Entry } else { Moment::Return };
        let steps = if reads_values { signature.steps(moment) } else { &[] };
        flags |= if signature.is_long(moment) { Head::LONG } else { 0 };
        flags |= if signature.replaces_process { Head::REPLACES_PROCESS } else { 0 };
        self.recipes.insert(recipe, start);
        self.put_to_binary(&[], function);
        self.put(&Signature::check(function, &signature.to_bytes(), moment).to_le_bytes());
        self.put(&(steps.len() as u16).to_le_bytes());
        self.put(&[flags]);
        debug_assert_eq!((self.offset() - start) as usize, size_of::<Head>());
        self.put(steps.as_flattened());
    }

    /// `depth` is how much is on the stack that was not there at `original`.
    fn event(&mut self, event: Event, original: u64, depth: i32) {
        let is_own_entry = event.hook == Hook::Entry && event.function == self.placement.body.address;
        self.event_with(self.entry_recipe().filter(|_| is_own_entry), event, original, depth);
    }

    fn event_with(&mut self, recipe: Option<Recipe>, event: Event, original: u64, depth: i32) {
        // The hook takes the place of the return address to be a red zone above what is pushed.
        let skipped = RED_ZONE as i32 - event.frame;
        self.stand_for(original, depth);
        self.move_stack_pointer(-skipped);
        self.stand_for(original, depth + skipped);
        self.put(&[0x57]);
        self.stand_for(original, depth + skipped + 8);
        match recipe {
            Some(recipe) => {
                let field = self.put_open_jump(&LOAD_ADDRESS_INTO_RDI);
                self.point(field, self.recipes[&recipe]);
            }
            None => self.put_to_binary(&LOAD_ADDRESS_INTO_RDI, event.function),
        }
        let hook = match event.hook {
            _ if recipe.is_some() => offset_of!(Header, probe_hook),
            Hook::Entry => offset_of!(Header, entry_hook),
            Hook::Exit => offset_of!(Header, exit_hook),
        };
        let field = self.put_open_jump(&[0xff, 0x15]);
        self.point(field, hook as u32);
        self.out.header_references.push(field as u32);
        if event.frame != 0 {
            self.stand_for(original, depth - event.frame);
            self.move_stack_pointer(-event.frame);
        }
        self.stand_for(original, depth);
    }

    fn has_exit_events(&self, node: usize) -> bool {
        let Placement { is_traced, is_successor, body, departures, .. } = self.placement;
        ((*is_traced || *is_successor) && body.nodes[node].exit != Exit::Never)
            || departures.contains_key(&node)
    }

    fn exit_events(&mut self, node: usize, original: u64) {
        let Placement { is_traced, body, departures, .. } = self.placement;
        let (exit, recipes) =
            (Event { hook: Hook::Exit, function: body.address, frame: 0 }, self.exit_recipes(node));
        if *is_traced && recipes.is_empty() {
            self.event(exit, original, 0);
        }
        recipes.into_iter().for_each(|recipe| self.event_with(Some(recipe), exit, original, 0));
        for &event in departures.get(&node).into_iter().flatten() {
            self.event(event, original, 0);
        }
    }

    fn tail_call(&mut self, node: usize, jump: &Instruction) {
        self.exit_events(node, jump.address);
        self.put_to_binary(&[JUMP], jump.operand);
    }

    /// Copies the windows and links them. Returns the nodes that the function's jumps can still reach in place.
    fn copy_windows(&mut self) -> Vec<usize> {
        let (placement, mut linked) = (self.placement, Vec::new());
        let mut windows: Vec<_> = placement.windows.iter().collect();
        windows.sort_unstable_by_key(|window| window.nodes.start());
        for window in windows {
            let (first, last) = (*window.nodes.start(), *window.nodes.end());
            let start = placement.body.nodes[first].instruction.address;
            let original = start..placement.body.nodes[last].instruction.end();
            let stub = self.offset();
            match window.link {
                Link::Unreached => self.out.add_edit(self.code, original, &[], 0),
                Link::Jump => {
                    self.out.add_edit(self.code, original, &to_stub(&[JUMP], start, stub), Edit::TO_STUB)
                }
                Link::Trampoline(trampoline) => {
                    self.out.add_edit(
                        self.code,
                        original,
                        &[SHORT_JUMP, trampoline.wrapping_sub(start + 2) as u8],
                        0,
                    );
                    self.trampoline(trampoline, stub);
                }
            }
            match placement.arrivals.get(&first) {
                Some(&event) => self.event(event, start, 0),
                None if window.link != Link::Unreached => linked.push(first),
                None => {}
            }
            window.nodes.clone().for_each(|node| self.copy(node));
            // The copy of a next instruction that has moved too comes right after this one.
            let instruction = &placement.body.nodes[last].instruction;
            let runs_on = placement.body.adjoins_previous(last + 1)
                && placement.is_moved(last + 1)
                && !placement.arrivals.contains_key(&(last + 1));
            if instruction.falls_through() && !runs_on {
                self.stand_for(instruction.end(), 0);
                self.put_to_binary(&[JUMP], instruction.end());
            }
        }
        linked
    }

    fn copy(&mut self, node: usize) {
        let body_node = &self.placement.body.nodes[node];
        let (instruction, bytes) = (&body_node.instruction, self.code.bytes_of(&body_node.instruction));
        self.copies.insert(node, self.offset());
        self.out.copies.push([instruction.address as u32, self.offset()]);
        self.stand_for(instruction.address, 0);
        match instruction.flow {
            Flow::Padding => {}
            Flow::Jump if self.has_exit_events(node) => self.tail_call(node, instruction),
            Flow::Branch if self.has_exit_events(node) => {
                let not_taken = self.put_open_jump(&[0x0f, 0x80 | condition(bytes) ^ 1]);
                self.tail_call(node, instruction);
                self.point(not_taken, self.offset());
            }
            Flow::Jump => self.jump_like(&[JUMP], node),
            Flow::Branch => self.jump_like(&[0x0f, 0x80 | condition(bytes)], node),
            _ if !self.has_exit_events(node) => self.put_like(bytes, instruction),
            _ if body_node.exit == Exit::IfOutside => self.exit_if_outside(node, instruction),
            _ => {
                self.exit_events(node, instruction.address);
                self.put_like(bytes, instruction);
            }
        }
    }

    fn jump_like(&mut self, opcode: &[u8], node: usize) {
        let body_node = &self.placement.body.nodes[node];
        match body_node.target.filter(|&target| self.placement.is_moved(target)) {
            Some(target) => {
                let field = self.put_open_jump(opcode);
                self.pending.push((field, target));
            }
            None => self.put_to_binary(opcode, body_node.instruction.operand),
        }
    }

    /// Compares the target of an indirect jump with the function's ranges, to tell a tail call from a `goto`.
    fn exit_if_outside(&mut self, node: usize, jump: &Instruction) {
        let (body, bytes, red_zone) = (self.placement.body, self.code.bytes_of(jump), RED_ZONE as i32);
        self.move_stack_pointer(-red_zone);
        // push rdi; pushfq; push rax
        for (pushed, push) in [0x57, 0x9c, 0x50].into_iter().enumerate() {
            self.stand_for(jump.address, red_zone + 8 * pushed as i32);
            self.put(&[push]);
        }
        self.stand_for(jump.address, red_zone + 24);
        // `mov rdi, operand`, made of the jump's own ModRM byte and what follows it. No prefix is 0xff.
        let opcode = bytes.iter().position(|&byte| byte == 0xff).unwrap_or(0);
        let rex = bytes[..opcode].last().filter(|&&byte| byte & 0xf0 == 0x40).map_or(0, |rex| rex & 3);
        self.put_like(&[&[0x48 | rex, 0x8b, bytes[opcode + 1] | 0x38], &bytes[opcode + 2..]].concat(), jump);
        let mut inside = Vec::new();
        for range in &body.ranges {
            // A jump to the entry meets the entry's event again, and so is a tail call.
            let start = range.start + u64::from(range.start == body.address);
            // lea rax, [start]; neg rax; add rax, rdi; cmp rax, length; jb inside
            self.put_to_binary(&[0x48, 0x8d, 0x05], start);
            self.put(&[0x48, 0xf7, 0xd8, 0x48, 0x01, 0xf8, 0x48, 0x3d]);
            self.put(&((range.end - start) as u32).to_le_bytes());
            inside.push(self.put_open_jump(&[0x0f, 0x80 | BELOW]));
        }
        for is_exit in [true, false] {
            if !is_exit {
                inside.iter().for_each(|&field| self.point(field, self.offset()));
            }
            // pop rax; popfq; pop rdi
            for (popped, pop) in [0x58, 0x9d, 0x5f].into_iter().enumerate() {
                self.stand_for(jump.address, red_zone + 24 - 8 * popped as i32);
                self.put(&[pop]);
            }
            self.stand_for(jump.address, red_zone);
            self.move_stack_pointer(red_zone);
            self.stand_for(jump.address, 0);
            if is_exit {
                self.exit_events(node, jump.address);
            }
            self.put_like(bytes, jump);
        }
    }

    fn trampoline(&mut self, address: u64, stub: u32) {
        let jump = to_stub(&[JUMP], address, stub);
        self.out.add_edit(self.code, address..address, &jump, Edit::TO_STUB | Edit::TRAMPOLINE);
    }

    /// Changes only the displacement of a jump that stays.
    fn redirect_jump(&mut self, node: usize, jump: &Instruction, stub: u32) {
        match self.placement.detours.iter().find(|&&(detoured, _)| detoured == node) {
            Some(&(_, trampoline)) => {
                let displacement = [trampoline.wrapping_sub(jump.end()) as u8];
                self.out.add_edit(self.code, jump.end() - 1..jump.end(), &displacement, 0);
                self.trampoline(trampoline, stub);
            }
            None => {
                let field = jump.end() - 4;
                self.out.add_edit(self.code, field..jump.end(), &to_stub(&[], field, stub), Edit::TO_STUB);
            }
        }
        self.out.add_edit(self.code, jump.address..jump.end(), &[], 0);
    }

    /// The call stays where it is, with the same return address, and its stub jumps on to the callee.
    fn redirect_call(&mut self, node: usize, call: &Instruction) {
        let stub = self.offset();
        for &event in &self.placement.departures[&node] {
            self.event(event, call.address, 8);
        }
        self.put_to_binary(if call.flow == Flow::Call { &[JUMP] } else { &[0xff, 0x25] }, call.operand);
        let opcode: &[u8] = if call.len == 5 { &[CALL] } else { &[ADDRESS_SIZE_PREFIX, CALL] };
        let replacement = to_stub(opcode, call.address, stub);
        self.out.add_edit(self.code, call.address..call.end(), &replacement, Edit::TO_STUB);
    }
}

/// An instruction at `address` in the binary that ends with the displacement of a stub.
fn to_stub(opcode: &[u8], address: u64, stub: u32) -> Vec<u8> {
    let end = address as u32 + opcode.len() as u32 + 4;
    [opcode, &stub.wrapping_sub(end).to_le_bytes()].concat()
}
