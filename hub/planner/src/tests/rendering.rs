//! What a spec renders to on a cluster.

use flotilla_proto::{AppId, Digest};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, cluster_name, new_stamp};
use crate::{DeliverableSecret, preview};

fn render(mut spec: Value) -> Result<Vec<Value>, String> {
    spec["image"] = json!("nginx:1");
    let labels = [("region".into(), "cn".into())].into();
    preview::children(
        &AppId::new("team", "shop"),
        &serde_json::from_value(spec).unwrap(),
        [].into(),
        &cluster_name("sha-1"),
        &labels,
    )
}

fn of_kind(spec: Value, kind: &str) -> Value {
    render(spec).unwrap().into_iter().find(|child| child["kind"] == kind).unwrap()
}

#[test]
fn every_matching_override_applies_in_order() {
    let spec = json!({
        "args": ["a", "b"],
        "config": {"KEPT": "$(cluster.labels.region)", "GONE": "x"},
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}, {"name": "B", "value": "b"}, {"name": "GONE"}],
        "resources": {"limits": {"cpu": 0.5, "memory": "1Gi"}},
        "podSpec": {"containers": [{"name": "side", "image": "ghcr.io/x/side:2", "fromALaterRelease": true}]},
        "overrides": [
            {"selector": {"matchLabels": {"region": "cn"}}, "registry": "mirror.cn", "replicas": 2, "args": ["first"], "unset": {"config": ["GONE"], "env": ["GONE"]}},
            {"clusters": ["elsewhere"], "image": "never"},
            {"clusters": ["sha-1"], "args": ["$(cluster.name)"], "env": [{"name": "A", "value": "a"}], "resources": {"limits": {"memory": "2Gi"}}},
        ],
    });
    assert_eq!(of_kind(spec.clone(), "ConfigMap")["data"], json!({"KEPT": "cn"}));
    let deployment = &of_kind(spec, "Deployment")["spec"];
    let [app, side] = [0, 1].map(|at| &deployment["template"]["spec"]["containers"][at]);
    assert_eq!(
        json!([deployment["replicas"], app["image"], app["args"], app["env"], app["resources"], side]),
        json!([
            2, "mirror.cn/library/nginx:1", ["sha-1"], [{"name": "A", "value": "a"}, {"name": "B", "value": "b"}],
            {"limits": {"cpu": "0.5", "memory": "2Gi"}}, {"name": "side", "image": "mirror.cn/x/side:2", "fromALaterRelease": true},
        ])
    );
}

#[test]
fn user_labels_neither_reach_the_selector_nor_replace_flotillas() {
    let deployment = of_kind(
        json!({"commonLabels": {"team": "a"}, "podLabels": {"flotilla.dev/app": "other"}}),
        "Deployment",
    );
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    assert_eq!(
        json!([deployment["spec"]["selector"], labels["team"], labels["flotilla.dev/app"]]),
        json!([{"matchLabels": {"flotilla.dev/app": "shop"}}, "a", "shop"])
    );
}

#[test]
fn what_cannot_be_rendered_names_the_field() {
    for (spec, cause) in [
        (json!({"args": ["$(cluster.labels.zone)"]}), "no label for $(cluster.labels.zone)"),
        (json!({"ports": [], "ingress": {"enabled": true}}), "ingress needs the main Service"),
        (
            json!({"httpRoute": {"enabled": true, "rules": [{"port": "grpc"}]}}),
            "httpRoute.rules names the port \"grpc\"",
        ),
        (json!({"extraServices": [{"name": "shop"}]}), "two Services are named \"shop\""),
        (json!({"service": {"headless": true, "type": "NodePort"}}), "must be ClusterIP"),
        (json!({"podSpec": {"containers": [{"name": "main"}]}}), "the app's own container is named app"),
        (json!({"podSpec": {"volumes": "none"}}), "spec.podSpec.volumes: invalid type"),
        (
            json!({"overrides": [{"clusters": ["sha-1"], "autoscaling": {"enabled": true}}]}),
            "autoscaling.maxReplicas must be given",
        ),
        (
            json!({"overrides": [{"clusters": ["sha-1"], "files": {"relative": ""}}]}),
            "must be the absolute path",
        ),
    ] {
        assert!(render(spec).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_label_is_committed_before_it_is_sent_and_a_missing_one_fails_only_its_cluster() {
    let mut model = HubModel::new(&["a", "b"]);
    model.member("a").labels.insert("region".into(), "eu".into());
    model.apply(json!({"config": {"REGION": "$(cluster.labels.region)"}}));
    assert_eq!(
        (model.settle(), model.rows()),
        (vec!["a Run".into()], vec!["b Failed RenderFailed".into(), "a Ready".into()])
    );

    model.member("a").labels.insert("region".into(), "us".into());
    let plan = model.plan();
    assert!(Some(plan.instructions[0].1.stamp) == new_stamp(&plan));
    assert_eq!((model.settle(), model.status().revision), (vec!["a Run".into()], Some(1)));
}

#[test]
fn counts_and_bounds_make_no_revision() {
    let mut model = HubModel::running(&["a"], json!({"autoscaling": {"enabled": true, "maxReplicas": 3}}));
    model.apply(json!({"autoscaling": {"enabled": true, "maxReplicas": 9}, "overrides": [{"clusters": ["a"], "replicas": 2, "autoscaling": {"minReplicas": 4}}]}));
    model.settle();
    let assignment = &model.status().assignments[0];
    assert_eq!((assignment.revision, assignment.replicas, assignment.max_replicas), (1, 4, Some(9)));
}

#[test]
fn a_secret_that_vanishes_is_kept_under_its_name() {
    let mut model = HubModel::new(&["a"]);
    std::sync::Arc::make_mut(&mut model.member("a").capabilities).insert("v1/Secret".into());
    let secret = DeliverableSecret {
        kind: None,
        data: [("key".into(), ByteString(b"value".into()))].into(),
        hash: Digest([0xab; 32]),
    };
    model.secrets.extend([("db".into(), secret.clone()), ("pull".into(), secret)]);
    model.apply(json!({"envFrom": [{"secretRef": {"name": "db"}}, {"secretRef": {"name": "local"}}], "imagePullSecrets": [{"name": "pull"}]}));
    let sent = |model: &mut HubModel| {
        let flotilla_proto::Action::Run(children) = model.plan().instructions.remove(0).1.action else {
            panic!("no Run")
        };
        model.settle();
        children.decode().unwrap()
    };

    let first = sent(&mut model);
    let pod = &first[4]["spec"]["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["envFrom"],
        json!([{"secretRef": {"name": "shop-db-abababab"}}, {"secretRef": {"name": "local"}}])
    );
    assert_eq!(
        (&pod["imagePullSecrets"], &first[1]["data"]),
        (&json!([{"name": "shop-pull"}]), &json!({"key": "dmFsdWU="}))
    );

    model.secrets.clear();
    let second = sent(&mut model);
    assert_eq!(
        (&second[4], &second[1]["data"], &second[1]["metadata"]["annotations"]),
        (&first[4], &Value::Null, &json!({"flotilla.dev/keep": "true"}))
    );
    assert_eq!(model.settle(), NOTHING);
}

#[test]
fn another_kind_of_probe_or_volume_replaces_the_one_before() {
    let (probe, volume) =
        (json!({"httpGet": {"port": 1}}), json!({"name": "data", "hostPath": {"path": "/"}}));
    let spec = json!({
        "podSpec": {"containers": [{"name": "app", "readinessProbe": probe}], "volumes": [{"name": "data", "emptyDir": {}}]},
        "overrides": [{"clusters": ["sha-1"], "podSpec": {"volumes": [volume]}}],
    });
    let pod = &of_kind(spec, "Deployment")["spec"]["template"]["spec"];
    assert_eq!((&pod["containers"][0]["readinessProbe"], &pod["volumes"]), (&probe, &json!([volume])));
}
