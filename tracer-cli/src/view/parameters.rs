//! The query string. Each route reads the parameters that it needs, and docs/viewer.md lists them.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::steps::Step;
use crate::analysis::weight::Weight;
use crate::select::{Query, Rules};
use crate::trace::{FunctionId, Trace};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    /// Which of two traces is meant.
    pub side: Side,
    /// Patterns, one on each line, that are added to those of the command line.
    focus: String,
    hide: String,
    prune: String,
    /// Whether to answer from what has been read so far, and not wait for the rest.
    pub partial: bool,
    from: u64,
    to: Option<u64>,
    /// Indices in the list of threads, with commas between them. None at all selects every thread.
    threads: String,
    pub cells: Option<u64>,
    /// How many rows of calls are wanted.
    pub depth: Option<u16>,
    /// The functions that the flamegraph is zoomed in through.
    root: String,
    pub inverted: bool,
    /// Which time the flamegraph has, and `self` and `total` sort by.
    weight: String,
    pub sort: String,
    pub reverse: bool,
    pub search: String,
    function: Option<FunctionId>,
    /// The timeline's row of a call, and where to go from that call.
    pub row: Option<u16>,
    pub step: Option<Step>,
    /// The durations of the calls to list.
    pub shortest: u64,
    pub longest: Option<u64>,
    /// How many lines of source are wanted at least.
    pub lines: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Before,
    #[default]
    After,
}

/// Indices among a query's threads, and a time with its first and its last nanosecond.
#[derive(Clone, PartialEq)]
pub struct Selection {
    pub threads: Vec<usize>,
    pub from: u64,
    pub to: u64,
}

/// The lists of `focus`, `hide` and `prune`, as they were given.
pub type PatternLists = [String; 3];

fn numbers<T: std::str::FromStr>(list: &str) -> Result<Vec<T>> {
    list.split_terminator(',')
        .map(|number| number.parse().ok().context("a list takes numbers, with commas between them"))
        .collect()
}

impl Selection {
    /// The selected part of `all`.
    pub fn of<'a>(&self, all: &Query<'a>) -> Query<'a> {
        let threads = self.threads.iter().map(|&thread| all.threads[thread]).collect();
        Query { threads, from: self.from.max(all.from), to: self.to.min(all.to), ..all.clone() }
    }
}

impl Parameters {
    pub fn selection(&self, query: &Query) -> Result<Selection> {
        let (mut threads, all) = (numbers(&self.threads)?, query.threads.len());
        ensure!(
            threads.iter().all(|&thread: &usize| thread < all),
            "`threads` takes places in the list that `trace` gives"
        );
        threads.extend(0..if threads.is_empty() { all } else { 0 });
        threads.sort_unstable();
        threads.dedup();
        let to = self.to.unwrap_or(u64::MAX);
        ensure!(self.from <= to, "`from` is after `to`; swap them");
        Ok(Selection { threads, from: self.from, to })
    }

    pub fn root(&self) -> Result<Vec<FunctionId>> {
        numbers(&self.root)
    }

    pub fn weight(&self, trace: &Trace) -> Result<Weight> {
        let weight = match &*self.weight {
            "" | "time" => return Ok(Weight::Time),
            "cpu" => Weight::Cpu,
            "wait" => Weight::Wait,
            _ => bail!("`weight` is time, cpu or wait"),
        };
        weight.check(trace).map(|()| weight)
    }

    pub fn function(&self, trace: &Trace) -> Result<FunctionId> {
        let id = self.function.and_then(|id| trace.canonical().get(id as usize));
        id.copied().context("`function` takes an id that `profile` gives")
    }

    pub fn pattern_lists(&self) -> PatternLists {
        [&self.focus, &self.hide, &self.prune].map(String::clone)
    }

    /// `query`, with the patterns added to its own.
    pub fn narrow<'a>(&self, query: &Query<'a>) -> Result<Query<'a>> {
        let own = &query.rules;
        let [mut focus, mut hide, mut prune] = [&own.focus, &own.hide, &own.prune].map(|list| list.to_vec());
        for (patterns, list) in
            [(&mut focus, &self.focus), (&mut hide, &self.hide), (&mut prune, &self.prune)]
        {
            for line in list.lines() {
                patterns.push(line.parse().map_err(anyhow::Error::msg)?);
            }
        }
        let mut rules = Rules::new(hide, prune, focus);
        (rules.depth, rules.min_duration, rules.matched) = (own.depth, own.min_duration, own.matched.clone());
        rules.classify_whole(query.trace);
        Ok(Query { rules, ..query.clone() })
    }
}
