//! How a file is linked with the hooks, which decides whether a preloaded shim gets its calls.

use object::{
    Architecture, BinaryFormat, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SectionKind,
};
use tracer_rt::settings::{ENTRY_HOOK, RUN_VARIABLE};

use super::ObjectFile;
use super::loading::Loading;

#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    /// It has no hooks, or no symbols that would show them.
    None,
    /// It calls the hooks that the loader finds for it.
    Imported,
    /// It calls hooks that are linked into it.
    Own,
    /// It is the shim, or has the static library in it.
    Shim,
}

impl Linkage {
    pub fn of(found: &ObjectFile) -> Linkage {
        let file = found.object();
        // Nothing is preloaded on Windows, where an import's thunk would pass for a definition.
        if file.format() != BinaryFormat::Elf {
            return Linkage::None;
        }
        if found.has_shim() {
            return Linkage::Shim;
        }
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let Some(hook) = symbols.find(|symbol| symbol.name_bytes() == Ok(ENTRY_HOOK.as_bytes())) else {
            return Linkage::None;
        };
        if hook.is_undefined() {
            return Linkage::Imported;
        }
        // The C library defines the hooks for others, and is too large to search each time.
        if file.dynamic_symbols().any(|it| it.is_definition() && it.name_bytes() == Ok(b"__libc_start_main"))
        {
            return Linkage::None;
        }
        // A program may have inlined its hooks. A library may only be offering them, and the shim's then win.
        let is_program = matches!(found.loading(), Some(Loading::Dynamic(_)));
        let mut code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        let calls_hook = |section: object::Section| {
            let mut targets =
                direct_calls(file.architecture(), section.data().unwrap_or_default(), section.address());
            targets.any(|target| target == hook.address())
        };
        if is_program || code.any(calls_hook) { Linkage::Own } else { Linkage::None }
    }
}

impl ObjectFile {
    /// Whether it is the shim, or has the shim's static library in it.
    pub fn has_shim(&self) -> bool {
        let is_hook = |symbol: object::Symbol| {
            symbol.is_definition() && symbol.name_bytes() == Ok(ENTRY_HOOK.as_bytes())
        };
        if self.object().symbol_table().is_some_and(|table| !table.symbols().any(is_hook)) {
            return false;
        }
        // Linking and stripping can take the shim's own symbols, but the names that it looks up stay among the constants.
        let constants = self.section(".rodata").unwrap_or_default();
        [RUN_VARIABLE, ENTRY_HOOK]
            .iter()
            .all(|name| memchr::memmem::find(constants, name.as_bytes()).is_some())
    }
}

/// The targets of all that looks like a direct call, or a jump on x86-64, in `code` at the address `start`.
/// Nothing is disassembled, so a target means something only if a function begins there.
pub fn direct_calls(architecture: Architecture, code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    (0..code.len()).filter_map(move |offset| {
        let distance = match (architecture, &code[offset..]) {
            (Architecture::X86_64 | Architecture::I386, &[0xe8 | 0xe9, a, b, c, d, ..]) => {
                i64::from(i32::from_le_bytes([a, b, c, d])) + 5
            }
            // `bl` has a signed count of instructions in its low 26 bits.
            (Architecture::Aarch64, &[a, b, c, d @ 0x94..=0x97, ..]) if offset % 4 == 0 => {
                i64::from(i32::from_le_bytes([a, b, c, d]) << 6 >> 4)
            }
            _ => return None,
        };
        Some(start.wrapping_add(offset as u64).wrapping_add_signed(distance))
    })
}
