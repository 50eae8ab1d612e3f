//! Keeps this agent's presence ConfigMap while other agents run on the member, and takes over when they are gone.
//!
//! The ConfigMap has a child's labels, so the watch that every agent already has delivers it.

use std::time::{Duration, Instant};

use flotilla_daemon::{api, log::describe};
use flotilla_proto::{FormatVersion, grpc::millis, label};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;
use tracing::{info, warn};

use super::load_records;
use crate::{agent::Agent, ownership::MANAGER, peers::Presence};

/// The value of `flotilla.dev/holds` on the ConfigMap, and its one key.
const HOLDS: &str = "presence";
/// How often the agent reconsiders its role while it is not alone.
const TICK: Duration = Duration::from_millis(250);

/// `None` for any other ConfigMap. No app may use the agent's namespace, so none can forge one.
pub fn read(agent: &Agent, object: &DynamicObject) -> Option<(String, Presence)> {
    let is_presence = object.metadata.namespace.as_ref() == Some(&agent.options.namespace)
        && object.labels().get(label::HOLDS).is_some_and(|holds| holds == HOLDS);
    let text = object.data["data"][HOLDS].as_str().filter(|_| is_presence)?;
    Some((object.name_any(), serde_json::from_str(text).ok()?))
}

pub async fn keep(agent: &Agent) {
    let mut renewals = 0;
    loop {
        while agent.peers(|peers| peers.is_alone()) && !agent.ledger(|ledger| ledger.is_standing_by()) {
            agent.peers_changed.notified().await;
        }
        warn!("another agent may be running on this cluster; only one of them will write");
        while_in_company(agent, &mut renewals).await;
        delete(agent, &agent.peers(|peers| peers.own_name.clone())).await;
        info!("no other agent is running");
    }
}

async fn while_in_company(agent: &Agent, renewals: &mut u64) {
    let mut last_renewal: Option<(Instant, bool)> = None;
    let mut is_renewed = false;
    loop {
        // It ends well before the hub gives the cluster up, so that a takeover does not read as an outage.
        let validity = *agent.line.lost_after.borrow() / 2;
        let connected = agent.is_connected();
        if last_renewal
            .is_none_or(|(at, was_connected)| at.elapsed() >= validity / 3 || was_connected != connected)
        {
            (last_renewal, *renewals) = (Some((Instant::now(), connected)), *renewals + 1);
            is_renewed = renew(agent, connected, *renewals, validity).await;
        }
        // An agent whose own watches or writes fail cannot tell that another has fallen silent.
        if is_renewed && agent.ledger(|ledger| ledger.is_whole()) {
            for name in agent.peers(|peers| peers.expire(Instant::now())) {
                delete(agent, &name).await;
            }
            take_over_if_due(agent).await;
        }
        if agent.peers(|peers| peers.is_alone()) && !agent.ledger(|ledger| ledger.is_standing_by()) {
            return;
        }
        sleep(TICK).await;
    }
}

/// The other agent has kept the records meanwhile, so they are read again before anything is written or reported.
async fn take_over_if_due(agent: &Agent) {
    let may_write = || agent.peers(|peers| peers.may_write(agent.is_connected()));
    if !agent.ledger(|ledger| ledger.is_standing_by()) || !may_write() {
        return;
    }
    match load_records(agent).await {
        Ok(()) if may_write() => {
            info!("this agent writes the apps again");
            agent.ledger(|ledger| ledger.resume());
        }
        Ok(()) => {}
        Err(error) => {
            warn!(error = describe(&error), "cannot take over from the other agent; trying again");
            sleep(Duration::from_secs(2)).await;
        }
    }
}

/// Says whether that succeeded.
async fn renew(agent: &Agent, connected: bool, renewals: u64, validity: Duration) -> bool {
    let (name, started) = agent.peers(|peers| (peers.own_name.clone(), peers.started));
    // In a pod, the host's name is the pod's.
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "an unknown host".into());
    let description = format!("{} (process {}), started at {started:.0}", host.trim(), std::process::id());
    let presence = Presence {
        format: FormatVersion,
        description,
        started,
        connected,
        renewals,
        valid_for_ms: millis(validity),
    };
    let labels = json!({label::APP: MANAGER, label::FLEET: agent.fleet, label::HOLDS: HOLDS});
    let object = Patch::Apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels},
        "data": {HOLDS: json!(presence).to_string()},
    }));
    let params = PatchParams::apply(MANAGER).force();
    let outcome = api::call_within(validity / 2, config_maps(agent).patch(&name, &params, &object)).await;
    outcome
        .inspect_err(|error| {
            warn!(name, error = api::cause(error), "cannot renew this agent's presence ConfigMap")
        })
        .is_ok()
}

/// One that stays behind does no harm, and the next agent to list it deletes it.
async fn delete(agent: &Agent, name: &str) {
    if let Err(error) = api::found(api::call(config_maps(agent).delete(name, &DeleteParams::default())).await)
    {
        warn!(name, error = api::cause(&error), "cannot delete a presence ConfigMap");
    }
}

fn config_maps(agent: &Agent) -> Api<ConfigMap> {
    Api::namespaced(agent.client.clone(), &agent.options.namespace)
}
