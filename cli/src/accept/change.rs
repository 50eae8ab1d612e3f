//! What accepting would do to each copy of an app, and how that is put into words. No I/O.

use std::collections::BTreeMap;

use flotilla_crds::{ClusterRow, Decision, WebAppStatus, condition::Reason};
use flotilla_proto::{AppId, ClusterName, Contents, Intent};
use serde::Serialize;

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Action {
    Replace,
    BringBack,
    Remove,
    /// A change that only waits for the others.
    Update,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    app: String,
    cluster: ClusterName,
    action: Action,
    revision: Option<i64>,
    image: Option<String>,
    /// The image of the copy that this hub does not know, if its agent has said.
    running_image: Option<String>,
    /// The delivered Secrets whose value on the member differs from this hub's.
    secrets_going_back: Vec<String>,
    /// The delivered Secrets whose value on the member cannot be compared with this hub's.
    secrets_unknown: Vec<String>,
}

/// `image_for` gives the image that the hub would send to the cluster of a row.
pub fn changes(
    app: &AppId,
    status: &WebAppStatus,
    image_for: impl Fn(&ClusterRow) -> Option<String>,
) -> Vec<Change> {
    let Some(Decision { unknown, unknown_contents, secrets, .. }) = &status.decision else {
        return Vec::new();
    };
    let reported: BTreeMap<_, _> = unknown_contents
        .iter()
        .flat_map(|group| group.clusters.iter().map(|cluster| (cluster, &group.contents)))
        .collect();
    let change = |row: ClusterRow| {
        let action = match (unknown.get(&row.name).map(|slot| slot.intent), row.revision) {
            (Some(_), None) => Action::Remove,
            (Some(Intent::Run(_)), _) => Action::Replace,
            (Some(Intent::Remove | Intent::Release), _) => Action::BringBack,
            (None, None) if row.reason == Reason::Removing.as_ref() => Action::Remove,
            (None, _) if row.reason == Reason::HubBehindFleet.as_ref() => Action::Update,
            (None, _) => return None,
        };
        let contents = reported.get(&row.name).copied();
        let secrets_where = |wanted: Comparison| {
            let replaced = secrets.iter().filter(|_| action == Action::Replace);
            let matching = replaced.filter(|(name, hash)| compare(app, name, hash, contents) == wanted);
            matching.map(|(name, _)| name.clone()).collect()
        };
        Some(Change {
            app: app.to_string(),
            action,
            revision: row.revision,
            image: image_for(&row),
            running_image: contents.map(|contents| contents.image.clone()),
            secrets_going_back: secrets_where(Comparison::Differs),
            secrets_unknown: secrets_where(Comparison::Unknown),
            cluster: row.name,
        })
    };
    status.all_rows().into_iter().filter_map(change).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    /// The member has the same value, or none to lose.
    Unchanged,
    Differs,
    Unknown,
}

/// Compares the keyed hash of a Secret on the hub with those of its copies on a member.
fn compare(app: &AppId, secret: &str, hash: &str, member: Option<&Contents>) -> Comparison {
    let Some(member) = member else { return Comparison::Unknown };
    let hashes: Vec<_> = member
        .secrets
        .iter()
        .filter(|(copy, _)| flotilla_planner::is_copy_of_secret(copy, app, secret))
        .map(|(_, hash)| hash)
        .collect();
    if hashes.iter().any(|own| !own.is_empty() && *own != hash) {
        Comparison::Differs
    } else if hashes.iter().any(|own| own.is_empty()) {
        Comparison::Unknown
    } else {
        Comparison::Unchanged
    }
}

impl Change {
    fn words(&self) -> String {
        let with =
            format!("revision {} ({})", output::or_dash(self.revision), output::or_dash(self.image.as_ref()));
        let mut words = match self.action {
            Action::Replace => format!("replace a copy that this hub does not know with {with}"),
            Action::BringBack => format!("bring back a copy that was removed or released, as {with}"),
            Action::Remove => "remove the copy".into(),
            Action::Update => "send a change that waits".into(),
        };
        for secret in &self.secrets_going_back {
            words += &format!("; the Secret {secret} goes back to this hub's value");
        }
        for secret in &self.secrets_unknown {
            words += &format!("; the Secret {secret} may go back to this hub's value");
        }
        words
    }

    fn is_unreported(&self) -> bool {
        self.action == Action::Replace && self.running_image.is_none()
    }
}

pub fn describe(changes: &[Change]) -> String {
    let Some(first) = changes.first() else { return "Nothing waits to be accepted.\n".into() };
    let row = |change: &Change| {
        let running = match change.is_unreported() {
            true => "unknown".into(),
            false => output::or_dash(change.running_image.as_ref()),
        };
        vec![change.app.clone(), change.cluster.to_string(), running, change.words()]
    };
    let mut advice = vec![String::new()];
    if changes.iter().any(Change::is_unreported) {
        advice
            .push("Where the image is unknown, the agent or the hub is too old to report what runs.".into());
    }
    if changes
        .iter()
        .any(|change| !change.secrets_going_back.is_empty() || !change.secrets_unknown.is_empty())
    {
        advice.push(
            "To keep a Secret's current value, put that value in the Secret on the hub before you accept."
                .into(),
        );
    }
    let (namespace, name) = first.app.split_once('/').unwrap_or_default();
    advice.extend([
        "The members' copies may be newer than this hub's specs. To compare one:".into(),
        format!(
            "  flotilla render {name} -n {namespace} --cluster {0} | kubectl --context {0} diff -f -",
            first.cluster
        ),
    ]);
    output::table(&["APP", "CLUSTER", "RUNS NOW", "ACCEPTING WOULD"], changes.iter().map(row))
        + &output::lines(&advice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_an_earlier_release_did_not_report_is_called_unknown() {
        let stamp = flotilla_proto::Stamp::first(flotilla_proto::RunId(1));
        let slot = json!({"stamp": stamp, "born": 0, "intent": {"run": "0".repeat(64)}});
        let decision = json!({
            "format": 1, "born": 0, "stamp": stamp, "fence": stamp, "history": flotilla_proto::History::default(),
            "revisions": [], "lastRevision": 1, "secrets": {"db": "aaaaaaaa"}, "unknown": {"a": slot},
        });
        let assignments = json!([{"revision": 1, "replicas": 1, "clusters": ["a"]}]);
        let status =
            serde_json::from_value(json!({"decision": decision, "assignments": assignments})).unwrap();
        let text = describe(&changes(&AppId::new("team", "shop"), &status, |_| Some("shop:1".into())));
        for words in ["a         unknown", "the Secret db may go back", "too old to report what runs"] {
            assert!(text.contains(words), "{text}");
        }
    }

    #[test]
    fn a_secret_differs_only_if_a_copy_of_that_very_secret_has_another_hash() {
        for (copies, expected) in [
            (&[("shop-db-aaaaaaaa", "aaaaaaaa"), ("shop-db-old", "bbbbbbbb")][..], Comparison::Unchanged),
            (&[], Comparison::Unchanged),
            (&[("shop-db-bbbbbbbb", "bbbbbbbb")], Comparison::Differs),
            (&[("shop-db", "bbbbbbbb")], Comparison::Differs),
            (&[("shop-db", "")], Comparison::Unknown),
        ] {
            let secrets = copies.iter().map(|&(name, hash)| (name.into(), hash.into())).collect();
            let member = Contents { image: "shop:2".into(), secrets };
            assert_eq!(
                compare(&AppId::new("team", "shop"), "db", "aaaaaaaa", Some(&member)),
                expected,
                "{copies:?}"
            );
        }
    }
}
