//! Stops a subtree whose members can fork and start one another while that goes on.

use sandtree_error::Result;

use crate::{Name, Project};

impl Project {
    /// Ends the processes of the descendants of `name`, which has none left itself. Gives whether any was live.
    ///
    /// Only its ancestors can make or start a sandbox from inside. They go first, so each round settles at least one
    /// more generation for good.
    pub(crate) fn halt_descendants(&self, name: &Name) -> Result<bool> {
        let (mut halted, mut was_live) = (Vec::new(), false);
        loop {
            let names = self.descendants(name)?;
            if names == halted {
                return Ok(was_live);
            }
            was_live |= self.tell_to_stop(&names);
            for name in &names {
                match self.halt(name) {
                    // An ancestor has dropped it meanwhile.
                    Err(error) if error.code == "sandbox_not_found" => {}
                    outcome => was_live |= outcome?.1,
                }
            }
            halted = names;
        }
    }
}
