//! Turns commits that keep failing into Events. An app's status cannot report them, since writing it is what fails.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use flotilla_crds::{condition::Reason, hub::COMMIT_FAILING_EVERY};
use flotilla_planner::Event;
use flotilla_proto::{AppId, truncate_message};

/// Conflicts and short outages end sooner than this, and so cause no Event.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct FailingCommits(BTreeMap<AppId, FailureStreak>);

struct FailureStreak {
    next_event_at: Instant,
    is_announced: bool,
}

impl FailingCommits {
    /// Records the outcome of a reconcile, and returns the Event to publish about it, if any.
    pub fn record(&mut self, id: &AppId, error: Option<String>, now: Instant) -> Option<Event> {
        let Some(error) = error else {
            let was_announced = self.0.remove(id).is_some_and(|streak| streak.is_announced);
            let note = "The hub can store its decisions for this app again";
            return was_announced.then(|| Event::normal(Reason::CommitRecovered.as_ref(), note.into()));
        };
        let new_streak = FailureStreak { next_event_at: now + GRACE_PERIOD, is_announced: false };
        let streak = self.0.entry(id.clone()).or_insert(new_streak);
        if now < streak.next_event_at {
            return None;
        }
        *streak = FailureStreak { next_event_at: now + COMMIT_FAILING_EVERY, is_announced: true };
        let note = format!("The hub cannot store its decision, so nothing changes for this app: {error}");
        Some(Event::warning(Reason::CommitFailing.as_ref(), truncate_message(&note)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_lasts_is_announced_and_then_every_five_minutes_until_it_ends() {
        let mut commits = FailingCommits::default();
        let (id, start) = (AppId::new("team", "shop"), Instant::now());
        let (failed, succeeded) = (Some("refused"), None);
        let reconciles = [
            (0, failed),
            (1, succeeded),
            (9, failed),
            (14, failed),
            (313, failed),
            (314, failed),
            (315, succeeded),
            (316, succeeded),
        ];
        let reasons = reconciles.map(|(second, error)| {
            let event = commits.record(&id, error.map(String::from), start + Duration::from_secs(second));
            event.map(|event| event.reason).unwrap_or_default()
        });
        assert_eq!(reasons, ["", "", "", "CommitFailing", "", "CommitFailing", "CommitRecovered", ""]);
    }
}
