//! The parsers of metadata, names, patterns and options, and of what JIT engines write.

use std::path::Path;

use tracer_rt::jit::files::{last_in_dump, last_in_perf_map, perf_map_line};
use tracer_rt::settings::{MAX_BUFFER, MIN_BUFFER, parse_buffer};

use super::folder;
use crate::binary::{stackmaps, symbol_store};
use crate::collect::JitFiles;
use crate::select::{Pattern, PatternArgument, Patterns, glob_matches, suggestions};
use crate::text::demangle::Spellings;
use crate::text::{self, MAX_NAME_BYTES};
use crate::trace::{Function, Module, Place, Record, StackMaps, Trace};
use crate::values::Spec;

pub fn tsdl(input: &[u8]) {
    let _ = crate::import::ctf::compile_metadata(input);
}

pub fn ctf_json(input: &[u8]) {
    let _ = crate::import::ctf::compile_metadata(&[b"\x1e", input].concat());
}

/// An ELF file, or a bare section as JIT code registers it.
pub fn stack_maps(input: &[u8]) {
    let sections = if input.starts_with(b"\x7fELF") {
        stackmaps::of_binary(&folder([("binary", input)]).path().join("binary"))
    } else {
        let (mut trace, cpu, bytes) = (Trace::new(), "x86_64".into(), input.into());
        let maps = StackMaps { ticks: 0, pid: 1, address: 0, cpu, bytes, names: Vec::new() };
        trace.add(Record::StackMaps(maps), None);
        stackmaps::of_trace(&trace)
    };
    for section in sections.iter().flatten() {
        for function in section.maps().flat_map(|map| map.functions()) {
            section.target(&function);
            for record in function.records {
                assert_eq!(record.locations().count(), record.location_count());
                record
                    .live_outs()
                    .for_each(|it| _ = stackmaps::register_name(section.architecture, it.register));
                if let Some(parts) = record.statepoint() {
                    let len = 3 + parts.deopt.len() + parts.pairs.len() + parts.allocas.len();
                    assert_eq!(len, record.location_count());
                }
            }
        }
    }
}

/// The shim and the CLI each have a reader. Code that the one names, the other must name too.
pub fn jitdump(input: &[u8]) {
    let files = JitFiles::of_bytes(input, b"");
    // Any of its words may be the address of code.
    let words =
        input.windows(8).step_by(2).take(128).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
    for (address, (code, _)) in words.filter_map(|address| Some((address, last_in_dump(input, address)?))) {
        assert!(code.contains(&address) && !files.names(code.start, 0..=u64::MAX, false).is_empty());
    }
}

pub fn perf_map(input: &[u8]) {
    let files = JitFiles::of_bytes(b"", input);
    let lines = input.split(|&byte| byte == b'\n').filter_map(perf_map_line).take(16);
    for address in lines.flat_map(|(addresses, _)| [addresses.start, addresses.end]) {
        assert_eq!(
            last_in_perf_map(input, address).is_none(),
            files.names(address, 0..=u64::MAX, false).is_empty()
        );
    }
}

/// A symbol, a path, and then a file of patterns, with a newline after each of the first two.
pub fn patterns(input: &[u8]) {
    let &[symbol, path, file] = &input.splitn(3, |&byte| byte == b'\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let (folder, mut trace) = (folder([("patterns", file)]), Trace::new());
    let Ok(argument) = format!("@{}", folder.path().join("patterns").display()).parse() else { return };
    let (name, place) = (text::decode(symbol), Place::Module { module: 0, offset: 0 });
    trace.modules.push(Module { path: path.into(), ..Module::default() });
    trace.functions.push(Function {
        symbol: Some(name.as_str().into()),
        file: Some(text::decode(path).into()),
        place,
        ..Function::default()
    });
    let (mut list, candidate) =
        (PatternArgument::flatten(&[argument]), Pattern::candidate(&trace, &trace.functions[1]));

    let mut indexed = Patterns::from(list.clone());
    indexed.matches(&candidate);
    for (pattern, indexed) in list.iter_mut().zip(indexed.iter()) {
        assert_eq!(pattern.matches(&candidate), indexed.matched, "the index is wrong for {:?}", pattern.text);
        if pattern.text.len() * name.len() < 1 << 12 {
            assert_eq!(glob_matches(&pattern.text, &name), matches_by_table(&pattern.text, &name));
        }
    }
    assert!(!suggestions(&list[0], &trace).contains(char::is_control));
}

/// The definition of a glob, with no regard for speed.
fn matches_by_table(glob: &str, text: &str) -> bool {
    // For each length, whether that much of the text matches the glob so far.
    let mut matched: Vec<_> = (0..=text.len()).map(|len| len == 0).collect();
    for (index, byte) in glob.bytes().enumerate() {
        let is_wild = byte == b'*' && !glob[..index].ends_with("operator");
        let next = (0..=text.len()).map(|len| match is_wild {
            true => matched[..=len].contains(&true),
            false => len > 0 && matched[len - 1] && text.as_bytes()[len - 1] == byte,
        });
        matched = next.collect();
    }
    matched[text.len()]
}

pub fn names(input: &[u8]) {
    let symbol = text::decode(input);
    let Spellings { short, with_parameters, full } = Spellings::of(&symbol);
    assert_eq!(short, Spellings::short_of(&symbol));
    for name in [short, with_parameters, full] {
        assert!(name.len() <= MAX_NAME_BYTES.max(symbol.len()), "a name has {} bytes", name.len());
        assert!(!text::printable(&name).contains(char::is_control));
    }
}

/// The values of options: probes, triggers, durations and sizes.
pub fn options(input: &[u8]) {
    assert!(parse_buffer(input).is_none_or(|bytes| (MIN_BUFFER..=MAX_BUFFER).contains(&bytes)));
    let Ok(value) = str::from_utf8(input) else { return };
    let _ = value.parse::<crate::record::Trigger>();
    if let Ok(spec) = value.parse::<Spec>() {
        assert!(!spec.to_string().contains(char::is_control));
    }
    if let Ok(ns) = text::parse_duration(value) {
        assert_eq!(text::parse_duration(&text::moment(ns)), Ok(ns));
    }
}

/// The value of `_NT_SYMBOL_PATH`, and also the `file.ptr` by which a symbol store points elsewhere.
pub fn symbol_stores(input: &[u8]) {
    let folders = symbol_store::folders_in(&text::decode(input));
    assert!(folders.iter().all(|folder| !folder.to_string_lossy().contains("://")), "a server is no folder");
    let store = tempfile::tempdir().unwrap();
    let build = store.path().join("a.pdb/KEY");
    std::fs::create_dir_all(&build).unwrap();
    std::fs::write(build.join("file.ptr"), input).unwrap();
    symbol_store::find(store.path(), Path::new("a.pdb"), "KEY");
}
