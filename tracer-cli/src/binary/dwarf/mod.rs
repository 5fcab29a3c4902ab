//! A binary's DWARF, with the files that `dwz` or `-gsplit-dwarf` have moved parts of it to.

mod declaration;
mod entry;
mod parameters;
mod shapes;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use addr2line::gimli::{self, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::ensure;
use object::{CompressedData, Object, ObjectSection};
use rustc_hash::FxHashSet;
use typed_arena::Arena;

use super::{Image, ObjectFile, Search};
use crate::os;
use crate::text::{decode, quoted};
use crate::trace::{Function, Module};

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// No section is more than this many times the size of its whole file. It is the most that zlib can reach.
const MAX_EXPANSION: u64 = 1032;

/// Owns all that the parsed tables borrow.
struct Storage {
    module: Module,
    search: Search,
    files: Arena<ObjectFile>,
    decompressed: Arena<Vec<u8>>,
    /// The first `.dwo` file that was needed and not found.
    missing: OnceCell<String>,
}

struct Tables<'a> {
    context: Context<Reader<'a>>,
    packages: Vec<DwarfPackage<Reader<'a>>>,
    main: Arc<gimli::Dwarf<Reader<'a>>>,
    /// The names of the functions that any unit defines.
    defined: OnceCell<FxHashSet<&'a [u8]>>,
}

self_cell::self_cell!(
    pub struct Dwarf {
        owner: Storage,
        #[not_covariant]
        dependent: Tables,
    }
);

impl Storage {
    /// Keeps `file`, and returns a function that gives its sections. `name` tells what each is called there.
    fn sections<'a>(
        &'a self,
        file: ObjectFile,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> impl Fn(SectionId) -> anyhow::Result<Reader<'a>> {
        let most_bytes = file.bytes.len() as u64 * MAX_EXPANSION;
        let object = self.files.alloc(file).object();
        let endian = if object.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        move |id| {
            let section = name(id).and_then(|name| object.section_by_name(name));
            let data =
                section.map(|it| it.compressed_data()).transpose()?.unwrap_or(CompressedData::none(&[]));
            // The size that it claims is allocated and cleared before any of it is read.
            ensure!(data.uncompressed_size <= most_bytes, "its compressed section {} is damaged", id.name());
            let bytes = match data.decompress()? {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => self.decompressed.alloc(bytes),
            };
            Ok(EndianSlice::new(bytes, endian))
        }
    }

    fn parse(&self, file: &ObjectFile) -> anyhow::Result<Tables<'_>> {
        let mut dwarf = gimli::Dwarf::load(self.sections(file.clone(), |id| Some(id.name())))?;
        if let Some(supplement) = self.search.supplement(file) {
            dwarf.load_sup(self.sections(supplement, |id| Some(id.name())))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let packages = self.search.dwarf_packages(&self.module, file).filter_map(|package| {
            DwarfPackage::load(self.sections(package, SectionId::dwo_name), Reader::default()).ok()
        });
        let main = Arc::new(dwarf);
        let context = Context::from_arc_dwarf(main.clone())?;
        Ok(Tables { context, packages: packages.collect(), main, defined: OnceCell::new() })
    }
}

impl<'a> Tables<'a> {
    /// Finds a split unit by its id, so that one of another build is never taken.
    fn split_unit(
        &self,
        storage: &'a Storage,
        load: &SplitDwarfLoad<Reader<'a>>,
    ) -> Option<gimli::Dwarf<Reader<'a>>> {
        if let Some(unit) = self.packages.iter().find_map(|it| it.find_cu(load.dwo_id, &load.parent).ok()?) {
            return Some(unit);
        }
        let folder = os::path_from_bytes(load.comp_dir.unwrap_or_default().slice());
        let path = folder.join(os::path_from_bytes(load.path?.slice()));
        let found = storage.search.split_files(&storage.module, &path).find_map(|file| {
            let mut dwarf = gimli::Dwarf::load(storage.sections(file, SectionId::dwo_name)).ok()?;
            dwarf.make_dwo(&load.parent);
            let is_wanted = units(&dwarf).any(|unit| unit.dwo_id == Some(load.dwo_id));
            is_wanted.then_some(dwarf)
        });
        if found.is_none() {
            storage.missing.get_or_init(|| quoted(&path));
        }
        found
    }

    fn defined_in_all_units(&self, storage: &'a Storage) -> FxHashSet<&'a [u8]> {
        let mut names = FxHashSet::default();
        for unit in units(&self.main) {
            let Some(dwo_id) = unit.dwo_id else {
                names.extend(defined_in(unit.unit_ref(&self.main)));
                continue;
            };
            let path =
                unit.dwo_name().ok().flatten().and_then(|name| self.main.attr_string(&unit, name).ok());
            let load = SplitDwarfLoad { dwo_id, comp_dir: unit.comp_dir, path, parent: self.main.clone() };
            if let Some(split) = self.split_unit(storage, &load) {
                names.extend(units(&split).flat_map(|unit| defined_in(unit.unit_ref(&split))));
            }
        }
        names
    }

    /// Runs a lookup to its end, giving it the split units that it asks for.
    fn finish<L>(&self, storage: &'a Storage, mut lookup: LookupResult<L>) -> L::Output
    where
        L: LookupContinuation<Buf = Reader<'a>>,
    {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(storage, &load).map(Arc::new));
                }
            }
        }
    }
}

fn units<'a>(dwarf: &gimli::Dwarf<Reader<'a>>) -> impl Iterator<Item = gimli::Unit<Reader<'a>>> {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok())
}

fn is_assembly(root: &gimli::DebuggingInformationEntry<Reader>) -> bool {
    root.attr_value(gimli::DW_AT_language)
        == Some(gimli::AttributeValue::Language(gimli::DW_LANG_Mips_Assembler))
}

/// The linkage names of the functions that a unit defines. An assembler lists aliases too, and so does not count.
fn defined_in<'a>(unit: gimli::UnitRef<Reader<'a>>) -> Vec<&'a [u8]> {
    let (mut names, mut cursor) = (Vec::new(), unit.entries());
    while let Ok(Some(entry)) = cursor.next_dfs()
        && !is_assembly(entry)
    {
        if entry.tag() == gimli::DW_TAG_subprogram && !entry.has_attr(gimli::DW_AT_declaration) {
            let name = entry.attr_value(gimli::DW_AT_linkage_name).or(entry.attr_value(gimli::DW_AT_name));
            names.extend(name.and_then(|name| Some(unit.attr_string(name).ok()?.slice())));
        }
    }
    names
}

impl Dwarf {
    /// `Ok(None)` if the binary has none.
    pub fn open(image: &Image, module: &Module, search: &Search) -> Result<Option<Dwarf>, String> {
        let file = image.debug_file().unwrap_or(&image.file);
        if !file.object().has_debug_symbols() {
            return Ok(None);
        }
        let (files, decompressed, missing) = Default::default();
        let storage =
            Storage { module: module.clone(), search: search.clone(), files, decompressed, missing };
        match Dwarf::try_new(storage, |storage| storage.parse(file)) {
            Ok(dwarf) => Ok(Some(dwarf)),
            Err(error) => {
                Err(format!("the debug information in {} cannot be read: {error}", quoted(&file.path)))
            }
        }
    }

    /// Tells of a `.dwo` file that a lookup has needed and not found.
    pub fn missing_split_file(&self) -> Option<String> {
        let path = self.borrow_owner().missing.get()?;
        Some(format!(
            "its split debug file {path} is missing or of another build; give the folder of that or of a .dwp file with --debug-dir"
        ))
    }

    /// Those of `names` that are defined as functions: in the unit that holds `address` or, without one, in any.
    pub fn defined_among<'n>(&self, names: &[&'n str], address: Option<u64>) -> Vec<&'n str> {
        self.with_dependent(|storage, tables| {
            let defined = match address {
                None => tables.defined.get_or_init(|| tables.defined_in_all_units(storage)),
                Some(address) => {
                    let unit = tables.finish(storage, tables.context.find_dwarf_and_unit(address));
                    &unit.into_iter().flat_map(defined_in).collect()
                }
            };
            names.iter().copied().filter(|name| defined.contains(name.as_bytes())).collect()
        })
    }

    /// The source file and line of an instruction.
    pub fn location(&self, address: u64) -> Option<(Option<String>, Option<u32>)> {
        self.with_dependent(|_, tables| {
            let location = tables.context.find_location(address).ok()??;
            Some((location.file.map(|file| decode(file.as_bytes())), location.line))
        })
    }

    /// The functions that are active at `address`, innermost first, each with the line that it has reached.
    pub fn frames(&self, address: u64) -> Vec<Function> {
        self.with_dependent(|storage, tables| {
            let mut functions = Vec::new();
            let Ok(mut frames) = tables.finish(storage, tables.context.find_frames(address)) else {
                return functions;
            };
            while let Ok(Some(addr2line::Frame { function, location, .. })) = frames.next() {
                // Without its split file, a unit has lines but does not say which function each is from.
                if function.is_none() && storage.missing.get().is_some() {
                    return Vec::new();
                }
                functions.push(Function {
                    symbol: function.map(|function| decode(function.name.slice()).into()),
                    file: location.as_ref().and_then(|it| it.file).map(|file| decode(file.as_bytes()).into()),
                    line: location.and_then(|it| it.line),
                    ..Function::default()
                });
            }
            functions
        })
    }

    /// The linkage names of the functions that are active at `address`, outermost first.
    pub fn inline_chain(&self, address: u64) -> Vec<String> {
        self.with_dependent(|storage, tables| {
            let mut names = Vec::new();
            if let Ok(mut frames) = tables.finish(storage, tables.context.find_frames(address)) {
                while let Ok(Some(frame)) = frames.next() {
                    names.extend(frame.function.map(|function| decode(function.name.slice())));
                }
            }
            names.reverse();
            names
        })
    }
}
