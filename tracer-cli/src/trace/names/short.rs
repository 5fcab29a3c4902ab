//! The shorter forms of functions' names, worked out when they are first shown.

use std::borrow::Cow;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{NameStyle, Names};
use crate::text::{self, Fingerprint, NAMES_PER_BATCH, NAMES_PER_JOB, TABLE_WIDTH, printable};
use crate::trace::FunctionId;

/// What `shorten` makes of the names of some functions, which it keeps apart from each other.
pub struct ShortNames<'a, T> {
    names: Names<'a>,
    functions: Vec<FunctionId>,
    shorten: fn(&[&str]) -> Vec<T>,
    families: OnceLock<Families<T>>,
}

/// Functions with the same scopes and the same name of their own. What is left of a name depends on all of those.
struct Families<T> {
    /// The index of the family that has a group of namesakes.
    of_group: FxHashMap<u32, usize>,
    /// The members of each, in order, and their forms.
    all: Vec<(Vec<FunctionId>, OnceLock<Vec<T>>)>,
}

impl<'a, T: Send + Sync> ShortNames<'a, T> {
    pub fn new(
        names: &Names<'a>,
        functions: impl IntoIterator<Item = FunctionId>,
        shorten: fn(&[&str]) -> Vec<T>,
    ) -> Self {
        let mut functions = Vec::from_iter(functions);
        functions.sort_unstable();
        functions.dedup();
        ShortNames { names: names.clone(), functions, shorten, families: OnceLock::new() }
    }

    fn families(&self) -> &Families<T> {
        self.families.get_or_init(|| {
            let names = &self.names;
            let one_of_each: FxHashMap<_, _> =
                self.functions.iter().map(|&id| (names.group_of(id), id)).collect();
            let path = |(group, id)| (group, Fingerprint::of(&text::scoped_name(&names.without_details(id))));
            let (mut of_path, mut of_group) = (FxHashMap::default(), FxHashMap::default());
            for (group, path) in one_of_each.into_par_iter().map(path).collect::<Vec<_>>() {
                let next = of_path.len();
                of_group.insert(group, *of_path.entry(path).or_insert(next));
            }
            let mut all = Vec::from_iter((0..of_path.len()).map(|_| (Vec::new(), OnceLock::new())));
            self.functions.iter().for_each(|&id| all[of_group[&names.group_of(id)]].0.push(id));
            Families { of_group, all }
        })
    }

    fn family_of(&self, function: FunctionId) -> Option<usize> {
        self.families().of_group.get(&self.names.group_of(function)).copied()
    }

    fn forms_in(&self, family: usize) -> &[T] {
        let (members, forms) = &self.families().all[family];
        forms.get().unwrap_or_else(|| {
            self.names.prepare(members.iter().copied());
            let spell = |&id: &FunctionId| printable(&self.names.get(id)).into_owned();
            let whole: Vec<_> = members.par_iter().with_min_len(NAMES_PER_JOB).map(spell).collect();
            let made = (self.shorten)(&Vec::from_iter(whole.iter().map(String::as_str)));
            forms.get_or_init(|| made)
        })
    }

    /// Does the work for these functions now, on all cores.
    pub fn prepare(&self, functions: impl IntoIterator<Item = FunctionId>) {
        let mut families: Vec<_> = functions.into_iter().filter_map(|id| self.family_of(id)).collect();
        families.sort_unstable();
        families.dedup();
        families.into_par_iter().for_each(|family| _ = self.forms_in(family));
    }

    /// `None` if it is not one of the functions.
    pub fn get(&self, function: FunctionId) -> Option<&T> {
        let family = self.family_of(function)?;
        let member = self.families().all[family].0.binary_search(&function).ok()?;
        Some(&self.forms_in(family)[member])
    }
}

/// Names for text that people read. They are safe to print, and long ones are shortened unless `--names` says otherwise.
pub struct TableNames<'a>(ShortNames<'a, String>);

impl<'a> TableNames<'a> {
    /// No two functions of the trace get the same name.
    pub fn new(names: &Names<'a>) -> TableNames<'a> {
        TableNames(ShortNames::new(names, names.functions(), text::names_for_table))
    }

    /// With the work done for these functions.
    pub fn prepared(names: &Names<'a>, functions: impl IntoIterator<Item = FunctionId>) -> TableNames<'a> {
        let table = TableNames::new(names);
        table.prepare(&Vec::from_iter(functions));
        table
    }

    /// Does the work for these functions now, on all cores.
    pub fn prepare(&self, functions: &[FunctionId]) {
        self.whole().prepare(functions.iter().copied());
        self.0.prepare(functions.iter().copied().filter(|&id| self.is_too_long(id)));
    }

    /// For output that names every function about in the order of their ids, and should begin at once. It prepares the
    /// first few thousand, and the rest once `function` is beyond those. `prepared` counts the ones that are done.
    pub fn prepare_ahead(&self, function: FunctionId, prepared: &mut usize) {
        let all = &self.0.functions;
        if all.get(*prepared).is_some_and(|&next| function >= next) {
            let end = if *prepared == 0 { all.len().min(NAMES_PER_BATCH) } else { all.len() };
            self.prepare(&all[*prepared..end]);
            *prepared = end;
        }
    }

    pub fn whole(&self) -> &Names<'a> {
        &self.0.names
    }

    fn is_too_long(&self, function: FunctionId) -> bool {
        self.whole().style() == NameStyle::Short
            && self.whole().fingerprint(function).len as usize > TABLE_WIDTH
    }

    pub fn get(&self, function: FunctionId) -> Cow<'_, str> {
        if self.is_too_long(function)
            && let Some(form) = self.0.get(function)
        {
            return form.into();
        }
        match self.whole().get(function) {
            Cow::Borrowed(name) => printable(name),
            Cow::Owned(name) => printable(&name).into_owned().into(),
        }
    }

    /// A call path on one line, outermost first. A long one loses its middle.
    pub fn path(&self, functions: &[FunctionId]) -> String {
        const OUTER: usize = 2;
        const INNER: usize = 4;
        let spell =
            |functions: &[FunctionId]| Vec::from_iter(functions.iter().map(|&id| self.get(id))).join(" > ");
        if functions.len() <= OUTER + 1 + INNER {
            return spell(functions);
        }
        let (outer, inner) = (spell(&functions[..OUTER]), spell(&functions[functions.len() - INNER..]));
        format!("{outer} > ({} more) > {inner}", functions.len() - OUTER - INNER)
    }
}
