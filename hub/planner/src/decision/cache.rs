//! What one reconcile of an app keeps for the next, so that an agent's report causes no validating and no rendering.

use flotilla_crds::{Stored, WebApp, WebAppStatus};

use super::context::{AppContext, ValidSpec};
use crate::{
    model::{NamespacePolicies, Policy, ReconcileInput},
    policy::EffectiveSpec,
    render::RenderCache,
    revision::{self, Revision},
    staged_secrets::PinnedSpec,
    validation::check_spec,
};

/// Keep one for each app. It only saves work: an empty one gives the same plan.
#[derive(Default)]
pub struct ReconcileCache {
    /// It is boxed because the hub keeps a cache for deleted apps too.
    checked_spec: Option<Box<CheckedSpec>>,
    pub(crate) render_cache: RenderCache,
}

/// The result of checking the spec that this UID and generation identify, under these policies.
struct CheckedSpec {
    uid: Option<String>,
    generation: Option<i64>,
    policies: NamespacePolicies,
    effective: EffectiveSpec,
    /// The spec's revision without pins, or why the spec is invalid.
    revision: Result<Revision, String>,
    /// This also depends on the Secrets and the status, so each reconcile replaces it.
    pinned: Result<PinnedSpec, String>,
}

impl ReconcileCache {
    /// Checks the spec and computes its revision, unless that is cached.
    pub(crate) fn context<'a>(
        &'a mut self,
        input: &'a ReconcileInput<'a>,
        app: &'a Stored<WebApp>,
        previous: &'a WebAppStatus,
    ) -> AppContext<'a> {
        let (uid, generation) = (&app.metadata.uid, app.metadata.generation);
        let policies = NamespacePolicies::new(input.policies, &input.id.namespace, input.namespace_labels);
        self.checked_spec.take_if(|checked| {
            (&checked.uid, checked.generation, &checked.policies) != (uid, generation, &policies)
        });
        let checked = self.checked_spec.get_or_insert_with(|| {
            Box::new(CheckedSpec {
                uid: uid.clone(),
                generation,
                revision: check(input, app)
                    .and_then(|revision| check_policies(&policies, previous).map(|()| revision)),
                effective: app
                    .spec
                    .as_ref()
                    .map(|spec| EffectiveSpec::new(spec, &policies))
                    .unwrap_or_default(),
                policies,
                pinned: Ok(PinnedSpec::default()),
            })
        });
        let (effective, policies) = (&checked.effective, &checked.policies);
        let spec = app.spec.as_ref().map(|own| effective.spec(own));
        if let (Ok(unpinned), Ok(spec)) = (&checked.revision, spec) {
            let cached = checked.pinned.as_mut().ok().map(std::mem::take);
            checked.pinned = PinnedSpec::new(input, previous, spec, unpinned, cached);
        }
        let spec = match (&checked.revision, spec, &checked.pinned) {
            (Ok(unpinned), Ok(spec), Ok(PinnedSpec { revision, pins })) => {
                Ok(ValidSpec { spec, effective, revision: revision.as_deref().unwrap_or(unpinned), pins })
            }
            (Err(error), ..) | (_, Err(error), _) | (.., Err(error)) => Err(error.as_str()),
        };
        AppContext { input, app, previous, policies, spec, render_cache: &self.render_cache }
    }
}

/// Fails if the app takes a field from a policy that can no longer be read. Going on without that field could move it.
fn check_policies(policies: &NamespacePolicies, previous: &WebAppStatus) -> Result<(), String> {
    let is_used = |name: &str| previous.from_policies.iter().any(|field| field.policy == name);
    match policies.iter().find(|policy| policy.spec.is_none() && is_used(&policy.name)) {
        Some(Policy { name, error, .. }) => Err(format!(
            "it takes fields from the FleetPolicy {name}, where {}",
            error.as_deref().unwrap_or_default()
        )),
        None => Ok(()),
    }
}

fn check(input: &ReconcileInput, app: &Stored<WebApp>) -> Result<Revision, String> {
    let spec = app.spec.as_ref().map_err(|error| format!("the hub cannot read {error}"))?;
    check_spec(spec)?;
    Ok(revision::for_spec(input.revisions, app, spec))
}
