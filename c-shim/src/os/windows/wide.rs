//! Between the system's UTF-16 and the UTF-8 of traces.

use crate::text::Text;

/// Text for the system, which ends in a zero. Text that does not fit is empty, since a part would name another file.
pub struct Wide<const N: usize> {
    units: [u16; N],
    len: usize,
}

impl<const N: usize> Wide<N> {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut wide = Wide { units: [0; N], len: 0 };
        for unit in
            parts.iter().flat_map(|part| part.utf8_chunks()).flat_map(|chunk| chunk.valid().encode_utf16())
        {
            if wide.len == N - 1 {
                (wide.units[0], wide.len) = (0, 0);
                break;
            }
            wide.units[wide.len] = unit;
            wide.len += 1;
        }
        wide
    }

    pub fn with_zero(&self) -> &[u16] {
        &self.units[..=self.len]
    }

    pub fn as_ptr(&self) -> *const u16 {
        self.units.as_ptr()
    }
}

impl Wide<4096> {
    /// Near 260 characters, a path needs a prefix.
    pub fn path(path: &[u8]) -> Self {
        match path {
            [_, b':', b'\\', ..] if path.len() > 240 => Self::of(&[br"\\?\", path]),
            _ => Self::of(&[path]),
        }
    }
}

pub fn push<const N: usize>(text: &mut Text<N>, units: &[u16]) {
    for character in char::decode_utf16(units.iter().copied()) {
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// # Safety
/// `start` is null, or text that ends in a zero and stays while the result is used.
pub unsafe fn until_zero(start: *const u16) -> &'static [u16] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise. A volatile read keeps the compiler from calling `wcslen`.
    unsafe {
        core::slice::from_raw_parts(
            start,
            (0..).take_while(|&index| start.add(index).read_volatile() != 0).count(),
        )
    }
}

/// A `UNICODE_STRING`.
#[repr(C)]
pub struct Counted {
    bytes: u16,
    capacity: u16,
    start: *const u16,
}

impl Counted {
    /// Of text that ends in a zero.
    pub fn new(units: &[u16]) -> Counted {
        Counted {
            bytes: size_of_val(units) as u16 - 2,
            capacity: size_of_val(units) as u16,
            start: units.as_ptr(),
        }
    }

    /// # Safety
    /// The system has filled it in.
    pub unsafe fn units(&self) -> &[u16] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(self.start, usize::from(self.bytes / 2)) }
    }
}
