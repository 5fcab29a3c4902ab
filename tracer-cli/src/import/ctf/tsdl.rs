//! Parses TSDL, the metadata language of CTF 1.8.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::schema::*;
use super::tokens::{Token, Tokens};

/// How a path begins that starts at each of [`Scope::ALL`].
const SCOPES: [&str; 6] = [
    "trace.packet.header.",
    "stream.packet.context.",
    "stream.event.header.",
    "stream.event.context.",
    "event.context.",
    "event.fields.",
];

pub fn parse(text: &str) -> Result<Schema> {
    let mut parser = Parser { tokens: Tokens::new(text), named: FxHashMap::default(), depth: 0 };
    parser.schema().with_context(|| format!("near line {}", parser.tokens.line()))
}

/// The settings between a pair of braces.
#[derive(Default)]
struct Block {
    values: BTreeMap<String, String>,
    types: BTreeMap<String, Rc<Type>>,
}

impl Block {
    fn text(&self, key: &str) -> &str {
        self.values.get(key).map_or("", String::as_str)
    }

    fn number<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &String| text.parse().ok().with_context(|| format!("`{key}` is no fit number"));
        self.values.get(key).map(parse).transpose()
    }

    fn big_endian(&self) -> Option<bool> {
        Some(self.text("byte_order")).filter(|it| !["", "native"].contains(it)).map(|order| order != "le")
    }

    fn integer(&self, bits: u64) -> Result<Rc<Type>> {
        let signed = ["true", "TRUE", "1"].contains(&self.text("signed"));
        let integer = Integer { bits, signed, big_endian: self.big_endian(), ..Integer::default() };
        let alignment = self.number("align")?.unwrap_or(if bits.is_multiple_of(8) { 8 } else { 1 });
        Type::new(Shape::Integer(integer), alignment)
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    /// The declared types, by alias or by a tag such as `struct name`. A later one replaces an earlier one in every scope.
    named: FxHashMap<String, Rc<Type>>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn schema(&mut self) -> Result<Schema> {
        let (mut schema, mut has_clock) = (Schema::default(), false);
        while self.tokens.next != Token::End {
            match self.tokens.next.clone() {
                Token::Symbol(";") => {}
                Token::Word(kind @ ("trace" | "env" | "clock" | "stream" | "event" | "callsite")) => {
                    self.tokens.take()?;
                    let block = self.block()?;
                    // LTTng has one clock. An export of another tool's may have more, and uses the first.
                    if kind != "clock" || !std::mem::replace(&mut has_clock, true) {
                        add(&mut schema, kind, block)?;
                    }
                }
                _ if self.alias()? => {}
                _ => _ = self.specifier(false)?,
            }
            self.tokens.expect(";")?;
        }
        Ok(schema)
    }

    fn block(&mut self) -> Result<Block> {
        let mut block = Block::default();
        self.tokens.expect("{")?;
        while !self.tokens.skip("}")? {
            if !self.alias()? {
                let key = self.path()?;
                if self.tokens.skip(":=")? {
                    block.types.insert(key, self.specifier(false)?.0);
                } else {
                    self.tokens.expect("=")?;
                    block.values.insert(key, self.value()?);
                }
            }
            self.tokens.expect(";")?;
        }
        Ok(block)
    }

    fn value(&mut self) -> Result<String> {
        match self.tokens.next.clone() {
            Token::Word(_) => self.path(),
            Token::Text(text) => self.tokens.take().map(|_| text),
            _ => Ok(self.tokens.number()?.to_string()),
        }
    }

    fn name(&mut self) -> Result<&'a str> {
        self.tokens.word()?.with_context(|| format!("expected a name, not {}", self.tokens.next))
    }

    fn path(&mut self) -> Result<String> {
        let mut path = self.name()?.to_owned();
        while self.tokens.skip(".")? {
            path.extend([".", self.name()?]);
        }
        Ok(path)
    }

    fn reference(&mut self) -> Result<Reference> {
        let path = self.path()?;
        let rooted = SCOPES.iter().zip(Scope::ALL).find_map(|(start, scope)| {
            Some(Reference { scope: Some(scope), path: path.strip_prefix(start)?.into() })
        });
        Ok(rooted.unwrap_or(Reference { scope: None, path }))
    }

    fn words(&mut self) -> Result<Vec<&'a str>> {
        std::iter::from_fn(|| self.tokens.word().transpose()).collect()
    }

    /// Reads a `typealias` or `typedef` up to its semicolon, if one is next.
    fn alias(&mut self) -> Result<bool> {
        if self.tokens.skip("typealias")? {
            let target = self.specifier(false)?.0;
            let target = self.dimensions(target)?;
            self.tokens.expect(":=")?;
            let name = self.words()?.join(" ");
            self.named.insert(name, target);
        } else if self.tokens.skip("typedef")? {
            let declared = self.declaration()?;
            self.named.extend(declared);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn look_up(&self, name: &str) -> Result<Rc<Type>> {
        self.named.get(name).cloned().with_context(|| format!("the type `{name:.40}` is not declared"))
    }

    /// Reads a type. An alias can be several words, so `before_name` the last word is returned as that name.
    fn specifier(&mut self, before_name: bool) -> Result<(Rc<Type>, Option<&'a str>)> {
        self.depth += 1;
        ensure!(self.depth <= MAX_NESTING, "types nest more than {MAX_NESTING} deep");
        let mut name = None;
        let found = match self.name()? {
            "integer" => {
                let block = self.block()?;
                block.integer(block.number("size")?.unwrap_or(0))?
            }
            "floating_point" => {
                let block = self.block()?;
                let digits = |key| block.number::<u16>(key).map(|bits| u64::from(bits.unwrap_or(0)));
                block.integer(digits("exp_dig")? + digits("mant_dig")?)?
            }
            "string" => {
                (self.tokens.next == Token::Symbol("{")).then(|| self.block()).transpose()?;
                Type::new(Shape::Text, 8)?
            }
            keyword @ ("struct" | "variant" | "enum") => self.compound(keyword)?,
            first => {
                let mut words = [vec![first], self.words()?].concat();
                name = if before_name && words.len() > 1 { words.pop() } else { None };
                self.look_up(&words.join(" "))?
            }
        };
        self.depth -= 1;
        Ok((found, name))
    }

    fn compound(&mut self, keyword: &str) -> Result<Rc<Type>> {
        let name = self.tokens.word()?.map(|name| format!("{keyword} {name}"));
        let selector = self.tokens.skip("<")?.then(|| self.reference()).transpose()?;
        selector.as_ref().map(|_| self.tokens.expect(">")).transpose()?;
        let container = self.tokens.skip(":")?.then(|| self.specifier(false)).transpose()?;
        if !self.tokens.skip("{")? {
            let declared = self.look_up(name.as_deref().unwrap_or(keyword))?;
            return Ok(selector.and_then(|selector| declared.selected_by(selector)).unwrap_or(declared));
        }
        let declared = match keyword {
            "enum" => {
                let container =
                    container.map_or_else(|| self.look_up("int"), |(container, _)| Ok(container))?;
                let Shape::Integer(integer) = &container.shape else { bail!("an enumeration is no integer") };
                let labels = self.labels()?;
                Type::new(Shape::Integer(Integer { labels, ..*integer }), container.alignment)?
            }
            "variant" => {
                let choices = self.members()?.into_iter();
                let choices = choices.map(|(name, content)| Choice { name, when: None, content });
                Type::new(Shape::Variant(selector, choices.collect()), 1)?
            }
            _ => Type::new(Shape::Structure(self.members()?), self.alignment()?)?,
        };
        self.named.extend(name.map(|name| (name, declared.clone())));
        Ok(declared)
    }

    fn alignment(&mut self) -> Result<u64> {
        if !self.tokens.skip("align")? {
            return Ok(1);
        }
        self.tokens.expect("(")?;
        let alignment = self.tokens.number()?.try_into()?;
        self.tokens.expect(")").map(|()| alignment)
    }

    fn labels(&mut self) -> Result<Vec<Label>> {
        let (mut labels, mut next) = (Vec::new(), 0);
        while !self.tokens.skip("}")? {
            let label = self.value()?;
            let first = if self.tokens.skip("=")? { self.tokens.number()? } else { next };
            let last = if self.tokens.skip("...")? { self.tokens.number()? } else { first };
            labels.push((label, first..=last));
            next = last + 1;
            self.tokens.skip(",")?;
        }
        Ok(labels)
    }

    fn members(&mut self) -> Result<Vec<(String, Rc<Type>)>> {
        let mut members = Vec::new();
        while !self.tokens.skip("}")? {
            if !self.alias()? {
                members.extend(self.declaration()?);
            }
            self.tokens.expect(";")?;
        }
        Ok(members)
    }

    /// A type, and the names that are declared to have it.
    fn declaration(&mut self) -> Result<Vec<(String, Rc<Type>)>> {
        let ((common, first), mut declared) = (self.specifier(true)?, Vec::new());
        let mut name = first.map_or_else(|| self.tokens.word(), |first| Ok(Some(first)))?;
        while let Some(this) = name {
            declared.push((this.into(), self.dimensions(common.clone())?));
            name = self.tokens.skip(",")?.then(|| self.name()).transpose()?;
        }
        Ok(declared)
    }

    fn dimensions(&mut self, element: Rc<Type>) -> Result<Rc<Type>> {
        let mut lengths = Vec::new();
        while self.tokens.skip("[")? {
            lengths.push(match self.tokens.next {
                Token::Word(_) => Length::Given(self.reference()?),
                _ => Length::Fixed(self.tokens.number()?.try_into()?),
            });
            self.tokens.expect("]")?;
        }
        lengths.into_iter().try_rfold(element, |element, length| Type::new(Shape::Array(element, length), 1))
    }
}

fn add(schema: &mut Schema, kind: &str, mut block: Block) -> Result<()> {
    match kind {
        "trace" => {
            schema.big_endian = block.big_endian().unwrap_or(false);
            schema.uuid = block.values.remove("uuid");
            schema.packet_header = block.types.remove("packet.header");
        }
        "env" => schema.environment.extend(block.values),
        "clock" => {
            let (seconds, ticks) = (block.number("offset_s")?, block.number("offset")?);
            schema.clock = Clock::new(block.number("freq")?, seconds.unwrap_or(0), ticks.unwrap_or(0))?;
        }
        "stream" => {
            let class = StreamClass {
                packet_context: block.types.remove("packet.context"),
                event_header: block.types.remove("event.header"),
                event_context: block.types.remove("event.context"),
            };
            schema.streams.insert(block.number("id")?.unwrap_or(0), class);
        }
        "event" => schema.events.push(EventClass {
            stream: block.number("stream_id")?.unwrap_or(0),
            id: block.number("id")?.unwrap_or(0),
            name: block.text("name").into(),
            context: block.types.remove("context"),
            payload: block.types.remove("fields"),
        }),
        _ => {}
    }
    Ok(())
}
