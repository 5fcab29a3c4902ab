//! The process's arguments and environment, read and extended without the C library's allocator.

use core::ffi::{CStr, c_char};

/// A null-terminated array of C strings.
pub type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: Strings;
    /// Points to the argument count, which the arguments and the first environment follow.
    static __libc_stack_end: *const usize;
}

/// # Safety
/// `strings` is null or a valid array, and stays so while the result is used.
pub unsafe fn each(strings: Strings) -> impl Iterator<Item = &'static CStr> + Clone {
    // SAFETY: the caller's promise; nothing past the null is read.
    (0..).map_while(move |index| unsafe {
        let string = if strings.is_null() { core::ptr::null() } else { *strings.add(index) };
        (!string.is_null()).then(|| CStr::from_ptr(string))
    })
}

pub fn arguments() -> impl Iterator<Item = &'static CStr> {
    // SAFETY: the kernel's first stack, as the loader found it.
    unsafe { each(__libc_stack_end.add(1).cast()) }
}

/// Null after `clearenv`, and before the C library has started.
pub fn current() -> Strings {
    // SAFETY: copies a pointer, as `getenv` does.
    unsafe { environ }
}

/// # Safety
/// As for [`each`].
pub unsafe fn find(strings: Strings, name: &str) -> Option<&'static [u8]> {
    // SAFETY: the caller's promise.
    unsafe { each(strings) }.find_map(|entry| value_of(entry, name)).filter(|value| !value.is_empty())
}

fn value_of(entry: &'static CStr, name: &str) -> Option<&'static [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// For use while the process starts. An empty value counts as none.
pub fn get(name: &str) -> Option<&'static [u8]> {
    // SAFETY: either array is valid until the program changes it, and it is not running yet.
    unsafe {
        let first = __libc_stack_end.add(*__libc_stack_end + 2).cast();
        find(if current().is_null() { first } else { current() }, name)
    }
}

pub fn is_on(name: &str) -> bool {
    get(name).is_some_and(|value| {
        ![&b"0"[..], b"no", b"off", b"false"].iter().any(|no| value.eq_ignore_ascii_case(no))
    })
}

/// Sets variables while the process starts, by giving it a new array.
pub fn set(variables: &[(&str, &[u8])]) {
    let is_replaced =
        |entry: &&'static CStr| variables.iter().any(|(name, _)| value_of(entry, name).is_some());
    // SAFETY: as in `get`.
    let kept = unsafe { each(current()) }.filter(|entry| !is_replaced(entry));
    let count = kept.clone().count() + variables.len() + 1;
    let text_len: usize = variables.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    let Some(memory) = super::sys::allocate(count * 8 + text_len) else { return };
    // SAFETY: the zeroed memory has room for the array and then for the new strings, and is never freed.
    unsafe {
        let (array, mut text) = (memory.cast::<*const c_char>(), memory.add(count * 8));
        let added = variables.iter().map(|(name, value)| {
            let start = text;
            for part in [name.as_bytes(), b"=", value, b"\0"] {
                text.copy_from_nonoverlapping(part.as_ptr(), part.len());
                text = text.add(part.len());
            }
            start.cast_const().cast()
        });
        kept.map(CStr::as_ptr).chain(added).enumerate().for_each(|(index, entry)| *array.add(index) = entry);
        environ = array;
    }
}
