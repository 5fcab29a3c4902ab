//! The C library's functions that are wrapped, and those that the wrappers use.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::wrappers;
use crate::os::linux::elf::{Module, find_module};
use crate::os::linux::rebinding::Rebinding;

#[repr(C)]
pub struct Function {
    /// 0 if the C library has none, or another library's comes first.
    address: AtomicUsize,
    name: &'static str,
}

macro_rules! functions {
    (
        wrapped { $($wrapped:ident = $wrapped_name:literal => $wrapper:ident,)* }
        used { $($used:ident = $used_name:literal,)* }
    ) => {
        $(pub static $wrapped: Function = Function { address: AtomicUsize::new(0), name: $wrapped_name };)*
        $(pub static $used: Function = Function { address: AtomicUsize::new(0), name: $used_name };)*
        static ALL: &[&Function] = &[$(&$wrapped,)* $(&$used,)*];

        pub fn rebindings() -> [Rebinding; [$($wrapped_name),*].len()] {
            [$(Rebinding {
                name: $wrapped_name.as_bytes(),
                real: $wrapped.address(),
                ours: wrappers::$wrapper as *const () as usize,
            }),*]
        }
    };
}

functions! {
    wrapped {
        MUTEX_LOCK = "pthread_mutex_lock" => mutex_lock,
        MUTEX_TIMEDLOCK = "pthread_mutex_timedlock" => mutex_timedlock,
        MUTEX_CLOCKLOCK = "pthread_mutex_clocklock" => mutex_clocklock,
        MUTEX_UNLOCK = "pthread_mutex_unlock" => mutex_unlock,
        RDLOCK = "pthread_rwlock_rdlock" => rdlock,
        TIMEDRDLOCK = "pthread_rwlock_timedrdlock" => timedrdlock,
        CLOCKRDLOCK = "pthread_rwlock_clockrdlock" => clockrdlock,
        WRLOCK = "pthread_rwlock_wrlock" => wrlock,
        TIMEDWRLOCK = "pthread_rwlock_timedwrlock" => timedwrlock,
        CLOCKWRLOCK = "pthread_rwlock_clockwrlock" => clockwrlock,
        RWLOCK_UNLOCK = "pthread_rwlock_unlock" => rwlock_unlock,
        COND_WAIT = "pthread_cond_wait" => cond_wait,
        COND_TIMEDWAIT = "pthread_cond_timedwait" => cond_timedwait,
        COND_CLOCKWAIT = "pthread_cond_clockwait" => cond_clockwait,
        COND_SIGNAL = "pthread_cond_signal" => cond_signal,
        COND_BROADCAST = "pthread_cond_broadcast" => cond_broadcast,
        SEM_WAIT = "sem_wait" => sem_wait,
        SEM_TIMEDWAIT = "sem_timedwait" => sem_timedwait,
        SEM_CLOCKWAIT = "sem_clockwait" => sem_clockwait,
        SEM_POST = "sem_post" => sem_post,
        JOIN = "pthread_join" => join,
        TIMEDJOIN = "pthread_timedjoin_np" => timedjoin,
        CLOCKJOIN = "pthread_clockjoin_np" => clockjoin,
        SYSCALL = "syscall" => syscall,
    }
    used {
        MUTEX_TRYLOCK = "pthread_mutex_trylock",
        TRYRDLOCK = "pthread_rwlock_tryrdlock",
        TRYWRLOCK = "pthread_rwlock_trywrlock",
        SEM_TRYWAIT = "sem_trywait",
        TESTCANCEL = "pthread_testcancel",
        CLEANUP_PUSH = "_pthread_cleanup_push",
        CLEANUP_POP = "_pthread_cleanup_pop",
    }
}

/// Before glibc 2.34, threads have a library of their own.
fn is_c_library(module: &Module) -> bool {
    module.lookup(b"__libc_start_main").is_some() || module.soname() == Some(b"libpthread.so.0")
}

/// Returns false if the functions cannot be wrapped. One that a sanitizer or a library of coroutines has replaced may
/// not mix with the others, and a release that went unseen would put the blame on the wrong thread.
pub fn find_all() -> bool {
    for function in ALL {
        let first = find_module(|it| Some((it.lookup(function.name.as_bytes())?, is_c_library(it))));
        let stands_alone = function.name.contains("join") || function.name == SYSCALL.name;
        match first {
            Some((address, true)) => function.address.store(address, Relaxed),
            Some((_, false)) if !stands_alone => return false,
            _ => {}
        }
    }
    [&MUTEX_TRYLOCK, &MUTEX_TIMEDLOCK, &TRYRDLOCK, &TRYWRLOCK, &SEM_TRYWAIT, &TESTCANCEL]
        .iter()
        .all(|it| it.address() != 0)
}

impl Function {
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// # Safety
    /// It has been found, and these are valid as its first and only argument.
    #[inline(always)]
    pub unsafe fn call_on(&self, object: usize) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { core::mem::transmute::<usize, unsafe extern "C" fn(usize) -> c_int>(self.address())(object) }
    }

    /// # Safety
    /// It has been found, and these begin with valid arguments. Any more are in registers that it does not read.
    #[inline(always)]
    pub unsafe fn call(&self, [a, b, c, d]: [usize; 4]) -> c_int {
        type Call = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
        // SAFETY: the caller's promise.
        unsafe { core::mem::transmute::<usize, Call>(self.address())(a, b, c, d) }
    }
}
