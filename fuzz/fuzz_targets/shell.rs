//! bash's grammar.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sandtree_shell::{Form, Part, parse, unescape};

/// The one word that `source` is, where nothing in it expands.
fn spelling(source: &str) -> String {
    let script = parse(&format!(": {source}")).unwrap();
    let ([chain], false) = (&script[..], script[0].is_background) else { panic!("{script:?}") };
    let Form::Simple { words, .. } = &chain.links[0].1.commands[0].form else { panic!("{script:?}") };
    let [_, word] = &words[..] else { panic!("{words:?}") };
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Quoted(text) => text.clone(),
        Part::Expansion { .. } => panic!("{part:?}"),
    };
    word.iter().map(text).collect()
}

fuzz_target!(|text: &str| {
    drop((parse(text).map_err(|fault| fault.to_string()), unescape(text)));
    if text.contains('\0') {
        return;
    }
    let escaped = |marks: &str| {
        String::from_iter(text.chars().flat_map(|one| marks.contains(one).then_some('\\').into_iter().chain([one])))
    };
    assert_eq!(spelling(&sandtree_policy::quoted(text)), text);
    assert_eq!(spelling(&format!("\"{}\"", escaped("$`\"\\"))), text);
    assert_eq!(spelling(&format!("$'{}'", escaped("'\\"))), text);
});
