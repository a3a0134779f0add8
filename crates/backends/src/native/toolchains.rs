//! The part of a plan that shows toolchains: copy-on-write where that can be had, and always without their logins.

use std::fs;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Status, Tree, optional};

use super::mounts::{Mount, Overlay, Reader, Source};
use super::shown::Shown;
use super::{Plan, spine};
use crate::{Overlays, Toolchain, View, Zone};

impl Plan {
    pub(super) fn add_toolchains(&mut self, view: &View) -> Result<()> {
        let can_share = view.overlays == Overlays::Stored
            && view.image.is_none()
            && spine::below(&self.host_mounts, &self.home).is_empty();
        // One lower layer may not lie in another, and sealed layers are usually in home. So the overlay of home does
        // without them, and serves only what they leave alone.
        let sealed = Vec::from_iter(self.places.sealed.iter().filter(|_| can_share).map(|layer| Tree::open(layer)));
        let is_sealed = |place: &RelPath, host: Option<&Path>| {
            sealed.iter().any(|layer| !layer.as_ref().is_ok_and(|layer| leaves_alone(layer, place, host)))
        };
        let (lowers, upper) = (vec![self.home.clone()], Zone::Tools.place());
        let mut shared = Overlay { lowers, upper, skips_sealed: true, ..Overlay::default() };
        let mut has_all_of_home = !is_sealed(&Zone::Private.place(), None);
        for toolchain in view.toolchains.iter().filter(|found| !view.is_hidden(&found.folder) && found.folder.is_dir())
        {
            if view.overlays == Overlays::None {
                self.add_fixed_toolchain(toolchain, view).doing(|| format!("look at {}", toolchain.folder))?;
                continue;
            }
            let mut overlay = Overlay { is_in_memory: view.overlays == Overlays::InMemory, ..masked(toolchain, view) };
            let folder = toolchain.folder.to_path_buf();
            match RelPath::below(&self.home, &folder) {
                Some(place) if can_share && !is_sealed(&toolchain.place(&self.home), Some(&folder)) => {
                    shared.hidden.extend(overlay.hidden.iter().map(|path| place.join(path.as_bytes())));
                    shared
                        .replaced
                        .extend(overlay.replaced.into_iter().map(|(path, bytes)| (place.join(path.as_bytes()), bytes)));
                    self.add(folder, Source::Tools(place));
                }
                place => {
                    has_all_of_home &= place.is_none();
                    overlay.upper = toolchain.place(&self.home);
                    self.add_overlay(&folder, overlay)?;
                }
            }
        }
        match self.mounts.iter().any(Mount::is_tools) {
            true if has_all_of_home => self.shared = shared,
            true => self.tools = Some(shared),
            false => {}
        }
        Ok(())
    }

    fn add_fixed_toolchain(&mut self, toolchain: &Toolchain, view: &View) -> std::io::Result<()> {
        let Overlay { mut hidden, replaced, .. } = masked(toolchain, view);
        for (file, bytes) in replaced {
            self.add(file.under(&toolchain.folder), Source::File(bytes));
            hidden.push(file);
        }
        self.add_read_only(Shown { hidden, ..Shown::new(&toolchain.folder, Reader::User, view) })
    }
}

/// Whether `layer` is known to have nothing in `folder`, and no other mode for it than `host` has.
fn leaves_alone(layer: &Tree, folder: &RelPath, host: Option<&Path>) -> bool {
    let mode = |status: std::io::Result<Option<Status>>| Some(status.ok()??.mode & 0o777);
    let is_like = |host: &Path| mode(layer.status(folder)) == mode(Status::at(rustix::fs::CWD, host));
    optional(layer.names(folder)).is_ok_and(|names| names.is_none_or(|it| it.is_empty() && host.is_none_or(is_like)))
}

/// The layer that takes the credentials out of `toolchain`.
fn masked(toolchain: &Toolchain, view: &View) -> Overlay {
    let mut overlay = Overlay { hidden: toolchain.credentials.clone(), ..Overlay::default() };
    overlay.hidden.extend(view.hidden_below(&toolchain.folder));
    for file in toolchain.settings.iter().filter(|file| !view.is_hidden(&file.under(&toolchain.folder))) {
        // What is not there now stays absent, since the host could put a token in it later.
        match fs::read_to_string(file.under(&toolchain.folder)).ok().and_then(without_tokens) {
            Some(text) => overlay.replaced.push((file.clone(), text.into_bytes())),
            None => overlay.hidden.push(file.clone()),
        }
    }
    overlay
}

/// `None` where there may be a token and the file cannot be parsed.
fn without_tokens(text: String) -> Option<String> {
    fn scrub(table: &mut toml::Table) {
        table.retain(|key, _| !key.to_ascii_lowercase().contains("token") && key != "secret-key");
        table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(scrub);
    }
    if !["token", "secret-key"].iter().any(|word| text.to_ascii_lowercase().contains(word)) {
        return Some(text);
    }
    let mut table: toml::Table = text.parse().ok()?;
    scrub(&mut table);
    toml::to_string(&table).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_leave_cargo_settings_and_the_rest_stays() {
        let clean = without_tokens("[registries.a]\nindex = \"i\"\ntoken = \"CANARY\"\n".into()).unwrap();
        assert!(clean.contains("index = \"i\"") && !clean.contains("CANARY"));
        assert_eq!(without_tokens("token = CANARY".into()), None);
    }
}
