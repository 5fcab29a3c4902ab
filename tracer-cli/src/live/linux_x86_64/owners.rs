//! From the thread ids that a process keeps in its memory to those that we see.

use rustc_hash::FxHashMap;

use crate::live::Owner;
use crate::os::process;

pub struct Owners {
    pid: u32,
    /// How many PID namespaces the process is below ours.
    depth: usize,
    /// Our id for each of its own, of the threads that it had at first. Empty unless it is nested.
    nested: FxHashMap<u32, u32>,
}

impl Owners {
    pub fn new(pid: u32) -> Owners {
        let depth = process::namespace_ids(pid).len().saturating_sub(1);
        let mut owners = Owners { pid, depth, nested: FxHashMap::default() };
        if owners.is_nested() {
            owners.nested = process::threads(pid).into_iter().map(|tid| (owners.own_id(tid), tid)).collect();
        }
        owners
    }

    pub fn is_nested(&self) -> bool {
        self.depth > 0
    }

    /// The id by which the process knows one of its threads or children.
    pub fn own_id(&self, id: u32) -> u32 {
        if !self.is_nested() {
            return id;
        }
        process::namespace_ids(id).get(self.depth).copied().unwrap_or(id)
    }

    /// Our id for one of its threads, unless that has ended.
    pub fn thread(&self, own_id: u32) -> Option<u32> {
        let mut tid = own_id;
        if self.is_nested() {
            let started_since = || {
                let is_new = |tid: &u32| !self.nested.values().any(|known| known == tid);
                process::threads(self.pid).into_iter().filter(is_new).find(|&tid| self.own_id(tid) == own_id)
            };
            tid = self.nested.get(&own_id).copied().or_else(started_since)?;
        }
        process::status(self.pid, tid).filter(|(_, state)| !b"ZX".contains(state)).map(|_| tid)
    }

    /// `is_shared` says whether other processes can reach the lock.
    pub fn owner(&self, own_id: u32, is_shared: bool) -> Owner {
        match self.thread(own_id) {
            Some(tid) => Owner::Thread(tid),
            None if !is_shared => Owner::Gone(own_id),
            None if self.is_nested() => Owner::Unknown,
            None => {
                match process::of_thread(own_id).filter(|&pid| pid != self.pid && process::is_running(pid)) {
                    Some(pid) => Owner::OtherProcess { pid, tid: own_id },
                    None => Owner::Gone(own_id),
                }
            }
        }
    }
}
