//! Converts Ingresses and HTTPRoutes. A WebApp has fields for one only if all its rules lead to the app's main Service.

use flotilla_crds::without_nulls;
use serde_json::{Value, json};

use crate::commands::import::fields::{
    HTTP_ROUTE, INGRESS, copy_fields, entries, items, name, or_null, text, unless,
};

pub struct RouteKind {
    pub kind: &'static str,
    /// The field of a WebApp's spec that holds a route of this kind.
    pub spec_field: &'static str,
    /// Returns the value for `spec_field`, or `None` if a WebApp cannot express the route's rules.
    pub convert: fn(route: &Value, service: &Value) -> Option<Value>,
}

pub const KINDS: [RouteKind; 2] = [
    RouteKind { kind: INGRESS, spec_field: "ingress", convert: convert_ingress },
    RouteKind { kind: HTTP_ROUTE, spec_field: "httpRoute", convert: convert_http_route },
];

fn convert_ingress(ingress: &Value, service: &Value) -> Option<Value> {
    // A WebApp has one list of paths, for either a list of hosts or all hosts.
    let rules = ingress["spec"]["rules"].as_array()?;
    let paths = rules.first()?["http"].get("paths")?;
    let hosts: Value = rules.iter().filter_map(|rule| rule["host"].as_str()).collect();
    let have_same_paths = rules.iter().all(|rule| rule["http"]["paths"] == *paths);
    if !have_same_paths || (rules.len() > 1 && items(&hosts).count() < rules.len()) {
        return None;
    }
    let paths: Value = items(paths).map(|path| convert_ingress_path(path, service)).collect::<Option<_>>()?;
    let tls = items(&ingress["spec"]["tls"])
        .map(|tls| json!({"hosts": unless(&tls["hosts"], hosts.clone()), "secretName": tls["secretName"]}));
    Some(json!({
        "enabled": true,
        "className": ingress["spec"]["ingressClassName"],
        "annotations": ingress["metadata"]["annotations"],
        "paths": unless(&paths, json!([{"path": "/"}])),
        "tls": or_null(tls.collect::<Value>()),
        "hosts": or_null(hosts),
    }))
}

fn convert_ingress_path(path: &Value, service: &Value) -> Option<Value> {
    let backend = &path["backend"]["service"];
    if backend["name"] != name(service) || !text(&path["path"]).starts_with('/') || path["pathType"].is_null()
    {
        return None;
    }
    let port = convert_port(&backend["port"]["number"], service)?;
    Some(without_nulls(
        json!({"path": path["path"], "pathType": unless(&path["pathType"], "Prefix"), "port": port}),
    ))
}

/// Returns null for the Service's first port, which is the default, and `None` for a number that it does not have.
fn convert_port(number: &Value, service: &Value) -> Option<Value> {
    let position = items(&service["spec"]["ports"]).position(|port| port["port"] == *number)?;
    Some(if position == 0 { Value::Null } else { number.clone() })
}

fn convert_http_route(route: &Value, service: &Value) -> Option<Value> {
    let rules = route["spec"]["rules"].as_array()?.iter().map(|rule| convert_http_rule(rule, service));
    let mut converted = copy_fields(&route["spec"], &["parentRefs", "hostnames"]);
    converted["enabled"] = json!(true);
    converted["rules"] = unless(&rules.collect::<Option<Value>>()?, json!([{}]));
    Some(converted)
}

/// Converts a rule that either redirects or has the main Service as its only backend.
fn convert_http_rule(rule: &Value, service: &Value) -> Option<Value> {
    let mut converted = copy_fields(rule, &["matches", "filters"]);
    let is_redirect = items(&rule["filters"]).any(|filter| filter["type"] == "RequestRedirect");
    let port = &rule["backendRefs"][0]["port"];
    if rule["backendRefs"] == json!([{"name": name(service), "port": port}]) && !is_redirect {
        converted["port"] = convert_port(port, service)?;
    } else if !is_redirect || !rule["backendRefs"].is_null() {
        return None;
    }
    let has_other_fields =
        entries(rule).any(|(key, _)| !["matches", "filters", "backendRefs"].contains(&key.as_str()));
    (!has_other_fields).then(|| without_nulls(converted))
}
