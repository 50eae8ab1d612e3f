//! The `Enrol` call, which exchanges a join token for membership, and the `Certify` call, which issues a member's
//! TLS certificates.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use flotilla_crds::{
    Identity, MemberCluster, MemberClusterSpec, Stored,
    hub::{Invitation, InvitationScope, NAME},
};
use flotilla_daemon::api;
use flotilla_proto::{
    ClusterName, Digest, Malformed, TokenSecret,
    grpc::{PublicKey, millis, wire},
};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Status;
use tracing::{info, warn};

use super::{
    caller::Caller,
    join_rules::{JoinRequest, UNKNOWN_TOKEN, check_join, check_renewal, cluster_name_for},
};
use crate::{leader::Leader, state::Now};

fn malformed(error: Malformed) -> Status {
    Status::invalid_argument(error.0)
}

/// Logs the error, and returns a status that leaves out its cause, because the caller is not authenticated yet.
fn unavailable(error: kube::Error) -> Status {
    warn!(error = api::error_message(&error), "cannot enrol an agent");
    Status::unavailable("the hub cannot reach its API server")
}

/// Returns the identity whose key has signed `proof` for this connection.
fn proven_identity(caller: &Caller, proof: Option<wire::Proof>) -> Result<Identity, Status> {
    let proof = proof.unwrap_or_default();
    let key = PublicKey::proven_by(&proof, &caller.channel_binding).map_err(malformed)?;
    let uid = proof.cluster_uid;
    if !(1..=64).contains(&uid.len()) || !uid.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return Err(Status::invalid_argument("the cluster's UID is malformed"));
    }
    Ok(Identity { key: key.fingerprint(), cluster_uid: uid })
}

pub(super) async fn enrol(
    caller: &Caller,
    request: wire::EnrolRequest,
) -> Result<wire::EnrolResponse, Status> {
    let Caller { leader, invitations, .. } = caller;
    let applicant = proven_identity(caller, request.proof)?;
    let token_hash = TokenSecret(request.secret).hash();
    let _enrolment_lock = invitations.lock_for_enrolment(token_hash, &applicant).await.ok_or_else(|| {
        Status::resource_exhausted(
            "the hub has been shown too many bad join tokens, and is slow to look up more",
        )
    })?;
    let refuse = |reason: String| {
        warn!(why = reason, "refused an enrolment");
        invitations.record_refusal(token_hash);
        Status::permission_denied(reason)
    };
    let found = invitations.read(token_hash).await.map_err(unavailable)?;
    let (invitation, secret) = found.ok_or_else(|| refuse(UNKNOWN_TOKEN.into()))?;

    let cluster = cluster_name_for(&invitation, &request.cluster).map_err(refuse)?;
    let members = Api::<Stored<MemberCluster>>::all(leader.hub.client.clone());
    let member = api::call(members.get_opt(cluster.as_str())).await.map_err(unavailable)?;
    let spec = member.as_ref().map(|member| member.spec.as_ref()).transpose();
    let spec =
        spec.map_err(|_| Status::unavailable(format!("the hub cannot read the MemberCluster {cluster}")))?;
    let holder = spec.and_then(|spec| spec.identity.as_ref());
    let join_request = JoinRequest {
        invitation: &invitation,
        name: &cluster,
        applicant: &applicant,
        member_uid: member.as_ref().and_then(|member| member.metadata.uid.as_deref()),
        holder,
        other_name: leader.with_state(|state| state.other_name_of(&applicant, &cluster)),
        now: Timestamp::now(),
    };
    check_join(&join_request).map_err(refuse)?;

    let voucher = voucher(leader, &cluster, &applicant).0.to_vec().into();
    if holder != Some(&applicant) {
        // The token is marked as used first. After a crash between the two writes, only this identity can retry it.
        invitations.record_use(&invitation, secret, &applicant).await.map_err(unavailable)?;
        let joined = api::call(register(leader, &cluster, member, &invitation, applicant))
            .await
            .map_err(unavailable)?;
        leader.with_state(|state| state.refresh_member(joined, Now::read()));
        info!(%cluster, "a cluster has joined");
    }
    Ok(wire::EnrolResponse {
        cluster: cluster.to_string(),
        hub_namespace: leader.hub.options.namespace.clone(),
        voucher,
    })
}

/// Returns a proof that this identity once joined under this name. The agent keeps it, so a hub that has lost the
/// MemberCluster in a restore can still recognise a former member.
fn voucher(leader: &Leader, cluster: &ClusterName, identity: &Identity) -> Digest {
    leader.authority.keyed_hash(format!("voucher/{cluster}/{}", identity.fingerprint()).as_bytes())
}

/// Writes the identity to the MemberCluster, on the condition that it is still as it was read.
async fn register(
    leader: &Leader,
    cluster: &ClusterName,
    member: Option<Stored<MemberCluster>>,
    invitation: &Invitation,
    identity: Identity,
) -> kube::Result<Stored<MemberCluster>> {
    let client = leader.hub.client.clone();
    let mut spec = json!({"identity": identity});
    let is_pre_approved = member.iter().flat_map(|member| &member.spec).any(|spec| spec.pre_approved);
    if let InvitationScope::Open { labels, .. } = &invitation.admits
        && !is_pre_approved
    {
        // The cluster chose its name itself, so `approved` on a MemberCluster that was created in advance is not enough.
        spec["approved"] = json!(false);
        if member.is_none() {
            let mut new_member = MemberCluster::new(
                cluster.as_str(),
                MemberClusterSpec {
                    approved: false,
                    identity: Some(identity),
                    ..MemberClusterSpec::default()
                },
            );
            new_member.labels_mut().clone_from(labels);
            let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
            return Ok(Api::all(client).create(&params, &new_member).await?.into());
        }
    }
    let version = member.and_then(|member| member.metadata.resource_version);
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": spec}));
    let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
    Api::all(client).patch(cluster.as_str(), &params, &patch).await
}

/// Issues a TLS certificate to a member. It writes nothing, so it can be repeated and works after a restore.
pub(super) fn certify(
    caller: &Caller,
    request: wire::CertifyRequest,
) -> Result<wire::CertifyResponse, Status> {
    let leader = &caller.leader;
    let applicant = proven_identity(caller, request.proof)?;
    let cluster: ClusterName = request.cluster.parse().map_err(malformed)?;
    let tls_key = PublicKey::from_bytes(&request.tls_key).map_err(malformed)?;
    let spec = leader.with_state(|state| state.member_spec(&cluster).cloned());
    if let Err(reason) = check_renewal(&cluster, spec.as_ref(), &applicant) {
        let is_member = spec.is_some_and(|spec| spec.identity.as_ref() == Some(&applicant));
        let expected_voucher = voucher(leader, &cluster, &applicant);
        if !is_member && verify_slices_are_equal(&request.voucher, &expected_voucher.0).is_ok() {
            leader.announce_former_member(&cluster, &applicant);
        }
        return Err(Status::permission_denied(reason));
    }

    let lifetime = leader.hub.options.cert_lifetime;
    let certificate =
        leader.authority.issue_client_certificate(&cluster, applicant.fingerprint(), tls_key, lifetime);
    let certificate =
        certificate.map_err(|error| Status::internal(format!("cannot sign a certificate: {error}")))?;
    Ok(wire::CertifyResponse {
        chain: vec![Bytes::copy_from_slice(&certificate)],
        lifetime_ms: millis(lifetime),
    })
}
