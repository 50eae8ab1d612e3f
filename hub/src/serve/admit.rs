//! Who may join, and who may renew: the rules alone, with no I/O.

use flotilla_crds::{Identity, hub::Invitation};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

/// What the hub knows when an agent presents a token.
pub struct Application<'a> {
    pub invitation: &'a Invitation,
    pub applicant: &'a Identity,
    /// The UID of the MemberCluster that the invitation names, if there is one.
    pub member_uid: Option<&'a str>,
    /// Who holds that name now.
    pub holder: Option<&'a Identity>,
    /// Another name under which the applicant has joined.
    pub other_name: Option<ClusterName>,
    pub now: Timestamp,
}

pub const UNKNOWN_TOKEN: &str = "the hub does not know this join token: it was withdrawn with its cluster, or expired \
                                 long ago; make a new one with `flotilla cluster invite NAME`";

pub fn admit(application: &Application) -> Result<(), String> {
    let Application { invitation, applicant, member_uid, holder, other_name, now } = application;
    let name = &invitation.cluster;
    let invite_again = format!("make a new one with `flotilla cluster invite {name}`");
    if *member_uid != Some(&invitation.member_uid) {
        return Err(format!(
            "the join token was withdrawn when the cluster {name} was removed; {invite_again}"
        ));
    }
    // The answer to an earlier attempt was lost.
    if *holder == Some(applicant) {
        return Ok(());
    }
    if invitation.used_by.is_some_and(|key| key != applicant.key) {
        return Err(format!("the join token for {name} is spent: each works once; {invite_again}"));
    }
    if *now > invitation.expires {
        return Err(format!("the join token expired at {:.0}; {invite_again}", invitation.expires));
    }
    if holder.is_some() {
        return Err(format!(
            "the name {name} is taken by an agent that has joined; invite this cluster under another"
        ));
    }
    match other_name {
        Some(other) => {
            Err(format!("this cluster has already joined as {other}; a cluster has one name in a fleet"))
        }
        None => Ok(()),
    }
}

pub fn may_renew(name: &ClusterName, holder: Option<&Identity>, applicant: &Identity) -> Result<(), String> {
    match holder {
        Some(holder) if holder == applicant => Ok(()),
        Some(holder) if holder.key == applicant.key => Err(format!(
            "this agent's Secret was copied from the cluster {name}; delete it, and invite this cluster"
        )),
        _ => Err(not_a_member(name)),
    }
}

pub fn not_a_member(name: &ClusterName) -> String {
    format!(
        "the hub does not know this agent as {name}: the cluster was removed or replaced; to rejoin, give it a new token"
    )
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Digest, Format};

    use super::*;

    fn identity(key: &str, cluster_uid: &str) -> Identity {
        Identity { key: Digest::of(key), cluster_uid: cluster_uid.into() }
    }

    #[test]
    fn each_refusal_names_its_cause_and_a_retry_is_harmless() {
        let (me, other) = (identity("mine", "here"), identity("theirs", "there"));
        let [now, late] = [100, 300].map(|second| Timestamp::from_second(second).unwrap());
        let fresh = Invitation {
            format: Format,
            hash: Digest::of("secret"),
            cluster: ClusterName::new("fra-1"),
            member_uid: "uid".into(),
            expires: Timestamp::from_second(200).unwrap(),
            used_by: None,
        };
        let [mine, theirs] = [&me, &other].map(|by| Invitation { used_by: Some(by.key), ..fresh.clone() });
        let base = || Application {
            invitation: &fresh,
            applicant: &me,
            member_uid: Some("uid"),
            holder: None,
            other_name: None,
            now,
        };

        for (application, refusal) in [
            (base(), None),
            (Application { invitation: &mine, ..base() }, None),
            (Application { invitation: &mine, holder: Some(&me), now: late, ..base() }, None),
            (Application { invitation: &theirs, ..base() }, Some("is spent")),
            (Application { now: late, ..base() }, Some("expired at 1970-01-01T00:03:20Z")),
            (Application { member_uid: None, ..base() }, Some("was withdrawn")),
            (
                Application { invitation: &mine, member_uid: Some("made again"), ..base() },
                Some("was withdrawn"),
            ),
            (Application { holder: Some(&other), ..base() }, Some("is taken")),
            (
                Application { other_name: Some(ClusterName::new("ams-1")), ..base() },
                Some("already joined as ams-1"),
            ),
        ] {
            match (admit(&application), refusal) {
                (Ok(()), None) => {}
                (Err(message), Some(cause)) => assert!(message.contains(cause), "{message}"),
                (outcome, expected) => panic!("got {outcome:?}, expected {expected:?}"),
            }
        }
    }

    #[test]
    fn renewal_needs_both_the_key_and_the_cluster() {
        let (name, holder) = (ClusterName::new("fra-1"), identity("mine", "here"));
        assert_eq!(may_renew(&name, Some(&holder), &holder), Ok(()));
        assert!(
            may_renew(&name, Some(&holder), &identity("mine", "there")).unwrap_err().contains("was copied")
        );
        assert_eq!(may_renew(&name, Some(&holder), &identity("theirs", "here")), Err(not_a_member(&name)));
        assert_eq!(may_renew(&name, None, &holder), Err(not_a_member(&name)));
    }
}
