//! The demo's two kinds of fleet, each started with its hub and joined by its members.

use std::{any::Any, sync::Arc, thread};

use anyhow::{Result, anyhow};
use flotilla_crds::hub::DEFAULT_NAMESPACE;

use super::narration::{Narrator, run_and_show};
use crate::{
    chart,
    cluster::Cluster,
    kubelet::PodLog,
    nodes::{self, Node},
    port::ReservedPort,
    programs::{self, Daemon},
    sandbox::Sandbox,
    shell::Shell,
};

const CLUSTERS: [&str; 4] = ["hub", "fra-1", "ams-1", "iad-1"];
const LABELS: [&str; 3] = ["env=prod,region=eu", "env=staging,region=eu", "env=prod,region=us"];

pub struct DemoFleet {
    pub shell: Shell,
    /// The real nodes, starting with the hub's. Empty on loopback.
    pub nodes: Vec<Node>,
    /// The processes and ports that must live as long as the fleet.
    _running: Box<dyn Any>,
}

/// Returns each member's name, and the command that invites it.
fn invitations() -> impl Iterator<Item = (&'static str, String)> {
    let invite = |(name, labels)| {
        (name, format!("flotilla cluster invite {name} -l {labels},flotilla.dev/default=true"))
    };
    CLUSTERS.into_iter().skip(1).zip(LABELS).map(invite)
}

pub fn on_loopback(sandbox: &Arc<Sandbox>, narrator: &Narrator) -> Result<DemoFleet> {
    narrator.announce("Starting a hub cluster and three members: etcd, kube-apiserver and kube-controller-manager on loopback");
    println!(
        "       No container runs here. A stand-in for the kubelet marks each pod as running, and makes up its log."
    );
    let start = |name| {
        let cluster = Cluster::start_member(sandbox, name)?;
        cluster.stand_in_node.set_log("", PodLog::Requests);
        cluster.create_namespace(DEFAULT_NAMESPACE)?;
        println!("       {name} is up");
        Ok(cluster)
    };
    let clusters = thread::scope(|scope| {
        let starting = CLUSTERS.map(|name| scope.spawn(move || start(name)));
        starting
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a cluster failed to start"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    let shell = Shell::new(sandbox, &clusters.iter().collect::<Vec<_>>())?;

    narrator.announce("Starting the hub, and joining the members");
    programs::install_crds(sandbox, &clusters[0])?;
    let (listen, webhook) = (ReservedPort::reserve()?, ReservedPort::reserve()?);
    chart::install_webhooks(sandbox, &clusters[0], &webhook)?;
    chart::install_user_rules(sandbox, &clusters[0], &[])?;
    let mut hub = Daemon::hub(sandbox, "flotilla-hub", &clusters[0], &listen)?;
    hub.enable_feature(&clusters[0], "deliverSecrets", "--deliver-secrets")?;
    hub.set_flag("--webhook-listen", &webhook);
    hub.start()?;
    let mut daemons = vec![hub];
    for (cluster, (name, invite)) in clusters[1..].iter().zip(invitations()) {
        let agent = Daemon::agent(sandbox, &format!("flotilla-agent-{name}"), cluster, DEFAULT_NAMESPACE)?;
        let mut agent = agent.with_token(&shell.run(&format!("{invite} -o token"))?);
        agent.enable_feature(cluster, "acceptSecrets", "--accept-secrets")?;
        agent.start()?;
        daemons.push(agent);
    }
    Ok(DemoFleet { shell, nodes: Vec::new(), _running: Box::new((daemons, listen, webhook, clusters)) })
}

pub fn on_real_nodes(sandbox: &Arc<Sandbox>, narrator: &Narrator) -> Result<DemoFleet> {
    narrator
        .announce("Starting a hub cluster and three members, each with a kubelet, containerd and kube-proxy");
    println!(
        "       Pods really run. With no registry at hand, a BusyBox web server stands in for the nginx image."
    );
    let nodes = nodes::start(sandbox, &CLUSTERS)?;
    let shell = Shell::new(sandbox, &nodes.iter().map(|node| &node.cluster).collect::<Vec<_>>())?;

    narrator.announce("Starting the hub from its chart, and joining the members");
    let service = format!(
        "deliverSecrets=true,service.type=NodePort,service.nodePort=30443,advertise={{{}:30443}}",
        nodes[0].address
    );
    run_and_show(
        &shell,
        &format!(
            "helm install flotilla-hub ./charts/flotilla-hub -n {DEFAULT_NAMESPACE} --create-namespace --wait --set '{service}'"
        ),
    )?;
    for (name, invite) in invitations() {
        let invitation = shell.run(&invite)?;
        let access = "--set 'allowAccess={logs,exec,port-forward}' --set acceptSecrets=true";
        shell.install_from_invitation(&format!("{} {access}", invitation.trim()), name)?;
        println!("       {name} has its agent");
    }
    Ok(DemoFleet { shell, nodes, _running: Box::new(()) })
}
