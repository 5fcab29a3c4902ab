//! How much of a binary `--patch` would trace, and why not the rest.

use std::collections::BTreeMap;

use super::selection::Selection;
use super::{ModuleRefusal, Refusal};
use crate::binary::Image;

pub struct Coverage {
    pub module_refusal: Option<ModuleRefusal>,
    /// Each function by its address, and why it is left alone if it is.
    verdicts: BTreeMap<u64, Option<Refusal>>,
}

impl Coverage {
    pub fn of(image: &Image) -> Coverage {
        let planned = if image.has_hooks() {
            Err(ModuleRefusal::HasHooks)
        } else {
            super::make(image, &Selection::whole())
        };
        match planned {
            Ok(planned) => {
                Coverage { module_refusal: None, verdicts: planned.verdicts.into_iter().collect() }
            }
            Err(refusal) => Coverage { module_refusal: Some(refusal), verdicts: BTreeMap::new() },
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = u64> {
        self.verdicts.keys().copied()
    }

    pub fn is_patched(&self, function: u64) -> bool {
        self.verdicts.get(&function) == Some(&None)
    }

    pub fn refusal_of(&self, function: u64) -> Option<Refusal> {
        *self.verdicts.get(&function)?
    }

    /// How many functions are patched, and how many there are.
    pub fn counts(&self) -> (u64, u64) {
        (
            self.verdicts.values().filter(|refusal| refusal.is_none()).count() as u64,
            self.verdicts.len() as u64,
        )
    }

    /// From 0 to 1.
    pub fn share(&self) -> f64 {
        let (patched, all) = self.counts();
        patched as f64 / all.max(1) as f64
    }

    /// Each reason, and how many functions it holds for.
    pub fn refusals(&self) -> impl Iterator<Item = (Refusal, u64)> {
        let mut counts = BTreeMap::new();
        for &refusal in self.verdicts.values().flatten() {
            *counts.entry(refusal).or_default() += 1;
        }
        counts.into_iter()
    }
}
