//! Announces commits that keep failing. The app's status cannot say so, since writing it is what fails.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use flotilla_crds::{condition::Reason, hub::COMMIT_FAILING_EVERY};
use flotilla_planner::Event;
use flotilla_proto::{AppId, truncate_message};

/// Conflicts and short outages pass sooner than this.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct FailingCommits(BTreeMap<AppId, Failing>);

struct Failing {
    /// When the next Event is due.
    due: Instant,
    is_announced: bool,
}

impl FailingCommits {
    /// Takes in the outcome of a pass, and gives the Event to publish about it, if any.
    pub fn follow(&mut self, app: &AppId, error: Option<String>, now: Instant) -> Option<Event> {
        let Some(error) = error else {
            self.0.remove(app).filter(|failing| failing.is_announced)?;
            let note = "The hub can store its decisions for this app again";
            return Some(Event::normal(Reason::CommitRecovered.as_ref(), note.into()));
        };
        let failing =
            self.0.entry(app.clone()).or_insert(Failing { due: now + PATIENCE, is_announced: false });
        if now < failing.due {
            return None;
        }
        *failing = Failing { due: now + COMMIT_FAILING_EVERY, is_announced: true };
        let note = format!("The hub cannot store its decision, so nothing changes for this app: {error}");
        Some(Event::warning(Reason::CommitFailing.as_ref(), truncate_message(&note)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_lasts_is_announced_and_then_every_five_minutes_until_it_ends() {
        let (mut commits, app, start) =
            (FailingCommits::default(), AppId::new("team", "shop"), Instant::now());
        let passes = [
            (0, true),
            (1, false),
            (9, true),
            (14, true),
            (313, true),
            (314, true),
            (315, false),
            (316, false),
        ];
        let events = passes.map(|(second, fails)| {
            let event =
                commits.follow(&app, fails.then(|| "refused".into()), start + Duration::from_secs(second));
            event.map(|event| event.reason).unwrap_or_default()
        });
        assert_eq!(events, ["", "", "", "CommitFailing", "", "CommitFailing", "CommitRecovered", ""]);
    }
}
