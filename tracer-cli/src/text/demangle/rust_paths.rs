//! Rust's paths as one would call the function: by its type, without traits and generic arguments.

/// A qualified type can hold another. Deeper ones than this stay as they are.
const MAX_NESTING: usize = 16;

pub fn shorten(path: &str) -> String {
    shorten_within(path, MAX_NESTING).unwrap_or_else(|| path.into())
}

fn shorten_within(path: &str, nesting: usize) -> Option<String> {
    let (mut short, mut rest) = (String::new(), path);
    while let Some(open) = rest.find('<') {
        let inside = &rest[open + 1..];
        let inside = &inside[..find_outside_brackets(inside, ">")?];
        short.push_str(&rest[..open]);
        rest = &rest[open + inside.len() + 2..];
        let own_type = match inside.strip_prefix("impl ") {
            // `module::<impl Trait for Type>::method`, or `module::<impl Type>::method`.
            Some(block) => find_outside_brackets(block, " for ").map_or(block, |at| &block[at + 5..]),
            // `<Type as Trait>::method`, or `<Type>::method`.
            None if short.is_empty() => {
                &inside[..find_outside_brackets(inside, " as ").unwrap_or(inside.len())]
            }
            None => {
                short.truncate(short.trim_end_matches("::").len());
                continue;
            }
        };
        short = shorten_within(own_type, nesting.checked_sub(1)?)?;
    }
    Some(short + rest)
}

fn find_outside_brackets(text: &str, wanted: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (at, character) in text.char_indices() {
        let is_arrow = character == '>' && text[..at].ends_with('-');
        match character {
            _ if is_arrow => {}
            _ if depth == 0 && text[at..].starts_with(wanted) => return Some(at),
            '<' => depth += 1,
            '>' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

#[test]
fn methods_go_by_their_types() {
    let paths = [
        ("app::handle::{{closure}}", "app::handle::{{closure}}"),
        ("app::sort::<i32>::{closure#0}", "app::sort::{closure#0}"),
        ("core::ptr::drop_in_place<alloc::vec::Vec<u8>>", "core::ptr::drop_in_place"),
        ("<app::Guard as core::ops::drop::Drop>::drop", "app::Guard::drop"),
        ("<alloc::vec::Vec<fn() -> u8>>::push::<u8>", "alloc::vec::Vec::push"),
        ("<<app::A as app::B>::C<u8> as app::D<u8>>::run", "app::A::C::run"),
        ("core::fmt::num::<impl core::fmt::Debug for u8>::fmt", "u8::fmt"),
        ("core::slice::<impl [T]>::sort", "[T]::sort"),
        ("<unclosed", "<unclosed"),
    ];
    paths.into_iter().for_each(|(path, short)| assert_eq!(shorten(path), short));
}
