//! `fork --at`: a layer that takes a sandbox's workspace back to the end of one of its calls.
//!
//! It is below the child's own layers, so those files are what the child starts from, and no change of the child's.

use std::fs;

use sandtree_backends::Zone;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree, random_hex};
use sandtree_log::{Lost, Rewind, Sources, What};

use crate::sealed::LAYERS;
use crate::{ForkOptions, Sandbox, laying};

impl Sandbox<'_> {
    /// All that has changed since the call ended. Call 0 stands for the sandbox's start.
    fn rewind_to(&self, call: u64) -> Result<Rewind> {
        let (mut rewind, mut is_past) = (Rewind::default(), call == 0);
        for event in self.log().reader(0) {
            match event? {
                event if matches!(event.what, What::Forked { .. }) => {}
                event if is_past => rewind.add(event.files),
                event => is_past = matches!(event.what, What::Call(ended) if ended.started.call == call),
            }
        }
        match self.log().head() {
            _ if is_past => Ok(rewind),
            Some(head) if call <= head.calls => {
                let message = format!("call {call} of \"{}\" is still running", self.name);
                Err(Error::new("call_running", message, format!("`sandtree wait {} {call}` waits for it", self.name)))
            }
            _ => Err(self.no_such_call(call)),
        }
    }

    /// Puts that layer on top of `layers`, which show the files as the log has them. Gives what it cannot restore.
    pub(crate) fn add_earlier_layer(
        &self,
        call: u64,
        layers: &mut Vec<RelPath>,
        options: &ForkOptions,
        progress: &dyn Progress,
    ) -> Result<Vec<Lost>> {
        self.log().verify()?;
        let sandboxes = self.project.sandboxes_folder();
        let (kept, below) = (self.kept(), self.below(layers.iter().map(|layer| layer.under(&sandboxes)).collect())?);
        let sources = Sources { kept: &kept, below: &below, workspace: None, progress };
        let (versions, lost) = self.rewind_to(call)?.earlier(&sources)?;
        crate::undo::require_all(&lost, options.is_partial, "--partial forks with these as they are now")?;
        let name = RelPath::root().join(self.name.as_str()).join(LAYERS).join(format!("at-{}", random_hex(8)));
        let folder = Zone::Workspace.in_layer(&name.under(&sandboxes));
        let layer = fs::create_dir_all(&folder).and_then(|()| Tree::open(&folder)).doing(|| "make a layer")?;
        let mode_of = |folder: &RelPath| Ok(below.find(folder)?.map(|(_, status)| status.mode));
        for (path, version) in &versions {
            progress.advance("restoring files");
            laying::put_in_layer(&layer, path, version, &mode_of)?;
        }
        // The topmost layer gives the workspace its mode.
        let roots = layers.iter().map(|layer| Zone::Workspace.in_layer(&layer.under(&sandboxes)));
        let like = roots.chain([self.project.root.to_path_buf()]).find_map(|root| root.metadata().ok());
        like.map_or(Ok(()), |like| fs::set_permissions(&folder, like.permissions())).doing(|| "make a layer")?;
        layers.insert(0, name);
        Ok(lost)
    }
}
