//! The commands that hold other commands.

use std::rc::Rc;

use crate::cursor::{Cursor, Parsed, ends_word};
use crate::word::is_in_name;
use crate::{Chain, Command, Form, Joint, Pipeline, Script};

fn alone(command: Command) -> Script {
    let pipeline = Pipeline { is_negated: false, commands: vec![command] };
    vec![Chain { links: vec![(Joint::And, pipeline)], is_background: false }]
}

impl Cursor<'_> {
    /// `None` where a simple command starts here.
    pub fn compound(&mut self) -> Parsed<Option<Form>> {
        self.skip_blanks();
        Ok(Some(if let Some(sum) = self.arithmetic("((") {
            Form::Test(vec![sum])
        } else if self.eat("(") {
            let script = self.body()?;
            self.require(")")?;
            Form::Subshell(script)
        } else if self.eat_keyword("{") {
            Form::Group(self.body_until("}")?)
        } else if self.eat_keyword("if") {
            self.branches()?
        } else if self.eat_keyword("while") || self.eat_keyword("until") {
            Form::While { condition: self.body_until("do")?, body: self.body_until("done")? }
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.repetition()?
        } else if self.eat_keyword("case") {
            self.cases()?
        } else if self.eat_keyword("[[") {
            self.test()?
        } else if self.eat_keyword("coproc") {
            self.coprocess()?
        } else {
            return self.function();
        }))
    }

    fn body(&mut self) -> Parsed<Script> {
        let script = self.script()?;
        if script.is_empty() { self.unexpected("a command") } else { Ok(script) }
    }

    fn body_until(&mut self, keyword: &str) -> Parsed<Script> {
        let script = self.body()?;
        self.require_keyword(keyword).map(|()| script)
    }

    fn branches(&mut self) -> Parsed<Form> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat_keyword("elif") {
            branches.push((self.body_until("then")?, self.body()?));
        }
        let otherwise = if self.eat_keyword("else") { self.body()? } else { Script::new() };
        self.require_keyword("fi").map(|()| Form::If { branches, otherwise })
    }

    fn repetition(&mut self) -> Parsed<Form> {
        self.skip_blanks();
        if let Some(sums) = self.arithmetic("((") {
            let condition = alone(Command { form: Form::Test(vec![sums]), redirects: Vec::new() });
            return Ok(Form::While { condition, body: self.repeated()? });
        }
        let name = self.word_with_source()?.0.into();
        self.skip_lines()?;
        let mut words = self.eat_keyword("in").then(Vec::new);
        while let Some(words) = &mut words {
            self.skip_blanks();
            if !self.is_at_word() {
                break;
            }
            words.push(self.word()?);
        }
        Ok(Form::For { name, words, body: self.repeated()? })
    }

    fn repeated(&mut self) -> Parsed<Script> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.eat_keyword("{") {
            return self.body_until("}");
        }
        self.require_keyword("do")?;
        self.body_until("done")
    }

    fn cases(&mut self) -> Parsed<Form> {
        let (mut words, mut bodies) = (vec![self.word()?], Vec::new());
        self.skip_lines()?;
        self.require_keyword("in")?;
        loop {
            self.skip_lines()?;
            if self.is_at_keyword("esac") {
                break;
            }
            self.eat("(");
            loop {
                words.push(self.word()?);
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.require(")")?;
            bodies.push(self.script()?);
            if ![";;&", ";;", ";&"].iter().any(|sign| self.eat(sign)) {
                break;
            }
        }
        self.require_keyword("esac").map(|()| Form::Case { words, bodies })
    }

    /// Its operators are passed over: none of them runs or redirects anything.
    fn test(&mut self) -> Parsed<Form> {
        let mut words = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(Form::Test(words));
            } else if self.is_at_word() {
                words.push(self.word()?);
            } else if self.next().is_none() {
                return self.unexpected("`]]`");
            }
            // In a regular expression, `#` after a bracket or a bar starts no comment.
            self.eat("#");
        }
    }

    /// It has a name only before a compound command.
    fn coprocess(&mut self) -> Parsed<Form> {
        self.skip_blanks();
        let start = self.rest;
        self.eat_while(is_in_name);
        self.skip_blanks();
        let openers = ["{", "while", "until", "for", "if", "case"];
        if self.peek() != Some('(') && !openers.iter().any(|opener| self.is_at_keyword(opener)) {
            self.rest = start;
        }
        Ok(Form::Subshell(alone(self.command()?)))
    }

    fn function(&mut self) -> Parsed<Option<Form>> {
        let start = self.rest;
        let is_announced = self.eat_keyword("function");
        self.skip_blanks();
        let name = self.eat_while(|character| !ends_word(character) && !"$`'\"\\=".contains(character));
        self.skip_blanks();
        let after =
            self.rest.strip_prefix('(').and_then(|after| after.trim_start_matches([' ', '\t']).strip_prefix(')'));
        if name.is_empty() || !(is_announced || after.is_some()) {
            self.rest = start;
            return Ok(None);
        }
        self.rest = after.unwrap_or(self.rest);
        self.skip_lines()?;
        match self.command()? {
            Command { form: Form::Simple { .. }, .. } => self.fault("a function's body needs braces"),
            body => Ok(Some(Form::Function { name: name.into(), body: Rc::new(body) })),
        }
    }
}
