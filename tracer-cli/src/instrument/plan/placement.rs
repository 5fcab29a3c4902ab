//! Chooses which instructions of a function move to its stubs, and how control gets there.
//!
//! A *window* is a run of instructions that move. A jump over its first bytes leads to their copies. Only its first
//! instruction may be pinned, and each jump to one of the others is redirected to that one's copy: a long jump in
//! place, and a short one through a *trampoline* or by moving too. A trampoline is a long jump nearby, in padding or in
//! bytes that a window has vacated. It also serves a window that only has room for a short jump.
//!
//! The search tries the cheapest windows first, and takes back what does not work out.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::body::{Body, Exit};
use super::code::{Code, Import};
use super::cpu::{self, JUMP_BYTES, SHORT_JUMP_BYTES};
use super::instruction::{Flow, Instruction};
use super::space::{Byte, Space};
use crate::values::Signature;

/// A window starts at most this many bytes before the instruction that it is for.
const MAX_LEAD: u64 = 40;
/// How many windows are tried for one event at one level. It bounds the time that any input takes.
const MAX_ATTEMPTS: u32 = 200;
/// An event can be put off until the stack has grown by this much.
const MAX_GROWTH: i32 = 64;

const UNUSED: [Byte; 2] = [Byte::Padding, Byte::Vacated];

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Entry,
    Exit,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub hook: Hook,
    /// The function's address, or for a call of another module that of its slot in the offset table.
    pub function: u64,
    /// How far above the stack pointer the call's return address is, or was.
    pub frame: i32,
}

/// How control that arrives at a window's first address gets to the stub.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// None does: all that leads there has moved, or is redirected.
    Unreached,
    Jump,
    /// A short jump to the trampoline at this address.
    Trampoline(u64),
}

pub struct Window {
    pub nodes: RangeInclusive<usize>,
    pub link: Link,
}

/// How far the search may go. Each allows all that the earlier ones do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum SearchLevel {
    /// Only long jumps are redirected.
    Direct,
    Padding,
    MovingJumps,
    /// Trampolines may be in vacated bytes. A thread can rest on one, so the function can never be restored.
    Vacated,
}

/// A state to go back to.
pub struct Checkpoint([usize; 3]);

pub struct Placement<'a> {
    code: &'a Code<'a>,
    pub body: &'a Body,
    /// For a function whose values are read.
    pub signature: Option<&'a Signature>,
    pub space: Space,
    /// Whether the function's own entry and exits are events.
    pub is_traced: bool,
    /// Whether its exits end the calls of probed functions that have jumped to it.
    pub is_successor: bool,
    /// Whether a neighbour has a trampoline in its vacated bytes, and whether it has one in a neighbour's.
    pub is_lender: bool,
    pub is_borrower: bool,
    pub windows: Vec<Window>,
    /// Short jumps that stay, by node, and the address of the trampoline that each goes to.
    pub detours: Vec<(usize, u64)>,
    /// The event of control that arrives at a node from a call or a return. The function's own jumps pass it by.
    pub arrivals: FxHashMap<usize, Event>,
    /// The events of a call or tail call, which come just before its callee runs.
    pub departures: FxHashMap<usize, Vec<Event>>,
    /// How many calls of other modules have their ends traced, and how many are instants.
    pub timed_calls: u32,
    pub untimed_calls: u32,
    /// The entries of the offset table that the instants go through.
    pub untimed_slots: Vec<u64>,
    /// The return address of each timed call, and the entry that it goes through.
    pub library_returns: Vec<[u64; 2]>,
    attempts: u32,
}

impl<'a> Placement<'a> {
    pub fn new(code: &'a Code<'a>, body: &'a Body, signature: Option<&'a Signature>) -> Placement<'a> {
        Placement {
            code,
            body,
            signature,
            space: Space::new(body),
            is_traced: false,
            is_successor: false,
            is_lender: false,
            is_borrower: false,
            windows: Vec::new(),
            detours: Vec::new(),
            arrivals: FxHashMap::default(),
            departures: FxHashMap::default(),
            timed_calls: 0,
            untimed_calls: 0,
            untimed_slots: Vec::new(),
            library_returns: Vec::new(),
            attempts: 0,
        }
    }

    /// Makes events of the function's entry and of all its exits. After an error, nothing has changed; it has the
    /// address of an instruction for which there was no room.
    pub fn trace_function(&mut self, most: SearchLevel) -> Result<(), u64> {
        let (body, checkpoint) = (self.body, self.checkpoint());
        let entry = Event { hook: Hook::Entry, function: body.address, frame: 0 };
        let exits = (0..body.nodes.len()).filter(|&node| body.nodes[node].exit != Exit::Never);
        // What is easy goes first, so that no trampoline takes the padding that a return needs.
        let has_entry = self.place_arrival(body.entry, entry, SearchLevel::Direct);
        let has_entry =
            has_entry || (self.needs_entry_first() && self.place_arrival(body.entry, entry, most));
        let hard: Vec<_> = exits.filter(|&node| !self.place_exit(node, SearchLevel::Direct)).collect();
        let failed = match has_entry || self.place_arrival(body.entry, entry, most) {
            true => hard.into_iter().find(|&node| !self.place_exit(node, most)),
            false => Some(body.entry),
        };
        if let Some(node) = failed {
            self.roll_back(&checkpoint);
            self.arrivals.clear();
            self.departures.clear();
            return Err(self.instruction(node).address);
        }
        self.is_traced = true;
        Ok(())
    }

    /// Makes room for events at all exits, or changes nothing.
    pub fn place_exits_of_successor(&mut self) -> bool {
        let body = self.body;
        let exits = (0..body.nodes.len()).filter(|&node| body.nodes[node].exit != Exit::Never);
        self.is_successor = self.attempt(|this| {
            let hard: Vec<_> = exits.filter(|&node| !this.place_exit(node, SearchLevel::Direct)).collect();
            hard.into_iter().all(|node| this.place_exit(node, SearchLevel::Vacated))
        });
        self.is_successor
    }

    /// Whether the window of an exit could take instructions that the entry cannot do without.
    fn needs_entry_first(&self) -> bool {
        let body = self.body;
        let mut near = body.nodes[body.entry..]
            .iter()
            .take_while(|node| node.instruction.address < body.address + MAX_LEAD);
        near.any(|node| node.exit != Exit::Never)
    }

    /// Gives up room for a neighbour's trampoline.
    pub fn lend(&mut self, reach: RangeInclusive<u64>, level: SearchLevel) -> Option<u64> {
        self.take_trampoline(reach, level, Byte::Padding)
    }

    /// Makes events of the calls of other modules. One whose return cannot be seen becomes an instant.
    pub fn trace_library_calls(&mut self, left_out: &BTreeSet<u64>) {
        let body = self.body;
        for (node, instruction) in body.nodes.iter().map(|node| node.instruction).enumerate() {
            let Some((slot, import)) = self.code.import_used_by(&instruction) else { continue };
            let is_tail_call = body.nodes[node].exit == Exit::Always;
            if import == Import::Hook || left_out.contains(&slot) || !(instruction.is_call() || is_tail_call)
            {
                continue;
            }
            if is_tail_call && !self.place_exit(node, SearchLevel::Vacated) {
                continue;
            }
            let event = |hook, frame| Event { hook, function: slot, frame };
            let is_timed = match import {
                _ if is_tail_call => false,
                Import::NeverReturns => true,
                Import::Ordinary => {
                    body.adjoins_previous(node + 1)
                        && !body.nodes[node + 1].is_indirect_target
                        && node + 1 != body.entry
                        && self.place_arrival(node + 1, event(Hook::Exit, -8), SearchLevel::Vacated)
                }
                _ => false,
            };
            let events = self.departures.entry(node).or_default();
            events.push(event(Hook::Entry, 0));
            if is_timed {
                self.timed_calls += 1;
                self.library_returns.push([instruction.end(), slot]);
            } else {
                events.push(event(Hook::Exit, 0));
                self.untimed_calls += 1;
                self.untimed_slots.push(slot);
            }
        }
    }

    pub fn is_moved(&self, node: usize) -> bool {
        self.space.get(self.instruction(node).address) != Byte::Live
    }

    fn instruction(&self, node: usize) -> &'a Instruction {
        &self.body.nodes[node].instruction
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint([self.space.checkpoint(), self.windows.len(), self.detours.len()])
    }

    pub fn roll_back(&mut self, &Checkpoint([space, windows, detours]): &Checkpoint) {
        self.space.roll_back(space);
        self.windows.truncate(windows);
        self.detours.truncate(detours);
    }

    /// Runs `change`, and takes it back if it returns false.
    fn attempt(&mut self, change: impl FnOnce(&mut Self) -> bool) -> bool {
        let checkpoint = self.checkpoint();
        let worked = change(self);
        if !worked {
            self.roll_back(&checkpoint);
        }
        worked
    }

    /// Tries `place` at one level after another, up to `most`.
    fn escalate(&mut self, most: SearchLevel, place: impl Fn(&mut Self, SearchLevel) -> bool) -> bool {
        let levels =
            [SearchLevel::Direct, SearchLevel::Padding, SearchLevel::MovingJumps, SearchLevel::Vacated];
        levels.into_iter().filter(|&level| level <= most).any(|level| {
            self.attempts = 0;
            self.attempt(|this| place(this, level))
        })
    }

    fn place_exit(&mut self, node: usize, most: SearchLevel) -> bool {
        self.escalate(most, |this, level| match this.instruction(node).is_direct_jump() {
            true => this.redirect(node, level),
            false => this.is_moved(node) || this.make_window(node, level),
        })
    }

    fn place_arrival(&mut self, node: usize, event: Event, most: SearchLevel) -> bool {
        if let Some((call, frame)) = self.call_soon_after(node) {
            self.departures.entry(call).or_default().push(Event { frame: event.frame + frame, ..event });
            return true;
        }
        self.arrivals.insert(node, event);
        let placed = self.escalate(most, |this, level| match this.is_moved(node) {
            true => this.body.jumps_to(node).all(|jump| this.redirect(jump, level)),
            false => this.make_window(node, level),
        });
        if !placed {
            self.arrivals.remove(&node);
        }
        placed
    }

    /// A call that leaves no room for a jump at `first`, and that only runs right after that. Its stub can have the
    /// event. Returns the call, and how far the stack has grown by then.
    fn call_soon_after(&self, first: usize) -> Option<(usize, i32)> {
        let (body, mut growth) = (self.body, 0);
        for node in first..body.nodes.len() {
            let instruction = self.instruction(node);
            let has_other_way_in =
                node > first && (body.nodes[node].is_pinned || !body.adjoins_previous(node));
            let has_room = instruction.address - self.instruction(first).address >= JUMP_BYTES;
            if has_other_way_in || has_room || body.jumps_to(node).next().is_some() || growth > MAX_GROWTH {
                return None;
            }
            if self.code.can_redirect_call(instruction) {
                return Some((node, growth + 8));
            }
            if !matches!(instruction.flow, Flow::Next | Flow::Padding) || !instruction.is_movable {
                return None;
            }
            // Any instruction that does not grow the stack may change an argument before that is read.
            let keeps_arguments = |&bytes: &i32| bytes > 0 || self.signature.is_none() || first != body.entry;
            growth += cpu::stack_growth(self.code.bytes_of(instruction)).filter(keeps_arguments)?;
        }
        None
    }

    /// Sees to it that a direct jump can go to a stub.
    fn redirect(&mut self, jump: usize, level: SearchLevel) -> bool {
        let instruction = self.instruction(jump);
        if self.needs_no_detour(jump) {
            return true;
        }
        if level == SearchLevel::Direct {
            return false;
        }
        let reach = cpu::short_reach(instruction.end());
        let target = self.body.nodes[jump].target;
        let shared = self.detours.iter().find(|&&(other, trampoline)| {
            target.is_some() && self.body.nodes[other].target == target && reach.contains(&trampoline)
        });
        let mut trampoline = shared.map(|&(_, trampoline)| trampoline);
        if trampoline.is_none() {
            trampoline = self.take_trampoline(reach.clone(), SearchLevel::Padding, Byte::Borrowed);
        }
        if trampoline.is_none() && level >= SearchLevel::MovingJumps && self.make_window(jump, level) {
            return true;
        }
        if trampoline.is_none() && level == SearchLevel::Vacated {
            trampoline = self.take_trampoline(reach, level, Byte::Borrowed);
        }
        self.detours.extend(trampoline.map(|trampoline| (jump, trampoline)));
        trampoline.is_some()
    }

    fn needs_no_detour(&self, jump: usize) -> bool {
        u64::from(self.instruction(jump).len) >= JUMP_BYTES
            || self.is_moved(jump)
            || self.detours.iter().any(|&(node, _)| node == jump)
    }

    /// `also` is a kind of byte that may be used besides those that `level` allows.
    fn take_trampoline(&mut self, reach: RangeInclusive<u64>, level: SearchLevel, also: Byte) -> Option<u64> {
        let mut found = self.space.find_room(reach.clone(), &[Byte::Padding, also]);
        if found.is_none() && level == SearchLevel::Vacated {
            found = self.space.find_room(reach.clone(), &UNUSED).or_else(|| self.evict(reach));
        }
        self.space.set(found?..found? + JUMP_BYTES, Byte::Taken);
        found
    }

    /// Moves instructions for no other reason than to make room for a trampoline, and returns that room.
    fn evict(&mut self, reach: RangeInclusive<u64>) -> Option<u64> {
        let nodes = &self.body.nodes;
        let start = nodes.partition_point(|node| node.instruction.address + JUMP_BYTES < *reach.start());
        for first in (start..nodes.len()).take_while(|&node| nodes[node].instruction.address < *reach.end()) {
            let link = if self.needs_link(first) { Link::Jump } else { Link::Unreached };
            let (mut last, mut found) = (first, None);
            while self.can_move(first) && found.is_none() {
                let window = Window { nodes: first..=last, link };
                let bytes = self.bytes_in(&window.nodes);
                if link == Link::Unreached || bytes >= JUMP_BYTES {
                    self.attempt(|this| {
                        if this.open(window, SearchLevel::Direct) {
                            found = this.space.find_room(reach.clone(), &UNUSED);
                        }
                        found.is_some()
                    });
                }
                last += 1;
                if bytes >= 2 * JUMP_BYTES || !self.can_extend_to(last) {
                    break;
                }
            }
            if found.is_some() {
                return found;
            }
        }
        None
    }

    fn can_move(&self, node: usize) -> bool {
        self.instruction(node).is_movable && !self.is_moved(node)
    }

    /// Whether control can arrive at a node other than by the function's own jumps.
    fn needs_link(&self, node: usize) -> bool {
        let is_fallen_into = self.body.adjoins_previous(node)
            && self.instruction(node - 1).falls_through()
            && !self.is_moved(node - 1);
        is_fallen_into || self.body.nodes[node].is_pinned
    }

    /// Whether a node can be in a window without being its first.
    fn can_extend_to(&self, node: usize) -> bool {
        self.body.adjoins_previous(node) && !self.body.nodes[node].is_pinned && self.can_move(node)
    }

    fn bytes_in(&self, nodes: &RangeInclusive<usize>) -> u64 {
        self.instruction(*nodes.end()).end() - self.instruction(*nodes.start()).address
    }

    /// Moves a node, in the cheapest window that works.
    fn make_window(&mut self, node: usize, level: SearchLevel) -> bool {
        if !self.can_move(node) {
            return false;
        }
        let (mut candidates, mut first) = (Vec::new(), node);
        loop {
            self.add_candidates(first, node, level, &mut candidates);
            let lead = self.instruction(node).address - self.instruction(first).address;
            let is_settled = level == SearchLevel::Direct && !candidates.is_empty();
            if is_settled || lead >= MAX_LEAD || !self.can_extend_to(first) || !self.can_move(first - 1) {
                break;
            }
            first -= 1;
        }
        candidates.sort_by_key(|&(cost, _)| cost);
        candidates.into_iter().any(|(_, window)| {
            self.attempts += 1;
            self.attempts <= MAX_ATTEMPTS && self.attempt(|this| this.open(window, level))
        })
    }

    /// Adds the windows that start at `first` and hold `node`, each with a measure of the trouble that it makes.
    fn add_candidates(&self, first: usize, node: usize, level: SearchLevel, out: &mut Vec<(u64, Window)>) {
        let start = self.instruction(first).address;
        let mut add = |last: usize, link: Link| {
            let window = Window { nodes: first..=last, link };
            let stays = |jump: &usize| !window.nodes.contains(jump) && !self.needs_no_detour(*jump);
            let detours = self.jumps_into(&window).filter(stays).count() as u64
                + u64::from(matches!(link, Link::Trampoline(_)));
            if detours == 0 || level > SearchLevel::Direct {
                out.push((detours * 2 * MAX_LEAD + self.bytes_in(&window.nodes), window));
            }
        };
        let has_room =
            |last: usize, bytes: u64| self.space.is_padding(self.instruction(last).end()..start + bytes);
        for (link, bytes) in [(Link::Jump, JUMP_BYTES), (Link::Trampoline(0), SHORT_JUMP_BYTES)] {
            let mut last = node;
            while !has_room(last, bytes) && self.can_extend_to(last + 1) {
                last += 1;
            }
            if has_room(last, bytes) {
                add(last, link);
            }
        }
        if !self.needs_link(first) {
            add(node, Link::Unreached);
        }
    }

    /// The jumps that must go to copies of the window's instructions.
    fn jumps_into(&self, window: &Window) -> impl Iterator<Item = usize> + use<'a> {
        let (body, first) = (self.body, *window.nodes.start());
        let may_use_link = window.link != Link::Unreached && !self.arrivals.contains_key(&first);
        (first + usize::from(may_use_link)..=*window.nodes.end()).flat_map(|node| body.jumps_to(node))
    }

    /// Moves the window's instructions. The address of a trampoline in its link is yet to be found.
    fn open(&mut self, window: Window, level: SearchLevel) -> bool {
        let start = self.instruction(*window.nodes.start()).address;
        self.space.set(start..start + self.bytes_in(&window.nodes), Byte::Vacated);
        let link = match window.link {
            Link::Unreached => Link::Unreached,
            Link::Jump => {
                self.space.set(start..start + JUMP_BYTES, Byte::Taken);
                Link::Jump
            }
            Link::Trampoline(_) => {
                self.space.set(start..start + SHORT_JUMP_BYTES, Byte::Taken);
                match self.take_trampoline(cpu::short_reach(start + SHORT_JUMP_BYTES), level, Byte::Borrowed)
                {
                    Some(trampoline) => Link::Trampoline(trampoline),
                    None => return false,
                }
            }
        };
        let mut jumps = self.jumps_into(&window);
        self.windows.push(Window { link, ..window });
        jumps.all(|jump| self.redirect(jump, level))
    }
}
