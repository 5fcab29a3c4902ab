//! Text from a traced program, made safe to show, and numbers for people.

pub mod demangle;

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// Longer names are cut, and end with a hash of the whole.
pub const MAX_NAME_BYTES: usize = 64 << 10;

/// Bytes as text, with `\xNN` for those that are not UTF-8.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(MAX_NAME_BYTES)].utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    if bytes.len() > MAX_NAME_BYTES {
        let _ = write!(text, "...{:08x}", crc32fast::hash(bytes));
    }
    text
}

/// Cuts a name as [`decode`] does, unless that has been done.
pub fn limit(name: &mut String) {
    if name.len() > MAX_NAME_BYTES + "...01234567".len() {
        let hash = crc32fast::hash(name.as_bytes());
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let _ = write!(name, "...{hash:08x}");
    }
}

/// The text before the first zero byte.
pub fn decode_padded(bytes: &[u8]) -> String {
    decode(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// Escapes what a terminal would obey, what would reorder a line, and what XML forbids.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |character| {
        if is_unsafe(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// One word for a shell. Messages use it for paths, so that they can be pasted.
pub fn shell_word(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-+./:,=@%".contains(character);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", printable(text).replace('\'', r"'\''")),
    }
}

pub fn quoted(path: &Path) -> String {
    let text = decode(path.as_os_str().as_encoded_bytes());
    // Where a backslash parts folders, it needs no quotes.
    let with_slashes = text.replace(std::path::MAIN_SEPARATOR, "/");
    if shell_word(&with_slashes) == with_slashes { text } else { shell_word(&text) }
}

/// The last part of a path from any system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Or the code of a Windows exception.
pub fn signal(number: u32) -> String {
    match (tracer_rt::settings::signal_name(number), number) {
        (Some(name), 0..256) => name.into(),
        (None, 0..256) => format!("signal {number}"),
        (name, _) => format!("{} ({number:#x})", name.unwrap_or("an exception")),
    }
}

/// With thousands separators.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as "1 call" and "2 calls".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

pub fn bytes(size: u64) -> String {
    indicatif::HumanBytes(size).to_string()
}

/// To three or four digits.
pub fn duration(ns: u64) -> String {
    let (scale, unit) = match ns {
        0..1_000 => return format!("{ns} ns"),
        1_000..1_000_000 => (1e3, "us"),
        1_000_000..1_000_000_000 => (1e6, "ms"),
        1_000_000_000..600_000_000_000 => (1e9, "s"),
        600_000_000_000..36_000_000_000_000 => (6e10, "min"),
        _ => (3.6e12, "h"),
    };
    let value = ns as f64 / scale;
    format!("{value:.*} {unit}", if value < 100.0 { 2 } else { 1 })
}

/// A moment of the trace, exactly, in the form that `--from` and `--at` take.
pub fn moment(ns: u64) -> String {
    format!("{}.{:09}s", ns / 1_000_000_000, ns % 1_000_000_000)
}

/// Nanoseconds since 1970, in UTC and to the second.
pub fn date(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_nanos(unix_ns))
        .to_string()
}

/// Reads a duration such as `50ms` or `1.5s`, as nanoseconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len()));
    let scale: Option<u128> = match unit.trim() {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        "d" => Some(86_400_000_000_000),
        _ => (text == "0").then_some(0),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let parse = || {
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        i64::try_from(digits.checked_mul(scale?)? / 10u128.checked_pow(fraction.len() as u32)?).ok()
    };
    parse()
        .map(|ns| ns as u64)
        .ok_or_else(|| "give a number and a unit (ns, us, ms, s, min, h or d), such as 1.5ms".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_exactly() {
        let read = ["0", "7ns", "1.5ms", ".5 s", "2min", "1234.000000001s"]
            .map(|text| parse_duration(text).unwrap());
        assert_eq!(read, [0, 7, 1_500_000, 500_000_000, 120_000_000_000, 1_234_000_000_001]);
        for bad in ["", "5", "ms", "1.2.3s", "-1s", "1e3ms", "99999999999999999999h"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn hostile_text_is_escaped() {
        assert_eq!(printable(&decode(b"a\x1b[2J\n\xff\xe2\x80\xae")), r"a\u{1b}[2J\n\xff\u{202e}");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
