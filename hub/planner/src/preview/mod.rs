//! A dry run of the hub's decision, for the admission webhook and the command line.

mod capabilities;
mod copies;
mod dry_run;
mod warnings;

pub use dry_run::{ClusterPreview, Preview, PreviewInput};
use flotilla_crds::{WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName};
use serde_json::Value;

#[doc(hidden)]
pub use crate::compat::preview::{Outlook, Part, Setting};
use crate::{
    model::DeliverableSecrets,
    render::{RenderCache, RenderTarget, Renderer, VARIABLE_FIELDS, for_each_string},
    revision::{Revision, escape_variables},
    validation::check_spec,
};
pub use crate::{
    model::Share,
    rollout::{ClusterWait, StagePlan},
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
    check_spec(spec)?;
    let (secrets, cache) = (&DeliverableSecrets::new(), &RenderCache::default());
    let renderer = Renderer { app, adopt: spec.adopt == Some(true), secrets, delivered, cache };
    let (revision, share) =
        (&Revision::of(spec), Share::from_spec(spec, Share::NO_REVISION, cluster, labels));
    let children = renderer.children(RenderTarget {
        revision,
        share,
        cluster,
        labels,
        rollback: None,
        omitted_cron_jobs: &[],
    })?;
    children.decode().map_err(|error| error.to_string())
}
