//! Converts Ingresses and HTTPRoutes. A WebApp can express one only if all its rules lead to the app's main Service.

use serde_json::{Value, json};

use super::fields::{items, take, take_fields, take_list, take_metadata_map};

pub struct RouteKind {
    pub kind: &'static str,
    /// The field of a WebApp's spec that holds a route of this kind.
    pub spec_field: &'static str,
    /// Returns the value for `spec_field`, or `None` if a WebApp cannot express the route.
    pub convert: fn(route: &mut Value, service_name: &Value) -> Option<Value>,
}

pub const KINDS: [RouteKind; 2] = [
    RouteKind { kind: "Ingress", spec_field: "ingress", convert: convert_ingress },
    RouteKind { kind: "HTTPRoute", spec_field: "httpRoute", convert: convert_http_route },
];

/// Returns whether any rule of an Ingress or an HTTPRoute has this Service as a backend.
pub fn leads_to(route: &Value, service_name: &Value) -> bool {
    items(&route["spec"]["rules"]).any(|rule| {
        let ingress_backends = items(&rule["http"]["paths"]).map(|path| &path["backend"]["service"]);
        let http_route_backends = items(&rule["backendRefs"]);
        ingress_backends.chain(http_route_backends).any(|backend| backend["name"] == *service_name)
    })
}

fn convert_ingress(ingress: &mut Value, service_name: &Value) -> Option<Value> {
    // A WebApp has one list of paths, for either a list of hosts or all hosts.
    let rules = take_list(ingress, "/spec/rules");
    let paths = &rules.first()?["http"]["paths"];
    let hosts: Vec<_> = rules.iter().filter_map(|rule| rule["host"].as_str()).collect();
    let have_same_paths = rules.iter().all(|rule| rule["http"]["paths"] == *paths);
    let all_have_hosts = hosts.len() == rules.len();
    if !have_same_paths || (rules.len() > 1 && !all_have_hosts) {
        return None;
    }
    Some(json!({
        "enabled": true,
        "className": take(ingress, "/spec/ingressClassName"),
        "hosts": (!hosts.is_empty()).then_some(hosts),
        "annotations": take_metadata_map(ingress, "/metadata/annotations"),
        "paths": items(paths).map(|path| convert_ingress_path(path, service_name)).collect::<Option<Value>>()?,
        "tls": take(ingress, "/spec/tls"),
    }))
}

fn convert_ingress_path(path: &Value, service_name: &Value) -> Option<Value> {
    let backend = &path["backend"]["service"];
    if backend["name"] != *service_name {
        return None;
    }
    // The backend's port is an object with either a name or a number.
    let port = backend["port"].as_object()?.values().next();
    Some(json!({"path": path["path"], "pathType": path["pathType"], "port": port}))
}

fn convert_http_route(route: &mut Value, service_name: &Value) -> Option<Value> {
    let rules = take_list(route, "/spec/rules").into_iter().map(|rule| convert_http_rule(rule, service_name));
    let rules = rules.collect::<Option<Value>>()?;
    let mut converted = take_fields(route, "/spec", &["parentRefs", "hostnames"]);
    converted["enabled"] = json!(true);
    converted["rules"] = rules;
    Some(converted)
}

/// Converts a rule that either redirects or has the main Service as its only backend.
fn convert_http_rule(mut rule: Value, service_name: &Value) -> Option<Value> {
    let mut converted = take_fields(&mut rule, "", &["matches", "filters"]);
    let is_redirect = items(&converted["filters"]).any(|filter| filter["type"] == "RequestRedirect");
    let is_main_service = |backend: &Value| {
        backend["name"] == *service_name && backend["filters"].is_null() && backend["namespace"].is_null()
    };
    match &take_list(&mut rule, "/backendRefs")[..] {
        [] if is_redirect => {}
        [backend] if is_main_service(backend) => converted["port"] = backend["port"].clone(),
        _ => return None,
    }
    let has_other_fields = rule != json!({});
    (!has_other_fields).then_some(converted)
}
