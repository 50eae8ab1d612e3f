//! Works out what an agent must be able to do, and its member allow, to apply a child set.

use std::collections::BTreeSet;

use flotilla_crds::{Hooks, WebAppSpec, condition::Reason};
use flotilla_proto::{GroupKind, annotation, capability};
use serde_json::{Value, json};

use super::overrides;
use crate::model::Explanation;

pub(super) fn required(spec: &WebAppSpec, children: &[Value]) -> BTreeSet<String> {
    let mut capabilities: BTreeSet<_> = children.iter().filter_map(for_child).collect();
    let has_object_annotation = |child: &Value| {
        let keys = [annotation::KEEP, annotation::OPTIONAL, annotation::READY_WHEN];
        child["kind"] != "Secret"
            && keys.iter().any(|key| child["metadata"]["annotations"].get(key).is_some())
    };
    if is_used(&spec.workers)
        || is_used(&spec.cron_jobs)
        || is_used(&spec.objects)
        || (is_used(&spec.patches) && children.iter().any(has_object_annotation))
    {
        capabilities.insert(capability::WHOLE_APPS.into());
    }
    if spec.hooks.iter().flat_map(Hooks::iter).next().is_some() {
        capabilities.insert(capability::HOOKS.into());
    }
    capabilities
}

/// Returns whether a spec has workers, cron jobs or objects, on any cluster.
pub(crate) fn is_whole_app(spec: &WebAppSpec) -> bool {
    let overrides =
        spec.overrides.iter().flatten().map(|entry| (&entry.workers, &entry.cron_jobs, &entry.objects));
    let mut layers = overrides.chain([(&spec.workers, &spec.cron_jobs, &spec.objects)]);
    layers.any(|(workers, cron_jobs, objects)| is_used(workers) || is_used(cron_jobs) || is_used(objects))
}

/// Returns what a spec's workers, cron jobs and objects need with these overrides, at less cost than rendering them.
pub(crate) fn for_whole_app(spec: &WebAppSpec, indices: &[usize]) -> BTreeSet<String> {
    let merged = is_whole_app(spec).then(|| overrides::merge_all(spec, indices).0);
    let Some(Ok(spec)) = merged.map(serde_json::from_value::<WebAppSpec>) else { return BTreeSet::new() };
    let cron_job = is_used(&spec.cron_jobs).then(|| json!({"apiVersion": "batch/v1", "kind": "CronJob"}));
    let children: Vec<_> =
        spec.objects.iter().flatten().map(|object| json!(object)).chain(cron_job).collect();
    required(&spec, &children)
}

/// Says what an agent lacks and how to fix that, as words that can follow "because".
pub(crate) fn explain_missing(missing: &str) -> Explanation {
    if let Some(kind) = missing.strip_prefix(capability::ALLOWED_KIND_PREFIX) {
        let message = format!(
            "its member does not allow the kind {kind}; add {kind} to allowKinds in its agent's chart"
        );
        return Explanation::new(Reason::KindNotAllowed, message);
    }
    if missing == capability::PROMETHEUS {
        let message = "its agent has no Prometheus for the checks; set prometheus.url in its chart";
        return Explanation::new(Reason::NoPrometheus, message);
    }
    if missing == "v1/Secret" {
        let message = "its agent does not accept Secrets; set acceptSecrets in its chart";
        return Explanation::new(Reason::SecretsNotAccepted, message);
    }
    let message = match missing {
        capability::HOOKS | capability::CHECKS => {
            format!("its agent is too old for {missing}; upgrade the agent")
        }
        capability::WHOLE_APPS => {
            "its agent is too old for workers, cron jobs and objects; upgrade the agent".into()
        }
        _ => format!("its agent lacks {missing}; upgrade the agent"),
    };
    Explanation::new(Reason::AgentTooOld, message)
}

fn is_used<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_some_and(|items| !items.is_empty())
}

/// Returns `None` for an optional object, which the agent skips if the member does not allow its kind.
fn for_child(child: &Value) -> Option<String> {
    let (api_version, kind) = (child["apiVersion"].as_str()?, child["kind"].as_str()?);
    if capability::BASE_KINDS.contains(&(api_version, kind)) {
        return Some(capability::for_kind(api_version, kind));
    }
    // A hook's Job needs the capability for hooks instead.
    if (api_version, kind) == ("batch/v1", "Job") {
        return None;
    }
    let is_optional = child["metadata"]["annotations"][annotation::OPTIONAL] == "true";
    GroupKind::of(child).filter(|_| !is_optional).map(|kind| capability::for_allowed_kind(&kind))
}
