//! Each wrapper first tries to get its lock without waiting, and only notes a wait if that fails.
//!
//! All of them take the program's own arguments for the function of their name, which is what makes their calls safe.

use core::ffi::{c_int, c_long};

use tracer_rt::glibc::MAX_TID;
use tracer_rt::links::{LinkMark, WAKES_ALL, WaitKind, WaitOutcome, WaitTarget};
use tracer_rt::mark::Mark;

use super::functions::*;
use super::{free_mutex, layouts, waiters};
use crate::hooks;
use crate::os::linux::c_library;

const EINTR: c_int = 4;
const EBUSY: c_int = 16;
const ETIMEDOUT: c_int = 110;
const EOWNERDEAD: c_int = 130;
const REALTIME: usize = 0;
const MONOTONIC: usize = 1;
/// A `timespec` that has passed by every clock.
static LONG_AGO: [i64; 2] = [0, 0];

fn target(kind: WaitKind, address: usize, is_shared: bool) -> WaitTarget {
    WaitTarget { kind, address: address as u64, is_shared }
}

fn begin_wait(target: WaitTarget, owner: impl FnOnce() -> u32) {
    waiters::add(target.address);
    let owner = Some(owner()).filter(|&tid| tid <= MAX_TID).unwrap_or(0);
    hooks::mark(Mark::Link(LinkMark::WaitBegin { target, owner }));
}

fn end_wait(target: WaitTarget, outcome: WaitOutcome) {
    waiters::remove(target.address);
    hooks::mark(Mark::Link(LinkMark::WaitEnd { target, outcome }));
}

/// `result` is 0, an error number, or -1 with one in `errno`.
fn outcome(result: c_int) -> WaitOutcome {
    match if result == -1 { c_library::errno() } else { result } {
        0 => WaitOutcome::Succeeded,
        ETIMEDOUT => WaitOutcome::TimedOut,
        EINTR => WaitOutcome::Interrupted,
        EOWNERDEAD => WaitOutcome::OwnerDied,
        _ => WaitOutcome::Failed,
    }
}

/// This comes before the release itself, so that it is earlier than the end of any wait that it causes.
fn note_release(object: usize, wakes: u16) {
    if waiters::are_any(object as u64) {
        hooks::mark(Mark::Link(LinkMark::Release { address: object as u64, wakes }));
    }
}

/// Calls a function that is a cancellation point, and ends the wait however it is left.
unsafe fn wait_cancellably(target: WaitTarget, function: &Function, arguments: [usize; 4]) -> c_int {
    extern "C" fn cancelled(target: &WaitTarget) {
        end_wait(*target, WaitOutcome::Cancelled);
    }
    // glibc keeps a record of its own on this list during these calls, and takes both off in a `longjmp`. musl does neither.
    let has_cleanup = c_library::is_glibc() && CLEANUP_PUSH.address() != 0 && CLEANUP_POP.address() != 0;
    let mut record = [0usize; 4];
    let record = (&raw mut record).expose_provenance();
    // SAFETY: room for a `_pthread_cleanup_buffer`, which is off the list before it or `target` is gone.
    unsafe {
        if has_cleanup {
            CLEANUP_PUSH.call([
                record,
                cancelled as *const () as usize,
                (&raw const target).expose_provenance(),
                0,
            ]);
        }
        let result = function.call(arguments);
        if has_cleanup {
            CLEANUP_POP.call([record, 0, 0, 0]);
        }
        end_wait(target, outcome(result));
        result
    }
}

/// glibc refuses a bad clock or time even if it need not wait, so such a call is passed on as it is.
unsafe fn is_valid_deadline(clock: usize, time: usize) -> bool {
    // SAFETY: null, or the program's `timespec`.
    let time = unsafe { (time as *const [i64; 2]).as_ref() };
    is_valid_clock(clock) && time.is_some_and(|[_, ns]| (0..1_000_000_000).contains(ns))
}

fn is_valid_clock(clock: usize) -> bool {
    [REALTIME, MONOTONIC].contains(&(clock as u32 as usize))
}

/// Defines wrappers whose bodies are unsafe for the reason at the top of this file.
macro_rules! wrappers {
    ($($name:ident($($argument:ident),*) $body:block)*) => {$(
        pub unsafe extern "C" fn $name($($argument: usize),*) -> c_int {
            // SAFETY: the program's own arguments. A wrapper is only bound once the functions that it calls are found.
            unsafe { $body }
        }
    )*};
}

wrappers! {
    mutex_lock(mutex) { if free_mutex::try_lock(mutex) { 0 } else { lock_mutex(mutex, 0, 0, &MUTEX_LOCK) } }
    mutex_timedlock(mutex, time) { lock_mutex(mutex, time, 0, &MUTEX_TIMEDLOCK) }
    mutex_clocklock(mutex, clock, time) {
        if !is_valid_clock(clock) {
            return MUTEX_CLOCKLOCK.call([mutex, clock, time, 0]);
        }
        lock_mutex(mutex, clock, time, &MUTEX_CLOCKLOCK)
    }
    mutex_unlock(mutex) { release(mutex, 1, &MUTEX_UNLOCK) }

    rdlock(lock) { lock_rwlock(&TRYRDLOCK, &RDLOCK, [lock, 0, 0, 0], true) }
    timedrdlock(lock, time) { lock_rwlock(&TRYRDLOCK, &TIMEDRDLOCK, [lock, time, 0, 0], is_valid_deadline(REALTIME, time)) }
    clockrdlock(lock, clock, time) { lock_rwlock(&TRYRDLOCK, &CLOCKRDLOCK, [lock, clock, time, 0], is_valid_deadline(clock, time)) }
    wrlock(lock) { lock_rwlock(&TRYWRLOCK, &WRLOCK, [lock, 0, 0, 0], true) }
    timedwrlock(lock, time) { lock_rwlock(&TRYWRLOCK, &TIMEDWRLOCK, [lock, time, 0, 0], is_valid_deadline(REALTIME, time)) }
    clockwrlock(lock, clock, time) { lock_rwlock(&TRYWRLOCK, &CLOCKWRLOCK, [lock, clock, time, 0], is_valid_deadline(clock, time)) }
    rwlock_unlock(lock) { release(lock, WAKES_ALL, &RWLOCK_UNLOCK) }

    cond_wait(condition, mutex) { wait_for_condition(&COND_WAIT, [condition, mutex, 0, 0]) }
    cond_timedwait(condition, mutex, time) { wait_for_condition(&COND_TIMEDWAIT, [condition, mutex, time, 0]) }
    cond_clockwait(condition, mutex, clock, time) { wait_for_condition(&COND_CLOCKWAIT, [condition, mutex, clock, time]) }
    cond_signal(condition) { release(condition, 1, &COND_SIGNAL) }
    cond_broadcast(condition) { release(condition, WAKES_ALL, &COND_BROADCAST) }

    // These two act on a cancellation even if they need not wait.
    sem_wait(semaphore) {
        TESTCANCEL.call_on(0);
        take_semaphore(&SEM_WAIT, [semaphore, 0, 0, 0])
    }
    sem_timedwait(semaphore, time) {
        if !is_valid_deadline(REALTIME, time) {
            return SEM_TIMEDWAIT.call([semaphore, time, 0, 0]);
        }
        TESTCANCEL.call_on(0);
        take_semaphore(&SEM_TIMEDWAIT, [semaphore, time, 0, 0])
    }
    sem_clockwait(semaphore, clock, time) {
        if !is_valid_deadline(clock, time) {
            return SEM_CLOCKWAIT.call([semaphore, clock, time, 0]);
        }
        take_semaphore(&SEM_CLOCKWAIT, [semaphore, clock, time, 0])
    }
    sem_post(semaphore) { release(semaphore, 1, &SEM_POST) }

    join(thread, result) { join_thread(&JOIN, [thread, result, 0, 0]) }
    timedjoin(thread, result, time) { join_thread(&TIMEDJOIN, [thread, result, time, 0]) }
    clockjoin(thread, result, clock, time) { join_thread(&CLOCKJOIN, [thread, result, clock, time]) }
}

/// It has no frame unless there may be waiters.
#[inline(always)]
unsafe fn release(object: usize, wakes: u16, function: &Function) -> c_int {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn note_and_release(object: usize, wakes: u16, function: &Function) -> c_int {
        note_release(object, wakes);
        // SAFETY: the program's own argument.
        unsafe { function.call_on(object) }
    }
    // SAFETY: the program's own argument.
    unsafe {
        if waiters::may_be_any(object as u64) {
            note_and_release(object, wakes, function)
        } else {
            function.call_on(object)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn lock_mutex(mutex: usize, second: usize, third: usize, function: &Function) -> c_int {
    // SAFETY: the program's own arguments, and a valid time.
    unsafe {
        let tried = match layouts::is_special(mutex) {
            true => MUTEX_TIMEDLOCK.call([mutex, (&raw const LONG_AGO).expose_provenance(), 0, 0]),
            false => MUTEX_TRYLOCK.call_on(mutex),
        };
        if matches!(tried, EBUSY | ETIMEDOUT) {
            wait_for_mutex(mutex, second, third, function)
        } else {
            tried
        }
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn wait_for_mutex(mutex: usize, second: usize, third: usize, function: &Function) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let target = target(WaitKind::Mutex, mutex, layouts::is_shared_mutex(mutex));
        begin_wait(target, || layouts::mutex_owner(mutex));
        let result = function.call([mutex, second, third, 0]);
        end_wait(target, outcome(result));
        result
    }
}

#[inline(always)]
unsafe fn lock_rwlock(
    attempt: &Function,
    function: &Function,
    arguments: [usize; 4],
    is_valid: bool,
) -> c_int {
    let [lock, second, third, _] = arguments;
    // SAFETY: the program's own arguments.
    unsafe {
        if !is_valid {
            return function.call(arguments);
        }
        if attempt.call_on(lock) == 0 { 0 } else { wait_for_rwlock(lock, second, third, function) }
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn wait_for_rwlock(lock: usize, second: usize, third: usize, function: &Function) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let target = target(WaitKind::Rwlock, lock, layouts::is_shared_rwlock(lock));
        begin_wait(target, || layouts::rwlock_writer(lock));
        let result = function.call([lock, second, third, 0]);
        end_wait(target, outcome(result));
        result
    }
}

unsafe fn wait_for_condition(function: &Function, arguments: [usize; 4]) -> c_int {
    let [condition, mutex, ..] = arguments;
    // SAFETY: the program's own arguments.
    unsafe {
        // The C library unlocks the mutex without going through an import.
        note_release(mutex, 1);
        // Where a condition keeps this differs between releases of glibc, but a shared one needs a shared mutex.
        let target = target(WaitKind::Condition, condition, layouts::is_shared_mutex(mutex));
        begin_wait(target, || 0);
        wait_cancellably(target, function, arguments)
    }
}

#[inline(always)]
unsafe fn take_semaphore(function: &Function, [semaphore, second, third, _]: [usize; 4]) -> c_int {
    let errno = layouts::errno();
    // SAFETY: the program's own arguments.
    unsafe {
        if SEM_TRYWAIT.call_on(semaphore) == 0 {
            0
        } else {
            wait_for_semaphore(semaphore, second, third, function, errno)
        }
    }
}

/// `errno` is what that was before the attempt.
#[cold]
#[inline(never)]
unsafe extern "C" fn wait_for_semaphore(
    semaphore: usize,
    second: usize,
    third: usize,
    function: &Function,
    errno: c_int,
) -> c_int {
    c_library::fail_with(errno);
    // SAFETY: the program's own arguments.
    unsafe {
        let target = target(WaitKind::Semaphore, semaphore, layouts::is_shared_semaphore(semaphore));
        begin_wait(target, || 0);
        wait_cancellably(target, function, [semaphore, second, third, 0])
    }
}

unsafe fn join_thread(function: &Function, arguments: [usize; 4]) -> c_int {
    // SAFETY: the program's own arguments. The real function is about to read the same thread, unless that is null.
    unsafe {
        let tid = if arguments[0] == 0 { None } else { c_library::thread_id(arguments[0]) };
        let Some(tid) = tid else { return function.call(arguments) };
        let target = target(WaitKind::Join, tid as usize, false);
        begin_wait(target, || tid);
        wait_cancellably(target, function, arguments)
    }
}

crate::cpu::linux::syscall_wrapper!(syscall, futex, SYSCALL);

/// `syscall(SYS_futex, ...)`, through which Rust's standard library and libstdc++ wait.
unsafe extern "C" fn futex(
    number: usize,
    word: usize,
    operation: usize,
    value: usize,
    a: usize,
    b: usize,
    c: usize,
) -> c_long {
    const COMMAND_MASK: usize = 0x7f;
    const WAIT: usize = 0;
    const WAKE: usize = 1;
    const WAIT_BITSET: usize = 9;
    const WAKE_BITSET: usize = 10;
    // SAFETY: this is its type, and these are the program's own arguments.
    let call = || unsafe {
        let real =
            core::mem::transmute::<usize, unsafe extern "C" fn(usize, ...) -> c_long>(SYSCALL.address());
        real(number, word, operation, value, a, b, c)
    };
    match operation & COMMAND_MASK {
        WAIT | WAIT_BITSET => {
            let target = target(WaitKind::Futex, word, false);
            begin_wait(target, || 0);
            let result = call();
            end_wait(target, outcome(result as c_int));
            result
        }
        WAKE | WAKE_BITSET => {
            note_release(word, (value as u32).clamp(1, WAKES_ALL.into()) as u16);
            call()
        }
        _ => call(),
    }
}
