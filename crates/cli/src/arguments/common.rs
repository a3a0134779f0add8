//! What is asked of every command line, whichever command it names.

use sandtree_runtime::Name;

use super::{
    Agents, Allow, Artifacts, Command, Create, Deny, Diff, Discard, Exec, Fork, Handle, Import, Kill, List, Log, Merge,
    PolicyCommand, Publish, Read, Shell, Stop, Trust, Undo, Unwire, Verify, Wait, Wire,
};

impl Command {
    /// The sandbox that it names, where that must exist.
    pub fn subject(&self) -> Option<Name> {
        match self {
            Self::Exec(Exec { name, .. }) | Self::Shell(Shell { name }) | Self::Stop(Stop { name, .. }) => name.clone(),
            Self::Diff(Diff { chosen, .. }) | Self::Merge(Merge { chosen, .. }) => chosen.name.clone(),
            Self::Browser(asked) => Some(asked.name.clone()),
            Self::Computer(asked) => Some(asked.name.clone()),
            Self::Export(asked) => asked.name.clone(),
            Self::Fork(fork) => Some(fork.parent.clone()),
            Self::Discard(discard) => discard.names.first().cloned(),
            Self::Cp(copy) => {
                [&copy.source, &copy.destination].into_iter().find_map(|it| Some(crate::manage::in_sandbox(it)?.0))
            }
            Self::Log(Log { name, .. }) | Self::Undo(Undo { name, .. }) | Self::Artifacts(Artifacts { name, .. }) => {
                name.clone()
            }
            Self::Read(Read { which, .. }) | Self::Wait(Wait { which, .. }) | Self::Kill(Kill { which, .. }) => {
                which.name.clone()
            }
            Self::Policy(PolicyCommand::Show(show)) => show.name.clone(),
            Self::Policy(PolicyCommand::Allow(Allow { name, .. }) | PolicyCommand::Deny(Deny { name, .. }))
            | Self::Policy(PolicyCommand::Verify(Verify { name, .. }))
            | Self::Publish(Publish { name, .. })
            | Self::Handle(Handle { name, .. }) => Some(name.clone()),
            _ => None,
        }
    }

    pub fn wants_json(&self) -> bool {
        match self {
            Self::Run(_) | Self::Exec(_) | Self::Shell(_) | Self::Cp(_) | Self::Policy(PolicyCommand::Schema) => false,
            Self::Read(_) | Self::Wait(_) | Self::Mcp(_) | Self::Policy(PolicyCommand::Learn(_)) => false,
            Self::Hook(_) | Self::Completions { .. } | Self::Manual { .. } => false,
            Self::Serve(serve) => serve.format.json,
            Self::Ui(ui) => ui.format.json,
            Self::Token(command) => command.format().json,
            Self::Browser(asked) => asked.output.json,
            Self::Computer(asked) => asked.output.json,
            Self::Export(asked) => asked.format.json,
            Self::Image(command) => command.format().json,
            Self::Batch(batch) => batch.wants_json(),
            Self::Init(init) => init.format.json,
            Self::Policy(PolicyCommand::Show(show)) => show.format.json,
            Self::Ls(List { format, .. })
            | Self::Gc(format)
            | Self::Agents(Agents { format, .. })
            | Self::Artifacts(Artifacts { format, .. })
            | Self::Publish(Publish { format, .. })
            | Self::Policy(PolicyCommand::Allow(Allow { format, .. }) | PolicyCommand::Deny(Deny { format, .. }))
            | Self::Fork(Fork { format, .. })
            | Self::Doctor(format)
            | Self::Policy(PolicyCommand::Verify(Verify { format, .. }))
            | Self::Trust(Trust { format, .. })
            | Self::Create(Create { format, .. })
            | Self::Diff(Diff { format, .. })
            | Self::Merge(Merge { format, .. })
            | Self::Undo(Undo { format, .. })
            | Self::Log(Log { format, .. })
            | Self::Kill(Kill { format, .. })
            | Self::Handle(Handle { format, .. })
            | Self::Wire(Wire { format, .. })
            | Self::Unwire(Unwire { format, .. })
            | Self::Stop(Stop { format, .. })
            | Self::Policy(PolicyCommand::Import(Import { format, .. }))
            | Self::Discard(Discard { format, .. }) => format.json,
        }
    }
}
