//! The rules for who may join the fleet and who may renew a certificate. There is no I/O here.
//!
//! Each refusal is a message for the agent's log, and says what to do about it.

use flotilla_crds::{
    Identity, MemberClusterSpec,
    hub::{Invitation, InvitationScope},
};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

/// What the hub knows when an agent presents a token.
pub struct JoinRequest<'a> {
    pub invitation: &'a Invitation,
    pub name: &'a ClusterName,
    /// The identity of the agent that wants to join.
    pub applicant: &'a Identity,
    /// The UID of the MemberCluster of that name, if there is one.
    pub member_uid: Option<&'a str>,
    /// The identity that has that name now.
    pub holder: Option<&'a Identity>,
    /// Another name under which the applicant has joined.
    pub other_name: Option<ClusterName>,
    pub now: Timestamp,
}

pub const UNKNOWN_TOKEN: &str = "the hub does not know this join token: it was withdrawn with its cluster, or expired \
                                 long ago; make a new one with `flotilla cluster invite NAME`";

/// Returns the name under which the agent would join. `requested_name` is empty if it did not ask for one.
pub fn cluster_name_for(invitation: &Invitation, requested_name: &str) -> Result<ClusterName, String> {
    match &invitation.admits {
        InvitationScope::One { cluster, .. }
            if requested_name.is_empty() || requested_name == cluster.as_str() =>
        {
            Ok(cluster.clone())
        }
        InvitationScope::One { cluster, .. } => {
            Err(format!("the join token is for {cluster}; leave out --cluster-name"))
        }
        InvitationScope::Open { .. } if requested_name.is_empty() => {
            Err("an open join token needs a name; set --cluster-name".into())
        }
        InvitationScope::Open { .. } => {
            requested_name.parse().map_err(|error: flotilla_proto::Malformed| error.0)
        }
    }
}

/// Checks that the token lets the applicant join under this name.
pub fn check_join(request: &JoinRequest) -> Result<(), String> {
    let JoinRequest { invitation, name, applicant, holder, other_name, now, .. } = request;
    let invite_again = format!("make a new one with `flotilla cluster invite {name}`");
    let mut replaceable_holder = None;
    if let InvitationScope::One { member_uid, replaces, .. } = &invitation.admits {
        if request.member_uid != Some(member_uid) {
            return Err(format!(
                "the join token was withdrawn when the cluster {name} was removed; {invite_again}"
            ));
        }
        replaceable_holder = *replaces;
    }
    // The applicant has joined already, and is retrying because the answer was lost.
    if *holder == Some(applicant) {
        return Ok(());
    }
    if !invitation.is_usable_by(applicant.fingerprint()) {
        return Err(format!("the join token is spent; {invite_again}"));
    }
    if *now > invitation.expires {
        return Err(format!("the join token expired at {:.0}; {invite_again}", invitation.expires));
    }
    if holder.is_some_and(|holder| Some(holder.fingerprint()) != replaceable_holder) {
        return Err(format!(
            "the name {name} is taken; choose another, or for a rebuilt cluster run `flotilla cluster invite {name} --replace`"
        ));
    }
    match other_name {
        Some(other) => Err(format!(
            "this cluster or its key has already joined as {other}; a cluster has one name in a fleet"
        )),
        None => Ok(()),
    }
}

/// Checks that the applicant is the approved holder of `name`, and so may have a certificate.
pub fn check_renewal(
    name: &ClusterName,
    member: Option<&MemberClusterSpec>,
    applicant: &Identity,
) -> Result<(), String> {
    match member.and_then(|member| Some((member.identity.as_ref()?, member.approved))) {
        Some((holder, true)) if holder == applicant => Ok(()),
        Some((holder, false)) if holder == applicant => {
            Err(format!("the cluster waits for approval; run `flotilla cluster approve {name}` on the hub"))
        }
        Some((holder, _)) if holder.key == applicant.key => Err(format!(
            "this agent's Secret was copied from another cluster, which holds the name {name}; for a rebuilt cluster \
             run `flotilla cluster invite {name} --replace`, and otherwise delete the Secret"
        )),
        _ => Err(not_a_member(name)),
    }
}

/// Returns the refusal for an agent whose cluster was removed or replaced.
pub fn not_a_member(name: &ClusterName) -> String {
    format!(
        "the hub does not know this agent as {name}: the cluster was removed or replaced; to rejoin, give it a new token"
    )
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Digest, FormatVersion};

    use super::*;

    fn identity(key: &str, cluster_uid: &str) -> Identity {
        Identity { key: Digest::of(key), cluster_uid: cluster_uid.into() }
    }

    fn invitation(scope: InvitationScope, used_by: &[&Identity]) -> Invitation {
        let used_by = used_by.iter().map(|identity| identity.fingerprint()).collect();
        Invitation {
            format: FormatVersion,
            hash: Digest::of("secret"),
            admits: scope,
            expires: Timestamp::from_second(200).unwrap(),
            used_by,
        }
    }

    fn for_one_cluster(replaces: Option<&Identity>) -> InvitationScope {
        InvitationScope::One {
            cluster: ClusterName::new("fra-1"),
            member_uid: "uid".into(),
            replaces: replaces.map(Identity::fingerprint),
        }
    }

    fn open_to_any() -> InvitationScope {
        InvitationScope::Open { uses: 2, labels: [].into() }
    }

    #[test]
    fn each_refusal_names_its_cause_and_a_retry_is_harmless() {
        let (applicant, other, third) =
            (identity("mine", "here"), identity("theirs", "there"), identity("third", "yonder"));
        let [now, after_expiry] = [100, 300].map(|second| Timestamp::from_second(second).unwrap());
        let [unused, used_by_applicant, used_by_other] =
            [&[][..], &[&applicant], &[&other]].map(|used_by| invitation(for_one_cluster(None), used_by));
        let replacing = invitation(for_one_cluster(Some(&other)), &[]);
        let (half_used, used_up) =
            (invitation(open_to_any(), &[&other]), invitation(open_to_any(), &[&other, &third]));
        let name = ClusterName::new("fra-1");
        let valid_request = || JoinRequest {
            invitation: &unused,
            name: &name,
            applicant: &applicant,
            member_uid: Some("uid"),
            holder: None,
            other_name: None,
            now,
        };

        for (request, refusal) in [
            (valid_request(), None),
            (JoinRequest { invitation: &used_by_applicant, ..valid_request() }, None),
            (
                JoinRequest {
                    invitation: &used_by_applicant,
                    holder: Some(&applicant),
                    now: after_expiry,
                    ..valid_request()
                },
                None,
            ),
            (JoinRequest { invitation: &used_by_other, ..valid_request() }, Some("is spent")),
            (JoinRequest { now: after_expiry, ..valid_request() }, Some("expired at 1970-01-01T00:03:20Z")),
            (JoinRequest { member_uid: None, ..valid_request() }, Some("was withdrawn")),
            (
                JoinRequest {
                    invitation: &used_by_applicant,
                    member_uid: Some("made again"),
                    ..valid_request()
                },
                Some("was withdrawn"),
            ),
            (JoinRequest { holder: Some(&other), ..valid_request() }, Some("is taken")),
            (
                JoinRequest { other_name: Some(ClusterName::new("ams-1")), ..valid_request() },
                Some("already joined as ams-1"),
            ),
            (JoinRequest { invitation: &replacing, holder: Some(&other), ..valid_request() }, None),
            (
                JoinRequest { invitation: &replacing, holder: Some(&third), ..valid_request() },
                Some("is taken"),
            ),
            (JoinRequest { invitation: &half_used, member_uid: None, ..valid_request() }, None),
            (
                JoinRequest { invitation: &half_used, holder: Some(&other), ..valid_request() },
                Some("is taken"),
            ),
            (JoinRequest { invitation: &used_up, member_uid: None, ..valid_request() }, Some("is spent")),
        ] {
            match (check_join(&request), refusal) {
                (Ok(()), None) => {}
                (Err(message), Some(cause)) => assert!(message.contains(cause), "{message}"),
                (outcome, expected) => panic!("got {outcome:?}, expected {expected:?}"),
            }
        }
    }

    #[test]
    fn only_an_open_token_lets_a_cluster_choose_its_name() {
        let named = |scope, requested_name| {
            cluster_name_for(&invitation(scope, &[]), requested_name).map(|name| name.to_string())
        };
        assert_eq!(
            [named(for_one_cluster(None), ""), named(open_to_any(), "edge-7")],
            [Ok("fra-1".into()), Ok("edge-7".into())]
        );
        assert!(named(for_one_cluster(None), "ams-1").unwrap_err().contains("is for fra-1"));
        assert!(named(open_to_any(), "").unwrap_err().contains("set --cluster-name"));
        assert!(named(open_to_any(), "../x").unwrap_err().contains("lower-case letters"));
    }

    #[test]
    fn renewal_needs_the_key_the_cluster_and_approval() {
        let (name, holder) = (ClusterName::new("fra-1"), identity("mine", "here"));
        let renew = |approved, applicant: &Identity| {
            check_renewal(
                &name,
                Some(&MemberClusterSpec { approved, identity: Some(holder.clone()), ..Default::default() }),
                applicant,
            )
        };
        assert_eq!(renew(true, &holder), Ok(()));
        assert!(renew(false, &holder).unwrap_err().contains("waits for approval"));
        assert!(renew(true, &identity("mine", "there")).unwrap_err().contains("was copied"));
        assert_eq!(renew(true, &identity("theirs", "here")), Err(not_a_member(&name)));
        assert_eq!(check_renewal(&name, None, &holder), Err(not_a_member(&name)));
    }
}
