//! The model's agents, which carry out instructions when the test lets them, and report their true health.

use flotilla_proto::{
    Action, AgentReason, AutoscalerStatus, Cause, ChildSet, ClusterName, CopyDetails, Health, Instruction,
    Intent, Phase, Report,
};

use super::hub_model::{HubModel, cron_jobs_in};
use crate::ConnectionState::Connected;

impl HubModel {
    /// Has a connected cluster's agent report its true health.
    pub fn report(&mut self, cluster: &ClusterName) {
        let Some(&slot) = self
            .slots
            .get(cluster)
            .filter(|_| self.fleet.get(cluster).is_some_and(|member| member.connection == Connected))
        else {
            return;
        };
        let (wanted, ready_replicas) = (self.wanted_on(cluster), self.ready_on(cluster));
        let health = Health {
            ready_replicas,
            scaled_to: self.scaled_to.get(cluster).or(self.demand.get(cluster)).map(|_| wanted),
            autoscaler: self.autoscaler_on(cluster),
            details: self.details_on(cluster),
            addresses: self.addresses.get(cluster).cloned().unwrap_or_default(),
            image: self
                .images
                .get(cluster)
                .filter(|_| slot.intent.is_run())
                .map(|image| image.as_str().into()),
            ..Health::default()
        };
        let has_bad_image = self.images.get(cluster).is_some_and(|image| image.ends_with(":bad"));
        let health = if slot.intent.is_run() && self.never_ready.contains(cluster) {
            Health { cause: Some(Cause::new(AgentReason::ProbeFailing, "no answer")), ..health }
        } else if slot.intent.is_run() && has_bad_image {
            Health {
                phase: Phase::Failed,
                cause: Some(Cause::new(AgentReason::ImagePullBackOff, "no such image")),
                ..health
            }
        } else if ready_replicas < wanted {
            Health { cause: Some(Cause::new(AgentReason::Unschedulable, "no room")), ..health }
        } else if self.cron_jobs.get(cluster) != self.recorded_cron_jobs.get(cluster) {
            Health { cause: Some(Cause::new(AgentReason::Applying, "deleting a CronJob")), ..health }
        } else if slot.intent == Intent::Run(ChildSet::new(Vec::new()).digest()) {
            health
        } else {
            Health { phase: Phase::Done, ..health }
        };
        let (hooks, checks) =
            self.tasks.entry(cluster.clone()).or_default().step(health.phase == Phase::Done);
        let details = CopyDetails { hooks, checks, ..*health.details.clone().unwrap_or_default() };
        let health = Health { details: details.if_any(), ..health };
        self.report_health(cluster, health);
    }

    pub fn details_on(&self, cluster: &ClusterName) -> Option<Box<CopyDetails>> {
        let cron_jobs = self.cron_jobs.get(cluster).into_iter().flatten().cloned().collect();
        CopyDetails { cron_jobs, ..CopyDetails::default() }.if_any()
    }

    /// Lets the CronJobs that have left the cluster's record go, unless the copy is held.
    pub fn finish_deleting(&mut self, cluster: &ClusterName) {
        if self.slots.get(cluster).is_some_and(|slot| slot.held_until <= Some(self.now)) {
            self.cron_jobs
                .insert(cluster.clone(), self.recorded_cron_jobs.get(cluster).cloned().unwrap_or_default());
        }
        self.report(cluster);
    }

    pub fn report_health(&mut self, cluster: &ClusterName, health: Health) {
        let slot = self.slots[cluster];
        let report = Report { app: self.id.clone(), slot: Some(slot), health, refusal: None };
        self.copies.entry(cluster.clone()).or_default().record_report(report, self.now);
    }

    fn wanted_on(&self, cluster: &ClusterName) -> u32 {
        let runs = self.slots.get(cluster).is_some_and(|slot| slot.intent.is_run());
        let scaled_to =
            self.scaled_to.get(cluster).or(self.demand.get(cluster).min(self.bounds.get(cluster)));
        self.replicas.get(cluster).max(scaled_to).copied().filter(|_| runs).unwrap_or(0)
    }

    fn autoscaler_on(&self, cluster: &ClusterName) -> Option<AutoscalerStatus> {
        let is_reported = self.fleet[cluster].capabilities.contains("autoscaler-status");
        let max_replicas = *self.bounds.get(cluster).filter(|_| is_reported)?;
        let wants_more = self.demand.get(cluster).is_some_and(|&demand| demand > max_replicas);
        Some(AutoscalerStatus { max_replicas, desired_replicas: self.wanted_on(cluster), wants_more })
    }

    /// Returns how many replicas are really ready there, whether or not the hub knows.
    pub fn ready_on(&self, cluster: &ClusterName) -> u32 {
        let capacity = if self.never_ready.contains(cluster) { Some(&0) } else { self.capacity.get(cluster) };
        self.wanted_on(cluster).min(capacity.copied().unwrap_or(u32::MAX))
    }

    pub fn deliver(&mut self, cluster: &ClusterName, instruction: &Instruction) {
        if let Some(slot) = instruction.applied_to(self.slots.get(cluster).copied()) {
            self.slots.insert(cluster.clone(), slot);
            self.tasks.entry(cluster.clone()).or_default().tasks =
                instruction.tasks.as_ref().map(|tasks| tasks.decode().unwrap()).unwrap_or_default();
            if instruction.action != Action::Restamp {
                let recorded = cron_jobs_in(instruction);
                self.cron_jobs.entry(cluster.clone()).or_default().extend(recorded.clone());
                self.recorded_cron_jobs.insert(cluster.clone(), recorded);
                self.bounds.remove(cluster);
            }
            if let Action::Run(children) = &instruction.action {
                let bounds = children
                    .decode()
                    .unwrap()
                    .into_iter()
                    .filter_map(|child| child["spec"]["maxReplicas"].as_u64());
                self.bounds.extend(bounds.map(|bound| (cluster.clone(), bound.try_into().unwrap())));
            }
            if let Action::Run(children) = &instruction.action
                && let Some(deployment) =
                    children.decode().unwrap().iter().find(|child| child["kind"] == "Deployment")
            {
                let spec = &deployment["spec"];
                self.replicas.insert(cluster.clone(), spec["replicas"].as_u64().unwrap().try_into().unwrap());
                self.images.insert(
                    cluster.clone(),
                    spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap().into(),
                );
            }
        }
        if self.slow_to_delete.contains(cluster) {
            self.report(cluster)
        } else {
            self.finish_deleting(cluster)
        }
    }
}
