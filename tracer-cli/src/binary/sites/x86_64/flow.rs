//! Follows constants through registers and stack slots, along all edges, until nothing changes.
//!
//! A hook's argument is only ever loaded from a slot that the compiler has put it in, and that no pointer leads
//! to. So a store through a register that is not known to point into the frame is taken to miss the slots.

use std::collections::BTreeSet;

use super::graph::Graph;
use super::step::{Op, Place, RBP, RDI, RSP, Unit, Value};
use crate::binary::image::{Area, Image};
use crate::binary::sites::Owner;

/// rax, rcx, rdx, rsi, rdi and r8 to r11.
const CALLER_SAVED: u16 = 0b0000_1111_1100_0111;
/// Once the stack pointer has been aligned it stands for this offset, far from what the frame pointer reaches.
const ALIGNED: i32 = -(1 << 30);
/// More slots than this are not remembered.
const MAX_SLOTS: usize = 256;
/// A unit is given up after this many passes' worth of work.
const MAX_PASSES: usize = 200;

#[derive(Clone)]
struct State {
    registers: [Value; 16],
    /// Eight bytes each, and none unknown.
    slots: Vec<(i32, Value)>,
}

impl State {
    fn unknown() -> State {
        State { registers: [Value::Unknown; 16], slots: Vec::new() }
    }

    /// Forgets what `other` does not agree on. Returns whether that was anything.
    fn meet(&mut self, other: &State) -> bool {
        let (mut changed, slots) = (false, self.slots.len());
        for (own, other) in self.registers.iter_mut().zip(&other.registers) {
            if own != other && *own != Value::Unknown {
                (*own, changed) = (Value::Unknown, true);
            }
        }
        self.slots.retain(|slot| other.slots.contains(slot));
        changed || self.slots.len() < slots
    }

    fn pointer(&self, Place { base, offset }: Place) -> Value {
        match self.registers[base] {
            value if offset == 0 => value,
            Value::Stack(at) => Value::Stack(at.wrapping_add(offset)),
            _ => Value::Unknown,
        }
    }

    fn load(&self, place: Place) -> Value {
        let Value::Stack(at) = self.pointer(place) else { return Value::Unknown };
        self.slots.iter().find(|slot| slot.0 == at).map_or(Value::Unknown, |slot| slot.1)
    }

    fn store(&mut self, place: Place, bytes: u32, value: Value) {
        match self.pointer(place) {
            Value::Stack(at) => {
                self.slots.retain(|&(slot, _)| {
                    !(-7..i64::from(bytes)).contains(&(i64::from(slot) - i64::from(at)))
                });
                if matches!(value, Value::Address(_) | Value::Slot(_)) && self.slots.len() < MAX_SLOTS {
                    self.slots.push((at, value));
                }
            }
            // After an `alloca` the slots hang on the frame pointer, and this is an argument of a call.
            _ if place.base == RSP && !matches!(self.registers[RBP], Value::Stack(_)) => self.slots.clear(),
            _ => {}
        }
    }

    fn clobber(&mut self, mut registers: u16) {
        while registers != 0 {
            self.registers[registers.trailing_zeros() as usize] = Value::Unknown;
            registers &= registers - 1;
        }
    }

    fn move_stack(&mut self, base: usize, offset: i32) {
        self.registers[RSP] = self.pointer(Place { base, offset });
    }

    fn apply(&mut self, op: Op, graph: &Graph) {
        match op {
            Op::Clobber(registers, store) => {
                store.inspect(|&(place, bytes)| self.store(place, bytes, Value::Unknown));
                self.clobber(registers);
            }
            Op::Set(to, value) => self.registers[to] = value,
            Op::Point(to, place) => self.registers[to] = self.pointer(place),
            Op::Choose(to, from) if self.registers[to] != self.registers[from] => {
                self.registers[to] = Value::Unknown
            }
            Op::Add(to, from) => {
                let case = |value| match value {
                    Value::Address(table) if graph.tables.contains_key(&table.into()) => {
                        Some(Value::Case(table))
                    }
                    _ => None,
                };
                self.registers[to] =
                    case(self.registers[from]).or(case(self.registers[to])).unwrap_or(Value::Unknown);
            }
            Op::Load(to, place) => self.registers[to] = self.load(place),
            Op::Store(place, from) => self.store(place, 8, self.registers[from]),
            Op::StoreValue(place, value) => self.store(place, 8, value),
            Op::Push => {
                self.move_stack(RSP, -8);
                self.store(Place { base: RSP, offset: 0 }, 8, Value::Unknown);
            }
            Op::Pop(to) => {
                self.move_stack(RSP, 8);
                self.registers[to] = Value::Unknown;
            }
            Op::Leave => {
                self.move_stack(RBP, 8);
                self.registers[RBP] = Value::Unknown;
            }
            Op::AlignStack => {
                let is_first = matches!(self.registers[RSP], Value::Stack(at) if at > ALIGNED / 2);
                self.registers[RSP] = if is_first { Value::Stack(ALIGNED) } else { Value::Unknown };
                self.slots.retain(|&(slot, _)| slot > ALIGNED / 2);
            }
            Op::Call { .. } => self.clobber(CALLER_SAVED),
            _ => {}
        }
    }
}

struct Flow<'a> {
    graph: &'a Graph,
    /// At the start of each block. One more stands for every indirect jump whose table is not known.
    states: Vec<Option<Box<State>>>,
    pending: BTreeSet<usize>,
    /// The labels that some indirect jump has reached.
    jumped_to: Vec<bool>,
    /// The first argument at each site, as of the last visit.
    arguments: Vec<Value>,
    budget: usize,
}

/// Gives the unit's sites their owners.
pub fn find_owners(image: &Image, graph: &Graph, unit: &mut Unit) {
    let len = unit.steps.len();
    let mut flow = Flow {
        graph,
        states: vec![None; len + 1],
        pending: BTreeSet::new(),
        jumped_to: vec![false; len],
        arguments: vec![Value::Unknown; unit.sites.len()],
        budget: len * MAX_PASSES,
    };
    if flow.solve(unit).is_some() {
        for (site, argument) in unit.sites.iter_mut().zip(flow.arguments) {
            let is_code = |address: u32| matches!(image.area(address.into()), Some(Area::Code | Area::Stubs));
            site.owner = match argument {
                Value::Address(address) if is_code(address) => Some(Owner::Address(address.into())),
                Value::Slot(slot) => Some(Owner::Slot(slot.into())),
                _ => None,
            };
        }
    }
}

impl Flow<'_> {
    fn solve(&mut self, unit: &Unit) -> Option<()> {
        let (graph, mut entered) = (self.graph, State::unknown());
        entered.registers[RSP] = Value::Stack(0);
        graph.entries.iter().for_each(|&entry| self.reach(entry, &entered));
        graph.side_doors.iter().for_each(|&door| self.reach(door, &State::unknown()));
        self.settle(unit)?;
        // Code that nothing is known to reach is either dead, or reached in some way that was not foreseen.
        for index in (0..unit.steps.len()).filter(|&index| graph.nodes[index].starts_block) {
            if self.states[index].is_none() {
                self.reach(index, &State::unknown());
                self.settle(unit)?;
            }
        }
        for &label in &graph.labels {
            if !self.jumped_to[label] {
                self.reach(label, &State::unknown());
            }
        }
        self.settle(unit)
    }

    fn reach(&mut self, block: usize, state: &State) {
        let changed = match &mut self.states[block] {
            Some(known) => known.meet(state),
            unknown => unknown.replace(Box::new(state.clone())).is_none(),
        };
        self.pending.extend(changed.then_some(block));
    }

    fn jump(&mut self, labels: &[usize], state: &State) -> Option<()> {
        self.budget = self.budget.checked_sub(labels.len() / 8)?;
        for &label in labels {
            self.jumped_to[label] = true;
            self.reach(label, state);
        }
        Some(())
    }

    fn settle(&mut self, unit: &Unit) -> Option<()> {
        let (graph, anywhere, mut state, mut last) = (self.graph, unit.steps.len(), State::unknown(), 0);
        // Sweeping forwards lets a loop's changes gather before it is run again.
        while let Some(start) = self.pending.range(last..).next().or(self.pending.first()).copied() {
            self.pending.remove(&start);
            let known = self.states[start].as_ref()?;
            (state.registers, last) = (known.registers, start);
            state.slots.clone_from(&known.slots);
            if start == anywhere {
                self.jump(&graph.labels, &state)?;
            }
            for (index, (step, node)) in unit.steps.iter().zip(&graph.nodes).enumerate().skip(start) {
                if index > start && node.starts_block {
                    self.reach(index, &state);
                    break;
                }
                self.budget = self.budget.checked_sub(1)?;
                step.site.inspect(|&site| self.arguments[site as usize] = state.registers[RDI]);
                state.apply(step.op, graph);
                node.edge.inspect(|&target| self.reach(target as usize, &state));
                let table = match step.op {
                    Op::JumpTo(register) => Some(match state.registers[register] {
                        Value::Case(table) => Some(table.into()),
                        _ => None,
                    }),
                    Op::JumpThrough(table) => Some(table),
                    _ => None,
                };
                match table.map(|table| graph.tables.get(&table?)) {
                    Some(Some(targets)) => self.jump(targets, &state)?,
                    Some(None) => self.reach(anywhere, &state),
                    None => {}
                }
                if !step.op.goes_on() || node.ends_part {
                    break;
                }
            }
        }
        Some(())
    }
}
