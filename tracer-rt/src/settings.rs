//! Names and units that the shim and the command line must agree on.

pub const DEFAULT_TRACE: &str = "tracer.data";
/// The files of a trace directory.
pub const RINGS_FILE: &str = "rings";
pub const BLOCKS_FILE: &str = "blocks";
/// The first eight bytes of each. The format version follows, as a little-endian `u32`.
pub const RINGS_MAGIC: [u8; 8] = *b"TRACERrg";
pub const BLOCKS_MAGIC: [u8; 8] = *b"TRACERbk";

/// The name of the file that a Windows process with this id leaves in a trace directory when it crashes.
pub struct MinidumpName(pub u32);

impl core::fmt::Display for MinidumpName {
    fn fmt(&self, out: &mut core::fmt::Formatter) -> core::fmt::Result {
        write!(out, "crash-{}.dmp", self.0)
    }
}

/// How a file starts that has this name in a trace directory. `None` for a name that is none of ours.
pub fn magic_of(name: &[u8]) -> Option<&'static [u8]> {
    let is_pid = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    match name.strip_prefix(b"crash-").and_then(|rest| rest.strip_suffix(b".dmp")) {
        Some(pid) => is_pid(pid).then_some(b"MDMP"),
        None if name == RINGS_FILE.as_bytes() => Some(&RINGS_MAGIC),
        None => (name == BLOCKS_FILE.as_bytes()).then_some(&BLOCKS_MAGIC),
    }
}

/// Every process that has the ring file mapped holds a shared lock on this byte of it.
pub const WRITERS_LOCK: u64 = 0;
/// The collector holds an exclusive lock on this one.
pub const COLLECTOR_LOCK: u64 = 1;

/// The functions that `-finstrument-functions` calls, and how both names begin.
pub const ENTRY_HOOK: &str = "__cyg_profile_func_enter";
pub const EXIT_HOOK: &str = "__cyg_profile_func_exit";
pub const HOOK_PREFIX: &str = "__cyg_profile_func_";

pub const OUTPUT_VARIABLE: &str = "TRACER_OUTPUT";
pub const BUFFER_VARIABLE: &str = "TRACER_BUFFER";
pub const PAUSED_VARIABLE: &str = "TRACER_PAUSED";
pub const CLOCK_VARIABLE: &str = "TRACER_CLOCK";
pub const CRASH_VARIABLE: &str = "TRACER_CRASH";
pub const JIT_VARIABLE: &str = "TRACER_JIT";
pub const LOCKS_VARIABLE: &str = "TRACER_LOCKS";
pub const PLAN_VARIABLE: &str = "TRACER_PLAN";
/// Set for a run's descendants, to the two numbers of [`run_token`] as 32 hex digits.
pub const RUN_VARIABLE: &str = "TRACER_RUN";

/// Ties a run to its absolute path, so that a descendant which is given another path starts a run of its own.
pub fn run_token(run_id: u64, path: &[u8]) -> u128 {
    u128::from(run_id) << 64 | u128::from(crate::log::hash(path.iter().copied()))
}

/// The name of the mark that `tracer_snapshot` leaves.
pub const SNAPSHOT_MARK: &str = "tracer_snapshot";

pub const DEFAULT_BUFFER: u64 = 256 << 20;
pub const MIN_BUFFER: u64 = 64 << 10;
pub const MAX_BUFFER: u64 = 64 << 30;
pub const BUFFER_SYNTAX: &str = "give a size from 64K to 64G, such as 4M";

/// Reads a size such as `4M`, `512k` or `1GiB`. Units are powers of 1,024.
pub fn parse_buffer(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii();
    let (digits, unit) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let number: u64 = core::str::from_utf8(digits).ok()?.parse().ok()?;
    let (shift, rest) = match unit.trim_ascii().split_first() {
        Some((b'k' | b'K', rest)) => (10, rest),
        Some((b'm' | b'M', rest)) => (20, rest),
        Some((b'g' | b'G', rest)) => (30, rest),
        _ => (0, unit),
    };
    let plain = rest.is_empty() || rest.eq_ignore_ascii_case(b"B") || rest.eq_ignore_ascii_case(b"iB");
    number.checked_mul(1 << shift).filter(|size| plain && (MIN_BUFFER..=MAX_BUFFER).contains(size))
}

/// Whether the value of a variable such as [`PAUSED_VARIABLE`] turns it on.
pub fn means_on(value: &[u8]) -> bool {
    ![&b"0"[..], b"no", b"off", b"false"].iter().any(|no| value.eq_ignore_ascii_case(no))
}

/// The largest ring file that a 32-bit process can join.
pub const MAX_RINGS_OF_32_BITS: u64 = 2 << 30;

/// The most that a ring file may take, given the process's limits on file size and address space.
pub fn size_limit(file_size: u64, address_space: u64) -> u64 {
    file_size.min(address_space / 16)
}

/// The name of a signal by its number on Linux, or of a Windows exception by its code.
pub fn signal_name(signal: u32) -> Option<&'static str> {
    const NAMES: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 \
        SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ \
        SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS";
    Some(match signal {
        0x8000_0003 => "a breakpoint",
        0xc000_0005 => "an access violation",
        0xc000_0006 => "an in-page error",
        0xc000_001d => "an illegal instruction",
        0xc000_0094 => "a division by zero",
        0xc000_00fd => "a stack overflow",
        0xc000_0135 => "a missing DLL",
        0xc000_013a => "Ctrl-C",
        0xc000_0374 => "heap corruption",
        0xc000_0409 => "abort or a failed security check",
        0xc000_0602 => "a fail-fast exception",
        0xe06d_7363 => "an unhandled C++ exception",
        _ => NAMES.split(' ').nth(signal.checked_sub(1)? as usize)?,
    })
}
