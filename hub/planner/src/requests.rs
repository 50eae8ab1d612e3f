//! Hands out the ids that a user's annotations must name, and spends each once.

use flotilla_crds::{Request, Requests, WebAppStatus};
use flotilla_proto::Digest;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone)]
pub(crate) struct Desk<'a> {
    metadata: &'a ObjectMeta,
    random: u64,
    pub awaiting: Requests,
    pub handled: Requests,
}

impl<'a> Desk<'a> {
    pub fn new(metadata: &'a ObjectMeta, before: &WebAppStatus, random: u64) -> Self {
        let mut desk =
            Self { metadata, random, awaiting: before.awaiting.clone(), handled: before.handled.clone() };
        // An object that was exported and applied again brings its old annotations along.
        if before.decision.is_none() {
            desk.take_unprompted(Request::Rebalance);
        }
        desk
    }

    /// Whether the user has named the id that was awaited, which is then spent.
    pub fn take(&mut self, request: Request) -> bool {
        let named = request.named_in(self.metadata);
        let spent = self.awaiting.id(request).take_if(|id| named == Some(id));
        spent.map(|id| *self.handled.id(request) = Some(id)).is_some()
    }

    /// For a request whose id the user makes up.
    pub fn take_unprompted(&mut self, request: Request) -> bool {
        let named = request.named_in(self.metadata).map(|id| flotilla_proto::truncate_message(id));
        named.is_some() && std::mem::replace(self.handled.id(request), named.clone()) != named
    }

    /// Makes an id to wait for. It stays the same until it is spent or withdrawn.
    pub fn offer(&mut self, request: Request) {
        let fresh = || Digest::of(format!("{request:?}{}", self.random)).short(8);
        self.awaiting.id(request).get_or_insert_with(fresh);
    }

    pub fn withdraw(&mut self, request: Request) {
        *self.awaiting.id(request) = None;
    }
}
