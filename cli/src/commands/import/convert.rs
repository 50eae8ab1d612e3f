//! Turns each Deployment, with the objects that belong to it, into a WebApp. It does no I/O.

use anyhow::{Context, Result};
use flotilla_crds::{WebAppSpec, without_nulls};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use serde_json::{Value, json};

use super::{
    fields::{items, kind_and_name, list_or_null, selector_matches, take, take_fields, take_metadata_map},
    notes::ImportNotes,
    routes::{self, RouteKind},
    service::convert_service,
    workload::{convert_deployment, rename_container_references},
};

pub struct ImportedApps {
    pub apps: Vec<Value>,
    /// What could not be expressed, and what will differ.
    pub notes: Vec<String>,
}

/// Converts every Deployment in `objects`, or only the one named `only_deployment`. In that case `objects` is a whole
/// namespace, so the objects that do not belong to the Deployment get no note.
pub fn import(objects: Vec<Value>, only_deployment: Option<&str>) -> Result<ImportedApps> {
    for object in &objects {
        check_shape(object).with_context(|| format!("{} is malformed", kind_and_name(object)))?;
    }
    let (deployments, unclaimed): (Vec<_>, _) =
        objects.into_iter().partition(|object| object["kind"] == "Deployment");
    let mut importer = Importer {
        unclaimed,
        all_deployments: deployments.iter().map(DeploymentIdentity::of).collect(),
        notes: ImportNotes::default(),
    };

    let mut apps = Vec::new();
    for deployment in deployments {
        if only_deployment.is_none_or(|name| deployment["metadata"]["name"] == name) {
            let title = kind_and_name(&deployment);
            apps.push(importer.import_app(deployment).with_context(|| format!("cannot import {title}"))?);
        }
    }

    let Importer { unclaimed, mut notes, .. } = importer;
    if only_deployment.is_none() {
        for object in &unclaimed {
            notes.add(format!(
                "{} is part of no WebApp; put it on the members yourself",
                kind_and_name(object)
            ));
        }
    }
    Ok(ImportedApps { apps, notes: notes.lines })
}

/// Checks the types of the fields in a Deployment or a Service. The conversion writes into those two kinds by index,
/// which would panic on a field of the wrong type.
fn check_shape(object: &Value) -> serde_json::Result<()> {
    match object["kind"].as_str() {
        Some("Deployment") => serde_json::from_value::<Deployment>(object.clone()).map(drop),
        Some("Service") if object["apiVersion"] == "v1" => {
            serde_json::from_value::<Service>(object.clone()).map(drop)
        }
        _ => Ok(()),
    }
}

/// The values by which other objects refer to a Deployment. Each is null if the manifest does not have it.
struct DeploymentIdentity {
    namespace: Value,
    name: Value,
    pod_labels: Value,
}

impl DeploymentIdentity {
    fn of(deployment: &Value) -> Self {
        Self {
            namespace: deployment["metadata"]["namespace"].clone(),
            name: deployment["metadata"]["name"].clone(),
            pod_labels: deployment["spec"]["template"]["metadata"]["labels"].clone(),
        }
    }

    fn is_selected_by(&self, service: &Value) -> bool {
        self.namespace == service["metadata"]["namespace"]
            && selector_matches(&service["spec"]["selector"], &self.pod_labels)
    }
}

struct Importer {
    /// The objects other than Deployments that no app has claimed yet.
    unclaimed: Vec<Value>,
    all_deployments: Vec<DeploymentIdentity>,
    notes: ImportNotes,
}

impl Importer {
    fn import_app(&mut self, deployment: Value) -> Result<Value> {
        let app = DeploymentIdentity::of(&deployment);
        let workload = convert_deployment(deployment, &mut self.notes)?;
        let mut spec = workload.spec;
        self.add_service_account(&app, &mut spec);
        self.add_autoscaler(&app, &workload.original_container_name, &mut spec);
        self.add_disruption_budget(&app, &mut spec);
        if let Some(main_service_name) = self.add_services(&app, &mut spec) {
            for kind in routes::KINDS {
                self.add_route(&app, &kind, &main_service_name, &mut spec);
            }
        }

        let spec = without_nulls(spec);
        // Parsing the result shows whether it is a well-formed WebApp.
        serde_json::from_value::<WebAppSpec>(spec.clone())?;
        let metadata = without_nulls(json!({"name": app.name, "namespace": app.namespace}));
        Ok(
            json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": metadata, "spec": spec}),
        )
    }

    /// Takes the first unclaimed object of a kind in the app's namespace for which `belongs_to_app` is true.
    fn claim(
        &mut self,
        app: &DeploymentIdentity,
        kind: &str,
        belongs_to_app: impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let index = self.unclaimed.iter().position(|object| {
            object["kind"] == kind
                && object["metadata"]["namespace"] == app.namespace
                && belongs_to_app(object)
        })?;
        Some(self.unclaimed.remove(index))
    }

    fn add_service_account(&mut self, app: &DeploymentIdentity, spec: &mut Value) {
        let account_name = spec["serviceAccount"]["name"].clone();
        let is_used_by_app = |account: &Value| account["metadata"]["name"] == account_name;
        let Some(mut account) = self.claim(app, "ServiceAccount", is_used_by_app) else { return };
        spec["serviceAccount"]["create"] = json!(true);
        spec["serviceAccount"]["annotations"] = take_metadata_map(&mut account, "/metadata/annotations");
        self.notes.add_remaining_fields(&account);
    }

    fn add_autoscaler(
        &mut self,
        app: &DeploymentIdentity,
        original_container_name: &Value,
        spec: &mut Value,
    ) {
        let targets_app = |hpa: &Value| {
            let target = &hpa["spec"]["scaleTargetRef"];
            target["kind"] == "Deployment" && target["name"] == app.name
        };
        let Some(mut hpa) = self.claim(app, "HorizontalPodAutoscaler", targets_app) else { return };
        rename_container_references(&mut hpa, original_container_name);
        take(&mut hpa, "/spec/scaleTargetRef");
        let mut autoscaling =
            take_fields(&mut hpa, "/spec", &["minReplicas", "maxReplicas", "metrics", "behavior"]);
        // autoscaling/v1 has this field in place of `metrics`.
        if let percent @ Value::Number(_) = take(&mut hpa, "/spec/targetCPUUtilizationPercentage") {
            let target = json!({"type": "Utilization", "averageUtilization": percent});
            autoscaling["metrics"] =
                json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
        }
        autoscaling["enabled"] = json!(true);
        spec["autoscaling"] = autoscaling;
        spec["replicas"] = Value::Null;
        self.notes.add_remaining_fields(&hpa);
        self.notes.add_rename(&hpa, &app.name);
    }

    fn add_disruption_budget(&mut self, app: &DeploymentIdentity, spec: &mut Value) {
        let selects_app =
            |budget: &Value| selector_matches(&budget["spec"]["selector"]["matchLabels"], &app.pod_labels);
        let Some(mut budget) = self.claim(app, "PodDisruptionBudget", selects_app) else { return };
        take(&mut budget, "/spec/selector/matchLabels");
        spec["disruptionBudget"] = take_fields(&mut budget, "/spec", &["maxUnavailable", "minAvailable"]);
        self.notes.add_remaining_fields(&budget);
        self.notes.add_rename(&budget, &app.name);
    }

    /// Adds the Services that select the app's pods, and returns the name of the main one, if there is any.
    fn add_services(&mut self, app: &DeploymentIdentity, spec: &mut Value) -> Option<Value> {
        let selects_app = |service: &Value| service["apiVersion"] == "v1" && app.is_selected_by(service);
        let mut services: Vec<_> = std::iter::from_fn(|| self.claim(app, "Service", selects_app)).collect();
        if services.is_empty() {
            // A WebApp that has ports gets a Service by default.
            let has_ports = items(&spec["ports"]).next().is_some();
            if has_ports {
                spec["service"] = json!({"enabled": false});
            }
            return None;
        }

        // The first Service becomes the main one. A WebApp's routes can lead only to that, so one that has a route is
        // preferred, and after that the one with the app's name.
        services.sort_by_key(|service| {
            let name = &service["metadata"]["name"];
            let has_route = self.unclaimed.iter().any(|route| routes::leads_to(route, name));
            (!has_route, *name != app.name)
        });
        let mut converted = Vec::new();
        for service in services {
            let selected =
                self.all_deployments.iter().filter(|deployment| deployment.is_selected_by(&service));
            let is_shared = selected.count() > 1;
            converted.push(convert_service(service, is_shared, &mut self.notes));
        }
        spec["service"] = converted.remove(0);
        spec["extraServices"] = list_or_null(converted);
        Some(spec["service"]["name"].clone())
    }

    /// Adds the first route of a kind that leads to the main Service and can be expressed. The others get a note.
    fn add_route(
        &mut self,
        app: &DeploymentIdentity,
        route_kind: &RouteKind,
        service_name: &Value,
        spec: &mut Value,
    ) {
        let RouteKind { kind, spec_field, convert } = *route_kind;
        while let Some(mut route) = self.claim(app, kind, |route| routes::leads_to(route, service_name)) {
            match convert(&mut route, service_name) {
                Some(converted) if spec[spec_field].is_null() => {
                    spec[spec_field] = converted;
                    self.notes.add_remaining_fields(&route);
                    self.notes.add_rename(&route, &app.name);
                }
                _ => self.notes.add(format!(
                    "{} is left out: a WebApp has one {kind}, whose rules all lead to its main Service alike",
                    kind_and_name(&route)
                )),
            }
        }
    }
}
