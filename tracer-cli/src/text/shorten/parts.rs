//! Takes a function's name apart into its scopes and their arguments.

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use crate::text::demangle::OR;

/// Those that begin with another come before it.
const OPERATORS: [&str; 20] = [
    "()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">", "*", "&", "+", "-", "=",
    "!", ",",
];

/// By byte. Long names are scanned faster with a table than with comparisons.
const IS_BRACKET: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'(' | b'[' | b'{' | b'<' | b'>' | b'}' | b']' | b')');
        byte += 1;
    }
    table
};

/// A name, taken apart.
#[derive(Default)]
pub struct Parts<'a> {
    pub name: &'a str,
    /// The scopes and then the function's own name, without their arguments.
    pub path: Vec<String>,
    /// All that follows the own name.
    pub tail: &'a str,
    /// Where the name has all that `path` lacks.
    dropped: Vec<Range<usize>>,
}

pub fn is_in_word(byte: &u8) -> bool {
    *byte == b'_' || byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

fn starts_with_word(text: &str) -> bool {
    text.as_bytes().first().is_some_and(is_in_word)
}

/// The length of the operator's name at `at`, if one is there. Its brackets open and close nothing.
pub fn operator_at(name: &str, at: usize) -> Option<usize> {
    let rest = name[at..].strip_prefix("operator")?;
    if name.as_bytes()[..at].last().is_some_and(is_in_word) || starts_with_word(rest) {
        return None;
    }
    // `operator<<int>` is `operator<` with a template argument.
    let is_whole = |symbol: &&&str| rest.strip_prefix(**symbol).is_some_and(|after| !starts_with_word(after));
    Some("operator".len() + OPERATORS.iter().find(is_whole).map_or(0, |symbol| symbol.len()))
}

/// The place after the bracket that closes the one at `start`.
fn end_of_brackets(name: &str, start: usize) -> Option<usize> {
    const OPERATOR: &[u8] = b"operator";
    let (bytes, mut open, mut end_of_operator) = (name.as_bytes(), SmallVec::<[u8; 16]>::new(), 0);
    let brackets = zip(start.., &bytes[start..]).filter(|(_, byte)| IS_BRACKET[usize::from(**byte)]);
    for (at, &byte) in brackets {
        if bytes[start..at].ends_with(OPERATOR) {
            let word = at - OPERATOR.len();
            end_of_operator = word + operator_at(name, word).unwrap_or(0);
        }
        match byte {
            _ if at < end_of_operator => {}
            b'(' | b'[' | b'{' | b'<' => open.push(byte),
            b'>' if open.last() == Some(&b'<') && bytes[at - 1] != b'-' => _ = open.pop(),
            b'>' => {}
            // Any `<` that is still open here was a comparison.
            _ => while open.pop()? == b'<' {},
        }
        if open.is_empty() {
            return Some(at + 1);
        }
    }
    None
}

/// A scope that is all in brackets: `{lambda(int)#1}`, `(anonymous namespace)` or Rust's `<Type as Trait>`.
fn bracketed_scope(scope: &str) -> String {
    if let Some(inside) = scope.strip_prefix('<') {
        let own_type = inside.split_once(" for ").map_or(inside, |(_, own_type)| own_type);
        let own_type = own_type.trim_start_matches("impl ").trim_start_matches('<');
        let path =
            own_type.split(['<', '>']).next().and_then(|it| it.split(" as ").next()).unwrap_or_default();
        return path.rsplit("::").next().unwrap_or_default().into();
    }
    match (scope.starts_with("{lambda"), scope.rfind('#')) {
        (true, Some(number)) => format!("{{lambda{}", &scope[number..]),
        _ => scope.into(),
    }
}

/// The instances of a generic Rust function differ only in `::h` and 16 digits, of which a few are enough.
fn split_rust_hash(name: &str) -> (&str, Option<Range<usize>>) {
    let parts = name.split_at_checked(name.len().saturating_sub(16));
    match parts.and_then(|(rest, hash)| Some((rest.strip_suffix("::h")?, hash))) {
        Some((path, hash)) if hash.bytes().all(|it| it.is_ascii_hexdigit()) => {
            (path, Some(name.len() - 16..name.len() - 12))
        }
        _ => (name, None),
    }
}

impl<'a> Parts<'a> {
    /// `None` if it is not shaped like one function's name.
    pub fn of(name: &'a str) -> Option<Parts<'a>> {
        let (mut parts, mut scope) = (Parts { name, ..Parts::default() }, String::new());
        let (name, hash) = split_rust_hash(name);
        // Only the instance of a template is spelled with its return type.
        let mut may_be_return_type = name.contains('<') && name.contains('(') && !name.contains("thunk to ");
        let (mut at, mut has_parameters) = (0, false);
        while let Some(character) = name[at..].chars().next() {
            let (rest, mut end) = (&name[at..], at + character.len_utf8());
            let length_before = scope.len();
            if rest.starts_with(OR) {
                return None;
            } else if rest.starts_with("::") {
                parts.path.push(std::mem::take(&mut scope));
                (end, has_parameters) = (at + 2, false);
            } else if let Some(length) = operator_at(name, at) {
                (end, may_be_return_type) = (at + length, false);
                scope += &name[at..end];
            } else if rest.starts_with(['(', '[', '{', '<']) || rest.starts_with(" [") {
                end = end_of_brackets(name, at + usize::from(character == ' '))?;
                let is_turbofish = character == '<' && !parts.path.is_empty() && !rest.starts_with("<impl ");
                has_parameters |= character == '(' && !scope.is_empty() && scope != "decltype";
                if (scope.is_empty() && !is_turbofish) || rest.starts_with("[]") {
                    scope += &bracketed_scope(&name[at..end]);
                }
                parts.dropped.push(at..end);
            } else if has_parameters {
                end = at + rest.find("::").unwrap_or(rest.len());
                parts.dropped.push(at..end);
            } else if character == ' ' && may_be_return_type {
                (parts.path, scope, parts.dropped) = (Vec::new(), String::new(), Vec::new());
            } else {
                scope.push(character);
            }
            if scope.len() > length_before {
                parts.tail = &name[end..];
            }
            at = end;
        }
        parts.path.push(scope);
        parts.path.retain(|scope| !scope.is_empty());
        parts.dropped.extend(hash);
        (!parts.path.is_empty()).then_some(parts)
    }

    /// The words of all that `path` lacks.
    pub fn words(&self) -> Vec<&'a str> {
        self.words_in(0..self.name.len())
    }

    /// Those of them in a part of the name that cuts no word. Qualifiers such as `std` come last, since they say least.
    pub fn words_in(&self, part: Range<usize>) -> Vec<&'a str> {
        let (mut words, mut qualifiers) = (Vec::new(), Vec::new());
        for dropped in &self.dropped {
            let mut start = dropped.start.max(part.start);
            while start < dropped.end.min(part.end) {
                let rest = &self.name.as_bytes()[start..dropped.end];
                let length = match rest {
                    [b'&', b'&', ..] => 2,
                    [b'&' | b'*', ..] => 1,
                    _ => rest.iter().take_while(|byte| is_in_word(byte)).count(),
                };
                if length > 0 {
                    let list = if rest[length..].starts_with(b"::") { &mut qualifiers } else { &mut words };
                    list.push(&self.name[start..start + length]);
                }
                start += length.max(1);
            }
        }
        words.append(&mut qualifiers);
        words
    }

    /// Each is shorter than the one before, and than the name. `suffix` tells it from its namesakes.
    pub fn forms(&self, suffix: &str) -> impl Iterator<Item = String> {
        let path = match &self.path[..] {
            [outer @ .., own]
                if own == "operator()" && outer.last().is_some_and(|it| it.starts_with('{')) =>
            {
                outer
            }
            path => path,
        };
        // A lambda or a closure goes by the function that it is in.
        let own = path.iter().rposition(|scope| !scope.starts_with('{')).unwrap_or(0);
        let [two, one, none] = [2, 1, 0].map(|scopes| &path[own.saturating_sub(scopes)..]);
        let forms = [(&self.path[..], suffix), (two, suffix), (one, suffix), (none, suffix), (none, "")];
        let mut length = self.name.chars().count();
        forms.into_iter().map(|(path, suffix)| path.join("::") + suffix).filter(move |form| {
            let is_shorter = form.chars().count() < length;
            length = length.min(form.chars().count());
            is_shorter
        })
    }
}

/// `int ns::f<int>(int)` becomes `ns::f<int>(int)`.
pub fn without_return_type(name: &str) -> &str {
    let (mut start, mut at) = (0, 0);
    while let Some(character) = name[at..].chars().next() {
        let is_parameters = character == '(' && at > start && !name[..at].ends_with(' ');
        if is_parameters || operator_at(name, at).is_some() {
            break;
        }
        at = match character {
            '(' | '[' | '{' | '<' => end_of_brackets(name, at).unwrap_or(name.len()),
            _ => at + character.len_utf8(),
        };
        if character == ' ' {
            start = at;
        }
    }
    &name[start..]
}
