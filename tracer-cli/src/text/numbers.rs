//! Counts, sizes and codes as people read them.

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

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The name of a signal, or of the code of a Windows exception.
pub fn signal(number: u32) -> String {
    match (tracer_rt::settings::signal_name(number), number) {
        (Some(name), 0..256) => name.into(),
        (None, 0..256) => format!("signal {number}"),
        (name, _) => format!("{} ({number:#x})", name.unwrap_or("an exception")),
    }
}
