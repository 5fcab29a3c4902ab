//! Follows a capture's expression through a function's types, to the steps that read it.

use tracer_rt::recipe::Step;
use tracer_rt::recipe::register::{ARGUMENTS, FLOAT_ARGUMENTS, RAX, RSP, XMM0};

use super::expression::{Capture, Expression, View};
use super::place::{Place, then};
use super::recipe::{self, Builder, MAX_STRING_BYTES};
use super::{REGISTER_NAMES, in_register};
use crate::binary::types::{Declaration, Home, Meaning, Piece, Scalar, Shape, Structure, Variable};
use crate::text::printable;
use crate::trace::RESULT_NAME;

/// A message lists this many members.
const MAX_LISTED: usize = 200;
const NOWHERE: &str = "the debug information does not say where that value is at the function's entry";
const WITHOUT_TYPES: &str = "there is no debug information for it, so use arg1, arg2 and so on, as in `arg2 as string` or `*(arg1 + 8) as u32`";

/// The error says why it cannot be read.
pub fn add(
    capture: &Capture,
    declaration: Option<&Declaration>,
    builder: &mut Builder,
) -> Result<(), String> {
    let (scope, name) = (Scope { declaration }, &capture.name);
    let operand = scope.evaluate(&capture.expression)?.without_reference();
    let added = match (&capture.view, &operand.shape) {
        (View::ByType, shape) | (View::String(None), shape @ Shape::Sequence { .. }) => {
            builder.add(name, &operand.place, shape)
        }
        (View::String(limit), &Shape::Sequence { count, .. }) => {
            let count = operand.place.plus(count).word(8).ok_or(NOWHERE)?;
            builder.add_bytes(name, &operand.start()?, &count, limit.unwrap_or(MAX_STRING_BYTES))
        }
        (View::String(limit), shape) => {
            let (start, limit) = (operand.start()?, limit.unwrap_or(MAX_STRING_BYTES));
            match shape.bytes().filter(|&bytes| bytes > 1 && matches!(shape, Shape::Array { .. })) {
                Some(bytes) => builder.add_characters(name, &start, bytes, limit),
                None => builder.add_string(name, &start, limit),
            }
        }
        (View::Bytes(count), _) => {
            builder.add_bytes(name, &operand.start()?, &scope.evaluate(count)?.integer()?, MAX_STRING_BYTES)
        }
    };
    if added.is_some() {
        return Ok(());
    }
    Err(match &operand.shape {
        Shape::Structure(structure) => format!(
            "it is too large to show whole, or not all there; {}",
            list_members(&operand.place, structure)
        ),
        Shape::Scalar(_) | Shape::Pointer(_) | Shape::Sequence { .. } => NOWHERE.into(),
        _ => "a value of that type cannot be shown; say how to read it with `as TYPE`".into(),
    })
}

fn list_members(place: &Place, structure: &Structure) -> String {
    let names: Vec<_> =
        recipe::members(place, structure, MAX_LISTED).into_iter().map(|(name, ..)| name).collect();
    format!(
        "its members are {}",
        if names.is_empty() { "not known".into() } else { printable(&names.join(", ")).into_owned() }
    )
}

struct Operand<'a> {
    place: Place,
    shape: Shape<'a>,
}

impl<'a> Operand<'a> {
    fn of(variable: &Variable<'a>) -> Operand<'a> {
        Operand { place: Place::of(variable), shape: variable.kind.shape() }
    }

    fn raw(place: Place) -> Operand<'a> {
        Operand { place, shape: Shape::Scalar(Scalar::RAW) }
    }

    fn without_reference(self) -> Operand<'a> {
        match &self.shape {
            Shape::Reference(target) => {
                Operand { place: self.place.pointed_to(), shape: complete(target.shape()) }
            }
            _ => self,
        }
    }

    /// The steps for its value as a whole word.
    fn integer(&self) -> Result<Vec<Step>, String> {
        let (bytes, is_signed) = match &self.shape {
            Shape::Scalar(scalar) if scalar.meaning != Meaning::Float => (scalar.bytes, scalar.is_signed()),
            Shape::Pointer(_) | Shape::Reference(_) => (8, false),
            _ => return Err("an integer or a pointer is needed there".into()),
        };
        let extend = if is_signed { Step::SignExtend(8 * bytes) } else { Step::ZeroExtend(8 * bytes) };
        Ok(then(self.place.word(bytes.into()).ok_or(NOWHERE)?, (bytes < 8).then_some(extend).as_slice()))
    }

    /// The steps for the address of an array's first element, or for where a pointer leads.
    fn start(&self) -> Result<Vec<Step>, String> {
        match self.shape {
            Shape::Array { .. } => self.place.address(self.shape.bytes().unwrap_or(1)).ok_or(NOWHERE.into()),
            Shape::Sequence { pointer, .. } => self.place.plus(pointer).word(8).ok_or(NOWHERE.into()),
            _ => self.integer(),
        }
    }

    /// What it has or points to. Of `void`, and of an address without a type, that is a word.
    fn element(&self) -> Result<Shape<'a>, String> {
        match &self.shape {
            Shape::Pointer(element) | Shape::Array { element, .. } | Shape::Sequence { element, .. } => {
                match complete(element.shape()) {
                    Shape::Void => Ok(Shape::Scalar(Scalar::RAW)),
                    shape => Ok(shape),
                }
            }
            Shape::Scalar(Scalar { bytes: 8, meaning }) if *meaning != Meaning::Float => {
                Ok(Shape::Scalar(Scalar::RAW))
            }
            _ => Err("only a pointer, an array or a slice can be followed with `*` or `[]`; for a class such as std::vector, follow the pointer among its members".into()),
        }
    }

    fn index(&self, index: &Expression, steps: Vec<Step>) -> Result<Operand<'a>, String> {
        let shape = self.element()?;
        let bytes = || {
            shape
                .bytes()
                .filter(|&bytes| bytes <= u32::MAX.into())
                .ok_or("the size of its elements is not known")
        };
        let place = match (&self.shape, index) {
            // An array of one element at the end of a structure is often longer.
            (&Shape::Array { count: Some(count @ 2..), .. }, &Expression::Number(index)) => {
                let index = u64::try_from(index).ok().filter(|&index| index < count);
                self.place
                    .plus(index.ok_or(format!("that array has {count} elements"))?.saturating_mul(bytes()?))
            }
            (_, Expression::Number(0)) => Place::At(then(self.start()?, &[Step::CheckPointer])),
            _ => {
                let scale = [Step::Constant(bytes()? as i64), Step::Multiply, Step::Add];
                Place::At([&self.start()?[..], &[Step::CheckPointer], &steps, &scale].concat())
            }
        };
        Ok(Operand { place, shape })
    }

    /// Both `.` and `->` follow a pointer, as a user of Rust would expect.
    fn member(self, name: &str) -> Result<Operand<'a>, String> {
        let Operand { place, shape } = match &self.shape {
            Shape::Pointer(target) => {
                Operand { place: self.place.pointed_to(), shape: complete(target.shape()) }
            }
            _ => self,
        };
        let shown = printable(name);
        let structure = match shape {
            Shape::Structure(whole) | Shape::Sequence { whole, .. } => whole,
            Shape::Scalar(Scalar { meaning: Meaning::Raw, .. }) | Shape::Void => {
                return Err(format!(
                    "what `{shown}` would be a member of has no type; give its offset, as in `*(arg1 + 8) as u32`"
                ));
            }
            Shape::Incomplete { name, .. } => {
                return Err(format!(
                    "the debug information has no definition of `{}`, or several",
                    printable(&name)
                ));
            }
            _ => return Err(format!("what `{shown}` would be a member of is no structure")),
        };
        // A Rust tuple's members are `__0` and so on. A class's own members come after its bases', and hide those.
        let is_it = |it: &str| {
            it == name || it.strip_prefix("__").is_some_and(|it| it == name && name.parse::<u8>().is_ok())
        };
        match recipe::members(&place, &structure, usize::MAX)
            .into_iter()
            .rfind(|(its_name, ..)| is_it(its_name))
        {
            Some((_, place, shape)) => Ok(Operand { place, shape }),
            None => {
                let owner = if structure.name.is_empty() {
                    "the structure".into()
                } else {
                    format!("`{}`", printable(&structure.name))
                };
                Err(format!("{owner} has no member `{shown}`; {}", list_members(&place, &structure)))
            }
        }
    }

    /// A number keeps its value as far as it fits. Memory without a type is read as the new type.
    fn cast(self, to: &Scalar) -> Result<Operand<'a>, String> {
        let is_float = |scalar: &Scalar| scalar.meaning == Meaning::Float;
        let is_in_vector =
            self.place.word(8).is_some_and(|steps| matches!(steps[..], [Step::Register(XMM0..)]));
        let place = match &self.shape {
            Shape::Scalar(Scalar { meaning: Meaning::Raw, .. })
                if !is_float(to) || is_in_vector || self.place.address(1).is_some() =>
            {
                self.place
            }
            Shape::Scalar(Scalar { meaning: Meaning::Raw, .. }) => {
                return Err("floating-point arguments are in registers of their own; write `xmm0 as f64` for the first".into());
            }
            Shape::Scalar(own) if own == to => self.place,
            Shape::Scalar(own) if is_float(own) || is_float(to) => {
                return Err("`as` does not convert to or from floating point; leave it out".into());
            }
            Shape::Scalar(_) | Shape::Pointer(_) => Place::Word(self.integer()?),
            _ => self.place,
        };
        Ok(Operand { place, shape: Shape::Scalar(to.clone()) })
    }
}

fn complete(shape: Shape) -> Shape {
    match &shape {
        Shape::Incomplete { definition, .. } => {
            Some(definition.shape()).filter(|it| !matches!(it, Shape::Opaque)).unwrap_or(shape)
        }
        _ => shape,
    }
}

/// The number in `arg1`, `arg2` and so on, less one.
fn position_in(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix("arg")?.parse::<u8>().ok()?).checked_sub(1)
}

struct Scope<'s, 'a> {
    declaration: Option<&'s Declaration<'a>>,
}

impl<'a> Scope<'_, 'a> {
    fn evaluate(&self, expression: &Expression) -> Result<Operand<'a>, String> {
        let operand = |inner: &Expression| self.evaluate(inner).map(Operand::without_reference);
        match expression {
            Expression::Name(name) => self.look_up(name),
            &Expression::Number(number) => Ok(Operand {
                place: Place::Word(vec![Step::Constant(number)]),
                shape: Shape::Scalar(Scalar::integer(8, true)),
            }),
            Expression::Member(owner, name) => operand(owner)?.member(name),
            Expression::Index(array, index) => operand(array)?.index(index, operand(index)?.integer()?),
            Expression::Dereference(pointer) => match self.evaluate(pointer)? {
                reference @ Operand { shape: Shape::Reference(_), .. } => Ok(reference.without_reference()),
                pointer => pointer.index(&Expression::Number(0), Vec::new()),
            },
            Expression::Cast(inner, to) => operand(inner)?.cast(to),
            Expression::Product(left, right) => {
                let steps = [operand(left)?.integer()?, operand(right)?.integer()?, vec![Step::Multiply]];
                Ok(Operand::raw(Place::Word(steps.concat())))
            }
            Expression::Sum(left, right) => self.sum(left, operand(right)?.integer()?),
        }
    }

    /// A pointer moves by whole elements, as in C. `arg1` moves by bytes, so that it means the same without debug information.
    fn sum(&self, left: &Expression, right: Vec<Step>) -> Result<Operand<'a>, String> {
        let is_positional = matches!(left, Expression::Name(name) if position_in(name).is_some());
        let left = self.evaluate(left)?;
        let left = if is_positional { left } else { left.without_reference() };
        let element = match &left.shape {
            Shape::Pointer(element) | Shape::Array { element, .. } if !is_positional => Some(element.clone()),
            _ => None,
        };
        let Some(element) = element.filter(|element| !matches!(element.shape(), Shape::Void)) else {
            return Ok(Operand::raw(Place::Word([left.start()?, right, vec![Step::Add]].concat())));
        };
        let bytes = left
            .element()?
            .bytes()
            .filter(|&bytes| bytes <= u32::MAX.into())
            .ok_or("the size of its elements is not known")?;
        let steps = [left.start()?, right, vec![Step::Constant(bytes as i64), Step::Multiply, Step::Add]];
        Ok(Operand { place: Place::Word(steps.concat()), shape: Shape::Pointer(element) })
    }

    fn look_up(&self, name: &str) -> Result<Operand<'a>, String> {
        let parameters = self.declaration.map_or(&[][..], |declaration| &declaration.parameters);
        let by_name = parameters.iter().find(|parameter| parameter.name == name);
        if let Some(parameter) = by_name.or_else(|| parameters.get(position_in(name)?)) {
            let why = || {
                format!(
                    "the debug information does not say where `{}` is at the function's entry",
                    printable(&parameter.name)
                )
            };
            return if parameter.pieces.is_empty() { Err(why()) } else { Ok(Operand::of(parameter)) };
        }
        let vector = name
            .strip_prefix("xmm")
            .and_then(|number| number.parse::<u8>().ok())
            .filter(|&number| number < FLOAT_ARGUMENTS);
        let register = REGISTER_NAMES.iter().position(|&it| it == name).map(|number| number as u8);
        if let Some(register) = register.or(vector.map(|number| XMM0 + number)) {
            return Ok(Operand::raw(Place::of(&in_register(name, register))));
        }
        match (self.declaration, position_in(name)) {
            (Some(Declaration { result: Some(result), .. }), _)
                if name == RESULT_NAME && !result.pieces.is_empty() =>
            {
                Ok(Operand::of(result))
            }
            (Some(_), _) if name == RESULT_NAME => {
                Err("it has no result, or there is no telling where that is".into())
            }
            (Some(_), _) => {
                let names: Vec<_> = parameters.iter().map(|parameter| printable(&parameter.name)).collect();
                let list = if names.is_empty() {
                    "it has none".into()
                } else {
                    format!("its parameters are {}", names.join(", "))
                };
                Err(format!("it has no parameter `{}`; {list}", printable(name)))
            }
            (None, _) if name == RESULT_NAME => Ok(Operand::raw(Place::of(&in_register(name, RAX)))),
            (None, Some(position)) => {
                let on_stack = || Home::Memory(RSP, 8 * (1 + position - ARGUMENTS.len()) as i64);
                let home =
                    ARGUMENTS.get(position).map_or_else(on_stack, |&register| Home::Register(register));
                Ok(Operand::raw(Place::InPieces(vec![Piece::whole(home)], 0)))
            }
            (None, None) => Err(WITHOUT_TYPES.into()),
        }
    }
}
