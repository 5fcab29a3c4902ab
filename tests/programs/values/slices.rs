//! Rust's strings and slices, which it does not pass as C would.

use std::hint::black_box;

#[derive(Clone, Copy)]
enum Level {
    Low,
    High,
}

struct Request {
    id: u32,
    path: String,
}

#[inline(never)]
fn find<'a>(text: &'a str, numbers: &[i32], bytes: &[u8], ratio: f64) -> &'a str {
    black_box((numbers, bytes, ratio));
    &black_box(text)[black_box(1)..]
}

#[inline(never)]
fn rate(level: Level, is_new: bool, letter: char, owned: &String, count: u16) -> i64 {
    black_box((level, is_new, letter, owned));
    -i64::from(black_box(count))
}

#[inline(never)]
fn handle(request: &Request) {
    black_box(request);
}

#[inline(never)]
fn shout(prefix: &str, owned: String, count: usize) -> String {
    black_box(prefix).to_owned() + &black_box(&owned).repeat(black_box(count))
}

fn main() {
    black_box(shout(black_box("a"), black_box("b".into()), black_box(2)));
    black_box(find(black_box("größe"), black_box(&[1, -2, 3]), black_box(b"ab\0"), black_box(0.5)));
    let owned = black_box(String::from("owned"));
    black_box(Level::Low);
    black_box(rate(black_box(Level::High), black_box(true), black_box('ß'), black_box(&owned), black_box(9)));
    let request = Request { id: 7, path: "/index".into() };
    handle(black_box(&request));
    black_box((request.id, request.path));
}
