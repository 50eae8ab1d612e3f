//! A cluster with `updateWindows` is updated only while one of them is open.

use flotilla_crds::{Window, condition::Reason};
use jiff::{Timestamp, ToSpan, civil::Time, tz::TimeZone};

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    // A first revision disturbs nothing, and a return to a once-stable revision is usually urgent.
    if rollout.has_no_revision(update.cluster) || rollout.progress.is_return || rollout.progress.is_full {
        return None;
    }
    match state_at(&update.member.spec.update_windows, rollout.context.input.now) {
        WindowState::Open => None,
        WindowState::ClosedUntil(start) => {
            rollout.context.requeue.schedule(start);
            let message = format!("its next update window opens at {start:.0}");
            Some(ClusterWait { reason: Reason::WindowClosed, message, until: Some(start) })
        }
        WindowState::Unreadable => Some(ClusterWait::new(
            Reason::WindowClosed,
            "the hub cannot read its updateWindows; check their timeZone",
        )),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum WindowState {
    Open,
    ClosedUntil(Timestamp),
    /// No window can be read. This counts as closed, because a guess could update the cluster at its busiest hour.
    Unreadable,
}

fn state_at(windows: &[Window], now: Timestamp) -> WindowState {
    let current_and_future = windows.iter().flat_map(|window| {
        start_times(window, now)
            .into_iter()
            .flatten()
            .filter(move |&start| now < window.duration.after(start))
    });
    match current_and_future.min() {
        Some(start) if start > now => WindowState::ClosedUntil(start),
        None if !windows.is_empty() => WindowState::Unreadable,
        _ => WindowState::Open,
    }
}

/// Returns when a window opens, from a week ago to a week ahead. A local time that daylight saving skips is moved past
/// the gap, and one that it repeats is taken the first time.
fn start_times(window: &Window, now: Timestamp) -> Option<impl Iterator<Item = Timestamp>> {
    let zone = window.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get).ok()?;
    let (start, today) = (window.start.parse::<Time>().ok()?, zone.to_datetime(now).date());
    let dates = (-8..=8).filter_map(move |days: i8| today.checked_add(days.days()).ok()).filter(|date| {
        window
            .days
            .as_ref()
            .is_none_or(|days| days.iter().any(|&day| day as i8 == date.weekday().to_monday_zero_offset()))
    });
    Some(dates.filter_map(move |date| zone.to_timestamp(date.to_datetime(start)).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_opening(zone: &str, now: &str) -> String {
        let window =
            serde_json::json!({"days": ["Sun"], "start": "02:30", "duration": "23h", "timeZone": zone});
        match state_at(&[serde_json::from_value(window).unwrap()], now.parse().unwrap()) {
            WindowState::ClosedUntil(start) => start.to_string(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_window_keeps_its_local_time_through_daylight_saving() {
        for (now, expected) in [
            ("2027-03-20T12:00:00Z", "2027-03-21T01:30:00Z"),
            // On the 28th there is no 02:30, and on 31 October there are two.
            ("2027-03-27T12:00:00Z", "2027-03-28T01:30:00Z"),
            ("2027-04-03T12:00:00Z", "2027-04-04T00:30:00Z"),
            ("2027-10-30T12:00:00Z", "2027-10-31T00:30:00Z"),
            ("2027-03-22T00:29:59Z", "Open"),
            ("2027-03-22T00:30:00Z", "2027-03-28T01:30:00Z"),
        ] {
            assert_eq!(next_opening("Europe/Berlin", now), expected, "at {now}");
        }
    }

    #[test]
    fn the_day_is_the_local_one_and_an_unknown_zone_never_opens() {
        assert_eq!(next_opening("Pacific/Auckland", "2027-01-02T13:30:00Z"), "Open");
        assert_eq!(next_opening("Mars/Olympus", "2027-01-03T12:00:00Z"), "Unreadable");
    }
}
