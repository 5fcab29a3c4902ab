//! Where the System V convention for x86-64 passes the parameters and the result of a C or C++ function.

use addr2line::gimli::{AttributeValue, constants as dw};
use tracer_rt::recipe::register::{ARGUMENTS, FLOAT_ARGUMENTS, RAX, RDX, RSP, XMM0};

use crate::binary::dwarf::entry::{Entry, MAX_DEPTH, is_aggregate};
use crate::binary::types::{Home, Meaning, Piece, Scalar, Shape};

/// How many members of one aggregate are looked at, nested ones included.
const MAX_MEMBERS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Integer,
    Float,
}

/// How a value is passed.
#[derive(Clone, Copy)]
pub enum Passing {
    /// Each of its two words in a register of that class, if there are enough for both. A word of padding has none.
    Words([Option<Class>; 2], u64),
    /// On the stack as an argument, and through a hidden first argument as a result. It has this many bytes.
    Memory(u64),
    /// A `long double`: on the stack as an argument, and in the x87's registers as a result.
    Extended,
    /// The caller makes a copy, and passes its address.
    Reference,
}

impl Passing {
    const INTEGER: Passing = Passing::Words([Some(Class::Integer), None], 8);

    /// Of a parameter, or of a function's result. `None` if there is any doubt.
    pub fn of(typed: &Entry) -> Option<Passing> {
        match typed.plain_type()? {
            None => Some(Passing::Words([None; 2], 0)),
            Some(kind) if is_aggregate(kind.tag()) => of_aggregate(&kind),
            Some(kind) => of_scalar(&kind),
        }
    }

    pub fn result_pieces(self) -> Vec<Piece> {
        match self {
            Passing::Words(words, _) => in_registers(words, [RAX, RDX].into_iter(), XMM0..),
            Passing::Memory(_) | Passing::Reference => vec![Piece::whole(Home::Memory(RAX, 0))],
            Passing::Extended => Vec::new(),
        }
    }
}

fn in_registers(
    words: [Option<Class>; 2],
    mut integers: impl Iterator<Item = u8>,
    mut floats: impl Iterator<Item = u8>,
) -> Vec<Piece> {
    let piece = |(offset, class): (u64, Option<Class>)| {
        let register = if class? == Class::Integer { integers.next() } else { floats.next() }?;
        Some(Piece { offset, bytes: 8, home: Home::Register(register) })
    };
    [0, 8].into_iter().zip(words).filter_map(piece).collect()
}

/// Gives out registers and room on the stack, to one parameter after another.
pub struct Allocation {
    integers: usize,
    floats: usize,
    stack_bytes: u64,
}

impl Allocation {
    pub fn new(result: Passing) -> Allocation {
        let integers = usize::from(matches!(result, Passing::Memory(_) | Passing::Reference));
        Allocation { integers, floats: 0, stack_bytes: 0 }
    }

    pub fn place(&mut self, passing: Passing) -> Option<Vec<Piece>> {
        let home = match passing {
            Passing::Words(words, bytes) => match self.take_registers(words) {
                Some(pieces) => return Some(pieces),
                None => Home::Memory(RSP, self.take_stack(bytes, 8)?),
            },
            Passing::Memory(bytes) => Home::Memory(RSP, self.take_stack(bytes, 8)?),
            Passing::Extended => Home::Memory(RSP, self.take_stack(16, 16)?),
            Passing::Reference => match self.place(Passing::INTEGER)?.first()?.home {
                Home::Register(register) => Home::Memory(register, 0),
                Home::Memory(register, offset) => Home::Indirect(register, offset),
                _ => return None,
            },
        };
        Some(vec![Piece::whole(home)])
    }

    fn take_registers(&mut self, words: [Option<Class>; 2]) -> Option<Vec<Piece>> {
        let count = |class| words.iter().filter(|&&word| word == Some(class)).count();
        let (integers, floats) = (self.integers + count(Class::Integer), self.floats + count(Class::Float));
        if integers > ARGUMENTS.len() || floats > FLOAT_ARGUMENTS.into() {
            return None;
        }
        let pieces =
            in_registers(words, ARGUMENTS.into_iter().skip(self.integers), XMM0 + self.floats as u8..);
        (self.integers, self.floats) = (integers, floats);
        Some(pieces)
    }

    /// Returns the offset from the return address.
    fn take_stack(&mut self, bytes: u64, alignment: u64) -> Option<i64> {
        let start = self.stack_bytes.checked_next_multiple_of(alignment)?;
        self.stack_bytes = start.checked_add(bytes)?;
        i64::try_from(start).ok()?.checked_add(8)
    }
}

fn of_scalar(kind: &Entry) -> Option<Passing> {
    let float = Some(Class::Float);
    match (kind.shape(), kind.encoding(), kind.number(dw::DW_AT_byte_size)) {
        (Shape::Scalar(Scalar { meaning: Meaning::Float, .. }), ..)
        | (_, Some(dw::DW_ATE_complex_float), Some(8)) => Some(Passing::Words([float, None], 8)),
        (Shape::Scalar(_) | Shape::Pointer(_) | Shape::Reference(_), ..) => Some(Passing::INTEGER),
        (_, Some(dw::DW_ATE_complex_float), Some(16)) => Some(Passing::Words([float; 2], 16)),
        (_, Some(dw::DW_ATE_float), Some(16)) if kind.name()? == "long double" => Some(Passing::Extended),
        _ => None,
    }
}

fn of_aggregate(kind: &Entry) -> Option<Passing> {
    if !is_copied_bit_by_bit(kind, &mut { MAX_MEMBERS }, 0)? {
        return Some(Passing::Reference);
    }
    let mut words = Words { classes: [None; 2], budget: MAX_MEMBERS };
    words.add(kind, 0, 0)?;
    match kind.number(dw::DW_AT_byte_size)? {
        bytes @ 17.. => Some(Passing::Memory(bytes)),
        bytes => Some(Passing::Words(words.classes, bytes)),
    }
}

/// Whether a class is trivial for the purpose of calls, as the Itanium ABI puts it. clang says so, and gcc does not.
fn is_copied_bit_by_bit(kind: &Entry, budget: &mut usize, depth: usize) -> Option<bool> {
    *budget = budget.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
    if kind.tag() == dw::DW_TAG_array_type {
        return is_copied_bit_by_bit(&kind.plain_type()??, budget, depth + 1);
    }
    if !is_aggregate(kind.tag()) {
        return Some(true);
    }
    if let Some(AttributeValue::CallingConvention(convention)) =
        kind.entry.attr_value(dw::DW_AT_calling_convention)
    {
        return Some(convention == dw::DW_CC_pass_by_value);
    }
    if kind.is_std_string() {
        return Some(false);
    }
    kind.number(dw::DW_AT_byte_size)?;
    let mut answer = Some(true);
    for child in kind.children() {
        let of_child = if child.has(dw::DW_AT_virtuality) {
            Some(false)
        } else if child.is_data_member() {
            child.plain_type().flatten().and_then(|it| is_copied_bit_by_bit(&it, budget, depth + 1))
        } else if child.tag() == dw::DW_TAG_subprogram && copies_or_destroys(&child, kind) {
            // One that is deleted only matters if all the others are too.
            let is_implicit = child.has(dw::DW_AT_artificial) || child.number(dw::DW_AT_defaulted) == Some(1);
            (!child.has(dw::DW_AT_deleted)).then_some(is_implicit)
        } else {
            Some(true)
        };
        match of_child {
            Some(false) => return Some(false),
            None => answer = None,
            Some(true) => {}
        }
    }
    answer
}

/// Whether a member function is the destructor of `class`, or a constructor that takes a reference to one.
fn copies_or_destroys(function: &Entry, class: &Entry) -> bool {
    let (name, class_name) = (function.name().unwrap_or_default(), class.name().unwrap_or_default());
    if name.starts_with('~') {
        return true;
    }
    let mut parameters = function.children().into_iter().filter(|it| it.tag() == dw::DW_TAG_formal_parameter);
    let takes_its_own = || {
        let reference = parameters.find(|it| !it.has(dw::DW_AT_artificial))?.plain_type()??;
        let is_reference =
            matches!(reference.tag(), dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type);
        Some(is_reference && reference.plain_type()??.name()? == class_name)
    };
    Some(&name[..]) == class_name.split('<').next() && { takes_its_own }() == Some(true)
}

/// The classes of an aggregate's first two words.
struct Words {
    classes: [Option<Class>; 2],
    budget: usize,
}

impl Words {
    /// `None` if there is any doubt, also of an alignment above 8 bytes.
    fn add(&mut self, kind: &Entry, offset: u64, depth: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        if kind.number(dw::DW_AT_alignment) > Some(8) || kind.has(dw::DW_AT_GNU_vector) {
            return None;
        }
        if kind.tag() == dw::DW_TAG_array_type {
            let element = kind.plain_type()??;
            let step = element.shape().bytes()?.max(1);
            let count = kind.shape().bytes().unwrap_or(0) / step;
            return (0..count.min(16))
                .try_for_each(|index| self.add(&element, offset.checked_add(index * step)?, depth + 1));
        }
        if !is_aggregate(kind.tag()) {
            let Passing::Words([Some(class), None], _) = of_scalar(kind)? else { return None };
            // A packed structure with a misaligned member goes to memory.
            offset.checked_rem(kind.shape().bytes()?).filter(|&rest| rest == 0)?;
            self.merge(offset, class);
            return Some(());
        }
        kind.number(dw::DW_AT_byte_size)?;
        for child in kind.children().iter().filter(|child| child.is_data_member()) {
            let member = child.member().filter(|_| child.number(dw::DW_AT_alignment) <= Some(8))?;
            match (offset.checked_add(member.offset)?, member.bits) {
                (at, Some(_)) => self.merge(at, Class::Integer),
                (at, None) => self.add(&child.plain_type()??, at, depth + 1)?,
            }
        }
        Some(())
    }

    fn merge(&mut self, offset: u64, class: Class) {
        if let Some(word) =
            self.classes.get_mut((offset / 8) as usize).filter(|word| **word != Some(Class::Integer))
        {
            *word = Some(class);
        }
    }
}
