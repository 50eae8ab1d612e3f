//! Decides when to check, during a rollout, whether an app's obsolete ConfigMaps and Secrets are still in use.
//!
//! The check reads ReplicaSets, which are not watched. It is made only when there is obsolete config and something
//! has changed, so a rollout that is stuck costs no requests.

use std::time::{Duration, Instant};

use crate::children::ChildId;

/// The least time between two checks of the same config. A rollout that ends sooner needs no check.
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const DELAY_AFTER_ERROR: Duration = Duration::from_secs(20);

/// The children that may refer to config, each with its resource version.
pub type ReferrerVersions = Vec<(ChildId, Option<String>)>;

#[derive(Default)]
pub struct ConfigCheckSchedule {
    obsolete_config: Vec<ChildId>,
    /// The referrers as they were at the last successful check.
    checked_referrers: Option<ReferrerVersions>,
    not_before: Option<Instant>,
    is_rolled_out: bool,
}

impl ConfigCheckSchedule {
    /// The end of a rollout makes a check due, because fewer fields count as references from then on.
    pub fn set_rolled_out(&mut self, is_rolled_out: bool) {
        if std::mem::replace(&mut self.is_rolled_out, is_rolled_out) != is_rolled_out {
            self.checked_referrers = None;
        }
    }

    /// Returns the time until the next check, or `None` if nothing has changed since the last one.
    pub fn time_until_check(
        &mut self,
        obsolete_config: Vec<ChildId>,
        referrers: &ReferrerVersions,
        now: Instant,
    ) -> Option<Duration> {
        if obsolete_config.is_empty() {
            *self = Self::default();
            return None;
        }
        if obsolete_config.iter().any(|child_id| !self.obsolete_config.contains(child_id)) {
            // A second edit within one rollout is checked at once, because a quota may need the room for a third.
            let is_first_edit = self.obsolete_config.is_empty();
            self.not_before = is_first_edit.then(|| now + MIN_CHECK_INTERVAL);
            self.checked_referrers = None;
        }
        self.obsolete_config = obsolete_config;
        let delay = self.not_before.map_or(Duration::ZERO, |due| due.saturating_duration_since(now));
        (self.checked_referrers.as_ref() != Some(referrers)).then_some(delay)
    }

    pub fn note_success(&mut self, referrers: ReferrerVersions, now: Instant) {
        self.checked_referrers = Some(referrers);
        self.not_before = Some(now + MIN_CHECK_INTERVAL);
    }

    /// Returns the time until the next try.
    pub fn note_failure(&mut self, now: Instant) -> Duration {
        self.not_before = Some(now + DELAY_AFTER_ERROR);
        DELAY_AFTER_ERROR
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::ChildKind;

    fn config_maps(names: &[&str]) -> Vec<ChildId> {
        names.iter().map(|&name| ChildId { kind: ChildKind::CONFIG_MAP, name: name.into() }).collect()
    }

    fn deployment_at(resource_version: &str) -> ReferrerVersions {
        vec![(ChildId { kind: ChildKind::DEPLOYMENT, name: "shop".into() }, Some(resource_version.into()))]
    }

    #[test]
    fn a_check_is_due_only_after_a_change() {
        let (mut schedule, now) = (ConfigCheckSchedule::default(), Instant::now());
        let much_later = now + MIN_CHECK_INTERVAL * 100;
        assert_eq!(schedule.time_until_check(config_maps(&[]), &deployment_at("1"), now), None);
        assert_eq!(
            schedule.time_until_check(config_maps(&["a"]), &deployment_at("1"), now),
            Some(MIN_CHECK_INTERVAL)
        );
        schedule.note_success(deployment_at("1"), now);
        assert_eq!(schedule.time_until_check(config_maps(&["a"]), &deployment_at("1"), much_later), None);
        assert_eq!(
            schedule.time_until_check(config_maps(&["a"]), &deployment_at("2"), now),
            Some(MIN_CHECK_INTERVAL)
        );
        assert_eq!(
            schedule.time_until_check(config_maps(&["a", "b"]), &deployment_at("2"), now),
            Some(Duration::ZERO)
        );
    }
}
