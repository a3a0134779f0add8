//! The memory of an idle live sandbox. It is the only one, so its two processes pay for all of the binary's pages.

use std::io::{self, ErrorKind};

use crate::Result;
use crate::bench::Bench;
use crate::processes::{self, Process};
use crate::projects::Project;
use crate::report::Report;
use crate::sandbox::Sandbox;

const ROW: &str = "PSS of an idle live sandbox";

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let _sandbox = Sandbox::live(bench, Project::Large)?;
    let processes = processes::of_sandboxes(&bench.state())?;
    match processes.iter().map(Process::pss).collect::<io::Result<Vec<u64>>>().as_deref() {
        Ok([keeper, supervisor]) => {
            report.size(ROW, keeper + supervisor, 3_000_000);
            report.note(&format!("PSS: the keeper {} kB, the supervisor {} kB.", keeper / 1000, supervisor / 1000));
        }
        Ok(sizes) => return Err(format!("found {} processes, not a keeper and a supervisor", sizes.len()).into()),
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            report.not_measured(ROW, "the supervisor is not dumpable, so start the benchmark as root to read it");
        }
        Err(cause) => return Err(format!("cannot read the memory of the sandbox's processes: {cause}").into()),
    }
    Ok(())
}
