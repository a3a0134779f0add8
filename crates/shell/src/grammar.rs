//! Lists, pipelines, simple commands and redirections.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::cursor::{Cursor, Parsed, Promised, ends_word};
use crate::word::{Within, is_in_name};
use crate::{Assignment, Chain, Command, Form, Joint, Part, Pipeline, Redirect, Script, Word, is_name};

/// The keywords that end a list.
const CLOSERS: &[&str] = &["then", "elif", "else", "fi", "do", "done", "esac", "}"];

/// Longer ones first.
const REDIRECTS: &[&str] = &["<<<", "<<-", "&>>", "<<", "<&", "<>", ">>", ">&", ">|", "&>", "<", ">"];

/// The name, and whether the earlier value counts, where `source` is an assignment.
pub(crate) fn assigned(source: &str) -> Option<(&str, bool)> {
    let (name, after) = source.split_at(source.find(|character| !is_in_name(character))?);
    let is_subscripted = after.starts_with('[') && (after.contains("]=") || after.contains("]+="));
    let is_partial = is_subscripted || after.starts_with("+=");
    (is_name(name) && (is_partial || after.starts_with('='))).then_some((name, is_partial))
}

impl<'a> Cursor<'a> {
    pub fn whole(mut self) -> Parsed<Script> {
        if self.rest.contains('\0') {
            return self.fault("it has a NUL");
        }
        let script = self.script()?;
        // Single quotes in a sum drop a fault, and with it the commands between them.
        self.require_few_retries()?;
        if self.rest.is_empty() { Ok(script) } else { self.unexpected("a command") }
    }

    /// Up to whatever cannot start a command.
    pub fn script(&mut self) -> Parsed<Script> {
        let mut script = Script::new();
        loop {
            self.skip_lines()?;
            if self.peek().is_none_or(|next| matches!(next, ')' | ';'))
                || CLOSERS.iter().any(|closer| self.is_at_keyword(closer))
            {
                return Ok(script);
            }
            let links = self.links()?;
            let is_background = self.eat("&");
            script.push(Chain { links, is_background });
            let ends_case = self.rest.starts_with(";;") || self.rest.starts_with(";&");
            if !is_background && self.peek() != Some('\n') && (ends_case || !self.eat(";")) {
                return Ok(script);
            }
        }
    }

    fn links(&mut self) -> Parsed<Vec<(Joint, Pipeline)>> {
        let mut links = vec![(Joint::And, self.pipeline()?)];
        while let Some((_, joint)) = [("&&", Joint::And), ("||", Joint::Or)].iter().find(|(sign, _)| self.eat(sign)) {
            self.skip_lines()?;
            links.push((*joint, self.pipeline()?));
        }
        Ok(links)
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let mut is_negated = false;
        loop {
            if self.eat_keyword("!") {
                is_negated = !is_negated;
            } else if self.eat_keyword("time") {
                while self.eat_keyword("-p") || self.eat_keyword("--") {}
            } else {
                break;
            }
        }
        let mut commands = vec![self.command()?];
        while !self.rest.starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.skip_lines()?;
            commands.push(self.command()?);
        }
        Ok(Pipeline { is_negated, commands })
    }

    /// Leaves the cursor after any blanks.
    pub fn command(&mut self) -> Parsed<Command> {
        self.deeper(|cursor| {
            let Some(form) = cursor.compound()? else { return cursor.simple() };
            let mut redirects = Vec::new();
            while let Some(redirect) = cursor.redirect()? {
                redirects.push(redirect);
            }
            Ok(Command { form, redirects })
        })
    }

    fn simple(&mut self) -> Parsed<Command> {
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        if CLOSERS.iter().any(|closer| self.is_at_keyword(closer)) {
            return self.unexpected("a command");
        }
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if !self.is_at_word() {
                break;
            } else {
                let (source, word) = self.word_with_source()?;
                match assigned(source).filter(|_| words.is_empty()) {
                    Some((name, is_partial)) => assignments.push(assignment(name, is_partial, word)),
                    None => words.push(word),
                }
            }
        }
        if assignments.is_empty() && words.is_empty() && redirects.is_empty() {
            return self.unexpected("a command");
        }
        Ok(Command { form: Form::Simple { assignments, words }, redirects })
    }

    pub fn is_at_word(&self) -> bool {
        self.peek().is_some_and(|next| !ends_word(next)) || self.rest.starts_with("<(") || self.rest.starts_with(">(")
    }

    pub fn word(&mut self) -> Parsed<Word> {
        self.skip_blanks();
        if self.is_at_word() { self.parts(Within::Word) } else { self.unexpected("a word") }
    }

    pub fn word_with_source(&mut self) -> Parsed<(&'a str, Word)> {
        self.skip_blanks();
        let start = self.rest;
        let word = self.word()?;
        Ok((&start[..start.len() - self.rest.len()], word))
    }

    fn redirect(&mut self) -> Parsed<Option<(u32, Redirect)>> {
        self.skip_blanks();
        let start = self.rest;
        // `{NAME}>FILE` takes a free descriptor.
        let number = match self.eat("{") {
            true => (is_name(self.eat_while(is_in_name)) && self.eat("}")).then_some("10"),
            false => Some(self.eat_while(|character| character.is_ascii_digit())),
        };
        let fits = |sign: &&&str| self.rest.starts_with(**sign) && (number == Some("") || !sign.starts_with('&'));
        let Some((number, &sign)) = number.zip(REDIRECTS.iter().find(fits)).filter(|_| !self.is_at_word()) else {
            self.rest = start;
            return Ok(None);
        };
        self.eat(sign);
        let (source, word) = self.word_with_source()?;
        let redirect = match sign {
            "<<<" => Redirect::Text(Rc::new(word.into())),
            "<<" | "<<-" => {
                let (text, is_literal) = (Rc::new(OnceCell::new()), source.contains(['\'', '"', '\\']));
                let end = spelling(&word).unwrap_or_else(|| source.replace(['\'', '"', '\\'], ""));
                self.promised.push(Promised { end, is_literal, strips_tabs: sign == "<<-", text: text.clone() });
                Redirect::Text(text)
            }
            "<" => Redirect::Read(word),
            "<&" | ">&" => Redirect::Duplicate(word),
            _ => Redirect::Write(word),
        };
        Ok(Some((number.parse().unwrap_or(u32::from(!sign.starts_with('<'))), redirect)))
    }
}

/// The text of a word that has no expansion.
fn spelling(word: &Word) -> Option<String> {
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Quoted(text) => Some(text.clone()),
        Part::Expansion { .. } => None,
    };
    word.iter().map(text).collect()
}

/// An expansion in a subscript stays in the value, since it runs too.
fn assignment(name: &str, is_partial: bool, mut value: Word) -> Assignment {
    if let Some(Part::Bare(text)) = value.first_mut() {
        *text = text.split_once('=').map_or("", |(_, after)| after).into();
    }
    Assignment { name: name.into(), is_partial, value }
}
