//! Durations and moments, as they are shown and as they are typed.

/// Shows three or four digits, in the unit that fits.
pub fn duration(ns: u64) -> String {
    // A unit ends where rounding would carry it over into the next.
    let (scale, unit) = match ns {
        0..1_000 => return format!("{ns} ns"),
        1_000..999_950 => (1e3, "us"),
        999_950..999_950_000 => (1e6, "ms"),
        999_950_000..600_000_000_000 => (1e9, "s"),
        600_000_000_000..36_000_000_000_000 => (6e10, "min"),
        _ => (3.6e12, "h"),
    };
    let value = ns as f64 / scale;
    format!("{value:.*} {unit}", if value < 99.995 { 2 } else { 1 })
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

/// Reads a duration such as `50ms`, `1.5s` or `2m30s`, as nanoseconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    // Keyboards have two letters for micro, and humantime knows one.
    match nanoseconds(&text.trim().replace('μ', "µ")).map(i64::try_from) {
        Some(Ok(ns)) => Ok(ns as u64),
        _ => Err("give a number and a unit (ns, us, ms, s, min, h or d), such as 1.5ms".into()),
    }
}

fn nanoseconds(text: &str) -> Option<u128> {
    /// A longer sum could overflow within humantime, which then panics.
    const MAX_SUM_BYTES: usize = 24;
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let is_sum = unit.contains(char::is_numeric);
    // To humantime `M` is a month, but it is more likely a mistyped minute.
    if text.contains('M') || (is_sum && text.len() > MAX_SUM_BYTES) {
        return None;
    }
    match text.strip_suffix(unit)?.split_once('.') {
        // humantime refuses `.5s`, and fractions such as `0.001h` that do not come out even in its own steps.
        Some((whole, fraction)) if !is_sum => {
            let digits: u128 = [whole, fraction].concat().parse().ok()?;
            let scaled = digits.checked_mul(nanoseconds(&format!("1{unit}"))?)?;
            Some(scaled / 10u128.checked_pow(fraction.len() as u32)?)
        }
        _ => Some(humantime::parse_duration(text).ok()?.as_nanos()),
    }
}

#[cfg(test)]
#[test]
fn rounding_carries_over_into_the_next_unit() {
    let shown = [999, 99_996, 999_949, 999_960, 999_960_000].map(duration);
    assert_eq!(shown, ["999 ns", "100.0 us", "999.9 us", "1.00 ms", "1.00 s"]);
}

#[cfg(test)]
#[test]
fn durations_are_read_exactly() {
    const SECOND: u64 = 1_000_000_000;
    let good = [
        ("0", 0),
        (" 007ns ", 7),
        ("1.9ns", 1),
        ("2us", 2_000),
        ("2\u{b5}s", 2_000),
        ("2\u{3bc}s", 2_000),
        ("1.5ms", 1_500_000),
        (".5 s", SECOND / 2),
        ("5.s", 5 * SECOND),
        ("1234.0000000019s", 1234 * SECOND + 1),
        ("2 m", 120 * SECOND),
        ("2min", 120 * SECOND),
        ("2m30s", 150 * SECOND),
        ("0.001h", 3_600_000_000),
        ("1d", 86_400 * SECOND),
        ("9223372036854775807ns", i64::MAX as u64),
    ];
    for (text, ns) in good {
        assert_eq!(parse_duration(text), Ok(ns), "{text}");
    }
    let too_long = ["99999999999999999999h", "9223372036854775808ns", "18446744073709551615s1000ms"];
    for bad in ["", "5", "1.5", "ms", ".s", "1.2.3s", "-1s", "1e3ms", "1M"].into_iter().chain(too_long) {
        assert!(parse_duration(bad).is_err(), "{bad}");
    }
}
