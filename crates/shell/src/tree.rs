//! What a script consists of, as far as that bears on what it runs, reads and writes.

use std::cell::OnceCell;
use std::rc::Rc;

pub type Script = Vec<Chain>;

/// Pipelines with `&&` and `||` between them. The first one's joint is [`Joint::And`].
#[derive(Debug)]
pub struct Chain {
    pub links: Vec<(Joint, Pipeline)>,
    pub is_background: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joint {
    And,
    Or,
}

#[derive(Debug)]
pub struct Pipeline {
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Command {
    pub form: Form,
    /// Each with the descriptor that it changes.
    pub redirects: Vec<(u32, Redirect)>,
}

#[derive(Debug)]
pub enum Form {
    Simple {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Group(Script),
    Subshell(Script),
    /// Each condition with its body.
    If {
        branches: Vec<(Script, Script)>,
        otherwise: Script,
    },
    /// Also `until`, and `for` with arithmetic.
    While {
        condition: Script,
        body: Script,
    },
    /// Also `select`. Without words it goes over the arguments.
    For {
        name: String,
        words: Option<Vec<Word>>,
        body: Script,
    },
    /// The subject and all the patterns, and the bodies.
    Case {
        words: Vec<Word>,
        bodies: Vec<Script>,
    },
    Function {
        name: String,
        body: Rc<Command>,
    },
    /// `[[ … ]]` and `(( … ))`, which run nothing but their words' expansions.
    Test(Vec<Word>),
}

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    /// With `+=` or a subscript, where the earlier value counts too.
    pub is_partial: bool,
    pub value: Word,
}

#[derive(Debug)]
pub enum Redirect {
    Read(Word),
    Write(Word),
    /// `>&WORD`, where the word is a descriptor or a file.
    Duplicate(Word),
    /// A here-string, or a here-document, whose text comes only after its line has ended.
    Text(Rc<OnceCell<Word>>),
}

pub type Word = Vec<Part>;

#[derive(Debug)]
pub enum Part {
    /// Braces, `~` and wildcards in it count.
    Bare(String),
    Quoted(String),
    Expansion {
        what: Expansion,
        is_quoted: bool,
    },
}

#[derive(Debug)]
pub enum Expansion {
    /// `$NAME`, or `${NAME…}` with what follows the name.
    Variable {
        name: String,
        rest: Word,
    },
    /// `$(…)` and backquotes.
    Output(Script),
    /// `<(…)` and `>(…)`.
    Pipe(Script),
    Arithmetic(Word),
    /// An extended pattern, as in `!(a|b)`.
    Pattern(Word),
    /// What follows `NAME=` in brackets.
    Array(Vec<Word>),
}
