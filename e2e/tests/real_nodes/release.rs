//! A release's files and `cargo install --git` run an app, with nothing from the checkout. `cargo release-tests` runs this.

use std::{env, fs, path::Path, sync::Arc};

use anyhow::{Result, bail};
use flotilla_e2e::{
    nodes::{self, PAGE},
    release::{self, ReleaseOptions, VERSION},
    sandbox::{Sandbox, run},
    shell::Shell,
    tools::{self, Tool},
    workspace,
};

use crate::{apply_app, ensure_contains, shell_blocks};

const GUIDE: &str = "docs/guides/installing.md";

#[test]
#[ignore = "it builds the programs twice more; run `cargo release-tests`"]
fn the_charts_the_plain_yaml_and_both_installs_of_the_cli_run_an_app_outside_the_checkout() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let (files, installed) = (sandbox.path("release"), sandbox.path("installed"));
    let url = "https://example.com/team/flotilla".into();
    release::build(&ReleaseOptions { url, registry: "example.com/team".into(), into: files.clone() })?;
    cargo_install(&sandbox, &installed)?;

    let paths = fs::read_dir(&files)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let images =
        paths.into_iter().filter(|path| path.extension().is_some_and(|extension| extension == "tar"));
    let nodes = nodes::start_with_images(&sandbox, &["hub", "fra-1", "ams-1"], images.collect())?;
    let mut shell = Shell::new(&sandbox, &nodes.iter().map(|node| &node.cluster).collect::<Vec<_>>())?;
    shell.path = env::join_paths([sandbox.path(".local/bin"), tools::folder(Tool::FOR_LOCAL_FLEETS)?])?;
    shell.folder = files;
    let [unpack, install_hub, invite] = &shell_blocks(GUIDE, "From a release")?[..] else {
        bail!("{GUIDE} has changed")
    };
    let [plain_hub, plain_agent] = &shell_blocks(GUIDE, "Without Helm")?[..] else {
        bail!("{GUIDE} has changed")
    };
    let variables = format!("VERSION={VERSION} HUB_NODE={}", nodes[0].address);
    let follow = |shell: &Shell, block: &str| shell.run(&format!("{variables}\n{block}"));

    follow(&shell, unpack)?;
    follow(&shell, install_hub)?;
    shell.install_from_invitation(&follow(&shell, invite)?, "fra-1")?;
    follow(&shell, plain_agent)?;
    let run_app = |shell: &Shell, name: &str| {
        shell.run("kubectl wait --for=condition=Ready memberclusters --all --timeout=90s")?;
        apply_app(shell, name, serde_json::json!({"placement": {"all": true}}))?;
        let printed = shell
            .run(&format!("flotilla rollout status {name} --timeout=2m; kubectl flotilla status {name}"))?;
        ensure_contains(&printed, &["Ready on 2 clusters"])?;
        nodes[1..].iter().try_for_each(|node| ensure_contains(&node.fetch("default", name)?, &[PAGE]))
    };
    run_app(&shell, "first")?;
    let chart_url = format!(
        "https://example.com/team/flotilla/releases/download/v{VERSION}/flotilla-agent-{VERSION}.tgz"
    );
    ensure_contains(&shell.run("flotilla cluster invite --help")?, &[&chart_url])?;

    // The plain YAML takes over the hub. The agents know the node port, so the Service gets it back.
    shell.run("helm uninstall flotilla-hub --namespace flotilla-system --wait")?;
    shell.run(&format!("HUB={}:30443\n{plain_hub}", nodes[0].address))?;
    shell.run(r#"kubectl -n flotilla-system patch service flotilla-hub -p '{"spec": {"ports": [{"port": 7443, "nodePort": 30443}]}}'"#)?;
    shell.path = env::join_paths([installed.join("bin"), tools::folder(Tool::FOR_LOCAL_FLEETS)?])?;
    run_app(&shell, "second")
}

/// Installs the last commit, not the working tree. A debug build is enough to show that the commit has all it needs.
fn cargo_install(sandbox: &Sandbox, into: &Path) -> Result<()> {
    let mut cargo = sandbox.command_with_environment(env!("CARGO"));
    cargo.args([
        "install",
        "--locked",
        "--debug",
        "flotilla",
        "--git",
        &format!("file://{}", workspace().display()),
    ]);
    cargo
        .arg("--root")
        .arg(into)
        .arg("--target-dir")
        .arg(sandbox.path("target"))
        .current_dir(sandbox.path(""));
    run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER")).map(drop)
}
