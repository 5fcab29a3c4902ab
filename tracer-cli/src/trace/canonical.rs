//! Which of a trace's functions are copies of the same source code.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Function, FunctionId, Place, SampledFrame, Trace, UNKNOWN_FUNCTION};
use crate::text::demangle::Suffixed;

/// What the copies of a function have in common.
#[derive(Hash, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    Import(&'a str),
    Generated(Place, Option<&'a str>),
    Source { symbol: &'a str, file: Option<&'a str>, line: Option<u32> },
}

impl Identity<'_> {
    /// `None` if nothing could show another function to be a copy of it.
    fn of(function: &Function) -> Option<Identity<'_>> {
        let (file, line) = (function.file.as_deref(), function.line);
        match (function.place, function.symbol.as_deref()) {
            (Place::Unknown, _) => None,
            (_, Some(symbol)) if function.is_import => Some(Identity::Import(symbol)),
            (place @ (Place::Generated | Place::Reused(_)), symbol)
            | (place @ Place::Address(_), symbol @ None) => Some(Identity::Generated(place, symbol)),
            (Place::Span, Some(symbol)) => Some(Identity::Source { symbol, file, line }),
            (_, Some(symbol)) if line.is_some() => {
                Some(Identity::Source { symbol: Suffixed::identity(symbol), file, line })
            }
            _ => None,
        }
    }
}

impl Trace {
    /// For each function, the first that is the same source code: an inline function has a copy in each file
    /// or library that uses it, and an imported one has a place in each caller. Walks give only these ids.
    pub fn canonical(&self) -> &[FunctionId] {
        self.canonical.get_or_init(|| {
            let identity = |id: FunctionId| Identity::of(&self.functions[id as usize]);
            let mut canonical = Vec::from_iter(0..self.functions.len() as FunctionId);
            // Sorting hashes is several times quicker than filling a table that is too large for the caches.
            let hashed = canonical.iter().filter_map(|&id| Some((FxBuildHasher.hash_one(identity(id)?), id)));
            let mut hashed = Vec::from_iter(hashed);
            hashed.sort_unstable();
            for alike in hashed.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
                let mut firsts = BTreeMap::new();
                for &(_, id) in alike {
                    canonical[id as usize] = *firsts.entry(identity(id)).or_insert(id);
                }
            }
            for (id, function) in canonical.iter_mut().zip(&self.functions) {
                if function.place == Place::Unknown {
                    *id = UNKNOWN_FUNCTION;
                }
            }
            canonical
        })
    }

    /// The same instruction, counted from the canonical function. That may be another copy of the code.
    pub(super) fn canonical_frame(&self, frame: SampledFrame) -> SampledFrame {
        let Some(&function) = self.canonical().get(frame.function as usize) else {
            return SampledFrame { function: UNKNOWN_FUNCTION, offset: SampledFrame::NO_OFFSET };
        };
        if function == frame.function {
            return frame;
        }
        let offset = match self.functions[function as usize].place {
            Place::Module { module, offset: start } => self
                .instruction_of(frame)
                .filter(|&(own_module, _)| own_module == module)
                .and_then(|(_, address)| i32::try_from(address.wrapping_sub(start) as i64).ok()),
            _ => None,
        };
        SampledFrame { function, offset: offset.unwrap_or(SampledFrame::NO_OFFSET) }
    }
}
