//! Numbers for call paths, so that each wait need not keep its own.

use rustc_hash::FxHashMap;

use crate::trace::FunctionId;

/// The default is the empty path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PathId(u32);

#[derive(Default)]
pub struct Paths {
    /// The caller's path and the innermost function of each path but the empty one.
    nodes: Vec<(PathId, FunctionId)>,
    ids: FxHashMap<(PathId, FunctionId), PathId>,
}

impl Paths {
    pub fn extend(&mut self, path: PathId, function: FunctionId) -> PathId {
        *self.ids.entry((path, function)).or_insert_with(|| {
            self.nodes.push((path, function));
            PathId(self.nodes.len() as u32)
        })
    }

    /// Outermost first.
    pub fn functions(&self, mut path: PathId) -> Vec<FunctionId> {
        let mut functions = Vec::new();
        while let Some(index) = path.0.checked_sub(1) {
            let (callers, function) = self.nodes[index as usize];
            functions.push(function);
            path = callers;
        }
        functions.reverse();
        functions
    }
}
