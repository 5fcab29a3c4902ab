//! A module's image with its debug information: from addresses to names and lines. Offsets are addresses as `nm`
//! prints them or, on Windows, relative to the module.

use std::cell::OnceCell;
use std::sync::Arc;

use memchr::memmem;
use object::Object;

use super::dwarf::Dwarf;
use super::image::Area;
use super::prologue::{self, Prologue};
use super::windows::Windows;
use super::{Image, Search};
use crate::text::demangle::OR;
use crate::trace::{Function, Module, caveats};

pub struct Binary {
    pub image: Arc<Image>,
    module: Module,
    search: Search,
    dwarf: OnceCell<Result<Option<Dwarf>, String>>,
    built_by_clang: bool,
    lacks_hooks: OnceCell<bool>,
    windows: Option<Windows>,
    /// What a Windows module's symbols and DWARF add to offsets. Elsewhere, 0.
    base: u64,
}

impl Binary {
    pub fn open(module: &Module, search: &Search) -> Result<Binary, String> {
        Ok(Binary::new(Image::open(module, search)?.into(), module, search))
    }

    pub fn new(image: Arc<Image>, module: &Module, search: &Search) -> Binary {
        let file = &image.file;
        // MinGW's gcc leaves its name among the constants, and so does its C runtime.
        let by_mingw = || file.section(".rdata").filter(|text| memmem::find(text, b"GCC: (").is_some());
        let comment = file.section(".comment").or_else(by_mingw);
        let base = file.object().relative_address_base();
        Binary {
            module: module.clone(),
            search: search.clone(),
            dwarf: OnceCell::new(),
            lacks_hooks: OnceCell::new(),
            built_by_clang: comment.is_none_or(|text| memmem::find(text, b"clang").is_some()),
            windows: Windows::open(module, file, search),
            base,
            image,
        }
    }

    pub fn dwarf(&self) -> Option<&Dwarf> {
        self.dwarf
            .get_or_init(|| Dwarf::open(&self.image, &self.module, &self.search))
            .as_ref()
            .ok()?
            .as_ref()
    }

    /// What to tell the user after a lookup.
    pub fn problem(&self, name_is_missing: bool) -> Option<String> {
        let cure = caveats::CURE_FOR_STRIPPED;
        match (self.dwarf.get(), &self.image.debug_file, &self.windows) {
            (Some(Err(unreadable)), ..) => Some(unreadable.clone()),
            (_, Ok(_), Some(windows)) => windows.problem(name_is_missing),
            _ if !name_is_missing => None,
            (_, Err(cause), _) => Some(format!("{cause}; {cure}")),
            // With its DWARF at hand, what has no name is a label in assembly, which no other file would name.
            _ => match self.dwarf() {
                Some(dwarf) => dwarf.missing_split_file(),
                None => Some(format!("it has been stripped; {cure}")),
            },
        }
    }

    /// Describes the function that starts at `offset` or, if not `at_start`, the instruction there.
    pub fn describe(&self, offset: u64, at_start: bool) -> Function {
        let by_symbols = |offset: u64| self.describe_address(offset.wrapping_add(self.base), at_start);
        match &self.windows {
            Some(windows) => windows.describe(&self.image.file.bytes, offset, at_start, by_symbols),
            None => by_symbols(offset),
        }
    }

    /// Given the description of the instruction at `offset`, returns a frame for each function that was inlined
    /// there, innermost first, and then one for `function` itself. Each has a line of its own code.
    pub fn with_inlined(&self, offset: u64, function: Function) -> Vec<Function> {
        let from_pdb = self.windows.as_ref().and_then(|windows| windows.frames(offset));
        let from_dwarf = || Some(self.dwarf()?.frames(offset.wrapping_add(self.base)));
        with_inlined(function, from_pdb.or_else(from_dwarf).unwrap_or_default())
    }

    pub fn function_addresses(&self) -> impl Iterator<Item = u64> {
        let from_pdb = self.windows.iter().flat_map(Windows::function_offsets);
        self.image.symbols().iter().map(|symbol| symbol.address.wrapping_sub(self.base)).chain(from_pdb)
    }

    fn describe_address(&self, mut address: u64, at_start: bool) -> Function {
        let mut names = self.names(address, at_start);
        if names.len() > 1 {
            return Function { symbol: Some(names.join(OR).into()), ..Function::default() };
        }
        // A compiler gives the hooks a PLT entry for a function that is imported, or that is an ifunc.
        if let Some(slot) = self.image.slot_of_stub(address) {
            let ifunc = self.image.own_function(slot).and_then(|resolver| self.image.ifunc_at(resolver));
            names.extend(self.image.import(slot).or(ifunc.map(|ifunc| &*ifunc.name)));
            address = ifunc.and_then(|ifunc| ifunc.implementations.first().copied()).unwrap_or(address);
        }
        let symbol = match names.first() {
            Some(&name) => Some(name.into()),
            None if self.is_import(address) => self.image.import(address).map(Into::into),
            None => self.dwarf_chain(address).into_iter().next().map(Arc::from),
        };
        let (file, line) = self.dwarf().and_then(|dwarf| dwarf.location(address)).unwrap_or_default();
        let mut source_name = None;
        // gfortran gives every main program this symbol.
        if symbol.as_deref() == Some("MAIN__") {
            source_name = self.dwarf_chain(address).into_iter().next().map(Arc::from);
        }
        Function {
            symbol,
            file: file.map(Arc::from),
            line,
            source_name,
            is_import: self.is_import(address),
            ..Function::default()
        }
    }

    /// One name for each function of the source that the code at `address` stands for.
    pub fn names(&self, address: u64, at_start: bool) -> Vec<&str> {
        if !at_start {
            return self.functions_among(self.image.symbols_around(address));
        }
        // A function's address must be a symbol's: the nearest one before it may be another function.
        let symbols = self.image.symbols_at(address);
        // An ifunc lends its name to its clones, and to implementations that have none or a reserved one.
        let lends_name = |name: &&str| match symbols.first() {
            Some(own) => own.base_name() == *name || own.name.starts_with("__"),
            None => true,
        };
        let ifuncs = self.image.ifuncs().iter().filter(|ifunc| ifunc.implementations.contains(&address));
        let mut names: Vec<_> = ifuncs.map(|ifunc| &*ifunc.name).filter(lends_name).collect();
        names.sort_unstable();
        if names.is_empty() {
            names = self.functions_among(symbols);
        }
        names
    }

    /// The name of the function in another module that the PLT entry at `offset` stands for.
    pub fn import_at(&self, offset: u64) -> Option<String> {
        if self.image.area(offset) != Some(Area::Stubs) {
            return None;
        }
        let symbol = self.image.symbols_at(offset).iter().find(|symbol| !symbol.is_defined)?;
        Some(symbol.name.to_string())
    }

    /// The linkage names of the functions that are active at `offset`, outermost first.
    pub fn inline_chain(&self, offset: u64) -> Vec<String> {
        match self.windows.as_ref().and_then(|windows| windows.frames(offset)) {
            Some(frames) => {
                frames.into_iter().rev().filter_map(|frame| Some(frame.symbol?.to_string())).collect()
            }
            None => self.dwarf_chain(offset.wrapping_add(self.base)),
        }
    }

    fn dwarf_chain(&self, address: u64) -> Vec<String> {
        self.dwarf().map(|dwarf| dwarf.inline_chain(address)).unwrap_or_default()
    }

    /// Whether `offset` is known to be in none of its sections of code.
    pub fn is_data(&self, offset: u64) -> bool {
        self.image.is_data(offset.wrapping_add(self.base)) && !self.is_import(offset)
    }

    /// A call into a library is known by its slot in the offset table.
    pub fn is_import(&self, address: u64) -> bool {
        self.image.area(address) == Some(Area::OffsetTable)
    }

    pub fn prologue(&self, offset: u64) -> Option<Prologue> {
        match &self.windows {
            Some(windows) => windows.prologue(&self.image.file.bytes, offset),
            None if self.is_data(offset) => None,
            None if self.is_import(offset) || self.can_only_have_stubs() => Some(Prologue::of_stub(offset)),
            None => prologue::read(&self.image, offset),
        }
    }

    fn can_only_have_stubs(&self) -> bool {
        let image = &self.image;
        *self.lacks_hooks.get_or_init(|| {
            image.architecture == object::Architecture::X86_64 && !image.has_hooks() && !image.file.has_shim()
        })
    }

    /// True unless the file says that clang had no part in it.
    pub fn may_be_from_clang(&self) -> bool {
        self.built_by_clang
    }
}

/// `frames` are those that the debug information has at an instruction of `function`, innermost first.
pub fn with_inlined(function: Function, mut frames: Vec<Function>) -> Vec<Function> {
    // That is so for folded functions too, whose debug information describes only one of them.
    if function.file.is_none() {
        return vec![function];
    }
    let Function { file, line, .. } = frames.pop().unwrap_or_default();
    frames.iter_mut().for_each(|frame| frame.place = function.place);
    frames.push(Function { file, line, ..function });
    frames
}
