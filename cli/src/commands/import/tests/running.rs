//! What the import gathers from a running namespace.

use serde_json::{Value, json};

use super::{
    assert_noted, deployment, equivalence::render, import_with, object, object_titles, pod_of, service,
};
use crate::commands::import::convert::ImportOptions;

fn options() -> ImportOptions<'static> {
    ImportOptions { running_deployment: Some("shop"), ..ImportOptions::default() }
}

#[test]
fn only_what_belongs_to_the_deployment_is_gathered() {
    let reading = |mut workload: Value, maps: &[&str]| {
        pod_of(&mut workload)["containers"][0]["envFrom"] =
            maps.iter().map(|name| json!({"configMapRef": {"name": name}})).collect();
        workload
    };
    let mut database = reading(deployment("database", "database:1"), &["shared"]);
    database["kind"] = json!("StatefulSet");
    let mut objects = vec![
        reading(deployment("blog", "shop:1"), &["shared", "blog"]),
        reading(deployment("shop", "shop:1"), &["shared", "shop"]),
        deployment("shop-queue", "shop:1"),
        database,
        service("database", json!({"run": "database"})),
        object("networking.k8s.io/v1", "NetworkPolicy", "deny-all", json!({"podSelector": {}})),
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "queue",
            json!({"podSelector": {"matchLabels": {"run": "shop-queue"}}}),
        ),
    ];
    objects.extend(
        ["shared", "shop", "blog", "unused"].map(|name| object("v1", "ConfigMap", name, Value::Null)),
    );
    let (imported, notes) = import_with(&objects, options());
    assert_eq!(imported.apps.len(), 1);
    assert_eq!(imported.apps[0]["spec"]["workers"][0]["name"], "queue");
    assert_eq!(
        object_titles(&imported.apps[0]),
        ["NetworkPolicy queue", "ConfigMap shared", "ConfigMap shop"]
    );
    assert_noted(
        &notes,
        "ConfigMap shared goes with the app shop, and also serves Deployment blog, StatefulSet database",
    );
    assert_eq!(notes.lost, [""; 0]);
}

#[test]
fn a_running_template_keeps_its_order_and_its_bookkeeping() {
    let mut objects = [deployment("shop", "shop:1"), deployment("shop-queue", "shop:1")];
    for (workload, names) in objects.iter_mut().zip([["A", "B"], ["B", "A"]]) {
        pod_of(workload)["containers"][0]["env"] =
            names.iter().map(|name| json!({"name": name, "value": "1"})).collect();
        workload["spec"]["template"]["metadata"]["labels"]["helm.sh/chart"] = json!("shop-1");
        workload["spec"]["template"]["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/restartedAt": "today"});
    }
    let children = render(&import_with(&objects, options()).0.apps);
    for workload in &objects {
        let child =
            children.iter().find(|child| child["metadata"]["name"] == workload["metadata"]["name"]).unwrap();
        let mut template = child["spec"]["template"].clone();
        let labels = template["metadata"]["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| !key.starts_with("flotilla.dev/") && !key.starts_with("app.kubernetes.io/"));
        assert_eq!(template, workload["spec"]["template"]);
    }
}
