//! A probe: the instructions that it stands on, and what a hit on each means.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use object::{Object, ObjectSection};

use super::{Code, Registers};
use crate::binary::x86_64::decode;
use crate::binary::x86_64::exits::{self, Exit, Outline};
use crate::kernel::{Action, EventKind, Target};
use crate::text::demangle::{OR, Spellings};
use crate::text::{self, printable, quoted};
use crate::trace::Function;
use crate::values::{self, Described, Moment, Signature};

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
    pub fn hit(&self, mut registers: &Registers) -> Option<EventKind> {
        let function = self.target.address.wrapping_add(self.bias);
        let (signature, no_names) = (&self.signature, &mut |_| None);
        let mut arguments = || signature.arguments(&signature.run(Moment::Entry, &mut registers), no_names);
        let action = match &self.role {
            Role::Entry { loops } => Action::Enter { function, loops: *loops, arguments: arguments() },
            Role::Instant => Action::Instant(arguments()),
            Role::Catch => Action::Catch,
            Role::Exit(Exit::Return, _) => {
                let notes = signature.return_notes(&signature.run(Moment::Return, &mut registers), no_names);
                Action::Return { function, notes: notes.into() }
            }
            Role::Exit(jump, body) => {
                let is_inside =
                    |address: u64| body.iter().any(|part| part.contains(&address.wrapping_sub(self.bias)));
                registers.leaves_by(*jump, is_inside).then_some(Action::TailCall { function })?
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
        let (id, module) = (NEXT_ID.fetch_add(1, Relaxed), code.map(|code| code.module.clone()));
        let is_function = matches!(roles[0].1, Role::Entry { .. });
        let target = Arc::new(Target { id, module, address, is_function, description });
        Probe { target, signature: Arc::new(signature), roles, entry_alone: None }
    }

    /// For code that has no file.
    pub fn in_memory(address: u64, signature: Signature) -> Probe {
        let description = Function { symbol: Some(format!("{address:#x}").into()), ..Function::default() };
        Probe::new(None, address, description, signature, vec![(address, Role::Instant)])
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

/// The error is for a capture that the kernel's probes cannot give.
pub fn in_registers(
    described: Described,
    requests: &[values::Probe],
    wanted: &[usize],
) -> Result<Signature, String> {
    for (index, capture) in
        wanted.iter().filter_map(|&index| Some((index, requests[index].capture.as_ref()?)))
    {
        let expression = text::shell_word(&capture.text);
        if let Some((_, why)) = described.failures.iter().find(|(failed, _)| *failed == index) {
            return Err(format!("{expression} cannot be captured: {why}"));
        }
        if !described.signature.is_in_registers(&capture.name) {
            return Err(format!(
                "{expression} takes a patch, as uprobes and breakpoints only see the integer registers"
            ));
        }
    }
    Ok(described.signature)
}

impl Code {
    /// `wanted` has the indices of the `requests` that are for it. The error says why there can be no probe at `address`.
    pub fn probe(&self, address: u64, requests: &[values::Probe], wanted: &[usize]) -> Result<Probe, String> {
        self.check_boundary(address)?;
        let image = self.image();
        let Some(main) = image.function_at(address).filter(|_| !exits::has_frame(image, address)) else {
            let signature = in_registers(values::describe_instant(requests, wanted), requests, wanted)?;
            return Ok(self.instant(address, address, signature));
        };
        let outline = Outline::of(image, main)?;
        let description = self.binary.describe(address, true);
        let described =
            values::describe(&self.binary, requests, &[(address, wanted.into())].into()).remove(&address);
        let signature = in_registers(described.ok_or("it cannot be described")?, requests, wanted)?;
        let body: Arc<[_]> = outline.body.into();
        let exits =
            outline.exits.into_iter().map(|(address, exit)| (address, Role::Exit(exit, body.clone())));
        let roles =
            [(outline.entry, Role::Entry { loops: outline.loops })].into_iter().chain(exits).collect();
        let entry_alone = Some(Rc::new(self.instant(address, outline.entry, signature.clone())));
        Ok(Probe { entry_alone, ..Probe::new(Some(self), address, description, signature, roles) })
    }

    pub fn missing_debug_file(&self) -> Option<String> {
        values::missing_debug_file(&self.binary, &self.module)
    }

    /// A uprobe in mid-instruction changes what the program does, and a breakpoint there is never hit.
    fn check_boundary(&self, address: u64) -> Result<(), String> {
        let is_code = self.image().segment(address).is_some_and(|segment| segment.is_code);
        let Some(start) = self.image().boundary_before(address).filter(|_| is_code) else {
            return Err(self.why_not_code(address));
        };
        match decode(self.image(), &(start..u64::MAX)).find(|it| it.is_invalid() || it.next_ip() > address) {
            Some(found) if !found.is_invalid() && found.ip() == address => Ok(()),
            Some(found) if !found.is_invalid() => Err(format!(
                "that address is in the middle of an instruction; the nearest start at {:#x} and {:#x} in the file",
                found.ip(),
                found.next_ip()
            )),
            _ => Err("there is data or an unknown instruction at or before that address, so it may not be an instruction's start".into()),
        }
    }

    fn why_not_code(&self, address: u64) -> String {
        let (object, name) = (self.image().file.object(), quoted(&self.name));
        let holds =
            |it: &object::Section| it.address() != 0 && address.wrapping_sub(it.address()) < it.size();
        match (self.image().segment(address), object.sections().find(holds)) {
            (None, _) => format!("that address is outside code: {name} has nothing there"),
            (_, Some(section)) => {
                let section = text::decode(section.name_bytes().unwrap_or_default());
                format!("that address is outside code, in section {} of {name}", printable(&section))
            }
            (Some(segment), None) if segment.is_code && object.sections().next().is_none() => {
                format!("{name} has no section headers, so there is no telling where its instructions start")
            }
            _ => format!("that address is outside code, between the sections of {name}"),
        }
    }

    /// It is named after `address`, and stands on `site`.
    fn instant(&self, address: u64, site: u64, signature: Signature) -> Probe {
        let start = self.image().part_at(address).map(|part| part.range.start);
        let name = match start
            .and_then(|start| Some((self.binary.describe(start, true).symbol?, address - start)))
        {
            Some((symbol, offset)) => {
                format!("{}+{offset:#x}", Spellings::either(symbol.split(OR).map(Spellings::of)).short)
            }
            None => format!("{}+{address:#x}", self.module.file_name()),
        };
        let description = Function { symbol: Some(name.into()), ..self.binary.describe(address, false) };
        Probe::new(Some(self), address, description, signature, vec![(site, Role::Instant)])
    }

    /// For the function that every exception handler starts by calling.
    pub fn catch(&self, address: u64) -> Probe {
        let roles = vec![(exits::first_instruction(self.image(), address), Role::Catch)];
        Probe::new(
            Some(self),
            address,
            Function::default(),
            values::describe_instant(&[], &[]).signature,
            roles,
        )
    }
}
