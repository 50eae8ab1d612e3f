//! How long DNS may still lead an app's clients to a cluster that is being drained or removed.

use std::time::Duration;

use flotilla_crds::{Stored, WebApp, duration::HumanDuration};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use serde::Serialize;

use crate::app::WebAppExt;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsWait {
    drain_delay: HumanDuration,
    /// `None` until the cluster has been withdrawn, which starts the delay.
    until: Option<Timestamp>,
}

impl DnsWait {
    /// Returns `None` if DNS does not lead the app's clients to the cluster.
    pub fn of(app: &Stored<WebApp>, cluster: &ClusterName) -> Option<Self> {
        let status = app.dns_status()?;
        let withdrawal = status.withdrawing.iter().find(|withdrawal| withdrawal.clusters.contains(cluster));
        // The decision has the settings that the hub goes by, even if the spec is invalid or has dropped them.
        let memory = app.status.as_ref().ok()?.decision.as_ref().and_then(|decision| decision.dns.as_ref());
        let settings = memory.map(|memory| &memory.settings).or(app.dns_settings())?;
        (withdrawal.is_some() || app.is_published_on(cluster)).then(|| Self {
            drain_delay: settings.drain_delay(),
            until: withdrawal.and_then(|withdrawal| Some(withdrawal.until.as_ref()?.0)),
        })
    }

    /// Returns the least time that the wait will still take.
    pub fn time_left(self, now: Timestamp) -> Duration {
        self.until
            .map_or(self.drain_delay.0, |until| until.duration_since(now).try_into().unwrap_or_default())
    }

    pub fn describe_end(self) -> String {
        match self.until {
            Some(until) => format!("until {until:.0}"),
            None => format!("until {} after the cluster is withdrawn", self.drain_delay),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::dns::tests::moving_app;

    #[test]
    fn the_whole_delay_is_left_until_the_cluster_is_withdrawn() {
        let wait = |cluster, now: &str| {
            let wait = DnsWait::of(&moving_app(None), &ClusterName::new(cluster))?;
            Some(format!("{:?} {}", wait.time_left(now.parse().unwrap()), wait.describe_end()))
        };
        assert_eq!(
            wait("a", "2027-01-05T12:01:30Z").unwrap(),
            "120s until 2m after the cluster is withdrawn"
        );
        assert_eq!(wait("c", "2027-01-05T12:01:30Z").unwrap(), "30s until 2027-01-05T12:02:00Z");
        assert_eq!(wait("c", "2027-01-05T12:03:00Z").unwrap(), "0ns until 2027-01-05T12:02:00Z");
        assert_eq!(wait("d", "2027-01-05T12:01:30Z"), None);
    }
}
