//! Questions about one WebApp that can be answered from the object alone.

use anyhow::{Result, anyhow};
use flotilla_crds::{
    Request, Stored, WebApp, WebAppStatus,
    condition::{self, Type},
};
use flotilla_proto::AppId;
use kube::ResourceExt;

/// An app's Ready and Stalled conditions. Conditions that describe a previous spec are ignored.
pub struct AppReadiness<'a> {
    pub is_ready: bool,
    pub is_stalled: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub trait WebAppExt {
    fn id(&self) -> AppId;

    /// Returns the status, or an error if it cannot be parsed, as when a later release wrote it.
    fn readable_status(&self) -> Result<&WebAppStatus>;

    /// Returns whether the status describes the current spec.
    fn is_observed(&self) -> bool;

    fn readiness(&self) -> AppReadiness<'_>;

    /// Returns the id that a request of this kind must name, if the hub is waiting for one.
    fn awaited_request_id(&self, request: Request) -> Option<String>;

    /// Returns the id of the last request of this kind that the hub handled.
    fn handled_request_id(&self, request: Request) -> Option<String>;
}

impl WebAppExt for Stored<WebApp> {
    fn id(&self) -> AppId {
        AppId::new(&self.namespace().unwrap_or_default(), &self.name_any())
    }

    fn readable_status(&self) -> Result<&WebAppStatus> {
        self.status
            .as_ref()
            .map_err(|unreadable| anyhow!("cannot read {}; upgrade flotilla", unreadable.error))
    }

    fn is_observed(&self) -> bool {
        self.status.as_ref().is_ok_and(|status| Some(status.observed_generation) >= self.metadata.generation)
    }

    fn readiness(&self) -> AppReadiness<'_> {
        let conditions = self.conditions();
        match condition::find(conditions, Type::Ready) {
            Some(ready) if ready.observed_generation == self.metadata.generation => AppReadiness {
                is_ready: condition::is_true(conditions, Type::Ready),
                is_stalled: condition::is_true(conditions, Type::Stalled),
                reason: &ready.reason,
                message: &ready.message,
            },
            _ => AppReadiness {
                is_ready: false,
                is_stalled: false,
                reason: "Unobserved",
                message: "the hub has not seen this spec yet",
            },
        }
    }

    fn awaited_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.awaiting.clone().id_mut(request).take()
    }

    fn handled_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.handled.clone().id_mut(request).take()
    }
}
