//! Cycles among threads that each wait for one other.

use std::collections::BTreeMap;

/// `blockers` has the thread that each waits for. Each cycle starts at its lowest id.
pub fn cycles(mut blockers: BTreeMap<u32, u32>) -> Vec<Vec<u32>> {
    let mut cycles = Vec::new();
    while let Some((first, mut next)) = blockers.pop_first() {
        let mut path = vec![first];
        while let Some(blocker) = blockers.remove(&next) {
            path.push(next);
            next = blocker;
        }
        if let Some(start) = path.iter().position(|&tid| tid == next) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles
}

#[cfg(test)]
#[test]
fn threads_that_only_wait_for_a_cycle_are_not_part_of_it() {
    let blockers = [(1, 4), (4, 3), (3, 2), (2, 4), (5, 3), (6, 6), (7, 8), (8, 9)];
    assert_eq!(cycles(blockers.into()), [vec![2, 4, 3], vec![6]]);
}
