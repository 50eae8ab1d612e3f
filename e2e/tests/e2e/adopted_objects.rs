//! Objects that another tool made end like fresh ones once they are adopted.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, items};

const KINDS: &str = "serviceaccount,service,deployment,ingress";

/// What a chart might hold, with the label `extra` and the annotation `note` wherever they can be.
fn manifests(name: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"extra": "x", "app.kubernetes.io/managed-by": "Helm"}, "annotations": {"note": "x", "meta.helm.sh/release-name": name}});
    let container = json!({"name": "app", "image": "web:1", "ports": [{"name": "http", "containerPort": 80}], "env": [{"name": "EXTRA", "value": "x"}]});
    let template = json!({
        "metadata": {"labels": {"app": name, "extra": "x"}, "annotations": {"note": "x"}},
        "spec": {"serviceAccountName": name, "containers": [container]},
    });
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
         "spec": {"minReadySeconds": 1, "selector": {"matchLabels": {"app": name}}, "template": template}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata,
         "spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]}},
        {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata,
         "spec": {"rules": [{"host": "shop.example.com", "http": {"paths": [path]}}]}},
    ]})
}

/// An app's children, without what differs between any two apps, and without the selector that adoption must keep.
fn shape(member: &Member, app: &str) -> Result<Value> {
    let listed = member.kubectl(&["get", KINDS, "-l", &format!("flotilla.dev/app={app}"), "-o", "json"])?;
    let listed: Value = serde_json::from_str(&listed.replace(app, "NAME"))?;
    let shape = |object: &Value| {
        let metadata = &object["metadata"];
        let mut shape = json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "spec": object["spec"]});
        for (parent, keys) in [
            (
                "/annotations",
                &["flotilla.dev/content", "flotilla.dev/kept", "deployment.kubernetes.io/revision"][..],
            ),
            ("/spec", &["selector", "clusterIP", "clusterIPs"]),
            ("/spec/template/metadata/labels", &["app"]),
        ] {
            if let Some(fields) = shape.pointer_mut(parent).and_then(Value::as_object_mut) {
                fields.retain(|key, _| !keys.contains(&key.as_str()));
            }
        }
        (object["kind"].as_str().unwrap().to_owned(), shape)
    };
    Ok(items(&listed["items"]).iter().map(shape).collect())
}

#[test]
fn what_leaves_the_spec_leaves_an_adopted_object_as_it_would_a_fresh_one() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    let bare = json!({
        "image": "web:1", "ports": [{"name": "http", "containerPort": 80}], "serviceAccount": {"create": true},
        "ingress": {"enabled": true, "hosts": ["shop.example.com"]}, "placement": {"all": true},
    });
    let strip = |app: &str| {
        let patch = json!([{"op": "replace", "path": "/spec", "value": bare}]).to_string();
        fleet.kubectl(&["patch", "webapp", app, "--type=json", "-p", &patch])?;
        fleet.wait_for(app, "Ready")
    };
    fleet.create_ready("fresh", bare.clone())?;
    let fresh = shape(&a, "fresh")?;

    // Helm 3 creates and updates. Helm 4 and Argo CD can apply on the server.
    for (app, command) in [
        ("by-helm", &["create", "--field-manager=helm"][..]),
        ("by-argo", &["apply", "--server-side", "--field-manager=argocd-controller"]),
    ] {
        a.cluster
            .kubectl_with(&[&["-n", &fleet.namespace], command].concat(), &manifests(app).to_string())?;
        let chart = fleet.sandbox.write("chart.json", manifests(app).to_string())?;
        let imported = fleet.cli(&["import", "-f", chart.to_str().unwrap(), "-o", "json"])?;
        let mut spec = serde_json::from_str::<Value>(&imported)?["items"][0]["spec"].take();
        spec["adopt"] = json!(true);
        a.kubectl(&["annotate", "service", app, "--field-manager=cloud-controller", "cloud=kept"])?;
        fleet.create_ready(app, spec)?;
        assert_eq!(shape(&a, app)?["Deployment"]["annotations"]["note"], "x");

        strip(app)?;
        let mut expected = fresh.clone();
        expected["Service"]["annotations"]["cloud"] = json!("kept");
        wait::until_equal(&format!("{app} to be like a fresh app"), expected, || shape(&a, app))?;
    }

    // An earlier release left the former manager as a second owner of what it adopted.
    fleet.edit("fresh", json!({"service": {"annotations": {"note": "x"}}}))?;
    fleet.wait_for("fresh", "Ready")?;
    let same = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "fresh", "annotations": {"note": "x"}}});
    a.cluster.kubectl_with(
        &["-n", &fleet.namespace, "apply", "--server-side", "--field-manager=helm"],
        &same.to_string(),
    )?;
    strip("fresh")?;
    wait::until_equal("the shared annotation to go", fresh, || shape(&a, "fresh"))
}
