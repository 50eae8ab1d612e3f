//! Turns each Deployment, and the objects that belong to it, into a WebApp. No I/O.

use anyhow::{Context, Result};
use flotilla_crds::{WebAppSpec, without_nulls};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use serde_json::{Value, json};

use super::{
    fields::{drop_default, escape, items, left_over, selects, take, take_all, take_list, take_marks, title},
    portable, routes,
};

#[derive(Default)]
pub struct Imported {
    pub apps: Vec<Value>,
    /// What could not be expressed, and what will differ.
    pub notes: Vec<String>,
}

/// With `only`, the objects are all that is in a namespace, and the others are nobody's concern.
pub fn import(objects: Vec<Value>, only: Option<&str>) -> Result<Imported> {
    for object in &objects {
        let checked = match object["kind"].as_str() {
            Some("Deployment") => serde_json::from_value::<Deployment>(object.clone()).map(drop),
            Some("Service") if object["apiVersion"] == "v1" => {
                serde_json::from_value::<Service>(object.clone()).map(drop)
            }
            _ => Ok(()),
        };
        checked.with_context(|| format!("{} is malformed", title(object)))?;
    }
    let (deployments, others): (Vec<_>, _) =
        objects.into_iter().partition(|object| object["kind"] == "Deployment");
    let pods = deployments
        .iter()
        .map(|deployment| {
            (
                deployment["metadata"]["namespace"].clone(),
                deployment["spec"]["template"]["metadata"]["labels"].clone(),
            )
        })
        .collect();
    let mut importer = Importer { others, pods, imported: Imported::default() };
    for deployment in deployments
        .into_iter()
        .filter(|deployment| only.is_none_or(|name| deployment["metadata"]["name"] == name))
    {
        let name = title(&deployment);
        importer.app(deployment).with_context(|| format!("cannot import {name}"))?;
    }
    let strays = importer.others.iter().filter(|_| only.is_none());
    importer.imported.notes.extend(
        strays
            .map(|object| format!("{} is part of no WebApp; put it on the members yourself", title(object))),
    );
    Ok(importer.imported)
}

struct Importer {
    /// The objects that no app has taken yet.
    others: Vec<Value>,
    /// Each Deployment's namespace and pod labels.
    pods: Vec<(Value, Value)>,
    imported: Imported,
}

impl Importer {
    fn app(&mut self, mut deployment: Value) -> Result<()> {
        let metadata = without_nulls(
            json!({"name": deployment["metadata"]["name"], "namespace": deployment["metadata"]["namespace"]}),
        );
        let labels = deployment["spec"]["template"]["metadata"]["labels"].clone();
        let (mut spec, former) = self.workload(&mut deployment)?;
        self.finish(&deployment);

        let (name, account) = (&metadata["name"], spec["serviceAccount"]["name"].clone());
        if let Some(mut account) =
            self.pick(&metadata, "ServiceAccount", |object| object["metadata"]["name"] == account)
        {
            (spec["serviceAccount"]["create"], spec["serviceAccount"]["annotations"]) =
                (json!(true), take_marks(&mut account, "/metadata/annotations"));
            self.finish(&account);
        }
        let is_target = |target: &Value| target["kind"] == "Deployment" && target["name"] == *name;
        if let Some(mut scaler) = self
            .pick(&metadata, "HorizontalPodAutoscaler", |object| is_target(&object["spec"]["scaleTargetRef"]))
        {
            rename_container(&mut scaler, &former);
            (spec["autoscaling"], spec["replicas"]) = (autoscaling(&mut scaler), Value::Null);
            self.finish_renamed(&scaler, name);
        }
        if let Some(mut budget) = self.pick(&metadata, "PodDisruptionBudget", |object| {
            selects(&object["spec"]["selector"]["matchLabels"], &labels)
        }) {
            take(&mut budget, "/spec/selector/matchLabels");
            spec["disruptionBudget"] = take_all(&mut budget, "/spec", &["maxUnavailable", "minAvailable"]);
            self.finish_renamed(&budget, name);
        }
        self.network(&metadata, &labels, &mut spec);

        let spec = without_nulls(spec);
        serde_json::from_value::<WebAppSpec>(spec.clone())?;
        self.imported.apps.push(json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": metadata, "spec": spec}));
        Ok(())
    }

    /// The spec, and the former name of its own container.
    fn workload(&mut self, deployment: &mut Value) -> Result<(Value, Value)> {
        let Value::Object(_) = deployment["spec"]["template"]["spec"] else {
            anyhow::bail!("it has no pod template")
        };
        let mut pod = take(deployment, "/spec/template/spec");
        self.note(deployment, portable::remove_repeats(&mut pod));
        let mut containers = take_list(&mut pod, "/containers");
        anyhow::ensure!(!containers.is_empty(), "it has no container");
        let mut main = containers
            .remove(containers.iter().position(|container| container["name"] == "app").unwrap_or(0));
        let former = take(&mut main, "/name");
        if former != "app" {
            self.imported
                .notes
                .push(format!("{}: the container {former} will be named \"app\"", title(deployment)));
            [&mut main, &mut pod, &mut *deployment]
                .into_iter()
                .chain(&mut containers)
                .for_each(|part| rename_container(part, &former));
        }

        let own = [
            "image",
            "imagePullPolicy",
            "command",
            "args",
            "env",
            "envFrom",
            "resources",
            "securityContext",
            "readinessProbe",
            "livenessProbe",
            "startupProbe",
        ];
        let mut spec = take_all(&mut main, "", &own);
        spec.get_mut("args").into_iter().for_each(escape);
        if let Some(variables) = spec.get_mut("env").and_then(Value::as_array_mut) {
            variables.iter_mut().filter_map(|variable| variable.get_mut("value")).for_each(escape);
        }
        spec["defaultReadinessProbe"] = json!(spec["readinessProbe"].is_null().then_some(false));
        let ports = take_list(&mut main, "/ports");
        spec["ports"] = ports
            .iter()
            .map(|port| take_all(&mut port.clone(), "", &["name", "containerPort", "protocol"]))
            .collect();
        let on_host: Vec<_> = ports
            .into_iter()
            .filter(|port| !port["hostPort"].is_null() || !port["hostIP"].is_null())
            .collect();
        main["ports"] = json!(Some(on_host).filter(|ports| !ports.is_empty()));

        spec["imagePullSecrets"] = take(&mut pod, "/imagePullSecrets");
        let account = [take(&mut pod, "/serviceAccountName"), take(&mut pod, "/serviceAccount")]
            .into_iter()
            .find(|name| !name.is_null());
        spec["serviceAccount"] = json!(account.map(|name| json!({"create": false, "name": name})));
        main = without_nulls(main);
        if main != json!({}) {
            main["name"] = json!("app");
            containers.insert(0, main);
        }
        pod["containers"] = json!(Some(containers).filter(|containers| !containers.is_empty()));
        spec["podSpec"] = json!(Some(without_nulls(pod)).filter(|pod| *pod != json!({})));

        take(deployment, "/spec/selector");
        drop_default(deployment, "/spec/progressDeadlineSeconds", json!(600));
        spec["replicas"] = take(deployment, "/spec/replicas");
        spec["podLabels"] = take_marks(deployment, "/spec/template/metadata/labels");
        spec["podAnnotations"] = take_marks(deployment, "/spec/template/metadata/annotations");
        spec["deployment"] =
            take_all(deployment, "/spec", &["strategy", "minReadySeconds", "revisionHistoryLimit"]);
        let strategy = &mut spec["deployment"]["strategy"];
        if strategy["type"] != "Recreate" && strategy["rollingUpdate"]["maxUnavailable"].is_null() {
            // Kubernetes' default, which is not ours.
            strategy["rollingUpdate"]["maxUnavailable"] = json!("25%");
        }
        spec["deployment"]["labels"] = take_marks(deployment, "/metadata/labels");
        spec["deployment"]["annotations"] = take_marks(deployment, "/metadata/annotations");
        Ok((spec, former))
    }

    fn network(&mut self, app: &Value, labels: &Value, spec: &mut Value) {
        let is_ours =
            |object: &Value| object["apiVersion"] == "v1" && selects(&object["spec"]["selector"], labels);
        let mut services: Vec<_> = std::iter::from_fn(|| self.pick(app, "Service", is_ours)).collect();
        // Routes can lead only to the main Service.
        let is_routed = |service: &Value| {
            self.others.iter().any(|route| routes::is_at_or_before(route, &service["metadata"]["name"]))
        };
        services.sort_by_key(|service| (!is_routed(service), service["metadata"]["name"] != app["name"]));
        let mut blocks: Vec<_> = services.into_iter().map(|service| self.service(service)).collect();
        if blocks.is_empty() {
            let has_ports = items(&spec["ports"]).count() > 0;
            return spec["service"] = json!(has_ports.then(|| json!({"enabled": false})));
        }
        spec["service"] = blocks.remove(0);
        spec["extraServices"] = json!(Some(blocks).filter(|blocks| !blocks.is_empty()));

        let main = spec["service"]["name"].clone();
        for (kind, field, convert) in routes::KINDS {
            while let Some(mut route) = self.pick(app, kind, |object| routes::is_at_or_before(object, &main))
            {
                match convert(&mut route, &main).filter(|_| spec[field].is_null()) {
                    Some(block) => {
                        spec[field] = block;
                        self.finish_renamed(&route, &app["name"]);
                    }
                    None => self.imported.notes.push(format!("{} is left out: a WebApp has one {kind}, whose rules all lead to its main Service alike", title(&route))),
                }
            }
        }
    }

    fn service(&mut self, mut service: Value) -> Value {
        let (selector, headless) =
            (take(&mut service, "/spec/selector"), service["spec"]["clusterIP"] == "None");
        let notes = portable::remove_allocations(&mut service);
        self.note(&service, notes);
        if headless {
            take_all(&mut service, "/spec", &["clusterIP", "clusterIPs", "ipFamilies"]);
        }
        for (field, default) in [
            ("ipFamilyPolicy", json!("SingleStack")),
            ("internalTrafficPolicy", json!("Cluster")),
            ("allocateLoadBalancerNodePorts", json!(true)),
            ("sessionAffinity", json!("None")),
        ] {
            drop_default(&mut service, &format!("/spec/{field}"), default);
        }
        let own = [
            "type",
            "ports",
            "externalTrafficPolicy",
            "sessionAffinity",
            "loadBalancerClass",
            "loadBalancerIP",
            "loadBalancerSourceRanges",
        ];
        let mut block = take_all(&mut service, "/spec", &own);
        for port in block
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|port| port["targetPort"].is_null())
        {
            port["targetPort"] = port["port"].clone();
        }
        let shared = self
            .pods
            .iter()
            .filter(|(namespace, labels)| {
                *namespace == service["metadata"]["namespace"] && selects(&selector, labels)
            })
            .count()
            > 1;
        (block["name"], block["headless"], block["selector"]) = (
            service["metadata"]["name"].clone(),
            json!(headless.then_some(true)),
            json!(shared.then_some(selector)),
        );
        (block["labels"], block["annotations"]) =
            (take_marks(&mut service, "/metadata/labels"), take_marks(&mut service, "/metadata/annotations"));
        self.finish(&service);
        block
    }

    fn pick(&mut self, app: &Value, kind: &str, belongs: impl Fn(&Value) -> bool) -> Option<Value> {
        let is_it = |object: &mut Value| {
            object["kind"] == kind && object["metadata"]["namespace"] == app["namespace"] && belongs(object)
        };
        self.others.extract_if(.., is_it).next()
    }

    fn note(&mut self, object: &Value, notes: Vec<String>) {
        self.imported.notes.extend(notes.iter().map(|note| format!("{}: {note}", title(object))));
    }

    fn finish(&mut self, object: &Value) {
        let rest = left_over(object);
        self.imported.notes.extend(
            (!rest.is_empty()).then(|| format!("{}: cannot express {}", title(object), rest.join(", "))),
        );
    }

    fn finish_renamed(&mut self, object: &Value, name: &Value) {
        self.finish(object);
        let is_renamed = object["metadata"]["name"] != *name;
        self.imported.notes.extend(
            is_renamed
                .then(|| format!("{} will be named {name}; delete the old one afterwards", title(object))),
        );
    }
}

fn autoscaling(scaler: &mut Value) -> Value {
    take(scaler, "/spec/scaleTargetRef");
    let mut block = take_all(scaler, "/spec", &["minReplicas", "maxReplicas", "metrics", "behavior"]);
    if let percent @ Value::Number(_) = take(scaler, "/spec/targetCPUUtilizationPercentage") {
        block["metrics"] = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}}]);
    }
    block["enabled"] = json!(true);
    block
}

/// The downward API, a metric or an AppArmor annotation may name the container.
fn rename_container(value: &mut Value, former: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_container(item, former)),
        Value::Object(fields) => {
            let names = fields.iter_mut().filter(|(key, name)| {
                ["containerName", "container"].contains(&key.as_str()) && *name == former
            });
            names.for_each(|(_, name)| *name = json!("app"));
            let profile = |name: &str| format!("container.apparmor.security.beta.kubernetes.io/{name}");
            if let Some(value) = fields.remove(&profile(former.as_str().unwrap_or_default())) {
                fields.insert(profile("app"), value);
            }
            fields.values_mut().for_each(|field| rename_container(field, former));
        }
        _ => {}
    }
}
