//! Stands in for injection on a CPU that has none.

pub fn is_injected() -> bool {
    false
}

pub fn is_all_stopped() -> bool {
    false
}

pub fn claim_thread() {}
