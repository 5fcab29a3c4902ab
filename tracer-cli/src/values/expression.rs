//! The syntax of `--capture`.
//!
//! ```text
//! capture = [NAME "="] sum ["as" (type | "string" ["[" NUMBER "]"] | "bytes" "[" sum "]")]
//! sum     = product {("+" | "-") product}
//! product = unary {"*" unary}
//! unary   = "*" unary | primary {("." | "->") NAME | "[" sum "]"}
//! primary = NAME | NUMBER | "(" sum ["as" type] ")"
//! ```

use tracer_rt::recipe::Step;

use crate::binary::types::{Meaning, Scalar};
use crate::text::shell_word;
use crate::trace::RESULT_NAME;

const MAX_BYTES: usize = 1024;
/// Each level of brackets takes up to three words of a recipe's stack, and so does what is outside them.
const MAX_BRACKETS: usize = tracer_rt::recipe::STACK_DEPTH / 3 - 2;
const MAX_STRING_LIMIT: u64 = 1000;
const TYPES: &str =
    "string, string[LIMIT], bytes[COUNT], i8 to i64, u8 to u64, f32, f64, bool, char or pointer";

#[derive(Clone, Debug, PartialEq)]
pub struct Capture {
    /// As the user gave it.
    pub text: String,
    /// What the value is called: the name before `=`, or else the expression without its spaces and its type.
    pub name: String,
    pub(super) expression: Expression,
    pub(super) view: View,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Name(String),
    Number(i64),
    Member(Box<Expression>, String),
    Index(Box<Expression>, Box<Expression>),
    Dereference(Box<Expression>),
    Sum(Box<Expression>, Box<Expression>),
    Product(Box<Expression>, Box<Expression>),
    Cast(Box<Expression>, Scalar),
}

/// How the value of a whole expression is shown.
#[derive(Clone, Debug, PartialEq)]
pub enum View {
    ByType,
    /// With a limit, if the user has given one.
    String(Option<u16>),
    Bytes(Expression),
}

impl Expression {
    fn names(&self) -> Vec<&str> {
        match self {
            Expression::Name(name) => vec![name],
            Expression::Number(_) => Vec::new(),
            Expression::Member(inner, _) | Expression::Dereference(inner) | Expression::Cast(inner, _) => {
                inner.names()
            }
            Expression::Index(left, right)
            | Expression::Sum(left, right)
            | Expression::Product(left, right) => [left.names(), right.names()].concat(),
        }
    }
}

impl Capture {
    fn names(&self) -> Vec<&str> {
        let count = if let View::Bytes(count) = &self.view { count.names() } else { Vec::new() };
        [self.expression.names(), count].concat()
    }

    pub fn is_at_return(&self) -> bool {
        self.names().contains(&RESULT_NAME)
    }
}

impl std::str::FromStr for Capture {
    type Err = String;

    fn from_str(text: &str) -> Result<Capture, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("an expression can have at most {MAX_BYTES} bytes"));
        }
        let (name, rest) = match text.split_once('=') {
            Some((name, rest)) if !name.trim().is_empty() && name.trim().chars().all(is_in_word) => {
                (Some(name.trim()), rest)
            }
            _ => (None, text),
        };
        let mut parser = Parser { rest, brackets: 0 };
        let expression = parser.sum()?;
        let compact = rest[..rest.len() - parser.rest.len()].split_whitespace().collect();
        let (expression, view) = parser.view(expression)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("an operator, `as TYPE` or the end"));
        }
        let capture = Capture { text: text.into(), name: name.map_or(compact, Into::into), expression, view };
        if capture.is_at_return() && capture.names().iter().any(|&name| name != RESULT_NAME) {
            return Err(
                "arguments are gone when a function returns, so they cannot be used together with `return`"
                    .into(),
            );
        }
        Ok(capture)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

struct Parser<'a> {
    rest: &'a str,
    brackets: usize,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("{what} is missing at its end"),
            rest => format!("expected {what} at {}", shell_word(rest)),
        }
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn peek_word(&self) -> &'a str {
        let rest = self.rest.trim_start();
        &rest[..rest.find(|it| !is_in_word(it)).unwrap_or(rest.len())]
    }

    fn take_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.take(word)
    }

    fn word(&mut self, what: &str) -> Result<&'a str, String> {
        let word = self.peek_word();
        if !word.is_empty() && self.take(word) { Ok(word) } else { Err(self.expected(what)) }
    }

    /// What `inner` parses, and then `closing`.
    fn bracketed(
        &mut self,
        closing: &str,
        inner: impl FnOnce(&mut Self) -> Result<Expression, String>,
    ) -> Result<Expression, String> {
        self.brackets += 1;
        if self.brackets > MAX_BRACKETS {
            return Err(format!("brackets can nest {MAX_BRACKETS} deep at most"));
        }
        let expression = inner(self)?;
        self.brackets -= 1;
        if self.take(closing) { Ok(expression) } else { Err(self.expected(&format!("`{closing}`"))) }
    }

    fn view(&mut self, expression: Expression) -> Result<(Expression, View), String> {
        if !self.take_word("as") {
            return Ok((expression, View::ByType));
        }
        if self.take_word("string") {
            if !self.take("[") {
                return Ok((expression, View::String(None)));
            }
            return match self.bracketed("]", Self::sum)? {
                Expression::Number(limit) if (1..=MAX_STRING_LIMIT as i64).contains(&limit) => {
                    Ok((expression, View::String(Some(limit as u16))))
                }
                _ => Err(format!(
                    "a string's limit is a number from 1 to {MAX_STRING_LIMIT}; for a length, write `as bytes[LENGTH]`"
                )),
            };
        }
        if self.take_word("bytes") {
            if !self.take("[") {
                return Err(self.expected("`[COUNT]`"));
            }
            return Ok((expression, View::Bytes(self.bracketed("]", Self::sum)?)));
        }
        Ok((Expression::Cast(expression.into(), self.scalar()?), View::ByType))
    }

    fn scalar(&mut self) -> Result<Scalar, String> {
        let name = self.word("a type")?;
        Ok(match (name, name.get(1..).and_then(|bits| bits.parse::<u8>().ok())) {
            ("bool", _) => Scalar { bytes: 1, meaning: Meaning::Bool },
            ("char", _) => Scalar::CHAR,
            ("pointer", _) => Scalar::ADDRESS,
            (_, Some(bits @ (32 | 64))) if name.starts_with('f') => {
                Scalar { bytes: bits / 8, meaning: Meaning::Float }
            }
            (_, Some(bits @ (8 | 16 | 32 | 64))) if name.starts_with(['i', 'u']) => {
                Scalar::integer(bits / 8, name.starts_with('i'))
            }
            ("string" | "bytes", _) => return Err(format!("`as {name}` can only come last")),
            _ => return Err(format!("there is no type {}; use {TYPES}", shell_word(name))),
        })
    }

    fn sum(&mut self) -> Result<Expression, String> {
        let mut sum = self.product()?;
        loop {
            let term = if self.take("+") {
                self.product()?
            } else if self.take("-") {
                Expression::Product(self.product()?.into(), Expression::Number(-1).into())
            } else {
                return Ok(sum);
            };
            sum = Expression::Sum(sum.into(), term.into());
        }
    }

    fn product(&mut self) -> Result<Expression, String> {
        let mut product = self.unary()?;
        while self.take("*") {
            product = Expression::Product(product.into(), self.unary()?.into());
        }
        Ok(product)
    }

    fn unary(&mut self) -> Result<Expression, String> {
        if self.take("*") {
            return Ok(Expression::Dereference(self.unary()?.into()));
        }
        let mut expression = self.primary()?;
        loop {
            expression = if self.take("->") || self.take(".") {
                Expression::Member(expression.into(), self.word("a member's name")?.into())
            } else if self.take("[") {
                Expression::Index(expression.into(), self.bracketed("]", Self::sum)?.into())
            } else {
                return Ok(expression);
            };
        }
    }

    fn primary(&mut self) -> Result<Expression, String> {
        if self.take("(") {
            return self.bracketed(")", |parser| {
                let inner = parser.sum()?;
                Ok(if parser.take_word("as") {
                    Expression::Cast(inner.into(), parser.scalar()?)
                } else {
                    inner
                })
            });
        }
        let sign = if self.take("-") { -1 } else { 1 };
        let word = self.word("a parameter's name or a number")?;
        if sign == 1 && !word.starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(Expression::Name(if word == "retval" { RESULT_NAME } else { word }.into()));
        }
        let number =
            word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| i64::from_str_radix(digits, 16));
        match number.ok().filter(|&number| number <= Step::MAX_CONSTANT) {
            Some(number) => Ok(Expression::Number(sign * number)),
            None => Err(format!("{} is no number below 2^47", shell_word(word))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_is_named_after_its_expression_unless_it_has_a_name() {
        let name = |text: &str| text.parse::<Capture>().unwrap().name;
        assert_eq!(name(" c->argv[1]->ptr  as string"), "c->argv[1]->ptr");
        assert_eq!(name("*(arg1 + 8) as u32"), "*(arg1+8)");
        assert_eq!(name("key = assigned.asked as bytes[count - 1]"), "key");
        assert!("retval->next".parse::<Capture>().unwrap().is_at_return());
    }

    #[test]
    fn what_is_wrong_is_said() {
        let deep = format!("{}a{}", "(".repeat(500), ")".repeat(500));
        for (text, why) in [
            ("", "a parameter's name or a number is missing"),
            ("c->", "a member's name is missing"),
            ("c[1", "`]` is missing"),
            ("c d", "expected an operator, `as TYPE` or the end at d"),
            ("c as str", "there is no type str; use string,"),
            ("(c as string) + 1", "`as string` can only come last"),
            ("c as string[n]", "a string's limit is a number"),
            ("return + c", "arguments are gone"),
            ("c + 0xffffffffffffffff", "0xffffffffffffffff is no number"),
            (&deep, "brackets can nest 4 deep"),
            (&"*".repeat(2000), "an expression can have at most"),
        ] {
            let error = text.parse::<Capture>().unwrap_err();
            assert!(error.starts_with(why), "{text}: {error}");
        }
    }
}
