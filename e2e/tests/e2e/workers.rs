//! Apps with several workloads: readiness, causes, replica counts, and the config that their pods need.

use anyhow::Result;
use flotilla_e2e::{kubelet::UNPULLABLE_REGISTRY, wait};
use serde_json::{Value, json};

use crate::harness::{TestFleet, items, name_of, spec};

fn cache(image: &str, size: &str) -> Value {
    let labels = json!({"app": "cache"});
    let claim_spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "cache"}, "spec": {
        "replicas": 1, "serviceName": "cache", "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "cache", "image": image}]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec}],
    }})
}

#[test]
fn a_bad_worker_or_stateful_set_is_named_and_an_autoscaler_owns_a_workers_replicas() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let worker =
        |image: &str| spec().set("workers", json!([{"name": "queue", "replicas": 2, "image": image}]));
    let bad_image = format!("{UNPULLABLE_REGISTRY}/bad:1");
    fleet.deploy(
        "shop",
        worker("queue:1").set("objects", [cache("cache:1", "1Gi")]).set("rollout.onFailure", "Halt"),
    )?;
    assert_eq!(fleet.app_status("shop")?["clusters"][0]["readyReplicas"], 1);

    // A web process that is only slow does not hide a worker that has failed.
    fleet.patch_app("shop", worker(&bad_image).image("shop:never-ready"))?;
    fleet.wait_for_status_text("shop", "Deployment shop-queue: container app: Back-off pulling")?;

    a.kubectl(&["autoscale", "deployment/shop-queue", "--max=5"])?;
    fleet.roll_out("shop", worker("queue:2").image("shop:2"))?;
    a.kubectl(&["scale", "deployment/shop-queue", "deployment/shop", "--replicas=3"])?;
    a.wait_for_field("deployments/shop", "/spec/replicas", 1)?;
    fleet.roll_out("shop", worker("queue:3"))?;
    assert_eq!(a.get("deployments/shop-queue")?["spec"]["replicas"], 3);
    assert_eq!(a.agent.metric("flotilla_agent_repairs_total")?, 1);

    fleet.patch_app("shop", spec().set("objects", [cache("cache:1", "2Gi")]))?;
    fleet.wait_for_status_text("shop", "spec.volumeClaimTemplates cannot be changed")?;
    fleet.patch_app("shop", spec().set("objects", [cache(&bad_image, "1Gi")]))?;
    fleet.wait_for_status_text("shop", "StatefulSet cache: container cache: Back-off pulling")
}

#[test]
fn old_config_stays_while_a_job_runs_and_a_dropped_cron_job_waits_for_no_rollout() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let cron_jobs = json!([{"name": "digest", "schedule": "0 6 * * *", "per": "Cluster", "image": "digest:keeps-running"}]);
    fleet.deploy("shop", spec().config("KEY", "first").set("cronJobs", cron_jobs))?;
    let config_names = || {
        anyhow::Ok(
            a.list("configmaps", "shop")?.iter().map(|map| name_of(map).to_owned()).collect::<Vec<_>>(),
        )
    };
    let first_config = config_names()?.remove(0);
    a.kubectl(&["create", "job", "run", "--from=cronjob/shop-digest"])?;

    // The second ConfigMap is pruned by a check that also sees the first.
    fleet.roll_out("shop", spec().config("KEY", "second"))?;
    fleet.roll_out("shop", spec().config("KEY", "third"))?;
    wait::until_equal("the unused config to go", 2, || Ok(config_names()?.len()))?;
    assert!(config_names()?.contains(&first_config));

    fleet.patch_app("shop", spec().unset("cronJobs").image("shop:never-ready"))?;
    a.wait_for_image("shop", "shop:never-ready")?;
    assert!(items(&a.get("batch/v1:cronjobs")?["items"]).is_empty());
    Ok(())
}
