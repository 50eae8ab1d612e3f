//! Completes a draft: renders it, compares the children with the input, and patches what differs.

use anyhow::{Result, anyhow};
use flotilla_crds::{WebAppSpec, without_nulls};
use flotilla_planner::preview;
use flotilla_proto::{AppId, ClusterName};
use serde_json::{Value, json};

use super::{compare, config, context::NamespaceContext, draft::Draft, labels::CommonLabels, process};
use crate::commands::import::{
    fields::{JOB, is_kind, is_same_object, items, items_mut, kind_and_name, name, or_null, template, text},
    grouping::MAX_PROCESSES,
};

const MAX_OBJECTS: usize = 100;
pub const MAX_PATCHES: usize = 64;
/// A spec may have 512 KiB. The rest is left for patches, Secrets' names and the user's placement.
const MAX_BYTES: usize = 480 * 1024;
/// One patch is enough, unless a list has to be deleted and added again to change its order.
const PATCH_ROUNDS: usize = 2;

pub struct FittedApp {
    /// The spec as it is printed.
    pub spec: Value,
    pub children: Vec<Value>,
    /// The objects that named fields stand for, starting with the app's Deployment.
    pub generated: Vec<Value>,
    /// The objects that the spec has no room for, each with the limit that it would exceed.
    pub overflow: Vec<(Value, String)>,
    /// The kind and name of each child that still differs from the input, with the patch that it lacks.
    pub differences: Vec<(String, Value)>,
}

pub fn fit(draft: Draft, labels: &CommonLabels, context: &NamespaceContext) -> Result<FittedApp> {
    let Draft { mut spec, mut generated, objects, .. } = draft;
    let app = &name(&generated[0]).to_owned();
    let difference = |children: &[Value], wanted: &Value, deletes: bool| {
        let child = children.iter().find(|child| is_same_object(child, wanted));
        child.map_or(Some(wanted.clone()), |child| compare::difference(child, wanted, app, context, deletes))
    };

    let (_, children) = render(&spec, app, context)?;
    for wanted in &mut generated {
        if let Some(child) = children.iter().find(|child| is_same_object(child, wanted)) {
            config::copy_generated_references(child, wanted, app);
        }
    }
    for process in generated[1..].iter().filter(|object| template(object).is_some()) {
        let mut entries = items_mut(process::list_for(&mut spec, process, context));
        if let Some(entry) = entries.find(|entry| process::object_name(entry, app) == name(process)) {
            process::add_pod_settings(
                entry,
                process,
                difference(&children, process, false).unwrap_or_default(),
            );
        }
    }

    let (mut objects, overflow) = split_at_limits(objects, spec.to_string().len(), app);
    objects.sort_by(|a, b| (name(a), text(&a["kind"])).cmp(&(name(b), text(&b["kind"]))));
    let with_own_labels = |object: &Value| {
        let mut object = object.clone();
        object["metadata"]["labels"] = labels.own(&object["metadata"]["labels"]);
        object
    };
    spec["objects"] = or_null(objects.iter().map(with_own_labels).collect::<Value>());

    let (mut patches, mut round) = (Vec::new(), 0);
    loop {
        let (printed_spec, children) = render(&spec, app, context)?;
        let all = generated.iter().chain(&objects);
        let needed: Vec<_> =
            all.filter_map(|wanted| Some((wanted, difference(&children, wanted, true)?))).collect();
        if needed.is_empty() || round == PATCH_ROUNDS {
            let differences =
                needed.into_iter().map(|(wanted, patch)| (kind_and_name(wanted), patch)).collect();
            return Ok(FittedApp { spec: printed_spec, children, generated, overflow, differences });
        }
        let to_entry = |(wanted, patch): (&Value, Value)| json!({"kind": wanted["kind"], "name": name(wanted), "patch": patch});
        patches.extend(needed.into_iter().map(to_entry));
        spec["patches"] = patches.clone().into();
        round += 1;
    }
}

/// Returns the spec as it would be printed, and the children and hooks' Jobs that the hub would render from that.
fn render(draft: &Value, app: &str, context: &NamespaceContext) -> Result<(Value, Vec<Value>)> {
    let mut spec = without_nulls(draft.clone());
    preview::escape_spec(&mut spec);
    // Parsing drops the fields of a later Kubernetes release, which the CRD would refuse. Patches bring them back.
    let spec: WebAppSpec = serde_path_to_error::deserialize(spec)
        .map_err(|error| anyhow!("spec.{}: {}", error.path(), error.inner()))?;
    let (id, cluster) = (AppId::new(context.name, app), ClusterName::new("import"));
    let mut children =
        preview::children(&id, &spec, [].into(), &cluster, &[].into()).map_err(|error| anyhow!(error))?;
    if spec.hooks.is_some() {
        children.extend(
            preview::hook_jobs(&id, &spec, [].into(), &cluster, &[].into())
                .map_err(|error| anyhow!(error))?,
        );
    }
    Ok((without_nulls(json!(spec)), children))
}

fn split_at_limits(objects: Vec<Value>, mut bytes: usize, app: &str) -> (Vec<Value>, Vec<(Value, String)>) {
    let (mut kept, mut overflow) = (Vec::new(), Vec::new());
    for object in objects {
        let size = object.to_string().len();
        if is_kind(&object, JOB) {
            let limits = format!("{MAX_PROCESSES} hooks and {MAX_PATCHES} patches");
            overflow.push((object, format!("does not fit in the app {app}, which may have {limits}")));
        } else if kept.len() == MAX_OBJECTS {
            overflow.push((
                object,
                format!("does not fit in the app {app}, which may have {MAX_OBJECTS} objects"),
            ));
        } else if bytes + size > MAX_BYTES {
            overflow.push((object, format!("does not fit in the app {app}, whose spec may have 512 KiB")));
        } else {
            bytes += size;
            kept.push(object);
        }
    }
    (kept, overflow)
}

impl FittedApp {
    pub fn patches(&self) -> impl Iterator<Item = &Value> {
        items(&self.spec["patches"])
    }
}
