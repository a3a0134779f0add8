//! `policy verify`.

use sandtree_error::Result;
use sandtree_runtime::{Enforcement, Fence, Project};

use crate::arguments::Verify;
use crate::exit;
use crate::output::{self, say};

pub fn verify(project: &Project, Verify { name, format }: &Verify) -> Result<u8> {
    let verification = project.sandbox(name)?.verify()?;
    if !verification.was_live {
        say(format!("sandtree: \"{name}\" was not live, and was started for this"));
    }
    if format.json {
        output::json(&verification)?;
    } else {
        let verdict = match verification.is_enforced {
            true => "Every layer that its policy asks for is enforced.",
            false => "A layer that its policy asks for is NOT enforced.",
        };
        let lines: String = verification.layers.iter().map(line).collect();
        output::print_escaped(&format!("{lines}\n{verdict}\n"))?;
    }
    Ok(if verification.is_enforced { 0 } else { exit::NOT_ENFORCED })
}

fn line(Fence { name, status, found }: &Fence) -> String {
    let status = match status {
        Enforcement::Enforced => "enforced",
        Enforcement::NotEnforced => "NOT ENFORCED",
        Enforcement::NotAsked => "not asked for",
    };
    format!("{status:<14} {:<17} {found}\n", name.replace('_', " "))
}
