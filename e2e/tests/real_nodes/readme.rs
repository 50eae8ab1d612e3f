//! The README's install, and the manual's upgrade and uninstall, as they are written.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flotilla_e2e::{
    nodes::{self, Node, PAGE},
    sandbox::Sandbox,
    shell::Shell,
    tools::Tool,
    wait,
};
use serde_json::json;

use crate::{pods, shell_blocks};

#[test]
fn the_readmes_install_serves_pages_and_no_upgrade_or_uninstall_restarts_them() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let nodes = nodes::start(&sandbox, &["hub", "fra-1", "ams-1"])?;
    let shell = Shell::new(&sandbox, &nodes.iter().map(|node| &node.cluster).collect::<Vec<_>>())?;
    install_upgrade_and_uninstall(&shell, &nodes).inspect_err(|_| {
        for kubectl in nodes.iter().map(|node| format!("kubectl --context {} -n flotilla-system", node.cluster.name)) {
            let script = format!("{kubectl} get pods -A; {kubectl} get events; {kubectl} logs --prefix --tail=30 -l app.kubernetes.io/name");
            println!("{}", shell.run(&script).unwrap_or_else(|error| format!("{error:#}")));
        }
    })
}

fn install_upgrade_and_uninstall(shell: &Shell, nodes: &[Node]) -> Result<()> {
    let (hub, members) = (&nodes[0], &nodes[1..]);
    // The other member's namespace is left for Helm to make.
    for node in &nodes[..2] {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        node.cluster.create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": "flotilla-system", "labels": labels}}),
        )?;
    }

    // The first block builds what `nodes::start` has loaded.
    let [_, install, declare] = &shell_blocks("README.md", "Install it")?[..] else {
        anyhow::bail!("the README's install has changed")
    };
    let printed = shell.run(&format!("HUB_NODE={}\n{install}", hub.address))?;
    for (member, invitation) in members.iter().zip(printed.split("Invited ").skip(1)) {
        ensure!(invitation.starts_with(&member.cluster.name), "{invitation}");
        shell.install_from_invitation(invitation, &member.cluster.name)?;
    }
    let shown = shell.run(declare)?;
    ensure!(shown.contains("Ready on 2 clusters") && !shown.contains("WARN"), "{shown}");
    for member in members {
        assert_eq!(member.fetch("default", "hello")?, PAGE);
    }

    // The hub's own cluster joins too, by way of Helm 3.
    let helm3 = format!("helm() {{ '{}' \"$@\"; }}", Tool::Helm3.path()?.display());
    let invitation = shell.run("flotilla cluster invite own -l flotilla.dev/default=true")?;
    shell.run(&format!("{helm3}\n{}", invitation.lines().last().unwrap_or_default()))?;
    let wait_for_replicas = |replicas: &str| {
        wait::until_equal("the app", replicas, || {
            shell.run("kubectl get webapp hello -o 'jsonpath={.status.columns.replicas}'")
        })
    };
    wait_for_replicas("9/9")?;
    let app_pods = || nodes.iter().map(|node| pods(node, "default", "hello")).collect::<Result<Vec<_>>>();
    let running = app_pods()?;
    assert!(
        running.iter().all(|pods| pods.len() == 3 && pods.iter().all(|pod| pod["container"].is_string()))
    );
    let flotilla_pods = || {
        Ok::<_, anyhow::Error>(
            [
                pods(hub, "flotilla-system", "flotilla-hub")?,
                pods(&members[0], "flotilla-system", "flotilla-agent")?,
            ]
            .concat(),
        )
    };
    let before = flotilla_pods()?;
    assert!(before.len() == 3 && before.iter().all(|pod| pod["restarts"] == 0), "{before:?}");

    // The images are the same, so a changed value stands in for the new release that replaces every pod.
    let [upgrade_hub, upgrade_agent] = &shell_blocks("docs/guides/upgrading.md", "A new release")?[..] else {
        anyhow::bail!("the upgrade has changed")
    };
    shell.run(&format!("{} --set logLevel=debug", upgrade_hub.trim()))?;
    for member in members {
        shell.run(&format!(
            "export HELM_KUBECONTEXT={}\n{} --set logLevel=debug",
            member.cluster.name,
            upgrade_agent.trim()
        ))?;
    }
    wait::until("the old pods to go", || {
        ensure!(flotilla_pods()?.iter().all(|pod| !before.contains(pod)), "some are left");
        Ok(())
    })?;
    shell.run("kubectl create -f - <<'END'\n{\"apiVersion\": \"flotilla.dev/v1alpha1\", \"kind\": \"WebApp\", \"metadata\": {\"name\": \"after\"}, \"spec\": {\"image\": \"nginxinc/nginx-unprivileged:1.27\"}}\nEND")?;
    shell.run("kubectl wait --for=condition=Ready webapp --all --timeout=3m")?;
    assert_eq!(app_pods()?, running);

    let [uninstall_agent, uninstall_hub, ..] =
        &shell_blocks("docs/guides/installing.md", "Uninstalling")?[..]
    else {
        anyhow::bail!("the uninstall has changed")
    };
    shell.run(&format!("export HELM_KUBECONTEXT=fra-1\n{uninstall_agent}"))?;
    shell.run(uninstall_hub)?;
    shell.run(&format!("export HELM_KUBECONTEXT=ams-1\n{uninstall_agent}"))?;
    shell.run(&format!("{helm3}\n{uninstall_agent}"))?;
    wait::until_equal("Flotilla's pods to go", 0, || Ok(flotilla_pods()?.len()))?;
    for node in nodes {
        assert_eq!(node.fetch("default", "hello")?, PAGE);
    }
    assert_eq!(app_pods()?, running);
    wait_for_replicas("9/9")
}
