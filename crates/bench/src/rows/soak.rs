//! Ten thousand sandboxes from creation to removal, and what is left of them afterwards.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::bench::Bench;
use crate::projects::Project;
use crate::report::Report;
use crate::{Result, processes};

const LIFECYCLES: usize = 10_000;

/// Each line ends so many sandboxes, in another way. `$1` is sandtree, and `$2` a name of the round's own.
const ROUND: &[(usize, &str)] = &[
    (1, "$1 run -- true"),
    (1, "$1 run --rm -- sh -c 'echo x >new; setsid sleep 100 & git status'"),
    (1, "$1 run --rm --allow-host example.com -- true"),
    (1, "$1 run --rm --timeout 5ms -- sleep 100; [ $? = 124 ]"),
    (1, "$1 run --name $2 -- touch new && $1 diff $2 && $1 discard --force $2"),
    (
        3,
        "$1 create $2 && $1 fork $2 $2-a $2-b && $1 exec $2-a -c 'echo x >new; sleep 100 &' && $1 merge $2-a --rm && $1 rm -f $2",
    ),
    (
        2,
        "$1 create $2 --delegate && $1 exec $2 -c \"sandtree fork $2 $2-a && sandtree exec $2-a -- true\" && $1 rm -f $2",
    ),
];

/// Those of the whole machine, so that one which only the kernel still holds counts too.
fn open_files() -> Result<usize> {
    Ok(fs::read_to_string("/proc/sys/fs/file-nr")?.split_whitespace().next().unwrap_or_default().parse()?)
}

fn mounts() -> Result<usize> {
    Ok(fs::read_to_string("/proc/self/mountinfo")?.lines().count())
}

/// How many entries are below `path`, and their bytes on the disk: without the logs, and of the logs.
fn stored(path: &Path) -> Result<[(usize, u64); 2]> {
    let (status, mut all) = (path.symlink_metadata()?, [(0, 0); 2]);
    let is_log = path.iter().any(|name| name == "logs" || name == "heads");
    all[usize::from(is_log)] = (1, status.blocks() * 512);
    for entry in status.is_dir().then(|| fs::read_dir(path)).transpose()?.into_iter().flatten() {
        let below = stored(&entry?.path())?;
        all = [0, 1].map(|at| (all[at].0 + below[at].0, all[at].1 + below[at].1));
    }
    Ok(all)
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let (mut failed, rounds) = (0, LIFECYCLES / ROUND.iter().map(|(count, _)| count).sum::<usize>());
    let mut play = |round: usize| {
        for (_, script) in ROUND {
            let shell = bench.command(Project::Small, "sh").args(["-c", script, "sh"]);
            let played = shell.args([bench.folder.join("bin/sandtree")]).args([format!("soak{round}")]).run();
            failed += usize::from(played.inspect_err(|error| eprintln!("warning: {error}")).is_err());
        }
    };
    let look = || bench.settle().and_then(|()| Ok((open_files()?, mounts()?, stored(&bench.state())?)));
    play(rounds);
    let before = look()?;
    (0..rounds).for_each(&mut play);
    let after = look()?;
    report.faults("lifecycles of the soak that failed", failed, LIFECYCLES);
    report.faults("processes left", processes::of_sandboxes(&bench.state())?.len(), LIFECYCLES);
    report.faults("mounts left", after.1.saturating_sub(before.1), LIFECYCLES);
    report.faults(
        "files left in the state folder, but for logs",
        after.2[0].0.saturating_sub(before.2[0].0),
        LIFECYCLES,
    );
    let logs = after.2[1].1.saturating_sub(before.2[1].1) / LIFECYCLES as u64;
    report.note(&format!(
        "The machine had {} open files before the soak, and {} after. Each sandbox left {logs} B of log.",
        before.0, after.0
    ));
    Ok(())
}
