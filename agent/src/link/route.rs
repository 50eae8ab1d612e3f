//! Where the agent dials the hub, and how that changes when the hub moves or rotates its CA.

use flotilla_proto::{
    Digest, FleetId, HubAddress, JoinToken, capability,
    grpc::{self, Connection, Credential, DialError, wire},
};
use rand::seq::SliceRandom;

use super::{error::LinkError, identity::Membership};
use crate::options::AgentOptions;

/// The hub's addresses, and what the agent recognises it by.
pub struct HubRoute<'a> {
    hubs: &'a [HubAddress],
    fallback: Option<&'a HubAddress>,
    fleet: FleetId,
    pin: Digest,
}

impl<'a> HubRoute<'a> {
    pub fn from_token(token: &'a JoinToken) -> Self {
        Self { hubs: &token.hubs, fallback: None, fleet: token.fleet, pin: token.pin }
    }

    pub fn from_membership(Membership { hubs, fallback, fleet, pin, .. }: &'a Membership) -> Self {
        Self { hubs, fallback: fallback.as_ref(), fleet: *fleet, pin: *pin }
    }

    /// Tries each address, in random order so that a dead one does not hold up the whole fleet, and then the
    /// fallback. With `--hub`, it tries only that address.
    pub async fn dial(
        &self,
        options: &AgentOptions,
        credential: Option<&Credential>,
    ) -> Result<Connection, LinkError> {
        let mut addresses: Vec<_> = self.hubs.iter().collect();
        addresses.shuffle(&mut rand::rng());
        addresses.extend(self.fallback);
        if let Some(address) = &options.hub {
            addresses = vec![address];
        }

        let mut errors = Vec::new();
        for address in addresses {
            match grpc::dial(address, self.fleet, self.pin, credential).await {
                Ok(connection) => return Ok(connection),
                Err(error) => errors.push(error),
            }
        }
        // Sorting gives the same failure the same message each time, so that it is logged only once.
        let mut messages: Vec<_> = errors.iter().map(ToString::to_string).collect();
        messages.sort();
        let message = messages.join("; ");
        let is_permanent = errors.iter().all(|error| matches!(error, DialError::AnotherCa(_)));
        Err(if is_permanent { LinkError::Refused(message) } else { LinkError::Transient(message) })
    }
}

/// Returns the membership with the addresses and the CA pin from the hub's Welcome, if that changes it. `dialled` is
/// the address at which the hub answered.
pub fn updated_membership(
    current: &Membership,
    welcome: &wire::Welcome,
    dialled: &HubAddress,
) -> Option<Membership> {
    if !welcome.capabilities.iter().any(|name| name == capability::DIRECTIONS) {
        return None;
    }
    let pin = Digest(welcome.pin[..].try_into().ok()?);
    let hubs: Vec<HubAddress> = welcome.addresses.iter().filter_map(|address| address.parse().ok()).collect();
    // An address that came from `--hub` is not stored.
    let is_stored_address = current.hubs.iter().chain(&current.fallback).any(|address| address == dialled);
    let fallback = (is_stored_address && !hubs.contains(dialled)).then(|| dialled.clone());
    let next = Membership { hubs, fallback, pin, ..current.clone() };
    (!next.hubs.is_empty() && next != *current).then_some(next)
}

#[cfg(test)]
mod tests {
    use flotilla_proto::ClusterName;

    use super::*;

    fn membership(hub: &str, fallback: Option<&str>) -> Membership {
        Membership {
            fleet: FleetId(1),
            cluster: ClusterName::new("fra-1"),
            hubs: vec![hub.parse().unwrap()],
            fallback: fallback.map(|address| address.parse().unwrap()),
            pin: Digest::of("ca"),
            hub_namespace: "hub".into(),
            token: Digest::of("token"),
            voucher: None,
        }
    }

    fn welcome(address: &str) -> wire::Welcome {
        wire::Welcome {
            capabilities: vec![capability::DIRECTIONS.into()],
            pin: Digest::of("ca").0.to_vec().into(),
            addresses: vec![address.into()],
            ..Default::default()
        }
    }

    #[test]
    fn the_old_address_is_kept_until_the_new_one_has_worked() {
        let [old, new] = ["old:1", "new:1"].map(|address| address.parse().unwrap());
        let moving = membership("new:1", Some("old:1"));
        assert_eq!(
            updated_membership(&membership("old:1", None), &welcome("new:1"), &old).as_ref(),
            Some(&moving)
        );
        assert_eq!(updated_membership(&moving, &welcome("new:1"), &old), None);
        assert_eq!(updated_membership(&moving, &welcome("new:1"), &new), Some(membership("new:1", None)));
    }

    #[test]
    fn directions_that_are_malformed_or_lack_the_capability_change_nothing() {
        let (current, dialled) = (membership("old:1", None), "old:1".parse().unwrap());
        for welcome in [
            wire::Welcome { capabilities: vec!["from-a-later-release".into()], ..welcome("new:1") },
            wire::Welcome { pin: vec![1].into(), ..welcome("new:1") },
            welcome("no port"),
        ] {
            assert_eq!(updated_membership(&current, &welcome, &dialled), None);
        }
    }
}
