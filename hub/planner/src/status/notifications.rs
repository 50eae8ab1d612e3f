//! Turns a committed change of an app's status into the messages that its policies send out.

use std::collections::BTreeMap;

use flotilla_crds::{
    NotifyEvent::{self, ApprovalNeeded, Completed, RolledBack, Stalled},
    NotifyFormat, Request, WaitingFor, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_proto::{AppId, ClusterName, truncate_message};

use super::rollout_events::new_rollback;
use crate::{
    format::{command, short_list},
    model::NamespacePolicies,
    revision::StoredRevision,
};

/// One thing that happened to an app. Each text is one line of at most 512 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub app: AppId,
    pub event: NotifyEvent,
    /// Whether the app now needs a user, so that those who ask only for stalls are told too.
    is_stall: bool,
    pub reason: Reason,
    pub revision: Option<i64>,
    /// What happened. It holds names, and no free text of a user's.
    pub title: String,
    /// Why it happened. It may quote a user or a member cluster.
    pub message: String,
    /// The clusters that it concerns, as a short list.
    pub clusters: Option<String>,
    /// What to run next.
    pub command: String,
}

impl Notification {
    /// Returns the format for each Secret that is to get this. Of several policies that name one, the first by name wins.
    pub fn targets(&self, policies: &NamespacePolicies) -> BTreeMap<String, NotifyFormat> {
        let is_wanted = |&event: &NotifyEvent| event == self.event || (event == Stalled && self.is_stall);
        let mut targets = BTreeMap::new();
        for target in policies.specs().flat_map(|(_, spec)| &spec.notify) {
            if target.events.as_ref().is_none_or(|events| events.iter().any(is_wanted)) {
                targets.entry(target.secret_name.clone()).or_insert(target.format);
            }
        }
        targets
    }
}

/// Two consecutive statuses of one WebApp.
pub struct StatusChange<'a> {
    pub app: &'a AppId,
    pub previous: &'a WebAppStatus,
    pub next: &'a WebAppStatus,
    /// The revisions that belong to it.
    pub revisions: Vec<&'a StoredRevision>,
}

/// These stalls are announced as a rollback or as a request for approval.
const STALLS_WITH_OWN_MESSAGE: [Reason; 3] =
    [Reason::RolledBack, Reason::RemovalsHeld, Reason::HubBehindFleet];

impl StatusChange<'_> {
    pub fn notifications(&self) -> Vec<Notification> {
        [
            Self::completed,
            Self::rolled_back,
            Self::promotion,
            Self::removals,
            Self::unknown_copies,
            Self::stalled,
        ]
        .into_iter()
        .filter_map(|notification| notification(self))
        .collect()
    }

    fn completed(&self) -> Option<Notification> {
        // A first status that has a stable revision already was restored from a backup.
        self.previous.revision?;
        let revision =
            self.next.stable_revision.filter(|&number| Some(number) != self.previous.stable_revision)?;
        let summary = self.next.rollout.as_ref().map_or("it is stable", |rollout| &rollout.message);
        let assignments = self.next.assignments.iter().filter(|assignment| assignment.revision == revision);
        Some(Notification {
            revision: Some(revision),
            clusters: list(assignments.flat_map(|assignment| &assignment.clusters)),
            ..self.base(
                Completed,
                Reason::Ready,
                "is rolled out",
                &self.with_image(revision, summary),
                "status",
            )
        })
    }

    fn rolled_back(&self) -> Option<Notification> {
        let rollout = new_rollback(self.previous, self.next)?;
        let message = self.with_image(rollout.revision, &rollout.message);
        Some(self.base(RolledBack, Reason::RolledBack, "was rolled back", &message, "rollout history"))
    }

    fn promotion(&self) -> Option<Notification> {
        let rollout = self.next.rollout.as_ref().filter(|_| self.newly_awaits(Request::Promote))?;
        let message = self.with_image(rollout.revision, &rollout.message);
        let base = self.base(
            ApprovalNeeded,
            Reason::AwaitingPromotion,
            "waits to be promoted",
            &message,
            "rollout promote",
        );
        Some(Notification { command: format!("{} --revision {}", base.command, rollout.revision), ..base })
    }

    fn removals(&self) -> Option<Notification> {
        let held = self.next.leaving.iter().filter(|group| group.waiting_for == WaitingFor::Approval);
        let (reason, what) = (Reason::RemovalsHeld, "waits for its removals to be approved");
        self.newly_awaits(Request::ApproveRemovals).then(|| {
            let why = self.message_for(reason, "a change would take it off too many clusters at once");
            Notification {
                clusters: list(held.flat_map(|group| &group.clusters)),
                ..self.base(ApprovalNeeded, reason, what, why, "approve-removals")
            }
        })
    }

    fn unknown_copies(&self) -> Option<Notification> {
        let (reason, what) = (Reason::HubBehindFleet, "waits for the hub's version to be accepted");
        self.newly_awaits(Request::Accept).then(|| {
            let why = self.message_for(reason, "some clusters hold copies that this hub did not send");
            Notification {
                clusters: list(self.next.decision.iter().flat_map(|decision| decision.unknown.keys())),
                ..self.base(ApprovalNeeded, reason, what, why, "accept")
            }
        })
    }

    fn stalled(&self) -> Option<Notification> {
        let [previous, next] =
            [self.previous, self.next].map(|status| condition::find(&status.conditions, Type::Stalled));
        let stall = next.filter(|next| previous.is_none_or(|previous| previous.reason != next.reason))?;
        let reason = stall.reason.parse().ok().filter(|reason| !STALLS_WITH_OWN_MESSAGE.contains(reason))?;
        Some(self.base(Stalled, reason, &format!("is stalled ({reason})"), &stall.message, "status"))
    }

    /// Builds a notification about the spec's revision, and about the clusters on which the app is not Ready.
    fn base(
        &self,
        event: NotifyEvent,
        reason: Reason,
        what: &str,
        why: &str,
        subcommand: &str,
    ) -> Notification {
        Notification {
            app: self.app.clone(),
            event,
            is_stall: event == Stalled || STALLS_WITH_OWN_MESSAGE.contains(&reason),
            reason,
            revision: self.next.revision,
            title: format!("{} {what}", self.app),
            message: truncate_message(&why.replace(char::is_control, " ")),
            clusters: list(self.next.problems.iter().flat_map(|problem| &problem.clusters)),
            command: command(subcommand, self.app).trim_matches('`').into(),
        }
    }

    fn newly_awaits(&self, request: Request) -> bool {
        let [previous, next] =
            [self.previous, self.next].map(|status| status.awaiting.clone().id_mut(request).take());
        next.is_some() && next != previous
    }

    /// Returns the message of a condition with this reason. Another stall may have taken its place.
    fn message_for<'a>(&'a self, reason: Reason, fallback: &'a str) -> &'a str {
        let found = self.next.conditions.iter().find(|condition| condition.reason == reason.as_ref());
        found.map_or(fallback, |condition| &condition.message)
    }

    fn with_image(&self, number: i64, text: &str) -> String {
        let revision =
            self.revisions.iter().find(|stored| stored.number == number).and_then(|stored| stored.revision());
        revision.map_or_else(|| text.into(), |revision| format!("{}: {text}", revision.spec.image))
    }
}

fn list<'a>(clusters: impl Iterator<Item = &'a ClusterName>) -> Option<String> {
    let mut clusters = clusters.peekable();
    clusters.peek().is_some().then(|| truncate_message(&short_list(clusters)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::model::Policy;

    const TIME: &str = "2027-01-05T12:00:00Z";

    fn notifications(previous: &Value, next: &Value) -> Vec<Notification> {
        let [previous, next] =
            &[previous, next].map(|status| serde_json::from_value(status.clone()).unwrap());
        StatusChange { app: &AppId::new("team", "shop"), previous, next, revisions: vec![] }.notifications()
    }

    fn stalled(reason: &str) -> Value {
        json!([{"type": "Stalled", "status": "True", "reason": reason, "message": "why", "lastTransitionTime": TIME}])
    }

    fn rollout(phase: &str) -> Value {
        json!({"revision": 2, "phase": phase, "since": TIME, "message": "why"})
    }

    #[test]
    fn each_happening_is_one_message_and_an_unchanged_status_is_none() {
        let previous = json!({"revision": 2, "stableRevision": 1, "awaiting": {"promote": "old"}});
        for (next, event, subcommand) in [
            (json!({"stableRevision": 2, "rollout": rollout("Complete")}), Completed, "status"),
            (
                json!({"rollout": rollout("RolledBack"), "conditions": stalled("RolledBack")}),
                RolledBack,
                "rollout history",
            ),
            (
                json!({"rollout": rollout("Progressing"), "awaiting": {"promote": "new"}}),
                ApprovalNeeded,
                "rollout promote",
            ),
            (
                json!({"awaiting": {"approveRemovals": "a"}, "conditions": stalled("RemovalsHeld")}),
                ApprovalNeeded,
                "approve-removals",
            ),
            (
                json!({"awaiting": {"accept": "a"}, "conditions": stalled("HubBehindFleet")}),
                ApprovalNeeded,
                "accept",
            ),
            (json!({"conditions": stalled("OverQuota")}), Stalled, "status"),
        ] {
            let found: Vec<_> = notifications(&previous, &next)
                .into_iter()
                .map(|found| (found.event, found.message, found.command))
                .collect();
            let flags = if subcommand == "rollout promote" { " --revision 2" } else { "" };
            assert_eq!(found, [(event, "why".into(), format!("flotilla {subcommand} shop -n team{flags}"))]);
            assert_eq!(notifications(&next, &next), []);
        }
        assert_eq!(
            notifications(&json!({}), &json!({"revision": 2, "stableRevision": 2})),
            [],
            "it was restored"
        );
    }

    #[test]
    fn a_rollback_goes_once_to_each_secret_that_wants_rollbacks_or_stalls() {
        let policy = |targets: &[(&str, &str, Value)]| {
            let targets = targets.iter().map(
                |(secret, format, events)| json!({"secretName": secret, "format": format, "events": events}),
            );
            let spec = serde_json::from_value(json!({"notify": targets.collect::<Value>()})).unwrap();
            Arc::new(Policy { name: String::new(), spec: Some(spec), error: None })
        };
        let all = [
            policy(&[
                ("both", "Slack", json!(["Stalled", "RolledBack"])),
                ("neither", "Slack", json!(["Completed"])),
            ]),
            policy(&[("both", "Teams", Value::Null), ("stalls", "Teams", json!(["Stalled"]))]),
        ];
        let rollback = &notifications(&json!({}), &json!({"rollout": rollout("RolledBack")}))[0];
        assert_eq!(
            rollback.targets(&NamespacePolicies::new(&all, "team", None)),
            [("both".into(), NotifyFormat::Slack), ("stalls".into(), NotifyFormat::Teams)].into()
        );
    }
}
