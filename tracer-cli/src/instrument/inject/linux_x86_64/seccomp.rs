//! Whether a seccomp filter would harm a process for the system calls that the shim makes there.

use libc::sock_filter;
use rustc_hash::FxHashSet;

macro_rules! named {
    ($($call:ident)*) => { [$((libc::$call, stringify!($call))),*] };
}

const CALLS: [(i64, &str); 26] = named!(
    SYS_mmap SYS_mprotect SYS_munmap SYS_mremap SYS_madvise SYS_rt_sigprocmask SYS_futex SYS_tgkill SYS_getpid
    SYS_gettid SYS_prctl SYS_sigaltstack SYS_get_robust_list SYS_set_robust_list SYS_statx SYS_getcwd SYS_readlinkat
    SYS_openat SYS_read SYS_close SYS_fcntl SYS_getrlimit SYS_socketpair SYS_recvmsg SYS_ppoll SYS_clock_gettime
);
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// The names of those for which a filter may do more than allow them or make them fail.
pub fn harmful_calls(filters: &[Vec<sock_filter>]) -> Vec<&'static str> {
    let is_harmful = |number: i64| filters.iter().any(|filter| may_harm(filter, number as u32));
    CALLS.iter().filter(|(number, _)| is_harmful(*number)).map(|(_, name)| &name["SYS_".len()..]).collect()
}

/// Probes do without this system call if they must.
pub fn may_read_memory(filters: &[Vec<sock_filter>]) -> bool {
    !filters.iter().any(|filter| may_harm(filter, libc::SYS_process_vm_readv as u32))
}

/// Follows every way through the program that some arguments could take. Only the accumulator is tracked, and is `None`
/// where it is not known.
fn may_harm(filter: &[sock_filter], number: u32) -> bool {
    use libc::{
        BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_MISC, BPF_RET,
    };
    let (mut pending, mut seen) = (vec![(0, None)], FxHashSet::default());
    while let Some((index, value)) = pending.pop() {
        if !seen.insert((index, value)) {
            continue;
        }
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(index) else { return true };
        let (code, next) = (u32::from(code), index + 1);
        match (code & 7, code & !7) {
            (BPF_RET, libc::BPF_K) if is_harmless(k) => {}
            (BPF_RET, _) => return true,
            (BPF_LD, libc::BPF_ABS) if k == 0 => pending.push((next, Some(number))),
            (BPF_LD, libc::BPF_ABS) if k == 4 => pending.push((next, Some(AUDIT_ARCH_X86_64))),
            (BPF_ALU, BPF_AND) => pending.push((next, value.map(|value| value & k))),
            (BPF_LD | BPF_ALU | BPF_MISC, _) => pending.push((next, None)),
            (BPF_JMP, BPF_JA) => pending.push((next + k as usize, value)),
            (BPF_JMP, test) => {
                let outcome = value.and_then(|value: u32| match test {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                pending.extend((outcome != Some(false)).then_some((next + usize::from(jt), value)));
                pending.extend((outcome != Some(true)).then_some((next + usize::from(jf), value)));
            }
            _ => pending.push((next, value)),
        }
    }
    false
}

fn is_harmless(result: u32) -> bool {
    let action = result & libc::SECCOMP_RET_ACTION_FULL;
    [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO].contains(&action)
}

#[cfg(test)]
#[test]
fn a_call_is_harmful_if_any_arguments_lead_to_a_kill() {
    let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_ABS, 0, 0, offset);
    let if_equal = |value: i64, jt, jf| step(libc::BPF_JMP | libc::BPF_JEQ, jt, jf, value as u32);
    let filter = vec![
        load(0),
        if_equal(libc::SYS_socketpair, 4, 0),
        if_equal(libc::SYS_statx, 4, 0),
        if_equal(libc::SYS_mprotect, 0, 4),
        load(32),
        if_equal(7, 0, 2),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | 1),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    assert_eq!(harmful_calls(&[filter]), ["mprotect", "socketpair"]);
}
