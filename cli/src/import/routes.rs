//! Ingresses and HTTPRoutes, where all their rules lead to the app's main Service.

use serde_json::{Value, json};

use super::fields::{items, take, take_all, take_list, take_marks};

/// `None` if a WebApp cannot say the same.
type Convert = fn(&mut Value, &Value) -> Option<Value>;

/// Each kind, and its field in a WebApp.
pub const KINDS: [(&str, &str, Convert); 2] =
    [("Ingress", "ingress", ingress), ("HTTPRoute", "httpRoute", http_route)];

pub fn is_at_or_before(route: &Value, service: &Value) -> bool {
    let of_rule = |rule| {
        let rule: &Value = rule;
        items(&rule["http"]["paths"])
            .map(|path| &path["backend"]["service"])
            .chain(items(&rule["backendRefs"]))
    };
    items(&route["spec"]["rules"]).flat_map(of_rule).any(|backend| backend["name"] == *service)
}

fn ingress(ingress: &mut Value, service: &Value) -> Option<Value> {
    let rules = take_list(ingress, "/spec/rules");
    let paths = &rules.first()?["http"]["paths"];
    let hosts: Vec<_> = rules.iter().filter_map(|rule| rule["host"].as_str()).collect();
    if rules.iter().any(|rule| rule["http"]["paths"] != *paths)
        || (hosts.len() < rules.len() && rules.len() > 1)
    {
        return None;
    }
    let path = |path: &Value| {
        let backend = Some(&path["backend"]["service"]).filter(|backend| backend["name"] == *service)?;
        Some(
            json!({"path": path["path"], "pathType": path["pathType"], "port": backend["port"].as_object()?.values().next()}),
        )
    };
    Some(json!({
        "enabled": true,
        "className": take(ingress, "/spec/ingressClassName"),
        "hosts": Some(&hosts).filter(|hosts| !hosts.is_empty()),
        "annotations": take_marks(ingress, "/metadata/annotations"),
        "paths": items(paths).map(path).collect::<Option<Value>>()?,
        "tls": take(ingress, "/spec/tls"),
    }))
}

fn http_route(route: &mut Value, service: &Value) -> Option<Value> {
    let rule = |mut rule: Value| {
        let mut block = take_all(&mut rule, "", &["matches", "filters"]);
        match &take_list(&mut rule, "/backendRefs")[..] {
            [] if items(&block["filters"]).any(|filter| filter["type"] == "RequestRedirect") => {}
            [only]
                if only["name"] == *service && only["filters"].is_null() && only["namespace"].is_null() =>
            {
                block["port"] = only["port"].clone()
            }
            _ => return None,
        }
        (rule == json!({})).then_some(block)
    };
    let rules = take_list(route, "/spec/rules").into_iter().map(rule).collect::<Option<Value>>()?;
    let mut block = take_all(route, "/spec", &["parentRefs", "hostnames"]);
    (block["enabled"], block["rules"]) = (json!(true), rules);
    Some(block)
}
