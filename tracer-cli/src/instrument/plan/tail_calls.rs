//! Follows probed functions through their tail calls, so that a call has its true end and its result.
//!
//! `stat` and `waitpid` only set up a register and jump to a function that does the work: their *successor*. The jump
//! makes the thread note that the call goes on. The successor's exits get events too, which end a call that was so
//! noted, and do nothing if the successor was called by someone else.

use std::collections::{BTreeMap, BTreeSet};

use super::body::{Body, Exit};
use super::code::Code;
use super::selection::Selection;
use super::survey::Survey;

/// Each is patched, and each of its returns has an event for every function that leads to it.
const MAX_SUCCESSORS: usize = 16;
const MAX_PREDECESSORS: usize = 8;

#[derive(Default)]
pub struct TailCalls {
    /// By successor, the probed functions whose calls can go on in it.
    predecessors: BTreeMap<u64, Vec<u64>>,
    /// The probed functions with a tail call whose time is in no traced function.
    pub cut_short: BTreeSet<u64>,
}

impl TailCalls {
    /// A function that is traced itself is no successor: it follows the call as its sibling. Nor are the `unfit`.
    pub fn find(code: &Code, survey: &Survey, selection: &Selection, unfit: &BTreeSet<u64>) -> TailCalls {
        let body_at = |address: u64| {
            let index = survey.functions.binary_search_by_key(&address, |it| it.address).ok()?;
            Body::of(code, survey, &survey.functions[index]).ok()
        };
        let mut found = TailCalls::default();
        for &probed in selection.probes.keys() {
            let (mut pending, mut successors) = (Vec::from_iter(body_at(probed)), 0);
            while let Some(body) = pending.pop() {
                for target in targets(&body) {
                    if target.is_some_and(|target| selection.has(target) || found.leads_to(probed, target)) {
                        continue;
                    }
                    let has_room = |target: &u64| {
                        successors < MAX_SUCCESSORS && found.predecessors_of(*target).len() < MAX_PREDECESSORS
                    };
                    match target.filter(|it| has_room(it) && !unfit.contains(it)).and_then(body_at) {
                        Some(successor) => {
                            found.predecessors.entry(successor.address).or_default().push(probed);
                            successors += 1;
                            pending.push(successor);
                        }
                        None => _ = found.cut_short.insert(probed),
                    }
                }
            }
        }
        found
    }

    pub fn predecessors_of(&self, function: u64) -> &[u64] {
        self.predecessors.get(&function).map_or(&[], Vec::as_slice)
    }

    pub fn leads_to(&self, probed: u64, successor: u64) -> bool {
        self.predecessors_of(successor).contains(&probed)
    }
}

/// Where each tail call goes. `None` for one through a pointer.
fn targets(body: &Body) -> impl Iterator<Item = Option<u64>> {
    let exits = body.nodes.iter().filter(|node| node.exit != Exit::Never).map(|node| node.instruction);
    exits.filter(|it| !it.is_return()).map(|it| it.is_direct_jump().then_some(it.operand))
}
