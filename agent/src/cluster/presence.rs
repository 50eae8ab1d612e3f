//! Renews this agent's presence ConfigMap while other agents run on the member, and takes over when they have gone.
//! `state/peers.rs` decides which agent writes.
//!
//! The ConfigMap has a child's labels, so the watch that every agent already has delivers it.

use std::time::{Duration, Instant};

use flotilla_daemon::{api, log::describe_error};
use flotilla_proto::{FormatVersion, grpc::millis, label};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;
use tracing::{info, warn};

use super::records::load_records;
use crate::{
    agent::Agent,
    children::managed_fields::FIELD_MANAGER,
    link::LinkHost,
    state::{NamedPresence, Presence},
};

/// The ConfigMap's only key, and the value of its label `flotilla.dev/holds`.
const PRESENCE_KEY: &str = "presence";
/// How often the agent checks its role while it is not alone.
const ROLE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const TAKEOVER_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Parses a presence ConfigMap, and returns `None` for any other object. No app may use the agent's namespace, so no
/// app can forge one.
pub fn parse(agent: &Agent, object: &DynamicObject) -> Option<NamedPresence> {
    let is_presence = object.metadata.namespace.as_ref() == Some(&agent.options.namespace)
        && object.labels().get(label::HOLDS).is_some_and(|value| value == PRESENCE_KEY);
    let json = object.data["data"][PRESENCE_KEY].as_str().filter(|_| is_presence)?;
    Some(NamedPresence { name: object.name_any(), presence: serde_json::from_str(json).ok()? })
}

/// Runs for ever, and makes no requests while this agent is alone.
pub async fn coordinate_with_peers(agent: &Agent) {
    let mut renewal_count = 0;
    loop {
        while is_sole_agent(agent) {
            agent.peers_changed.notified().await;
        }
        warn!("another agent may be running on this cluster; only one of them will write");
        renew_until_sole_agent(agent, &mut renewal_count).await;
        delete_presence(agent, &agent.with_peers(|peers| peers.presence_name.clone())).await;
        info!("no other agent is running");
    }
}

/// Returns whether no other agent is known or suspected, and this one is writing.
fn is_sole_agent(agent: &Agent) -> bool {
    agent.with_peers(|peers| peers.is_alone()) && !agent.with_state(|state| state.is_standing_by())
}

struct PresenceRenewal {
    started: Instant,
    was_connected: bool,
    succeeded: bool,
}

async fn renew_until_sole_agent(agent: &Agent, renewal_count: &mut u64) {
    let mut last_renewal: Option<PresenceRenewal> = None;
    loop {
        // A presence expires well before the hub marks the cluster Unreachable, so a takeover shows as no outage.
        let validity = *agent.lost_after().borrow() / 2;
        let is_connected = agent.is_connected();
        let is_renewal_due = last_renewal.as_ref().is_none_or(|renewal| {
            renewal.started.elapsed() >= validity / 3 || renewal.was_connected != is_connected
        });
        if is_renewal_due {
            *renewal_count += 1;
            let started = Instant::now();
            let succeeded = renew_presence(agent, is_connected, *renewal_count, validity).await.is_ok();
            last_renewal = Some(PresenceRenewal { started, was_connected: is_connected, succeeded });
        }
        // An agent whose watches or writes fail cannot tell whether another agent has stopped renewing.
        if last_renewal.as_ref().is_some_and(|renewal| renewal.succeeded)
            && agent.with_state(|state| state.is_synced())
        {
            for name in agent.with_peers(|peers| peers.expire(Instant::now())) {
                delete_presence(agent, &name).await;
            }
            take_over_if_due(agent).await;
        }
        if is_sole_agent(agent) {
            return;
        }
        sleep(ROLE_CHECK_INTERVAL).await;
    }
}

/// Resumes writing if this agent stands by and has become the writer. The other agent may have changed the records,
/// so they are read again before anything is written or reported.
async fn take_over_if_due(agent: &Agent) {
    let may_write = || agent.with_peers(|peers| peers.may_write(agent.is_connected()));
    if !agent.with_state(|state| state.is_standing_by()) || !may_write() {
        return;
    }
    match load_records(agent).await {
        Ok(()) if may_write() => {
            info!("this agent writes the apps again");
            agent.with_state(|state| state.resume());
        }
        Ok(()) => {}
        Err(error) => {
            warn!(error = describe_error(&error), "cannot take over from the other agent; trying again");
            sleep(TAKEOVER_RETRY_DELAY).await;
        }
    }
}

async fn renew_presence(
    agent: &Agent,
    connected: bool,
    renewals: u64,
    validity: Duration,
) -> kube::Result<()> {
    let (name, started) = agent.with_peers(|peers| (peers.presence_name.clone(), peers.started));
    // In a pod, the host name is the pod's name.
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "an unknown host".into());
    let presence = Presence {
        format: FormatVersion,
        description: format!("{} (process {}), started at {started:.0}", host.trim(), std::process::id()),
        started,
        connected,
        renewals,
        valid_for_ms: millis(validity),
    };
    let labels = json!({label::APP: FIELD_MANAGER, label::FLEET: agent.fleet, label::HOLDS: PRESENCE_KEY});
    let patch = Patch::Apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels},
        "data": {PRESENCE_KEY: json!(presence).to_string()},
    }));
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let outcome =
        api::call_with_timeout(validity / 2, config_maps(agent).patch(&name, &params, &patch)).await;
    if let Err(error) = &outcome {
        warn!(name, error = api::error_message(error), "cannot renew this agent's presence ConfigMap");
    }
    outcome.map(drop)
}

/// Deletes a presence ConfigMap. A failure does no harm, because the next agent to list it deletes it.
async fn delete_presence(agent: &Agent, name: &str) {
    let outcome = api::call(config_maps(agent).delete(name, &DeleteParams::default())).await;
    if let Err(error) = api::ignore_not_found(outcome) {
        warn!(name, error = api::error_message(&error), "cannot delete a presence ConfigMap");
    }
}

fn config_maps(agent: &Agent) -> Api<ConfigMap> {
    Api::namespaced(agent.client.clone(), &agent.options.namespace)
}
