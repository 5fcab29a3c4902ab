//! Finds the functions that have one name, and chooses the details that tell them apart.
//!
//! Only fingerprints of names are kept here, and a group is told apart only when one of its members is shown.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::NameStyle;
use super::spelling::{self, DETAILS, Details, Signatures};
use crate::text::demangle::Suffixed;
use crate::text::{Fingerprint, NAMES_PER_JOB};
use crate::trace::{Function, FunctionId, Trace};

/// A function's place among those of all the traces, one trace after another.
pub type Number = u32;

/// The functions of one or more traces.
pub struct Catalog<'a> {
    traces: Vec<&'a Trace>,
    /// The numbers of each trace's functions.
    pub numbers: Vec<Range<Number>>,
    pub style: NameStyle,
    groups: OnceLock<Groups>,
    /// By number, once most names are wanted: one parse of a symbol then gives all that tells it from most namesakes.
    signatures: OnceLock<Vec<Signatures>>,
}

struct Groups {
    /// In the order of their names' fingerprints.
    all: Vec<Group>,
    /// The canonical functions, group by group and then by number.
    members: Vec<Number>,
    /// By number: the function's group, and the index in `members` of its canonical function.
    places: Vec<(u32, u32)>,
}

/// The functions that have one name before any detail is added.
struct Group {
    name: Fingerprint,
    members: Range<u32>,
    distinct: OnceLock<Box<[DistinctName]>>,
}

struct Named {
    /// The address of its symbol, or 0.
    symbol: usize,
    name: Fingerprint,
    number: Number,
}

/// How to spell a function so that no other of its trace has that name.
pub struct DistinctName {
    number: Number,
    details: Details,
    pub fingerprint: Fingerprint,
    /// The name itself, if it is kept.
    pub text: OnceLock<Box<str>>,
}

impl Groups {
    fn members_of(&self, group: &Group) -> &[Number] {
        &self.members[group.members.start as usize..group.members.end as usize]
    }

    fn has_name(&self, name: Fingerprint) -> bool {
        self.all.binary_search_by_key(&name, |group| group.name).is_ok()
    }
}

impl<'a> Catalog<'a> {
    pub fn new(traces: &[&'a Trace], style: NameStyle) -> Catalog<'a> {
        let mut numbers: Vec<Range<Number>> = Vec::new();
        for trace in traces {
            let start = numbers.last().map_or(0, |last| last.end);
            numbers.push(start..start + trace.functions.len() as Number);
        }
        Catalog {
            traces: traces.into(),
            numbers,
            style,
            groups: OnceLock::new(),
            signatures: OnceLock::new(),
        }
    }

    /// The index of a function's trace.
    fn side(&self, number: Number) -> usize {
        self.numbers.partition_point(|numbers| numbers.end <= number)
    }

    fn locate(&self, number: Number) -> (&'a Trace, FunctionId) {
        let side = self.side(number);
        (self.traces[side], number - self.numbers[side].start)
    }

    fn function(&self, number: Number) -> &'a Function {
        let (trace, id) = self.locate(number);
        &trace.functions[id as usize]
    }

    pub fn canonical(&self, number: Number) -> Number {
        let (trace, id) = self.locate(number);
        number - id + trace.canonical()[id as usize]
    }

    pub fn spell(&self, name: &DistinctName) -> String {
        self.spell_with(name.number, self.style, name.details)
    }

    pub fn spell_with(&self, number: Number, style: NameStyle, details: Details) -> String {
        let (trace, id) = self.locate(number);
        spelling::spell(trace, id, style, details)
    }

    fn fingerprint(&self, number: Number, details: Details) -> Fingerprint {
        let known = self.signatures.get().and_then(|all| all[number as usize].with(details));
        known.unwrap_or_else(|| Fingerprint::of(&self.spell_with(number, self.style, details)))
    }

    fn count(&self) -> Number {
        self.numbers.last().map_or(0, |last| last.end)
    }

    /// The canonical functions with their names before any detail is added, in the order of those.
    fn plain_names(&self, count: Number) -> Vec<Named> {
        let canonical = (0..count).filter(|&number| self.canonical(number) == number);
        let address = |number| Some(self.function(number).symbol.as_deref()?.as_ptr().addr());
        let mut named: Vec<_> = canonical
            .map(|number| Named {
                symbol: address(number).unwrap_or(0),
                name: Fingerprint::default(),
                number,
            })
            .collect();
        // Traces that are compared share their symbols in memory, and each of those is demangled once.
        named.par_sort_unstable_by_key(|it| it.symbol);
        let are_alike = |a: &Named, b: &Named| {
            a.symbol == b.symbol && spelling::are_alike(self.function(a.number), self.function(b.number))
        };
        named.par_chunk_by_mut(are_alike).for_each(|alike| {
            let name = self.fingerprint(alike[0].number, Details::default());
            alike.iter_mut().for_each(|it| it.name = name);
        });
        named.par_sort_unstable_by_key(|it| (it.name, it.number));
        named
    }

    /// The first call uses all cores and makes other callers wait, so it must not come from a parallel iterator.
    fn groups(&self) -> &Groups {
        self.groups.get_or_init(|| {
            let count = self.count();
            let named = self.plain_names(count);
            let (mut all, mut members, mut places) = (Vec::new(), Vec::new(), vec![(0, 0); count as usize]);
            for namesakes in named.chunk_by(|a, b| a.name == b.name) {
                let start = members.len() as u32;
                for &Named { number, .. } in namesakes {
                    places[number as usize] = (all.len() as u32, members.len() as u32);
                    members.push(number);
                }
                all.push(Group {
                    name: namesakes[0].name,
                    members: start..members.len() as u32,
                    distinct: OnceLock::new(),
                });
            }
            for number in 0..count {
                places[number as usize] = places[self.canonical(number) as usize];
            }
            Groups { all, members, places }
        })
    }

    /// Namesakes have the same.
    pub fn group_of(&self, number: Number) -> u32 {
        self.groups().places[number as usize].0
    }

    pub fn name(&self, number: Number) -> &DistinctName {
        let (group, member) = self.groups().places[number as usize];
        let group = &self.groups().all[group as usize];
        &self.names_in(group)[(member - group.members.start) as usize]
    }

    /// Tells the namesakes of these functions apart, on all cores.
    pub fn prepare(&self, numbers: impl Iterator<Item = Number>) {
        let numbers = Vec::from_iter(numbers);
        if self.style == NameStyle::Short
            && numbers.len() > self.count() as usize / 2
            && self.signatures.get().is_none()
        {
            let signatures = (0..self.count())
                .into_par_iter()
                .with_min_len(NAMES_PER_JOB)
                .map(|number| Signatures::of(self.locate(number).0, self.function(number)));
            _ = self.signatures.set(signatures.collect());
        }
        let groups = &self.groups().all;
        let wanted = numbers.into_iter().map(|number| self.group_of(number) as usize);
        let mut wanted: Vec<_> = wanted.filter(|&group| groups[group].distinct.get().is_none()).collect();
        wanted.sort_unstable();
        wanted.dedup();
        wanted.into_par_iter().for_each(|group| _ = self.names_in(&groups[group]));
    }

    fn names_in<'g>(&self, group: &'g Group) -> &'g [DistinctName] {
        group.distinct.get().unwrap_or_else(|| {
            // A thread that waits for parallel work takes other jobs meanwhile, so it must hold no lock.
            let names = self.tell_apart(group);
            group.distinct.get_or_init(|| names)
        })
    }

    /// `members` are in the order of their numbers.
    fn has_two_of_one_trace(&self, members: impl Iterator<Item = Number> + Clone) -> bool {
        members.clone().zip(members.skip(1)).any(|(a, b)| self.side(a) == self.side(b))
    }

    /// Each detail is only added to the functions that still share a name, and only if it tells some of them apart.
    fn tell_apart(&self, group: &Group) -> Box<[DistinctName]> {
        let members = self.groups().members_of(group);
        let plain = |&number: &Number| DistinctName {
            number,
            details: Details::default(),
            fingerprint: group.name,
            text: OnceLock::new(),
        };
        let mut names: Box<[_]> = members.iter().map(plain).collect();
        // A span, for one, can be named like another function with its parameters.
        let is_taken = |name: Fingerprint| name != group.name && self.groups().has_name(name);
        for detail in DETAILS.into_iter().filter(|detail| detail.can_change(self.style)) {
            let mut is_distinct = true;
            for sharing in names.chunk_by_mut(|a, b| a.fingerprint == b.fingerprint) {
                let is_taken = is_taken(sharing[0].fingerprint);
                if !is_taken && !self.has_two_of_one_trace(sharing.iter().map(|name| name.number)) {
                    continue;
                }
                is_distinct = false;
                let refine = |name: &DistinctName| self.fingerprint(name.number, name.details.with(detail));
                let refined: Vec<_> = sharing.par_iter().with_min_len(NAMES_PER_JOB).map(refine).collect();
                let differs = |at: usize| {
                    self.side(sharing[at - 1].number) == self.side(sharing[at].number)
                        && refined[at - 1] != refined[at]
                };
                if is_taken || (1..sharing.len()).any(differs) {
                    for (name, fingerprint) in sharing.iter_mut().zip(refined) {
                        (name.details, name.fingerprint) = (name.details.with(detail), fingerprint);
                    }
                }
            }
            if is_distinct {
                break;
            }
            names.sort_unstable_by_key(|name| (name.fingerprint, name.number));
        }
        names.sort_unstable_by_key(|name| name.number);
        names
    }

    /// By number, the first function of any of the traces that has the same name.
    pub fn first_of_each_name(&self) -> Vec<Number> {
        let groups = self.groups();
        let firsts_in = |group| {
            let members = groups.members_of(group);
            if !self.has_two_of_one_trace(members.iter().copied()) {
                return vec![members[0]; members.len()];
            }
            self.match_by_symbol(members).unwrap_or_else(|| {
                let mut firsts = FxHashMap::default();
                let names = self.names_in(group).iter();
                names.map(|name| *firsts.entry(name.fingerprint).or_insert(name.number)).collect()
            })
        };
        let firsts: Vec<_> = groups.all.par_iter().flat_map_iter(firsts_in).collect();
        groups.places.iter().map(|&(_, member)| firsts[member as usize]).collect()
    }

    /// Matches namesakes without spelling them, since a mangled symbol has all that a name has. That does not work if
    /// a trace has a symbol twice, or if no trace has all: two different symbols may then have one name.
    fn match_by_symbol(&self, members: &[Number]) -> Option<Vec<Number>> {
        // For each symbol, its first function and the last trace that has it.
        let (mut seen, mut firsts) = (FxHashMap::default(), Vec::new());
        let mut counts = vec![0; self.traces.len()];
        for &number in members {
            let (function, side) = (self.function(number), self.side(number));
            let Suffixed { base, fragment, .. } = Suffixed::split(function.symbol.as_deref()?);
            let (first, last_side) = seen.entry(base).or_insert((number, None));
            let is_repeated = last_side.replace(side) == Some(side);
            if is_repeated || !base.starts_with("_Z") || fragment.is_some() || function.is_import {
                return None;
            }
            firsts.push(*first);
            counts[side] += 1;
        }
        counts.contains(&seen.len()).then_some(firsts)
    }
}
