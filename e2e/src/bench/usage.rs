//! Reads the memory and CPU time of a process from `/proc`.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::programs::Daemon;

/// What a process has used so far.
#[derive(Clone, Copy)]
pub struct ResourceUsage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub cpu: Duration,
}

impl ResourceUsage {
    pub fn of(daemon: &Daemon) -> Result<Self> {
        let id = daemon.process()?.id();
        let read =
            |file: &str| std::fs::read_to_string(format!("/proc/{id}/{file}")).context("it needs Linux");
        let (status, stat) = (read("status")?, read("stat")?);
        let mib = |key: &str| {
            Some(status.split_once(key)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
        };
        // User and system time, in hundredths of a second.
        let ticks = stat
            .rsplit(')')
            .take(1)
            .flat_map(str::split_whitespace)
            .skip(11)
            .take(2)
            .flat_map(str::parse::<u64>);
        let (resident_mib, peak_mib) = mib("VmRSS:").zip(mib("VmHWM:")).context("/proc gives no memory")?;
        Ok(Self { resident_mib, peak_mib, cpu: Duration::from_millis(ticks.sum::<u64>() * 10) })
    }
}
