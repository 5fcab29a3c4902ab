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
        let (functions, canonical) = (&trace.functions, trace.canonical());
        let mut names: Vec<_> =
            functions.iter().map(|function| Names::of_one(trace, function, style)).collect();
        let tagged =
            |name: &str, tag: Option<String>| tag.map_or(name.to_owned(), |tag| format!("{name} [{tag}]"));
        // Each step is taken only by the functions that still share a name, and only if it tells some apart.
        let refine = |step: usize, id: usize, name: &str| {
            let function = &functions[id];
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
            let mut sharing: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
            for id in (0..names.len()).filter(|&id| canonical[id] as usize == id) {
                sharing.entry(&names[id]).or_default().push(id);
            }
            let groups: Vec<_> = sharing.into_values().filter(|group| group.len() > 1).collect();
            if groups.is_empty() {
                break;
            }
            for group in groups {
                let refined: Vec<_> = group.iter().map(|&id| refine(step, id, &names[id])).collect();
                if refined.iter().any(|name| *name != refined[0]) {
                    group.into_iter().zip(refined).for_each(|(id, name)| names[id] = name);
                }
            }
        }
        for id in (0..names.len()).filter(|&id| canonical[id] as usize != id) {
            names[id] = names[canonical[id] as usize].clone();
        }
        Names(names)
    }
}
