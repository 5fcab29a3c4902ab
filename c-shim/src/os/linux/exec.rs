//! Counts the programs that are started, so that those which never join the run are known to be missing, and
//! so that `record` does not finish in the moment between one program and the next.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::settings::RUN_VARIABLE;

use super::c_library::fail_with;
use super::environment::{self, Strings};
use super::wrappers::note_before;
use super::{clock, real};
use crate::cpu::linux::list_wrapper;
use crate::process;

/// Counts a program that is about to be started, and returns the counter.
///
/// # Safety
/// `variables` is an environment.
unsafe fn expect(variables: Strings) -> Option<&'static AtomicU32> {
    process::ensure_started();
    let header = process::region()?.header();
    // SAFETY: the caller's promise.
    let joins = [RUN_VARIABLE, "LD_PRELOAD"]
        .iter()
        .all(|name| unsafe { environment::find(variables, name) }.is_some());
    if joins {
        header.last_expected_at.store(clock::monotonic_ns(), Relaxed);
    }
    let counter = if joins { &header.programs_expected } else { &header.programs_escaped };
    counter.fetch_add(1, Relaxed);
    Some(counter)
}

/// Defines a wrapper of a function that returns other than 0 if it started nothing. `$missing` is its result if
/// the C library lacks it.
macro_rules! starts_program {
    ($name:ident, $real:ident, $missing:expr, $variables:ident, ($($argument:ident: $type:ty),*) $(, $program:ident, searches: $searches:literal)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // A program that looks for a newer function at run time finds ours, even if the C library has none.
            if !real::$real.exists() {
                return $missing;
            }
            // SAFETY: the same type, and the program's own arguments.
            unsafe {
                let counter = expect($variables);
                $(super::untraced::note_program($program, $searches, $variables);)?
                process::region().map(process::note_alive);
                let result = real::$real.function::<unsafe extern "C" fn($($type),*) -> c_int>()($($argument),*);
                counter.filter(|_| result != 0).map(|counter| counter.fetch_sub(1, Relaxed));
                result
            }
        }
    };
}

type Name = *const c_char;

const ENOSYS: c_int = 38;

starts_program!(execve, EXECVE, fail_with(ENOSYS), variables, (path: Name, arguments: Strings, variables: Strings), path, searches: false);
starts_program!(execvpe, EXECVPE, fail_with(ENOSYS), variables, (file: Name, arguments: Strings, variables: Strings), file, searches: true);
starts_program!(fexecve, FEXECVE, fail_with(ENOSYS), variables, (file: c_int, arguments: Strings, variables: Strings));
starts_program!(execveat, EXECVEAT, fail_with(ENOSYS), variables,
    (folder: c_int, path: Name, arguments: Strings, variables: Strings, flags: c_int));
starts_program!(posix_spawn, POSIX_SPAWN, ENOSYS, variables,
    (pid: usize, path: Name, actions: usize, attributes: usize, arguments: Strings, variables: Strings), path, searches: false);
starts_program!(posix_spawnp, POSIX_SPAWNP, ENOSYS, variables,
    (pid: usize, file: Name, actions: usize, attributes: usize, arguments: Strings, variables: Strings), file, searches: true);
starts_program!(pidfd_spawn, PIDFD_SPAWN, ENOSYS, variables,
    (pidfd: usize, path: Name, actions: usize, attributes: usize, arguments: Strings, variables: Strings));
starts_program!(pidfd_spawnp, PIDFD_SPAWNP, ENOSYS, variables,
    (pidfd: usize, file: Name, actions: usize, attributes: usize, arguments: Strings, variables: Strings));

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { execve(path, arguments, environment::current()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { execvpe(file, arguments, environment::current()) }
}

unsafe extern "C" fn execle_list(path: Name, arguments: Strings) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends its arguments.
    unsafe { execve(path, arguments, (*arguments.add(environment::each(arguments).count() + 1)).cast()) }
}

list_wrapper!(execl, execv);
list_wrapper!(execlp, execvp);
list_wrapper!(execle, execle_list);

fn before_shell(_: usize, _: usize, _: u64, _: usize) {
    // SAFETY: the real function is about to read the same environment.
    unsafe { expect(environment::current()) };
}

note_before!(system, SYSTEM, before_shell);
note_before!(popen, POPEN, before_shell);
