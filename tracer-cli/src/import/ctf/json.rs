//! Parses the metadata of CTF 2, a sequence of JSON objects. LTTng writes it by default from version 2.15.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::fields::Field;
use super::schema::*;

/// This separator comes before each JSON object.
pub const SEPARATOR: char = '\x1e';

/// The names of [`Scope::ALL`].
const SCOPES: [&str; 6] = [
    "packet-header",
    "packet-context",
    "event-record-header",
    "event-record-common-context",
    "event-record-specific-context",
    "event-record-payload",
];

pub fn parse(text: &str) -> Result<Schema> {
    let mut parser = Parser::default();
    for (number, fragment) in (1..).zip(text.split(SEPARATOR).skip(1)) {
        let added = serde_json::from_str(fragment).map_err(Into::into).and_then(|it| parser.add(&it));
        added.with_context(|| format!("in fragment {number} of CTF 2 metadata"))?;
    }
    Ok(parser.schema)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn integer(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

fn ranges(value: &Value) -> Result<Vec<Values>> {
    let range = |range: &Value| Some(integer(&range[0])?..=integer(&range[1])?);
    list(value).iter().map(range).collect::<Option<_>>().context("a range is not two integers")
}

/// A null in a path goes out to the enclosing structure, where a name is looked for anyway.
fn reference(location: &Value) -> Reference {
    // Drafts of the standard had a list with the scope first.
    let (origin, path) =
        list(location).split_first().unwrap_or((&location["origin"], list(&location["path"])));
    Reference {
        scope: SCOPES.iter().position(|scope| origin == scope).map(|index| Scope::ALL[index]),
        path: path.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("."),
    }
}

fn role(name: &Value) -> Option<Field> {
    Some(match name.as_str()? {
        "packet-magic-number" => Field::Magic,
        "data-stream-class-id" => Field::StreamClass,
        "data-stream-id" => Field::StreamId,
        "default-clock-timestamp" => Field::Timestamp,
        "packet-end-default-clock-timestamp" => Field::End,
        "packet-content-length" => Field::ContentBits,
        "packet-total-length" => Field::PacketBits,
        "packet-sequence-number" => Field::Sequence,
        "discarded-event-record-counter-snapshot" => Field::Discarded,
        "event-record-class-id" => Field::EventId,
        _ => return None,
    })
}

#[derive(Default)]
struct Parser {
    schema: Schema,
    aliases: FxHashMap<String, Rc<Type>>,
}

impl Parser {
    fn add(&mut self, fragment: &Value) -> Result<()> {
        let id = |key: &str| fragment[key].as_u64().unwrap_or(0);
        let part = |name: &str| {
            fragment.get(format!("{name}-field-class")).map(|class| self.field_class(class)).transpose()
        };
        match text(&fragment["type"]) {
            "preamble" => {
                ensure!(fragment["version"] == 2, "only CTF 1.8 and CTF 2 can be read");
                let extensions = fragment["extensions"].as_object();
                ensure!(extensions.is_none_or(|it| it.is_empty()), "extensions of CTF 2 cannot be read");
                self.schema.uuid = fragment.get("uuid").map(Value::to_string);
            }
            "field-class-alias" => {
                self.aliases
                    .insert(text(&fragment["name"]).into(), self.field_class(&fragment["field-class"])?);
            }
            "trace-class" => {
                self.schema.packet_header = part("packet-header")?;
                for (key, value) in fragment["environment"].as_object().into_iter().flatten() {
                    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    self.schema.environment.insert(key.clone(), value);
                }
            }
            "clock-class" => {
                let offset = |unit: &str| integer(&fragment["offset-from-origin"][unit]).unwrap_or(0);
                self.schema.clock =
                    Clock::new(fragment["frequency"].as_u64(), offset("seconds"), offset("cycles"))?;
            }
            "data-stream-class" => {
                let class = StreamClass {
                    packet_context: part("packet-context")?,
                    event_header: part("event-record-header")?,
                    event_context: part("event-record-common-context")?,
                };
                self.schema.streams.insert(id("id"), class);
            }
            "event-record-class" => self.schema.events.push(EventClass {
                stream: id("data-stream-class-id"),
                id: id("id"),
                name: text(&fragment["name"]).into(),
                context: part("specific-context")?,
                payload: part("payload")?,
            }),
            other => bail!("the fragment type `{other:.40}` is unknown"),
        }
        Ok(())
    }

    /// This recurses, to a depth that the JSON parser has already bounded.
    fn field_class(&self, class: &Value) -> Result<Rc<Type>> {
        if let Some(alias) = class.as_str() {
            return self
                .aliases
                .get(alias)
                .cloned()
                .with_context(|| format!("`{alias:.40}` is not declared"));
        }
        let (kind, size) = (text(&class["type"]), class["length"].as_u64().unwrap_or(0));
        let signed = kind.contains("-signed-");
        let length = || match class.get("length-field-location") {
            Some(location) => Length::Given(reference(location)),
            None => Length::Fixed(size),
        };
        let inner = |holder: &Value| self.field_class(&holder["field-class"]);
        let selector = || Some(reference(&class["selector-field-location"]));
        let shape = match kind {
            _ if kind.starts_with("fixed-length-") => Shape::Integer(Integer {
                bits: size,
                signed,
                big_endian: Some(class["byte-order"] == "big-endian"),
                role: list(&class["roles"]).iter().find_map(role),
                labels: Vec::new(),
            }),
            _ if kind.starts_with("variable-length-") => {
                return Type::new(Shape::VariableInteger { signed }, 8);
            }
            "null-terminated-string" => {
                let encoding = class["encoding"].as_str().unwrap_or("utf-8");
                ensure!(encoding == "utf-8", "strings in {encoding:.40} cannot be read");
                return Type::new(Shape::Text, 8);
            }
            "static-length-string"
            | "static-length-blob"
            | "dynamic-length-string"
            | "dynamic-length-blob" => {
                let byte = Type::new(Shape::Integer(Integer { bits: 8, ..Integer::default() }), 8)?;
                Shape::Array(byte, length())
            }
            "static-length-array" | "dynamic-length-array" => {
                Shape::Array(self.field_class(&class["element-field-class"])?, length())
            }
            "structure" => {
                let member = |member: &Value| Ok((text(&member["name"]).into(), inner(member)?));
                Shape::Structure(list(&class["member-classes"]).iter().map(member).collect::<Result<_>>()?)
            }
            "variant" => {
                let choice = |it: &Value| Ok(choice(ranges(&it["selector-field-ranges"])?, inner(it)?));
                Shape::Variant(selector(), list(&class["options"]).iter().map(choice).collect::<Result<_>>()?)
            }
            "optional" => {
                let when = class.get("selector-field-ranges").map_or(Ok(vec![1..=i128::MAX]), ranges)?;
                let absent = choice(vec![i128::MIN..=i128::MAX], Type::new(Shape::Structure(Vec::new()), 1)?);
                Shape::Variant(selector(), [choice(when, inner(class)?), absent].into())
            }
            other => bail!("the field type `{other:.40}` is unknown"),
        };
        Type::new(shape, class["alignment"].as_u64().or(class["minimum-alignment"].as_u64()).unwrap_or(1))
    }
}

fn choice(when: Vec<Values>, content: Rc<Type>) -> Choice {
    Choice { name: String::new(), when: Some(when), content }
}
