//! The main thread holds a lock while it joins a thread that wants it.

use std::sync::Mutex;

static TOTAL: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn add() {
    *TOTAL.lock().unwrap() += 1;
}

fn main() {
    let _guard = TOTAL.lock();
    let adder = std::thread::Builder::new().name("adder".into()).spawn(add).unwrap();
    println!("ready");
    adder.join().unwrap();
}
