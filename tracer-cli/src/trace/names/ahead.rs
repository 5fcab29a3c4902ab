//! Names for output that goes through all calls on one core. The other cores help to spell them.

use std::borrow::Cow;

use super::Names;
use crate::text::{NAMES_PER_BATCH, map_in_batches};
use crate::trace::FunctionId;

/// Functions get their ids in the order of their first calls, so a walk soon needs those that follow a new one.
pub struct NamesAhead<'a> {
    names: &'a Names<'a>,
    first: FunctionId,
    spelled: Vec<Cow<'a, str>>,
    is_whole: bool,
}

impl<'a> NamesAhead<'a> {
    /// Nothing is spelled ahead unless the walk `is_whole`, since a selection may need few of the names.
    pub fn new(names: &'a Names<'a>, is_whole: bool) -> NamesAhead<'a> {
        if is_whole {
            names.prepare(names.functions());
        }
        NamesAhead { names, first: 0, spelled: Vec::new(), is_whole }
    }

    pub fn get(&mut self, function: FunctionId) -> Cow<'_, str> {
        if self.is_whole && function >= self.first + self.spelled.len() as FunctionId {
            let (names, next) =
                (self.names, Vec::from_iter((function..self.names.count()).take(NAMES_PER_BATCH)));
            self.spelled.clear();
            self.spelled.extend(map_in_batches(&next, |&id| names.get(id)));
            self.first = function;
        }
        match function.checked_sub(self.first).and_then(|at| self.spelled.get(at as usize)) {
            Some(name) => Cow::Borrowed(name),
            None => self.names.get(function),
        }
    }
}
