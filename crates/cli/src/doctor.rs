//! `doctor`.

use std::path::Path;

use sandtree_error::Result;
use sandtree_policy::BackendKind;
use sandtree_runtime::{Checkup, Health};

use crate::arguments::Format;
use crate::{exit, output};

pub fn doctor(folder: &Path, format: &Format) -> Result<u8> {
    let checkup = Checkup::run(folder)?;
    if format.json {
        output::json(&checkup)?
    } else {
        output::print_escaped(&report(&checkup))?
    }
    Ok(if checkup.can_start { 0 } else { exit::CANNOT_START })
}

fn abilities(checkup: &Checkup) -> String {
    let row = |first: &str, cell: &dyn Fn(&str, BackendKind) -> String, last: &str| -> [String; 12] {
        let cells = BackendKind::NAMES.iter().map(|(name, kind)| cell(name, *kind));
        let mut cells = [first.replace('_', " ")].into_iter().chain(cells).chain([last.into()]);
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    };
    let mut rows = vec![row("", &|name, _| name.into(), "asked for by")];
    for ability in &checkup.abilities {
        rows.push(row(
            ability.name,
            &|_, kind| if ability.backends.contains(&kind) { "yes" } else { "-" }.into(),
            ability.keys,
        ));
    }
    output::table(&rows)
}

fn report(checkup: &Checkup) -> String {
    let mut text = String::new();
    let mut fixes = Vec::new();
    for check in &checkup.checks {
        let status = match check.status {
            Health::Ok => "ok",
            Health::Warning => "warning",
            Health::Failed => "FAILED",
            Health::Skipped => "skipped",
        };
        text += &format!("{status:<8} {:<17} {}\n", check.name.replace('_', " "), check.found);
        if let Some(fix) = &check.fix {
            text += &format!("  fix: {}\n", if fixes.contains(&fix) { "as above" } else { fix });
            fixes.push(fix);
        }
    }
    text += &format!("\nWhat each backend can enforce:\n{}", abilities(checkup));
    text += "Pods and hosted sandboxes hold no pids limit, and a restricted pod no read_only.\n";
    let services = checkup.services.iter().map(|it| {
        let tried = if it.tried_live { "" } else { "not tried against the live service" };
        [
            it.name.clone(),
            it.enforces.as_ref().map_or("its driver is not installed".into(), |all| all.join(", ")),
            tried.into(),
        ]
    });
    text += &format!("\nWhat each hosted service's driver declares:\n{}", output::table(&Vec::from_iter(services)));
    text + if checkup.can_start { "\nSandboxes can start here.\n" } else { "\nSandboxes cannot start here.\n" }
}
