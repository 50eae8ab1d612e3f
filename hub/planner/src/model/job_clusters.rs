//! A set of clusters for each cron job. The decision stores this in groups; here it is by job.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::decision::JobsOnClusters;
use flotilla_proto::ClusterName;

#[derive(Default)]
pub(crate) struct JobClusters(pub BTreeMap<String, BTreeSet<ClusterName>>);

impl JobClusters {
    pub fn from_groups(groups: &[JobsOnClusters]) -> Self {
        let mut by_job = Self::default();
        for JobsOnClusters { jobs, clusters } in groups {
            for job in jobs {
                by_job.0.entry(job.clone()).or_default().extend(clusters.iter().cloned());
            }
        }
        by_job
    }

    pub fn to_groups(&self) -> Vec<JobsOnClusters> {
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for (job, clusters) in &self.0 {
            clusters.iter().for_each(|cluster| by_cluster.entry(cluster).or_default().push(job));
        }
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for (cluster, jobs) in by_cluster {
            groups.entry(jobs).or_default().insert(cluster.clone());
        }
        let to_group = |(jobs, clusters): (Vec<&String>, _)| JobsOnClusters {
            jobs: jobs.into_iter().cloned().collect(),
            clusters,
        };
        groups.into_iter().map(to_group).collect()
    }

    pub fn contains(&self, job: &str, cluster: &ClusterName) -> bool {
        self.0.get(job).is_some_and(|clusters| clusters.contains(cluster))
    }

    /// Returns whether the cluster is listed for any job.
    pub fn lists(&self, cluster: &ClusterName) -> bool {
        self.0.values().any(|clusters| clusters.contains(cluster))
    }
}
