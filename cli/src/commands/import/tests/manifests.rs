//! What the import makes of particular manifests.

use serde_json::{Value, json};

use super::{
    assert_noted, deployment, equivalence::assert_equivalent, import, import_with, object, object_titles,
    parse, pod_of, service,
};
use crate::{
    commands::import::{
        convert::ImportOptions,
        fields::{items, kind_and_name, name},
        output,
    },
    view::output::OutputFormat,
};

fn release() -> Vec<Value> {
    parse(include_str!("../../../../fixtures/release.yaml"))
}

#[test]
fn plain_manifests_come_back_whole() {
    let objects = parse(include_str!("../../../../fixtures/manifests.yaml"));
    let (imported, notes) = import(&objects);
    assert_eq!(Vec::from_iter(imported.apps.iter().map(name)), ["grpc", "worker", "shop"]);
    assert_eq!(
        object_titles(&imported.apps[2]),
        ["Ingress mixed", "ConfigMap proxy", "PodDisruptionBudget shop-budget"]
    );
    assert_eq!(notes.lines, [""; 0]);
    assert_equivalent(&objects, &imported.apps);
}

#[test]
fn a_helm_release_becomes_the_app_that_a_person_would_write() {
    let (imported, notes) = import(&release());
    let printed = output::serialize(OutputFormat::Yaml, &imported.apps).unwrap();
    assert_eq!(printed, include_str!("../../../../fixtures/release.imported.yaml"));
    assert_eq!(notes.lost, [""; 0]);
    assert_noted(&notes, "(reminders) have per: Fleet");
    assert_noted(&notes, "allowKinds: Role.rbac.authorization.k8s.io");
    assert_eq!(Vec::from_iter(imported.rest.iter().map(kind_and_name)), ["ClusterRole library-view"]);
    let metadata =
        json!({"name": "cache-auth", "namespace": "books", "labels": {"flotilla.dev/deliver": "true"}});
    assert_eq!(imported.secrets[1]["metadata"], metadata);
}

#[test]
fn what_is_neither_printed_nor_written_is_lost() {
    let mut objects = release();
    objects.push(object("v1", "Pod", "migrate", Value::Null));
    let (imported, notes) = import_with(&objects, ImportOptions::default());
    assert_eq!(
        notes.lost,
        ["Pod migrate", "Secret library-keys", "Secret cache-auth", "ClusterRole library-view"]
    );
    // Nothing replaces this checksum while the Secret is not delivered.
    assert_eq!(imported.apps[0]["spec"]["podAnnotations"], json!({"checksum/secrets": "3d4e5f"}));
    assert!(imported.apps[0]["spec"]["secrets"].is_null());
}

#[test]
fn a_config_map_that_is_mounted_file_by_file_becomes_files() {
    let mut shop = deployment("shop", "shop:1");
    pod_of(&mut shop)["volumes"] = json!([{"name": "conf", "configMap": {"name": "ini"}}]);
    pod_of(&mut shop)["containers"][0]["volumeMounts"] =
        json!([{"name": "conf", "mountPath": "/etc/a.ini", "subPath": "a"}]);
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ini"}, "data": {"a": "1"}});
    let spec = import(&[shop.clone(), map.clone()]).0.apps[0]["spec"].take();
    assert_eq!((&spec["files"], &spec["podSpec"]), (&json!({"/etc/a.ini": "1"}), &Value::Null));

    // A program that is told the name needs the ConfigMap under that name.
    pod_of(&mut shop)["containers"][0]["args"] = json!(["--watch=default/ini"]);
    assert_eq!(object_titles(&import(&[shop, map]).0.apps[0]), ["ConfigMap ini"]);
}

#[test]
fn flotillas_name_label_is_patched_away_where_a_service_would_select_it() {
    let mut other = deployment("other", "other:1");
    other["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/name"] = json!("shop");
    let objects =
        [deployment("shop", "shop:1"), other, service("front", json!({"app.kubernetes.io/name": "shop"}))];
    let (imported, notes) = import(&objects);
    assert_eq!(notes.lines, [""; 0]);
    assert_equivalent(&objects, &imported.apps);
}

#[test]
fn an_autoscaled_worker_has_no_replica_count() {
    let target = json!({"scaleTargetRef": {"name": "shop-queue"}});
    let objects = [
        deployment("shop", "shop:1"),
        deployment("shop-queue", "shop:1"),
        object("keda.sh/v1alpha1", "ScaledObject", "queue", target),
    ];
    let app = import(&objects).0.apps.remove(0);
    assert_eq!(app["spec"]["patches"][0]["patch"]["spec"]["replicas"], json!({"$patch": "delete"}));
}

#[test]
fn each_namespace_has_its_own_apps() {
    let place = |mut object: Value, namespace: &str| {
        object["metadata"]["namespace"] = json!(namespace);
        object
    };
    let (imported, notes) = import(&[
        place(deployment("shop", "shop:1"), "a"),
        place(deployment("shop", "shop:1"), "b"),
        place(service("front", json!({"run": "shop"})), "b"),
        place(object("v1", "ConfigMap", "dashboard", Value::Null), "monitoring"),
    ]);
    let summary =
        imported.apps.iter().map(|app| json!([app["metadata"]["namespace"], app["spec"]["service"]["name"]]));
    assert_eq!(Value::from_iter(summary), json!([["a", null], ["b", "front"]]));
    assert_eq!(imported.rest[0]["metadata"], json!({"name": "dashboard", "namespace": "monitoring"}));
    assert_noted(&notes, "which has no app");
}

#[test]
fn no_app_exceeds_a_limit() {
    let mut objects = vec![deployment("shop", "shop:1")];
    objects.extend((0..17).map(|number| deployment(&format!("shop-{number}"), "shop:1")));
    let apps = import(&objects).0.apps;
    assert_eq!((apps.len(), items(&apps[0]["spec"]["workers"]).count()), (2, 16));

    objects.truncate(1);
    objects.extend((0..102).map(|number| object("v1", "ConfigMap", &format!("c{number}"), Value::Null)));
    objects[1]["data"] = json!({"large": "x".repeat(600 * 1024)});
    pod_of(&mut objects[0])["volumes"] = json!([{"name": "last", "configMap": {"name": "c101"}}]);
    let (imported, notes) = import(&objects);
    assert_eq!(Vec::from_iter(imported.rest.iter().map(name)), ["c0", "c100"]);
    assert_noted(&notes, "may have 512 KiB: ConfigMap c0");
    assert_noted(&notes, "may have 100 objects: ConfigMap c100");
}

#[test]
fn duplicate_keys_in_a_list_are_removed() {
    let mut shop = deployment("shop", "shop:1");
    *pod_of(&mut shop) = json!({
        "imagePullSecrets": [{"name": "pull"}, {"name": "pull"}],
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}, {"ip": "192.0.2.1", "hostnames": ["b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}],
        "containers": [{"name": "app", "image": "shop", "ports": [{"containerPort": 80}, {"containerPort": 80, "name": "web"}]}],
    });
    let (imported, notes) = import(&[shop]);
    let spec = &imported.apps[0]["spec"];
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(spec["ports"], json!([{"containerPort": 80}]));
    let expected_pod_spec = json!({
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a", "b"]}],
        "initContainers": [{"name": "setup", "image": "setup", "env": [{"name": "A", "value": "2"}]}],
    });
    assert_eq!(spec["podSpec"], expected_pod_spec);
    assert!(notes.lines.len() == 1 && notes.lines[0].contains("the port 80/TCP is listed twice"));
}

#[test]
fn what_one_app_holds_for_another_and_what_helm_would_delete_is_noted() {
    let backend = json!({"defaultBackend": {"service": {"name": "api", "port": {"number": 80}}}});
    let web_backend = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}});
    let mut ingress = object("networking.k8s.io/v1", "Ingress", "web", backend);
    ingress["spec"]["rules"] = json!([{"http": {"paths": [web_backend]}}]);
    let mut role = object("rbac.authorization.k8s.io/v1", "Role", "setup", Value::Null);
    role["metadata"]["annotations"] =
        json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"});
    let (_, notes) = import(&[
        deployment("web", "web:1"),
        deployment("api", "api:1"),
        service("web", json!({"run": "web"})),
        service("api", json!({"run": "api"})),
        object("networking.k8s.io/v1", "NetworkPolicy", "deny", json!({"podSelector": {}})),
        ingress,
        role,
    ]);
    assert_noted(&notes, "NetworkPolicy deny goes with the app");
    assert_noted(&notes, "and also serves Ingress web");
    assert_noted(&notes, "Helm deletes it after its hook has run");
}
