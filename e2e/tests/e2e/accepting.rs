//! Restoring a backup onto a hub that Git has filled already, and what `accept` then says would be undone.

use std::sync::Arc;

use anyhow::Result;
use flotilla_e2e::{cluster::Cluster, programs, wait};
use serde_json::{Value, json};

use crate::rig::{Fleet, HUB_NAMESPACE, assert_says, items};

fn secret(name: &str, value: &str) -> String {
    let metadata = json!({"name": name, "labels": {"flotilla.dev/deliver": "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": value}})
        .to_string()
}

fn revisions(fleet: &Fleet) -> Result<Vec<(Value, Value)>> {
    let path = format!("/apis/apps/v1/namespaces/{}/controllerrevisions", fleet.namespace);
    let numbered = |revision: &Value| (revision["metadata"]["name"].clone(), revision["revision"].clone());
    Ok(items(&fleet.cluster.get(&path)?["items"]).iter().map(numbered).collect())
}

#[test]
fn a_restore_takes_over_existing_revisions_and_accept_names_the_image_and_secrets_that_go_back() -> Result<()>
{
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.start()?;
    let mut a = fleet.join("a")?;
    a.agent.enable(&a.cluster, "acceptSecrets", "--accept-secrets")?;
    a.agent.restart()?;
    let put_secret = |fleet: &Fleet, name, value| {
        fleet.cluster.kubectl_with(&["apply", "-n", &fleet.namespace], &secret(name, value)).map(drop)
    };
    let wait_for_secrets = |expected: &[&str]| {
        wait::until_equal("the delivered values", expected, || {
            let values = a.list("secrets", "shop")?.into_iter().map(|mut copy| copy["data"]["key"].take());
            Ok(values.filter_map(|value| value.as_str().map(str::to_owned)).collect::<Vec<_>>())
        })
    };

    // Pods read the first two, whose copies are named for their hash. The third keeps its name.
    ["db", "other", "pull"].into_iter().try_for_each(|name| put_secret(&fleet, name, "before"))?;
    let spec = |image: &str| {
        json!({
            "image": image, "args": ["sh", "-c", "a && b > c"], "imagePullSecrets": [{"name": "pull"}],
            "envFrom": [{"secretRef": {"name": "db"}}, {"secretRef": {"name": "other"}}],
            "overrides": [{"clusters": ["a"], "registry": "mirror.example"}],
        })
    };
    fleet.create_ready("shop", spec("team/shop:1"))?;
    fleet.edit("shop", spec("team/shop:2"))?;
    fleet.wait_for("shop", "Ready")?;
    let (before, after) = ("YmVmb3Jl", "cm90YXRlZA==");
    wait_for_secrets(&[before; 3])?;
    let (backup, backed_up) = (fleet.sandbox.path("fleet.backup"), revisions(&fleet)?);
    fleet.cli(&["backup", "-f", backup.to_str().unwrap()])?;

    ["db", "pull"].into_iter().try_for_each(|name| put_secret(&fleet, name, "rotated"))?;
    fleet.edit("shop", spec("team/shop:3"))?;
    fleet.wait_for("shop", "Ready")?;
    wait_for_secrets(&[after, before, after])?;

    // The new hub makes the backup's revision 2 from the same spec, and calls it 1.
    fleet.hub.kill();
    fleet.cluster = Arc::new(Cluster::start(&fleet.sandbox, "second")?);
    [HUB_NAMESPACE, &fleet.namespace]
        .into_iter()
        .try_for_each(|name| fleet.cluster.create_namespace(name))?;
    programs::install_crds(&fleet.sandbox, &fleet.cluster)?;
    fleet.hub = Fleet::replica(&fleet.sandbox, "second-hub", &fleet.cluster, &fleet.listen)?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.start()?;
    fleet.create("shop", spec("team/shop:2"))?;
    wait::until_equal("the hub's own revision", 1, || Ok(revisions(&fleet)?.len()))?;
    fleet.cli(&["restore", "-f", backup.to_str().unwrap()])?;
    fleet.wait_for_rows("shop", &["a Failed HubBehindFleet"])?;
    assert_eq!(revisions(&fleet)?, backed_up);

    let changes = || {
        let mut plan: Value = serde_json::from_str(&fleet.cli(&["accept", "shop", "--plan", "-o", "json"])?)?;
        anyhow::Ok(plan["changes"].take())
    };
    let mut expected = json!([{
        "app": format!("{}/shop", fleet.namespace), "cluster": "a", "action": "Replace", "revision": 2,
        "image": "mirror.example/team/shop:2", "runningImage": "mirror.example/team/shop:3",
        "secretsGoingBack": ["db", "pull"], "secretsUnknown": [],
    }]);
    assert_eq!(changes()?, expected);
    let planned = fleet.cli(&["accept", "shop", "--plan"])?;
    let status = fleet.app("shop")?.to_string();

    // As the plan advises, the user brings one Secret up to date first.
    put_secret(&fleet, "pull", "rotated")?;
    expected[0]["secretsGoingBack"] = json!(["db"]);
    wait::until_equal("the plan", expected, changes)?;
    let accepted = fleet.cli(&["accept", "shop"])?;
    for printed in [&planned, &accepted] {
        assert_says(printed, "mirror.example/team/shop:3");
        assert_says(printed, "the Secret db goes back to this hub's value");
    }
    for text in [planned, accepted, status, fleet.hub.whole_log()] {
        assert!([before, after, "rotated"].iter().all(|value| !text.contains(value)), "{text}");
    }
    wait_for_secrets(&[before, before, after])
}
