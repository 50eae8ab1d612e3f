//! Turns a join token into an identity, and an identity into certificates.

use std::time::{Duration, Instant};

use bytes::Bytes;
use flotilla_crds::{
    Identity, MemberCluster, Stored,
    hub::{Invitation, NAME},
};
use flotilla_daemon::{api, watch::Change};
use flotilla_proto::{
    ClusterName, Malformed, TokenSecret,
    grpc::{PublicKey, millis, wire},
    label,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Status;
use tracing::{info, warn};

use super::{
    Caller,
    admit::{Application, UNKNOWN_TOKEN, admit, may_renew},
};
use crate::leader::Leader;

/// An invitation is kept this long past its end, so that a late agent is told why it is refused.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(24 * 3600);

fn malformed(error: Malformed) -> Status {
    Status::invalid_argument(error.0)
}

/// The cause stays in the hub's log: the caller has not shown that it may know it.
fn unavailable(error: kube::Error) -> Status {
    warn!(error = api::cause(&error), "cannot enrol an agent");
    Status::unavailable("the hub cannot reach its API server")
}

fn applicant(caller: &Caller, proof: Option<wire::Proof>) -> Result<Identity, Status> {
    let proof = proof.unwrap_or_default();
    let key = PublicKey::proven_by(&proof, &caller.binding).map_err(malformed)?;
    let uid = proof.cluster_uid;
    if !(1..=64).contains(&uid.len()) || !uid.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err(Status::invalid_argument("the cluster's UID is malformed"));
    }
    Ok(Identity { key: key.fingerprint(), cluster_uid: uid })
}

fn secrets(leader: &Leader) -> Api<Secret> {
    Api::namespaced(leader.hub.client.clone(), &leader.hub.options.namespace)
}

pub(super) async fn enrol(
    caller: &Caller,
    request: wire::EnrolRequest,
) -> Result<wire::EnrolResponse, Status> {
    let leader = &caller.leader;
    let applicant = applicant(caller, request.proof)?;
    let hash = TokenSecret(request.secret).hash();
    let (secrets, secret_name) = (secrets(leader), Invitation::secret_name(hash));
    let stored = api::call(secrets.get_opt(&secret_name)).await.map_err(unavailable)?;
    let found = stored.and_then(|secret| Some((Invitation::from_secret(&secret).ok()?, secret)));
    let Some((mut invitation, mut secret)) = found.filter(|(invitation, _)| invitation.hash == hash) else {
        return Err(Status::permission_denied(UNKNOWN_TOKEN));
    };

    let _turn = caller.enrolling.lock().await;
    let cluster = invitation.cluster.clone();
    let members = Api::<Stored<MemberCluster>>::all(leader.hub.client.clone());
    let member = api::call(members.get_opt(cluster.as_str())).await.map_err(unavailable)?;
    let spec = member.as_ref().map(|member| member.spec.as_ref()).transpose();
    let spec =
        spec.map_err(|_| Status::unavailable(format!("the hub cannot read the MemberCluster {cluster}")))?;
    let holder = spec.and_then(|spec| spec.identity.as_ref());
    let application = Application {
        invitation: &invitation,
        applicant: &applicant,
        member_uid: member.as_ref().and_then(|member| member.metadata.uid.as_deref()),
        holder,
        other_name: leader.world(|world| world.other_name_of(&applicant, &cluster)),
        now: Timestamp::now(),
    };
    admit(&application).map_err(|why| {
        warn!(%cluster, why, "refused an enrolment");
        Status::permission_denied(why)
    })?;

    // The token is spent first, so that a crash between the two writes leaves it good for this key alone.
    if invitation.used_by.is_none() {
        invitation.used_by = Some(applicant.key);
        invitation.write_to(&mut secret);
        api::call(secrets.replace(&secret_name, &PostParams::default(), &secret))
            .await
            .map_err(unavailable)?;
    }
    if holder != Some(&applicant) {
        let version = member.as_ref().and_then(ResourceExt::resource_version);
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"identity": applicant}}));
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let joined =
            api::call(members.patch(cluster.as_str(), &params, &patch)).await.map_err(unavailable)?;
        leader.world(|world| world.observe_members(Change::Applied(joined), Instant::now()));
        info!(%cluster, "a cluster has joined");
    }
    Ok(wire::EnrolResponse {
        cluster: cluster.to_string(),
        hub_namespace: leader.hub.options.namespace.clone(),
    })
}

/// Writes nothing, so it can be repeated, and works after a restore.
pub(super) fn certify(
    caller: &Caller,
    request: wire::CertifyRequest,
) -> Result<wire::CertifyResponse, Status> {
    let leader = &caller.leader;
    let applicant = applicant(caller, request.proof)?;
    let cluster: ClusterName = request.cluster.parse().map_err(malformed)?;
    let tls_key = PublicKey::from_bytes(&request.tls_key).map_err(malformed)?;
    leader
        .world(|world| may_renew(&cluster, world.identity_of(&cluster), &applicant))
        .map_err(Status::permission_denied)?;

    let lifetime = leader.hub.options.cert_lifetime;
    let certificate = leader.authority.certify(&cluster, applicant.key, tls_key, lifetime);
    let certificate =
        certificate.map_err(|error| Status::internal(format!("cannot sign a certificate: {error}")))?;
    Ok(wire::CertifyResponse {
        chain: vec![Bytes::copy_from_slice(&certificate)],
        lifetime_ms: millis(lifetime),
    })
}

/// Deletes invitations that are long past their end, once an hour.
pub(super) async fn sweep_invitations(leader: &Leader) {
    let secrets = secrets(leader);
    let params = ListParams::default().labels(&format!("{}={}", label::HOLDS, Invitation::HOLDS));
    let is_stale = |secret: &Secret| {
        Invitation::from_secret(secret)
            .is_ok_and(|invitation| invitation.expires < Timestamp::now() - KEPT_AFTER_EXPIRY)
    };
    loop {
        let sweep = async {
            for secret in api::call(secrets.list(&params)).await?.into_iter().filter(is_stale) {
                api::found(api::call(secrets.delete(&secret.name_any(), &DeleteParams::default())).await)?;
            }
            Ok(())
        };
        if let Err(error) = sweep.await {
            warn!(error = api::cause(&error), "cannot clear away expired join tokens");
        }
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}
