//! The property that generated sets of objects around a Deployment come back from import and render.

use flotilla_crds::without_nulls;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{equivalence::assert_equivalent, import, object, parse};
use crate::{commands::import::output, view::output::OutputFormat};

/// Picks one of these values, or null as often as all of them together.
fn maybe(values: Value) -> BoxedStrategy<Value> {
    prop_oneof![Just(Value::Null), one_of(values)].boxed()
}

fn one_of(values: Value) -> BoxedStrategy<Value> {
    select(values.as_array().unwrap().clone()).boxed()
}

/// Picks some of these values, in any order.
fn some_of(values: Value) -> BoxedStrategy<Value> {
    let values = values.as_array().unwrap().clone();
    let count = values.len();
    prop::sample::subsequence(values, 0..=count).prop_shuffle().prop_map(Value::Array).boxed()
}

/// Builds a value from a template, in which `{"?": [..]}` stands for `maybe`, `{"1": [..]}` for `one_of` and
/// `{"*": [..]}` for `some_of`.
fn generate(template: Value) -> BoxedStrategy<Value> {
    match template {
        Value::Object(mut fields) if fields.contains_key("?") => maybe(fields["?"].take()),
        Value::Object(mut fields) if fields.contains_key("1") => one_of(fields["1"].take()),
        Value::Object(mut fields) if fields.contains_key("*") => some_of(fields["*"].take()),
        Value::Object(fields) => {
            let (keys, values): (Vec<_>, Vec<_>) =
                fields.into_iter().map(|(key, field)| (key, generate(field))).unzip();
            values.prop_map(move |values| keys.iter().cloned().zip(values).collect()).boxed()
        }
        Value::Array(items) => Vec::from_iter(items.into_iter().map(generate)).prop_map(Value::Array).boxed(),
        fixed => Just(fixed).boxed(),
    }
}

fn pod_template(role: &str) -> Value {
    let spread = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"role": role}}});
    let main = json!({
        "name": {"1": ["app", "server", role]},
        "image": {"1": ["shop:1", "shop:1", "tools:2"]},
        "imagePullPolicy": {"?": ["Always"]},
        "args": {"?": [["serve"], ["--on=$(cluster.name)", "$$(cluster.name)"]]},
        "command": {"?": [["sh", "-c", "echo $(cluster.labels.zone)\n  exit 0\n"]]},
        "ports": {"*": [{"name": "http", "containerPort": 8080}, {"containerPort": 53, "protocol": "UDP", "hostPort": 53}]},
        "env": {"*": [
            {"name": "A", "value": role},
            {"name": "B", "value": "$(A) on"},
            {"name": "C", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "c"}}},
            {"name": "D", "valueFrom": {"fileKeyRef": {"volumeName": "scratch", "path": "env", "key": "D"}}},
        ]},
        "envFrom": {"1": [null, [{"configMapRef": {"name": "settings"}}], [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "settings"}}]]},
        "resources": {"?": [{"limits": {"cpu": "1"}}, {"requests": {"memory": "64Mi"}}]},
        "securityContext": {"?": [{"runAsUser": 1}, {"runAsUser": 2, "capabilities": {"drop": ["ALL"]}}]},
        "readinessProbe": {"?": [{"exec": {"command": ["true"]}}]},
        "volumeMounts": {"*": [{"name": "scratch", "mountPath": "/tmp"}, {"name": "conf", "mountPath": "/etc/shop.ini", "subPath": "shop.ini"}]},
        "workingDir": {"?": ["/srv"]},
    });
    json!({
        "metadata": {
            "labels": {"role": role, "team": {"?": ["a"]}, "app.kubernetes.io/name": {"?": ["shop", "store"]}},
            "annotations": {"note": {"?": ["$(cluster.name)", "yes"]}},
        },
        "spec": {
            "serviceAccountName": {"?": ["shop", "shop.robot"]},
            "nodeSelector": {"?": [{"disk": "ssd"}, {"pool": "batch"}]},
            "topologySpreadConstraints": {"?": [[spread]]},
            "initContainers": {"*": [{"name": "wait", "image": "tools:2"}, {"name": "migrate", "image": "shop:1"}]},
            "containers": [{"?": [{"name": "proxy", "image": "proxy:1"}]}, main, {"?": [{"name": "logs", "image": "logs:1"}]}],
            "volumes": [
                {"1": [{"name": "scratch", "emptyDir": {}}, {"name": "scratch", "persistentVolumeClaim": {"claimName": "data"}}]},
                {"name": "conf", "configMap": {"name": "ini"}},
            ],
        },
    })
}

fn deployment(name: Value, role: &str) -> Value {
    let spec = json!({
        "replicas": {"?": [0, 3]},
        "minReadySeconds": {"?": [5]},
        "strategy": {"?": [{"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": 0}}, {"rollingUpdate": {"maxSurge": 2}}]},
        "selector": {"matchLabels": {"role": role}},
        "template": pod_template(role),
    });
    named("apps/v1", "Deployment", name, spec)
}

fn named(api_version: &str, kind: &str, name: Value, spec: Value) -> Value {
    let mut object = object(api_version, kind, "", Value::Null);
    object["spec"] = spec;
    object["metadata"] = json!({
        "name": name,
        "labels": {"1": [{}, {"team": "a"}, {"team": "a"}, {"team": "b", "app.kubernetes.io/name": "shop"}]},
        "annotations": {"1": [{}, {}, {}, {"note": "$(cluster.name)"}]},
    });
    object
}

fn other_objects() -> Vec<Value> {
    let labels = json!([{"role": "web"}, {"role": "web"}, {"role": "queue"}, {"team": "a"}, {"app.kubernetes.io/name": "shop"}]);
    let selector = json!({"matchLabels": {"1": labels}});
    let either_name = || json!({"1": ["shop", "shop", "other"]});
    let service = |name: Value| {
        let ports = json!([
            {"name": {"?": ["http", "web"]}, "port": 80, "targetPort": {"?": ["http", 8080]}},
            {"?": [{"name": "dns", "port": 53, "protocol": "UDP"}]},
        ]);
        let spec = json!({"type": {"?": ["NodePort"]}, "publishNotReadyAddresses": {"?": [true]}, "selector": {"1": labels}, "ports": ports});
        named("v1", "Service", name, spec)
    };
    let backend = json!({"service": {"name": {"1": ["shop", "shop", "peers"]}, "port": {"1": [{"number": 80}, {"number": 80}, {"name": "http"}]}}});
    let path =
        json!({"path": {"1": ["/", "/a"]}, "pathType": {"1": ["Prefix", "Exact"]}, "backend": backend});
    let rule = json!({"host": {"?": ["shop.example.com"]}, "http": {"paths": [path]}});
    let route_rule =
        json!({"timeouts": {"?": [{"request": "5s"}]}, "backendRefs": [{"name": "shop", "port": 80}]});
    let target =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": {"1": ["shop", "shop-queue"]}});
    let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}}]);
    let with = |mut object: Value, field: &str, value: Value| {
        object[field] = value;
        object
    };
    let mut job_pod = pod_template("digest");
    job_pod["spec"]["restartPolicy"] = json!({"1": ["Never", "OnFailure"]});
    let job = json!({"spec": {"backoffLimit": {"?": [0]}, "parallelism": {"?": [2]}, "template": job_pod}});
    let hook = |name: Value, role: &str| {
        let mut pod = pod_template(role);
        pod["spec"]["restartPolicy"] = json!({"1": ["Never", "OnFailure"]});
        pod["spec"]["activeDeadlineSeconds"] = json!({"?": [45]});
        let spec = json!({
            "backoffLimit": {"?": [0, 3]}, "activeDeadlineSeconds": {"?": [90]}, "completions": {"?": [2]},
            "template": pod,
        });
        named("batch/v1", "Job", name, spec)
    };
    vec![
        hook(json!({"1": ["shop-migrate", "queue", "shop"]}), "migrate"),
        hook(json!("shop-smoke"), "smoke"),
        deployment(json!({"1": ["shop-queue", "mailer", "queue.v2"]}), "queue"),
        named(
            "batch/v1",
            "CronJob",
            json!({"1": ["shop-digest", "queue"]}),
            json!({"schedule": "0 6 * * *", "jobTemplate": job}),
        ),
        named(
            "apps/v1",
            "StatefulSet",
            json!("cache"),
            json!({"selector": {"matchLabels": {"role": "cache"}}, "template": pod_template("cache")}),
        ),
        service(either_name()),
        service(json!("peers")),
        named(
            "networking.k8s.io/v1",
            "Ingress",
            either_name(),
            json!({"rules": [rule], "tls": {"?": [[{"secretName": "tls"}]]}}),
        ),
        named(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            either_name(),
            json!({"parentRefs": [{"name": "edge"}], "rules": [route_rule]}),
        ),
        named(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            either_name(),
            json!({"scaleTargetRef": target, "minReplicas": {"?": [2]}, "maxReplicas": 5, "metrics": metrics}),
        ),
        named(
            "policy/v1",
            "PodDisruptionBudget",
            either_name(),
            json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": {"?": ["AlwaysAllow"]}, "selector": selector}),
        ),
        named(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            either_name(),
            json!({"podSelector": selector, "ingress": [{"from": [{"podSelector": selector}]}]}),
        ),
        named("monitoring.coreos.com/v1", "ServiceMonitor", either_name(), json!({"selector": selector})),
        named("example.com/v1", "Widget", either_name(), json!({"ports": [1, 2], "text": "$(cluster.name)"})),
        named("v1", "PersistentVolumeClaim", json!("data"), json!({"accessModes": ["ReadWriteOnce"]})),
        with(
            named("v1", "ServiceAccount", json!({"1": ["shop", "shop.robot"]}), Value::Null),
            "automountServiceAccountToken",
            json!({"?": [false]}),
        ),
        with(
            named("v1", "ConfigMap", json!("settings"), Value::Null),
            "data",
            json!({"MODE": {"1": ["on", "0644", "$(cluster.name)", " a\n\n"]}}),
        ),
        with(
            named("v1", "ConfigMap", json!("ini"), Value::Null),
            "data",
            json!({"shop.ini": "[shop]\n", "extra": {"?": ["x"]}}),
        ),
    ]
}

fn without_null_items(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().filter(|item| !item.is_null()).map(without_null_items).collect()
        }
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (key, without_null_items(field))).collect()
        }
        other => other,
    }
}

fn object_sets() -> impl Strategy<Value = Vec<Value>> {
    let others = other_objects().into_iter().map(|template| prop::option::of(generate(template)));
    let objects =
        (generate(deployment(json!("shop"), "web")), Vec::from_iter(others)).prop_map(|(main, others)| {
            let objects = others.into_iter().flatten().chain([main]);
            objects.map(|object| without_null_items(without_nulls(object))).collect::<Vec<_>>()
        });
    objects.prop_shuffle()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), cases: 128, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn import_then_render_gives_the_input_back(objects in object_sets()) {
        let (imported, notes) = import(&objects);
        prop_assert!(notes.lost.is_empty(), "{:#?}", notes.lines);
        let printed = parse(&output::serialize(OutputFormat::Yaml, &imported.apps).unwrap());
        assert_equivalent(&objects, &printed);
    }
}
