//! Writes to `/shared`, in words.

use sandtree_log::{SharedChange, SharedKind, SharedWriter, SharedWrites};

use super::{letter, numbers, some};

pub fn headline(SharedWrites { calls, descendants, others, .. }: &SharedWrites) -> String {
    let own = (!calls.is_empty()).then(|| format!("call {}", numbers(calls)));
    let below = |SharedWriter { sandbox, calls }: &SharedWriter| format!("call {} of \"{sandbox}\"", numbers(calls));
    let rest = match others {
        0 => None,
        1 => Some("another sandbox".into()),
        count => Some(format!("one of {count} other sandboxes")),
    };
    match Vec::from_iter(own.into_iter().chain(descendants.iter().map(below)).chain(rest)) {
        writers if writers.is_empty() => "in /shared, outside any call:".into(),
        writers => format!("in /shared, by {}:", writers.join(", or ")),
    }
}

pub fn details(writes: &SharedWrites) -> Vec<String> {
    let line = |SharedChange { path, change, kind }: &SharedChange| {
        format!("{} /shared/{path}{}", letter(*change), if *kind == SharedKind::Folder { "/" } else { "" })
    };
    let mut lines = some(writes.changes.iter().map(line).collect());
    lines.extend(writes.unread.iter().map(|folder| format!("not looked at: some of what is in /shared/{folder}")));
    lines
}
