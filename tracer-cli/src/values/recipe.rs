//! Decides how much of a value of each type is shown, and writes the steps that read that.

use tracer_rt::recipe::Step;

use super::place::Place;
use super::signature::{Field, Format, Reading};
use crate::binary::types::{Meaning, Scalar, Shape, Structure, Variable};
use crate::trace::MAX_NESTING;

pub const MAX_STRING_BYTES: u16 = 256;
const MAX_ITEMS: u64 = 16;
/// A structure that has more members and items than this, nested ones included, shows as `?`.
const MAX_MEMBERS: usize = 32;
/// The values after these limits show as `?`. A signature has to fit into one entry of the ring file's log.
const MAX_STEPS: usize = 4096;
const MAX_FORMAT_BYTES: usize = 24 << 10;

#[derive(Default)]
pub struct Builder {
    steps: Vec<Step>,
    fields: Vec<Field>,
    format_bytes: usize,
    /// The limit for strings that have a length, if it is not the usual one.
    pub max_array_bytes: Option<u16>,
}

fn is_character(shape: &Shape) -> bool {
    matches!(shape, Shape::Scalar(Scalar { bytes: 1, meaning: Meaning::Character { .. } }))
}

fn is_string(shape: &Shape) -> bool {
    matches!(shape, Shape::Sequence { element, .. } if is_character(&element.shape()))
}

pub fn is_signed(shape: &Shape) -> bool {
    matches!(shape, Shape::Scalar(scalar) if scalar.is_signed())
}

impl Builder {
    pub fn finish(self) -> Reading {
        Reading { steps: self.steps.into_iter().map(Step::encode).collect(), fields: self.fields }
    }

    pub fn add_variable(&mut self, variable: &Variable) {
        if self.add(&variable.name, &Place::of(variable), &variable.kind.shape()).is_none() {
            self.add_unknown(&variable.name);
        }
    }

    /// Like the other ways to add a value, it returns `None` and adds nothing if none of the value can be shown.
    pub fn add(&mut self, name: &str, place: &Place, shape: &Shape) -> Option<()> {
        self.add_nested(name, place, shape, 0, &mut { MAX_MEMBERS })
    }

    pub fn add_unknown(&mut self, name: &str) {
        self.fields.push(Field::new(name, Format::Unknown));
    }

    pub fn remember(&mut self, registers: &[u8]) {
        for (index, &register) in (0..).zip(registers) {
            self.steps.extend([Step::Register(register), Step::Remember(index)]);
        }
    }

    /// The C string that `pointer` leads to.
    pub fn add_string(&mut self, name: &str, pointer: &[Step], max_bytes: u16) -> Option<()> {
        self.push(name, Format::Text, &[pointer, &[Step::WriteString(max_bytes)]])
    }

    pub fn add_bytes(&mut self, name: &str, pointer: &[Step], count: &[Step], max_bytes: u16) -> Option<()> {
        self.push(name, Format::Text, &[pointer, count, &[Step::WriteArray { element_bytes: 1, max_bytes }]])
    }

    /// An array of `count` characters, of which those before the first zero are shown.
    pub fn add_characters(&mut self, name: &str, address: &[Step], count: u64, max_bytes: u16) -> Option<()> {
        let count = Step::Constant(count.min(u32::MAX.into()) as i64);
        self.push(
            name,
            Format::PaddedText,
            &[address, &[count, Step::WriteArray { element_bytes: 1, max_bytes }]],
        )
    }

    fn push(&mut self, name: &str, format: Format, steps: &[&[Step]]) -> Option<()> {
        let (field, steps) = (Field::new(name, format), steps.concat());
        let format_bytes = self.format_bytes + postcard::to_stdvec(&field).ok()?.len();
        if format_bytes > MAX_FORMAT_BYTES || self.steps.len() + steps.len() > MAX_STEPS {
            return None;
        }
        self.format_bytes = format_bytes;
        self.steps.extend(steps);
        self.fields.push(field);
        Some(())
    }

    fn add_nested(
        &mut self,
        name: &str,
        place: &Place,
        shape: &Shape,
        nesting: usize,
        budget: &mut usize,
    ) -> Option<()> {
        let before = (self.steps.len(), self.fields.len(), self.format_bytes);
        let added = self.try_add(name, place, shape, nesting, budget);
        if added.is_none() {
            self.steps.truncate(before.0);
            self.fields.truncate(before.1);
            self.format_bytes = before.2;
        }
        added
    }

    fn try_add(
        &mut self,
        name: &str,
        place: &Place,
        shape: &Shape,
        nesting: usize,
        budget: &mut usize,
    ) -> Option<()> {
        match shape {
            Shape::Scalar(scalar) => self.add_scalar(name, place, scalar.clone()),
            Shape::Pointer(target) | Shape::Reference(target) => match target.shape() {
                Shape::Function => {
                    self.add_scalar(name, place, Scalar { bytes: 8, meaning: Meaning::FunctionAddress })
                }
                target if is_character(&target) && matches!(shape, Shape::Pointer(_)) => {
                    self.add_string(name, &place.word(8)?, MAX_STRING_BYTES)
                }
                target if is_string(&target) => {
                    self.try_add(name, &place.pointed_to(), &target, nesting, budget)
                }
                target @ (Shape::Scalar(_) | Shape::Sequence { .. } | Shape::Array { .. })
                    if matches!(shape, Shape::Reference(_)) =>
                {
                    self.try_add(name, &place.pointed_to(), &target, nesting, budget)
                }
                _ => self.add_scalar(name, place, Scalar::ADDRESS),
            },
            &Shape::Sequence { pointer, count, ref element, ref whole } => {
                let (pointer, count) = (place.plus(pointer).word(8)?, place.plus(count).word(8)?);
                match element.shape() {
                    Shape::Scalar(item @ Scalar { bytes: 1, .. })
                        if is_string(shape) || item == Scalar::integer(1, false) =>
                    {
                        self.add_bytes(
                            name,
                            &pointer,
                            &count,
                            self.max_array_bytes.unwrap_or(MAX_STRING_BYTES),
                        )
                    }
                    Shape::Scalar(item) => self.add_list(name, &[pointer, count].concat(), item, nesting),
                    _ => self.add_structure(name, place, whole, nesting, budget),
                }
            }
            &Shape::Array { ref element, count } => {
                self.add_array(name, place, &element.shape(), count?, nesting, budget)
            }
            Shape::Structure(structure) => self.add_structure(name, place, structure, nesting, budget),
            Shape::Void | Shape::Opaque | Shape::Function | Shape::Incomplete { .. } => None,
        }
    }

    fn add_scalar(&mut self, name: &str, place: &Place, scalar: Scalar) -> Option<()> {
        let (word, write) = (place.word(scalar.bytes.into())?, Step::Write(scalar.bytes));
        self.push(name, Format::Scalar(scalar), &[&word, &[write]])
    }

    /// `steps` give the address and the count.
    fn add_list(&mut self, name: &str, steps: &[Step], item: Scalar, nesting: usize) -> Option<()> {
        let write = Step::WriteArray {
            element_bytes: item.bytes,
            max_bytes: MAX_ITEMS as u16 * u16::from(item.bytes),
        };
        self.push(name, (nesting < MAX_NESTING).then_some(Format::List(item))?, &[steps, &[write]])
    }

    fn add_array(
        &mut self,
        name: &str,
        place: &Place,
        element: &Shape,
        count: u64,
        nesting: usize,
        budget: &mut usize,
    ) -> Option<()> {
        let step = element.bytes()?;
        match (place.address(step.checked_mul(count)?), element) {
            (Some(address), _) if is_character(element) => {
                self.add_characters(name, &address, count, MAX_STRING_BYTES)
            }
            (Some(address), Shape::Scalar(item)) => {
                let count = Step::Constant(count.min(MAX_ITEMS + 1) as i64);
                self.add_list(name, &[&address[..], &[count]].concat(), item.clone(), nesting)
            }
            _ => {
                let items = (0..count.min(MAX_MEMBERS as u64 + 1))
                    .map(|index| (String::new(), place.plus(index * step), element.clone()));
                self.add_parts(name, Format::Array, items.collect(), nesting, budget)
            }
        }
    }

    fn add_structure(
        &mut self,
        name: &str,
        place: &Place,
        structure: &Structure,
        nesting: usize,
        budget: &mut usize,
    ) -> Option<()> {
        self.add_parts(name, Format::Structure, members(place, structure, MAX_MEMBERS + 1), nesting, budget)
    }

    /// `None` if there are too many, or none of them is known.
    fn add_parts(
        &mut self,
        name: &str,
        format: fn(u32) -> Format,
        parts: Vec<(String, Place, Shape)>,
        nesting: usize,
        budget: &mut usize,
    ) -> Option<()> {
        *budget = budget.checked_sub(parts.len()).filter(|_| nesting < MAX_NESTING)?;
        self.push(name, format(parts.len() as u32), &[])?;
        let mut is_shown = parts.is_empty();
        for (name, place, shape) in &parts {
            match self.add_nested(name, place, shape, nesting + 1, budget) {
                Some(()) => is_shown = true,
                None => self.add_unknown(name),
            }
        }
        is_shown.then_some(())
    }
}

/// The named members of a structure, with those of its bases and of its anonymous members. There are at most `limit`.
pub fn members<'a>(
    place: &Place,
    structure: &Structure<'a>,
    limit: usize,
) -> Vec<(String, Place, Shape<'a>)> {
    /// Damaged debug information can have a structure in itself.
    const MAX_ANONYMOUS: usize = 1024;
    let (mut found, mut anonymous) = (Vec::new(), 0);
    let mut pending: Vec<_> =
        structure.members.iter().rev().map(|member| (place.clone(), member.clone())).collect();
    while let Some((outer, member)) =
        pending.pop().filter(|_| found.len() < limit && anonymous < MAX_ANONYMOUS)
    {
        let shape = member.kind.shape();
        let place = outer.of_member(&member, is_signed(&shape));
        match (member.name, shape) {
            (Some(name), shape) => found.push((name, place, shape)),
            (None, Shape::Structure(inner)) => {
                anonymous += 1;
                pending.extend(inner.members.into_iter().rev().map(|member| (place.clone(), member)));
            }
            // An unnamed bit field is padding.
            (None, _) if member.bits.is_some() => {}
            (None, shape) => found.push(("base".into(), place, shape)),
        }
    }
    found
}
