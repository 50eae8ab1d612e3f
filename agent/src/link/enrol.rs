//! Joins a fleet with a token.

use anyhow::{Context, bail};
use flotilla_daemon::log::describe_error;
use flotilla_proto::{Digest, JoinToken, grpc::wire};
use tracing::{info, warn};

use super::{
    error::{LinkError, call_hub, reconnect_backoff},
    identity::{AgentIdentity, Membership},
    route::HubRoute,
};
use crate::options::AgentOptions;

/// Joins a fleet at the agent's first start. It waits for an unreachable hub, and fails if the token can never work.
pub async fn join(options: &AgentOptions, identity: &mut AgentIdentity) -> anyhow::Result<Membership> {
    let token = options.token()?.context(
        "this agent has not joined a fleet; give it a token from `flotilla cluster invite NAME`, in --token-file \
         or FLOTILLA_TOKEN",
    )?;
    // The hub binds the token to this key, so the key must be stored before a crash can lose it.
    identity.save().await?;
    let mut backoff = reconnect_backoff();
    let mut last_error = None;
    loop {
        match enrol(options, identity, &token).await {
            Ok(membership) => return Ok(membership),
            Err(LinkError::Refused(message)) => bail!("cannot join: {message}"),
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                warn!(%error, "cannot join yet; trying again");
                last_error = Some(error);
            }
        }
        backoff.sleep().await;
    }
}

/// Makes one attempt to enrol, and stores the membership.
pub async fn enrol(
    options: &AgentOptions,
    identity: &mut AgentIdentity,
    token: &JoinToken,
) -> Result<Membership, LinkError> {
    let mut connection = HubRoute::from_token(token).dial(options, None).await?;
    let request = wire::EnrolRequest {
        proof: Some(identity.prove(&connection.binding)),
        secret: token.secret.0.clone(),
        cluster: options.cluster_name.as_ref().map(ToString::to_string).unwrap_or_default(),
    };
    let response = call_hub(connection.client.enrol(request)).await?;
    let cluster = response
        .cluster
        .parse()
        .map_err(|error| LinkError::Transient(format!("the hub's answer is malformed: {error}")))?;
    let membership = Membership {
        fleet: token.fleet,
        cluster,
        hubs: token.hubs.clone(),
        fallback: None,
        pin: token.pin,
        hub_namespace: response.hub_namespace,
        token: token.secret.hash(),
        voucher: response.voucher[..].try_into().ok().map(Digest),
    };
    identity.membership = Some(membership.clone());
    identity.save().await.map_err(|error| LinkError::Transient(describe_error(&error)))?;
    info!(cluster = %membership.cluster, fleet = %membership.fleet, "joined the fleet");
    Ok(membership)
}
