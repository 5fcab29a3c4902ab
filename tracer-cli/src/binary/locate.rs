//! Finds a module's files, and only those of the build that was traced.

use std::fs::File;
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};
use std::time::UNIX_EPOCH;

use memmap2::Mmap;
use object::{Object, ObjectSegment};

use super::pe::Image;
use crate::os;
use crate::text::{hex, quoted};
use crate::trace::Module;

/// Where to look besides the paths in the trace.
#[derive(Clone, Default)]
pub struct Search {
    pub sysroot: Option<PathBuf>,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct Found {
    pub path: PathBuf,
    pub bytes: Mmap,
}

impl Found {
    fn open(path: &Path) -> Option<Found> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        // SAFETY: linkers replace a binary and do not rewrite it. If something does, we read wrong bytes as
        // a debugger would, through parsers that check them.
        let bytes = unsafe { Mmap::map(&file) }.ok()?;
        object::File::parse(&*bytes).ok()?;
        Some(Found { path: path.to_owned(), bytes })
    }

    pub fn object(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).expect("it was parsed when it was opened")
    }

    fn build_id(&self) -> Vec<u8> {
        let of_elf = || self.object().build_id().ok().flatten().unwrap_or_default().to_vec();
        Image::parse(&self.bytes).map_or_else(of_elf, |image| image.build_id())
    }

    fn modified_ns(&self) -> Option<u128> {
        Some(self.path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos())
    }

    fn is_build_of(&self, module: &Module) -> bool {
        // Archives and some file systems keep only whole seconds.
        let unchanged = || {
            let same_time = self.modified_ns().is_some_and(|ns| {
                [1, 1_000_000_000].iter().any(|unit| ns == u128::from(module.modified_ns / unit * unit))
            });
            self.bytes.len() as u64 == module.size && same_time
        };
        self.build_id() == module.build_id && (!module.build_id.is_empty() || unchanged())
    }
}

/// A file as the shim would log it.
pub fn module_at(path: &Path) -> anyhow::Result<Module> {
    let (path, status) = (path.canonicalize()?, File::open(path)?.metadata()?);
    let found = Found::open(&path).ok_or_else(|| anyhow::anyhow!("it is not a program or a library"))?;
    let module = Module {
        path: path.into_os_string().into_encoded_bytes(),
        build_id: found.build_id(),
        ..Module::default()
    };
    let modified_ns = status.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    Ok(if module.build_id.is_empty() { Module { size: status.len(), modified_ns, ..module } } else { module })
}

impl Search {
    pub fn is_default(&self) -> bool {
        self.sysroot.is_none() && self.debug_dirs.is_empty()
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
    pub fn binary(&self, module: &Module) -> Result<Found, String> {
        let path = local_path(&module.path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let copies = self.debug_dirs.iter().flat_map(|dir| [in_any_case(dir, name), below(dir, &path)]);
        let mut places: Vec<_> = self.rooted(&path).into_iter().chain(copies).collect();
        let said = places.iter().map(|place| quoted(place)).collect::<Vec<_>>().join(", ");
        places.extend(self.debug_places(module, None));
        let mut other_build = None;
        for found in places.iter().filter_map(|place| Found::open(place)) {
            if found.is_build_of(module) {
                return Ok(found);
            }
            other_build.get_or_insert(found.path);
        }
        let evidence = if module.build_id.is_empty() { "size or time" } else { "build id" };
        let cure = "give the folder of the traced build with --debug-dir or --sysroot";
        Err(match other_build {
            Some(other) => format!(
                "{} is another build than the traced one: its {evidence} does not match; {cure}",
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
        let fitting = |found: Found| {
            let object = found.object();
            let start = object.segments().map(|it| it.address()).min()?;
            let end = object.segments().map(|it| it.address().saturating_add(it.size())).max()?;
            let modified = u64::try_from(found.modified_ns()?).ok()?;
            let fits = end - start == memory_bytes && (modified <= loaded_unix_ns || found.path != path);
            fits.then(|| (found.build_id(), found.bytes.len() as u64, modified))
        };
        let mut places = self.rooted(path).into_iter().chain(copies);
        if let Some(identity) = places.find_map(|place| fitting(Found::open(&place)?)) {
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

    /// A separate file with what has been stripped from `binary`. The error tells of one that is of no use.
    pub fn debug_file(&self, module: &Module, binary: &Found) -> Result<Option<Found>, String> {
        let link = binary
            .object()
            .gnu_debuglink()
            .ok()
            .flatten()
            .map(|(name, crc)| (os::path_from_bytes(name), crc));
        let places = self.debug_places(module, link.as_ref().map(|(name, _)| name.as_path()));
        let mut unfit = None;
        for found in
            places.iter().filter(|place| **place != binary.path).filter_map(|place| Found::open(place))
        {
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

    /// Where the PDB may be that the linker wrote to `linked`: there, beside the module, or in a symbol store.
    pub fn pdb_places(&self, module: &Module, binary: &Found, linked: &[u8]) -> Vec<PathBuf> {
        let linked = local_path(linked);
        let name = Path::new(linked.file_name().unwrap_or_default());
        let stored = module.build_id.split_first_chunk::<16>().and_then(|(guid, age)| {
            let guid = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|index| guid[index]);
            let key = format!("{}{:X}", hex(&guid).to_uppercase(), u32::from_le_bytes(*age.first_chunk()?));
            Some(name.join(key).join(name))
        });
        let folders = binary.path.parent().into_iter().chain(self.debug_dirs.iter().map(PathBuf::as_path));
        let in_folders = folders
            .flat_map(|folder| [Some(in_any_case(folder, name)), stored.as_ref().map(|it| folder.join(it))]);
        in_folders.flatten().chain(self.rooted(&linked)).collect()
    }

    /// The file that `dwz` has moved shared debug information to.
    pub fn supplement(&self, debug: &Found) -> Option<PathBuf> {
        let (name, build_id) = debug.object().gnu_debugaltlink().ok()??;
        let named = debug.path.parent()?.join(os::path_from_bytes(name));
        let places = self.rooted(&named).into_iter().chain(self.by_build_id(build_id));
        places
            .filter_map(|place| Found::open(&place))
            .find(|found| found.build_id() == build_id)
            .map(|found| found.path)
    }
}

fn below(root: &Path, path: &Path) -> PathBuf {
    let is_drive = |part: &Component| matches!(part.as_os_str().as_encoded_bytes(), [_, b':']);
    let is_root =
        |part: &Component| matches!(part, Component::Prefix(_) | Component::RootDir) || is_drive(part);
    root.join(path.components().skip_while(is_root).collect::<PathBuf>())
}

/// A path from any system, with this one's separators.
fn local_path(bytes: &[u8]) -> PathBuf {
    let separator = |&byte: &u8| if byte == b'\\' && bytes[0] != b'/' { MAIN_SEPARATOR as u8 } else { byte };
    os::path_from_bytes(&bytes.iter().map(separator).collect::<Vec<_>>())
}

/// Windows knows a module by the spelling that it was asked for.
fn in_any_case(folder: &Path, name: &Path) -> PathBuf {
    let exact = folder.join(name);
    let mut entries =
        (!exact.exists()).then(|| folder.read_dir().ok()).flatten().into_iter().flatten().flatten();
    entries.find(|entry| entry.file_name().eq_ignore_ascii_case(name)).map_or(exact, |entry| entry.path())
}
