//! Tells which of glibc's objects a futex is part of, and who owns that.
//!
//! A stripped glibc has no names for the functions that wait, so this goes by the objects' layouts on x86-64. One is only
//! believed if glibc's own code made the call, in the way that it does for that object, and all fields fit together.
//! All else is a bare futex.

use std::ops::Range;

use memchr::memmem;
use tracer_rt::glibc::{MAX_TID, PROTECTS_PRIORITY, ROBUST, SHARED, TID_MASK};

use super::Target;
use super::code::{Code, Loaded};
use super::system_calls::SystemCall;
use crate::binary::unwinder::Backtrace;
use crate::live::{Lock, LockKind, Owner, Wait};

const FUTEX_LOCK_PI2: i32 = 13;
const WAITERS: u32 = 1 << 31;
/// The value of a plain lock that has waiters.
const CONTENDED: u32 = 2;

/// The bits of a mutex's `__kind`: its type, and all that glibc ever sets.
const TYPE_MASK: u32 = 3;
const RECURSIVE: u32 = 1;
const KNOWN_KINDS: u32 = 0x3f3;

/// The bits of a rwlock's `__readers`, above which is their number.
const WRITE_PHASE: u32 = 1;
const WRITE_LOCKED: u32 = 2;
const READER_SHIFT: u32 = 3;

/// Where `struct pthread` has its thread's id, how it is aligned, and its size.
const TID_OFFSET: u64 = 0x2d0;
const THREAD_ALIGNMENT: u64 = 64;
const THREAD_BYTES: u64 = 0x900;

/// `mov r9, [rsp + 8]` and `syscall`, which end the function `syscall`. Rust and libstdc++ wait through that.
const END_OF_SYSCALL_FUNCTION: [u8; 7] = [0x4c, 0x8b, 0x4c, 0x24, 0x08, 0x0f, 0x05];
/// glibc's frames of a wait take no more than this.
const MAX_FRAME_BYTES: u64 = 1024;

pub fn glibc_code(code: &Code) -> Vec<Range<u64>> {
    let is_library = |loaded: &Loaded| crate::os::is_glibc(&loaded.file.module.file_name());
    let is_static = !code.all().any(|loaded| is_library(&loaded));
    let has_glibc = |loaded: &Loaded| {
        let has = |name, text: &[u8]| {
            loaded.file.image.file.section(name).is_some_and(|it| memmem::find(it, text).is_some())
        };
        // musl's file can have the same name, but has no versions. A static glibc has the names of its locale files.
        if is_static {
            has(".rodata", b"/locale-archive")
        } else {
            is_library(loaded) && has(".dynstr", b"GLIBC_2.")
        }
    };
    code.all().filter(has_glibc).map(|loaded| loaded.addresses.clone()).collect()
}

/// A call that waits while the word at `address` holds `expected`.
struct Futex<'a> {
    target: &'a Target,
    address: u64,
    expected: u32,
    is_private: bool,
    /// It is `FUTEX_WAIT`, which glibc uses where a wait can have no deadline, and not `FUTEX_WAIT_BITSET`.
    is_plain: bool,
    /// The part of the stack that glibc's frames are in.
    frames: Range<u64>,
}

fn lock(kind: LockKind, address: u64, owner: Owner) -> Lock {
    Lock { kind, address, symbol: None, owner }
}

impl Target {
    /// `None` if the operation is not one that waits.
    pub fn futex_wait(&self, call: &SystemCall, backtrace: &Backtrace) -> Option<Wait> {
        let [address, operation, expected, timeout, ..] = call.arguments;
        let (command, has_timeout) = (operation as i32 & libc::FUTEX_CMD_MASK, timeout != 0);
        let is_glibc = |address: u64| self.glibc.iter().any(|code| code.contains(&address));
        let is_from_glibc = is_glibc(call.pc)
            && self.memory.read_array(call.pc.wrapping_sub(7)) != Some(END_OF_SYSCALL_FUNCTION);
        let own_frames = backtrace.frames.iter().take_while(|frame| is_glibc(frame.address));
        let end = own_frames.filter_map(|frame| frame.cfa).last().unwrap_or(call.sp);
        let futex = Futex {
            target: self,
            address,
            expected: expected as u32,
            is_private: operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0,
            is_plain: command == libc::FUTEX_WAIT,
            frames: call.sp..end.min(call.sp.saturating_add(MAX_FRAME_BYTES)),
        };
        let found = match command {
            // The kernel itself requires such a word to hold its owner.
            libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
                Some(lock(LockKind::Mutex, address, futex.owner_at(address)))
            }
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if is_from_glibc => {
                if let Some(thread) = futex.joined_thread() {
                    return Some(Wait::Join { thread, has_timeout });
                }
                futex.glibc_object()
            }
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => None,
            _ => return None,
        };
        Some(Wait::Lock {
            lock: found.unwrap_or(lock(LockKind::Futex, address, Owner::Unknown)),
            has_timeout,
        })
    }
}

impl Futex<'_> {
    fn words<const N: usize>(&self, address: u64) -> Option<[u32; N]> {
        self.target.memory.read_array(address)
    }

    fn frame_words(&self) -> Vec<u64> {
        let count = self.frames.end.saturating_sub(self.frames.start) as usize / 8;
        self.target.memory.read_all(self.frames.start, count).unwrap_or_default()
    }

    fn sharing(&self) -> u32 {
        if self.is_private { 0 } else { SHARED }
    }

    /// The thread whose id is at `place`.
    fn owner_at(&self, place: u64) -> Owner {
        let read = || self.words(place).map(|[word]| word & TID_MASK).filter(|id| (1..=MAX_TID).contains(id));
        let Some(id) = read() else { return Owner::Unknown };
        let is_shared =
            self.target.code.mappings.iter().any(|it| it.is_shared && it.addresses.contains(&place));
        match self.target.owners.owner(id, is_shared) {
            // It may have unlocked and ended since its id was read.
            Owner::Gone(_) if read() != Some(id) => Owner::Unknown,
            owner => owner,
        }
    }

    /// A `struct pthread` starts with two pointers to itself.
    fn is_thread(&self, address: u64) -> bool {
        matches!(self.target.memory.read_array::<u64, 3>(address), Some([first, _, third]) if first == address && third == address)
    }

    /// A join waits on a word of the other thread's `struct pthread` that the kernel clears, so it is never private.
    /// Which word that is depends on the release.
    fn joined_thread(&self) -> Option<Owner> {
        if self.is_private || self.expected == 0 {
            return None;
        }
        let nearest = self.address - self.address % THREAD_ALIGNMENT;
        let distances =
            (TID_OFFSET - TID_OFFSET % THREAD_ALIGNMENT..THREAD_BYTES).step_by(THREAD_ALIGNMENT as usize);
        let thread =
            distances.filter_map(|distance| nearest.checked_sub(distance)).find(|&it| self.is_thread(it))?;
        let [id] = self.words(thread + TID_OFFSET)?;
        Some(self.target.owners.thread(id).map_or(Owner::Unknown, Owner::Thread))
    }

    /// Those with the most to check come first.
    fn glibc_object(&self) -> Option<Lock> {
        self.condition()
            .or_else(|| self.stdio_lock())
            .or_else(|| self.mutex())
            .or_else(|| self.rwlock())
            .or_else(|| self.barrier())
            .or_else(|| self.semaphore())
            .or_else(|| self.once())
    }

    fn mutex(&self) -> Option<Lock> {
        let [_, count, owner, users, kind, _, list @ ..] = self.words::<10>(self.address)?;
        let (is_robust, has_ceiling) = (kind & ROBUST != 0, kind & PROTECTS_PRIORITY != 0);
        let is_waited_for = match (is_robust, has_ceiling) {
            (true, _) => self.expected & WAITERS != 0,
            (false, true) => self.expected & 3 == CONTENDED,
            (false, false) => self.expected == CONTENDED,
        };
        let is_counted = count <= 1 || kind & TYPE_MASK == RECURSIVE;
        let fits = is_waited_for
            && kind & !KNOWN_KINDS == 0
            && is_counted
            && (1..=MAX_TID).contains(&users)
            && (is_robust || (owner <= MAX_TID && list == [0; 4]));
        // A robust mutex has its owner in the word itself, for the kernel to find.
        let place = if is_robust { self.address } else { self.address + 8 };
        fits.then(|| lock(LockKind::Mutex, self.address, self.owner_at(place)))
    }

    /// It is a word, a count, and a pointer to the thread that owns it.
    fn stdio_lock(&self) -> Option<Lock> {
        let [_, thread] = self.target.memory.read_array::<u64, 2>(self.address)?;
        if !(self.is_plain && self.is_private && self.expected == CONTENDED && self.is_thread(thread)) {
            return None;
        }
        Some(lock(LockKind::Stdio, self.address, self.owner_at(thread + TID_OFFSET)))
    }

    /// A thread waits on `__writers_futex` for another writer, on `__wrphase_futex` for the other side's turn to end,
    /// and on `__readers` to let a preferred writer go first.
    fn rwlock(&self) -> Option<Lock> {
        let offset = match (self.address % 8, self.expected) {
            (4, 3) => 12,
            (0, 2 | 3) => 8,
            (0, readers) if readers & 7 == 4 | WRITE_LOCKED => 0,
            _ => return None,
        };
        let address = self.address.checked_sub(offset)?;
        let [readers, _, phase, writers, pad3, pad4, writer, shared, .., flags] =
            self.words::<13>(address)?;
        let fits = !self.is_plain
            && readers & WRITE_LOCKED != 0
            && phase <= 3
            && writers <= 3
            && (pad3, pad4) == (0, 0)
            && writer <= MAX_TID
            && (shared == 0) == self.is_private
            && flags <= 2;
        if !fits {
            return None;
        }
        let is_read = readers & WRITE_PHASE == 0 && readers >> READER_SHIFT > 0;
        Some(lock(
            LockKind::Rwlock,
            address,
            if is_read { Owner::Readers } else { self.owner_at(address + 24) },
        ))
    }

    /// The word is one of the two `__g_signals`, which are 40 bytes into it, or 32 since the repair of lost wakeups that
    /// distributions have taken into older releases too. The waiter's frame has a record for cancellation that tells:
    /// its place in the queue, whose low bit is its group, and then the condition's address.
    fn condition(&self) -> Option<Lock> {
        let (signals, group) = (self.address - self.address % 8, self.address % 8 / 4);
        let [references] = self.words(signals.checked_sub(4)?)?;
        if references >> 3 == 0 || references >> 3 > MAX_TID || (references & 1 == 0) != self.is_private {
            return None;
        }
        let is_record = |&&[place, condition, mutex]: &&[u64; 3]| {
            [32, 40].contains(&signals.wrapping_sub(condition))
                && place & 1 == group
                && self.target.memory.read::<u64>(condition).is_ok_and(|next| place >> 1 < next >> 1)
                && self.words::<5>(mutex).is_some()
        };
        let [_, address, _] = *self.frame_words().array_windows().find(is_record)?;
        Some(lock(LockKind::Condition, address, Owner::Unknown))
    }

    /// The word is the number of arrivals at which the current round began.
    fn barrier(&self) -> Option<Lock> {
        let address = self.address.checked_sub(4)?;
        let [arrived, round, count, sharing, left] = self.words(address)?;
        let fits = self.is_plain
            && round == self.expected
            && count > 1
            && round.is_multiple_of(count)
            && (1..count).contains(&arrived.wrapping_sub(round))
            && sharing == self.sharing()
            && left <= round;
        fits.then(|| lock(LockKind::Barrier, address, Owner::Unknown))
    }

    fn semaphore(&self) -> Option<Lock> {
        let [value, waiters, sharing] = self.words(self.address)?;
        let fits = !self.is_plain
            && self.address.is_multiple_of(8)
            && (self.expected, value) == (0, 0)
            && (1..=MAX_TID).contains(&waiters)
            && sharing == self.sharing();
        fits.then(|| lock(LockKind::Semaphore, self.address, Owner::Unknown))
    }

    /// Its low bits say that the routine is running. glibc's other waits for such a value are on words of its frames.
    fn once(&self) -> Option<Lock> {
        let fits = self.is_plain
            && self.is_private
            && self.expected & 3 == 1
            && !self.frames.contains(&self.address);
        fits.then(|| lock(LockKind::Once, self.address, Owner::Unknown))
    }
}
