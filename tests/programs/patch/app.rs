//! Threads, a trait, a closure and panics, for a build that knows nothing of tracing.

use std::collections::HashMap;
use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(self);
    }
}

#[inline(never)]
fn check(request: u32) {
    assert!(request % 10 != 9, "refused");
}

#[inline(never)]
fn handle(request: u32) -> String {
    let _guard = Guard;
    check(request);
    format!("reply {}", request % 3)
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let serve = || (0..50).filter_map(|request| std::panic::catch_unwind(|| handle(black_box(request))).ok());
    let threads = [(); 2].map(|()| std::thread::spawn(move || serve().collect::<Vec<_>>()));
    let mut replies = HashMap::<String, u32>::new();
    for reply in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
        *replies.entry(reply).or_default() += 1;
    }
    println!("{} {}", replies.len(), replies["reply 0"]);
}
