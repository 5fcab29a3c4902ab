//! Paths and messages, built on the stack.

use core::fmt;

/// At most `N - 1` bytes, always followed by a zero. What does not fit is dropped, and that is remembered.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
    overflowed: bool,
}

pub type Path = Text<4096>;

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Text { bytes: [0; N], len: 0, overflowed: false }
    }

    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = Self::new();
        parts.iter().for_each(|part| text.push(part));
        text
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let fits = bytes.len().min(N - 1 - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&bytes[..fits]);
        self.overflowed |= fits < bytes.len();
        self.truncate(self.len + fits);
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = len.min(N - 1);
        self.bytes[self.len] = 0;
    }

    /// Replaces the text with what `fill` writes. It returns the length.
    pub fn fill(&mut self, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
        let len = fill(&mut self.bytes[..N - 1]);
        self.truncate(len.unwrap_or(0));
        len.is_some()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The text for a system call. A path that was cut would name another file, so that is the empty one.
    pub fn c_str(&self) -> &core::ffi::CStr {
        core::ffi::CStr::from_bytes_until_nul(&self.bytes).ok().filter(|_| !self.overflowed).unwrap_or(c"")
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

/// Shows bytes from the program so that a terminal cannot take them for commands.
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                fmt::Write::write_char(out, if character.is_control() { '?' } else { character })?;
            }
            chunk.invalid().iter().try_for_each(|_| out.write_str("?"))?;
        }
        Ok(())
    }
}
