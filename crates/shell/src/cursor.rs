//! The place in the text, and what lies between words: blanks, comments, line ends and here-documents.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;

use crate::Word;
use crate::word::Within;

/// Keeps the stack small, here and in whatever walks the tree.
const DEEPEST: usize = 64;
/// How often `((` may turn out to open no sum, and be read again. Each one inside another doubles the work.
const MOST_RETRIES: usize = 256;

#[derive(Debug)]
pub struct Fault {
    line: usize,
    cause: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

pub(crate) type Parsed<T> = Result<T, Fault>;

/// A here-document whose text is still to come.
pub(crate) struct Promised {
    pub end: String,
    pub is_literal: bool,
    pub strips_tabs: bool,
    pub text: Rc<OnceCell<Word>>,
}

pub(crate) struct Cursor<'a> {
    text: &'a str,
    pub rest: &'a str,
    pub depth: usize,
    pub promised: Vec<Promised>,
    /// Whether this is in `$(…)`, where a here-document's last line may go on with the bracket.
    pub is_substituting: bool,
    /// Counted over all the cursors of one script.
    pub retries: Rc<Cell<usize>>,
}

pub(crate) fn ends_word(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, rest: text, depth: 0, promised: Vec::new(), is_substituting: false, retries: Rc::default() }
    }

    /// For a text that was taken out of this one.
    pub fn inner<'b>(&self, text: &'b str) -> Cursor<'b> {
        Cursor { depth: self.depth, retries: self.retries.clone(), ..Cursor::new(text) }
    }

    pub fn require_few_retries(&self) -> Parsed<()> {
        if self.retries.get() > MOST_RETRIES { self.fault("too many `((` open no sum; write `( (`") } else { Ok(()) }
    }

    pub fn fault<T>(&self, cause: impl Into<String>) -> Parsed<T> {
        let done = &self.text[..self.text.len() - self.rest.len()];
        Err(Fault { line: 1 + done.matches('\n').count(), cause: cause.into() })
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        match self.rest.split_whitespace().next() {
            Some(found) => self.fault(format!("expected {wanted} before `{found:.20}`")),
            None => self.fault(format!("expected {wanted} before the end")),
        }
    }

    pub fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= DEEPEST {
            return self.fault("it is nested too deeply");
        }
        self.require_few_retries()?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek().inspect(|character| self.rest = &self.rest[character.len_utf8()..])
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn eat_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let (eaten, rest) = self.rest.split_at(self.rest.find(|character| !fits(character)).unwrap_or(self.rest.len()));
        self.rest = rest;
        eaten
    }

    pub fn require(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.unexpected(&format!("`{text}`")) }
    }

    pub fn is_at_keyword(&self, keyword: &str) -> bool {
        let after = self.rest.strip_prefix(keyword).map(|after| after.trim_start_matches("\\\n"));
        after.is_some_and(|after| after.chars().next().is_none_or(ends_word))
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.is_at_keyword(keyword) && self.eat(keyword)
    }

    pub fn require_keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_keyword(keyword) { Ok(()) } else { self.unexpected(&format!("`{keyword}`")) }
    }

    /// Stops at a line's end.
    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.peek() == Some('#') {
            self.eat_while(|character| character != '\n');
        }
    }

    pub fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            std::mem::take(&mut self.promised).iter().try_for_each(|promised| self.document(promised))?;
            self.skip_blanks();
        }
        Ok(())
    }

    /// As in bash, the end of the text ends a document too.
    fn document(&mut self, promised: &Promised) -> Parsed<()> {
        let mut text = String::new();
        while !self.rest.is_empty() {
            if promised.strips_tabs {
                self.eat_while(|character| character == '\t');
            }
            let goes_on = |after: &str| after.trim_start_matches([' ', '\t']).starts_with(')');
            if self.is_substituting && self.rest.strip_prefix(&promised.end).is_some_and(goes_on) {
                self.eat(&promised.end);
                break;
            }
            let line = self.line(promised.is_literal);
            if line == promised.end {
                break;
            }
            text.extend([&line, "\n"]);
        }
        let word = match promised.is_literal {
            true => vec![crate::Part::Quoted(text)],
            false => self.inner(&text).parts(Within::Document)?,
        };
        promised.text.get_or_init(|| word);
        Ok(())
    }

    fn line(&mut self, is_literal: bool) -> String {
        let mut line = String::new();
        loop {
            line += self.eat_while(|character| character != '\n');
            let backslashes = line.len() - line.trim_end_matches('\\').len();
            if !self.eat("\n") || is_literal || backslashes.is_multiple_of(2) {
                return line;
            }
            line.pop();
        }
    }
}
