//! Removals that wait for approval, and clusters that admit only some namespaces.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, assert_says, condition, items, member_path, web_app};

#[test]
fn a_mistyped_selector_and_a_label_stripped_one_by_one_are_held_until_approved() -> Result<()> {
    let mut fleet = Fleet::patient()?;
    let mut crowd = Crowd::join(&fleet, 50)?;
    let selecting = |env: &str| json!({"placement": {"selector": {"matchLabels": {"env": env}}}});
    let held = |status: &Value| {
        let group = items(&status["leaving"]).iter().find(|group| group["waitingFor"] == "Approval");
        group.map_or(0, |group| items(&group["clusters"]).len())
    };
    fleet.create_ready("shop", selecting("prod"))?;
    fleet.edit("shop", selecting("prdo"))?;
    assert_eq!(held(&fleet.wait_for("shop", "NoClusters")?), 50);
    fleet.edit("shop", selecting("prod"))?;
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(crowd.changes(), 50);

    let strip = |fleet: &Fleet, number: usize| {
        fleet
            .cluster
            .patch(&member_path(&format!("c{number:02}")), &json!({"metadata": {"labels": {"env": null}}}))?;
        wait::until_equal("the hub to see it", 49 - number, || {
            Ok(fleet.app("shop")?["status"]["summary"]["clusters"].take())
        })
    };
    (0..15).try_for_each(|number| strip(&fleet, number))?;
    fleet.hub.restart()?;
    crowd.reconnect()?;
    (15..29).try_for_each(|number| strip(&fleet, number))?;
    let earlier = fleet.app("shop")?["status"]["awaiting"]["approveRemovals"].take();
    strip(&fleet, 29)?;
    let status = fleet.wait_for("shop", "RemovalsHeld")?;
    assert_says(&condition(&status, "Stalled")["message"], "c16, c17, c18 and 11 more");
    wait::until_equal("the first third to go", (14, 34), || {
        Ok((held(&status), crowd.holders("shop").len()))
    })?;

    assert_says(
        fleet.cli(&["approve-removals", "shop", "--id", earlier.as_str().unwrap()]).unwrap_err(),
        "now have the id",
    );
    assert_says(fleet.cli(&["approve-removals", "shop"])?, "from c16, c17");
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(crowd.holders("shop").len(), 20);

    // The annotation is still there, and covers nothing more.
    strip(&fleet, 30)?;
    assert_eq!((held(&fleet.wait_for("shop", "RemovalsHeld")?), crowd.holders("shop").len()), (1, 20));
    Ok(())
}

#[test]
fn a_tenant_reaches_no_cluster_secret_or_namespace_that_is_not_its_own() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.start()?;
    let (a, mut b) = (fleet.join("a")?, fleet.join("b")?);
    b.agent.enable(&b.cluster, "acceptSecrets", "--accept-secrets")?;
    b.agent.restart()?;
    let admit = |name: &str, namespaces: Value| {
        fleet.cluster.patch(&member_path(name), &json!({"spec": {"namespaces": namespaces}}))
    };
    admit("a", json!({"names": ["kube-system"], "selector": {"matchLabels": {"team": "a"}}}))?;
    wait::until_equal("the hub to see that", 3, || {
        Ok(fleet.cluster.get(&member_path("a"))?["status"]["observedGeneration"].take())
    })?;

    let secret = json!({"metadata": {"name": "db", "labels": {"flotilla.dev/deliver": "true"}}, "stringData": {"k": "theirs"}});
    fleet.cluster.create("/api/v1/namespaces/default/secrets", &secret)?;
    let greedy = json!({
        "placement": {"clusters": ["a", "b"], "tolerations": [{"operator": "Exists"}]},
        "overrides": [{"clusters": ["a"], "replicas": 2}],
        "commonLabels": {"team": "a"},
        "envFrom": [{"secretRef": {"name": "db"}}],
        "podSpec": {"volumes": [{"name": "v", "secret": {"secretName": "db"}}]},
    });
    fleet.create("shop", greedy)?;
    fleet.wait_for_rows("shop", &["a Pending NamespaceNotAdmitted", "b Ready"])?;
    assert_eq!((a.uids("shop")?, b.list("secrets", "shop")?), Default::default());

    // The pods run under the namespace's Pod Security level, whatever podSpec asks for.
    let host = json!({"placement": {"clusters": ["b"]}, "podSpec": {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}});
    fleet.create("host", host)?;
    fleet.wait_for_rows("host", &["b Failed AdmissionRefused"])?;

    // The member has the last word on its own namespaces, even those that the hub admits.
    let theirs = format!("{}-theirs", fleet.namespace);
    [&fleet.cluster, &b.cluster].into_iter().try_for_each(|cluster| cluster.create_namespace(&theirs))?;
    for (namespace, cluster) in [("kube-system", "a"), (theirs.as_str(), "b")] {
        let path = format!("/apis/flotilla.dev/v1alpha1/namespaces/{namespace}/webapps");
        fleet.cluster.create(
            &path,
            &web_app("spy", json!({"image": "spy:1", "placement": {"clusters": [cluster]}})),
        )?;
        wait::until_equal("the refusal", "NamespaceNotAllowed", || {
            Ok(fleet.cluster.get(&format!("{path}/spy"))?["status"]["clusters"][0]["reason"].clone())
        })?;
    }

    fleet.kubectl(&["label", "namespace", &fleet.namespace, "team=a"])?;
    wait::until_equal("the app to be let in", 2, || {
        Ok(fleet.app("shop")?["status"]["assignments"].as_array().map_or(0, Vec::len))
    })
}
