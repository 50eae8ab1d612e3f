//! What one pass over an app leaves for the next, so that a report costs no serialising and no rendering.

use std::{cell::RefCell, sync::Arc};

use flotilla_crds::{Stored, WebApp};

use crate::{Input, Revision, check::check_spec, render::RenderCache, revision};

/// A UID and a generation name one spec.
type SpecId = (Option<String>, Option<i64>);
/// A spec's revision, or why the spec is invalid.
type Reading = Result<Arc<Revision>, String>;

/// A plan is the same with a fresh one.
#[derive(Default)]
pub struct Memo {
    revision: RefCell<Option<(SpecId, Reading)>>,
    pub(crate) renderings: RefCell<RenderCache>,
}

impl Memo {
    pub(crate) fn revision(&self, input: &Input, app: &Stored<WebApp>) -> Reading {
        let (id, mut known) =
            ((app.metadata.uid.clone(), app.metadata.generation), self.revision.borrow_mut());
        known.take_if(|(earlier, _)| *earlier != id);
        let read = || {
            let spec = app.spec.as_ref().map_err(|error| format!("the hub cannot read {error}"))?;
            check_spec(spec).map(|()| Arc::new(revision::of_spec(input, app, spec)))
        };
        known.get_or_insert_with(|| (id, read())).1.clone()
    }
}
