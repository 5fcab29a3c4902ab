//! What a parameter's DWARF location says of the function's first instruction.

use addr2line::gimli::{self, AttributeValue, Expression, Operation, RawLocListEntry, constants as dw};
use tracer_rt::recipe::register::{ARGUMENTS, FLOAT_ARGUMENTS, RBP, RSP, XMM0};

use crate::binary::dwarf::Reader;
use crate::binary::dwarf::entry::Entry;
use crate::binary::types::{Home, Piece};
use crate::binary::x86_64::spills::Spills;

/// The operations for one piece of a value, or for all of it.
struct Segment<'a> {
    offset: u64,
    bytes: u64,
    operations: Vec<Operation<Reader<'a>>>,
}

pub struct Location<'a> {
    /// A list says where the value is at each instruction. A single location only holds after the prologue.
    pub is_list: bool,
    at_entry: Vec<Segment<'a>>,
    /// The register and offset of a pointer to the value in the frame, if the list has one at any time.
    stored_pointer: Option<(u8, i64)>,
    /// The offsets of the pieces that are anywhere, at any time.
    ever: Vec<std::ops::Range<u64>>,
}

impl<'a> Location<'a> {
    /// `None` for a parameter that has none, as it is unused or constant.
    pub fn of(parameter: &Entry<'_, 'a>, address: u64) -> Option<Location<'a>> {
        let (attribute, encoding) =
            (parameter.entry.attr_value(dw::DW_AT_location)?, parameter.unit.unit.encoding());
        let mut location =
            Location { is_list: false, at_entry: Vec::new(), stored_pointer: None, ever: Vec::new() };
        let mut expressions = Vec::new();
        if let Some(expression) = attribute.exprloc_value() {
            expressions.push((true, expression));
        } else {
            let mut list = parameter.unit.dwarf.attr_locations(&parameter.unit.unit, attribute).ok()??;
            while let Ok(Some(raw)) = list.next_raw() {
                let entry = list.convert_raw(not_empty(raw)).ok()?;
                expressions
                    .extend(entry.map(|it| ((it.range.begin..it.range.end).contains(&address), it.data)));
            }
            location.is_list = true;
        }
        for (holds_at_entry, expression) in expressions {
            let segments = segments(expression, encoding);
            location.ever.extend(segments.iter().map(|it| it.offset..it.offset.saturating_add(it.bytes)));
            if let [Segment { operations, .. }] = &segments[..]
                && let [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { .. }] =
                    operations[..]
            {
                location.stored_pointer = location.stored_pointer.or(Some((register.0 as u8, offset)));
            }
            if holds_at_entry && location.at_entry.is_empty() {
                location.at_entry = segments;
            }
        }
        Some(location)
    }

    /// Whether nothing is said of the entry, and the value is later found through a pointer in the frame.
    pub fn is_behind_stored_pointer(&self) -> bool {
        self.at_entry.is_empty() && self.stored_pointer.is_some()
    }

    /// Whether the function has any use for the value that it is passed in `piece`. If not, LLVM lets callers pass anything.
    pub fn shows_use_of(&self, piece: &Piece, is_scalar: bool) -> bool {
        if is_scalar && matches!(piece.home, Home::Register(_)) {
            return self.at_entry.first().is_some_and(|segment| constant_in(&segment.operations).is_none());
        }
        self.ever
            .iter()
            .any(|it| it.start < piece.offset.saturating_add(piece.bytes) && piece.offset < it.end)
    }

    /// Only plain forms count. One that computes the value is of a variable that the first statement has changed already.
    pub fn pieces(&self, frame: &Frame) -> Vec<Piece> {
        if let Some((register, offset)) = self.stored_pointer.filter(|_| self.at_entry.is_empty()) {
            let is_base = frame.spills.as_ref().is_some_and(|it| it.stack_offset_in(register) == frame.base);
            return frame.pointed_to(offset).filter(|_| is_base).into_iter().collect();
        }
        let mut pieces = Vec::new();
        for &Segment { offset, bytes, ref operations } in &self.at_entry {
            let found = match operations[..] {
                [Operation::FrameOffset { offset }] => frame.contents(offset, bytes),
                [Operation::FrameOffset { offset }, Operation::Deref { .. }] => {
                    frame.pointed_to(offset).into_iter().collect()
                }
                _ => self
                    .home(operations, frame)
                    .map(|home| Piece { offset: 0, bytes, home })
                    .into_iter()
                    .collect(),
            };
            pieces.extend(
                found.into_iter().map(|piece| Piece { offset: offset.saturating_add(piece.offset), ..piece }),
            );
        }
        pieces
    }

    fn home(&self, operations: &[Operation<Reader<'a>>], frame: &Frame) -> Option<Home> {
        use Operation::{EntryValue, Register, RegisterOffset, StackValue};
        match operations {
            &[Register { register }] => argument(register).map(Home::Register),
            &[RegisterOffset { register, offset, .. }] if self.is_list && register.0 == u16::from(RSP) => {
                Some(Home::Memory(RSP, offset))
            }
            &[RegisterOffset { register, offset, .. }] => {
                argument(register).map(|it| Home::Memory(it, offset))
            }
            [EntryValue { expression }, StackValue] => {
                let &[operation] = expression.slice() else { return None };
                argument(gimli::Register(operation.checked_sub(dw::DW_OP_reg0.0)?.into())).map(Home::Register)
            }
            [RegisterOffset { register, offset: 0, .. }, middle @ .., StackValue] if only_widens(middle) => {
                argument(*register).map(Home::Register)
            }
            _ => constant_in(operations).filter(|_| frame.trusts_constants).map(Home::Constant),
        }
    }
}

/// gcc gives an empty range to what holds before the first statement, if that has no code. gimli would pass it over.
fn not_empty(mut raw: RawLocListEntry<Reader>) -> RawLocListEntry<Reader> {
    use RawLocListEntry::{AddressOrOffsetPair, OffsetPair, StartEnd, StartLength, StartxLength};
    match &mut raw {
        AddressOrOffsetPair { begin, end, .. }
        | OffsetPair { begin, end, .. }
        | StartEnd { begin, end, .. } => {
            *end = begin.saturating_add(1).max(*end);
        }
        StartLength { length, .. } | StartxLength { length, .. } => *length = 1.max(*length),
        _ => {}
    }
    raw
}

fn segments(expression: Expression<Reader>, encoding: gimli::Encoding) -> Vec<Segment> {
    let (mut segments, mut offset, mut operations) = (Vec::new(), 0u64, Vec::new());
    let mut all = expression.operations(encoding);
    loop {
        match all.next() {
            Ok(Some(Operation::Piece { size_in_bits, bit_offset: None })) if size_in_bits % 8 == 0 => {
                segments.push(Segment {
                    offset,
                    bytes: size_in_bits / 8,
                    operations: std::mem::take(&mut operations),
                });
                offset = offset.saturating_add(size_in_bits / 8);
            }
            Ok(Some(Operation::Piece { .. })) | Err(_) => break,
            Ok(Some(operation)) => operations.push(operation),
            Ok(None) => {
                segments.push(Segment { offset, bytes: u64::MAX, operations });
                break;
            }
        }
    }
    segments.retain(|segment| !segment.operations.is_empty());
    segments
}

/// LLVM describes a `bool` as its register with masks and conversions, which change nothing of a value that is passed.
fn only_widens(mut operations: &[Operation<Reader>]) -> bool {
    loop {
        operations = match operations {
            [] => return true,
            [Operation::UnsignedConstant { value: 1 | 0xff | 0xffff_ffff }, Operation::And, rest @ ..] => {
                rest
            }
            [Operation::Convert { .. }, rest @ ..] => rest,
            _ => return false,
        };
    }
}

fn argument(register: gimli::Register) -> Option<u8> {
    u8::try_from(register.0)
        .ok()
        .filter(|it| ARGUMENTS.contains(it) || (XMM0..XMM0 + FLOAT_ARGUMENTS).contains(it))
}

fn constant_in(operations: &[Operation<Reader>]) -> Option<i64> {
    match *operations {
        [Operation::UnsignedConstant { value }, Operation::StackValue] => Some(value as i64),
        [Operation::SignedConstant { value }, Operation::StackValue] => Some(value),
        _ => None,
    }
}

/// A function's frame, as far as its entry tells.
pub struct Frame {
    /// The offset of DWARF's frame base from the return address.
    base: Option<i64>,
    spills: Option<Spills>,
    /// LLVM also gives a constant to a parameter that the first statement sets.
    pub trusts_constants: bool,
}

impl Frame {
    /// `spills` are only for unoptimized code, which stores every parameter before it does anything else.
    pub fn of(function: &Entry, spills: Option<Spills>) -> Frame {
        let base = match function
            .entry
            .attr_value(dw::DW_AT_frame_base)
            .as_ref()
            .and_then(AttributeValue::exprloc_value)
        {
            Some(Expression(bytes)) => match (bytes.slice(), &spills) {
                (&[operation], _) if operation == dw::DW_OP_call_frame_cfa.0 => Some(8),
                (&[operation], Some(spills)) => {
                    let register = operation.wrapping_sub(dw::DW_OP_reg0.0);
                    spills.stack_offset_in(register).filter(|_| [RBP, RSP].contains(&register))
                }
                _ => None,
            },
            None => None,
        };
        Frame { base, spills, trusts_constants: function.unit.contents().is_from_gcc }
    }

    /// Where, at the entry, the bytes are that will be at this offset from the frame base.
    fn contents(&self, offset: i64, bytes: u64) -> Vec<Piece> {
        match (self.base.and_then(|base| base.checked_add(offset)), &self.spills) {
            (Some(at @ 8..), _) => vec![Piece { offset: 0, bytes, home: Home::Memory(RSP, at) }],
            (Some(at), Some(spills)) => spills.sources(at, bytes),
            _ => Vec::new(),
        }
    }

    fn pointed_to(&self, offset: i64) -> Option<Piece> {
        match *self.contents(offset, 8).first()? {
            Piece { offset: 0, bytes: 8, home: Home::Register(register) } => {
                Some(Piece::whole(Home::Memory(register, 0)))
            }
            Piece { offset: 0, bytes: 8, home: Home::Memory(register, at) } => {
                Some(Piece::whole(Home::Indirect(register, at)))
            }
            _ => None,
        }
    }
}
