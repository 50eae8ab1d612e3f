//! The simulated apps' `per: Fleet` cron job: which members really have it, and what the checker is told of that.

use std::collections::BTreeSet;

use flotilla_agent::{kinds::ChildKind, record::AppRecord};
use flotilla_proto::{AppId, ClusterName};
use serde_json::{Value, json};

use super::{constants::NAMESPACE, fleet::SimulatedFleet};

pub fn fleet_job() -> Value {
    json!([{"name": "digest", "schedule": "@daily", "per": "Fleet"}])
}

impl SimulatedFleet {
    /// Returns the members that have the app's CronJob, or have it in their record.
    pub fn cron_job_holders(&self, app: &AppId) -> BTreeSet<ClusterName> {
        let lists_job =
            |record: AppRecord| record.desired.iter().any(|(child, _)| child.kind == ChildKind::CRON_JOB);
        let holders = self.members.iter().map(|member| &member.cluster).filter(|cluster| {
            cluster
                .children
                .borrow()
                .keys()
                .any(|(owner, child)| owner == app && child.kind == ChildKind::CRON_JOB)
                || cluster.stored_record(app).is_some_and(lists_job)
        });
        holders.map(|cluster| cluster.name.clone()).collect()
    }

    /// Call this when no step is possible.
    pub fn tell_checker_where_jobs_rest(&self) {
        let api_server = self.env.api_server.borrow();
        for (name, app) in api_server.apps.objects.iter().filter(|_| self.user.has_cron_job) {
            let Some(status) = app.status.as_ref().ok().filter(|_| app.metadata.deletion_timestamp.is_none())
            else {
                continue;
            };
            let holders = self.cron_job_holders(&AppId::new(NAMESPACE, name));
            for member in self.members.iter().filter(|member| member.stream.is_some()) {
                let cluster = &member.cluster.name;
                self.env.checker.borrow_mut().on_cluster_at_rest(
                    name,
                    cluster,
                    holders.contains(cluster),
                    status,
                );
            }
        }
    }
}
