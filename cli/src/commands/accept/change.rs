//! Works out from an app's status what accepting would do to each of its copies, and formats that. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{ClusterRow, Decision, WebAppStatus, condition::Reason};
use flotilla_proto::{AppId, ClusterName, Contents, Intent};
use serde::Serialize;

use crate::{
    app::cron_jobs_on,
    view::text::{self, or_dash},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum CopyAction {
    /// Overwrite a running copy that this hub does not know.
    Replace,
    /// Recreate a copy that another hub removed or released.
    BringBack,
    Remove,
    /// Send an ordinary change, which the hub holds back only because of the unknown copies on other clusters.
    Update,
}

/// What accepting would do on one cluster.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyChange {
    /// `NAMESPACE/NAME`.
    app: String,
    cluster: ClusterName,
    action: CopyAction,
    /// The revision that this hub would send.
    revision: Option<i64>,
    /// The image that this hub would send.
    image: Option<String>,
    /// The image of the unknown copy, if its agent has reported one.
    running_image: Option<String>,
    /// The delivered Secrets whose value on the member differs from this hub's.
    secrets_going_back: Vec<String>,
    /// The delivered Secrets whose value on the member cannot be compared with this hub's.
    secrets_unknown: Vec<String>,
    /// The jobs with `per: Fleet` or `perLabel` that this hub has chosen the cluster for.
    cron_jobs: BTreeSet<String>,
}

/// Returns a change for each cluster that accepting would affect. `image_for` returns the image that the hub would
/// send to a row's cluster.
pub fn pending_changes(
    app: &AppId,
    status: &WebAppStatus,
    image_for: impl Fn(&ClusterRow) -> Option<String>,
) -> Vec<CopyChange> {
    let Some(decision) = &status.decision else { return Vec::new() };
    let reported_contents: BTreeMap<_, _> = decision
        .unknown_contents
        .iter()
        .flat_map(|group| group.clusters.iter().map(|cluster| (cluster, &group.contents)))
        .collect();

    let mut changes = Vec::new();
    for row in status.all_rows() {
        let Some(action) = action_for(decision, &row) else { continue };
        let contents = reported_contents.get(&row.name).copied();
        let (mut secrets_going_back, mut secrets_unknown) = (Vec::new(), Vec::new());
        if action == CopyAction::Replace {
            for (secret, hub_hash) in &decision.secret_hashes(row.revision) {
                match compare_secret(app, secret, hub_hash, contents) {
                    SecretComparison::Unchanged => {}
                    SecretComparison::Differs => secrets_going_back.push(secret.clone()),
                    SecretComparison::Unknown => secrets_unknown.push(secret.clone()),
                }
            }
        }
        changes.push(CopyChange {
            app: app.to_string(),
            action,
            revision: row.revision,
            image: image_for(&row),
            running_image: contents.map(|contents| contents.image.clone()),
            secrets_going_back,
            secrets_unknown,
            cron_jobs: cron_jobs_on(decision, &row.name),
            cluster: row.name,
        });
    }
    changes
}

fn action_for(decision: &Decision, row: &ClusterRow) -> Option<CopyAction> {
    let unknown_intent = decision.unknown.get(&row.name).map(|slot| slot.intent);
    let is_assigned = row.revision.is_some();
    match unknown_intent {
        Some(_) if !is_assigned => Some(CopyAction::Remove),
        Some(Intent::Run(_)) => Some(CopyAction::Replace),
        Some(Intent::Remove | Intent::Release) => Some(CopyAction::BringBack),
        None if !is_assigned && row.reason == Reason::Removing.as_ref() => Some(CopyAction::Remove),
        None if row.reason == Reason::HubBehindFleet.as_ref() => Some(CopyAction::Update),
        None => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SecretComparison {
    /// The member has the same value, or has no copy of the Secret.
    Unchanged,
    Differs,
    Unknown,
}

/// Compares the keyed hash of a Secret on the hub with the hashes that an agent reported for its copies of it.
fn compare_secret(
    app: &AppId,
    secret: &str,
    hub_hash: &str,
    contents: Option<&Contents>,
) -> SecretComparison {
    let Some(contents) = contents else { return SecretComparison::Unknown };
    let member_hashes: Vec<_> = contents
        .secrets
        .iter()
        .filter(|(copy_name, _)| flotilla_planner::is_copy_of_secret(copy_name, app, secret))
        .map(|(_, hash)| hash)
        .collect();
    // A hash is empty if the hub that delivered that copy sent none.
    if member_hashes.iter().any(|hash| !hash.is_empty() && *hash != hub_hash) {
        SecretComparison::Differs
    } else if member_hashes.iter().any(|hash| hash.is_empty()) {
        SecretComparison::Unknown
    } else {
        SecretComparison::Unchanged
    }
}

impl CopyChange {
    fn description(&self) -> String {
        let revision = format!("revision {} ({})", or_dash(self.revision), or_dash(self.image.as_ref()));
        let mut description = match self.action {
            CopyAction::Replace => format!("replace a copy that this hub does not know with {revision}"),
            CopyAction::BringBack => format!("bring back a copy that was removed or released, as {revision}"),
            CopyAction::Remove => "remove the copy".into(),
            CopyAction::Update => "send a change that waits".into(),
        };
        for secret in &self.secrets_going_back {
            description += &format!("; the Secret {secret} goes back to this hub's value");
        }
        for secret in &self.secrets_unknown {
            description += &format!("; the Secret {secret} may go back to this hub's value");
        }
        for job in &self.cron_jobs {
            description += &format!("; the cron job {job} is to run there");
        }
        description
    }

    fn replaces_unknown_image(&self) -> bool {
        self.action == CopyAction::Replace && self.running_image.is_none()
    }

    fn may_revert_secrets(&self) -> bool {
        !self.secrets_going_back.is_empty() || !self.secrets_unknown.is_empty()
    }

    fn table_row(&self) -> Vec<String> {
        let running_image = if self.replaces_unknown_image() {
            "unknown".into()
        } else {
            or_dash(self.running_image.as_ref())
        };
        vec![self.app.clone(), self.cluster.to_string(), running_image, self.description()]
    }
}

/// Formats a table of the changes, followed by advice on what to check before accepting them.
pub fn format_changes(changes: &[CopyChange]) -> String {
    let Some(example) = changes.first() else { return "Nothing waits to be accepted.\n".into() };
    let (namespace, name) = example.app.split_once('/').unwrap_or_default();
    let cluster = &example.cluster;
    let diff_command = format!(
        "  flotilla render {name} -n {namespace} --cluster {cluster} | kubectl --context {cluster} diff -f -"
    );

    let mut advice = Vec::new();
    if changes.iter().any(CopyChange::replaces_unknown_image) {
        advice.push("Where the image is unknown, the agent or the hub is too old to report what runs.");
    }
    if changes.iter().any(CopyChange::may_revert_secrets) {
        advice.push(
            "To keep a Secret's current value, put that value in the Secret on the hub before you accept.",
        );
    }
    advice.push("The members' copies may be newer than this hub's specs. To compare one:");
    advice.push(&diff_command);

    let header = ["APP", "CLUSTER", "RUNS NOW", "ACCEPTING WOULD"];
    format!("{}\n{}", text::table(&header, changes.iter().map(CopyChange::table_row)), text::lines(advice))
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{RunId, Stamp, StampHistory};
    use serde_json::json;

    use super::*;

    #[test]
    fn contents_that_an_earlier_release_did_not_report_are_shown_as_unknown() {
        let stamp = Stamp::first(RunId(1));
        let slot = json!({"stamp": stamp, "born": 0, "intent": {"run": "0".repeat(64)}});
        let decision = json!({
            "format": 1, "born": 0, "stamp": stamp, "fence": stamp, "history": StampHistory::default(),
            "revisions": [], "lastRevision": 1, "secrets": {"db": "aaaaaaaa"}, "unknown": {"a": slot},
        });
        let assignments = json!([{"revision": 1, "replicas": 1, "clusters": ["a"]}]);
        let status =
            serde_json::from_value(json!({"decision": decision, "assignments": assignments})).unwrap();

        let changes = pending_changes(&AppId::new("team", "shop"), &status, |_| Some("shop:1".into()));
        let text = format_changes(&changes);
        for expected in ["a         unknown", "the Secret db may go back", "too old to report what runs"] {
            assert!(text.contains(expected), "{text}");
        }
    }

    #[test]
    fn a_secret_differs_only_if_one_of_its_copies_has_another_hash() {
        let app = AppId::new("team", "shop");
        for (copies, expected) in [
            (
                &[("shop-db-aaaaaaaa", "aaaaaaaa"), ("shop-db-old", "bbbbbbbb")][..],
                SecretComparison::Unchanged,
            ),
            (&[], SecretComparison::Unchanged),
            (&[("shop-db-bbbbbbbb", "bbbbbbbb")], SecretComparison::Differs),
            (&[("shop-db", "bbbbbbbb")], SecretComparison::Differs),
            (&[("shop-db", "")], SecretComparison::Unknown),
        ] {
            let secrets = copies.iter().map(|&(name, hash)| (name.into(), hash.into())).collect();
            let contents = Contents { image: "shop:2".into(), secrets };
            assert_eq!(compare_secret(&app, "db", "aaaaaaaa", Some(&contents)), expected, "{copies:?}");
        }
    }
}
