//! What `--probe` and `--capture` ask for.

use std::path::{Path, PathBuf};

use super::Capture;
use crate::select::{Pattern, PatternArgument, Patterns};
use crate::text;

#[derive(Clone, Debug)]
pub struct Probe {
    pub spec: Spec,
    /// Without one, all arguments and the result are wanted.
    pub capture: Option<Capture>,
}

/// Where a probe is wanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    /// The text of a pattern.
    Function(String),
    /// The address is as `nm` prints it.
    InFile(PathBuf, u64),
    Address(u64),
}

impl Probe {
    /// The patterns among `probes`, and for each the index of its probe.
    pub fn patterns(probes: &[Probe]) -> (Patterns, Vec<usize>) {
        let pattern = |(index, probe): (usize, &Probe)| match &probe.spec {
            Spec::Function(text) => Some((text.parse::<Pattern>().ok()?, index)),
            _ => None,
        };
        let (patterns, indices): (Vec<_>, _) = probes.iter().enumerate().filter_map(pattern).unzip();
        (patterns.into(), indices)
    }

    /// The words for a capture that cannot be had.
    pub fn refusal(&self, why: &str) -> String {
        let expression =
            self.capture.as_ref().map(|capture| text::shell_word(&capture.text)).unwrap_or_default();
        format!("cannot capture {expression} in {}: {why}", self.spec)
    }
}

impl Spec {
    /// Whether the `FILE` of a spec is the name of the module at `path`, with or without the last of its version numbers.
    pub fn names_module(file: &Path, path: &Path) -> bool {
        let own = path.file_name().unwrap_or_default().as_encoded_bytes();
        own.strip_prefix(file.as_os_str().as_encoded_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b'.', b'0'..=b'9', ..]))
    }
}

impl std::str::FromStr for Spec {
    type Err = String;

    fn from_str(spec: &str) -> Result<Spec, String> {
        let address = |digits: &str| {
            let valid = Some(digits).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
            valid
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .ok_or("an address is 0x and up to 16 hexadecimal digits")
        };
        match (spec.strip_prefix("0x"), spec.rsplit_once("+0x")) {
            (_, Some((file, digits))) if !file.is_empty() => Ok(Spec::InFile(file.into(), address(digits)?)),
            (Some(digits), _) => Ok(Spec::Address(address(digits)?)),
            _ if spec.chars().next().is_none_or(|first| first.is_ascii_digit() || first == '+') => {
                Err("give a function's name, a pattern, @FILE, FILE+0xADDRESS or 0xADDRESS".into())
            }
            _ => spec.parse().map(|pattern: Pattern| Spec::Function(pattern.text)),
        }
    }
}

/// Safe to print, and to paste into a shell.
impl std::fmt::Display for Spec {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Spec::Function(name) => out.write_str(&text::shell_word(name)),
            Spec::InFile(file, address) => write!(out, "{}+{address:#x}", text::quoted(file)),
            Spec::Address(address) => write!(out, "{address:#x}"),
        }
    }
}

/// A spec, or `@FILE` with one on each line.
#[derive(Clone)]
pub struct SpecArgument(pub Vec<Spec>);

impl std::str::FromStr for SpecArgument {
    type Err = String;

    fn from_str(text: &str) -> Result<SpecArgument, String> {
        if !text.starts_with('@') {
            return Ok(SpecArgument(vec![text.parse()?]));
        }
        let spec = |line: Pattern| {
            line.text.parse().map_err(|why| format!("{}: {why}", text::shell_word(&line.text)))
        };
        PatternArgument::flatten(&[text.parse()?])
            .into_iter()
            .map(spec)
            .collect::<Result<_, _>>()
            .map(SpecArgument)
    }
}

#[cfg(test)]
#[test]
fn a_spec_is_a_pattern_or_an_address() {
    let spec = |text: &str| text.parse::<Spec>();
    assert_eq!(spec("Box::operator+"), Ok(Spec::Function("Box::operator+".into())));
    assert_eq!(spec("dict*"), Ok(Spec::Function("dict*".into())));
    assert_eq!(spec("lib/libstdc++.so.6+0x1a0"), Ok(Spec::InFile("lib/libstdc++.so.6".into(), 0x1a0)));
    assert_eq!(spec("0x7F00"), Ok(Spec::Address(0x7f00)));
    for bad in ["", "0x", "0x+1", "0xg", "4096", "+0x10", "a+0x", "0x10000000000000000", "file:"] {
        assert!(spec(bad).is_err(), "{bad}");
    }
}
