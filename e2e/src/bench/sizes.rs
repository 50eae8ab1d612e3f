//! The sizes of the benchmark's workloads.

use std::time::Duration;

pub struct WorkloadSizes {
    /// How many apps run on the three real members, in rows A to I, and R.
    pub small_fleet_apps: usize,
    /// How many times each latency is measured.
    pub rounds: usize,
    /// How long the idle fleet is observed, in row H.
    pub idle_time: Duration,
    /// The number of clusters and of apps in rows J to L, and of apps in row O.
    pub large_fleet_size: usize,
    /// The number of clusters in rows M and O.
    pub max_clusters: usize,
    /// How many apps run on all of those clusters, in row M.
    pub fleet_wide_apps: usize,
    /// How many do so in rows P, Q and T. A tenth of them roll in row Q, and `rounds` of the others fail.
    pub most_fleet_wide_apps: usize,
    /// How long a canary's fault must last to fail it, in row Q.
    pub grace_period: Duration,
    /// How much of the hub's CPU time the small end of row N must take.
    pub least_cpu_time: Duration,
    /// The size of the log in row S.
    pub log_mib: usize,
}

pub const FULL: WorkloadSizes = WorkloadSizes {
    small_fleet_apps: 200,
    rounds: 30,
    idle_time: Duration::from_secs(60),
    large_fleet_size: 1000,
    max_clusters: 5000,
    fleet_wide_apps: 50,
    most_fleet_wide_apps: 200,
    grace_period: Duration::from_secs(15),
    least_cpu_time: Duration::from_secs(5),
    log_mib: 128,
};

pub const TINY: WorkloadSizes = WorkloadSizes {
    small_fleet_apps: 10,
    rounds: 2,
    idle_time: Duration::from_secs(3),
    large_fleet_size: 20,
    max_clusters: 20,
    fleet_wide_apps: 2,
    most_fleet_wide_apps: 10,
    grace_period: Duration::from_secs(2),
    least_cpu_time: Duration::ZERO,
    log_mib: 1,
};
