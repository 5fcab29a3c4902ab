//! Splits TSDL, the metadata language of CTF 1.8, into tokens. They are those of C.

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    Number(i128),
    Text(String),
    Symbol(&'a str),
    End,
}

impl std::fmt::Display for Token<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Token::Word(text) | Token::Symbol(text) => write!(out, "`{text:.40}`"),
            Token::Number(number) => write!(out, "{number}"),
            Token::Text(_) => write!(out, "a string"),
            Token::End => write!(out, "the end of the file"),
        }
    }
}

pub struct Tokens<'a> {
    all: &'a str,
    rest: &'a str,
    pub next: Token<'a>,
}

impl<'a> Tokens<'a> {
    /// The first token is an empty statement.
    pub fn new(text: &'a str) -> Tokens<'a> {
        Tokens { all: text, rest: text, next: Token::Symbol(";") }
    }

    pub fn line(&self) -> usize {
        self.all[..self.all.len() - self.rest.len()].matches('\n').count() + 1
    }

    pub fn take(&mut self) -> Result<Token<'a>> {
        let after = self.read()?;
        Ok(std::mem::replace(&mut self.next, after))
    }

    /// Takes this word or symbol if it is next.
    pub fn skip(&mut self, wanted: &str) -> Result<bool> {
        let found = matches!(self.next, Token::Word(text) | Token::Symbol(text) if text == wanted);
        found.then(|| self.take()).transpose().map(|_| found)
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        ensure!(self.skip(wanted)?, "expected `{wanted}`, not {}", self.next);
        Ok(())
    }

    /// Takes a word if one is next.
    pub fn word(&mut self) -> Result<Option<&'a str>> {
        let Token::Word(word) = self.next else { return Ok(None) };
        self.take().map(|_| Some(word))
    }

    pub fn number(&mut self) -> Result<i128> {
        let sign = if self.skip("-")? { -1 } else { self.skip("+").map(|_| 1)? };
        match self.take()? {
            Token::Number(number) => Ok(sign * number),
            other => bail!("expected a number, not {other}"),
        }
    }

    fn cut(&mut self, len: usize) -> &'a str {
        let (start, rest) = self.rest.split_at(len);
        self.rest = rest;
        start
    }

    fn read(&mut self) -> Result<Token<'a>> {
        loop {
            self.rest = self.rest.trim_start_matches(|it: char| it.is_whitespace() || it == '\0');
            self.rest = match self.rest.split_at_checked(2) {
                Some(("/*", rest)) => rest.split_once("*/").context("a comment has no end")?.1,
                Some(("//", rest)) => rest.split_once('\n').unwrap_or_default().1,
                _ => break,
            };
        }
        let Some(first) = self.rest.chars().next() else { return Ok(Token::End) };
        let in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
        let word_len = self.rest.find(|it| !in_word(it)).unwrap_or(self.rest.len());
        Ok(match first {
            '0'..='9' => Token::Number(number(self.cut(word_len))?.into()),
            '"' => Token::Text(self.text()?),
            _ if word_len > 0 => Token::Word(self.cut(word_len)),
            _ => {
                let long = [":=", "..."].into_iter().find(|symbol| self.rest.starts_with(symbol));
                Token::Symbol(self.cut(long.map_or(first.len_utf8(), str::len)))
            }
        })
    }

    fn text(&mut self) -> Result<String> {
        let (mut text, mut characters) = (String::new(), self.rest[1..].chars());
        let mut next = || characters.next().context("a string has no end");
        loop {
            text.push(match next()? {
                '"' => break,
                '\\' => match next()? {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                },
                other => other,
            });
        }
        self.rest = characters.as_str();
        Ok(text)
    }
}

fn number(word: &str) -> Result<u64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let parsed = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    parsed.ok().with_context(|| format!("`{word:.40}` is not a number of 64 bits"))
}
