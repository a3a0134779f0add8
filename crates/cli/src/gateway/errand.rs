//! What the gateway asks of a handler. It has been authorised by then, and the handler bounds it to its tree.
//!
//! The answer goes as a call's does from a keeper, after [`Event::Accepted`](sandtree_protocol::Event::Accepted).

use std::path::Path;
use std::time::Duration;

use sandtree_error::Result;
use sandtree_files::{Digest, HostPath};
use sandtree_protocol::Call;
use sandtree_runtime::tools::Terms;
use sandtree_runtime::{Name, Project};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::api::{NewFork, NewRequest, NewSandbox};
use super::store::{Keep, Spec};
use crate::delegate::request::Order;

/// Where programs that are written for E2B expect to be.
pub const HOME_OF_E2B: &str = "/home/user";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Project(HostPath),
    /// No project. With an image, this folder of it is the workspace.
    Nowhere(Option<HostPath>),
    /// No project, and the workspace is [`HOME_OF_E2B`].
    Home,
}

impl Place {
    pub fn of(project: &Project) -> Self {
        match project.has_folder() {
            true => Self::Project(project.root().into()),
            false => Self::Nowhere(project.workspace_wished().map(Into::into)),
        }
    }

    pub fn open(&self) -> Result<Project> {
        match self {
            Self::Project(root) => Project::find(root),
            Self::Nowhere(workspace) => Project::nowhere(Path::new("/"), workspace.as_deref()),
            Self::Home => Project::empty_at(Path::new("/"), Path::new(HOME_OF_E2B)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Errand {
    pub place: Place,
    /// `None` for the operator.
    pub principal: Option<String>,
    /// The job that it is bound to.
    pub job: Option<Name>,
    /// Set where that job's root is still to be made.
    pub birth: Option<Spec>,
    /// The one that it acts on.
    pub sandbox: Name,
    pub wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub enum Wish {
    Call {
        call: Box<Call>,
        /// What the log names as its tool.
        through: String,
        may_queue: bool,
    },
    /// Its output is the reply, as JSON.
    Tool {
        terms: Terms,
        tool: String,
        arguments: Map<String, Value>,
    },
    /// Fails unless a root could be made from this.
    Rehearse(Box<Spec>),
    /// Its output is the outcome, as JSON.
    WindUp(Keep),
    Print(Box<Printed>),
}

/// What only prints and exits, as a command does with `--json`.
#[derive(Serialize, Deserialize)]
pub enum Printed {
    Order {
        order: Order,
        json: bool,
    },
    Create(NewSandbox),
    Fork(NewFork),
    Policy,
    Allow(Vec<String>),
    Deny(Vec<String>),
    Verify,
    Events {
        after: u64,
        follow: bool,
    },
    Output {
        call: u64,
        follow: bool,
    },
    Wait {
        call: u64,
        patience: Duration,
    },
    Artifact {
        reference: String,
        as_picture: bool,
    },
    Screenshot(Digest),
    Export,
    Record(NewRequest),
    Requests,
    RootsOfJobs,
    ResumeBatches,
    /// A task file, and the batch's name and flags.
    Batch(String, Vec<String>),
    /// The operator's own command line.
    Command(Vec<String>),
}

impl Wish {
    pub fn ends_calls(&self) -> bool {
        let Self::Print(asked) = self else { return false };
        matches!(**asked, Printed::Order { order: Order::Kill(_) | Order::Stop { .. }, .. })
    }
}

impl From<Printed> for Wish {
    fn from(printed: Printed) -> Self {
        Self::Print(printed.into())
    }
}

impl From<Order> for Wish {
    fn from(order: Order) -> Self {
        Printed::Order { order, json: true }.into()
    }
}
