//! An app's ControllerRevisions, when they are left over, deleted by hand, or blocked by a quota.

use anyhow::Result;
use serde_json::json;

use crate::harness::{
    LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, spec, stage, wait_until_true,
};

#[test]
fn leftover_revisions_do_not_block_a_new_app_and_missing_or_rejected_ones_are_reported() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let agents = fleet.join_simulated(2)?;

    // The management cluster has no garbage collector, so the deleted app's revisions stay.
    let shop = spec().set("args", ["sh", "-c", "a && b > c"]);
    fleet.deploy("shop", shop.clone())?;
    fleet.delete_app("shop")?;
    fleet.deploy("shop", shop)?;

    // A rollback needs the stable revision, which the user has deleted.
    fleet.patch_app("shop", spec().image("shop:2").stage(stage("canary").clusters(&["c00"]).soak("1h")))?;
    fleet.wait_for_reason("shop", "Soaking")?;
    fleet.kubectl(&["delete", "controllerrevisions", "--all"])?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    let status = fleet.wait_for_reason("shop", "RolloutHalted")?;
    assert_contains(&status["rollout"]["message"], "apply the spec of revision 1 again");
    fleet.roll_out("shop", spec().image("shop:1"))?;
    assert_eq!(agents[0].running_apps()["shop"].0, "shop:1");

    // A quota stops the hub from storing a new app's first revision.
    fleet.kubectl(&["create", "quota", "none", "--hard=count/controllerrevisions.apps=0"])?;
    let limit = json!({"count/controllerrevisions.apps": "0"});
    let quota_path = format!("/api/v1/namespaces/{}/resourcequotas/none", fleet.namespace);
    fleet
        .cluster
        .patch(&format!("{quota_path}/status"), &json!({"status": {"hard": limit, "used": limit}}))?;
    fleet.create_app("cart", spec())?;
    fleet.wait_for_warning("cart", "exceeded quota")?;
    let doctor = fleet.doctor()?;
    assert!(!doctor.passed, "{doctor:?}");
    assert_contains_all(doctor.text, &["/cart", "exceeded quota"]);
    fleet.cluster.delete(&quota_path)?;
    fleet.wait_until_ready("cart")?;
    wait_until_true("doctor to pass", || Ok(fleet.doctor()?.passed))
}
