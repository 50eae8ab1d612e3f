//! A cluster that the hub cannot hear from is reported as unreachable, and its apps are left as they are.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::{relay::NetworkCondition, wait};
use serde_json::json;

use crate::harness::{TestFleet, assert_contains, spec};

/// A loss must be noticed within 1.5 times `--lost-after`, which is 9 s in tests.
const DETECTION_LIMIT: Duration = Duration::from_millis(13_500);

#[test]
fn a_dead_agent_a_dead_api_server_and_a_partition_are_each_reported_as_unreachable() -> Result<()> {
    let fleet = TestFleet::start()?;
    let _a = fleet.join("a")?;
    let mut edge = fleet.join_dedicated("edge")?;
    fleet.deploy("shop", spec().replicas(3))?;
    let uids = edge.uids("shop")?;

    let expect_unreachable = |reason: &str| {
        wait::within(DETECTION_LIMIT, "noticing the loss", || {
            fleet.wait_for_cluster_states("shop", &[&format!("edge Unreachable {reason}"), "a Ready"])
        })?;
        let status = fleet.wait_for_reason("shop", "ClustersUnreachable")?;
        assert_eq!(
            json!([status["replicas"], status["readyReplicas"], status["summary"]["unreachable"]]),
            json!([6, 3, 1])
        );
        assert!(fleet.wait_for_member_reason("edge", reason)?["lastSeen"].is_string());
        anyhow::Ok(())
    };
    let expect_recovered = || {
        assert_eq!(fleet.wait_until_ready("shop")?["readyReplicas"], 6);
        assert!(fleet.wait_until_connected("edge")?["lastSeen"].is_null());
        anyhow::Ok(())
    };

    edge.agent.kill();
    expect_unreachable("AgentUnreachable")?;
    let doctor = fleet.doctor()?;
    assert!(!doctor.passed, "{}", doctor.text);
    assert_contains(doctor.text, "edge: the agent is not connected");
    edge.agent.start()?;
    expect_recovered()?;

    edge.cluster.kill_api_server();
    expect_unreachable("ApiServerUnreachable")?;
    edge.cluster.start_api_server()?;
    expect_recovered()?;

    edge.relay.set(NetworkCondition::Silent);
    expect_unreachable("AgentUnreachable")?;
    edge.wait_for_log("the hub was silent")?;
    edge.restore_network();
    expect_recovered()?;

    assert_eq!(edge.uids("shop")?, uids);
    edge.assert_no_deletions()
}
