//! Reads the memory that a call's pointers lead to, with no way to fault.
//!
//! The kernel does the copying. To ask it first and then read directly would be quicker, but another thread could
//! unmap the page in between. A seccomp filter may kill the process for that system call, so none is made under a filter
//! that nobody has tried.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::recipe::ReadError;
use tracer_rt::region::{Region, Trouble};

use crate::gate;
use crate::os::sys;

const PAGE: u64 = 4096;
/// The members of a structure, or a short `std::string` and its characters, come with one system call.
const WINDOW_BYTES: usize = 64;

/// Once set it stays, as a filter does.
static MAY_BE_FILTERED: AtomicBool = AtomicBool::new(false);

/// Looks at the filters that the process has now.
pub fn decide(region: &Region) {
    let trusted = region.header().trusted_seccomp_filters.load(Relaxed);
    if sys::has_seccomp_filter() && filter_count().is_none_or(|count| count > trusted) {
        expect_seccomp_filter();
    }
}

pub fn expect_seccomp_filter() {
    MAY_BE_FILTERED.store(true, Relaxed);
}

pub fn may_be_filtered() -> bool {
    MAY_BE_FILTERED.load(Relaxed)
}

#[inline(never)]
fn filter_count() -> Option<u32> {
    const LABEL: &[u8] = b"\nSeccomp_filters:\t";
    let mut status = [0; 4096];
    let len = sys::File::open(c"/proc/self/status", sys::READ).ok()?.read(&mut status).ok()?;
    let start = status[..len].windows(LABEL.len()).position(|window| window == LABEL)? + LABEL.len();
    str::from_utf8(status[start..].split(|&byte| byte == b'\n').next()?).ok()?.parse().ok()
}

/// It serves one recipe, as what it has read goes stale.
pub struct SafeReader {
    /// The process's id would not do once its main thread has ended.
    tid: u32,
    sp: u64,
    window_start: u64,
    window_len: usize,
    window: [u8; WINDOW_BYTES],
}

impl SafeReader {
    #[inline(always)]
    pub fn new(tid: u32, sp: u64) -> SafeReader {
        SafeReader { tid, sp, window_start: 0, window_len: 0, window: [0; _] }
    }

    /// The bytes all lie in one page.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        if address / PAGE == self.sp / PAGE {
            let from = core::ptr::with_exposed_provenance::<u8>(address as usize);
            // SAFETY: the page has this call's return address, so it is mapped for as long as the call lasts. Our own
            // frames may be in it too, so the two ranges may overlap.
            unsafe { from.copy_to(buffer.as_mut_ptr(), buffer.len()) };
            return Ok(());
        }
        if buffer.len() > WINDOW_BYTES {
            return copy_by_kernel(self.tid, address, buffer);
        }
        let mut offset = address.wrapping_sub(self.window_start) as usize;
        if offset > self.window_len || buffer.len() > self.window_len - offset {
            let len = WINDOW_BYTES.min((PAGE - address % PAGE) as usize);
            self.window_len = 0;
            copy_by_kernel(self.tid, address, &mut self.window[..len])?;
            (self.window_start, self.window_len, offset) = (address, len, 0);
        }
        buffer.copy_from_slice(self.window.get(offset..offset + buffer.len()).ok_or(ReadError::Unmapped)?);
        Ok(())
    }
}

fn copy_by_kernel(tid: u32, address: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
    if !may_be_filtered() {
        match sys::read_memory(tid, address, buffer) {
            Ok(len) if len == buffer.len() => return Ok(()),
            Ok(_) | Err(sys::EFAULT) => return Err(ReadError::Unmapped),
            Err(_) => {}
        }
    }
    gate::report(Trouble::MemoryNotRead);
    Err(ReadError::NotAllowed)
}
