//! The limits on what a WebApp in one namespace can reach.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, items, spec, web_app, web_apps_path};

#[test]
fn a_tenant_cannot_reach_the_clusters_secrets_or_namespaces_of_others() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.join("a")?;
    let b = fleet.join_accepting_secrets("b")?;
    let admitted_namespaces = json!({"names": ["kube-system"], "selector": {"matchLabels": {"team": "a"}}});
    fleet.patch_member("a", json!({"namespaces": admitted_namespaces}))?;
    fleet.wait_for_member_status("a", "observedGeneration", 3)?;

    // No field of the app gets it onto a, or gets it another namespace's Secret.
    let other_tenants_secret = json!({
        "metadata": {"name": "db", "labels": {"flotilla.dev/deliver": "true"}},
        "stringData": {"k": "theirs"},
    });
    fleet.cluster.create("/api/v1/namespaces/default/secrets", &other_tenants_secret)?;
    let overreaching = spec()
        .on_clusters(&["a", "b"])
        .set("placement.tolerations", json!([{"operator": "Exists"}]))
        .override_on("a", spec().replicas(2))
        .set("commonLabels.team", "a")
        .env_from_secret("db")
        .set("podSpec.volumes", json!([{"name": "v", "secret": {"secretName": "db"}}]));
    fleet.create_app("shop", overreaching)?;
    fleet.wait_for_cluster_states("shop", &["a Pending NamespaceNotAdmitted", "b Ready"])?;
    assert_eq!(a.uids("shop")?, Default::default());
    assert_eq!(b.list("secrets", "shop")?, [] as [Value; 0]);

    // The pods run under the namespace's Pod Security level, whatever `podSpec` asks for.
    let host_volume = json!([{"name": "v", "hostPath": {"path": "/"}}]);
    fleet.create_app("host", spec().on_clusters(&["b"]).set("podSpec.volumes", host_volume))?;
    fleet.wait_for_cluster_states("host", &["b Failed AdmissionRefused"])?;

    // An agent refuses a namespace that its cluster does not allow, even one that the hub admits.
    let other_namespace = format!("{}-theirs", fleet.namespace);
    fleet.cluster.create_namespace(&other_namespace)?;
    b.cluster.create_namespace(&other_namespace)?;
    for (namespace, cluster) in [("kube-system", "a"), (other_namespace.as_str(), "b")] {
        let path = web_apps_path(namespace);
        fleet.cluster.create(&path, &web_app("spy", spec().image("spy:1").on_clusters(&[cluster])))?;
        wait::until_equal("the refusal", "NamespaceNotAllowed", || {
            Ok(fleet.cluster.get(&format!("{path}/spy"))?["status"]["clusters"][0]["reason"].clone())
        })?;
    }

    fleet.kubectl(&["label", "namespace", &fleet.namespace, "team=a"])?;
    wait::until_equal("a to admit the app", 2, || Ok(items(&fleet.app_status("shop")?["assignments"]).len()))
}
