//! A function's parameters and result: their names, their types, and where they are.
//!
//! There are two witnesses. The [`convention`] is exact for the C and C++ functions that follow it. The [`location`]s of
//! the debug information also hold for clones and for other languages, but often say nothing of the first instruction.
//! What neither tells, or where they disagree, stays unknown.

mod convention;
mod location;

use std::rc::Rc;

use addr2line::gimli::{self, AttributeValue, constants as dw};
use tracer_rt::recipe::register::{RAX, RDX, RSP};

use super::Dwarf;
use super::entry::{Entry, Units};
use crate::binary::Image;
use crate::binary::types::{Declaration, Home, Meaning, Piece, Scalar, Shape, Type, Variable};
use crate::binary::x86_64::spills::{Spills, registers_read_first};
use crate::trace::RESULT_NAME;
use convention::{Allocation, Passing};
use location::{Frame, Location};

const MAX_PARAMETERS: usize = 256;

impl Dwarf {
    /// Gives `each` what is known of the function that starts at each address. Units are parsed once for all of them.
    pub fn declarations(
        &self,
        image: &Image,
        addresses: &[u64],
        mut each: impl FnMut(u64, Option<Declaration>),
    ) {
        self.with_dependent(|storage, tables| {
            let units = Rc::new(Units::default());
            for &address in addresses {
                let unit = tables.finish(storage, tables.context.find_dwarf_and_unit(address));
                let function = unit.and_then(|unit| units.function(unit, address));
                each(address, function.map(|function| declare(&function, image, address)));
            }
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    C,
    CPlusPlus,
    Rust,
    Other,
}

impl Language {
    /// A unit that link-time optimization has made says less than the one that the function came from.
    fn of(function: &Entry) -> Language {
        // gimli has no names for C17 and for C++17 and later.
        let language = function.lineage().filter_map(|it| it.unit.contents().language).last();
        match language.map(|gimli::DwLang(number)| number) {
            Some(0x01 | 0x02 | 0x0c | 0x1d | 0x2c | 0x3e) => Language::C,
            Some(0x04 | 0x19 | 0x1a | 0x21 | 0x2a | 0x2b | 0x3a) => Language::CPlusPlus,
            Some(0x1c) => Language::Rust,
            _ => Language::Other,
        }
    }
}

fn declare<'d, 'a: 'd>(function: &Entry<'d, 'a>, image: &Image, address: u64) -> Declaration<'d> {
    let language = Language::of(function);
    // The compiler has made such a function from another, and may pass it other things.
    let is_clone = image.symbols_at(address).first().is_some_and(|symbol| symbol.name.contains('.'));
    let is_changed = is_clone
        || function.inherited(dw::DW_AT_calling_convention).is_some_and(|(_, convention)| {
            !matches!(convention, AttributeValue::CallingConvention(dw::DW_CC_normal))
        });
    let result_passing = Passing::of(function).filter(|_| !is_changed);
    let result_pieces = match language {
        Language::C | Language::CPlusPlus => result_passing.map(Passing::result_pieces),
        Language::Rust if !is_changed => rust_result(function, result_passing),
        _ => None,
    };
    let mut result_pieces = result_pieces.unwrap_or_default();
    // The convention returns that address too, but LLVM saves itself the trouble in a function that is not exported.
    if let [Piece { home: home @ Home::Memory(RAX, 0), .. }] = &mut result_pieces[..]
        && !function.unit.contents().is_from_gcc
    {
        *home = Home::BehindFirstArgument;
    }
    let mut result = (!matches!(function.its_type().shape(), Shape::Void)).then(|| Variable {
        name: RESULT_NAME.into(),
        kind: function.its_type(),
        pieces: result_pieces,
    });

    let lacks_prototype = language == Language::C && function.inherited(dw::DW_AT_prototyped).is_none();
    let is_conventional = [Language::C, Language::CPlusPlus].contains(&language) && !lacks_prototype;
    let allocation = result_passing.filter(|_| is_conventional).map(Allocation::new);
    let (mut parameters, is_foreign) = place_parameters(function, image, address, allocation);
    for variable in parameters.iter_mut().chain(result.as_mut().filter(|_| is_foreign)) {
        // Without a prototype, callers pass a `float` as a `double`.
        let is_float =
            matches!(variable.kind.shape(), Shape::Scalar(Scalar { bytes: 4, meaning: Meaning::Float }));
        if is_foreign || (lacks_prototype && is_float) {
            variable.pieces.clear();
        }
    }
    number_repeated_names(&mut parameters);
    Declaration { parameters, result }
}

/// All the parameters of a pack have its name.
fn number_repeated_names(parameters: &mut [Variable]) {
    for same in parameters.chunk_by_mut(|a, b| a.name == b.name).filter(|same| same.len() > 1) {
        (1..).zip(same).for_each(|(number, parameter)| parameter.name += &format!("_{number}"));
    }
}

/// Rust has no fixed convention, but returns a scalar or a `String` as C does, and a slice in two registers.
fn rust_result(function: &Entry, passing: Option<Passing>) -> Option<Vec<Piece>> {
    let in_register = |offset, register| Piece { offset, bytes: 8, home: Home::Register(register) };
    match function.its_type().shape() {
        Shape::Scalar(_) | Shape::Pointer(_) | Shape::Reference(_) => passing.map(Passing::result_pieces),
        Shape::Sequence { whole, .. } if whole.bytes == 16 => {
            Some(vec![in_register(0, RAX), in_register(8, RDX)])
        }
        Shape::Sequence { whole, .. } => Some(Passing::Memory(whole.bytes).result_pieces()),
        _ => None,
    }
}

/// Also returns whether the function turns out to have another convention, such as `ms_abi`.
fn place_parameters<'d, 'a: 'd>(
    function: &Entry<'d, 'a>,
    image: &Image,
    address: u64,
    mut allocation: Option<Allocation>,
) -> (Vec<Variable<'d>>, bool) {
    let parameters: Vec<_> = parameters_of(function).into_iter().take(MAX_PARAMETERS).collect();
    let locations: Vec<_> = parameters.iter().map(|parameter| Location::of(parameter, address)).collect();
    // Even unoptimized code has a list for a parameter that is passed by its address.
    let is_optimized = locations.iter().flatten().any(|it| it.is_list && !it.is_behind_stored_pointer());
    let frame = Frame::of(function, (!is_optimized).then(|| Spills::of(image, address)));
    let (is_from_gcc, is_external) =
        (function.unit.contents().is_from_gcc, function.inherited(dw::DW_AT_external).is_some());
    let (mut variables, mut is_foreign, read_first) =
        (Vec::new(), false, registers_read_first(image, address));
    for (index, (parameter, location)) in (1..).zip(parameters.iter().zip(&locations)) {
        let kind = shown_type(parameter);
        let (shape, bytes) = (kind.shape(), kind.shape().bytes().unwrap_or(0));
        let mut described = location.as_ref().map(|location| location.pieces(&frame)).unwrap_or_default();
        described.retain(|piece| piece.offset < bytes);
        let conventional =
            allocation.as_mut().and_then(|allocation| allocation.place(Passing::of(parameter)?));
        // Microsoft's convention has room for register arguments above the return address.
        is_foreign |= !is_optimized
            && conventional.iter().flatten().any(|piece| matches!(piece.home, Home::Register(_)))
            && described.iter().any(|piece| matches!(piece.home, Home::Memory(RSP, _)));
        let pieces = match conventional {
            Some(conventional) if disagree(&conventional, &described) => {
                allocation = None;
                Vec::new()
            }
            // gcc gives a function another name before it changes what a caller passes.
            Some(conventional) if is_from_gcc && (is_external || location.is_some()) => conventional,
            Some(mut conventional) => {
                let (count, is_scalar) = (
                    conventional.len(),
                    matches!(shape, Shape::Scalar(_) | Shape::Pointer(_) | Shape::Reference(_)),
                );
                // Where a static function's parameter has no location, its register may be that of the next.
                let read = if is_external || location.is_some() { read_first } else { 0 };
                let is_read =
                    |piece: &Piece| matches!(piece.home, Home::Register(number) if read >> number & 1 != 0);
                conventional.retain(|piece| {
                    is_read(piece) || location.as_ref().is_some_and(|it| it.shows_use_of(piece, is_scalar))
                });
                // LLVM may have split such a parameter of a static function, or taken it out.
                allocation = allocation.filter(|_| is_from_gcc || is_external || conventional.len() == count);
                conventional
            }
            None => {
                allocation = None;
                let constant = parameter
                    .entry
                    .attr_value(dw::DW_AT_const_value)
                    .and(parameter.number(dw::DW_AT_const_value));
                let is_integer =
                    matches!(shape, Shape::Scalar(Scalar { ref meaning, .. }) if *meaning != Meaning::Float);
                let constant = constant.filter(|_| frame.trusts_constants && is_integer);
                described.extend(constant.map(|value| Piece::whole(Home::Constant(value as i64))));
                described
            }
        };
        variables.push(Variable {
            name: parameter.name().unwrap_or_else(|| format!("arg{index}")),
            kind,
            pieces,
        });
    }
    forget_shared_registers(&mut variables);
    (variables, is_foreign)
}

/// The object behind `this` may not have been constructed yet, so it is not looked into unless a capture asks.
fn shown_type<'d, 'a: 'd>(parameter: &Entry<'d, 'a>) -> Type<'d> {
    match parameter.its_type().shape() {
        Shape::Pointer(target) if parameter.inherited(dw::DW_AT_artificial).is_some() => {
            let plain = move || match target.shape() {
                Shape::Sequence { whole, .. } => Shape::Structure(whole),
                other => other,
            };
            Type::of(Shape::Pointer(Type::lazy(plain)))
        }
        shape => Type::of(shape),
    }
}

fn disagree(conventional: &[Piece], described: &[Piece]) -> bool {
    described.iter().filter(|piece| matches!(piece.home, Home::Register(_))).any(|piece| {
        conventional.iter().any(|other| other.offset == piece.offset && other.home != piece.home)
    })
}

/// Two parameters in one register mean that the first statement has assigned one to the other.
fn forget_shared_registers(variables: &mut [Variable]) {
    let homes: Vec<Vec<_>> =
        variables.iter().map(|it| it.pieces.iter().map(|piece| piece.home).collect()).collect();
    let is_shared = |home: Home| {
        matches!(home, Home::Register(_)) && homes.iter().filter(|homes| homes.contains(&home)).count() > 1
    };
    variables.iter_mut().for_each(|variable| variable.pieces.retain(|piece| !is_shared(piece.home)));
}

fn own_parameters<'d, 'a>(function: &Entry<'d, 'a>) -> Vec<Entry<'d, 'a>> {
    let unpacked = function.children().into_iter().flat_map(|child| match child.tag() {
        dw::DW_TAG_GNU_formal_parameter_pack => child.children(),
        _ => vec![child],
    });
    unpacked.filter(|child| child.tag() == dw::DW_TAG_formal_parameter).collect()
}

/// In the order of the source. An instance of an inline function may list them in another, or not all.
fn parameters_of<'d, 'a>(function: &Entry<'d, 'a>) -> Vec<Entry<'d, 'a>> {
    let own = own_parameters(function);
    let Some(origin) = function.origin() else { return own };
    let instance = |declared: &Entry<'d, 'a>| {
        own.iter().find(|it| it.origin().is_some_and(|origin| origin.is(declared)))
    };
    // gcc declares hidden parameters of constructors and destructors that most of their variants do not have.
    let is_hidden =
        |declared: &Entry| declared.name().is_some_and(|name| name == "__in_chrg" || name == "__vtt_parm");
    let declared = own_parameters(&origin).into_iter();
    declared.filter_map(|it| instance(&it).cloned().or_else(|| (!is_hidden(&it)).then_some(it))).collect()
}
