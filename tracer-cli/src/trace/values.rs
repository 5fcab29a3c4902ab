//! What a probe has read from a thread's registers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::calls::Note;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    /// As in the source, or else that of the register.
    pub name: String,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    /// A whole register, of whose type nothing is known.
    Raw(u64),
    Signed(i64),
    Unsigned(u64),
    Pointer(u64),
    Bool(bool),
    /// An enumerator, or a character in quotes.
    Named(String),
    /// It is not in an integer register, or there is no telling in which.
    Unread,
}

/// Safe to print.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Raw(bits) if (*bits as i64).unsigned_abs() < 1 << 20 => write!(out, "{}", *bits as i64),
            Value::Raw(bits) | Value::Pointer(bits) => write!(out, "{bits:#x}"),
            Value::Signed(number) => write!(out, "{number}"),
            Value::Unsigned(number) => write!(out, "{number}"),
            Value::Bool(truth) => write!(out, "{truth}"),
            Value::Named(name) => out.write_str(&printable(name)),
            Value::Unread => out.write_str("?"),
        }
    }
}

impl Argument {
    /// Such as `fd=3, buffer=0x7ffc10`, safe to print.
    pub fn list(arguments: &[Argument]) -> String {
        let each = arguments.iter().map(|it| format!("{}={}", printable(&it.name), it.value));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// All that a probe has read of one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probed {
    pub arguments: Option<Vec<Argument>>,
    pub result: Option<Value>,
    /// It is an instant, and its arguments are the registers there.
    pub is_hit: bool,
}

impl Probed {
    /// Keeps a note that is of the call, and gives back any other.
    pub fn take(&mut self, note: Note) -> Option<Note> {
        match note {
            Note::Arguments(arguments) => self.arguments = Some(arguments),
            Note::Hit(registers) => (self.arguments, self.is_hit) = (Some(registers), true),
            Note::Result(value) => self.result = Some(value),
            other => return Some(other),
        }
        None
    }

    /// What follows the function's name, such as `(fd=3)`. Safe to print, as is the next.
    pub fn arguments_text(&self) -> String {
        match &self.arguments {
            Some(registers) if self.is_hit => format!(" hit with {}", Argument::list(registers)),
            Some(arguments) => format!("({})", Argument::list(arguments)),
            None => String::new(),
        }
    }

    /// Such as ` = 7`.
    pub fn result_text(&self) -> String {
        self.result.as_ref().map(|value| format!(" = {value}")).unwrap_or_default()
    }
}
