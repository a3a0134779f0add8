//! Tells a Markdown text's code from its prose, in one pass. Where it is in doubt it says prose, which is checked.

pub struct Piece<'a> {
    pub text: &'a str,
    pub is_code: bool,
}

/// How many runs of backticks in a line may go unmatched, before the rest counts as prose. Each costs a search.
const MAX_UNMATCHED: usize = 8;

/// Together they are the whole text. No piece goes past the end of a line.
pub fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let (mut fence, mut is_in_html) = (None::<&str>, false);
    text.split_inclusive('\n').flat_map(move |line| {
        let start = line.trim_start();
        let marks = ['`', '~'].map(|mark| &start[..start.len() - start.trim_start_matches(mark).len()]);
        let marks = marks.into_iter().find(|marks| marks.len() >= 3);
        let is_fenced = match (fence, marks) {
            (Some(open), _) => {
                fence =
                    fence.filter(|_| !marks.is_some_and(|marks| marks.starts_with(open) && marks == start.trim_end()));
                true
            }
            (None, Some(marks)) if !is_in_html && !start[marks.len()..].contains('`') => {
                fence = Some(marks);
                true
            }
            (None, _) => false,
        };
        // Backticks mean nothing in a block of HTML, which ends at an empty line.
        is_in_html = !is_fenced && !start.is_empty() && (is_in_html || start.starts_with('<'));
        let mut spans = Spans { rest: line, code: 0, unmatched: if is_in_html { MAX_UNMATCHED } else { 0 } };
        spans.code = if is_fenced { line.len() } else { 0 };
        spans
    })
}

/// The pieces of one line.
struct Spans<'a> {
    rest: &'a str,
    /// The length of the code that `rest` starts with.
    code: usize,
    unmatched: usize,
}

/// The start and end of the first run of backticks from `from` on.
fn backticks(text: &str, from: usize) -> Option<(usize, usize)> {
    let start = from + text[from..].find('`')?;
    Some((start, text.len() - text[start..].trim_start_matches('`').len()))
}

impl Spans<'_> {
    /// The start and end of the next span of code.
    fn next_span(&mut self) -> Option<(usize, usize)> {
        let (text, mut from) = (self.rest, 0);
        while self.unmatched < MAX_UNMATCHED {
            let (start, end) = backticks(text, from)?;
            let mut later = std::iter::successors(backticks(text, end), |&(_, end)| backticks(text, end));
            match later.find(|run| run.1 - run.0 == end - start).filter(|_| !text[..start].ends_with('\\')) {
                Some((_, end)) => return Some((start, end)),
                None => (from, self.unmatched) = (end, self.unmatched + 1),
            }
        }
        None
    }
}

impl<'a> Iterator for Spans<'a> {
    type Item = Piece<'a>;

    fn next(&mut self) -> Option<Piece<'a>> {
        if self.rest.is_empty() {
            return None;
        }
        let (is_code, mut length) = (self.code > 0, std::mem::take(&mut self.code));
        if !is_code {
            (length, self.code) = self.next_span().map_or((self.rest.len(), 0), |(start, end)| (start, end - start));
        }
        let (text, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(Piece { text, is_code })
    }
}

/// Whether showing `target` would ask another machine.
pub fn is_remote(target: &str) -> bool {
    let target = target.trim_start();
    let has_scheme = target.split('/').next().is_some_and(|first| first.contains([':', '&', '\\']));
    (has_scheme || target.starts_with("//"))
        && !target.starts_with("data:")
        && !target.starts_with(crate::index::SCHEME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_prose_and_nothing_is_lost() {
        let text = "a `b` ``c`d`` \\`e\n````sh\nf\n```\n````\n<p>`g`\n```\n\n`h";
        let all = |is_code| pieces(text).filter(|it| it.is_code == is_code).map(|it| it.text).collect::<String>();
        assert_eq!(all(true), "`b```c`d``````sh\nf\n```\n````\n");
        assert_eq!(all(false), "a   \\`e\n<p>`g`\n```\n\n`h");
        assert_eq!(pieces(text).map(|piece| piece.text).collect::<String>(), text);
    }
}
