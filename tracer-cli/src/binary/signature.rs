//! Which registers hold a function's arguments and result, and what their bits mean.

use iced_x86::Register::{self, R8, R9, RAX, RCX, RDI, RDX, RSI};

use crate::trace::{Argument, Value};

/// Where the System V convention for x86-64 passes integers.
pub const ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];
pub const RESULT: Register = RAX;

#[derive(Clone, Debug)]
pub enum Kind {
    Raw,
    Pointer,
    Bool,
    Character {
        signed: bool,
    },
    /// An enumeration has names for some of its values.
    Integer {
        bytes: u64,
        signed: bool,
        names: Vec<(u64, String)>,
    },
}

/// `None` for what is not in an integer register.
pub type Source = Option<(Register, Kind)>;

#[derive(Clone)]
pub struct Signature {
    pub parameters: Vec<(String, Source)>,
    pub result: Source,
}

impl Kind {
    /// The bits of a register above a narrow value are undefined.
    fn value(&self, bits: u64) -> Value {
        match self {
            Kind::Raw => Value::Raw(bits),
            Kind::Pointer => Value::Pointer(bits),
            Kind::Bool => Value::Bool(bits as u8 != 0),
            Kind::Character { .. } if matches!(bits as u8, b' '..=b'~') => {
                Value::Named(format!("{:?}", bits as u8 as char))
            }
            &Kind::Character { signed } => Kind::Integer { bytes: 1, signed, names: Vec::new() }.value(bits),
            Kind::Integer { bytes, signed, names } => {
                let unused = 64 - 8 * bytes.clamp(&1, &8);
                match names.iter().find(|(value, _)| value << unused == bits << unused) {
                    Some((_, name)) => Value::Named(name.clone()),
                    None if *signed => Value::Signed((bits << unused) as i64 >> unused),
                    None => Value::Unsigned(bits << unused >> unused),
                }
            }
        }
    }
}

impl Signature {
    fn of_registers(registers: impl Iterator<Item = Register>) -> Signature {
        let parameters =
            registers.map(|register| (format!("{register:?}").to_lowercase(), Some((register, Kind::Raw))));
        Signature { parameters: parameters.collect(), result: Some((RESULT, Kind::Raw)) }
    }

    pub fn unknown() -> Signature {
        Signature::of_registers(ARGUMENTS.into_iter())
    }

    /// The instruction may be just after a call, as well as just before one.
    pub fn of_instant() -> Signature {
        Signature::of_registers(ARGUMENTS.into_iter().chain([RESULT]))
    }

    pub fn arguments(&self, registers: &dyn Fn(Register) -> u64) -> Vec<Argument> {
        let argument = |(name, source): &(String, Source)| Argument {
            name: name.clone(),
            value: read(source, registers).unwrap_or(Value::Unread),
        };
        self.parameters.iter().map(argument).collect()
    }

    pub fn result(&self, registers: &dyn Fn(Register) -> u64) -> Option<Value> {
        read(&self.result, registers)
    }
}

fn read(source: &Source, registers: &dyn Fn(Register) -> u64) -> Option<Value> {
    source.as_ref().map(|(register, kind)| kind.value(registers(*register)))
}
