//! Checks hooks and checks: no new pod before its migration, no hook run again once it has passed, and no stage passed on
//! a missing reading.

use std::collections::BTreeSet;

use flotilla_crds::Per;
use flotilla_proto::ClusterName;

use crate::simulation::{gates::ReleaseGates, release::Release};

#[derive(Default)]
pub struct GateFacts {
    /// The gates that every app has.
    pub settings: ReleaseGates,
    runs: Vec<HookRun>,
    /// The app, cluster and release of each good reading that Prometheus has given.
    good_readings: BTreeSet<(String, ClusterName, Release)>,
    /// The apps and images whose migration the hub may have lost track of.
    forgotten: BTreeSet<(String, String)>,
}

/// A Job that has really started.
#[derive(Debug)]
pub struct HookRun {
    pub app: String,
    pub cluster: ClusterName,
    pub job: String,
    pub hook_id: String,
    pub release: Release,
    /// `None` while it runs.
    pub has_passed: Option<bool>,
    /// The copy has been removed or released since, and with it the agent's memory of this run.
    pub is_of_former_copy: bool,
}

impl HookRun {
    fn is_migration(&self) -> bool {
        self.hook_id.starts_with("migrate")
    }
}

impl GateFacts {
    pub fn on_job_started(&mut self, run: HookRun) {
        let is_tracked =
            |run: &HookRun| !self.forgotten.contains(&(run.app.clone(), run.release.image.clone()));
        for earlier in self.runs.iter().filter(|earlier| earlier.app == run.app) {
            let is_repeat = earlier.hook_id == run.hook_id && earlier.has_passed == Some(true);
            if earlier.cluster == run.cluster {
                assert!(
                    !is_repeat || earlier.is_of_former_copy,
                    "{run:?} starts, though it has passed there"
                );
            } else if self.settings.migration == Some(Per::Fleet)
                && [earlier, &run].iter().all(|run| run.is_migration() && is_tracked(run))
            {
                assert!(!is_repeat && earlier.has_passed.is_some(), "{run:?} starts in spite of {earlier:?}");
            }
        }
        self.runs.push(run);
    }

    pub fn on_job_ended(&mut self, cluster: &ClusterName, job: &str, has_passed: bool) {
        let is_it =
            |run: &&mut HookRun| run.cluster == *cluster && run.job == job && run.has_passed.is_none();
        self.runs.iter_mut().filter(is_it).for_each(|run| run.has_passed = Some(has_passed));
    }

    pub(super) fn on_copy_removed(&mut self, app: &str, cluster: &ClusterName) {
        let of_copy = self.runs.iter_mut().filter(|run| run.app == app && run.cluster == *cluster);
        of_copy.for_each(|run| run.is_of_former_copy = true);
    }

    /// Exception: hooks run at least once. A restore, the deletion of the app or of a member, and a retry for a runner
    /// that is out of reach can each make the hub start a migration elsewhere.
    pub fn excuse_migrations(&mut self, apps: &[&str], images: &[String]) {
        for app in apps {
            self.forgotten.extend(images.iter().map(|image| (app.to_string(), image.clone())));
        }
    }

    /// Checks a Deployment that is given a new release. `is_going_back` says that it replaces another with a stable one.
    pub(super) fn check_pods_may_start(
        &self,
        app: &str,
        cluster: &ClusterName,
        release: &Release,
        is_going_back: bool,
    ) {
        let Some(per) = self.settings.migration else { return };
        let has_passed = self.runs.iter().any(|run| {
            (run.app.as_str(), &run.release, run.has_passed) == (app, release, Some(true))
                && run.is_migration()
                && (per == Per::Fleet || run.cluster == *cluster)
        });
        // Exception: a rollback waits for no hook, even on a cluster that gained the app after that revision.
        assert!(
            has_passed || (per == Per::Cluster && is_going_back),
            "{cluster} starts {release} of {app} before its migration"
        );
    }

    pub(super) fn record_good_reading(&mut self, app: &str, cluster: &ClusterName, release: &Release) {
        self.good_readings.insert((app.into(), cluster.clone(), release.clone()));
    }

    /// Checks that a release has proved itself on a cluster, by whichever of the smoke test and the check the app has.
    pub(super) fn is_verified_on(&self, app: &str, cluster: &ClusterName, release: &Release) -> bool {
        let has_smoked = |run: &HookRun| {
            (run.app.as_str(), &run.cluster, &run.release, run.has_passed)
                == (app, cluster, release, Some(true))
                && !run.is_migration()
        };
        (!self.settings.has_check
            || self.good_readings.contains(&(app.into(), cluster.clone(), release.clone())))
            && (!self.settings.has_smoke_test || self.runs.iter().any(has_smoked))
    }
}
