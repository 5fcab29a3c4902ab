//! A probe: the instructions that it stands on, and what a hit on each means.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::signature::Signature;
use super::x86_64::{self, Exit, Registers};
use super::{Code, dwarf};
use crate::kernel::{Action, EventKind, Target};
use crate::text;
use crate::text::demangle::Spellings;
use crate::trace::Function;

#[derive(Clone)]
enum Role {
    Entry {
        loops: bool,
    },
    Instant,
    Catch,
    /// With the ranges of the function's code.
    Exit(Exit, Arc<[Range<u64>]>),
}

pub struct Probe {
    pub target: Arc<Target>,
    signature: Arc<Signature>,
    /// The entry is the first.
    roles: Vec<(u64, Role)>,
    /// For a function whose exits there are no breakpoints for.
    pub entry_alone: Option<Rc<Probe>>,
}

/// One of a probe's instructions, in a process.
pub struct Site {
    target: Arc<Target>,
    signature: Arc<Signature>,
    role: Role,
    bias: u64,
}

impl Site {
    /// Among the sites at one address.
    pub fn order(&self) -> u8 {
        match self.role {
            Role::Catch => 0,
            Role::Entry { .. } => 1,
            Role::Instant => 2,
            Role::Exit(..) => 3,
        }
    }

    /// `None` for a jump that is not taken, or that stays in the function.
    pub fn hit(&self, registers: &Registers) -> Option<EventKind> {
        let function = self.target.address.wrapping_add(self.bias);
        let action = match &self.role {
            Role::Entry { loops } => {
                Action::Enter { function, loops: *loops, arguments: self.signature.arguments(registers) }
            }
            Role::Instant => Action::Instant(self.signature.arguments(registers)),
            Role::Catch => Action::Catch,
            Role::Exit(Exit::Return, _) => {
                Action::Return { function, result: self.signature.result(registers) }
            }
            Role::Exit(jump, body) => {
                let is_inside =
                    |address: u64| body.iter().any(|part| part.contains(&address.wrapping_sub(self.bias)));
                jump.leaves(registers, is_inside).then_some(Action::TailCall { function })?
            }
        };
        Some(EventKind::Probe { target: self.target.clone(), sp: registers.sp(), action })
    }
}

impl Probe {
    fn new(
        code: Option<&Code>,
        address: u64,
        description: Function,
        signature: Signature,
        roles: Vec<(u64, Role)>,
    ) -> Probe {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let (id, module) = (NEXT_ID.fetch_add(1, Relaxed), code.map(Code::traced_module));
        let is_function = matches!(roles[0].1, Role::Entry { .. });
        let target = Arc::new(Target { id, module, address, is_function, description });
        Probe { target, signature: Arc::new(signature), roles, entry_alone: None }
    }

    /// For code that has no file.
    pub fn in_memory(address: u64) -> Probe {
        let description = Function { symbol: Some(format!("{address:#x}")), ..Function::default() };
        Probe::new(None, address, description, Signature::of_instant(), vec![(address, Role::Instant)])
    }

    /// Each once.
    pub fn addresses(&self) -> Vec<u64> {
        let mut addresses: Vec<_> = self.roles.iter().map(|&(address, _)| address).collect();
        addresses.dedup();
        addresses
    }

    pub fn sites(&self, bias: u64) -> impl Iterator<Item = (u64, Site)> {
        self.roles.iter().map(move |(address, role)| {
            let (target, signature) = (self.target.clone(), self.signature.clone());
            (address.wrapping_add(bias), Site { target, signature, role: role.clone(), bias })
        })
    }
}

impl Code {
    /// The error says why there can be no probe at `address`.
    pub fn probe(&mut self, address: u64) -> Result<Probe, String> {
        let start = self.boundary_before(address)?;
        x86_64::check_boundary(self, start, address)?;
        let is_start = self.part_at(address).filter(|part| part.range.start == address && !part.is_cold);
        let Some(part) = is_start.filter(|_| self.has_frame(address) != Some(true)).cloned() else {
            return Ok(self.instant(address, address, Signature::of_instant()));
        };
        let shape = x86_64::Shape::of(self, &part)?;
        let description = self.describe(address, true);
        let is_copy = description.symbol.as_ref().is_some_and(|symbol| symbol.contains('.'));
        let signature = dwarf::signature(self, address, is_copy).unwrap_or_else(Signature::unknown);
        let body: Arc<[_]> = shape.body.into();
        let exits = shape.exits.into_iter().map(|(address, exit)| (address, Role::Exit(exit, body.clone())));
        let roles = [(shape.entry, Role::Entry { loops: shape.loops })].into_iter().chain(exits).collect();
        let entry_alone = Some(Rc::new(self.instant(address, shape.entry, signature.clone())));
        Ok(Probe { entry_alone, ..Probe::new(Some(self), address, description, signature, roles) })
    }

    /// It is named after `address`, and stands on `site`.
    fn instant(&mut self, address: u64, site: u64, signature: Signature) -> Probe {
        let start = self.part_at(address).map(|part| part.range.start);
        let name = match start.and_then(|start| Some((self.describe(start, true).symbol?, address - start))) {
            Some((symbol, offset)) => format!("{}+{offset:#x}", Spellings::short_of(&symbol)),
            None => format!("{}+{address:#x}", text::file_name(&self.traced_module().display_path())),
        };
        let description = Function { symbol: Some(name), ..self.describe(address, false) };
        Probe::new(Some(self), address, description, signature, vec![(site, Role::Instant)])
    }

    /// For the function that every exception handler starts by calling.
    pub fn catch(&self, address: u64) -> Probe {
        let roles = vec![(x86_64::first_instruction(self, address), Role::Catch)];
        Probe::new(Some(self), address, Function::default(), Signature::unknown(), roles)
    }
}
