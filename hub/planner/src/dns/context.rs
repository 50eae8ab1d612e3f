//! What the steps of planning DNS read, and what they return.

use flotilla_crds::{Dns, DnsMemory, DnsStatus, Failover};
use flotilla_proto::{ClusterName, truncate_message};

use crate::model::{Assignments, DeferrableWrite, Explanation, NamespacePolicies, ReconcileInput, RequeueAt};

pub(crate) struct DnsContext<'a> {
    pub input: &'a ReconcileInput<'a>,
    pub policies: &'a NamespacePolicies,
    /// `None` if the app is to have no records.
    pub settings: Option<&'a Dns>,
    pub failover: Option<&'a Failover>,
    pub previous: Option<&'a DnsMemory>,
    pub assignments: &'a Assignments,
    pub requeue: &'a RequeueAt,
}

#[derive(Default)]
pub(crate) struct DnsOutcome {
    pub memory: Option<DnsMemory>,
    pub status: Option<DnsStatus>,
    /// This becomes the `DnsPublished` condition.
    pub fault: Option<Explanation>,
    pub write: Option<DeferrableWrite>,
}

impl DnsOutcome {
    /// Says what a cluster in the state `AwaitingDns` waits for.
    pub fn explain_wait(&self, cluster: &ClusterName) -> String {
        let mut withdrawals = self.status.iter().flat_map(|status| &status.withdrawing);
        let until = withdrawals
            .find(|withdrawal| withdrawal.clusters.contains(cluster))
            .map(|withdrawal| &withdrawal.until);
        let message = match (until, &self.fault) {
            (Some(Some(until)), _) => {
                format!("it is withdrawn from DNS, and keeps running until {:.0}", until.0)
            }
            (_, Some(why)) => format!("it keeps running until it can be withdrawn from DNS: {}", why.message),
            (Some(None), None) => "it is being withdrawn from DNS".into(),
            (None, None) => {
                "it stays in DNS until another cluster serves, and most of the fleet is connected".into()
            }
        };
        truncate_message(&message)
    }
}
