//! Writes the named fields of an app's spec, and chooses which objects they stand for.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    context::{NamespaceContext, scales},
    labels::CommonLabels,
    process, routes, service, workload,
};
use crate::commands::import::{
    fields::{
        AUTOSCALER, BUDGET, DEPLOYMENT, copy_fields, entries, is_kind, items, kind_and_name, name, or_null,
        take, unless,
    },
    references::References,
    selectors,
};

const MAX_EXTRA_SERVICES: usize = 16;

pub struct Draft<'a> {
    /// It may contain nulls, which stand for fields that are not set. Cluster variables are not escaped yet.
    pub spec: Value,
    /// The objects that the named fields stand for, starting with the app's Deployment and its processes.
    pub generated: Vec<Value>,
    /// The objects that no named field stands for.
    pub objects: Vec<Value>,
    /// The kind and name of each object that must stay in `objects`.
    unconvertible: &'a BTreeSet<String>,
    labels: &'a CommonLabels,
    context: &'a NamespaceContext<'a>,
}

impl<'a> Draft<'a> {
    /// `workloads` has the app's Deployment, and then its processes.
    pub fn new(
        workloads: Vec<Value>,
        objects: Vec<Value>,
        unconvertible: &'a BTreeSet<String>,
        labels: &'a CommonLabels,
        context: &'a NamespaceContext<'a>,
    ) -> Self {
        let main = workloads[0].clone();
        let mut spec = workload::convert_deployment(&main, labels);
        for (process, mut entry) in workloads[1..].iter().zip(process::start_entries(&workloads[1..], &main))
        {
            if context.autoscaler_of(process).is_some() {
                take(&mut entry, "/replicas");
            }
            if is_kind(process, DEPLOYMENT) {
                entry["deployment"] = workload::deployment_settings(process, labels);
            }
            let list = process::list_for(&mut spec, process, context);
            *list = items(list).cloned().chain([entry]).collect();
        }
        let mut draft = Self { spec, generated: workloads, objects, unconvertible, labels, context };
        draft.add_service_account(&main);
        if let Some(service) = draft.add_services(&main) {
            draft.add_routes(&main, &service);
        }
        draft.add_autoscaler(&main);
        draft.add_disruption_budget(&main);
        draft
    }

    /// Moves the first object of a kind that `fits` from `objects` to `generated`, and returns it.
    fn claim(&mut self, kind: &str, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        let is_free = |object: &Value| !self.unconvertible.contains(&kind_and_name(object));
        let index = self
            .objects
            .iter()
            .position(|object| is_kind(object, kind) && is_free(object) && fits(object))?;
        let object = self.objects.remove(index);
        self.generated.push(object.clone());
        Some(object)
    }

    fn add_service_account(&mut self, main: &Value) {
        let account_name = self.spec["serviceAccount"]["name"].clone();
        if let Some(account) = self.claim("ServiceAccount", |account| account_name == name(account)) {
            self.spec["serviceAccount"] = json!({
                "create": true,
                "name": unless(&account_name, name(main)),
                "annotations": account["metadata"]["annotations"],
            });
        }
    }

    /// Adds the Services that select the app's pods, and returns the main one.
    fn add_services(&mut self, main: &Value) -> Option<Value> {
        let fits = |service: &Value| {
            service::is_convertible(service)
                && selectors::subject_of(service).is_some_and(|selector| selector.selects(main))
        };
        let mut services: Vec<_> =
            std::iter::from_fn(|| self.claim("Service", fits)).take(1 + MAX_EXTRA_SERVICES).collect();
        if services.is_empty() {
            // A WebApp that has ports gets a Service by default.
            if items(&self.spec["ports"]).next().is_some() {
                self.spec["service"] = json!({"enabled": false});
            }
            return None;
        }

        // A WebApp's routes can lead only to its main Service, so one that has a route is preferred.
        let routes =
            self.objects.iter().filter(|route| routes::KINDS.iter().any(|known| is_kind(route, known.kind)));
        let backends: Vec<_> = routes.map(References::of).collect();
        services.sort_by_key(|service| {
            let has_route = backends.iter().any(|route| route.names("Service", name(service)));
            (!has_route, name(service) != name(main), service["spec"]["clusterIP"] == "None")
        });
        let convert = |service: &Value| {
            let is_shared = !self.context.selects_only(service, main);
            service::convert_service(service, &self.spec["ports"], is_shared, self.labels)
        };
        let mut converted: Vec<_> = services.iter().map(convert).collect();
        let mut main_service = converted.remove(0);
        main_service["name"] = unless(&main_service["name"], name(main));
        self.spec["service"] = or_null(main_service);
        self.spec["extraServices"] = or_null(converted);
        services.into_iter().next()
    }

    /// A route, an autoscaler and a budget are named like their app, so one with another name stays an object.
    fn add_routes(&mut self, main: &Value, service: &Value) {
        for routes::RouteKind { kind, spec_field, convert } in routes::KINDS {
            let fits = |route: &Value| name(route) == name(main) && convert(route, service).is_some();
            if let Some(route) = self.claim(kind, fits) {
                self.spec[spec_field] = convert(&route, service).into();
            }
        }
    }

    fn add_autoscaler(&mut self, main: &Value) {
        let fits = |autoscaler: &Value| {
            let least = autoscaler["spec"]["minReplicas"].as_i64().unwrap_or(1);
            autoscaler["apiVersion"] == "autoscaling/v2"
                && name(autoscaler) == name(main)
                && scales(autoscaler, main)
                && (1..=autoscaler["spec"]["maxReplicas"].as_i64().unwrap_or(0)).contains(&least)
        };
        if let Some(autoscaler) = self.claim(AUTOSCALER, fits) {
            self.spec["autoscaling"] =
                copy_fields(&autoscaler["spec"], &["minReplicas", "maxReplicas", "metrics", "behavior"]);
            self.spec["autoscaling"]["enabled"] = json!(true);
            self.spec["replicas"] = Value::Null;
        } else if let Some(autoscaler) = self.context.autoscaler_of(main)
            && (self.context.is_running || main["spec"]["replicas"].is_null())
        {
            // The count of the moment says nothing about what a new cluster should start with.
            self.spec["replicas"] =
                json!(autoscaler["spec"]["minReplicas"].as_i64().filter(|&least| least > 1));
        }
    }

    fn add_disruption_budget(&mut self, main: &Value) {
        let context = self.context;
        let limit = |budget: &Value| copy_fields(&budget["spec"], &["maxUnavailable", "minAvailable"]);
        let fits = |budget: &Value| {
            name(budget) == name(main)
                && context.selects_only(budget, main)
                && entries(&limit(budget)).count() == 1
        };
        if let Some(budget) = self.claim(BUDGET, fits) {
            self.spec["disruptionBudget"] = limit(&budget);
        }
    }
}
