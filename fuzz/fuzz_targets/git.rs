//! Lists of refs, and the config that a sandbox is given.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memchr::memmem;
use sandtree_fuzz::{parts, scratch};
use sandtree_git::refs::Refs;
use sandtree_git::{Config, User};

fn scrubbed(config: &[u8]) -> Option<Vec<u8>> {
    let (folder, file) = (scratch(), scratch().join("config"));
    std::fs::write(&file, config).unwrap();
    Config::scrubbed(&file, &User { home: folder.into(), folder: folder.into(), global: None }, folder).ok()
}

fuzz_target!(|bytes: &[u8]| {
    let [list, current] = parts(bytes);
    let refs = Refs::parse(list, current);
    for name in refs.tips.keys().chain(&refs.current) {
        let bytes = name.as_bytes();
        assert!(sandtree_files::RelPath::new(bytes).is_some() && !bytes.starts_with(b"-"));
        assert!(!bytes.iter().any(|byte| byte.is_ascii_control() || *byte == b' '));
        assert!(!name.to_string().contains(sandtree_files::escape::is_unsafe));
        refs.is_in_the_way(name);
    }
    // An include would read the machine's files.
    if memmem::find(&bytes.to_ascii_lowercase(), b"include").is_none()
        && let Some(clean) = scrubbed(bytes)
    {
        // So no value can break out of its quotes, and no removal puts a new login together.
        let again = scrubbed(&clean).unwrap();
        let lines = |text: &[u8]| {
            let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"["));
            Vec::from_iter(lines.map(|line| line.escape_ascii().to_string()))
        };
        assert_eq!(lines(&again), lines(&clean));
    }
});
