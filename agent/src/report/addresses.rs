//! Lists a copy's addresses, and those among them at which users reach it.

use std::collections::BTreeSet;

use crate::{record::EntryPoint, state::AppState};

impl AppState {
    /// Returns the addresses of the app's load balancers, Ingresses and Gateways, sorted.
    pub(super) fn addresses(&self) -> Vec<String> {
        let children = self.desired().iter().filter_map(|(child_id, _)| self.observed.get(child_id));
        sorted(children.flat_map(|observed| &observed.addresses).chain(self.addresses_of_gateways()))
    }

    /// Returns the addresses of the app's entry point, sorted. No other address stands in while it has none, because
    /// that would lead users past the Gateway or the Ingress.
    pub(super) fn entry_addresses(&self) -> Vec<String> {
        match self.entry_point() {
            Some(EntryPoint::LoadBalancer(child_id)) => {
                sorted(self.observed.get(child_id).into_iter().flat_map(|observed| &observed.addresses))
            }
            _ => sorted(self.addresses_of_gateways()),
        }
    }

    fn addresses_of_gateways(&self) -> impl Iterator<Item = &String> {
        self.gateways().iter().filter_map(|id| self.gateway_addresses.get(id)).flatten()
    }
}

fn sorted<'a>(addresses: impl Iterator<Item = &'a String>) -> Vec<String> {
    addresses.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}
