//! Tests that importing manifests and then rendering the WebApps gives back equivalent objects.

use flotilla_planner::preview;
use flotilla_proto::{AppId, ClusterName};
use serde_json::{Value, json};

use super::{convert::import, fields::items};
use crate::manifest;

fn original_objects() -> Vec<Value> {
    manifest::parse(include_bytes!("../../../fixtures/manifests.yaml")).unwrap().objects
}

fn rendered_objects() -> Vec<Value> {
    let render = |app: Value| {
        let id = AppId::new("default", app["metadata"]["name"].as_str().unwrap());
        let spec = serde_json::from_value(app["spec"].clone()).unwrap();
        preview::children(&id, &spec, [].into(), &ClusterName::new("a"), &[].into()).unwrap()
    };
    import(original_objects(), None).unwrap().apps.into_iter().flat_map(render).collect()
}

/// Returns the object with this kind and name, or null.
fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        .unwrap_or(&Value::Null)
}

#[test]
fn every_pod_spec_is_unchanged_except_for_the_main_containers_name() {
    let (original, rendered) = (original_objects(), rendered_objects());
    for name in ["grpc", "worker", "shop"] {
        let mut expected = find(&original, "Deployment", name)["spec"]["template"]["spec"].clone();
        if let Some(account) = expected.get("serviceAccountName").cloned() {
            expected["serviceAccount"] = account;
        }
        let main_container = &mut expected["containers"][0];
        main_container["name"] = json!("app");
        for port in main_container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            if port["protocol"].is_null() {
                port["protocol"] = json!("TCP");
            }
        }
        assert_eq!(find(&rendered, "Deployment", name)["spec"]["template"]["spec"], expected, "{name}");
    }
}

#[test]
fn services_routes_and_scaling_are_unchanged() {
    let (original, rendered) = (original_objects(), rendered_objects());
    let ports = |service: &Value| {
        items(&service["spec"]["ports"])
            .map(|port| json!([port["port"], port["targetPort"], port["nodePort"], port["appProtocol"]]))
            .collect::<Vec<_>>()
    };
    for name in ["grpc", "grpc-peers", "shop"] {
        let (actual, expected) = (find(&rendered, "Service", name), find(&original, "Service", name));
        assert_eq!(ports(actual), ports(expected), "{name}");
        assert_eq!(actual["spec"]["clusterIP"], expected["spec"]["clusterIP"], "{name}");
    }
    assert_eq!(find(&rendered, "Service", "worker"), &Value::Null);
    assert_eq!(find(&rendered, "Service", "shop")["spec"]["type"], "NodePort");
    for (kind, name) in [("Ingress", "shop"), ("HTTPRoute", "grpc"), ("HorizontalPodAutoscaler", "shop")] {
        assert_eq!(find(&rendered, kind, name)["spec"], find(&original, kind, name)["spec"], "{kind}");
    }
    assert_eq!(find(&rendered, "PodDisruptionBudget", "shop")["spec"]["minAvailable"], "50%");
    assert_eq!(
        find(&rendered, "ServiceAccount", "worker")["metadata"]["annotations"],
        json!({"example.com/role": "queue"})
    );
}

#[test]
fn everything_that_could_not_be_expressed_gets_a_note() {
    let expected = [
        "Deployment grpc: the container \"server\" will be named \"app\"",
        "Service grpc-peers: cannot express spec.publishNotReadyAddresses",
        "Deployment worker: cannot express spec.progressDeadlineSeconds",
        "Deployment shop: the container \"web\" will be named \"app\"",
        "PodDisruptionBudget shop-budget will be named \"shop\"; delete the old one afterwards",
        "Ingress mixed is left out: a WebApp has one Ingress, whose rules all lead to its main Service alike",
        "ConfigMap proxy is part of no WebApp; put it on the members yourself",
    ];
    assert_eq!(import(original_objects(), None).unwrap().notes, expected);
}

#[test]
fn duplicate_keys_in_a_list_are_removed() {
    let pod = json!({
        "imagePullSecrets": [{"name": "pull"}, {"name": "pull"}],
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}, {"ip": "192.0.2.1", "hostnames": ["b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}],
        "containers": [{"name": "app", "image": "shop", "ports": [{"containerPort": 80}, {"containerPort": 80, "name": "web"}]}],
    });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"template": {"spec": pod}},
    });
    let imported = import(vec![deployment], None).unwrap();
    let spec = &imported.apps[0]["spec"];
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(spec["ports"], json!([{"containerPort": 80}]));
    let expected_pod_spec = json!({
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a", "b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "2"}]}],
    });
    assert_eq!(spec["podSpec"], expected_pod_spec);
    assert!(imported.notes.len() == 1 && imported.notes[0].contains("the port 80/TCP is listed twice"));
}
