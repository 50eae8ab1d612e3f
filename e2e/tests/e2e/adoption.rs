//! Adopting objects that another tool created: they keep serving, and end up like those that Flotilla creates.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, assert_contains, items, spec};

#[test]
fn a_running_app_is_imported_adopted_without_downtime_and_kept_after_deletion() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let namespace = json!({"metadata": {"name": fleet.namespace, "labels": {"flotilla.dev/allow": "true"}}});
    a.cluster.create("/api/v1/namespaces", &namespace)?;
    a.kubectl(&["create", "deployment", "shop", "--image=web:1", "--port=80", "--replicas=2"])?;
    a.kubectl(&["expose", "deployment/shop", "--type=NodePort"])?;
    a.kubectl(&["rollout", "status", "deployment/shop"])?;
    let service_identity = || {
        let service = a.get("services/shop")?;
        let node_port = &service["spec"]["ports"][0]["nodePort"];
        anyhow::Ok(json!([service["metadata"]["uid"], service["spec"]["clusterIP"], node_port]))
    };
    let original_service = service_identity()?;
    let original_deployment_uid = a.get("deployments/shop")?["metadata"]["uid"].take();

    let kubeconfig = a.cluster.kubeconfig.to_str().unwrap();
    let mut imported = fleet.cli_json(&["import", "deployment/shop", "--kubeconfig", kubeconfig])?["items"]
        [0]["spec"]
        .take();
    // Without these two fields, only adoption itself can keep the pods selected and the node port open.
    imported["podLabels"] = Value::Null;
    imported["service"]["ports"][0]["nodePort"] = Value::Null;
    imported["image"] = json!("web:never-ready");
    imported["ports"][0]["name"] = json!("http");
    imported["service"]["ports"][0]["targetPort"] = json!("http");
    imported["disruptionBudget"] = json!({"maxUnavailable": 1});

    // Until the app sets `adopt`, nothing is changed or added.
    fleet.create_app("shop", flotilla_crds::without_nulls(imported))?;
    fleet.wait_for_cluster_states("shop", &["a Failed Conflict"])?;
    assert_eq!(a.image("shop")?, "web:1");
    assert_eq!(a.kubectl(&["get", "pdb", "-o", "name"])?, "");

    // While the new pods are not ready, the Service still reaches the old ones.
    fleet.patch_app("shop", spec().set("adopt", true))?;
    fleet.wait_for_cluster_states("shop", &["a Progressing RollingOut"])?;
    let deployment = a.get("deployments/shop")?;
    assert_eq!(items(&deployment["spec"]["template"]["spec"]["containers"]).len(), 1);
    assert_eq!(deployment["spec"]["template"]["metadata"]["labels"]["app"], "shop");
    assert_eq!(deployment["status"]["availableReplicas"], 2);
    let service = a.get("services/shop")?;
    assert_eq!(service["spec"]["selector"], json!({"app": "shop"}));
    assert_eq!(service["spec"]["ports"][0]["targetPort"], 80);

    fleet.set_image("shop", "web:2")?;
    a.wait_for_field("services/shop", "/spec/selector", json!({"flotilla.dev/app": "shop"}))?;

    fleet.roll_out("shop", spec().set("deletionPolicy", "Keep"))?;
    let uids = a.uids("shop")?;
    fleet.delete_app("shop")?;
    let deployment = a.get("deployments/shop")?;
    assert_eq!(service_identity()?, original_service);
    assert_eq!(deployment["metadata"]["uid"], original_deployment_uid);
    assert_eq!(a.uids("shop")?, uids);
    assert_contains(&deployment["spec"]["selector"], r#"{"matchLabels":{"app":"shop"}}"#);
    assert!(!deployment["metadata"]["labels"].to_string().contains("flotilla"));
    Ok(())
}

/// Returns what a Helm chart might render, with the label `extra` and the annotation `note` wherever they fit.
fn chart_manifests(name: &str) -> Value {
    let metadata = json!({
        "name": name,
        "labels": {"extra": "x", "app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"note": "x", "meta.helm.sh/release-name": name},
    });
    let container = json!({
        "name": "app", "image": "web:1",
        "ports": [{"name": "http", "containerPort": 80}], "env": [{"name": "EXTRA", "value": "x"}],
    });
    let template = json!({
        "metadata": {"labels": {"app": name, "extra": "x"}, "annotations": {"note": "x"}},
        "spec": {"serviceAccountName": name, "containers": [container]},
    });
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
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

/// The fields that differ between any two apps, and the selector that adoption must keep, under their parent's pointer.
const IGNORED_FIELDS: [(&str, &[&str]); 3] = [
    ("/annotations", &["flotilla.dev/content", "flotilla.dev/kept", "deployment.kubernetes.io/revision"]),
    ("/spec", &["selector", "clusterIP", "clusterIPs"]),
    ("/spec/template/metadata/labels", &["app"]),
];

/// Returns an app's children by kind, in a form that can be compared with another app's.
fn normalized_children(member: &TestMember, app: &str) -> Result<Value> {
    let kinds = "serviceaccount,service,deployment,ingress";
    let output = member.kubectl(&["get", kinds, "-l", &format!("flotilla.dev/app={app}"), "-o", "json"])?;
    let list: Value = serde_json::from_str(&output.replace(app, "NAME"))?;
    let normalize = |child: &Value| {
        let metadata = &child["metadata"];
        let mut normalized = json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "spec": child["spec"]});
        for (parent, keys) in IGNORED_FIELDS {
            if let Some(fields) = normalized.pointer_mut(parent).and_then(Value::as_object_mut) {
                fields.retain(|key, _| !keys.contains(&key.as_str()));
            }
        }
        (child["kind"].as_str().unwrap().to_owned(), normalized)
    };
    Ok(items(&list["items"]).iter().map(normalize).collect())
}

#[test]
fn a_field_that_is_removed_from_the_spec_is_removed_from_an_adopted_object() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let minimal_spec: Value = spec()
        .image("web:1")
        .on_all_clusters()
        .set("ports", json!([{"name": "http", "containerPort": 80}]))
        .set("serviceAccount.create", true)
        .set("ingress", json!({"enabled": true, "hosts": ["shop.example.com"]}))
        .into();
    let replace_with_minimal_spec = |app: &str| {
        let patch = json!([{"op": "replace", "path": "/spec", "value": minimal_spec}]).to_string();
        fleet.kubectl(&["patch", "webapp", app, "--type=json", "-p", &patch])?;
        fleet.wait_until_ready(app)
    };
    fleet.deploy("fresh", minimal_spec.clone())?;
    let fresh_children = normalized_children(&a, "fresh")?;

    // Helm 3 uses create and update. Helm 4 and Argo CD can use server-side apply.
    for (app, command) in [
        ("by-helm", &["create", "--field-manager=helm"][..]),
        ("by-argo", &["apply", "--server-side", "--field-manager=argocd-controller"]),
    ] {
        a.kubectl_with(command, &chart_manifests(app))?;
        let file = fleet.write_file("chart.json", chart_manifests(app))?;
        let mut imported = fleet.cli_json(&["import", "-f", &file])?["items"][0]["spec"].take();
        imported["adopt"] = json!(true);
        a.kubectl(&["annotate", "service", app, "--field-manager=cloud-controller", "cloud=kept"])?;
        fleet.deploy(app, imported)?;
        assert_eq!(normalized_children(&a, app)?["Deployment"]["annotations"]["note"], "x");

        replace_with_minimal_spec(app)?;
        let mut expected = fresh_children.clone();
        expected["Service"]["annotations"]["cloud"] = json!("kept");
        wait::until_equal(&format!("{app} to match a fresh app"), expected, || normalized_children(&a, app))?;
    }

    // An earlier release left the previous field manager as a second owner of the fields that it adopted.
    fleet.roll_out("fresh", spec().set("service.annotations.note", "x"))?;
    let metadata = json!({"name": "fresh", "annotations": {"note": "x"}});
    let same_annotation = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata});
    a.kubectl_with(&["apply", "--server-side", "--field-manager=helm"], &same_annotation)?;
    replace_with_minimal_spec("fresh")?;
    wait::until_equal("the co-owned annotation to go", fresh_children, || normalized_children(&a, "fresh"))
}

#[test]
fn adoption_restarts_no_pod_until_the_template_changes() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut a = fleet.join("a")?;
    let namespace = json!({"metadata": {"name": fleet.namespace, "labels": {"flotilla.dev/allow": "true"}}});
    a.cluster.create("/api/v1/namespaces", &namespace)?;
    let app = spec()
        .image("web:1")
        .set("ports", json!([{"name": "http", "containerPort": 80}]))
        .set("workers", json!([{"name": "queue"}]))
        .set("disruptionBudget.maxUnavailable", 1);

    // The Deployments to adopt have the pod specs that Flotilla renders, and labels of their own.
    fleet.deploy("model", app.clone())?;
    for (model, name) in [("model", "shop"), ("model-queue", "shop-queue")] {
        let pod = a.get(&format!("deployments/{model}"))?["spec"]["template"]["spec"].take();
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        a.kubectl_with(&["create", "--field-manager=helm"], &deployment)?;
    }
    a.kubectl(&["rollout", "restart", "deployment/shop"])?;
    let templates = |a: &TestMember| {
        let template_of =
            |name| anyhow::Ok(a.get(&format!("deployments/{name}"))?["spec"]["template"].take());
        anyhow::Ok([template_of("shop")?, template_of("shop-queue")?])
    };
    let wait_for_selectors = |a: &TestMember, labels: Value| {
        a.wait_for_field("services/shop", "/spec/selector", labels.clone())?;
        a.wait_for_field("policy/v1:poddisruptionbudgets/shop", "/spec/selector/matchLabels", labels)
    };
    let original = templates(&a)?;

    fleet.deploy("shop", app.set("adopt", true))?;
    a.agent.restart()?;
    fleet.roll_out("shop", spec().replicas(2))?;
    assert_eq!(templates(&a)?, original);
    wait_for_selectors(&a, json!({"app": "shop"}))?;

    fleet.roll_out("shop", spec().image("web:2"))?;
    wait_for_selectors(&a, json!({"flotilla.dev/app": "shop"}))?;
    fleet.roll_out("shop", spec().image("web:1"))?;
    assert_eq!(templates(&a)?[0]["metadata"]["labels"]["flotilla.dev/app"], "shop");
    Ok(())
}
