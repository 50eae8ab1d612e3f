//! The demo does what it says, and leaves nothing behind.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    programs,
    sandbox::{Sandbox, run},
    tools::Tool,
    wait,
};
use rustix::process::Signal;

use crate::rig::assert_says;

/// The id and the parent's id of each process that has not ended.
fn processes() -> Result<Vec<(u32, u32)>> {
    let read = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|&state| state != "Z")?;
        Some((entry.file_name().to_str()?.parse().ok()?, fields.next()?.parse().ok()?))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn the_demo_stays_up_to_play_with_and_leaves_no_process_even_when_killed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut command = sandbox.command_with_environment(env!("CARGO_BIN_EXE_flotilla-dev"));
    let demo = sandbox.spawn("demo", command.arg("demo").env("FLOTILLA_BIN", programs::folder()?))?;
    for step in ["Starting the hub", "Declaring an app", "Ctrl-C stops everything"] {
        demo.wait_for_log(step).with_context(|| demo.log())?;
    }
    let log = demo.log();
    [
        "A stand-in for the kubelet",
        "Ready on 3 clusters",
        "The agent has put it back",
        "rolled back to revision 1",
        "The dashboard is at http://127.0.0.1:",
    ]
    .iter()
    .for_each(|line| assert_says(&log, line));

    let kubeconfig =
        Path::new(log.split("KUBECONFIG='").nth(1).and_then(|rest| rest.split('\'').next()).unwrap());
    let mut kubectl = sandbox.command(Tool::Kubectl.path()?);
    assert_says(
        run(kubectl.arg("--kubeconfig").arg(kubeconfig).args(["--context=iad-1", "get", "deployments"]))?,
        "hello   3/3",
    );

    let children: Vec<_> =
        processes()?.into_iter().filter(|&(_, parent)| parent == demo.id()).map(|(id, _)| id).collect();
    assert!(children.len() >= 16, "four clusters of three programs, a hub and three agents: {children:?}");

    demo.signal(Signal::KILL)?;
    wait::until("the demo's processes and files to go", || {
        ensure!(processes()?.iter().all(|(id, _)| !children.contains(id)), "some still run");
        ensure!(!kubeconfig.parent().unwrap().exists(), "the folder is still there");
        Ok(())
    })
}
