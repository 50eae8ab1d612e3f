//! What one reconcile of an app keeps for the next, so that an agent's report causes no validating and no rendering.

use flotilla_crds::{Stored, WebApp, WebAppStatus};

use super::context::{AppContext, ValidSpec};
use crate::{
    model::ReconcileInput,
    render::RenderCache,
    revision::{self, Revision},
    staged_secrets::PinnedSpec,
    validation::check_spec,
};

/// Keep one for each app. It only saves work: an empty one gives the same plan.
#[derive(Default)]
pub struct ReconcileCache {
    checked_spec: Option<CheckedSpec>,
    pub(crate) render_cache: RenderCache,
}

/// The result of checking the spec that this UID and generation identify.
struct CheckedSpec {
    uid: Option<String>,
    generation: Option<i64>,
    /// The spec's revision without pins, or why the spec is invalid. It is boxed because the hub keeps a cache for deleted apps too.
    revision: Result<Box<Revision>, String>,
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
        self.checked_spec.take_if(|checked| (&checked.uid, checked.generation) != (uid, generation));
        let checked = self.checked_spec.get_or_insert_with(|| CheckedSpec {
            uid: uid.clone(),
            generation,
            revision: check(input, app),
            pinned: Ok(PinnedSpec::default()),
        });
        if let (Ok(unpinned), Ok(spec)) = (&checked.revision, &app.spec) {
            let cached = checked.pinned.as_mut().ok().map(std::mem::take);
            checked.pinned = PinnedSpec::new(input, previous, spec, unpinned, cached);
        }
        let spec = match (&checked.revision, &app.spec, &checked.pinned) {
            (Ok(unpinned), Ok(spec), Ok(PinnedSpec { revision, pins })) => {
                Ok(ValidSpec { spec, revision: revision.as_ref().unwrap_or(unpinned), pins })
            }
            (Err(error), ..) | (_, Err(error), _) | (.., Err(error)) => Err(error.as_str()),
        };
        AppContext { input, app, previous, spec, render_cache: &self.render_cache }
    }
}

fn check(input: &ReconcileInput, app: &Stored<WebApp>) -> Result<Box<Revision>, String> {
    let spec = app.spec.as_ref().map_err(|error| format!("the hub cannot read {error}"))?;
    check_spec(spec)?;
    Ok(Box::new(revision::for_spec(input.revisions, app, spec)))
}
