//! What a trace's metadata says, in one form for CTF 1.8 and CTF 2.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::fields::Field;

/// LTTng's types nest four deep.
pub const MAX_NESTING: usize = 64;
/// The largest alignment that is accepted, in bits. LTTng aligns to 64 at most.
pub const MAX_ALIGNMENT: u64 = 4096;

#[derive(Default)]
pub struct Schema {
    pub uuid: Option<String>,
    /// The byte order of integers that do not state their own.
    pub big_endian: bool,
    /// The trace's `env` block, with numbers as decimal text.
    pub environment: BTreeMap<String, String>,
    pub clock: Clock,
    pub packet_header: Option<Rc<Type>>,
    pub streams: BTreeMap<u64, StreamClass>,
    pub events: Vec<EventClass>,
}

#[derive(Clone, Copy)]
pub struct Clock {
    frequency: u64,
    /// The date at which the clock read 0, in nanoseconds since 1970.
    pub offset_ns: i64,
}

const SECOND: u64 = 1_000_000_000;

impl Default for Clock {
    fn default() -> Clock {
        Clock { frequency: SECOND, offset_ns: 0 }
    }
}

impl Clock {
    pub fn new(frequency: Option<u64>, offset_seconds: i128, offset_ticks: i128) -> Result<Clock> {
        let frequency = frequency.unwrap_or(SECOND);
        ensure!(frequency > 0, "a clock has no frequency");
        let [seconds, ticks] = [offset_seconds, offset_ticks].map(|it| it.saturating_mul(SECOND.into()));
        Ok(Clock { frequency, offset_ns: seconds.saturating_add(ticks / i128::from(frequency)).try_into()? })
    }

    /// Nanoseconds since 1970, within the range that a trace's times have.
    #[inline(always)]
    pub fn date(self, ticks: u64) -> u64 {
        let ns = match self.frequency {
            SECOND => ticks,
            frequency => (u128::from(ticks) * u128::from(SECOND) / u128::from(frequency)) as u64,
        };
        ns.saturating_add_signed(self.offset_ns).min(1 << 62)
    }
}

#[derive(Default)]
pub struct StreamClass {
    pub packet_context: Option<Rc<Type>>,
    pub event_header: Option<Rc<Type>>,
    pub event_context: Option<Rc<Type>>,
}

pub struct EventClass {
    pub stream: u64,
    pub id: u64,
    pub name: String,
    pub context: Option<Rc<Type>>,
    pub payload: Option<Rc<Type>>,
}

/// The parts of a packet and of an event, in the order in which they come.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd)]
pub enum Scope {
    PacketHeader,
    PacketContext,
    EventHeader,
    CommonContext,
    EventContext,
    Payload,
}

impl Scope {
    pub const ALL: [Scope; 6] = {
        use Scope::*;
        [PacketHeader, PacketContext, EventHeader, CommonContext, EventContext, Payload]
    };
}

/// Names an earlier integer. Without a scope, it is looked for from the innermost structure outwards.
#[derive(Clone)]
pub struct Reference {
    pub scope: Option<Scope>,
    /// The names of the enclosing structures and of the field, joined by dots.
    pub path: String,
}

pub struct Type {
    pub shape: Shape,
    /// The alignment is in bits.
    pub alignment: u64,
    depth: usize,
}

pub type Values = RangeInclusive<i128>;
pub type Label = (String, Values);

pub enum Shape {
    /// This also stands for fields of a fixed size that are only skipped, such as floats.
    Integer(Integer),
    /// An integer in LEB128.
    VariableInteger {
        signed: bool,
    },
    /// A string that ends with a zero byte.
    Text,
    Structure(Vec<(String, Rc<Type>)>),
    Array(Rc<Type>, Length),
    /// In CTF 1.8 a declaration may leave the selector to the field that uses it.
    Variant(Option<Reference>, Rc<[Choice]>),
}

#[derive(Default)]
pub struct Integer {
    pub bits: u64,
    pub signed: bool,
    pub big_endian: Option<bool>,
    /// CTF 2 states what a field of a header is for; CTF 1.8 goes by its name.
    pub role: Option<Field>,
    /// The labels, if it is an enumeration.
    pub labels: Vec<Label>,
}

pub enum Length {
    Fixed(u64),
    Given(Reference),
}

pub struct Choice {
    pub name: String,
    /// `None` for the values that the selector labels with that name.
    pub when: Option<Vec<Values>>,
    pub content: Rc<Type>,
}

impl Type {
    /// The same variant with this selector. `None` for any other type.
    pub fn selected_by(&self, selector: Reference) -> Option<Rc<Type>> {
        let Shape::Variant(_, choices) = &self.shape else { return None };
        Some(Rc::new(Type { shape: Shape::Variant(Some(selector), choices.clone()), ..*self }))
    }

    /// Its alignment is the larger of `alignment` and that of its parts.
    pub fn new(shape: Shape, alignment: u64) -> Result<Rc<Type>> {
        ensure!(
            alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT,
            "an alignment of {alignment} is not a power of two up to {MAX_ALIGNMENT}"
        );
        let parts: Vec<&Type> = match &shape {
            Shape::Structure(fields) => fields.iter().map(|(_, field)| &**field).collect(),
            Shape::Array(element, _) => vec![element],
            Shape::Variant(_, choices) => choices.iter().map(|choice| &*choice.content).collect(),
            Shape::Integer(Integer { bits, .. }) => {
                ensure!((1..=1024).contains(bits), "a number has {bits} bits");
                Vec::new()
            }
            Shape::VariableInteger { .. } | Shape::Text => Vec::new(),
        };
        let depth = 1 + parts.iter().map(|part| part.depth).max().unwrap_or(0);
        ensure!(depth <= MAX_NESTING, "types nest more than {MAX_NESTING} deep");
        // A variant has no alignment of its own, only its choices do.
        let aligning = parts.iter().filter(|_| !matches!(shape, Shape::Variant(..)));
        let alignment = aligning.map(|part| part.alignment).fold(alignment, u64::max);
        Ok(Rc::new(Type { shape, alignment, depth }))
    }
}
