//! One module's symbols, debug information and code. Offsets are addresses as `nm` prints them or, on Windows,
//! relative to the module.

use std::cell::OnceCell;
use std::ops::Range;

use addr2line::Loader;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::locate::{Found, Search};
use super::prologue::{self, Prologue};
use super::windows::Windows;
use crate::text::{decode, quoted};
use crate::trace::{Function, Module};

pub struct Binary {
    file: Found,
    debug: Option<Found>,
    /// Why there is no debug file, if the binary names one.
    debug_problem: Option<String>,
    supplement: Option<std::path::PathBuf>,
    dwarf: OnceCell<Result<Option<Loader>, String>>,
    /// By address, one for each.
    symbols: Vec<Symbol>,
    /// The start of each section of code, and where it is in the file.
    code: Vec<(u64, Range<usize>)>,
    architecture: Architecture,
    built_by_clang: bool,
    windows: Option<Windows>,
    /// What a Windows module's symbols and DWARF add to offsets. Elsewhere, 0.
    base: u64,
}

struct Symbol {
    address: u64,
    size: u64,
    in_debug_file: bool,
    /// In that file.
    name: Range<usize>,
}

/// The function symbols of a file, each with a rank among aliases: the lower, the more likely it is the name in
/// the source.
fn symbols_of(file: &Found, in_debug_file: bool) -> Vec<(impl Ord + use<>, Symbol)> {
    let object = file.object();
    // An undefined symbol with an address is the PLT entry that stands for that function in this program.
    let functions = object
        .symbols()
        .chain(object.dynamic_symbols())
        .filter(|it| it.kind() == SymbolKind::Text && it.address() != 0);
    let ranked = functions.filter_map(|symbol| {
        let name =
            symbol.name_bytes().ok()?.split(|&byte| byte == b'@').next().filter(|name| !name.is_empty())?;
        let start = name.as_ptr().addr().checked_sub(file.bytes.as_ptr().addr())?;
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let rank = (name.contains(&b'.'), !symbol.is_global(), underscores, symbol.is_weak(), name.len());
        Some((
            rank,
            Symbol {
                address: symbol.address(),
                size: symbol.size(),
                in_debug_file,
                name: start..start + name.len(),
            },
        ))
    });
    ranked.collect()
}

impl Binary {
    pub fn open(module: &Module, search: &Search) -> Result<Binary, String> {
        let file = search.binary(module)?;
        let object = file.object();
        let debug = if object.has_debug_symbols() { Ok(None) } else { search.debug_file(module, &file) };
        let (debug_problem, debug) = (debug.as_ref().err().cloned(), debug.ok().flatten());

        let mut ranked = symbols_of(&file, false);
        ranked.extend(debug.iter().flat_map(|debug| symbols_of(debug, true)));
        ranked.sort_by(|(a_rank, a), (b_rank, b)| (a.address, a_rank).cmp(&(b.address, b_rank)));
        ranked.dedup_by_key(|(_, symbol)| symbol.address);

        let code =
            object.sections().filter(|section| section.kind() == SectionKind::Text).filter_map(|section| {
                let (start, len) = section.file_range()?;
                Some((section.address(), start as usize..start.checked_add(len)? as usize))
            });
        let comment = object.section_by_name(".comment").and_then(|section| section.data().ok());
        // MinGW's gcc leaves its name among the constants, and so does its C runtime.
        let by_mingw = || {
            object
                .section_by_name(".rdata")?
                .data()
                .ok()
                .filter(|it| memchr::memmem::find(it, b"GCC: (").is_some())
        };
        let comment = comment.or_else(by_mingw);
        Ok(Binary {
            supplement: search.supplement(debug.as_ref().unwrap_or(&file)),
            dwarf: OnceCell::new(),
            symbols: ranked.into_iter().map(|(_, symbol)| symbol).collect(),
            code: code.collect(),
            architecture: object.architecture(),
            built_by_clang: comment.is_none_or(|text| memchr::memmem::find(text, b"clang").is_some()),
            windows: Windows::open(module, &file, search),
            base: object.relative_address_base(),
            file,
            debug,
            debug_problem,
        })
    }

    fn dwarf(&self) -> Option<&Loader> {
        let load = || {
            let file = self.debug.as_ref().unwrap_or(&self.file);
            let loader = file
                .object()
                .has_debug_symbols()
                .then(|| Loader::new_with_sup(&file.path, self.supplement.as_ref()));
            loader.transpose().map_err(|error| {
                format!("the debug information in {} cannot be read: {error}", quoted(&file.path))
            })
        };
        self.dwarf.get_or_init(load).as_ref().ok()?.as_ref()
    }

    /// What to tell the user after a lookup.
    pub fn problem(&self, name_is_missing: bool) -> Option<String> {
        let unreadable = self.dwarf.get().and_then(|dwarf| dwarf.as_ref().err().cloned());
        let stripped = || {
            let cause = self.debug_problem.as_deref().unwrap_or("it has been stripped");
            format!("{cause}; give the folder of its debug file or of an unstripped copy with --debug-dir")
        };
        unreadable.or_else(|| match &self.windows {
            Some(windows) if self.debug_problem.is_none() => windows.problem(name_is_missing),
            _ => name_is_missing.then(stripped),
        })
    }

    pub fn describe(&self, offset: u64, at_start: bool) -> Function {
        let by_symbols = |offset: u64| self.describe_address(offset.wrapping_add(self.base), at_start);
        match &self.windows {
            Some(windows) => windows.describe(&self.file.bytes, offset, at_start, by_symbols),
            None => by_symbols(offset),
        }
    }

    pub fn function_addresses(&self) -> impl Iterator<Item = u64> {
        let from_pdb = self.windows.iter().flat_map(Windows::function_offsets);
        self.symbols.iter().map(|symbol| symbol.address.wrapping_sub(self.base)).chain(from_pdb)
    }

    /// A function's address must be a symbol's: the nearest one before it may be another function.
    fn describe_address(&self, offset: u64, at_start: bool) -> Function {
        let before = self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= offset)].last();
        let symbol = before.filter(|it| it.address == offset || (!at_start && offset - it.address < it.size));
        let name = symbol.and_then(|symbol| {
            let file = if symbol.in_debug_file { self.debug.as_ref()? } else { &self.file };
            file.bytes.get(symbol.name.clone()).map(decode)
        });
        let location = self.dwarf().and_then(|dwarf| dwarf.find_location(offset).ok()?);
        Function {
            symbol: name.or_else(|| self.dwarf_chain(offset).into_iter().next()),
            file: location.as_ref().and_then(|it| it.file).map(|file| decode(file.as_bytes())),
            line: location.and_then(|it| it.line),
            ..Function::default()
        }
    }

    /// The linkage names of the functions that are active at `offset`, outermost first.
    pub fn inline_chain(&self, offset: u64) -> Vec<String> {
        let from_pdb = self.windows.as_ref().and_then(|windows| windows.inline_chain(offset));
        from_pdb.unwrap_or_else(|| self.dwarf_chain(offset.wrapping_add(self.base)))
    }

    fn dwarf_chain(&self, offset: u64) -> Vec<String> {
        let Some(mut frames) = self.dwarf().and_then(|dwarf| dwarf.find_frames(offset).ok()) else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let mut names: Vec<_> =
            frames.filter_map(|frame| Some(decode(frame.function?.raw_name().ok()?.as_bytes()))).collect();
        names.reverse();
        names
    }

    /// Whether `offset` is known to be in none of its sections of code.
    pub fn is_data(&self, offset: u64) -> bool {
        let address = offset.wrapping_add(self.base);
        let is_in = |(start, range): &(u64, Range<usize>)| address.wrapping_sub(*start) < range.len() as u64;
        !self.code.is_empty() && !self.code.iter().any(is_in)
    }

    pub fn prologue(&self, offset: u64) -> Option<Prologue> {
        if let Some(windows) = &self.windows {
            return windows.prologue(&self.file.bytes, offset);
        }
        let code = self.code.iter().find_map(|(start, range)| {
            self.file
                .bytes
                .get(range.clone())?
                .get(offset.checked_sub(*start)? as usize..)
                .filter(|code| !code.is_empty())
        });
        prologue::read(self.architecture, code?, offset)
    }

    /// True unless the file says that clang had no part in it.
    pub fn may_be_from_clang(&self) -> bool {
        self.built_by_clang
    }
}
