//! Many patterns at once, and the files that they come from.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{UTF_8, WINDOWS_1252};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pattern::{Candidate, Pattern, suggestions};
use crate::text::{counted, shell_word};
use crate::trace::{Function, Module, Trace};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The rest of the patterns that matched nothing are only counted.
const UNMATCHED_SHOWN: usize = 5;

/// Literal patterns are indexed, so a list of every function in a program is as quick to try as a short one.
#[derive(Clone, Default)]
pub struct Patterns {
    list: Vec<Pattern>,
    by_key: FxHashMap<String, Vec<usize>>,
    unkeyed: Vec<usize>,
    /// Whether any pattern spells a signature or a symbol.
    pub(super) needs_long_names: bool,
}

impl std::ops::Deref for Patterns {
    type Target = [Pattern];

    fn deref(&self) -> &[Pattern] {
        &self.list
    }
}

impl From<Vec<Pattern>> for Patterns {
    fn from(list: Vec<Pattern>) -> Patterns {
        let mut patterns = Patterns::default();
        for (index, pattern) in list.iter().enumerate() {
            match pattern.keys() {
                Some(keys) => {
                    for key in FxHashSet::from_iter(keys) {
                        patterns.by_key.entry(key).or_default().push(index);
                    }
                }
                None => patterns.unkeyed.push(index),
            }
        }
        Patterns { needs_long_names: list.iter().any(Pattern::needs_long_names), list, ..patterns }
    }
}

impl Patterns {
    /// Whether any pattern matches. Every one that does is marked as `matched`.
    pub fn matches(&mut self, candidate: &Candidate) -> bool {
        let keys = (!self.by_key.is_empty()).then(|| candidate.keys(self.needs_long_names));
        let keyed = keys.into_iter().flatten().filter_map(|key| self.by_key.get(key)).flatten();
        keyed.chain(&self.unkeyed).fold(false, |any, &index| self.list[index].matches(candidate) | any)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pattern> {
        self.list.iter_mut()
    }

    /// The indices of those that match, which are marked as `matched`. One may come more than once.
    fn matching(&mut self, candidate: &Candidate) -> Vec<usize> {
        let keyed = candidate.keys(self.needs_long_names).filter_map(|key| self.by_key.get(key)).flatten();
        keyed.chain(&self.unkeyed).copied().filter(|&index| self.list[index].matches(candidate)).collect()
    }

    /// Tries them on functions of `module`, whose places have module 0. Gives the index of a function and of a pattern for
    /// each match.
    pub fn match_in_module(&mut self, module: &Module, functions: Vec<Function>) -> Vec<(usize, usize)> {
        let mut trace = Trace::new();
        (trace.modules, trace.functions) = (vec![module.clone()], functions);
        let candidates = Pattern::candidates(&trace, 0, self.needs_long_names).enumerate();
        let pairs = |(function, candidate)| {
            self.matching(&candidate).into_iter().map(move |pattern| (function, pattern))
        };
        candidates.flat_map(pairs).collect()
    }
}

/// Says which patterns have matched nothing.
pub fn unmatched<'a>(patterns: impl Iterator<Item = &'a Pattern>, trace: &Trace) -> Vec<String> {
    let mut idle = patterns.filter(|pattern| !pattern.matched);
    let mut lines: Vec<_> =
        idle.by_ref().take(UNMATCHED_SHOWN).map(|pattern| suggestions(pattern, trace)).collect();
    let rest = idle.count() as u64;
    lines.extend((rest > 0).then(|| format!("{} matched nothing either", counted(rest, "more pattern"))));
    lines
}

/// A pattern, or `@FILE` with one on each line.
#[derive(Clone)]
pub struct PatternArgument(Vec<Pattern>);

impl PatternArgument {
    pub fn flatten(arguments: &[PatternArgument]) -> Vec<Pattern> {
        arguments.iter().flat_map(|argument| argument.0.clone()).collect()
    }
}

impl std::str::FromStr for PatternArgument {
    type Err = String;

    fn from_str(text: &str) -> Result<PatternArgument, String> {
        let Some(path) = text.strip_prefix('@') else { return Ok(PatternArgument(vec![text.parse()?])) };
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let patterns = match read {
            Err(error) => Err(error.to_string()),
            Ok(len) if len as u64 > MAX_FILE_BYTES => {
                Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20))
            }
            Ok(_) => decode(&bytes).and_then(|text| parse(&text)),
        };
        patterns
            .map(PatternArgument)
            .map_err(|why| format!("cannot read patterns from {}: {why}", shell_word(path)))
    }
}

/// A byte order mark, which Notepad and PowerShell write before UTF-16, overrides the encoding given here.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, is_malformed) = encoding.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err("it is not text; save it as UTF-8, with a pattern on each line".into());
    }
    Ok(text)
}

fn parse(text: &str) -> Result<Vec<Pattern>, String> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(clean)).filter(|(_, line)| !line.is_empty());
    let patterns = lines.map(|(number, line)| match line.contains(['\t', ';']) || has_bare_comma(line) {
        true => Err(format!("line {number} has several columns or patterns; give one pattern on each line")),
        false => line.parse().map_err(|why| format!("line {number}: {why}")),
    });
    let patterns: Vec<_> = patterns.collect::<Result<_, _>>()?;
    if patterns.is_empty() { Err("it has none".into()) } else { Ok(patterns) }
}

/// A line without its comment, and without what editors, shells and spreadsheets put around it.
fn clean(line: &str) -> &str {
    let is_blank = |character: char| {
        character.is_whitespace() || ['\u{feff}', '\u{200b}', '\u{1a}'].contains(&character)
    };
    // `{lambda(int)#1}` is part of a name.
    let starts_comment = |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(is_blank);
    let line = line[..line.match_indices('#').find(starts_comment).map_or(line.len(), |(at, _)| at)]
        .trim_matches(is_blank);
    let line = if line.ends_with("operator,") {
        line
    } else {
        line.trim_end_matches(|it| is_blank(it) || it == ',' || it == ';')
    };
    let quotes = [('"', '"'), ('\'', '\''), ('\u{201c}', '\u{201d}'), ('\u{2018}', '\u{2019}')];
    let quoted = quotes.iter().find_map(|&(open, close)| line.strip_prefix(open)?.strip_suffix(close));
    quoted.unwrap_or(line).trim_matches(is_blank)
}

/// Commas belong in lists of parameters and template arguments.
fn has_bare_comma(line: &str) -> bool {
    line.find(',').is_some_and(|at| !line[..at].contains(['(', '<']) && !line[..at].ends_with("operator"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<String>, String> {
        Ok(parse(&decode(bytes)?)?.into_iter().map(|pattern| pattern.text).collect())
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        let expected = ["größe", "f(int, char)", "main::{lambda()#1}::*"];
        let plain = expected.join("\n");
        let typed = "\u{feff}# hot\r\n\r\n  größe\u{a0} # tiny\r\n\"f(int, char)\",,\r'main::{lambda()#1}::*'\r\n\u{1a}";
        let wide =
            |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let latin: Vec<u8> = plain.chars().map(|character| character as u8).collect();
        let files = [
            typed.into(),
            latin,
            wide(typed, u16::to_le_bytes),
            wide(typed, u16::to_be_bytes),
            plain.into_bytes(),
        ];
        for file in files {
            assert_eq!(read(&file).unwrap(), expected, "{file:?}");
        }
    }

    #[test]
    fn what_is_no_list_of_patterns_is_refused() {
        let files: [(&[u8], &str); 6] = [
            (b"# nothing\n", "it has none"),
            (b"\x7fELF\x02\x01\x01\0\0", "it is not text"),
            (b"a\0\n\0b\0", "it is not text"),
            (b"a\r\nb,12\r\n", "line 2 has several"),
            (b"a\tb", "line 1 has several"),
            (b"a\n\nfile:", "line 3: a pattern cannot be empty"),
        ];
        for (file, why) in files {
            assert!(read(file).unwrap_err().starts_with(why), "{why}");
        }
    }
}
