//! Ids for what probes stand on, and for the kernel's functions.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Functions, Registry};
use crate::kernel::{FunctionIds, Target};
use crate::trace::{Function, FunctionId, Module, Place};

#[derive(Default)]
pub struct ProbeIds {
    kernel: FxHashMap<Arc<str>, FunctionId>,
    targets: FxHashMap<u32, FunctionId>,
    /// The modules that have probes.
    modules: Vec<u32>,
}

/// The loader and the kernel can have different paths for one file.
fn is_same_build(first: &Module, second: &Module) -> bool {
    !first.build_id.is_empty() && first.build_id == second.build_id
}

impl FunctionIds for Registry<'_> {
    fn kernel_function(&self, name: &Arc<str>) -> FunctionId {
        self.with(|functions| functions.kernel_function(name))
    }

    fn probe_target(&self, target: &Target) -> FunctionId {
        self.with(|functions| functions.probe_target(target))
    }
}

impl Functions<'_> {
    /// Muting takes slots out of rings, and these events are in none.
    fn never_throttle(&mut self, function: FunctionId) {
        if let Some(verdicts) = &mut self.verdicts {
            verdicts.never_throttle(function);
        }
    }

    pub(super) fn probed_build(&self, module: &Module) -> Option<u32> {
        self.probes.modules.iter().copied().find(|&id| is_same_build(&self.modules[id as usize], module))
    }

    /// The trace gets no address of the kernel's, as those are a secret of the machine.
    fn kernel_function(&mut self, name: &Arc<str>) -> FunctionId {
        if let Some(&id) = self.probes.kernel.get(name) {
            return id;
        }
        let module = self.module_id(&Module { path: b"kernel".into(), ..Module::default() });
        let (symbol, place) = (Some(format!("{name} [kernel]")), Place::Module { module, offset: 0 });
        let id = self.add(Function { symbol, place, ..Function::default() });
        self.probes.kernel.insert(name.clone(), id);
        self.never_throttle(id);
        id
    }

    /// A function has one id, whether its probe or its hooks report it.
    fn probe_target(&mut self, target: &Target) -> FunctionId {
        if let Some(&id) = self.probes.targets.get(&target.id) {
            return id;
        }
        let place = target.module.as_ref().map_or(Place::Address(target.address), |module| {
            let known = self.modules.iter().position(|known| is_same_build(known, module));
            let module = known.map_or_else(|| self.module_id(module), |id| id as u32);
            self.probes.modules.push(module);
            Place::Module { module, offset: target.address }
        });
        let known = self.ids.get(&place).filter(|_| target.is_function).map(|&(id, _)| id);
        let id = known.unwrap_or_else(|| self.add(Function { place, ..target.description.clone() }));
        if target.is_function {
            self.ids.entry(place).or_insert((id, None));
        }
        self.probes.targets.insert(target.id, id);
        self.never_throttle(id);
        id
    }
}
