//! A program's arguments as options and operands, by the usual conventions.
//!
//! A list of options is their names with spaces between, as in `"-t --target-directory"`.

pub(crate) struct Options<'a> {
    given: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|one| one == name)
}

impl<'a> Options<'a> {
    /// Options may follow operands. Those in `valued` take a value.
    pub fn new(arguments: &'a [String], valued: &str) -> Self {
        let (mut options, mut rest) = Self::leading(arguments, valued);
        while let Some((operand, after)) = rest.split_first() {
            if arguments[..arguments.len() - rest.len()].last().is_some_and(|last| last == "--") {
                options.operands.extend(rest.iter().map(String::as_str));
                break;
            }
            let (more, after) = Self::leading(after, valued);
            options.operands.push(operand);
            options.given.extend(more.given);
            rest = after;
        }
        options
    }

    /// The options before the first operand, and all from there on.
    pub fn leading(arguments: &'a [String], valued: &str) -> (Self, &'a [String]) {
        let (mut given, mut rest) = (Vec::new(), arguments.iter());
        while let Some(word) = rest.as_slice().first().filter(|word| word.len() > 1 && word.starts_with('-')) {
            rest.next();
            let mut next = || rest.next().map(String::as_str);
            if word == "--" {
                break;
            } else if let Some((name, value)) = word.split_once('=').filter(|_| word.starts_with("--")) {
                given.push((name.into(), Some(value)));
            } else if word.starts_with("--") {
                given.push((word.clone(), is_among(word, valued).then(next).flatten()));
            } else {
                for (at, letter) in word.char_indices().skip(1) {
                    let (name, joined) = (format!("-{letter}"), &word[at + letter.len_utf8()..]);
                    if is_among(&name, valued) {
                        given.push((name, if joined.is_empty() { next() } else { Some(joined) }));
                        break;
                    }
                    given.push((name, None));
                }
            }
        }
        (Self { given, operands: Vec::new() }, rest.as_slice())
    }

    pub fn count(&self, names: &str) -> usize {
        self.given.iter().filter(|(name, _)| is_among(name, names)).count()
    }

    pub fn has(&self, names: &str) -> bool {
        self.count(names) > 0
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &'a str> {
        self.given.iter().filter(move |(name, _)| is_among(name, names)).filter_map(|(_, value)| *value)
    }
}
