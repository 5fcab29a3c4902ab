//! Finds a module's files, and only those of the build that was traced.

use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;

use object::{Object, ObjectSegment};

use super::process_files::LiveFiles;
use super::{ObjectFile, debuginfod, symbol_store};
use crate::os;
use crate::text::{hex, quoted};
use crate::trace::Module;

/// Where to look besides the paths in the trace.
#[derive(Clone, Default)]
pub struct Search {
    sysroot: Option<PathBuf>,
    debug_dirs: Vec<PathBuf>,
    /// The folders of `_NT_SYMBOL_PATH`. Like `debug_dirs`, each may be a symbol store.
    symbol_path: Vec<PathBuf>,
    uses_debuginfod: bool,
    live: Option<Arc<LiveFiles>>,
}

/// Those of `places` that hold an object file.
pub fn open_each(places: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = ObjectFile> {
    places.into_iter().filter_map(|place| ObjectFile::open(&place).ok())
}

impl Search {
    pub fn new(sysroot: Option<PathBuf>, debug_dirs: Vec<PathBuf>) -> Search {
        Search { sysroot, debug_dirs, symbol_path: symbol_store::from_environment(), ..Search::default() }
    }

    /// Also asks the user's debuginfod servers, if there are any. Nothing that a running program waits for may
    /// search like this.
    pub fn with_debuginfod(&self) -> Search {
        Search { uses_debuginfod: debuginfod::is_configured(), ..self.clone() }
    }

    /// Also looks among the files of a run's live processes, which `list` gives whenever a file is missing.
    pub fn add_processes(&mut self, list: impl Fn() -> Vec<u32> + Send + Sync + 'static) {
        self.live = Some(Arc::new(LiveFiles::new(list)));
    }

    pub fn is_default(&self) -> bool {
        self.sysroot.is_none()
            && self.debug_dirs.is_empty()
            && self.symbol_path.is_empty()
            && !self.uses_debuginfod
    }

    /// `None` if no server is to be asked.
    fn download(&self, build_id: &[u8]) -> Option<Result<ObjectFile, String>> {
        (self.uses_debuginfod && !build_id.is_empty()).then(|| debuginfod::fetch(build_id))
    }

    fn rooted(&self, path: &Path) -> Vec<PathBuf> {
        self.sysroot.iter().map(|root| below(root, path)).chain([path.to_owned()]).collect()
    }

    fn debug_roots(&self) -> Vec<PathBuf> {
        self.debug_dirs.iter().cloned().chain(self.rooted(Path::new("/usr/lib/debug"))).collect()
    }

    fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let Some((first, rest)) = build_id.split_at_checked(1) else { return Vec::new() };
        let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
        self.debug_roots().iter().map(|root| root.join(&name)).collect()
    }

    /// The module's own file, or failing that its debug file. The error says where we looked.
    pub fn binary(&self, module: &Module) -> Result<ObjectFile, String> {
        let path = local_path(&module.path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let copies = self.debug_dirs.iter().flat_map(|dir| [in_any_case(dir, name), below(dir, &path)]);
        let places: Vec<_> = self.rooted(&path).into_iter().chain(copies).collect();
        let of_32_bits = redirected_for_32_bits(&path).into_iter().flat_map(|path| self.rooted(&path));
        let said = places.iter().map(|place| quoted(place)).collect::<Vec<_>>().join(", ");
        let stored = symbol_store::module_key(module).into_iter().flat_map(|key| self.in_stores(name, key));
        let places = places.into_iter().chain(of_32_bits).chain(stored);
        let of_process = std::iter::once_with(|| Some(self.live.as_ref()?.find(module)?.binary)).flatten();
        let mut other_build = None;
        for found in open_each(places).chain(of_process).chain(open_each(self.debug_places(module, None))) {
            if found.is_build_of(module) {
                return Ok(found);
            }
            other_build.get_or_insert(found.path);
        }
        if let Some(Ok(found)) = self.download(&module.build_id) {
            return Ok(found);
        }
        let cure = "give the folder of the traced build with --debug-dir or --sysroot";
        let (evidence, advice) = match module.build_id.len() {
            0 => ("size or time", ""),
            // A Windows module that names no PDB is known by its time stamp, size and checksum.
            12 if module.is_from_windows() => {
                ("time stamp or size", ". If MinGW's `strip` has changed those, link with -Wl,--build-id")
            }
            _ => ("build id", ""),
        };
        Err(match other_build {
            Some(other) => format!(
                "{} is another build than the traced one: its {evidence} does not match; {cure}{advice}",
                quoted(&other)
            ),
            None => format!("its file was not found (looked for {said}, and by build id); {cure}"),
        })
    }

    /// For a module of which only the size in memory is known, and a time at which it was loaded: takes its
    /// build id, or size and time, from a file that fits. One in a folder that the user has named may be newer.
    pub fn identify(&self, path: &Path, memory_bytes: u64, loaded_unix_ns: u64, module: &mut Module) {
        let name = path.file_name().unwrap_or_default();
        let copies = self.debug_dirs.iter().flat_map(|dir| [dir.join(name), below(dir, path)]);
        let fitting = |found: ObjectFile| {
            let object = found.object();
            let start = object.segments().map(|it| it.address()).min()?;
            let end = object.segments().map(|it| it.address().saturating_add(it.size())).max()?;
            let modified = found.modified_ns;
            let fits = end - start == memory_bytes && (modified <= loaded_unix_ns || found.path != path);
            fits.then(|| (found.build_id(), found.bytes.len() as u64, modified))
        };
        let places = self.rooted(path).into_iter().chain(copies);
        if let Some(identity) = open_each(places).find_map(fitting) {
            (module.build_id, module.size, module.modified_ns) = identity;
        }
    }

    fn debug_places(&self, module: &Module, link: Option<&Path>) -> Vec<PathBuf> {
        let path = local_path(&module.path);
        let (folder, name) =
            (path.parent().unwrap_or(&path), Path::new(path.file_name().unwrap_or_default()));
        let names = [link.unwrap_or(&name.with_added_extension("debug")).to_owned(), name.to_owned()];
        let beside = self.rooted(folder).into_iter().flat_map(|folder| [folder.join(".debug"), folder]);
        let in_roots = self.debug_roots().into_iter().flat_map(|root| [below(&root, folder), root]);
        let by_name = beside.chain(in_roots).flat_map(|folder| names.clone().map(|name| folder.join(name)));
        self.by_build_id(&module.build_id).into_iter().chain(by_name).collect()
    }

    /// The best source of what has been stripped from `binary`. The error says why there is none.
    pub fn debug_file(&self, module: &Module, binary: &ObjectFile) -> Result<Option<ObjectFile>, String> {
        let mut problem = match self.separate_debug_file(module, binary) {
            Ok(Some(found)) => return Ok(Some(found)),
            unfit => unfit.err(),
        };
        if let Some(found) = self.live.as_ref().and_then(|live| live.copied(module)?.debug_file) {
            return Ok(Some(found));
        }
        match self.download(&module.build_id) {
            Some(Ok(found)) => return Ok(Some(found)),
            Some(Err(why)) => {
                problem = Some(problem.map_or(why.clone(), |first| format!("{first}, and {why}")))
            }
            None => {}
        }
        match binary.mini_debug_info() {
            Some(Ok(symbols)) => Ok(Some(symbols)),
            Some(Err(error)) => Err(format!("its .gnu_debugdata cannot be read: {error}")),
            None => problem.map_or(Ok(None), Err),
        }
    }

    /// A debug file in one of the usual folders. The error tells of one that is missing or of no use.
    pub(super) fn separate_debug_file(
        &self,
        module: &Module,
        binary: &ObjectFile,
    ) -> Result<Option<ObjectFile>, String> {
        let link = binary
            .object()
            .gnu_debuglink()
            .ok()
            .flatten()
            .map(|(name, crc)| (os::path_from_bytes(name), crc));
        let places = self.debug_places(module, link.as_ref().map(|(name, _)| name.as_path()));
        let mut unfit = None;
        for found in open_each(places).filter(|found| found.path != binary.path) {
            let fits = match &link {
                Some((_, crc)) if module.build_id.is_empty() => crc32fast::hash(&found.bytes) == *crc,
                _ => found.is_build_of(module),
            };
            if !fits {
                unfit.get_or_insert(format!("the debug file {} is of another build", quoted(&found.path)));
            } else if found.object().has_debug_symbols() || found.object().symbols().next().is_some() {
                return Ok(Some(found));
            }
        }
        let missing = link.map(|(name, _)| format!("its debug file {} was not found", quoted(&name)));
        unfit.or(missing).map_or(Ok(None), Err)
    }

    /// Where a build of a Windows file may be, in the folders that the user has named.
    fn in_stores<'a>(&'a self, name: &'a Path, key: String) -> impl Iterator<Item = PathBuf> + 'a {
        let in_folder =
            move |folder: &PathBuf| [symbol_store::find(folder, name, &key), Some(in_any_case(folder, name))];
        self.debug_dirs.iter().chain(&self.symbol_path).flat_map(in_folder).flatten()
    }

    /// Where the PDB may be that the linker wrote to `linked`: there, beside the module's `file`, or in a symbol store.
    pub fn pdb_places(&self, module: &Module, file: &Path, linked: &Path) -> Vec<PathBuf> {
        let name = Path::new(linked.file_name().unwrap_or_default());
        let beside = file.parent().map(|folder| in_any_case(folder, name));
        let stored = symbol_store::pdb_key(module).into_iter().flat_map(|key| self.in_stores(name, key));
        beside.into_iter().chain(stored).chain(self.rooted(linked)).collect()
    }

    /// The file that `dwz` has moved shared debug information to.
    pub fn supplement(&self, debug: &ObjectFile) -> Option<ObjectFile> {
        let (name, build_id) = debug.object().gnu_debugaltlink().ok()??;
        let named = debug.path.parent()?.join(os::path_from_bytes(name));
        let places = self.rooted(&named).into_iter().chain(self.by_build_id(build_id));
        open_each(places).find(|found| found.build_id() == build_id).or_else(|| self.download(build_id)?.ok())
    }

    /// The files that may be the `.dwo` which the compiler wrote to `path`: there, beside the module, or in a
    /// debug folder.
    pub fn split_files(&self, module: &Module, path: &Path) -> impl Iterator<Item = ObjectFile> + use<> {
        let name = path.file_name().unwrap_or_default();
        let mut places = self.rooted(path);
        places.extend(self.rooted(&local_path(&module.path).with_file_name(name)));
        places.extend(self.debug_roots().iter().flat_map(|root| [root.join(name), below(root, path)]));
        places.dedup();
        open_each(places)
    }

    /// The `.dwp` files that are named after a module, or after the file that has the rest of its DWARF.
    pub fn dwarf_packages(&self, module: &Module, debug: &ObjectFile) -> impl Iterator<Item = ObjectFile> {
        let mut paths = vec![local_path(&module.path), debug.path.clone()];
        paths.dedup();
        paths.into_iter().flat_map(|path| self.split_files(module, &path.with_added_extension("dwp")))
    }
}

/// Windows shows a 32-bit process its `SysWOW64` folder under the name `System32`.
fn redirected_for_32_bits(path: &Path) -> Option<PathBuf> {
    let folder = path
        .parent()
        .filter(|it| it.file_name().is_some_and(|name| name.eq_ignore_ascii_case("system32")))?;
    Some(folder.with_file_name("SysWOW64").join(path.file_name()?))
}

fn below(root: &Path, path: &Path) -> PathBuf {
    let is_drive = |part: &Component| matches!(part.as_os_str().as_encoded_bytes(), [_, b':']);
    let is_root =
        |part: &Component| matches!(part, Component::Prefix(_) | Component::RootDir) || is_drive(part);
    root.join(path.components().skip_while(is_root).collect::<PathBuf>())
}

/// A path from any system, with this one's separators.
pub fn local_path(bytes: &[u8]) -> PathBuf {
    let separator = |&byte: &u8| if byte == b'\\' && bytes[0] != b'/' { MAIN_SEPARATOR as u8 } else { byte };
    os::path_from_bytes(&bytes.iter().map(separator).collect::<Vec<_>>())
}

/// Windows knows a module by the spelling that it was asked for.
pub fn in_any_case(folder: &Path, name: &Path) -> PathBuf {
    let exact = folder.join(name);
    let mut entries =
        (!exact.exists()).then(|| folder.read_dir().ok()).flatten().into_iter().flatten().flatten();
    entries.find(|entry| entry.file_name().eq_ignore_ascii_case(name)).map_or(exact, |entry| entry.path())
}
