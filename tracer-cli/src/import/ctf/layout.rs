//! Turns the types of a schema into flat lists of steps, so that decoding an event looks up no names.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::decode::{Count, Number, Step};
use super::fields::{Field, FieldSet, Kind};
use super::schema::*;

/// Aliases can make a short text stand for any number of fields. A kernel trace has some 10,000.
const MAX_FIELDS: usize = 1 << 20;
/// The most fields that one event may have with its contexts. Each stream keeps a value for each.
const MAX_SLOTS: usize = 1 << 14;
const MAX_EVENT_ID: u64 = 1 << 20;
/// The longest that a field's name may be, with those of the structures around it.
const MAX_PATH_BYTES: usize = 4096;
/// Long names take longer, so each so many bytes of them count as another field.
const NAME_BYTES_PER_FIELD: usize = 128;

pub struct Layout {
    pub packet_header: Vec<Step>,
    /// The stream classes by id. LTTng calls them channels.
    pub channels: BTreeMap<u64, Channel>,
    /// How many values a decoder keeps.
    pub slots: usize,
}

pub struct Channel {
    pub packet_context: Vec<Step>,
    /// The header and the context that all its events have.
    pub event_start: Vec<Step>,
    /// The known fields that its packets have, or the header and context of its events.
    pub fields: FieldSet,
    /// The kind of each event and the steps that decode it, by its id.
    pub events: FxHashMap<u32, (Kind, Vec<Step>)>,
}

impl Channel {
    pub fn declares(&self, is_wanted: impl Fn(Kind) -> bool) -> bool {
        self.events.values().any(|(kind, _)| is_wanted(*kind))
    }
}

/// An integer that a later field can refer to.
struct IntegerField {
    slot: usize,
    declared: Rc<Type>,
}

struct Compiler {
    big_endian: bool,
    scope: Scope,
    /// The integers so far, by scope and then by path.
    earlier: [FxHashMap<String, IntegerField>; Scope::ALL.len()],
    /// By scope: the first slot, and the known fields, as they were before it.
    before: [(usize, FieldSet); Scope::ALL.len() + 1],
    next_slot: usize,
    slots: usize,
    fields: FieldSet,
    work: usize,
}

impl Layout {
    pub fn new(schema: &Schema) -> Result<Layout> {
        let mut compiler = Compiler {
            big_endian: schema.big_endian,
            scope: Scope::PacketHeader,
            earlier: Default::default(),
            before: [(Field::COUNT, FieldSet::default()); _],
            next_slot: 0,
            slots: Field::COUNT,
            fields: FieldSet::default(),
            work: 0,
        };
        let mut events_of: BTreeMap<u64, Vec<&EventClass>> = BTreeMap::new();
        schema.events.iter().for_each(|event| events_of.entry(event.stream).or_default().push(event));
        let packet_header = compiler.scopes([(Scope::PacketHeader, &schema.packet_header)])?;
        let mut channels = BTreeMap::new();
        for (id, stream) in &schema.streams {
            let packet_context = compiler.scopes([(Scope::PacketContext, &stream.packet_context)])?;
            let event_start = compiler.scopes([
                (Scope::EventHeader, &stream.event_header),
                (Scope::CommonContext, &stream.event_context),
            ])?;
            let (fields, mut events) = (compiler.fields, FxHashMap::default());
            for event in events_of.get(id).into_iter().flatten() {
                ensure!(event.id <= MAX_EVENT_ID, "an event's id is above {MAX_EVENT_ID}");
                let steps = compiler
                    .scopes([(Scope::EventContext, &event.context), (Scope::Payload, &event.payload)]);
                let steps = steps.with_context(|| format!("in the event {:.100}", event.name))?;
                events.insert(event.id as u32, (Kind::named(&event.name), steps));
            }
            channels.insert(*id, Channel { packet_context, event_start, fields, events });
        }
        Ok(Layout { packet_header, channels, slots: compiler.slots })
    }
}

impl Compiler {
    fn scopes<const N: usize>(&mut self, parts: [(Scope, &Option<Rc<Type>>); N]) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (scope, declared) in parts {
            (self.scope, (self.next_slot, self.fields)) = (scope, self.before[scope as usize]);
            self.earlier[scope as usize] = FxHashMap::default();
            declared.as_ref().map(|declared| self.add(declared, "", &mut steps)).transpose()?;
            self.before[scope as usize + 1] = (self.next_slot, self.fields);
        }
        Ok(steps)
    }

    /// The known field at a path, if there is one. Only an event's header has them inside structures.
    fn known(&self, path: &str) -> Option<Field> {
        let name = if self.scope == Scope::EventHeader { path.rsplit('.').next()? } else { path };
        Field::named(self.scope, name)
    }

    /// Fields of one path in different choices of a variant share their slot.
    fn slot(&mut self, path: &str, known: Option<Field>, declared: &Rc<Type>) -> Result<usize> {
        let earlier = &mut self.earlier[self.scope as usize];
        let slot = known.map(|field| field as usize).or(earlier.get(path).map(|it| it.slot));
        let slot = slot.unwrap_or(self.next_slot);
        self.next_slot = self.next_slot.max(slot + 1);
        self.slots = self.slots.max(self.next_slot);
        ensure!(self.slots <= MAX_SLOTS, "it has more than {MAX_SLOTS} fields");
        earlier.insert(path.into(), IntegerField { slot, declared: declared.clone() });
        known.into_iter().for_each(|field| self.fields.add(field));
        Ok(slot)
    }

    /// The slot of an earlier integer, whether it is signed, and its labels.
    fn resolve(&self, reference: &Reference, from: &str) -> Result<(usize, bool, &[Label])> {
        let (path, in_scope) = (&reference.path, |scope: Scope| &self.earlier[scope as usize]);
        let found = match reference.scope {
            Some(scope) => in_scope(scope).get(path).filter(|_| scope <= self.scope),
            None => {
                let near = from.rmatch_indices('.').map(|(dot, _)| format!("{}.{path}", &from[..dot]));
                let mut outer = Scope::ALL[..=self.scope as usize].iter().rev();
                { near }
                    .find_map(|path| in_scope(self.scope).get(&path))
                    .or_else(|| outer.find_map(|&scope| in_scope(scope).get(path)))
            }
        };
        match found.map(|it| (it.slot, &it.declared.shape)) {
            Some((slot, Shape::Integer(integer))) => Ok((slot, integer.signed, &integer.labels)),
            Some((slot, Shape::VariableInteger { signed })) => Ok((slot, *signed, &[])),
            _ => bail!("`{path:.100}` is not an earlier integer"),
        }
    }

    fn spend(&mut self, fields: usize) -> Result<()> {
        self.work += fields;
        ensure!(self.work <= MAX_FIELDS, "the types have more than {MAX_FIELDS} fields in all");
        Ok(())
    }

    /// Counts the work of resolving a reference, which is looked for in each structure around `from`.
    fn spend_on_reference(&mut self, reference: &Reference, from: &str) -> Result<()> {
        let places = from.matches('.').count() + 1;
        self.spend(places * (from.len() + reference.path.len()) / NAME_BYTES_PER_FIELD)
    }

    fn add(&mut self, declared: &Rc<Type>, path: &str, steps: &mut Vec<Step>) -> Result<()> {
        self.spend(1 + path.len() / NAME_BYTES_PER_FIELD)?;
        ensure!(path.len() <= MAX_PATH_BYTES, "a field's name is longer than {MAX_PATH_BYTES} bytes");
        let (known, alignment) = (self.known(path), declared.alignment as usize);
        match &declared.shape {
            Shape::Integer(integer) => {
                let known = match integer.role.or(known) {
                    Some(Field::Timestamp) if self.scope == Scope::PacketContext => Some(Field::Begin),
                    other => other,
                };
                let (bits, big_endian) =
                    (integer.bits as usize, integer.big_endian.unwrap_or(self.big_endian));
                let slot = self.slot(path, known, declared)?;
                let number = Number::new(slot, bits, take_alignment(steps).max(alignment), integer.signed);
                steps.push(Step::number(number, big_endian));
                if known == Some(Field::Timestamp) {
                    steps.push(Step::Tick { mask: number.mask() });
                }
            }
            Shape::VariableInteger { signed } => {
                steps.push(Step::VariableNumber { slot: self.slot(path, known, declared)?, signed: *signed });
            }
            Shape::Text => steps.push(Step::Text { slot: self.slot(path, known, declared)? }),
            Shape::Structure(fields) => {
                align(steps, alignment);
                for (name, field) in fields {
                    self.add(
                        field,
                        &if path.is_empty() { name.clone() } else { format!("{path}.{name}") },
                        steps,
                    )?;
                }
            }
            Shape::Array(element, length) => {
                let count = match length {
                    Length::Fixed(count) => Count::Fixed(*count),
                    Length::Given(reference) => {
                        self.spend_on_reference(reference, path)?;
                        Count::In(self.resolve(reference, path)?.0)
                    }
                };
                match element.shape {
                    Shape::Integer(Integer { bits, .. }) if bits.is_multiple_of(element.alignment) => {
                        let (slot, alignment) =
                            (self.slot(path, known, declared)?, take_alignment(steps).max(alignment));
                        steps.push(Step::Packed { slot, alignment, count, bits });
                    }
                    _ => {
                        let mut each = Vec::new();
                        self.add(element, path, &mut each)?;
                        align(steps, alignment);
                        steps.push(Step::Repeat { count, each: each.into() });
                    }
                }
            }
            Shape::Variant(selector, choices) => {
                let step =
                    self.variant(selector.as_ref().context("a variant has no selector")?, choices, path)?;
                steps.push(step);
            }
        }
        Ok(())
    }

    fn variant(&mut self, selector: &Reference, choices: &[Choice], path: &str) -> Result<Step> {
        let bare = |name: &str| name.strip_prefix('_').unwrap_or(name).to_owned();
        self.spend_on_reference(selector, path)?;
        let (slot, signed, labels) = self.resolve(selector, path)?;
        let mut labelled: FxHashMap<String, Vec<Values>> = FxHashMap::default();
        labels
            .iter()
            .for_each(|(label, values)| labelled.entry(bare(label)).or_default().push(values.clone()));
        self.spend(labels.iter().map(|(label, _)| 1 + label.len() / NAME_BYTES_PER_FIELD).sum())?;
        let mut arms = Vec::new();
        for choice in choices {
            let mut steps = Vec::new();
            self.add(&choice.content, path, &mut steps)?;
            let steps: Rc<[Step]> = steps.into();
            let when =
                choice.when.as_ref().or(labelled.get(&bare(&choice.name))).map_or(&[][..], Vec::as_slice);
            self.spend(when.len() + choice.name.len() / NAME_BYTES_PER_FIELD)?;
            arms.extend(when.iter().map(|values| (values.clone(), steps.clone())));
        }
        Ok(Step::Choose { slot, signed, arms: arms.into() })
    }
}

/// Removes a last step that only aligns, so that the next can do both. Returns its alignment, or 1.
fn take_alignment(steps: &mut Vec<Step>) -> usize {
    match steps.pop_if(|step| matches!(step, Step::Align(_))) {
        Some(Step::Align(bits)) => bits,
        _ => 1,
    }
}

fn align(steps: &mut Vec<Step>, bits: usize) {
    let bits = take_alignment(steps).max(bits);
    steps.extend((bits > 1).then_some(Step::Align(bits)));
}
