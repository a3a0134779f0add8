//! A start on an image against `docker run`, and a call on the docker backend against `docker exec`.

use super::start::race;
use crate::account::Account;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;
use crate::report::Report;
use crate::sampling::Contender;
use crate::sandbox::NAME;
use crate::{Result, peers};

/// Runs its command when it goes out of scope.
struct Finally(Command);

impl Drop for Finally {
    fn drop(&mut self) {
        if let Err(error) = self.0.run() {
            eprintln!("warning: {error}");
        }
    }
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let docker = match peers::docker_client(bench) {
        Ok(docker) => docker,
        Err(error) => {
            report.not_measured("images and backends", &error.to_string());
            return Ok(());
        }
    };
    let slow = |name, command| Contender { name, command, samples: bench.share(5) };
    let run = bench.sandtree(Project::Large).args(["run", "--image"]).args([bench.folder.join("image")]);
    let run = run.args(["--", "true"]);
    run.run()?;
    let rivals = vec![(slow("`docker run`", peers::docker(bench)?), Some(1.0 / 25.0))];
    race(bench, report, slow("`run --image IMAGE -- true`", run), rivals)?;

    let sandtree = beside_the_engine(bench)?;
    sandtree.clone().args(["create", NAME, "--backend=docker", "--image", peers::IMAGE]).run()?;
    let _sandbox = Finally(sandtree.clone().args(["discard", "--force", NAME]));
    let exec = sandtree.args(["exec", NAME, "--", "true"]);
    exec.run()?;
    let start = ["run", "--detach", "--name", NAME, "--network=none", peers::IMAGE, "sleep", "3600"];
    docker.clone().args(start).run()?;
    let _container = Finally(docker.clone().args(["rm", "--force", NAME]));
    bench.settle()?;
    let rivals = vec![(slow("`docker exec`", docker.args(["exec", NAME, "true"])), Some(0.1))];
    race(bench, report, slow("`exec NAME -- true` on the docker backend", exec), rivals)
}

/// sandtree as root, who alone may use the engine, with a home in the engine's folder.
fn beside_the_engine(bench: &Bench) -> Result<Command> {
    let socket = bench.docker.as_ref().ok_or("no engine was started")?;
    let (mut command, home) = (bench.sandtree(Project::Large), socket.with_file_name("home"));
    std::fs::create_dir_all(&home)?;
    std::fs::write(home.join(".gitconfig"), "[safe]\ndirectory = *\n")?;
    command.variables = vec![
        ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
        ("HOME", home.into()),
        ("DOCKER_HOST", format!("unix://{}", socket.display()).into()),
    ];
    Ok(Command { account: Account::Own, ..command })
}
