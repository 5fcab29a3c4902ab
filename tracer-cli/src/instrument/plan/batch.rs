//! Plans a run of neighbouring functions, which lend each other room for trampolines.

use super::body::Body;
use super::code::Code;
use super::output::{Output, Probes};
use super::placement::{Placement, SearchLevel};
use super::selection::Selection;
use super::space::Byte;
use super::survey::{Function, Survey};
use super::tail_calls::TailCalls;
use super::{Refusal, Verdicts, cpu};

/// How many functions on either side are asked for room.
const NEIGHBOURS: usize = 12;
/// How often a function may ask.
const MAX_LOANS: usize = 8;
/// A window may start this far from the instruction that it is for, and must still reach what was borrowed for that.
const SLACK: u64 = 8;

pub fn plan(
    code: &Code,
    survey: &Survey,
    functions: &[Function],
    selection: &Selection,
    tail_calls: &TailCalls,
) -> (Output, Verdicts) {
    let (mut output, mut verdicts) = (Output::default(), Vec::new());
    let is_successor = |function: &Function| !tail_calls.predecessors_of(function.address).is_empty();
    if !selection.library_calls && !functions.iter().any(|it| selection.has(it.address) || is_successor(it)) {
        return (output, verdicts);
    }
    let bodies: Vec<_> = functions.iter().map(|function| Body::of(code, survey, function)).collect();
    let signature = |body: &Body| selection.probes.get(&body.address);
    let mut placements: Vec<_> =
        bodies.iter().flatten().map(|body| Placement::new(code, body, signature(body))).collect();
    // Every function has the first claim to its own padding.
    let mut short_of_room = Vec::new();
    for (index, placement) in placements.iter_mut().enumerate() {
        if selection.has(placement.body.address)
            && placement.trace_function(SearchLevel::MovingJumps).is_err()
        {
            short_of_room.push(index);
        }
    }
    for index in short_of_room {
        trace_with_loans(&mut placements, index);
    }

    let mut placements = placements.iter_mut();
    for (function, body) in functions.iter().zip(&bodies) {
        let mut refusal = body.as_ref().err().copied();
        if let Some(placement) = body.as_ref().ok().and_then(|_| placements.next()) {
            if is_successor(function) && !placement.place_exits_of_successor() {
                output.unfit_successors.push(function.address);
            }
            if selection.library_calls {
                placement.trace_library_calls(&selection.left_out);
            }
            output.add_function(code, placement, Probes { selection, tail_calls });
            refusal = (!placement.is_traced).then_some(Refusal::NoRoom);
        }
        if selection.has(function.address) {
            output.header.refused += u32::from(refusal.is_some());
            verdicts.push((function.address, refusal));
        }
        if selection.names(function.address) {
            output.notes.verdicts.insert(function.address, refusal);
        }
        output.header.unread += u32::from(selection.library_calls && body.is_err());
    }
    (output, verdicts)
}

/// The neighbours' padding is best. Vacated bytes come last, since their owner can then never be restored, and the
/// function's own come before a neighbour's.
fn trace_with_loans(placements: &mut [Placement], index: usize) {
    let near = index.saturating_sub(NEIGHBOURS)..placements.len().min(index + NEIGHBOURS + 1);
    let checkpoints: Vec<_> = placements[near.clone()].iter().map(Placement::checkpoint).collect();
    let (mut level, mut lenders) = (SearchLevel::MovingJumps, Vec::new());
    for _ in 0..MAX_LOANS {
        let Err(address) = placements[index].trace_function(level) else {
            placements[index].is_borrower = !lenders.is_empty();
            return lenders.into_iter().for_each(|lender: usize| placements[lender].is_lender = true);
        };
        let reach = cpu::short_reach(address);
        let reach = reach.start() + SLACK..=reach.end() - SLACK;
        let mut borrow = |level| {
            let mut others = near.clone().filter(|&other| other != index);
            others.find_map(|other| Some((other, placements[other].lend(reach.clone(), level)?)))
        };
        let room = if let Some((_, room)) = borrow(SearchLevel::Padding) {
            room
        } else if level != SearchLevel::Vacated {
            level = SearchLevel::Vacated;
            continue;
        } else if let Some((lender, room)) = borrow(SearchLevel::Vacated) {
            lenders.push(lender);
            room
        } else {
            break;
        };
        placements[index].space.set(room..room + cpu::JUMP_BYTES, Byte::Borrowed);
    }
    for (placement, checkpoint) in placements[near].iter_mut().zip(&checkpoints) {
        placement.roll_back(checkpoint);
    }
}
