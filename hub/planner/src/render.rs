//! Renderer 1: turns a revision and a replica count into a child set.
//!
//! Revisions pin this output. To change what an existing spec renders to, add a renderer.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_crds::Port;
use flotilla_proto::{AppId, ChildSet, Digest, capability, label};
use serde_json::{Value, json};

use crate::Revision;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rendered {
    pub children: ChildSet,
    /// The capabilities that an agent must have to run them.
    pub needs: BTreeSet<String>,
}

pub(crate) fn render(app: &AppId, revision: &Revision, replicas: i32) -> Arc<Rendered> {
    let ports = revision.ports();
    // Named for its content, so that a change rolls the pods and old pods keep their old values.
    let config_name = format!("{}-env-{}", app.name, Digest::of(json!(revision.config).to_string()).short(8));

    let mut children = vec![json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(app, &config_name),
        "data": revision.config,
    })];
    children.extend((!ports.is_empty()).then(|| service(app, &ports)));
    children.push(deployment(app, replicas, container(revision, &ports, &config_name)));
    children.iter_mut().for_each(drop_empty);
    let need =
        |child: &Value| Some(capability::for_kind(child["apiVersion"].as_str()?, child["kind"].as_str()?));
    Arc::new(Rendered {
        needs: children.iter().filter_map(need).collect(),
        children: ChildSet::new(children),
    })
}

fn labels(app: &AppId) -> Value {
    json!({label::APP: app.name, label::NAME: app.name, label::MANAGED_BY: "flotilla"})
}

fn metadata(app: &AppId, name: &str) -> Value {
    json!({"name": name, "namespace": app.namespace, "labels": labels(app)})
}

fn service(app: &AppId, ports: &[Port]) -> Value {
    let port = |port: &Port| {
        // A Service with several ports needs a name for each.
        let name = port.name.clone().unwrap_or_else(|| format!("{}-{}", port.protocol, port.container_port));
        // By name where there is one, so that old and new pods both serve while a port's number changes.
        let target = port.name.as_ref().map_or(json!(port.container_port), |name| json!(name));
        json!({
            "name": name,
            "port": port.container_port,
            "targetPort": target,
            "protocol": port.protocol,
            "appProtocol": port.app_protocol,
        })
    };
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(app, &app.name),
        "spec": {
            "type": "ClusterIP",
            "selector": {label::APP: app.name},
            "ports": ports.iter().map(port).collect::<Value>(),
        },
    })
}

fn container(revision: &Revision, ports: &[Port], config_name: &str) -> Value {
    let port = |port: &Port| json!({"name": port.name, "containerPort": port.container_port, "protocol": port.protocol});
    let probed = ports.iter().find(|port| port.protocol.is_tcp());
    json!({
        "name": "app",
        "image": revision.image,
        "ports": ports.iter().map(port).collect::<Value>(),
        "env": revision.env,
        "envFrom": [{"configMapRef": {"name": config_name}}],
        "readinessProbe": probed.map(|port| json!({"tcpSocket": {"port": port.container_port}})),
    })
}

fn deployment(app: &AppId, replicas: i32, container: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(app, &app.name),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {label::APP: app.name}},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels(app)}, "spec": {"containers": [container]}},
        },
    })
}

/// In an apply, a null or an empty list would claim the field and take it from other managers.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| {
                !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty())
            });
            fields.values_mut().for_each(drop_empty);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        _ => {}
    }
}
