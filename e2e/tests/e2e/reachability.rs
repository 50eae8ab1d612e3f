//! A cluster that cannot be heard is unknown: not ready, and no reason to move anything.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use flotilla_e2e::{cluster::Cluster, relay::Wire, wait};
use serde_json::json;

use crate::rig::Fleet;

/// The limit is 45 s at the default `--lost-after` of 30 s. This is the same for the 9 s that tests use.
const LIMIT: Duration = Duration::from_millis(13_500);

#[test]
fn a_dead_agent_a_dead_api_server_and_a_silent_network_each_read_unreachable() -> Result<()> {
    let fleet = Fleet::start()?;
    let _a = fleet.join("a")?;
    let mut own = fleet.join_cluster("own", Arc::new(Cluster::start_member(&fleet.sandbox, "own")?))?;
    fleet.create_ready("shop", json!({"replicas": 3}))?;
    let running = own.uids("shop")?;

    let is_unreachable = |reason: &str| {
        wait::within(LIMIT, "noticing the loss", || {
            fleet.wait_for_rows("shop", &[&format!("own Unreachable {reason}"), "a Ready"])
        })?;
        let status = fleet.wait_for("shop", "ClustersUnreachable")?;
        assert_eq!(
            json!([status["replicas"], status["readyReplicas"], status["summary"]["unreachable"]]),
            json!([6, 3, 1])
        );
        assert!(fleet.wait_for_cluster("own", reason)?["lastSeen"].is_string());
        Ok::<_, anyhow::Error>(())
    };
    let is_back = || {
        assert_eq!(fleet.wait_for("shop", "Ready")?["readyReplicas"], 6);
        assert!(fleet.wait_for_cluster("own", "Connected")?["lastSeen"].is_null());
        Ok::<_, anyhow::Error>(())
    };

    own.agent.kill();
    is_unreachable("AgentUnreachable")?;
    let (findings, passed) = fleet.doctor()?;
    assert!(!passed && findings.contains("own: the agent is not connected"), "{findings}");
    own.agent.start()?;
    is_back()?;

    own.cluster.kill_api_server();
    is_unreachable("ApiServerUnreachable")?;
    own.cluster.start_api_server()?;
    is_back()?;

    own.relay.set(Wire::Silent);
    is_unreachable("AgentUnreachable")?;
    own.agent.process()?.wait_for_log("the hub was silent")?;
    own.relay.set(Wire::Open);
    is_back()?;

    assert_eq!((own.uids("shop")?, own.deletions()?), (running, vec![]));
    Ok(())
}
