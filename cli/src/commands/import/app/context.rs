//! What the conversion of one app needs to know about the rest of its namespace.

use std::collections::BTreeSet;

use flotilla_crds::HookTime;
use serde_json::Value;

use crate::commands::import::{
    fields::{is_same_object, name, template},
    references::References,
    selectors::{self, PodSelector},
};

pub struct NamespaceContext<'a> {
    pub name: &'a str,
    /// Every object but the Secrets, whichever app it belongs to.
    pub objects: &'a [Value],
    /// The references of each of `objects`.
    pub references: &'a [References],
    pub selectors: Vec<PodSelector>,
    /// The names of the Secrets that will be delivered.
    pub delivered_secrets: BTreeSet<&'a str>,
    /// Each Job's name and its time as a hook, in the order in which they run.
    pub hooks: &'a [(String, HookTime)],
    /// Whether the pods run already, so that their templates must stay exactly as they are.
    pub is_running: bool,
}

impl NamespaceContext<'_> {
    /// Returns the HorizontalPodAutoscaler, or the like, that sets a Deployment's replica count.
    pub fn autoscaler_of(&self, deployment: &Value) -> Option<&Value> {
        self.objects.iter().find(|object| scales(object, deployment))
    }

    /// Returns whether an object selects the pods of this workload and no others.
    pub fn selects_only(&self, object: &Value, workload: &Value) -> bool {
        selectors::subject_of(object).is_some_and(|selector| {
            let mut workloads = self.objects.iter().filter(|other| template(other).is_some());
            !selector.selects_everything()
                && workloads.all(|other| selector.selects(other) == is_same_object(other, workload))
        })
    }
}

pub fn scales(autoscaler: &Value, deployment: &Value) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    target["name"] == name(deployment) && (target["kind"] == "Deployment" || target["kind"].is_null())
}
