//! What a binary will show when it is traced.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use object::{Object, ObjectKind};
use rustc_hash::FxHashSet;

use crate::binary::sites::{self, Hook, Owner, Site};
use crate::binary::{Binary, Image};
use crate::trace::{Function, FunctionId, Module, Place, Trace};

/// What the toolchain adds to every binary. Nobody means these by "my functions".
pub const START_UP_CODE: [&str; 13] = [
    "__gmon_start__",
    "__libc_start_main",
    "__libc_start_call_main",
    "__libc_csu_init",
    "__libc_csu_fini",
    "_start",
    "_init",
    "_fini",
    "_dl_relocate_static_pie",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Hooks {
    Yes,
    No,
    Unknown,
}

impl Hooks {
    pub fn known(self) -> Option<bool> {
        (self != Hooks::Unknown).then_some(self == Hooks::Yes)
    }
}

pub struct Listed {
    pub id: FunctionId,
    pub address: u64,
    pub hooks: Hooks,
}

pub struct Inspection {
    /// One module and its functions, as a trace would have them.
    pub trace: Trace,
    pub functions: Vec<Listed>,
    /// How many hook calls there are, and how many can be switched off. `None` if its code cannot be read.
    pub sites: Option<(u64, u64)>,
    pub warnings: Vec<String>,
}

/// The functions that some entry hook reports. Where that is not proved, it is the one that the call is in.
fn reported(image: &Image, sites: &[Site]) -> BTreeSet<u64> {
    let entries = sites.iter().filter(|site| site.hook == Hook::Enter);
    let functions = entries.filter_map(|site| match site.owner {
        Some(Owner::Address(address)) => Some(address),
        Some(Owner::Slot(slot)) => image.own_function(slot),
        None => Some(image.part_at(site.address)?.range.start),
    });
    functions.collect()
}

impl Inspection {
    /// `unnamed` has the addresses of functions that its symbols may lack.
    pub fn of(
        module: Module,
        binary: &Binary,
        unnamed: impl Iterator<Item = u64>,
        can_be_patched: bool,
    ) -> Result<Inspection> {
        let (image, file) = (&binary.image, binary.image.file.object());
        ensure!(
            matches!(file.kind(), ObjectKind::Executable | ObjectKind::Dynamic),
            "it is not linked; inspect the program or shared library that it goes into"
        );
        let sites = sites::find(image);
        let hooked = sites.as_ref().map(|sites| reported(image, sites)).unwrap_or_default();

        let mut trace = Trace::new();
        trace.modules.push(module);
        let addresses: BTreeSet<_> =
            binary.function_addresses().chain(hooked.iter().copied()).chain(unnamed).collect();
        let described: Vec<_> =
            addresses.into_iter().map(|address| (address, binary.describe(address, true))).collect();
        let hooked_names: FxHashSet<_> = described
            .iter()
            .filter(|it| hooked.contains(&it.0))
            .filter_map(|it| it.1.symbol.clone())
            .collect();
        let mut functions = Vec::new();
        for (address, function) in described {
            // `f.cold` is a piece of `f`, and a clone such as `f.isra.0` calls the hooks as `f`.
            let name = function.symbol.as_deref().unwrap_or_default();
            let is_piece = name.contains(".cold")
                || name.split_once('.').is_some_and(|(base, _)| hooked_names.contains(base));
            let hooks = match () {
                () if is_piece => continue,
                () if hooked.contains(&address) => Hooks::Yes,
                () if START_UP_CODE.contains(&name) => continue,
                () if sites.is_err() => Hooks::Unknown,
                () => Hooks::No,
            };
            functions.push(Listed { id: trace.functions.len() as FunctionId, address, hooks });
            trace
                .functions
                .push(Function { place: Place::Module { module: 0, offset: address }, ..function });
        }

        let counts = |sites: &Vec<Site>| {
            let patchable = sites.iter().filter(|site| site.owner.is_some() && site.patch.is_some());
            (sites.len() as u64, patchable.count() as u64)
        };
        let mut inspection =
            Inspection { trace, functions, sites: sites.as_ref().ok().map(counts), warnings: Vec::new() };
        let [(named, all), (placed, _)] = inspection.resolved();
        let defines_hooks = image.defines(tracer_rt::settings::ENTRY_HOOK);
        let trouble = match inspection.sites {
            _ if image.file.is_static() && !image.file.has_shim() => Some(format!("it {}", image.file.advice_for_static())),
            Some((0, _)) if defines_hooks => Some("it defines the hooks itself, so its calls do not reach the shim's; link it without that definition".into()),
            Some((0, _)) if !can_be_patched => Some("it has no hooks and cannot be patched; C and C++ get hooks from `tracer-cli cc` or -finstrument-functions".into()),
            Some((0, _)) if image.is_from_rustc() => Some("it has no hooks, so record it with --patch".into()),
            Some((0, _)) => Some("it has no hooks, so record it with --patch, or build it with `tracer-cli cc` or -finstrument-functions".into()),
            _ => sites.err().map(|why| format!("{why}; any hooks that it has can be traced and throttled, but not listed or switched off")),
        };
        let nameless = binary
            .problem(named < all || all == 0)
            .or_else(|| hooked.iter().find_map(|&address| binary.folding_problem(address)))
            .map(|problem| format!("names or lines will be missing: {problem}"));
        let lineless = (placed == 0 && nameless.is_none()).then(|| {
            "it has no debug information, so files and lines will be missing; compile it with -g".into()
        });
        inspection.warnings = [trouble, nameless, lineless].into_iter().flatten().collect();
        Ok(inspection)
    }

    pub fn hooked(&self) -> impl Iterator<Item = &Listed> {
        self.functions.iter().filter(|listed| listed.hooks == Hooks::Yes)
    }

    /// How many functions have a name, and how many a line, and of how many: those with hooks if any have.
    pub fn resolved(&self) -> [(u64, u64); 2] {
        let any_hooked = self.hooked().next().is_some();
        let counted = || {
            self.functions
                .iter()
                .filter(|it| !any_hooked || it.hooks == Hooks::Yes)
                .map(|it| &self.trace.functions[it.id as usize])
        };
        let has: [fn(&&Function) -> bool; 2] = [|it| it.symbol.is_some(), |it| it.line.is_some()];
        has.map(|has| (counted().filter(has).count() as u64, counted().count() as u64))
    }
}
