//! Who may join, and who may renew: the rules alone, with no I/O.

use flotilla_crds::{
    Identity, MemberClusterSpec,
    hub::{Admits, Invitation},
};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

/// What the hub knows when an agent presents a token.
pub struct Application<'a> {
    pub invitation: &'a Invitation,
    pub name: &'a ClusterName,
    pub applicant: &'a Identity,
    /// The UID of the MemberCluster of that name, if there is one.
    pub member_uid: Option<&'a str>,
    /// Who holds that name now.
    pub holder: Option<&'a Identity>,
    /// Another name under which the applicant has joined.
    pub other_name: Option<ClusterName>,
    pub now: Timestamp,
}

pub const UNKNOWN_TOKEN: &str = "the hub does not know this join token: it was withdrawn with its cluster, or expired \
                                 long ago; make a new one with `flotilla cluster invite NAME`";

/// The name at stake, given the one that the agent asked for, if any.
pub fn name_for(invitation: &Invitation, asked: &str) -> Result<ClusterName, String> {
    match &invitation.admits {
        Admits::One { cluster, .. } if asked.is_empty() || asked == cluster.as_str() => Ok(cluster.clone()),
        Admits::One { cluster, .. } => {
            Err(format!("the join token is for {cluster}; leave out --cluster-name"))
        }
        Admits::Open { .. } if asked.is_empty() => {
            Err("an open join token needs a name; set --cluster-name".into())
        }
        Admits::Open { .. } => asked.parse().map_err(|error: flotilla_proto::Malformed| error.0),
    }
}

pub fn admit(application: &Application) -> Result<(), String> {
    let Application { invitation, name, applicant, holder, other_name, now, .. } = application;
    let invite_again = format!("make a new one with `flotilla cluster invite {name}`");
    let mut replaceable = None;
    if let Admits::One { member_uid, replaces, .. } = &invitation.admits {
        if application.member_uid != Some(member_uid) {
            return Err(format!(
                "the join token was withdrawn when the cluster {name} was removed; {invite_again}"
            ));
        }
        replaceable = *replaces;
    }
    // The answer to an earlier attempt was lost.
    if *holder == Some(applicant) {
        return Ok(());
    }
    if !invitation.has_use_for(applicant.fingerprint()) {
        return Err(format!("the join token is spent; {invite_again}"));
    }
    if *now > invitation.expires {
        return Err(format!("the join token expired at {:.0}; {invite_again}", invitation.expires));
    }
    if holder.is_some_and(|holder| Some(holder.fingerprint()) != replaceable) {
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

pub fn may_renew(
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

    fn invitation(admits: Admits, used_by: &[&Identity]) -> Invitation {
        let used_by = used_by.iter().map(|identity| identity.fingerprint()).collect();
        Invitation {
            format: FormatVersion,
            hash: Digest::of("secret"),
            admits,
            expires: Timestamp::from_second(200).unwrap(),
            used_by,
        }
    }

    fn one(replaces: Option<&Identity>) -> Admits {
        Admits::One {
            cluster: ClusterName::new("fra-1"),
            member_uid: "uid".into(),
            replaces: replaces.map(Identity::fingerprint),
        }
    }

    fn open() -> Admits {
        Admits::Open { uses: 2, labels: [].into() }
    }

    #[test]
    fn each_refusal_names_its_cause_and_a_retry_is_harmless() {
        let (me, other, third) =
            (identity("mine", "here"), identity("theirs", "there"), identity("third", "yonder"));
        let [now, late] = [100, 300].map(|second| Timestamp::from_second(second).unwrap());
        let [fresh, mine, theirs] =
            [&[][..], &[&me], &[&other]].map(|used_by| invitation(one(None), used_by));
        let replacing = invitation(one(Some(&other)), &[]);
        let (half_used, used_up) = (invitation(open(), &[&other]), invitation(open(), &[&other, &third]));
        let name = ClusterName::new("fra-1");
        let base = || Application {
            invitation: &fresh,
            name: &name,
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
            (Application { invitation: &replacing, holder: Some(&other), ..base() }, None),
            (Application { invitation: &replacing, holder: Some(&third), ..base() }, Some("is taken")),
            (Application { invitation: &half_used, member_uid: None, ..base() }, None),
            (Application { invitation: &half_used, holder: Some(&other), ..base() }, Some("is taken")),
            (Application { invitation: &used_up, member_uid: None, ..base() }, Some("is spent")),
        ] {
            match (admit(&application), refusal) {
                (Ok(()), None) => {}
                (Err(message), Some(cause)) => assert!(message.contains(cause), "{message}"),
                (outcome, expected) => panic!("got {outcome:?}, expected {expected:?}"),
            }
        }
    }

    #[test]
    fn only_an_open_token_lets_a_cluster_choose_its_name() {
        let named = |admits, asked| name_for(&invitation(admits, &[]), asked).map(|name| name.to_string());
        assert_eq!(
            [named(one(None), ""), named(open(), "edge-7")],
            [Ok("fra-1".into()), Ok("edge-7".into())]
        );
        assert!(named(one(None), "ams-1").unwrap_err().contains("is for fra-1"));
        assert!(named(open(), "").unwrap_err().contains("set --cluster-name"));
        assert!(named(open(), "../x").unwrap_err().contains("lower-case letters"));
    }

    #[test]
    fn renewal_needs_the_key_the_cluster_and_approval() {
        let (name, holder) = (ClusterName::new("fra-1"), identity("mine", "here"));
        let renew = |approved, applicant: &Identity| {
            may_renew(
                &name,
                Some(&MemberClusterSpec { approved, identity: Some(holder.clone()), ..Default::default() }),
                applicant,
            )
        };
        assert_eq!(renew(true, &holder), Ok(()));
        assert!(renew(false, &holder).unwrap_err().contains("waits for approval"));
        assert!(renew(true, &identity("mine", "there")).unwrap_err().contains("was copied"));
        assert_eq!(renew(true, &identity("theirs", "here")), Err(not_a_member(&name)));
        assert_eq!(may_renew(&name, None, &holder), Err(not_a_member(&name)));
    }
}
