//! What the mappings of sampled processes hold, and which function an address in them belongs to.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_rt::settings::HOOK_PREFIX;
use tracer_rt::{injection, plan};

use super::processes::{CodeMapping, FileKey};
use crate::binary::image::Area;
use crate::binary::unwinder::Unwinder;
use crate::binary::{Image, ObjectFile, Search};
use crate::kernel::{CodeFile, SampledCode};
use crate::os::process::{Mapping, VDSO};
use crate::os::{Memory, is_glibc};
use crate::text;
use crate::trace::Module;

/// What a piece of code is to a profile.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Program,
    /// Its outermost frames only start a thread.
    CLibrary,
    /// The PLT, whose time counts as its caller's.
    LinkerStub,
    /// A hook or a stub of ours. All that it calls is overhead too.
    Hook,
    /// Other code of the shim's, which may call on to the function that it wraps.
    Wrapper,
}

pub enum Contents {
    Binary(Box<SampledBinary>),
    /// The stubs of a plan, or a shim that `attach` has put there.
    Stubs,
    Generated,
    /// With the name that its code goes by.
    Unreadable(Arc<str>),
}

pub struct SampledBinary {
    file: Arc<CodeFile>,
    pub unwinder: Unwinder,
    /// That of its functions, unless they have another.
    role: Role,
    /// The function of each address that has been met.
    functions: FxHashMap<u64, (Option<u64>, Role)>,
}

impl SampledBinary {
    pub fn code_at(&mut self, address: u64) -> (SampledCode, Role) {
        let image = &self.file.image;
        let (function, role) = *self.functions.entry(address).or_insert_with(|| {
            let function = image.function_holding(address);
            (function, role_of(image, address, function).unwrap_or(self.role))
        });
        let is_named = function.is_some_and(|function| !image.symbols_at(function).is_empty());
        // No debug file will name these later.
        if self.file.module.path == VDSO.as_bytes() && !is_named {
            return (SampledCode::Unnamed(VDSO.into()), role);
        }
        let (file, function) = (self.file.clone(), function.unwrap_or(address));
        (SampledCode::InFile { file, function, address }, role)
    }
}

fn role_of(image: &Image, address: u64, function: Option<u64>) -> Option<Role> {
    if image.area(address) == Some(Area::Stubs) {
        // An entry of the PLT is 16 bytes long, or 8 if it binds at once.
        let slot = [address & !7, address & !15].into_iter().find_map(|entry| image.slot_of_stub(entry));
        let is_hook = slot.and_then(|slot| image.import(slot)).is_some_and(|it| it.starts_with(HOOK_PREFIX));
        return Some(if is_hook { Role::Hook } else { Role::LinkerStub });
    }
    let name = &image.symbols_at(function?).first()?.name;
    // A static program has the hooks and the C library within it.
    if name.starts_with(HOOK_PREFIX) {
        return Some(Role::Hook);
    }
    (name.starts_with("__libc_start_") || &**name == "start_thread").then_some(Role::CLibrary)
}

pub struct Files {
    search: Search,
    opened: FxHashMap<Arc<FileKey>, Contents>,
    /// By process and address.
    anonymous: FxHashMap<(u32, u64), Contents>,
}

impl Files {
    pub fn new(search: Search) -> Files {
        Files { search, opened: FxHashMap::default(), anonymous: FxHashMap::default() }
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |contents: &Contents| match contents {
            Contents::Unreadable(name) => Some(format!(
                "samples in {name} have no function or caller, as its file was gone or could not be read"
            )),
            _ => None,
        };
        self.opened.values().filter_map(warning).collect()
    }

    pub fn contents(&mut self, pid: u32, mapping: &CodeMapping) -> &mut Contents {
        let Some(key) = &mapping.file else {
            let start = mapping.addresses.start;
            return self.anonymous.entry((pid, start)).or_insert_with(|| {
                let is_ours = Memory::open_to_read(pid).is_ok_and(|memory| is_tracers(&memory.file, start));
                if is_ours { Contents::Stubs } else { Contents::Generated }
            });
        };
        let id = self.opened.len() as u32;
        self.opened.entry(key.clone()).or_insert_with(|| read_contents(id, pid, mapping, key, &self.search))
    }
}

fn read_contents(id: u32, pid: u32, code: &CodeMapping, key: &FileKey, search: &Search) -> Contents {
    let mapping = Mapping {
        addresses: code.addresses.clone(),
        is_code: true,
        is_shared: false,
        offset: code.offset,
        file: None,
        path: key.path.clone(),
    };
    let path = mapping.first_path();
    let binary = |object: ObjectFile| {
        let module = object.module();
        let image = Arc::new(Image::new(object, &module, search));
        let (role, unwinder) = (role_of_file(&module, &image), Unwinder::new(image.clone()));
        let file = Arc::new(CodeFile { id, module, image });
        Contents::Binary(SampledBinary { file, unwinder, role, functions: FxHashMap::default() }.into())
    };
    if path == Path::new(VDSO) {
        return ObjectFile::vdso().map_or(Contents::Unreadable(VDSO.into()), binary);
    }
    for candidate in mapping.paths_to_inode(pid, key.inode) {
        let Ok(file) = File::open(&candidate) else { continue };
        match ObjectFile::map(&file, &path) {
            Ok(object) if key.build_id.is_empty() || key.build_id == object.build_id() => {
                return binary(object);
            }
            Ok(_) => {}
            Err(_) if is_tracers(&file, code.offset) => return Contents::Stubs,
            Err(_) => return Contents::Generated,
        }
    }
    // Some engines map their code twice, through a file that has no name.
    if key.build_id.is_empty()
        && ["/memfd:", "/dev/zero"].iter().any(|it| path.to_string_lossy().starts_with(it))
    {
        return Contents::Generated;
    }
    Contents::Unreadable(format!("[{}]", text::file_name(&path.to_string_lossy())).into())
}

fn role_of_file(module: &Module, image: &Image) -> Role {
    let name = module.file_name();
    if name.starts_with("libtracer") && image.file.has_shim() {
        Role::Wrapper
    } else if is_glibc(&name) || name.starts_with("ld-musl") {
        Role::CLibrary
    } else {
        Role::Program
    }
}

fn is_tracers(file: &File, offset: u64) -> bool {
    let has = |expected: [u8; 8], at: usize| {
        let mut magic = [0; 8];
        file.read_exact_at(&mut magic, offset + at as u64).is_ok() && magic == expected
    };
    has(plan::MAGIC, offset_of!(plan::Header, magic))
        || has(injection::MAGIC, offset_of!(injection::Banner, magic))
}
