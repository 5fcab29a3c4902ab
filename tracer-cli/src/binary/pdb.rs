//! Names and lines from a PDB.

use std::fs::File;
use std::path::{Path, PathBuf};

use pdb_addr2line::pdb::{self, FallibleIterator, PDB, SymbolData};
use pdb_addr2line::{Context, ContextPdbData};

use crate::text::demangle::OR;
use crate::text::{decode, quoted};
use crate::trace::Function;

type Lookup<'a> = Context<'a, 'static>;

self_cell::self_cell!(
    struct Opened {
        owner: ContextPdbData<'static, 'static, File>,
        #[not_covariant]
        dependent: Lookup,
    }
);

pub struct Pdb {
    opened: Opened,
    /// Decorated names, by offset. Static functions have none.
    publics: Vec<(u32, String)>,
    /// Why it has little more than those, and the cure.
    pub shortcoming: Option<&'static str>,
}

fn shortcoming(pdb: &mut PDB<File>) -> pdb::Result<Option<&'static str>> {
    // The first stream ends with a few words for its features.
    let stream = pdb.raw_stream(pdb::StreamIndex(1))?;
    let mut features = stream.iter().flat_map(|stream| stream.as_slice().rchunks_exact(4).take(4));
    Ok(if features.any(|feature| feature == b"MINI") {
        Some(
            "its PDB is from /DEBUG:FASTLINK, which leaves static functions and lines in the object files; link with /DEBUG:FULL",
        )
    } else if pdb.debug_information()?.is_stripped() {
        Some(
            "its PDB is stripped, and only has public functions; give the folder of the full one with --debug-dir",
        )
    } else {
        None
    })
}

/// As a module has it: the GUID, then the age. The age in the first stream also counts edits by other tools.
fn id_of(pdb: &mut PDB<File>) -> pdb::Result<Vec<u8>> {
    let information = pdb.pdb_information()?;
    let age = pdb.debug_information()?.age().unwrap_or(information.age);
    Ok([&information.guid.to_bytes_le()[..], &age.to_le_bytes()].concat())
}

fn publics(pdb: &mut PDB<File>) -> pdb::Result<Vec<(u32, String)>> {
    let (addresses, symbols) = (pdb.address_map()?, pdb.global_symbols()?);
    let is_32_bit = pdb.debug_information()?.machine_type()? == pdb::MachineType::X86;
    let plain = |name: &[u8]| decode(if is_32_bit { super::pe::undecorated(name) } else { name });
    let functions = symbols.iter().filter_map(|symbol| {
        let Ok(SymbolData::Public(public)) = symbol.parse() else { return Ok(None) };
        // A vector deleting destructor is mostly an alias of the scalar one.
        let offset =
            public.offset.to_rva(&addresses).filter(|_| !public.name.as_bytes().starts_with(b"??_E"));
        Ok(offset
            .filter(|_| public.function || public.code)
            .map(|offset| (offset.0, plain(public.name.as_bytes()))))
    });
    let mut publics: Vec<_> = functions.collect()?;
    publics.sort();
    Ok(publics)
}

/// Whether a list in a stream of types claims more items than its record has bytes.
fn has_overlong_list(stream: &[u8]) -> bool {
    /// `LF_ARGLIST` and `LF_SUBSTR_LIST`.
    const LISTS: [u16; 2] = [0x1201, 0x1604];
    let &[_, _, _, _, a, b, c, d, ..] = stream else { return false };
    let mut rest = stream.get(u32::from_le_bytes([a, b, c, d]) as usize..).unwrap_or_default();
    while let Some((&len, tail)) = rest.split_first_chunk()
        && let Some((record, after)) = tail.split_at_checked(u16::from_le_bytes(len).into())
    {
        if let &[low, high, a, b, c, d, ..] = record
            && LISTS.contains(&u16::from_le_bytes([low, high]))
            && u32::from_le_bytes([a, b, c, d]) as usize > record.len()
        {
            return true;
        }
        rest = after;
    }
    false
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).ok()
}

impl Pdb {
    /// The first of `places` that has this id. The error says what was wrong with the others.
    pub fn find(places: &[PathBuf], name: &str, id: &[u8]) -> Result<Pdb, String> {
        let mut problem = None;
        for place in places.iter().filter(|place| place.is_file()) {
            let why = match guarded(|| Pdb::open(place, id)) {
                _ if place.extension().is_some_and(|it| it.eq_ignore_ascii_case("pd_")) => {
                    "is compressed; unpack it there with `expand -r` or `cabextract`".into()
                }
                Some(Ok(Some(pdb))) => return Ok(pdb),
                Some(Ok(None)) => "is of another build: its GUID or age does not match".into(),
                Some(Err(error)) => format!("cannot be read: {error}"),
                None => "is damaged".into(),
            };
            problem.get_or_insert(format!("the PDB {} {why}", quoted(place)));
        }
        Err(problem
            .unwrap_or_else(|| format!("its PDB {name} was not found there, beside it or in a symbol store")))
    }

    fn open(path: &Path, id: &[u8]) -> anyhow::Result<Option<Pdb>> {
        let mut pdb = PDB::open(File::open(path)?)?;
        if id_of(&mut pdb)? != id {
            return Ok(None);
        }
        // The library reserves memory for as many as the file claims.
        let types = pdb.type_information()?.len().max(pdb.id_information()?.len());
        anyhow::ensure!(types as u64 <= path.metadata()?.len(), "it claims more types than it has bytes");
        for types_or_ids in [2, 4] {
            let stream = pdb.raw_stream(pdb::StreamIndex(types_or_ids)).ok().flatten();
            anyhow::ensure!(
                !stream.is_some_and(|it| has_overlong_list(it.as_slice())),
                "a list of its types is damaged"
            );
        }
        let (publics, shortcoming) = (publics(&mut pdb)?, shortcoming(&mut pdb)?);
        Ok(Some(Pdb {
            opened: Opened::try_new(ContextPdbData::try_from_pdb(pdb)?, |data| data.make_context())?,
            publics,
            shortcoming,
        }))
    }

    /// The function that holds `offset`, and whether the linker has folded several into it. `start` is where that
    /// function starts, if the module tells.
    pub fn describe(&self, offset: u64, start: Option<u64>) -> Option<(Function, bool)> {
        self.opened.with_dependent(|_, lookup| {
            let found = guarded(|| lookup.find_frames(offset.try_into().ok()?).ok()?)??;
            // Code without lines goes by the nearest public symbol, which may be that of another function.
            let start = start.or(self.shortcoming.map(|_| offset));
            if found.frames.iter().all(|it| it.file.is_none())
                && start.is_some_and(|it| it != u64::from(found.start_rva))
            {
                return None;
            }
            let first = self.publics.partition_point(|(start, _)| *start < found.start_rva);
            let publics = self.publics[first..].iter().take_while(|(start, _)| *start == found.start_rva);
            let names: Vec<_> = publics.map(|(_, name)| name.as_str()).collect();
            let symbol = match names[..] {
                [] => found.frames.last()?.function.as_ref().map(|name| decode(name.as_bytes())),
                _ => Some(names.join(OR)),
            };
            let source = found.frames.first().filter(|_| names.len() < 2);
            let file = source.and_then(|frame| Some(decode(frame.file.as_ref()?.as_bytes()).into()));
            let symbol = symbol.map(Into::into);
            Some((
                Function { symbol, file, line: source.and_then(|it| it.line), ..Function::default() },
                names.len() > 1,
            ))
        })
    }

    pub fn function_offsets(&self) -> Vec<u64> {
        self.opened.with_dependent(|_, lookup| {
            let named =
                || lookup.functions().filter(|it| it.name.is_some()).map(|it| it.start_rva.into()).collect();
            guarded(named).unwrap_or_default()
        })
    }

    /// The functions that are active at `offset`, innermost first, each with the line that it has reached.
    pub fn frames(&self, offset: u64) -> Vec<Function> {
        self.opened.with_dependent(|_, lookup| {
            let found = guarded(|| lookup.find_frames(offset.try_into().ok()?).ok()?).flatten();
            let frames = found.into_iter().flat_map(|found| found.frames).map(|frame| Function {
                symbol: frame.function.map(Into::into),
                file: frame.file.map(|file| decode(file.as_bytes()).into()),
                line: frame.line,
                ..Function::default()
            });
            frames.collect()
        })
    }
}

#[cfg(test)]
#[test]
fn a_list_cannot_claim_more_arguments_than_it_has_bytes() {
    let stream =
        |count: u32| [&[0, 0, 0, 0, 8, 0, 0, 0, 10, 0, 1, 0x12][..], &count.to_le_bytes(), &[0; 4]].concat();
    assert!(!has_overlong_list(&stream(1)));
    assert!(has_overlong_list(&stream(u32::MAX)));
}
