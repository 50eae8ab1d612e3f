//! One-time requests from the user, such as promoting a stage or approving removals.
//!
//! The hub offers a random id in `status.awaiting`. The user copies it into an annotation. The hub then acts and moves
//! the id to `status.handled`, so that an old or reapplied annotation has no effect.

use flotilla_crds::{APPROVED_BY, Request, Requests, SkippedGate, WebAppStatus};
use flotilla_proto::{Digest, truncate_message};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone)]
pub(crate) struct Approvals {
    /// The ids in the WebApp's annotations.
    annotated: Requests,
    /// The value of the annotation [`APPROVED_BY`].
    approved_by: Option<String>,
    random: u64,
    pub awaiting: Requests,
    pub handled: Requests,
}

impl Approvals {
    pub fn new(metadata: &ObjectMeta, previous: &WebAppStatus, random: u64) -> Self {
        use Request::{
            Abort, Accept, ApproveRemovals, Promote, PromoteFull, Rebalance, Retry, Skip, Unfreeze,
        };
        let mut annotated = Requests::default();
        for request in
            [Accept, ApproveRemovals, Rebalance, Promote, Abort, Retry, Skip, Unfreeze, PromoteFull]
        {
            *annotated.id_mut(request) = request.id_in(metadata).cloned();
        }
        let mut approvals = Self {
            annotated,
            approved_by: metadata.annotations.as_ref().and_then(|all| all.get(APPROVED_BY)).cloned(),
            random,
            awaiting: previous.awaiting.clone(),
            handled: previous.handled.clone(),
        };
        // A WebApp that was exported and applied again still has its old annotations, which ask for nothing.
        if previous.decision.is_none() {
            approvals.consume_any_new(Rebalance);
        }
        approvals
    }

    /// Returns whether the annotation holds the offered id, and if so marks that id as handled.
    pub fn consume(&mut self, request: Request) -> bool {
        let annotated = self.annotated.id_mut(request).as_ref();
        let Some(id) = self.awaiting.id_mut(request).take_if(|id| annotated == Some(id)) else {
            return false;
        };
        *self.handled.id_mut(request) = Some(id);
        true
    }

    /// Works like `consume`, for a request whose id the user makes up. Any id but the last one handled counts.
    pub fn consume_any_new(&mut self, request: Request) -> bool {
        let Some(id) = self.annotated.id_mut(request).as_deref().map(truncate_message) else { return false };
        self.handled.id_mut(request).replace(id.clone()) != Some(id)
    }

    /// Works like `consume`, for an annotation that has the offered id and names one of `gates`. Returns that one.
    pub fn consume_skip(&mut self, mut gates: impl Iterator<Item = SkippedGate>) -> Option<SkippedGate> {
        let (annotated, id) = self.annotated.skip.as_ref().zip(self.awaiting.skip.as_ref())?;
        let gate = gates.find(|gate| gate.annotation_value(id) == *annotated)?;
        self.handled.skip = self.awaiting.skip.take();
        Some(gate)
    }

    /// Works like `consume`, for an annotation that has the offered id and a reason. Returns the reason.
    pub fn consume_with_reason(&mut self, request: Request) -> Option<String> {
        let (id, reason) = self.annotated.id_mut(request).as_ref()?.split_once('/')?;
        let is_valid = |offered: &mut String| offered == id && !reason.trim().is_empty();
        *self.handled.id_mut(request) = Some(self.awaiting.id_mut(request).take_if(is_valid)?);
        Some(truncate_message(reason.trim()))
    }

    /// Returns who has made the request that was consumed last, if they have said so.
    pub fn approver_of(&mut self, request: Request) -> Option<String> {
        let (id, user) = self.approved_by.as_ref()?.split_once('/')?;
        (self.handled.id_mut(request).as_deref() == Some(id)).then(|| truncate_message(user))
    }

    /// Returns whether the annotation starts with the offered id, without consuming that.
    pub fn is_requested(&mut self, request: Request) -> bool {
        let ids = self.annotated.id_mut(request).as_ref().zip(self.awaiting.id_mut(request).as_ref());
        ids.is_some_and(|(annotated, offered)| annotated.starts_with(offered))
    }

    /// Offers an id for the request. The id stays the same until it is consumed or withdrawn.
    pub fn offer(&mut self, request: Request) {
        let new_id = || Digest::of(format!("{request:?}{}", self.random)).short(8);
        self.awaiting.id_mut(request).get_or_insert_with(new_id);
    }

    pub fn withdraw(&mut self, request: Request) {
        *self.awaiting.id_mut(request) = None;
    }
}
