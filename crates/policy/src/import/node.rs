//! A value in another tool's file. It remembers which of its fields were asked for, so that none is dropped unseen.

use std::cell::{Cell, RefCell};

use crate::document::is_invisible;

/// A file that its own tool would not take either.
pub(super) struct Fault {
    pub line: usize,
    pub cause: String,
    pub hint: &'static str,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

#[derive(Clone)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
    /// Empty for a member of a list.
    pub key: String,
    /// The keys from the top, with dots.
    pub field: String,
    asked: RefCell<Vec<&'static str>>,
    is_settled: Cell<bool>,
}

impl Node {
    pub fn new(line: usize, value: Value) -> Self {
        Self {
            line,
            value,
            key: String::new(),
            field: String::new(),
            asked: RefCell::default(),
            is_settled: false.into(),
        }
    }

    /// Names it and all below it.
    pub fn name(&mut self, above: &str) {
        let dot = if above.is_empty() || self.key.is_empty() { "" } else { "." };
        self.field = format!("{above}{dot}{:.60}", self.key);
        if let Value::List(members) | Value::Map(members) = &mut self.value {
            members.iter_mut().for_each(|member| member.name(&self.field));
        }
    }

    /// For a finding about a field whose value may be a secret.
    pub fn without_value(&self) -> Self {
        Self { field: self.field.clone(), key: self.key.clone(), ..Self::new(self.line, Value::Null) }
    }

    /// `why` completes a sentence that starts with the field.
    pub fn fault(&self, why: impl std::fmt::Display) -> Fault {
        let hint = "correct the field, so that its own tool would take it";
        Fault { line: self.line, cause: format!("`{}` {why}", self.field), hint }
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(&self.value, Value::Map(fields) if fields.iter().any(|field| field.key == key))
    }

    /// A null counts as absent.
    pub fn get(&self, key: &'static str) -> Result<Option<&Self>, Fault> {
        let Value::Map(fields) = &self.value else { return Err(self.fault("needs fields")) };
        self.asked.borrow_mut().push(key);
        Ok(fields.iter().find(|field| field.key == key && !matches!(field.value, Value::Null)))
    }

    pub fn need(&self, key: &'static str) -> Result<&Self, Fault> {
        self.get(key)?.ok_or_else(|| self.fault(format!("needs `{key}`")))
    }

    /// The members of the list at `key`.
    pub fn list(&self, key: &'static str) -> Result<&[Self], Fault> {
        match self.get(key)? {
            None => Ok(&[]),
            Some(Self { value: Value::List(members), .. }) => Ok(members),
            Some(other) => Err(other.fault("needs a list")),
        }
    }

    /// The members of the map at `key`, whose keys are the user's own names.
    pub fn named(&self, key: &'static str) -> Result<&[Self], Fault> {
        let Some(map) = self.get(key)? else { return Ok(&[]) };
        let Value::Map(members) = &map.value else { return Err(map.fault("needs names, each with its value")) };
        Ok(members)
    }

    pub fn raw(&self) -> Result<&str, Fault> {
        if let Value::Text(text) = &self.value { Ok(text) } else { Err(self.fault("needs one value")) }
    }

    /// With no space around it, and nothing in it that cannot be seen.
    pub fn text(&self) -> Result<&str, Fault> {
        let text = self.raw()?;
        match text.trim().chars().find(|&character| is_invisible(character)) {
            Some(odd) => Err(self.fault(format!("has the character U+{:04X}", u32::from(odd)))),
            None => Ok(text.trim()),
        }
    }

    pub fn switch(&self) -> Result<bool, Fault> {
        Ok(self.choice(&["true", "false"])? == "true")
    }

    pub fn is_on(&self, key: &'static str) -> Result<bool, Fault> {
        self.get(key)?.map_or(Ok(false), Self::switch)
    }

    pub fn choice(&self, names: &[&'static str]) -> Result<&'static str, Fault> {
        let choices = Vec::from_iter(names.iter().map(|name| (*name, *name)));
        crate::spelling::choice(self.text()?.as_bytes(), &choices).map_err(|why| self.fault(why))
    }

    /// Whether it asks for nothing: false, or an empty list.
    pub fn is_off(&self) -> bool {
        matches!(&self.value, Value::List(members) if members.is_empty()) || self.switch().is_ok_and(|is_on| !is_on)
    }

    /// The fields that nobody has asked for so far.
    pub fn others(&self) -> Vec<&Self> {
        let Value::Map(fields) = &self.value else { return Vec::new() };
        fields.iter().filter(|field| !self.asked.borrow().contains(&&*field.key)).collect()
    }

    /// The user is told of it as a whole, which covers all that is in it.
    pub fn settle(&self) {
        self.is_settled.set(true);
    }

    /// Calls `visit` with each field that was neither asked for nor settled, and a known name that is like it.
    pub fn each_unknown(&self, visit: &mut dyn FnMut(&Self, Option<&str>)) {
        let (Value::List(members) | Value::Map(members)) = &self.value else { return };
        let asked = self.asked.borrow();
        for member in members.iter().filter(|member| !member.is_settled.get()) {
            // Nothing is asked of a list, or of a map of names.
            if asked.is_empty() || asked.contains(&&*member.key) {
                member.each_unknown(visit);
            } else {
                let key = format!("{:.60}", member.key);
                let nearest = crate::spelling::nearest(&key, asked.iter().copied());
                visit(member, (strsim::jaro(&key.to_lowercase(), &nearest.to_lowercase()) > 0.7).then_some(nearest));
            }
        }
    }
}
