//! Works out what an agent must be able to do, and its member allow, to apply a child set.

use std::collections::BTreeSet;

use flotilla_crds::WebAppSpec;
use flotilla_proto::{GroupKind, annotation, capability};
use serde_json::Value;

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
    capabilities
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
    let is_optional = child["metadata"]["annotations"][annotation::OPTIONAL] == "true";
    GroupKind::of(child).filter(|_| !is_optional).map(|kind| capability::for_allowed_kind(&kind))
}
