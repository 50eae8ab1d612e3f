//! Joins a fleet with a token.

use anyhow::{Context, bail};
use flotilla_daemon::log::describe;
use flotilla_proto::{Digest, JoinToken, grpc::wire};
use tracing::{info, warn};

use super::{Failure, Link, call, pauses, route::Route};
use crate::{
    identity::{Identity, Membership},
    options::Options,
};

/// The first start. It waits for a hub that is away, and fails on a token that can never work.
pub async fn join(options: &Options, identity: &mut Identity) -> anyhow::Result<Membership> {
    let token = options.token()?.context(
        "this agent has not joined a fleet; give it a token from `flotilla cluster invite NAME`, in --token-file \
         or FLOTILLA_TOKEN",
    )?;
    // The hub binds the token to this key, so the key must outlive a crash.
    identity.save().await?;
    let (mut retry, mut last_failure) = (pauses(), None);
    loop {
        match enrol(options, identity, &token).await {
            Ok(membership) => return Ok(membership),
            Err(Failure::Refused(why)) => bail!("cannot join: {why}"),
            Err(failure) if last_failure.as_ref() == Some(&failure) => {}
            Err(failure) => warn!(error = %last_failure.insert(failure), "cannot join yet; trying again"),
        }
        retry.pause().await;
    }
}

async fn enrol(options: &Options, identity: &mut Identity, token: &JoinToken) -> Result<Membership, Failure> {
    let mut connection = Route { hubs: &token.hubs, fallback: None, fleet: token.fleet, pin: token.pin }
        .dial(options, None)
        .await?;
    let request = wire::EnrolRequest {
        proof: Some(identity.prove(&connection.binding)),
        secret: token.secret.0.clone(),
        cluster: options.cluster_name.as_ref().map(ToString::to_string).unwrap_or_default(),
    };
    let answer = call(connection.client.enrol(request)).await?;
    let membership = Membership {
        fleet: token.fleet,
        cluster: answer
            .cluster
            .parse()
            .map_err(|error| Failure::Passing(format!("the hub's answer is malformed: {error}")))?,
        hubs: token.hubs.clone(),
        fallback: None,
        pin: token.pin,
        hub_namespace: answer.hub_namespace,
        token: token.secret.hash(),
        voucher: answer.voucher[..].try_into().ok().map(Digest),
    };
    identity.membership = Some(membership.clone());
    identity.save().await.map_err(|error| Failure::Passing(describe(&error)))?;
    info!(cluster = %membership.cluster, fleet = %membership.fleet, "joined the fleet");
    Ok(membership)
}

impl Link<'_> {
    /// A new token brings a removed cluster back. One that does not work changes nothing.
    pub(super) async fn rejoin_if_invited(&mut self) {
        let options = self.host.options();
        let (id, token) = match options.token() {
            Ok(Some(token)) => (token.secret.hash(), Ok(token)),
            Ok(None) => return,
            // The token is needed only once, so its file may well be gone.
            Err(error) if error.is::<std::io::Error>() => return,
            Err(error) => (Digest::of(error.to_string()), Err(error.to_string())),
        };
        if id == self.membership.token || Some(id) == self.dismissed_token {
            return;
        }
        let outcome = match token {
            Ok(token) if token.fleet == self.membership.fleet => {
                enrol(options, &mut self.identity, &token).await
            }
            Ok(_) => Err(Failure::Refused(
                "it is for another fleet; to leave this one, delete the Secret flotilla-agent and restart"
                    .into(),
            )),
            Err(why) => Err(Failure::Refused(why)),
        };
        match outcome {
            Ok(membership) => (self.membership, self.certificate) = (membership, None),
            Err(Failure::Refused(why)) => {
                warn!(error = why, "ignoring the join token, since this agent has joined before");
                self.dismissed_token = Some(id);
            }
            Err(Failure::Passing(_) | Failure::Replaced(_)) => {}
        }
    }
}
