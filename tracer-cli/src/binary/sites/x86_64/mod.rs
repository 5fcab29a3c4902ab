//! Sites in x86-64 code.
//!
//! A first pass over all code finds which parts belong together and have hooks. Each such unit is then turned
//! into [`step`]s, given all its ways in and through by [`graph`], and run by [`flow`].

mod flow;
mod graph;
mod step;
// They need an assembler for this CPU, and for ELF.
#[cfg(all(test, target_arch = "x86_64", target_os = "linux"))]
mod tests;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use super::Site;
use super::callee::{Callee, callee_in_slot};
use crate::binary::image::{Area, Image};
use crate::binary::x86_64::slot_of_stub;

/// What a unit needs to know of the code around it.
struct Survey<'a> {
    image: &'a Image,
    /// By the address of their first instruction.
    callees: FxHashMap<u64, Callee>,
    /// The addresses that instructions call or take, sorted.
    referenced: Vec<u64>,
}

pub fn find(image: &Image) -> Vec<Site> {
    let mut survey = Survey { image, callees: FxHashMap::default(), referenced: Vec::new() };
    let mut units = Units((0..image.parts().len()).collect());
    let has_hooks: Vec<_> =
        (0..image.parts().len()).map(|index| survey.read_part(index, &mut units)).collect();
    survey.referenced.sort_unstable();
    survey.referenced.dedup();

    let mut members: Vec<_> = (0..image.parts().len()).map(|index| (units.root(index), index)).collect();
    members.sort_unstable();
    let (mut sites, mut reader) = (Vec::new(), step::Reader::new(&survey));
    for unit in members.chunk_by(|a, b| a.0 == b.0).filter(|unit| unit.iter().any(|it| has_hooks[it.1])) {
        let parts: Vec<_> = unit.iter().map(|&(_, index)| &image.parts()[index]).collect();
        let mut code = reader.read(&parts);
        if let Some(graph) = graph::Graph::new(&survey, &parts, &code) {
            flow::find_owners(image, &graph, &mut code);
        }
        sites.append(&mut code.sites);
    }
    sites.sort_unstable_by_key(|site| site.address);
    sites
}

/// Disjoint sets of parts.
struct Units(Vec<usize>);

impl Units {
    fn root(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a] = b;
    }
}

impl Survey<'_> {
    /// Returns whether it has anything to do with a hook.
    fn read_part(&mut self, index: usize, units: &mut Units) -> bool {
        let (image, range) = (self.image, &self.image.parts()[index].range);
        let mut decoder =
            Decoder::with_ip(64, image.code(range).unwrap_or_default(), range.start, DecoderOptions::NONE);
        let (mut instruction, mut has_hooks, mut returns) = (Instruction::default(), false, false);
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let flow = instruction.flow_control();
            if instruction.op0_kind() == OpKind::NearBranch64 {
                let target = instruction.near_branch64();
                if flow != FlowControl::Call && range.contains(&target) {
                    continue;
                }
                returns |= flow != FlowControl::Call;
                if image.area(target) == Some(Area::Stubs) {
                    let callee = *self.callees.entry(target).or_insert_with(|| stub(image, target));
                    has_hooks |= matches!(callee, Callee::Hook(_));
                } else if flow == FlowControl::Call {
                    self.referenced.push(target);
                } else if let Some(other) =
                    image.part_index(target).filter(|&it| image.parts()[it].range.start != target)
                {
                    units.join(index, other);
                }
            } else if instruction.is_ip_rel_memory_operand() {
                match instruction.mnemonic() {
                    Mnemonic::Lea => self.referenced.push(instruction.ip_rel_memory_address()),
                    _ => {
                        has_hooks |= matches!(
                            callee_in_slot(image, instruction.ip_rel_memory_address()),
                            Callee::Hook(_)
                        )
                    }
                }
            } else if image.is_fixed {
                self.referenced.extend(constant_in_code(image, &instruction));
            }
            returns |=
                matches!(flow, FlowControl::Return | FlowControl::IndirectBranch) || instruction.is_invalid();
        }
        // Anything else may run on into the next part.
        if !returns && matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Ud2) {
            self.callees.insert(range.start, Callee::NeverReturns);
        }
        has_hooks
    }

    fn callee(&self, address: u64) -> Callee {
        self.callees.get(&address).copied().unwrap_or(Callee::Other)
    }
}

/// The address in code that an instruction of a fixed executable moves somewhere.
fn constant_in_code(image: &Image, instruction: &Instruction) -> Option<u64> {
    let moves =
        matches!(instruction.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64);
    let value = moves.then(|| instruction.immediate(1))?;
    matches!(image.area(value), Some(Area::Code | Area::Stubs)).then_some(value)
}

fn stub(image: &Image, address: u64) -> Callee {
    slot_of_stub(image, address).map_or(Callee::Other, |slot| callee_in_slot(image, slot))
}
