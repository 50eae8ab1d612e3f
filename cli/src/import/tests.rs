//! Importing and then rendering gives back what went in.

use flotilla_planner::preview;
use flotilla_proto::{AppId, ClusterName};
use serde_json::{Value, json};

use super::{convert::import, fields::items};
use crate::manifest;

fn manifests() -> Vec<Value> {
    manifest::parse(include_bytes!("../../fixtures/manifests.yaml")).unwrap()
}

fn rendered() -> Vec<Value> {
    let render = |app: Value| {
        let id = AppId::new("default", app["metadata"]["name"].as_str().unwrap());
        preview::children(
            &id,
            &serde_json::from_value(app["spec"].clone()).unwrap(),
            [].into(),
            &ClusterName::new("a"),
            &[].into(),
        )
        .unwrap()
    };
    import(manifests(), None).unwrap().apps.into_iter().flat_map(render).collect()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        .unwrap_or(&Value::Null)
}

#[test]
fn every_pod_spec_comes_back_the_same_but_for_its_containers_name() {
    let (before, after) = (manifests(), rendered());
    for name in ["grpc", "worker", "shop"] {
        let mut expected = find(&before, "Deployment", name)["spec"]["template"]["spec"].clone();
        if let Some(name) = expected.get("serviceAccountName").cloned() {
            expected["serviceAccount"] = name;
        }
        let main = &mut expected["containers"][0];
        main["name"] = json!("app");
        for port in main
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|port| port["protocol"].is_null())
        {
            port["protocol"] = json!("TCP");
        }
        assert_eq!(find(&after, "Deployment", name)["spec"]["template"]["spec"], expected, "{name}");
    }
}

#[test]
fn services_routes_and_scaling_come_back() {
    let (before, after) = (manifests(), rendered());
    let ports = |service: &Value| {
        items(&service["spec"]["ports"])
            .map(|port| json!([port["port"], port["targetPort"], port["nodePort"], port["appProtocol"]]))
            .collect::<Vec<_>>()
    };
    for name in ["grpc", "grpc-peers", "shop"] {
        let [was, is] = [&before, &after].map(|objects| find(objects, "Service", name));
        assert_eq!((ports(is), &is["spec"]["clusterIP"]), (ports(was), &was["spec"]["clusterIP"]), "{name}");
    }
    assert_eq!(
        (find(&after, "Service", "worker"), &find(&after, "Service", "shop")["spec"]["type"]),
        (&Value::Null, &json!("NodePort"))
    );
    for (kind, name) in [("Ingress", "shop"), ("HTTPRoute", "grpc"), ("HorizontalPodAutoscaler", "shop")] {
        assert_eq!(find(&after, kind, name)["spec"], find(&before, kind, name)["spec"], "{kind}");
    }
    assert_eq!(find(&after, "PodDisruptionBudget", "shop")["spec"]["minAvailable"], "50%");
    assert_eq!(
        find(&after, "ServiceAccount", "worker")["metadata"]["annotations"],
        json!({"example.com/role": "queue"})
    );
}

#[test]
fn all_that_could_not_be_expressed_is_listed() {
    let expected = [
        "Deployment grpc: the container \"server\" will be named \"app\"",
        "Service grpc-peers: cannot express spec.publishNotReadyAddresses",
        "Deployment worker: cannot express spec.progressDeadlineSeconds",
        "Deployment shop: the container \"web\" will be named \"app\"",
        "PodDisruptionBudget shop-budget will be named \"shop\"; delete the old one afterwards",
        "Ingress mixed is left out: a WebApp has one Ingress, whose rules all lead to its main Service alike",
        "ConfigMap proxy is part of no WebApp; put it on the members yourself",
    ];
    assert_eq!(import(manifests(), None).unwrap().notes, expected);
}

#[test]
fn a_list_that_repeats_a_key_comes_out_with_each_key_once() {
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"template": {"spec": {
        "imagePullSecrets": [{"name": "pull"}, {"name": "pull"}],
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}, {"ip": "192.0.2.1", "hostnames": ["b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}],
        "containers": [{"name": "app", "image": "shop", "ports": [{"containerPort": 80}, {"containerPort": 80, "name": "web"}]}],
    }}}});
    let imported = import(vec![deployment], None).unwrap();
    let spec = &imported.apps[0]["spec"];
    assert_eq!(
        (&spec["imagePullSecrets"], &spec["ports"]),
        (&json!([{"name": "pull"}]), &json!([{"containerPort": 80}]))
    );
    let expected = json!({
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a", "b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "2"}]}],
    });
    assert_eq!(spec["podSpec"], expected);
    assert!(imported.notes.len() == 1 && imported.notes[0].contains("the port 80/TCP is listed twice"));
}
