//! Quotes, escapes and expansions.

use crate::cursor::{Cursor, Parsed, ends_word};
use crate::grammar::assigned;
use crate::{Expansion, Part, Script, Word};

/// Where parts are, which decides what ends them and what is special in them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Within {
    Word,
    Quotes,
    Document,
    /// `${…}`, and whether that is in double quotes.
    Braces(bool),
    /// Up to the bracket that closes the given one. Single quotes there keep nothing from being expanded.
    Sum(char, char),
    Pattern,
}

pub(crate) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn add(word: &mut Word, text: &str, is_quoted: bool) {
    match (word.last_mut(), is_quoted) {
        (Some(Part::Quoted(last)), true) | (Some(Part::Bare(last)), false) => *last += text,
        (_, true) => word.push(Part::Quoted(text.into())),
        (_, false) => word.push(Part::Bare(text.into())),
    }
}

impl Cursor<'_> {
    /// Leaves the cursor before what has ended them.
    pub fn parts(&mut self, within: Within) -> Parsed<Word> {
        let is_quoted = matches!(within, Within::Quotes | Within::Document);
        let is_as_quoted = is_quoted || matches!(within, Within::Braces(true) | Within::Sum(..));
        let (mut word, mut open, start) = (Word::new(), 0_usize, self.rest);
        while let Some(next) = self.peek() {
            if within == Within::Word
                && let Some(what) = self.bracketed(&start[..start.len() - self.rest.len()])?
            {
                word.push(Part::Expansion { what, is_quoted });
                continue;
            }
            match (within, next) {
                (Within::Word, _) if ends_word(next) => break,
                (Within::Quotes, '"') | (Within::Braces(_), '}') => break,
                (Within::Sum(opener, _), _) if next == opener => open += 1,
                (Within::Pattern, '(') => open += 1,
                (Within::Sum(_, closer), _) if next == closer && open == 0 => break,
                (Within::Pattern, ')') if open == 0 => break,
                (Within::Sum(_, closer), _) if next == closer => open -= 1,
                (Within::Pattern, ')') => open -= 1,
                _ => {}
            }
            self.next();
            match next {
                '\\' => self.escaped(&mut word, within),
                '\'' if !is_quoted => self.single_quoted(&mut word, is_as_quoted)?,
                '"' if !is_quoted => {
                    let inner = self.deeper(|cursor| cursor.parts(Within::Quotes))?;
                    self.require("\"")?;
                    word.extend(if inner.is_empty() { vec![Part::Quoted(String::new())] } else { inner });
                }
                '`' => word.push(Part::Expansion { what: Expansion::Output(self.backquoted(within)?), is_quoted }),
                '$' if !is_quoted && self.peek() == Some('"') => {}
                '$' if !is_quoted && self.eat("'") => add(&mut word, &self.with_escapes()?, true),
                '$' => match self.deeper(|cursor| cursor.expansion(is_as_quoted))? {
                    Some(what) => word.push(Part::Expansion { what, is_quoted }),
                    None => add(&mut word, "$", true),
                },
                _ => add(&mut word, next.encode_utf8(&mut [0; 4]), is_quoted),
            }
        }
        Ok(word)
    }

    fn escaped(&mut self, word: &mut Word, within: Within) {
        let is_special = |next: char| match within {
            Within::Quotes => "$`\\\"".contains(next),
            Within::Document => "$`\\".contains(next),
            _ => true,
        };
        if !self.eat("\n") {
            let escaped = self.peek().filter(|&next| is_special(next)).and_then(|_| self.next());
            add(word, escaped.unwrap_or('\\').encode_utf8(&mut [0; 4]), true);
        }
    }

    fn single_quoted(&mut self, word: &mut Word, expands: bool) -> Parsed<()> {
        let text = self.eat_while(|character| character != '\'');
        match expands.then(|| self.inner(text).parts(Within::Document)) {
            Some(Ok(parts)) => word.extend(parts),
            _ => add(word, text, true),
        }
        self.require("'")
    }

    /// `$'…'`.
    fn with_escapes(&mut self) -> Parsed<String> {
        let mut text = String::new();
        loop {
            match self.next() {
                None => return self.unexpected("`'`"),
                Some('\'') => return Ok(unescape(&text).split('\0').next().unwrap_or_default().into()),
                Some('\\') => text.extend(['\\'].into_iter().chain(self.next())),
                Some(character) => text.push(character),
            }
        }
    }

    fn backquoted(&mut self, within: Within) -> Parsed<Script> {
        let mut text = String::new();
        loop {
            match (self.next(), self.peek()) {
                (None, _) => return self.unexpected("a backquote"),
                (Some('`'), _) => return self.deeper(|cursor| cursor.inner(&text).whole()),
                (Some('\\'), Some('$' | '`' | '\\')) => text.extend(self.next()),
                (Some('\\'), Some('"')) if within == Within::Quotes => text.extend(self.next()),
                (Some(character), _) => text.push(character),
            }
        }
    }

    /// The brackets that belong to a word, whose text so far is `before`.
    fn bracketed(&mut self, before: &str) -> Parsed<Option<Expansion>> {
        if self.eat("<(") || self.eat(">(") {
            return Ok(Some(Expansion::Pipe(self.substituted()?)));
        }
        let what = if ["?(", "*(", "+(", "@(", "!("].iter().any(|sign| self.eat(sign)) {
            Expansion::Pattern(self.deeper(|cursor| cursor.parts(Within::Pattern))?)
        } else if before.ends_with('=') && self.peek() == Some('(') && assigned(before).is_some() && self.eat("(") {
            let mut members = Vec::new();
            self.skip_lines()?;
            while self.is_at_word() {
                members.push(self.deeper(Self::word)?);
                self.skip_lines()?;
            }
            Expansion::Array(members)
        } else {
            return Ok(None);
        };
        self.require(")").map(|()| Some(what))
    }

    /// A line that ends in here does not start a document that was promised outside.
    fn substituted(&mut self) -> Parsed<Script> {
        let outer = (std::mem::take(&mut self.promised), std::mem::replace(&mut self.is_substituting, true));
        let script = self.script();
        self.promised.splice(..0, outer.0);
        self.is_substituting = outer.1;
        script.and_then(|script| self.require(")").map(|()| script))
    }

    /// `None`, with the cursor where it was, unless `opener` starts what `))` ends. Two brackets may also open subshells.
    pub fn arithmetic(&mut self, opener: &str) -> Option<Word> {
        let (start, promised) = (self.rest, self.promised.len());
        let sum = self.eat(opener).then(|| self.parts(Within::Sum('(', ')')).ok()).flatten().filter(|_| self.eat("))"));
        if sum.is_none() && start.starts_with(opener) {
            self.retries.update(|count| count + 1);
            self.rest = start;
            self.promised.truncate(promised);
        }
        sum
    }

    /// What follows a `$`, or `None` where that stands for itself.
    fn expansion(&mut self, is_quoted: bool) -> Parsed<Option<Expansion>> {
        while self.eat("\\\n") {}
        Ok(Some(if let Some(sum) = self.arithmetic("((") {
            Expansion::Arithmetic(sum)
        } else if self.eat("(") {
            Expansion::Output(self.substituted()?)
        } else if self.eat("[") {
            let sum = self.parts(Within::Sum('[', ']'))?;
            self.require("]").map(|()| Expansion::Arithmetic(sum))?
        } else if ["{ ", "{\t", "{\n", "{|"].iter().any(|sign| self.eat(sign)) {
            let script = self.script()?;
            self.require("}").map(|()| Expansion::Output(script))?
        } else if self.eat("{") {
            let name = Some(self.eat_while(is_in_name).to_owned()).filter(|name| !name.is_empty());
            let name = name.or_else(|| self.special()).unwrap_or_default();
            let rest = self.parts(Within::Braces(is_quoted))?;
            self.require("}").map(|()| Expansion::Variable { name, rest })?
        } else {
            let name = self.special().unwrap_or_else(|| self.eat_while(is_in_name).into());
            return Ok((!name.is_empty()).then_some(Expansion::Variable { name, rest: Word::new() }));
        }))
    }

    fn special(&mut self) -> Option<String> {
        self.peek().filter(|next| next.is_ascii_digit() || "@*#?-$!".contains(*next))?;
        self.next().map(String::from)
    }
}

/// With C's escapes worked out, as `$'…'` and `printf` do it.
pub fn unescape(text: &str) -> String {
    let (mut bytes, mut cursor) = (Vec::new(), Cursor::new(text));
    loop {
        bytes.extend(cursor.eat_while(|character| character != '\\').bytes());
        if !cursor.eat("\\") {
            return String::from_utf8_lossy(&bytes).into();
        }
        let (skipped, radix, most) = match cursor.peek() {
            Some('x') => (1, 16, 2),
            Some('u') => (1, 16, 4),
            Some('U') => (1, 16, 8),
            _ => (0, 8, 3),
        };
        let after = &cursor.rest[skipped..];
        let (digits, rest) = after.split_at(after.chars().take(most).take_while(|digit| digit.is_digit(radix)).count());
        if let Ok(number) = u32::from_str_radix(digits, radix) {
            cursor.rest = rest;
            match char::from_u32(number).filter(|_| most > 3) {
                Some(character) => bytes.extend(character.to_string().bytes()),
                None => bytes.push(number as u8),
            }
        } else if let Some(at) = cursor.peek().and_then(|next| "abefnrtv\\'\"?".find(next)) {
            cursor.next();
            bytes.push(b"\x07\x08\x1b\x0c\n\r\t\x0b\\'\"?"[at]);
        } else {
            bytes.push(b'\\');
        }
    }
}
