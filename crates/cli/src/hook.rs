//! `hook`. An agent runs the tool when its hook breaks, so here every way of ending but a pass is a denial.

use std::io::stdin;
use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};
use sandtree_error::{Context, Result};
use sandtree_hook::{BLOCK, Request, Surroundings, answer, is_denial, start_folder};
use sandtree_policy::{Policy, Profile};
use sandtree_runtime::{Project, Wishes};
use sandtree_sys::last_words;
use sandtree_sys::process::exit_now;
use sandtree_wiring::{Agent, DEADLINE, Places};

use crate::arguments::{Hook, Writers};
use crate::output::{self, say};

const MOST_MEMORY: u64 = 1 << 30;

/// Serves the two command lines that `wire` writes, and exits. An agent waits for this at every use of a tool, and to
/// build the parser for all commands would be a fifth of the time.
pub fn answer_if_wired() {
    let mut words = std::env::args_os().skip(1);
    let Some(agent) = words.next().filter(|first| first == "hook").and_then(|_| Agent::named(words.next()?.to_str()?))
    else {
        return;
    };
    let write_policy = match &Vec::from_iter(words)[..] {
        [] => Writers::Open,
        [flag, value] if flag == "--write-policy" && value == "orchestrator-only" => Writers::OrchestratorOnly,
        _ => return,
    };
    exit_now(hook(&Hook { agent, write_policy, deadline: None }).into())
}

pub fn hook(asked: &Hook) -> u8 {
    let mut is_cooperative = false;
    let objection = match judge(asked, &mut is_cooperative) {
        Err(failure) if is_cooperative && !is_denial(&failure) => {
            say(format_args!("sandtree: not judged, which the cooperative profile allows: {}", failure.message));
            None
        }
        verdict => verdict.err(),
    };
    if let Some(objection) = &objection {
        last_words::set_status(BLOCK);
        say(format_args!("sandtree: {objection}"));
    }
    let told = answer(asked.agent, objection.as_ref()).map_or(Ok(()), |answer| output::json(&answer));
    if objection.is_none() && told.is_ok() { 0 } else { BLOCK }
}

fn judge(asked: &Hook, is_cooperative: &mut bool) -> Result<()> {
    last_words::arm(BLOCK, asked.deadline.unwrap_or(DEADLINE)).doing(|| "set the hook's deadline")?;
    // A script can make its variables grow without end. A limit that is lower already stays.
    let _ = setrlimit(Resource::Data, Rlimit { current: Some(MOST_MEMORY), maximum: Some(MOST_MEMORY) });
    let mut load = |folder: &Path| -> Result<(Project, Policy)> {
        let loaded = Project::find(folder).and_then(|project| Ok((project.policy(&Wishes::default())?, project)));
        *is_cooperative = loaded.as_ref().is_ok_and(|(policy, _)| policy.profile() == Profile::Cooperative);
        last_words::set_status(if *is_cooperative { 0 } else { BLOCK });
        loaded.map(|(policy, project)| (project, policy))
    };
    // The profile says what becomes of an input that is bad or never ends, so it is needed first.
    let expected = start_folder(asked.agent, None);
    let loaded = load(&expected);
    let request = Request::read(asked.agent, stdin().lock())?;
    if !request.needs_policy() {
        return Ok(());
    }
    let folder = start_folder(asked.agent, Some(&request));
    let is_expected = folder == expected || loaded.as_ref().is_ok_and(|(project, _)| project.here() == folder);
    let (project, policy) = if is_expected { loaded } else { load(&folder) }?;
    let user = project.whereabouts();
    let config = user.policy_files.iter().flat_map(|file| file.ancestors().take(2)).map(Into::into);
    let surroundings = Surroundings {
        policy: &policy,
        project: project.root(),
        start: project.here(),
        home: &user.home,
        state: &user.state,
        config: &Vec::from_iter(config),
        git: &user.git,
        places: &Places::from_environment(&user.home_as_named),
    };
    let writers = match asked.write_policy {
        Writers::Open => sandtree_hook::Writers::Open,
        Writers::OrchestratorOnly => sandtree_hook::Writers::OrchestratorOnly,
    };
    request.judge(&surroundings, writers)
}
