//! A dry run of the hub's decision, for the admission webhook and the command line.

mod capabilities;
mod copies;
mod dry_run;
mod gates;
mod outcome;
mod warnings;

pub use dry_run::PreviewInput;
use flotilla_crds::{WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName};
pub use outcome::{ClusterPreview, Preview};
use serde_json::Value;

#[doc(hidden)]
pub use crate::compat::preview::{Outlook, Part, Setting};
pub use crate::{
    model::Share,
    rollout::{ClusterWait, StagePlan},
};
use crate::{
    render::{RenderCache, RenderTarget, Renderer, SecretValues, VARIABLE_FIELDS, for_each_string},
    revision::{Revision, escape_variables},
    validation::check_spec,
};

/// Escapes every string of a spec in which cluster variables are expanded, so that it renders as typed.
pub fn escape_spec(spec: &mut Value) {
    let mut escape = |text: &mut String| {
        *text = escape_variables(text);
        Ok(())
    };
    for path in VARIABLE_FIELDS {
        for_each_string(spec, path, &mut escape).ok();
    }
}

/// Renders a spec for one cluster, with no fleet. `delivered` has the short hashes of the Secrets that the hub
/// delivers. Those appear without their values. Every cron job is included, wherever it would run.
pub fn children(
    app: &AppId,
    spec: &WebAppSpec,
    delivered: StringMap,
    cluster: &ClusterName,
    labels: &StringMap,
) -> Result<Vec<Value>, String> {
    let children =
        render_alone(app, spec, delivered, cluster, labels, |renderer, target| renderer.children(target))?;
    children.decode().map_err(|error| error.to_string())
}

/// Works like [`children`], and returns the Jobs of the spec's hooks under their base names, in order.
pub fn hook_jobs(
    app: &AppId,
    spec: &WebAppSpec,
    delivered: StringMap,
    cluster: &ClusterName,
    labels: &StringMap,
) -> Result<Vec<Value>, String> {
    let objects = render_alone(app, spec, delivered, cluster, labels, |renderer, target| {
        renderer.hook_objects(target)
    })?;
    Ok(objects.map(|objects| objects.jobs).unwrap_or_default())
}

fn render_alone<T>(
    app: &AppId,
    spec: &WebAppSpec,
    delivered: StringMap,
    cluster: &ClusterName,
    labels: &StringMap,
    render: impl FnOnce(&Renderer, RenderTarget) -> Result<T, String>,
) -> Result<T, String> {
    check_spec(spec)?;
    let (secrets, cache) = (SecretValues::without_values(delivered), &RenderCache::default());
    let renderer = Renderer { app, adopt: spec.adopt == Some(true), secrets, cache };
    let (revision, share) =
        (&Revision::of(spec), Share::from_spec(spec, Share::NO_REVISION, cluster, labels));
    render(
        &renderer,
        RenderTarget { revision, share, cluster, labels, rollback: None, omitted_cron_jobs: &[] },
    )
}
