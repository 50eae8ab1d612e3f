//! What workers, cron jobs, objects, delivered Secrets and patches render to, and what is refused.

use std::sync::Arc;

use flotilla_proto::{AppId, Digest};
use serde_json::{Value, json};

use super::hub_model::{HubModel, cluster_name};
use crate::{DeliverableSecret, Revision, preview};

/// Renders for the cluster `sha-1` in the region `cn`. The hub delivers the Secret `db`.
fn render(mut spec: Value) -> Result<Vec<Value>, String> {
    spec["image"] = json!("shop:1");
    let (delivered, labels) =
        ([("db".into(), "0123abcd".into())].into(), [("region".into(), "cn".into())].into());
    let spec = serde_json::from_value(spec).unwrap();
    preview::children(&AppId::new("team", "shop"), &spec, delivered, &cluster_name("sha-1"), &labels)
}

#[track_caller]
fn child(spec: &Value, kind: &str, name: &str) -> Value {
    let children = render(spec.clone()).unwrap();
    children.into_iter().find(|child| child["kind"] == kind && child["metadata"]["name"] == name).unwrap()
}

fn object(api_version: &str, kind: &str, metadata: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

#[test]
fn a_worker_takes_the_apps_settings_but_nothing_that_serves() {
    let spec = json!({
        "containerName": "server", "command": ["serve"], "resources": {"limits": {"cpu": "1"}},
        "env": [{"name": "A", "value": "app"}, {"name": "B", "value": "app"}],
        "envFrom": [{"secretRef": {"name": "db"}}],
        "livenessProbe": {"tcpSocket": {"port": 8080}},
        "serviceAccount": {"create": true},
        "commonLabels": {"team": "a"}, "podLabels": {"tier": "web"},
        "podSpec": {
            "nodeSelector": {"pool": "a"}, "volumes": [{"name": "tmp", "emptyDir": {}}],
            "initContainers": [{"name": "wait", "image": "wait:1"}],
            "containers": [
                {"name": "proxy", "image": "proxy:1"},
                {"name": "server", "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}]},
            ],
        },
        "workers": [{"name": "queue", "args": ["work"], "replicas": 2, "env": [{"name": "B", "value": "$(cluster.name)"}]}],
    });
    let worker = child(&spec, "Deployment", "shop-queue");
    let selector = json!({"flotilla.dev/process-of": "shop", "flotilla.dev/process": "queue"});
    assert_eq!(
        (&worker["spec"]["replicas"], &worker["spec"]["selector"]["matchLabels"]),
        (&json!(2), &selector)
    );
    let expected = json!({
        "metadata": {"labels": {
            "flotilla.dev/process-of": "shop", "flotilla.dev/process": "queue", "team": "a",
            "app.kubernetes.io/name": "shop-queue", "app.kubernetes.io/managed-by": "flotilla",
        }},
        "spec": {
            "nodeSelector": {"pool": "a"}, "volumes": [{"name": "tmp", "emptyDir": {}}],
            "serviceAccountName": "shop", "serviceAccount": "shop",
            "containers": [{
                "name": "server", "image": "shop:1", "args": ["work"],
                "env": [{"name": "A", "value": "app"}, {"name": "B", "value": "sha-1"}],
                "envFrom": [{"secretRef": {"name": "shop-db-0123abcd"}}],
                "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            }],
        },
    });
    assert_eq!(worker["spec"]["template"], expected);

    let containers = child(&spec, "Deployment", "shop")["spec"]["template"]["spec"]["containers"].take();
    assert_eq!([&containers[0]["name"], &containers[1]["name"]], ["proxy", "server"]);
}

#[test]
fn overrides_merge_processes_and_objects_by_their_keys_and_the_registry_reaches_every_workload() {
    let pod = json!({"containers": [{"name": "redis", "image": "redis:7", "args": ["a"]}]});
    let mut cache = object("apps/v1", "StatefulSet", json!({"name": "cache"}));
    cache["spec"] = json!({"replicas": 1, "template": {"spec": pod}});
    let spec = json!({
        "workers": [{"name": "queue", "args": ["work"]}, {"name": "gone"}],
        "cronJobs": [{"name": "digest", "fullName": "mail", "schedule": "0 6 * * *", "per": "Fleet"}],
        "objects": [cache, object("v1", "ConfigMap", json!({"name": "gone"}))],
        "overrides": [{
            "clusters": ["sha-1"], "registry": "mirror.cn",
            "unset": {"workers": ["gone"], "objects": ["ConfigMap/gone"]},
            "workers": [{"name": "queue", "replicas": 5}],
            "cronJobs": [{"name": "digest", "perLabel": "region", "timeZone": "Asia/Shanghai"}],
            "objects": [{
                "kind": "StatefulSet", "metadata": {"name": "cache"},
                "spec": {"template": {"spec": {"containers": [{"name": "redis", "args": ["$(cluster.labels.region)"]}]}}},
            }],
        }],
    });
    assert!(render(spec.clone()).unwrap().iter().all(|child| !child.to_string().contains("gone")));
    let worker = child(&spec, "Deployment", "shop-queue")["spec"].take();
    let container = json!([{"name": "app", "image": "mirror.cn/library/shop:1", "args": ["work"]}]);
    assert_eq!((&worker["replicas"], &worker["template"]["spec"]["containers"]), (&json!(5), &container));
    let job_pod = json!({"restartPolicy": "OnFailure", "containers": [{"name": "app", "image": "mirror.cn/library/shop:1"}]});
    let cron_job = child(&spec, "CronJob", "mail")["spec"].take();
    assert_eq!(
        (&cron_job["timeZone"], &cron_job["jobTemplate"]["spec"]["template"]["spec"]),
        (&json!("Asia/Shanghai"), &job_pod)
    );
    let pod =
        json!({"containers": [{"name": "redis", "image": "mirror.cn/library/redis:7", "args": ["cn"]}]});
    assert_eq!(
        child(&spec, "StatefulSet", "cache")["spec"],
        json!({"replicas": 1, "template": {"spec": pod}})
    );
}

#[test]
fn an_object_keeps_its_empty_values_and_a_listed_secret_its_name() {
    let mut policy = object("networking.k8s.io/v1", "NetworkPolicy", json!({"name": "shop", "uid": "1"}));
    (policy["spec"], policy["status"]) =
        (json!({"podSelector": {}, "ingress": [{}], "egress": []}), json!({}));
    let spec = json!({"objects": [policy], "secrets": ["db"]});
    let labels = json!({"app.kubernetes.io/name": "shop", "app.kubernetes.io/managed-by": "flotilla", "flotilla.dev/app": "shop"});
    let mut expected = object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        json!({"name": "shop", "namespace": "team", "labels": labels}),
    );
    expected["spec"] = policy["spec"].clone();
    assert_eq!(child(&spec, "NetworkPolicy", "shop"), expected);
    assert_eq!(child(&spec, "Secret", "db")["metadata"]["labels"], labels);
}

#[test]
fn a_patch_merges_by_list_keys_and_removes_what_is_null() {
    let container = json!({
        "name": "app", "readinessProbe": null, "envFrom": [{"secretRef": {"name": "db"}}],
        "env": [{"name": "A", "$patch": "delete"}],
    });
    let spec = json!({
        "env": [{"name": "A", "value": "a"}, {"name": "B", "value": "b"}],
        "patches": [
            {"kind": "Service", "name": "shop", "patch": {"spec": {"ipFamilyPolicy": "PreferDualStack", "ports": [{"port": 8080, "appProtocol": "http"}]}}},
            {"kind": "Deployment", "patch": {"spec": {"strategy": null, "template": {"spec": {"containers": [container]}}}}},
        ],
    });
    let service = child(&spec, "Service", "shop")["spec"].take();
    let port =
        json!({"name": "http", "port": 8080, "targetPort": "http", "protocol": "TCP", "appProtocol": "http"});
    assert_eq!((&service["ipFamilyPolicy"], &service["ports"]), (&json!("PreferDualStack"), &json!([port])));
    let deployment = child(&spec, "Deployment", "shop")["spec"].take();
    let expected = json!([{
        "name": "app", "image": "shop:1", "env": [{"name": "B", "value": "b"}],
        "envFrom": [{"secretRef": {"name": "shop-db-0123abcd"}}],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
    }]);
    assert_eq!(
        (deployment.get("strategy"), &deployment["template"]["spec"]["containers"]),
        (None, &expected)
    );
}

#[test]
fn what_would_leave_the_app_or_change_a_childs_identity_is_refused() {
    let objects = |api_version, kind, metadata| json!({"objects": [object(api_version, kind, metadata)]});
    let config_map = |metadata| objects("v1", "ConfigMap", metadata);
    let patch = |kind: &str, patch| json!({"patches": [{"kind": kind, "name": "shop", "patch": patch}]});
    let named = || json!({"name": "x"});
    let pod_labels = |labels| json!({"spec": {"template": {"metadata": {"labels": labels}}}});
    for (spec, expected) in [
        (objects("v1", "Secret", named()), "name it in spec.secrets"),
        (objects("batch/v1", "Job", named()), "Job x runs once"),
        (objects("v1", "Pod", named()), "Pod x runs once"),
        (objects("rbac.authorization.k8s.io/v1", "ClusterRole", named()), "ClusterRole x is cluster-scoped"),
        (objects("v1", "Service", json!({"name": "shop"})), "has Service shop twice"),
        (objects("", "Service", named()), "needs a valid apiVersion"),
        (config_map(json!({})), "spec.objects[0]: ConfigMap with no name needs metadata.name"),
        (config_map(json!("x")), "needs metadata.name"),
        (config_map(json!({"name": "a/b"})), "needs a metadata.name of"),
        (config_map(json!({"name": "x", "namespace": "other"})), "names the namespace \"other\""),
        (config_map(json!({"name": "x", "labels": {"flotilla.dev/app": "cart"}})), "which is Flotilla's"),
        (config_map(json!({"name": "x", "labels": {"version": 1}})), "is not a string"),
        (config_map(json!({"name": "x", "ownerReferences": []})), "sets metadata.ownerReferences"),
        (
            config_map(json!({"name": "x", "annotations": {"flotilla.dev/adopt": "true"}})),
            "unknown annotation",
        ),
        (config_map(json!({"name": "x", "annotations": {"flotilla.dev/keep": "yes"}})), "must be \"true\""),
        (patch("Ingress", json!({})), "Ingress shop matches no child"),
        (patch("Service", json!({"metadata": {"name": "cart"}})), "changes its name"),
        (patch("Service", json!({"metadata": null})), "changes its name"),
        (patch("Service", json!({"metadata": {"namespace": "other"}})), "changes its namespace"),
        (patch("Service", json!({"spec": {"selector": {"a": "b"}}})), "changes its selector"),
        (
            patch("Service", json!({"metadata": {"labels": {"flotilla.dev/app": null}}})),
            "changes Flotilla's labels",
        ),
        (patch("Service", json!({"metadata": {"finalizers": ["x"]}})), "sets metadata.finalizers"),
        (patch("Service", json!({"spec": {"$patch": "replace"}})), "the only directive"),
        (patch("Deployment", pod_labels(json!({"flotilla.dev/app": "cart"}))), "changes Flotilla's labels"),
        (patch("Deployment", json!({"spec": {"replicas": 9}})), "changes the replica count"),
        (json!({"deployment": {"minReadySeconds": 9, "progressDeadlineSeconds": 9}}), "must be more than"),
        (json!({"cronJobs": [{"name": "x", "schedule": "@daily"}]}), "one of per and perLabel"),
        (json!({"workers": [{"name": "x".repeat(60)}]}), "has over 63 characters"),
        (
            json!({"workers": [{"name": "x", "podSpec": {"containers": [{"name": "y"}]}}]}),
            "workers: x: podSpec.containers",
        ),
    ] {
        let error = render(spec.clone()).unwrap_err();
        assert!(error.contains(expected), "{spec} gives {error:?}");
    }
}

#[test]
fn variables_work_in_a_pod_spec_unless_the_revision_is_from_before_they_did() {
    let spec =
        json!({"image": "shop:1", "podSpec": {"nodeSelector": {"region": "$(cluster.labels.region)"}}});
    let pod = child(&spec, "Deployment", "shop")["spec"]["template"]["spec"].take();
    assert_eq!(pod["nodeSelector"], json!({"region": "cn"}));

    let released: Revision =
        serde_json::from_value(json!({"format": 1, "renderer": 1, "spec": spec})).unwrap();
    let current = Revision::of(&serde_json::from_value(spec).unwrap());
    assert_ne!(current.hash(), released.hash());
    assert!(!current.or_with_earlier_renderer(|hash| hash == released.hash()).renderer.expands_pod_spec());
}

#[test]
fn the_limits_on_lists_hold_after_the_overrides_are_merged() {
    let entry = |field: &str, number: usize| match field {
        "objects" => object("v1", "ConfigMap", json!({"name": format!("x{number}")})),
        "patches" => json!({"kind": "Service", "patch": {}}),
        "workers" => json!({"name": format!("x{number}")}),
        _ => json!({"name": format!("x{number}"), "schedule": "@daily", "per": "Fleet"}),
    };
    for (field, limit) in [("objects", 100), ("patches", 64), ("workers", 16), ("cronJobs", 16)] {
        let mut spec = json!({field: (0..limit).map(|number| entry(field, number)).collect::<Value>()});
        render(spec.clone()).unwrap();
        spec["overrides"] = json!([{"clusters": ["sha-1"], field: [entry(field, limit)]}]);
        assert!(render(spec).unwrap_err().contains(&format!("over the limit of {limit}")));
    }
}

#[test]
fn a_listed_secret_may_not_have_the_name_of_another_secrets_copy() {
    let spec = json!({"image": "shop:1", "imagePullSecrets": [{"name": "pull"}], "secrets": ["shop-pull"]});
    let delivered = ["pull", "shop-pull"].map(|name| (name.into(), "0123abcd".into())).into();
    let (app, spec) = (AppId::new("team", "shop"), serde_json::from_value(spec).unwrap());
    let error = preview::children(&app, &spec, delivered, &cluster_name("a"), &[].into()).unwrap_err();
    assert_eq!(
        error,
        "the Secrets pull and shop-pull would both be delivered as shop-pull; rename one of them"
    );
}

#[test]
fn a_new_value_reaches_a_secret_that_is_named_with_a_variable() {
    let env =
        json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db-$(cluster.name)", "key": "a"}}}]);
    let mut model = HubModel::new(&["a"]);
    Arc::make_mut(&mut model.member("a").capabilities).insert("v1/Secret".into());
    model.apply(json!({"workers": [{"name": "queue", "env": env}]}));
    for value in ["first", "second"] {
        model.secrets.insert(
            "db-a".into(),
            DeliverableSecret { kind: None, data: [].into(), hash: Digest::of(value) },
        );
        assert_eq!(model.settle(), ["a Run"]);
    }
}
