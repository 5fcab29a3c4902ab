//! The shorter forms of names, worked out when they are first shown.

use std::sync::{Mutex, OnceLock};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::cache::lock;
use crate::text::{printable, short_forms};
use crate::trace::{FunctionId, NameStyle, Names, Trace};

#[derive(Default)]
pub struct ShortNames {
    /// The functions of each plain name. A form depends on all of them, so it is the same in every answer.
    namesakes: OnceLock<FxHashMap<String, Vec<FunctionId>>>,
    known: Mutex<FxHashMap<FunctionId, Vec<String>>>,
}

fn plain_name(trace: &Trace, function: FunctionId) -> String {
    Names::of_one(trace, &trace.functions[function as usize], NameStyle::Short)
}

fn namesakes(trace: &Trace) -> FxHashMap<String, Vec<FunctionId>> {
    let ids: Vec<_> =
        (0..).zip(trace.canonical()).filter(|(id, first)| id == *first).map(|(id, _)| id).collect();
    let names: Vec<_> = ids.par_iter().with_min_len(Names::BATCH).map(|&id| plain_name(trace, id)).collect();
    let mut namesakes = FxHashMap::<_, Vec<_>>::default();
    names.into_iter().zip(ids).for_each(|(name, id)| namesakes.entry(name).or_default().push(id));
    namesakes
}

impl ShortNames {
    pub fn of(&self, function: FunctionId, trace: &Trace, names: &Names) -> Vec<String> {
        let mut known = lock(&self.known);
        if !known.contains_key(&function) {
            let group = self.namesakes.get_or_init(|| namesakes(trace)).get(&plain_name(trace, function));
            let group = group.map_or(&[][..], Vec::as_slice);
            let whole: Vec<_> = group.iter().map(|&id| printable(&names[id])).collect();
            known.extend(
                group.iter().copied().zip(short_forms(&Vec::from_iter(whole.iter().map(|name| &**name)))),
            );
        }
        known.get(&function).cloned().unwrap_or_default()
    }
}
