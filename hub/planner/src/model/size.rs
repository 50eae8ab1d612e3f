//! A cluster's size as `weighBy` sees it. It follows a large change that lasts, and not the noise of a node autoscaler.

use std::time::Duration;

use flotilla_crds::{
    Allocatable, MemberClusterStatus, SettledAllocatable, WeighBy, condition, duration::HumanDuration,
};
use flotilla_proto::quantity;
use jiff::Timestamp;

/// Agents read their nodes every five minutes, so a change that lasts this long has been seen more than once.
const SETTLE_TIME: HumanDuration = HumanDuration(Duration::from_secs(600));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterSize {
    millicores: u32,
    mebibytes: u32,
}

impl ClusterSize {
    /// Returns `None` if the agent has never reported the cluster's nodes.
    pub(crate) fn settled(status: &MemberClusterStatus) -> Option<Self> {
        match &status.settled_allocatable {
            Some(SettledAllocatable { cpu, memory, .. }) => Self::parse(cpu, memory),
            None => Self::reported(status),
        }
    }

    fn reported(status: &MemberClusterStatus) -> Option<Self> {
        status.allocatable.as_ref().and_then(|Allocatable { cpu, memory }| Self::parse(cpu, memory))
    }

    fn parse(cpu: &str, memory: &str) -> Option<Self> {
        Some(Self {
            millicores: (quantity::parse(cpu)? * 1000.0).round() as u32,
            mebibytes: (quantity::parse(memory)? / f64::from(1 << 20)).round() as u32,
        })
    }

    pub(crate) fn weight(self, by: WeighBy) -> u32 {
        match by {
            WeighBy::AllocatableCpu => self.millicores,
            WeighBy::AllocatableMemory => self.mebibytes,
        }
    }

    pub(crate) fn describe(self, by: WeighBy) -> String {
        match by {
            WeighBy::AllocatableCpu => format!("{} CPUs", f64::from(self.millicores) / 1000.0),
            WeighBy::AllocatableMemory => format!("{:.1} GiB of memory", f64::from(self.mebibytes) / 1024.0),
        }
    }

    /// Returns the next `settledAllocatable`, for a status that has just been given the latest `allocatable`.
    /// `previous` is the settled size from before that.
    pub(crate) fn settle(
        previous: Option<Self>,
        status: &MemberClusterStatus,
        now: Timestamp,
    ) -> Option<SettledAllocatable> {
        // A cluster that had no nodes has no size to hold on to.
        let (settled, reported) = (previous.filter(|size| size.millicores > 0)?, Self::reported(status)?);
        let follow = |settled: u32, reported: u32| {
            if u64::from(settled.abs_diff(reported)) * 5 >= u64::from(settled) { reported } else { settled }
        };
        let changed = Self {
            millicores: follow(settled.millicores, reported.millicores),
            mebibytes: follow(settled.mebibytes, reported.mebibytes),
        };
        let pending = status.settled_allocatable.as_ref().and_then(|settled| settled.changes_at.clone());
        let changes_at = pending.unwrap_or_else(|| condition::time(SETTLE_TIME.after(now)));
        let size = if changes_at.0 <= now { changed } else { settled };
        (size != reported).then(|| SettledAllocatable {
            cpu: format!("{}m", size.millicores),
            memory: format!("{}Mi", size.mebibytes),
            changes_at: (size != changed).then_some(changes_at),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_follows_only_a_change_of_a_fifth_that_lasts_ten_minutes() {
        let mut status = MemberClusterStatus::default();
        let reports = [
            (0, 0),
            (1, 100),
            (2, 119),
            (30, 81),
            (60, 150),
            (65, 110),
            (70, 150),
            (79, 140),
            (80, 140),
            (99, 120),
        ];
        let sizes = reports.map(|(minute, cores)| {
            let previous = ClusterSize::settled(&status);
            status.allocatable = Some(Allocatable { cpu: cores.to_string(), memory: "64Gi".into() });
            let now = Timestamp::from_second(minute * 60).unwrap();
            status.settled_allocatable = ClusterSize::settle(previous, &status, now);
            let cores = ClusterSize::settled(&status).unwrap().millicores / 1000;
            (cores, status.settled_allocatable.is_some())
        });
        assert_eq!(sizes.map(|(cores, _)| cores), [0, 100, 100, 100, 100, 100, 100, 100, 140, 140]);
        assert_eq!(sizes.map(|(_, is_stored)| u8::from(is_stored)), [0, 0, 1, 1, 1, 1, 1, 1, 0, 1]);
    }
}
