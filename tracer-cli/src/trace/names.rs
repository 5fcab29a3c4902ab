//! One distinct name for each function of a trace. Nothing is demangled until a name is asked for.

mod ahead;
mod namesakes;
mod short;
mod spelling;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use ahead::NamesAhead;
use rayon::prelude::*;
pub use short::{ShortNames, TableNames};

use crate::text::{self, Fingerprint};
use crate::trace::{FunctionId, Trace};
use namesakes::{Catalog, Number};
use spelling::Details;

/// Stands for the module of generated code.
pub const JIT_MODULE: &str = "jit";
/// Tells the calls of an imported function from that function itself, where a trace has both.
pub const IMPORT_TAG: &str = "library call";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum NameStyle {
    /// ns::Box::put, with more only where two functions would have one name
    #[default]
    Short,
    /// void ns::Box<int>::put(int)
    Full,
    /// As in the symbol table
    Raw,
}

/// [`Names::get`] keeps every name up to this length, and longer ones until they add up to `MAX_KEPT_BYTES`.
const ALWAYS_KEPT_BYTES: u32 = 128;
const MAX_KEPT_BYTES: u64 = 16 << 20;
const MAX_SORTED_TIE: usize = 10_000;

/// The names are as the program has them: escape them for wherever they go. Indexing keeps a name in memory, so
/// output that may have any number of them uses [`Names::get`].
#[derive(Clone)]
pub struct Names<'a> {
    catalog: Arc<Catalog<'a>>,
    numbers: Numbers,
    kept_bytes: Arc<AtomicU64>,
}

/// The function of the catalog that each id stands for.
#[derive(Clone)]
enum Numbers {
    Range(Range<Number>),
    List(Arc<[Number]>),
}

impl std::ops::Index<FunctionId> for Names<'_> {
    type Output = str;

    fn index(&self, function: FunctionId) -> &str {
        let name = self.catalog.name(self.number(function));
        name.text.get_or_init(|| self.catalog.spell(name).into())
    }
}

impl<'a> Names<'a> {
    pub fn new(trace: &'a Trace, style: NameStyle) -> Names<'a> {
        Names::across(&[trace], style).remove(0)
    }

    /// Names for several traces, in which a function is spelled alike even if only one has its namesakes.
    pub fn across(traces: &[&'a Trace], style: NameStyle) -> Vec<Names<'a>> {
        let (catalog, kept_bytes) = (Arc::new(Catalog::new(traces, style)), Arc::default());
        let names = |numbers: &Range<Number>| Names {
            catalog: catalog.clone(),
            numbers: Numbers::Range(numbers.clone()),
            kept_bytes: Arc::clone(&kept_bytes),
        };
        catalog.numbers.iter().map(names).collect()
    }

    /// Names for the functions of several traces together, and for each trace the id that each of its functions has
    /// among those. Functions of one name get the same.
    pub fn matched(traces: &[&'a Trace], style: NameStyle) -> (Names<'a>, Vec<Vec<FunctionId>>) {
        let catalog = Arc::new(Catalog::new(traces, style));
        let firsts = catalog.first_of_each_name();
        let ids =
            catalog.numbers.iter().map(|own| firsts[own.start as usize..own.end as usize].into()).collect();
        let numbers = Numbers::Range(0..firsts.len() as Number);
        (Names { catalog, numbers, kept_bytes: Arc::default() }, ids)
    }

    /// The names of some of the functions, whose ids are their places in the list.
    pub fn of_list(&self, functions: &[FunctionId]) -> Names<'a> {
        Names {
            numbers: Numbers::List(functions.iter().map(|&id| self.number(id)).collect()),
            ..self.clone()
        }
    }

    fn number(&self, function: FunctionId) -> Number {
        match &self.numbers {
            Numbers::Range(numbers) => numbers.start + function,
            Numbers::List(numbers) => numbers[function as usize],
        }
    }

    fn count(&self) -> FunctionId {
        match &self.numbers {
            Numbers::Range(numbers) => numbers.len() as FunctionId,
            Numbers::List(numbers) => numbers.len() as FunctionId,
        }
    }

    /// Every id, but for those of further copies of a function.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        (0..self.count()).filter(|&id| self.catalog.canonical(self.number(id)) == self.number(id))
    }

    pub fn style(&self) -> NameStyle {
        self.catalog.style
    }

    /// As indexing, but a name is spelled anew each time once memory has enough of them. It is borrowed if it is kept.
    pub fn get(&self, function: FunctionId) -> Cow<'_, str> {
        let name = self.catalog.name(self.number(function));
        if name.text.get().is_none() && name.fingerprint.len > ALWAYS_KEPT_BYTES {
            if self.kept_bytes.load(Relaxed) >= MAX_KEPT_BYTES {
                return self.catalog.spell(name).into();
            }
            self.kept_bytes.fetch_add(name.fingerprint.len.into(), Relaxed);
        }
        Cow::Borrowed(name.text.get_or_init(|| self.catalog.spell(name).into()))
    }

    /// Whether [`Names::get`] has kept this name, so that a copy of it takes no more memory than is spent already.
    pub fn is_kept(&self, function: FunctionId) -> bool {
        self.catalog.name(self.number(function)).text.get().is_some()
    }

    pub fn fingerprint(&self, function: FunctionId) -> Fingerprint {
        self.catalog.name(self.number(function)).fingerprint
    }

    /// The function that has the name which `function` has in `other`. Both must be from one [`Names::across`].
    pub fn counterpart(&self, function: FunctionId, other: &Names) -> Option<FunctionId> {
        let (group, name) = (other.group_of(function), other.fingerprint(function));
        self.functions().find(|&id| self.group_of(id) == group && self.fingerprint(id) == name)
    }

    /// Tells these functions from their namesakes now, on all cores. It must come before names are asked for in a
    /// parallel iterator, and saves time whenever there are many.
    pub fn prepare(&self, functions: impl IntoIterator<Item = FunctionId>) {
        self.catalog.prepare(functions.into_iter().map(|id| self.number(id)));
    }

    /// Sorts `items` by the names of their functions. The sort is stable.
    pub fn sort<T: Copy + Send + Sync>(&self, items: &mut [T], function: impl Fn(T) -> FunctionId + Sync) {
        self.prepare(items.iter().map(|&item| function(item)));
        text::sort_by_name(items, |item| self.get(function(item)));
    }

    /// Sorts the runs of `items` that `is_tie` joins in that way, but for runs so long that nobody would look through them.
    pub fn sort_ties<T: Copy + Send + Sync>(
        &self,
        items: &mut [T],
        is_tie: impl Fn(&T, &T) -> bool + Send + Sync,
        function: impl Fn(T) -> FunctionId + Sync,
    ) {
        let is_sorted = |tied: &[T]| (2..=MAX_SORTED_TIE).contains(&tied.len());
        self.prepare(
            items.chunk_by(&is_tie).filter(|tied| is_sorted(tied)).flatten().map(|&item| function(item)),
        );
        let ties = items.par_chunk_by_mut(is_tie).filter(|tied| is_sorted(tied));
        ties.for_each(|tied| text::sort_by_name(tied, |item| self.get(function(item))));
    }

    fn group_of(&self, function: FunctionId) -> u32 {
        self.catalog.group_of(self.number(function))
    }

    fn without_details(&self, function: FunctionId) -> String {
        self.catalog.spell_with(self.number(function), NameStyle::Short, Details::default())
    }
}
