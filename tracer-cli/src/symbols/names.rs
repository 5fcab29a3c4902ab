//! One distinct name for each function of a trace.

use rustc_hash::FxHashMap;

use super::demangle::Spellings;
use crate::text::file_name;
use crate::trace::{Function, FunctionId, Place, Trace};

/// Stands for the module of generated code.
pub const JIT_MODULE: &str = "jit";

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

/// The names are as the program has them: escape them for wherever they go.
pub struct Names(Vec<String>);

impl std::ops::Index<FunctionId> for Names {
    type Output = str;

    fn index(&self, function: FunctionId) -> &str {
        &self.0[function as usize]
    }
}

impl FromIterator<String> for Names {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Names {
        Names(names.into_iter().collect())
    }
}

fn address(trace: &Trace, function: &Function) -> String {
    match (function.place, trace.module_of(function)) {
        (Place::Module { offset, .. }, Some(module)) => format!("{}+{offset:#x}", module.file_name()),
        (Place::Module { offset: address, .. } | Place::Address(address) | Place::Reused(address), _) => {
            format!("{address:#x}")
        }
        (Place::Span, _) => "span".into(),
        (Place::Generated, _) => JIT_MODULE.into(),
        (Place::Unknown, _) => "[unknown]".into(),
    }
}

impl Names {
    pub fn spellings(trace: &Trace, function: &Function) -> Spellings {
        match &function.symbol {
            Some(name) if function.place == Place::Span => Spellings::plain(name),
            Some(symbol) => Spellings::of(symbol),
            None => Spellings::plain(&address(trace, function)),
        }
    }

    /// A name for a function on its own, which may not be distinct.
    pub fn of_one(trace: &Trace, function: &Function, style: NameStyle) -> String {
        match (style, &function.symbol) {
            (NameStyle::Raw, Some(symbol)) => symbol.clone(),
            (NameStyle::Full, _) => Names::spellings(trace, function).full,
            _ => Names::spellings(trace, function).short,
        }
    }

    pub fn new(trace: &Trace, style: NameStyle) -> Names {
        let [names] = Names::across([trace], style);
        names
    }

    /// Names for several traces, in which a function is spelled alike even if only one has its namesakes.
    pub fn across<const N: usize>(traces: [&Trace; N], style: NameStyle) -> [Names; N] {
        let mut names: [Vec<_>; N] = traces.map(|trace| {
            trace.functions.iter().map(|function| Names::of_one(trace, function, style)).collect()
        });
        let tagged =
            |name: &str, tag: Option<String>| tag.map_or(name.to_owned(), |tag| format!("{name} [{tag}]"));
        // Each step is taken only by the functions that still share a name, and only if it tells some apart.
        let refine = |step: usize, trace: &Trace, id: usize, name: &str| {
            let function = &trace.functions[id];
            match step {
                0 if style == NameStyle::Short => Names::spellings(trace, function).with_parameters,
                1 if style == NameStyle::Short => Names::spellings(trace, function).full,
                0 | 1 => name.to_owned(),
                2 if function.place == Place::Generated => tagged(name, Some(JIT_MODULE.into())),
                2 => tagged(name, function.file.as_deref().map(|file| file_name(file).to_owned())),
                3 => tagged(name, function.file.clone()),
                4 => tagged(name, Some(address(trace, function))),
                _ => format!("{name} #{id}"),
            }
        };
        for step in 0..6 {
            let mut sharing: FxHashMap<&str, Vec<(usize, usize)>> = FxHashMap::default();
            for (side, trace) in traces.iter().enumerate() {
                for id in (0..names[side].len()).filter(|&id| trace.canonical()[id] as usize == id) {
                    sharing.entry(&names[side][id]).or_default().push((side, id));
                }
            }
            let clashes = |group: &Vec<(usize, usize)>| group.windows(2).any(|pair| pair[0].0 == pair[1].0);
            let groups: Vec<_> = sharing.into_values().filter(clashes).collect();
            if groups.is_empty() {
                break;
            }
            for group in groups {
                let refined: Vec<_> = group
                    .iter()
                    .map(|&(side, id)| refine(step, traces[side], id, &names[side][id]))
                    .collect();
                if (1..group.len()).any(|at| group[at - 1].0 == group[at].0 && refined[at - 1] != refined[at])
                {
                    group.into_iter().zip(refined).for_each(|((side, id), name)| names[side][id] = name);
                }
            }
        }
        for (names, trace) in names.iter_mut().zip(traces) {
            for (id, &first) in
                trace.canonical().iter().enumerate().filter(|&(id, &first)| first as usize != id)
            {
                names[id] = names[first as usize].clone();
            }
        }
        names.map(Names)
    }
}
