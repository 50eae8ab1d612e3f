//! Restoring a backup onto a hub that GitOps has already filled, and what `flotilla accept` says it would revert.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    SpecBuilder, TestFleet, TestMember, assert_contains_all, deliverable_secret, items, spec,
};

/// The Secrets' values, "before" and "rotated", in base64.
const ORIGINAL: &str = "YmVmb3Jl";
const ROTATED: &str = "cm90YXRlZA==";

/// Pods read `db` and `other`, whose copies are named for their hash. The copy of `pull` keeps its name.
fn shop_spec(image: &str) -> SpecBuilder {
    spec()
        .image(image)
        .set("args", ["sh", "-c", "a && b > c"])
        .image_pull_secret("pull")
        .env_from_secret("db")
        .env_from_secret("other")
        .override_on("a", spec().set("registry", "mirror.example"))
}

fn apply_secrets(fleet: &TestFleet, names: &[&str], value: &str) -> Result<()> {
    names
        .iter()
        .try_for_each(|name| fleet.kubectl_with(&["apply"], deliverable_secret(name, value)).map(drop))
}

/// Waits until the copies of `db`, `other` and `pull` hold these values.
fn wait_for_delivered_values(member: &TestMember, expected: [&str; 3]) -> Result<()> {
    wait::until_equal("the delivered values", expected, || {
        let copies = member.list("secrets", "shop")?;
        let values = copies.iter().filter_map(|copy| copy["data"]["key"].as_str());
        Ok(values.map(str::to_owned).collect::<Vec<_>>())
    })
}

/// Returns the name and number of each ControllerRevision.
fn revisions(fleet: &TestFleet) -> Result<Vec<Value>> {
    let path = format!("/apis/apps/v1/namespaces/{}/controllerrevisions", fleet.namespace);
    let name_and_number = |revision: &Value| json!([revision["metadata"]["name"], revision["revision"]]);
    Ok(items(&fleet.cluster.get(&path)?["items"]).iter().map(name_and_number).collect())
}

#[test]
fn restore_adopts_existing_revisions_and_accept_lists_the_image_and_secrets_it_reverts() -> Result<()> {
    let mut fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.join_accepting_secrets("a")?;

    apply_secrets(&fleet, &["db", "other", "pull"], "before")?;
    fleet.deploy("shop", shop_spec("team/shop:1"))?;
    fleet.roll_out("shop", shop_spec("team/shop:2"))?;
    wait_for_delivered_values(&a, [ORIGINAL; 3])?;
    let backup = fleet.file_path("fleet.backup")?;
    let backed_up_revisions = revisions(&fleet)?;
    fleet.cli(&["backup", "-f", &backup])?;

    apply_secrets(&fleet, &["db", "pull"], "rotated")?;
    fleet.roll_out("shop", shop_spec("team/shop:3"))?;
    wait_for_delivered_values(&a, [ROTATED, ORIGINAL, ROTATED])?;

    // The new hub creates the backup's revision 2 from the same spec, and numbers it 1.
    fleet.lose_management_cluster("second")?;
    fleet.cluster.create_namespace(&fleet.namespace)?;
    fleet.install_crds()?;
    fleet.reinstall_hub()?;
    fleet.enable_secret_delivery()?;
    fleet.hub.start()?;
    fleet.create_app("shop", shop_spec("team/shop:2"))?;
    wait::until_equal("the new hub's revision", 1, || Ok(revisions(&fleet)?.len()))?;
    fleet.cli(&["restore", "-f", &backup])?;
    fleet.wait_for_cluster_states("shop", &["a Failed HubBehindFleet"])?;
    assert_eq!(revisions(&fleet)?, backed_up_revisions);

    let planned_changes = || anyhow::Ok(fleet.cli_json(&["accept", "shop", "--plan"])?["changes"].take());
    let mut expected = json!([{
        "app": format!("{}/shop", fleet.namespace), "cluster": "a", "action": "Replace", "revision": 2,
        "image": "mirror.example/team/shop:2", "runningImage": "mirror.example/team/shop:3",
        "secretsGoingBack": ["db", "pull"], "secretsUnknown": [], "cronJobs": [],
    }]);
    assert_eq!(planned_changes()?, expected);
    let plan_output = fleet.cli(&["accept", "shop", "--plan"])?;
    let app_json = fleet.app("shop")?.to_string();

    // As the plan advises, the user brings one Secret up to date first.
    apply_secrets(&fleet, &["pull"], "rotated")?;
    expected[0]["secretsGoingBack"] = json!(["db"]);
    wait::until_equal("the plan", expected, planned_changes)?;
    let accept_output = fleet.cli(&["accept", "shop"])?;
    for output in [&plan_output, &accept_output] {
        assert_contains_all(
            output,
            &["mirror.example/team/shop:3", "the Secret db goes back to this hub's value"],
        );
    }
    for text in [plan_output, accept_output, app_json, fleet.hub.full_log()] {
        assert!([ORIGINAL, ROTATED, "rotated"].iter().all(|value| !text.contains(value)), "{text}");
    }
    wait_for_delivered_values(&a, [ORIGINAL, ORIGINAL, ROTATED])
}
