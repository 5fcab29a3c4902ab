//! The name of one function, with the details that are asked for.

use std::mem::discriminant;

use super::{IMPORT_TAG, JIT_MODULE, NameStyle, Names};
use crate::text::demangle::{self, Spellings, Style, Suffixed};
use crate::text::{Fingerprint, file_name};
use crate::trace::{Function, FunctionId, Place, Trace};

/// What can tell two functions of one name apart.
#[derive(Clone, Copy)]
pub enum Detail {
    Parameters,
    TemplateArguments,
    /// Which of the functions that were made of one constructor or destructor it is.
    Variant,
    /// That it is only a piece of the function, such as its cold part.
    Fragment,
    Import,
    FileName,
    Path,
    /// A mangled name has more than is spelled, such as the offset of a thunk or the number of a local class.
    Symbol,
    /// The whole suffix, which without debug information is all that two static functions differ in.
    Suffix,
    Address,
    Id,
}

/// In the order in which they are tried: those that survive a rebuild come first.
pub const DETAILS: [Detail; 11] = [
    Detail::Parameters,
    Detail::TemplateArguments,
    Detail::Variant,
    Detail::Fragment,
    Detail::Import,
    Detail::FileName,
    Detail::Path,
    Detail::Symbol,
    Detail::Suffix,
    Detail::Address,
    Detail::Id,
];

impl Detail {
    pub fn can_change(self, style: NameStyle) -> bool {
        style == NameStyle::Short || !matches!(self, Detail::Parameters | Detail::TemplateArguments)
    }
}

/// A set of them.
#[derive(Clone, Copy, Default)]
pub struct Details(u16);

impl Details {
    pub fn with(self, detail: Detail) -> Details {
        Details(self.0 | 1 << detail as u16)
    }

    fn has(self, detail: Detail) -> bool {
        self.0 & 1 << detail as u16 != 0
    }
}

/// A function's short name without details, with its parameters, and with its template arguments too.
pub struct Signatures([Fingerprint; 3]);

impl Signatures {
    pub fn of(trace: &Trace, function: &Function) -> Signatures {
        let Spellings { short, with_parameters, full } = Names::spellings(trace, function);
        Signatures([short, with_parameters, full].map(|name| Fingerprint::of(&name)))
    }

    /// `None` if there are other details than those.
    pub fn with(&self, details: Details) -> Option<Fingerprint> {
        let covered = Details::default().with(Detail::Parameters).with(Detail::TemplateArguments);
        let [short, with_parameters, full] = self.0;
        match details {
            Details(bits) if bits & !covered.0 != 0 => None,
            _ if details.has(Detail::TemplateArguments) => Some(full),
            _ if details.has(Detail::Parameters) => Some(with_parameters),
            _ => Some(short),
        }
    }
}

pub fn spell(trace: &Trace, id: FunctionId, style: NameStyle, details: Details) -> String {
    let function = &trace.functions[id as usize];
    let mut name = match style {
        NameStyle::Short if details.has(Detail::TemplateArguments) => demangled(trace, function, Style::Full),
        NameStyle::Short if details.has(Detail::Parameters) => {
            demangled(trace, function, Style::WithParameters)
        }
        _ => Names::of_one(trace, function, style),
    };
    name.extend(DETAILS.into_iter().filter(|&it| details.has(it)).filter_map(|it| tag(trace, id, it)));
    name
}

/// Whether two functions are sure to have the same name without details.
pub fn are_alike(a: &Function, b: &Function) -> bool {
    a.symbol.is_some()
        && (&a.symbol, &a.file, &a.source_name) == (&b.symbol, &b.file, &b.source_name)
        && discriminant(&a.place) == discriminant(&b.place)
}

/// What a detail adds to the end of a name, if the function has it.
fn tag(trace: &Trace, id: FunctionId, detail: Detail) -> Option<String> {
    let function = &trace.functions[id as usize];
    let Suffixed { base, suffix, fragment } = Suffixed::split(function.first_symbol());
    Some(match detail {
        Detail::Variant => format!(" [{}]", demangle::variant(base)?),
        Detail::Fragment => format!(" [clone .{}]", fragment?),
        Detail::Import if function.is_import => format!(" [{IMPORT_TAG}]"),
        Detail::FileName if function.place == Place::Generated => format!(" [{JIT_MODULE}]"),
        Detail::FileName => format!(" [{}]", file_name(function.file.as_deref()?)),
        Detail::Path => format!(" [{}]", function.file.as_deref()?),
        Detail::Symbol if base.starts_with("_Z") => format!(" [{base}]"),
        Detail::Suffix if !suffix.is_empty() => format!(" [clone {suffix}]"),
        Detail::Address => format!(" [{}]", address(trace, function)),
        Detail::Id => format!(" #{id}"),
        _ => return None,
    })
}

/// Whether a function's symbol is its name already. Spans are named by the program, and so is JIT code, where
/// `query.1` and `query.2` are two functions.
fn is_verbatim(function: &Function, symbol: &str) -> bool {
    let is_numbered = || !symbol.starts_with('_') && !Suffixed::split(symbol).suffix.is_empty();
    function.place == Place::Span
        || (matches!(function.place, Place::Generated | Place::Reused(_)) && is_numbered())
}

fn demangled(trace: &Trace, function: &Function, style: Style) -> String {
    let is_plain = function.source_name.is_none() && function.alternatives().is_none();
    match &function.symbol {
        Some(symbol) if is_plain && !is_verbatim(function, symbol) => {
            Spellings::one(symbol, function.file.as_deref(), style)
        }
        _ => Names::spellings(trace, function).take(style),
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

impl Names<'_> {
    pub fn spellings(trace: &Trace, function: &Function) -> Spellings {
        if let Some(name) = &function.source_name {
            return Spellings::plain(name);
        }
        if let Some(symbols) = function.alternatives() {
            return Spellings::either(symbols.map(|symbol| Names::spell_symbol(function, symbol)));
        }
        match &function.symbol {
            Some(symbol) => Names::spell_symbol(function, symbol),
            None => Spellings::plain(&address(trace, function)),
        }
    }

    /// Spells a function's symbol, or one of its alternatives.
    pub fn spell_symbol(function: &Function, symbol: &str) -> Spellings {
        if is_verbatim(function, symbol) {
            return Spellings::plain(symbol);
        }
        Spellings::in_file(symbol, function.file.as_deref())
    }

    /// A name for a function on its own, which may not be distinct.
    pub fn of_one(trace: &Trace, function: &Function, style: NameStyle) -> String {
        match (style, &function.symbol) {
            (NameStyle::Raw, Some(symbols)) if function.alternatives().is_some() => {
                demangle::abridged(symbols)
            }
            (NameStyle::Raw, Some(symbol)) => symbol.to_string(),
            (NameStyle::Full, _) => demangled(trace, function, Style::Full),
            _ => demangled(trace, function, Style::Short),
        }
    }
}
