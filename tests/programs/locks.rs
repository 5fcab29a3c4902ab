//! Waits once for a `Mutex` of Rust's, which another thread holds until the waiter sleeps.

use std::sync::Mutex;
use std::time::Duration;

static LEDGER: Mutex<u32> = Mutex::new(0);

fn is_asleep(name: &str) -> bool {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.flat_map(|it| std::fs::read_to_string(it.path().join("stat"))).any(|it| it.contains(&format!("({name}) S ")))
}

fn main() {
    let guard = LEDGER.lock().unwrap();
    let waiter = std::thread::Builder::new().name("waiter".into()).spawn(|| *LEDGER.lock().unwrap() += 1).unwrap();
    while !is_asleep("waiter") {
        std::thread::yield_now();
    }
    std::thread::sleep(Duration::from_millis(20));
    drop(guard);
    waiter.join().unwrap();
}
