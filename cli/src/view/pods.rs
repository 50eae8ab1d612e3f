//! The rows that show an app's pods and Events, in tables, JSON and the dashboard.

use flotilla_proto::grpc::wire::{Event, Pod};
use jiff::Timestamp;
use serde::Serialize;

use super::text::or_dash;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    cluster: String,
    name: String,
    process: String,
    status: String,
    ready_containers: u32,
    containers: Vec<String>,
    restarts: u32,
    created: Option<Timestamp>,
    node: String,
    image: String,
}

impl PodRow {
    pub const HEADER: [&str; 7] = ["CLUSTER", "NAME", "PROCESS", "READY", "STATUS", "RESTARTS", "AGE"];

    pub fn new(cluster: &str, pod: Pod) -> Self {
        let Pod { name, process, status, ready_containers, containers, restarts, created, node, image } = pod;
        let (cluster, created) = (cluster.into(), known_time(created));
        Self { cluster, name, process, status, ready_containers, containers, restarts, created, node, image }
    }

    pub fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            self.cluster.clone(),
            self.name.clone(),
            self.process.clone(),
            format!("{}/{}", self.ready_containers, self.containers.len()),
            self.status.clone(),
            self.restarts.to_string(),
            age(self.created, now),
        ]
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventRow {
    cluster: String,
    r#type: &'static str,
    reason: String,
    object: String,
    message: String,
    count: u32,
    pub last_seen: Option<Timestamp>,
}

impl EventRow {
    pub const HEADER: [&str; 7] = ["CLUSTER", "LAST SEEN", "TYPE", "REASON", "OBJECT", "COUNT", "MESSAGE"];

    pub fn new(cluster: &str, event: Event) -> Self {
        let Event { is_warning, reason, object, message, count, last_seen } = event;
        let r#type = if is_warning { "Warning" } else { "Normal" };
        Self {
            cluster: cluster.into(),
            r#type,
            reason,
            object,
            message,
            count,
            last_seen: known_time(last_seen),
        }
    }

    pub fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            self.cluster.clone(),
            age(self.last_seen, now),
            self.r#type.into(),
            self.reason.clone(),
            self.object.clone(),
            self.count.max(1).to_string(),
            self.message.trim_end().into(),
        ]
    }
}

fn known_time(unix_seconds: i64) -> Option<Timestamp> {
    Timestamp::from_second(unix_seconds).ok().filter(|_| unix_seconds > 0)
}

/// Formats the time since `then` in one unit, as in `90s` or `3h`.
fn age(then: Option<Timestamp>, now: Timestamp) -> String {
    or_dash(then.map(|then| match now.duration_since(then).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_from_a_member_has_an_age_or_a_dash() {
        let now = Timestamp::from_second(1_000_000).unwrap();
        let ages =
            [1_000_009, 999_910, 999_000, 990_000, 1, 0, i64::MAX].map(|then| age(known_time(then), now));
        assert_eq!(ages, ["0s", "90s", "16m", "2h", "11d", "-", "-"]);
    }
}
