//! Whether the policy that a live sandbox started with is the stored one.

use sandtree_error::{Context, Result};
use sandtree_protocol::{Event, Request};

use super::Fence;
use crate::demands::{Demands, describe};
use crate::{Connection, Sandbox};

pub(super) fn fence(sandbox: &Sandbox, demands: &Demands) -> Result<Fence> {
    let mut keeper = sandbox.project.connect(&sandbox.name).ok_or_else(Connection::lost)?;
    keeper.send(&Request::Confinement);
    let Some(Event::Confined(report)) = keeper.wait().doing(|| "talk to the sandbox's keeper")? else {
        return Err(Connection::lost());
    };
    let (started, stored) = (describe(&report.seal), describe(&demands.seal));
    let holes = [(report.seal != demands.seal, &*format!("it started with {started}, and {stored} is stored"))];
    Ok(Fence::new("policy", true, &holes, &format!("{stored} is in force")))
}
