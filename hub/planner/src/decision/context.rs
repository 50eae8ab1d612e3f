//! What every step of a decision reads.

use flotilla_crds::{DnsMemory, SecretPins, Stored, WebApp, WebAppSpec, WebAppStatus};

use crate::{
    model::{NamespacePolicies, ReconcileInput},
    policy::EffectiveSpec,
    render::RenderCache,
    revision::Revision,
};

/// An app that exists, and whose status can be read.
#[derive(Clone, Copy)]
pub(crate) struct AppContext<'a> {
    pub input: &'a ReconcileInput<'a>,
    pub app: &'a Stored<WebApp>,
    /// The stored status, which holds the previous decision.
    pub previous: &'a WebAppStatus,
    pub policies: &'a NamespacePolicies,
    /// The error says why the spec is invalid.
    pub spec: Result<ValidSpec<'a>, &'a str>,
    pub render_cache: &'a RenderCache,
}

impl<'a> AppContext<'a> {
    /// Returns whether the spec has changed since the previous decision.
    pub fn is_spec_edited(&self) -> bool {
        self.app.metadata.generation != Some(self.previous.observed_generation)
    }

    pub fn previous_dns(&self) -> Option<&'a DnsMemory> {
        self.previous.decision.as_ref()?.dns.as_deref()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ValidSpec<'a> {
    /// With what the policies give it. Nothing may read `placement` or `rollout` from the WebApp itself.
    pub spec: &'a WebAppSpec,
    pub effective: &'a EffectiveSpec,
    pub revision: &'a Revision,
    /// The next value of `Decision::pins`, before those of unused revisions are dropped.
    pub pins: &'a [SecretPins],
}
