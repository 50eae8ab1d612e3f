//! The end of every run: the faults stop, the user repairs what needs a user, and the fleet must then converge.

use std::collections::BTreeSet;

use flotilla_agent::kinds::ChildKind;
use flotilla_crds::{
    CronJobRow, CronJobState, Request, Stored,
    condition::{self, Type},
};
use flotilla_proto::{AppId, ClusterName};
use kube::ResourceExt;
use serde_json::json;

use super::{
    constants::{CLUSTERS, NAMESPACE, SECRET, TYPO_PREFIX},
    fleet::SimulatedFleet,
    invariants::{owner_of_kept, summarise},
    member_autoscalers::upper_bound_of,
    member_cluster::image_of,
    member_kinds::object_kinds,
    secrets::{stages_secrets, value_in},
    user::{from_json, member_cluster, set_image},
    user_actions::APPROVALS,
};

const MAX_REPAIR_ROUNDS: usize = 12;

/// A child on a member, in just enough detail to compare what is there with what should be.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ChildSummary {
    cluster: ClusterName,
    app: AppId,
    /// The ready replicas and image of a Deployment, the value of a Secret, the bound of an autoscaler, and the kind of
    /// anything else.
    description: String,
}

impl SimulatedFleet {
    /// Stops the faults, and does what a user would to get every app Ready.
    pub fn repair_everything(&mut self) {
        self.stop_faults();
        if self.user.has_policies {
            self.lift_restrictions();
        }
        self.reset_member_clusters();
        self.deliver_new_value();
        for name in self.user.app_names {
            let image = self.user.new_good_image();
            self.edit_spec(name, |spec| {
                set_image(spec, image);
                if let Some(clusters) =
                    spec.placement.as_mut().and_then(|placement| placement.clusters.as_mut())
                {
                    clusters.retain(|cluster| !cluster.as_str().starts_with(TYPO_PREFIX));
                }
            });
        }
        for _ in 0..MAX_REPAIR_ROUNDS {
            self.tell_checker_what_user_wants();
            let previous_write_count = self.env.write_count.get();
            self.settle_and_check_wake_ups();
            // A write that a long timer causes may then wait up to 30 s for its turn.
            for seconds in [700, 30] {
                self.wait_seconds(seconds);
                self.settle();
            }
            for name in self.user.app_names {
                APPROVALS
                    .into_iter()
                    .chain([Request::Retry])
                    .for_each(|request| self.make_request(name, request));
            }
            CLUSTERS.into_iter().for_each(|cluster| self.delete_orphans(cluster));
            self.delete_kept_dns_endpoints();
            self.settle();
            if self.env.write_count.get() == previous_write_count {
                break;
            }
        }
    }

    /// Gives every MemberCluster its first labels and spec again, and keeps its status.
    fn reset_member_clusters(&mut self) {
        let members = &mut self.env.api_server.borrow_mut().members;
        for cluster in CLUSTERS {
            let status =
                members.objects.get(cluster).map_or(Ok(Default::default()), |member| member.status.clone());
            members.put(Stored { status, ..member_cluster(cluster) });
        }
    }

    /// Checks that every app is Ready, that the members hold exactly its children, and that nothing more is written.
    pub fn check_converged(&mut self) {
        let (expected, actual) = (self.children_of_ready_apps(), self.children_on_members());
        assert!(actual.iter().eq(&expected), "the members hold {actual:?}, and should hold {expected:?}");
        assert!(self.env.api_server.borrow().tombstones.objects.is_empty(), "a tombstone has leaked");
        self.check_kept_values();
        self.check_records();

        let previous_write_count = self.env.write_count.get();
        self.wait_seconds(7200);
        self.settle();
        let writes = self.env.write_count.get() - previous_write_count;
        assert!(writes == 0, "a fleet at rest made {writes} writes");
    }

    fn current_value(&self) -> Option<String> {
        self.env.api_server.borrow().source_secrets.objects.get(SECRET).and_then(value_in)
    }

    /// Each app has only one revision in use by now. So the hub must keep its value if it is staged, and no other.
    fn check_kept_values(&self) {
        let api_server = self.env.api_server.borrow();
        let staged =
            api_server.apps.objects.iter().filter(|(_, app)| app.spec.as_ref().is_ok_and(stages_secrets));
        let expected: BTreeSet<_> = staged.map(|(name, _)| (name.clone(), self.current_value())).collect();
        let kept = api_server.kept_secrets.objects.values();
        let kept: BTreeSet<_> = kept.map(|kept| (owner_of_kept(kept), value_in(kept))).collect();
        assert!(kept == expected, "the hub keeps {kept:?}, and should keep {expected:?}");
    }

    /// Returns the children that the apps' assignments call for. Panics if an app has not converged.
    fn children_of_ready_apps(&self) -> BTreeSet<ChildSummary> {
        let mut children = BTreeSet::new();
        for (name, app) in &self.env.api_server.borrow().apps.objects {
            let (Ok(spec), Ok(status)) = (&app.spec, &app.status) else { panic!("{name} cannot be read") };
            let is_ready = condition::is_true(&status.conditions, Type::Ready)
                && Some(status.observed_generation) == app.metadata.generation;
            assert!(
                is_ready && status.leaving.is_empty() && app.metadata.deletion_timestamp.is_none(),
                "{name} has not converged: {}: {:?}",
                summarise(status),
                status.conditions.first().map(|condition| &condition.message)
            );
            let id = AppId::new(NAMESPACE, &app.name_any());
            if self.user.has_cron_job {
                let [CronJobRow { cluster: Some(runner), state: CronJobState::Scheduled, .. }] =
                    &status.cron_jobs[..]
                else {
                    panic!("the cron job of {name} has no runner: {:?}", status.cron_jobs)
                };
                let description = ChildKind::CRON_JOB.to_string();
                children.insert(ChildSummary { cluster: runner.clone(), app: id.clone(), description });
            }
            for group in &status.assignments {
                for cluster in &group.clusters {
                    let member = self.members.iter().find(|member| member.cluster.name == *cluster);
                    let demand = member.map_or(0, |member| member.cluster.capacity.demand.get() as i32);
                    let replicas = demand.clamp(group.replicas, group.max_replicas.unwrap_or(group.replicas));
                    let deployment = format!("{replicas} of {}", spec.image);
                    let autoscaler = group.max_replicas.map(|bound| format!("at most {bound}"));
                    children.extend(["ConfigMap", "Service", &deployment].map(|description| ChildSummary {
                        cluster: cluster.clone(),
                        app: id.clone(),
                        description: description.into(),
                    }));
                    children.extend(object_kinds(spec).chain(self.current_value()).chain(autoscaler).map(
                        |description| ChildSummary { cluster: cluster.clone(), app: id.clone(), description },
                    ));
                }
            }
        }
        children
    }

    /// Returns the children that exist, sorted. It is a list, so that a ConfigMap that was not pruned shows up.
    fn children_on_members(&self) -> Vec<ChildSummary> {
        let mut children = Vec::new();
        for cluster in self.members.iter().map(|member| &member.cluster) {
            for ((app, child), object) in cluster.children.borrow().iter() {
                let description = match child.kind {
                    ChildKind::DEPLOYMENT => {
                        format!("{} of {}", object.data["status"]["readyReplicas"], image_of(object))
                    }
                    ChildKind::SECRET => {
                        value_in(&from_json(json!({"data": object.data["data"]}))).unwrap_or_default()
                    }
                    ChildKind::AUTOSCALER => format!("at most {}", upper_bound_of(object)),
                    kind => format!("{kind:?}"),
                };
                children.push(ChildSummary { cluster: cluster.name.clone(), app: app.clone(), description });
            }
        }
        children.sort();
        children
    }
}
