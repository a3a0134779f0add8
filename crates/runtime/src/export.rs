//! `export`: the record of a sandbox and of all that was forked from it, dropped or not.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_export::{Branch, Exported, write_eval};
use sandtree_log::What;

use crate::{Logged, Project, Sandbox};

impl Project {
    /// A name can have been several sandboxes'. A child's first event follows its parent's of the fork.
    fn child_log(&self, name: &str, parent: &Branch, forked: &str) -> Option<Branch> {
        let born = |(id, log): (String, sandtree_log::Log)| {
            let first = log.reader(0).next()?.ok()?;
            let is_its = matches!(&first.what, What::Forked { parent: own, .. } if *own == parent.name);
            (is_its && *first.time >= *forked).then(|| (first.time, Branch { name: name.into(), id, log }))
        };
        let (_, child) = self.logs_named(name).into_iter().filter_map(born).min_by(|a, b| a.0.cmp(&b.0))?;
        // Its keeper may have been killed.
        let _ = name.parse().and_then(|name| Sandbox::load(self, &name)).map(|it| it.map(Sandbox::into_log));
        Some(child)
    }

    /// Replaces `file` only with a whole one.
    pub fn export_eval(&self, Logged { name, log, .. }: Logged, file: &Path) -> Result<Exported> {
        let id = log.head.extension().unwrap_or_default().to_string_lossy().into_owned();
        let (root, action) = (Branch { name: name.to_string(), id, log }, || format!("write {}", file.display()));
        let draft = file.with_added_extension(sandtree_files::random_hex(8));
        let out = File::create_new(&draft).doing(action)?;
        write_eval(&root, &|name, parent, forked| self.child_log(name, parent, forked), BufWriter::new(out))
            .and_then(|exported| fs::rename(&draft, file).doing(action).map(|()| exported))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
