//! One distinct name for each function of a trace.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::parallel::map_light;
use crate::text::demangle::Spellings;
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
pub struct Names {
    /// For each function, its group and its place in that.
    places: Vec<(usize, usize)>,
    all: Arc<Groups>,
}

#[derive(Default)]
struct Groups {
    groups: Vec<Namesakes>,
    by_name: FxHashMap<Arc<str>, usize>,
    style: NameStyle,
}

/// The functions that have one name at first. The instances of a template may take a kilobyte each to tell
/// apart, so that is only done for the groups that are shown.
struct Namesakes {
    name: Arc<str>,
    /// Empty unless two are of one trace.
    members: Vec<Member>,
    distinct: OnceLock<Vec<String>>,
}

struct Member {
    /// Which of the traces it is in.
    side: usize,
    id: usize,
    function: Function,
    address: String,
}

impl std::ops::Index<FunctionId> for Names {
    type Output = str;

    fn index(&self, function: FunctionId) -> &str {
        let (group, member) = self.places[function as usize];
        match &self.all.groups[group] {
            Namesakes { name, members, .. } if members.is_empty() => name,
            group => &group.distinct.get_or_init(|| self.all.tell_apart(group))[member],
        }
    }
}

/// For names that are distinct already.
impl FromIterator<String> for Names {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Names {
        let mut all = Groups::default();
        let places = names.into_iter().map(|name| (all.group(&name), 0)).collect();
        Names { places, all: all.into() }
    }
}

impl Groups {
    fn group(&mut self, name: &str) -> usize {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.by_name.insert(name.clone(), self.groups.len());
            self.groups.push(Namesakes { name, members: Vec::new(), distinct: OnceLock::new() });
            self.groups.len() - 1
        })
    }

    /// Each step is taken only by the functions that still share a name, and only if it tells some apart.
    fn tell_apart(&self, Namesakes { name: common, members, .. }: &Namesakes) -> Vec<String> {
        let is_short = self.style == NameStyle::Short;
        let spell =
            |member: &Member| is_short.then(|| spellings(&member.function, || member.address.clone()));
        let (spelled, mut names) = (map_light(members, spell), vec![common.to_string(); members.len()]);
        let tagged =
            |name: &str, tag: Option<&str>| tag.map_or(name.to_owned(), |tag| format!("{name} [{tag}]"));
        let refine = |step: usize, member: usize, name: &str| {
            let Member { function, address, id, .. } = &members[member];
            match (step, &spelled[member]) {
                (0, Some(spelled)) => spelled.with_parameters.clone(),
                (1, Some(spelled)) => spelled.full.clone(),
                (0 | 1, None) => name.to_owned(),
                (2, _) if function.place == Place::Generated => tagged(name, Some(JIT_MODULE)),
                (2, _) => tagged(name, function.file.as_deref().map(file_name)),
                (3, _) => tagged(name, function.file.as_deref()),
                (4, _) => tagged(name, Some(address)),
                _ => format!("{name} #{id}"),
            }
        };
        let is_one_trace = |a: usize, b: usize| members[a].side == members[b].side;
        // Such as a span that is named like another function's parameters.
        let is_taken = |name: &str| name != &**common && self.by_name.contains_key(name);
        for step in 0..6 {
            let mut sharing: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
            (0..).zip(&names).for_each(|(member, name)| sharing.entry(name).or_default().push(member));
            let clashes = |(name, group): &(&str, Vec<usize>)| {
                is_taken(name) || group.windows(2).any(|pair| is_one_trace(pair[0], pair[1]))
            };
            let groups: Vec<_> = sharing.into_iter().filter(clashes).map(|(_, group)| group).collect();
            if groups.is_empty() {
                break;
            }
            for group in groups {
                let refined: Vec<_> =
                    group.iter().map(|&member| refine(step, member, &names[member])).collect();
                let differs =
                    |at: usize| is_one_trace(group[at - 1], group[at]) && refined[at - 1] != refined[at];
                if is_taken(&names[group[0]]) || (1..group.len()).any(differs) {
                    group.into_iter().zip(refined).for_each(|(member, name)| names[member] = name);
                }
            }
        }
        names
    }
}

fn spellings(function: &Function, address: impl FnOnce() -> String) -> Spellings {
    match &function.symbol {
        Some(name) if function.place == Place::Span => Spellings::plain(name),
        Some(symbol) => Spellings::of(symbol),
        None => Spellings::plain(&address()),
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
        spellings(function, || address(trace, function))
    }

    /// A name for a function on its own, which may not be distinct.
    pub fn of_one(trace: &Trace, function: &Function, style: NameStyle) -> String {
        match (style, &function.symbol) {
            (NameStyle::Raw, Some(symbol)) => symbol.clone(),
            (NameStyle::Full, _) => Names::spellings(trace, function).full,
            (_, Some(symbol)) if function.place != Place::Span => Spellings::short_of(symbol),
            _ => Names::spellings(trace, function).short,
        }
    }

    pub fn new(trace: &Trace, style: NameStyle) -> Names {
        let [names] = Names::across([trace], style);
        names
    }

    /// Names for several traces, in which a function is spelled alike even if only one has its namesakes.
    pub fn across<const N: usize>(traces: [&Trace; N], style: NameStyle) -> [Names; N] {
        let (mut all, mut members) = (Groups { style, ..Groups::default() }, Vec::<Vec<_>>::new());
        let places: [Vec<_>; N] = std::array::from_fn(|side| {
            let trace = traces[side];
            let names = map_light(&trace.functions, |function| Names::of_one(trace, function, style));
            let mut places = Vec::with_capacity(names.len());
            for (id, (name, &first)) in names.into_iter().zip(trace.canonical()).enumerate() {
                places.push(places.get(first as usize).copied().unwrap_or_else(|| {
                    let group = all.group(&name);
                    members.resize_with(all.groups.len(), Vec::new);
                    members[group].push((side, id));
                    (group, members[group].len() - 1)
                }));
            }
            places
        });
        let member = |(side, id): (usize, usize)| {
            let function = traces[side].functions[id].clone();
            Member { side, id, address: address(traces[side], &function), function }
        };
        for (group, members) in all.groups.iter_mut().zip(members) {
            if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                group.members = members.into_iter().map(member).collect();
            }
        }
        let all = Arc::new(all);
        places.map(|places| Names { places, all: all.clone() })
    }
}
