//! What shared code asks of Linux alone.

use tracer_rt::settings::{JIT_VARIABLE, LOCKS_VARIABLE};

pub(super) fn refuse_variables() {
    for variable in [JIT_VARIABLE, LOCKS_VARIABLE] {
        if super::environment::is_on(variable) {
            super::complain(format_args!("ignoring {variable}, which only works on Linux"));
        }
    }
}

/// `record` refuses `--lttng` here, so no run has that bit in its gate.
pub fn forward_to_lttng(_kind: u64, _function: u64, _caller: u64) {}

/// Generated code and stack maps have no API here.
pub fn begin_process(_: &tracer_rt::region::Region) {}

pub fn is_only_for_stack_maps() -> bool {
    false
}

/// The loader keeps one DLL of a name.
pub fn is_spare_copy() -> bool {
    false
}
