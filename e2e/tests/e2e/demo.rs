//! The demo runs its steps, stays up for the tutorial, and leaves no process or file behind.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{programs, sandbox::Sandbox, shell::Shell, wait};
use rustix::process::Signal;

use crate::harness::{Guide, assert_contains, assert_contains_all};

struct ProcessEntry {
    pid: u32,
    parent_pid: u32,
}

/// Lists every process that is not a zombie.
fn live_processes() -> Result<Vec<ProcessEntry>> {
    let parse = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        // The state and the parent's id follow the program's name, which is in parentheses.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|&state| state != "Z")?;
        Some(ProcessEntry {
            pid: entry.file_name().to_str()?.parse().ok()?,
            parent_pid: fields.next()?.parse().ok()?,
        })
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(parse).collect())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn the_demo_stays_up_for_the_tutorial_and_leaves_no_process_behind_even_when_killed() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let mut command = sandbox.command_with_environment(env!("CARGO_BIN_EXE_flotilla-dev"));
    let demo = sandbox.spawn("demo", command.arg("demo").env("FLOTILLA_BIN", programs::folder()?))?;
    for step in ["Starting the hub", "Declaring an app", "Releasing a whole app", "Ctrl-C stops everything"] {
        demo.wait_for_log(step).with_context(|| demo.log())?;
    }
    let log = demo.log();
    let expected_lines = [
        "A stand-in for the kubelet",
        "Ready on 3 clusters",
        "\"GET /",
        "The agent has put it back",
        "rolled back to revision 1",
        "needs approval for the stage production",
        "migrate (before): Passed",
        "The dashboard is at http://127.0.0.1:",
    ];
    assert_contains_all(&log, &expected_lines);

    let kubeconfig =
        Path::new(log.split("KUBECONFIG='").nth(1).and_then(|rest| rest.split('\'').next()).unwrap());
    let shell = Shell::attach(&sandbox, kubeconfig.into())?;
    assert_contains(shell.run("kubectl --context=iad-1 get deployments")?, "hello   3/3");
    let (_, tutorial) =
        include_str!("../../../docs/tutorial.md").split_once("\n## Run your first app").unwrap();
    Guide::new(tutorial, &shell).follow_to_end()?;

    let children = live_processes()?.into_iter().filter(|process| process.parent_pid == demo.id());
    let child_pids: Vec<_> = children.map(|process| process.pid).collect();
    assert!(
        child_pids.len() >= 16,
        "four clusters of three programs, a hub and three agents: {child_pids:?}"
    );

    demo.signal(Signal::KILL)?;
    wait::until("the demo's processes and files to go", || {
        ensure!(live_processes()?.iter().all(|process| !child_pids.contains(&process.pid)), "some still run");
        ensure!(!kubeconfig.parent().unwrap().exists(), "the folder is still there");
        Ok(())
    })
}
