//! The ways to spell one symbol, whichever language it is from.

mod either;
mod fortran;
mod itanium;
mod msvc_size;
mod rust_paths;
mod suffix;

use std::fmt::Write;

use crate::text::MAX_NAME_BYTES;
use crate::text::shorten::operator_at;
pub use either::{OR, abridged};
pub use itanium::Style;
pub use suffix::Suffixed;

pub struct Spellings {
    /// `ns::Box::put`
    pub short: String,
    /// `ns::Box::put(int) const`
    pub with_parameters: String,
    /// `void ns::Box<int>::put(int) const`
    pub full: String,
}

impl Spellings {
    pub fn of(symbol: &str) -> Spellings {
        Spellings::in_file(symbol, None)
    }

    /// The same as `of(symbol).short`, for much less work.
    pub fn short_of(symbol: &str) -> String {
        Spellings::one(symbol, None, Style::Short)
    }

    /// For a function whose source file may be known, which some of Fortran's names need.
    pub fn in_file(symbol: &str, file: Option<&str>) -> Spellings {
        let symbol = original(symbol);
        let demangled = rust(symbol)
            .or_else(|| cpp(symbol))
            .or_else(|| msvc(symbol))
            .or_else(|| Some(Spellings::plain(&fortran::demangle(symbol, file)?)))
            .or_else(|| undecorated(symbol));
        let Some(Spellings { short, with_parameters, full }) = demangled else {
            return Spellings::plain(symbol);
        };
        let [short, with_parameters, full] = [short, with_parameters, full]
            .map(|name| if name.len() > MAX_NAME_BYTES { symbol.into() } else { name });
        Spellings { short, with_parameters, full }
    }

    /// The same as `in_file(symbol, file).take(style)`, for much less work.
    pub fn one(symbol: &str, file: Option<&str>, style: Style) -> String {
        let original = original(symbol);
        if rust(original).is_none()
            && let Some(parsed) = itanium::Symbol::parse(original)
            && let Some(name) = print_cpp(&parsed, style)
            && name.len() <= MAX_NAME_BYTES
        {
            return name;
        }
        Spellings::in_file(symbol, file).take(style)
    }

    pub fn take(self, style: Style) -> String {
        match style {
            Style::Short => self.short,
            Style::WithParameters => self.with_parameters,
            Style::Full => self.full,
        }
    }

    fn from_parts(name: &str, signature: &str, full: String) -> Spellings {
        let short = without_template_arguments(name);
        let with_parameters =
            signature.strip_prefix(name).map_or_else(|| signature.into(), |rest| format!("{short}{rest}"));
        Spellings { short, with_parameters, full }
    }

    pub fn plain(name: &str) -> Spellings {
        Spellings { short: name.into(), with_parameters: name.into(), full: name.into() }
    }
}

/// Which of the functions that a compiler makes of one constructor or destructor this is, such as `deleting`.
pub fn variant(symbol: &str) -> Option<&'static str> {
    itanium::Symbol::parse(original(symbol))?.variant()
}

/// The symbol that the compiler first gave a function, before it was copied, split or renamed.
fn original(symbol: &str) -> &str {
    // ORC renames a static function when it splits a module to compile it lazily.
    let promoted = symbol.strip_prefix("__orc_lcl.").and_then(|rest| rest.rsplit_once('.'));
    promoted.map_or_else(|| Suffixed::split(symbol).base, |(name, _)| name)
}

fn rust(symbol: &str) -> Option<Spellings> {
    // The older Rust scheme is also valid C++, but for the hash at its end. `contains` is far quicker than `rfind`.
    let start = symbol.contains("17h").then(|| symbol.rfind("17h")).flatten();
    let has_hash = start.is_some_and(|start| symbol.as_bytes().get(start + 19) == Some(&b'E'));
    let symbol = Some(symbol).filter(|symbol| symbol.starts_with("_R") || has_hash)?;
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let mut full = Bounded(String::new());
    write!(full, "{demangled}").ok()?;
    let name = format!("{demangled:#}");
    Some(Spellings { short: rust_paths::shorten(&name), with_parameters: name, full: full.0 })
}

/// A short symbol can expand without bound, through back references.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn cpp(symbol: &str) -> Option<Spellings> {
    let parsed = itanium::Symbol::parse(symbol)?;
    let short = print_cpp(&parsed, Style::Short)?;
    let [with_parameters, full] = [Style::WithParameters, Style::Full]
        .map(|style| print_cpp(&parsed, style).unwrap_or_else(|| symbol.into()));
    Some(Spellings { short, with_parameters, full })
}

fn print_cpp(parsed: &itanium::Symbol, style: Style) -> Option<String> {
    let name = parsed.print(style)?;
    if style == Style::Short || parsed.suffix.is_empty() {
        return Some(name);
    }
    Some(format!("{name} [clone {}]", parsed.suffix))
}

fn msvc(symbol: &str) -> Option<Spellings> {
    use msvc_demangler::DemangleFlags as Flags;
    /// MSVC replaces a longer name by its hash.
    const MAX_BYTES: usize = 4096;
    let spell = || {
        let parsed = self::msvc_size::is_modest(symbol).then(|| msvc_demangler::parse(symbol).ok())??;
        let plain = Flags::NO_ACCESS_SPECIFIERS
            | Flags::NO_MS_KEYWORDS
            | Flags::NO_MEMBER_TYPE
            | Flags::NO_CLASS_TYPE;
        let spell = |flags| {
            msvc_demangler::serialize(&parsed, flags | plain | Flags::SPACE_AFTER_COMMA | Flags::HUG_TYPE)
        };
        let tidy = |text: String| text.replace("(void)", "()").replace(")const", ") const").trim().to_owned();
        let [name, signature, full] =
            [Flags::NAME_ONLY, Flags::NO_FUNCTION_RETURNS, Flags::COMPLETE].map(spell).map(tidy);
        Some(Spellings::from_parts(&name, &signature, full))
    };
    match symbol.len() {
        _ if !symbol.starts_with('?') => None,
        ..256 => spell(),
        // The parser recurses without a limit.
        256..=MAX_BYTES => std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, spell).ok()?.join().ok()?
        }),
        _ => None,
    }
}

/// A PDB has no decorated name for a static function, but one such as `ns::f(int)`.
fn undecorated(symbol: &str) -> Option<Spellings> {
    let mut depth = 0;
    let opens = |character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    };
    let signature = Some(symbol.trim_end_matches(" const")).filter(|it| it.ends_with(')'))?;
    let name =
        Some(&symbol[..signature.rfind(opens)?]).filter(|name| !name.is_empty() && !name.ends_with(' '))?;
    // These parentheses are the name, as debug information gives it for an inlined lambda.
    if name.strip_suffix("operator").is_some_and(|scope| operator_at(symbol, scope.len()).is_some()) {
        return None;
    }
    Some(Spellings::from_parts(name, symbol, symbol.into()))
}

fn without_template_arguments(name: &str) -> String {
    let (mut short, mut rest, mut depth) = (String::new(), name, 0usize);
    while let Some(at) = memchr::memchr3(b'<', b'>', b'-', rest.as_bytes()) {
        let (before, (text, from_sign)) = (&name[..name.len() - rest.len() + at], rest.split_at(at));
        let word = before.strip_suffix("operator");
        let operator =
            word.and_then(|start| Some(start.len() + operator_at(name, start.len())? - before.len()));
        let operator = operator.filter(|&length| length > 0).or(from_sign.starts_with("->").then_some(2));
        let (token, after) = from_sign.split_at(operator.unwrap_or(1));
        if depth == 0 {
            short.push_str(text);
        }
        match token {
            // Rust's `<T as Trait>::method` is no list of arguments.
            "<" if operator.is_none() && !before.is_empty() => depth += 1,
            ">" if operator.is_none() && depth > 0 => depth -= 1,
            _ if depth == 0 => short.push_str(token),
            _ => {}
        }
        rest = after;
    }
    short.push_str(rest);
    if depth > 0 { name.to_owned() } else { short.trim_end_matches([' ', ':']).to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_a_pdb_are_spelled_like_the_others() {
        let spell = |symbol: &str| {
            let Spellings { short, with_parameters, full } = Spellings::of(symbol);
            [short, with_parameters, full]
        };
        assert_eq!(
            spell("?put@?$Box@H@ns@@QEBAXH@Z"),
            ["ns::Box::put", "ns::Box::put(int) const", "void ns::Box<int>::put(int) const"]
        );
        assert_eq!(spell("??$apply_operator@H@@YAXH@Z")[0], "apply_operator");
        assert_eq!(spell("??$?6H@@YAXH@Z")[0], "operator<<");
        assert_eq!(spell("??$?MH@@YAXH@Z")[0], "operator<");
        assert_eq!(spell("??C?$Ptr@H@@QEBAPEAHXZ")[0], "Ptr::operator->");
        assert_eq!(spell("??1Guard@@QEAA@XZ"), ["Guard::~Guard", "Guard::~Guard()", "Guard::~Guard()"]);
        assert_eq!(spell("each<int>(void (*)(int))")[..2], ["each", "each(void (*)(int))"]);
        assert_eq!(
            [&spell("operator()")[0], &spell("f::operator()(int)")[0]],
            ["operator()", "f::operator()"]
        );
        assert_eq!(spell("?broken")[0], "?broken");
        assert_eq!(spell(&format!("?f@@YAX{}H@Z", "PEA".repeat(1300)))[0], "f");
    }

    #[test]
    fn back_references_are_followed_in_real_names_and_not_without_bound() {
        let string = "V?$basic_string@DU?$char_traits@D@std@@V?$allocator@D@2@@std@@";
        let vector = |of: String| format!("V?$vector@{of}V?$allocator@{of}@std@@@std@@");
        let real = format!("?f@@YAX{}0@Z", vector(vector(vector(string.into()))));
        assert_eq!(Spellings::of(&real).short, "f");
        let levels: String = (0..9).map(|known| format!("P6AX{}@Z", known.to_string().repeat(20))).collect();
        let bomb = format!("?f@@YAXPEAH{levels}@Z");
        assert_eq!(Spellings::of(&bomb).short, bomb);
    }

    #[test]
    fn hostile_cpp_symbols_stay_as_they_are() {
        let doubled = |start: &str| {
            let levels =
                "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|level| format!("S_IS{level}_S{level}_E"));
            format!("{start}{}", levels.collect::<String>())
        };
        let nested =
            ["P", "1aI", "Z", "DTng", "N1aIJ", "UlTt"].map(|part| format!("_Z1f{}i", part.repeat(9000)));
        let chain = format!("_ZN{}Ev", "1a".repeat(30_000));
        for symbol in nested.into_iter().chain([chain, doubled("_Z1f1aIiE"), "_Z1fIT_EvT_".into()]) {
            assert_eq!(Spellings::of(&symbol).full, symbol);
        }
    }

    #[test]
    fn symbols_are_spelled_three_ways() {
        let symbols = [
            "i",
            "_ZNK2ns3BoxIiE3putEi",
            "_ZN2ns3addIiEET_S1_S1_",
            "_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc",
            "_ZNK3PtrI3FooEptEv",
            "_ZltRK1AS1_",
            "_ZZ4mainENKUliE_clEi",
            "_ZN12_GLOBAL__N_16hiddenEv",
            "_ZN4demo4work17h0123456789abcdefE",
            "_RINvCs1234_4demo4sortlEB2_",
            "_ZN6Server6handleB5cxx11Ei",
            "_Zbroken",
            "_Zli4_eury",
            "_Z3useITk5SmalliEiT_",
            "_ZN3app3bigIiQgtstT_Li1EEES1_S1_",
            "_ZZ4mainENKUlRAT0__T_E_clIiLi3EEEDaS1_",
            "_ZZ4mainENKUlTyTniRAT0__T_E_clIiLi3EEEDaS1_",
            "_ZZ4walkIiEvT_ENKUlS0_E_clIdEEDaS0_",
            "_ZN4PairC2IRidEEOT_OT0_",
            "_Z4callIJRiPFvcEEEvDpOT_",
            "_ZN1AcvT_IiEEv",
            "_ZNH1S3getERS_",
            "_ZNKR3Box4peekEv",
            "_ZN3geoW6shapes4areaERKNS_S0_6CircleE",
            "_ZThn8_N1A1fEM1BKFivE",
            "_Z4workv.isra.0.lto_priv.1",
            "_Z4workv._omp_fn.0",
        ];
        let spell = |symbol| {
            let Spellings { short, with_parameters, full } = Spellings::of(symbol);
            let each = [Style::Short, Style::WithParameters, Style::Full];
            assert_eq!(
                each.map(|style| Spellings::one(symbol, None, style)),
                [&*short, &with_parameters, &full]
            );
            format!("{short}  |  {with_parameters}  |  {full}")
        };
        insta::assert_snapshot!(symbols.map(spell).join("\n"));
    }
}
