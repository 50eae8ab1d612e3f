//! A cron job with `per: Fleet` runs on one cluster, through a drain, a cut, a failover, a restart and a restore.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::harness::{SpecBuilder, TestFleet, TestMember, assert_contains, spec, wait_until_true};

fn with_digest() -> SpecBuilder {
    spec().set("cronJobs", json!([{"name": "digest", "schedule": "0 6 29 2 *", "per": "Fleet"}]))
}

fn cron_job(fleet: &TestFleet, member: &TestMember, app: &str) -> Result<Value> {
    member.cluster.get(&format!("/apis/batch/v1/namespaces/{}/cronjobs/{app}-digest", fleet.namespace))
}

/// Waits until the job is scheduled on `runner`, and checks all the while that `other` does not have it too.
fn wait_for_runner(
    fleet: &TestFleet,
    app: &str,
    name: &str,
    runner: &TestMember,
    other: &TestMember,
) -> Result<()> {
    wait_until_true(&format!("{name} to run the job of {app}"), || {
        // The new runner is read first, so a move between the two reads cannot look like an overlap.
        let has_job = !cron_job(fleet, runner, app)?.is_null();
        assert!(!has_job || cron_job(fleet, other, app)?.is_null(), "both clusters have the job of {app}");
        Ok(has_job
            && fleet.app_status(app)?["cronJobs"]
                == json!([{"name": "digest", "cluster": name, "state": "Scheduled"}]))
    })
}

#[test]
fn a_fleet_job_runs_once_through_a_drain_a_failover_a_restart_and_a_restore() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    let apps = ["plain", "failover"];
    let [plain, failover] = apps;
    fleet.deploy(plain, with_digest().on_clusters(&["a"]))?;
    fleet.deploy(failover, with_digest().on_clusters(&["a"]).count(2).failover_after("1s"))?;
    for app in apps {
        fleet.roll_out(app, spec().on_clusters(&["a", "b"]))?;
        wait_for_runner(&fleet, app, "a", &a, &b)?;
    }
    let backup = fleet.file_path("fleet.backup")?;
    fleet.cli(&["backup", "-f", &backup])?;
    let pods = || {
        Ok::<_, anyhow::Error>(
            [a.list("pods", plain)?, b.list("pods", plain)?].map(|pods| pods[0]["metadata"]["uid"].clone()),
        )
    };
    let first_pods = pods()?;

    // The apps have nowhere to go, and their jobs move all the same.
    fleet.cli(&["cluster", "drain", "a"])?;
    apps.iter().try_for_each(|app| wait_for_runner(&fleet, app, "b", &b, &a))?;
    fleet.cli(&["cluster", "uncordon", "a"])?;

    b.cut_network();
    fleet.wait_for_status(plain, "/cronJobs/0/state", "Unreachable")?;
    assert_contains(fleet.wait_for_warning(plain, "The cron job digest")?, "has no placement.failover");
    wait_until_true("the job to fail over", || Ok(!cron_job(&fleet, &a, failover)?.is_null()))?;
    fleet.hub.stop()?;
    fleet.hub.start()?;
    let earlier_writes = b.writes()?.len();
    b.restore_network();
    wait_until_true("the old runner to stop", || Ok(cron_job(&fleet, &b, failover)?.is_null()))?;
    wait_until_true("the deletion to be in the audit log", || {
        Ok(b.writes()?[earlier_writes..].iter().any(|write| write.contains("cronjobs")))
    })?;
    let first_write = b.writes()?.into_iter().skip(earlier_writes).find(|write| !write.contains("secrets/"));
    assert_eq!(first_write.context("b wrote nothing")?, "delete cronjobs/failover-digest");
    wait_for_runner(&fleet, failover, "a", &a, &b)?;
    wait_for_runner(&fleet, plain, "b", &b, &a)?;

    // The backup still names the first runner.
    let uid = cron_job(&fleet, &b, plain)?["metadata"]["uid"].take();
    fleet.lose_management_cluster("restored")?;
    fleet.cli(&["restore", "-f", &backup])?;
    fleet.reinstall_hub()?;
    fleet.hub.start()?;
    wait_for_runner(&fleet, plain, "b", &b, &a)?;
    fleet.wait_until_ready(plain)?;
    assert_eq!((cron_job(&fleet, &b, plain)?["metadata"]["uid"].take(), pods()?), (uid, first_pods));
    Ok(())
}
