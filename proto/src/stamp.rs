//! Stamps identify the hub's decisions, and a history records which stamps this hub has issued.
//!
//! A plain counter is not enough: a restored hub's counter could catch up with the value that a disconnected
//! agent holds. So each unbroken sequence of decisions by one hub process is a run with a random id.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Malformed;

/// Identifies one unbroken sequence of decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

/// Identifies one decision. Sequence numbers are comparable only within a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    pub run: RunId,
    pub sequence: u64,
}

impl Stamp {
    pub fn first(run: RunId) -> Self {
        Self { run, sequence: 1 }
    }

    pub fn next(self) -> Self {
        Self { sequence: self.sequence.saturating_add(1), ..self }
    }

    /// Returns whether this is `other`, or precedes it in the same run.
    pub fn is_at_or_before(self, other: Self) -> bool {
        self.run == other.run && self.sequence <= other.sequence
    }
}

impl FromStr for Stamp {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let parse = || {
            let (run, sequence) = text.split_once('-')?;
            Some(Self { run: RunId(u64::from_str_radix(run, 16).ok()?), sequence: sequence.parse().ok()? })
        };
        parse().ok_or_else(|| Malformed(format!("{text:?} is not a stamp")))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.run.0, self.sequence)
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.run.0, self.sequence)
    }
}

/// The last stamp of each known run, oldest run first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StampHistory(Vec<Stamp>);

impl StampHistory {
    pub fn contains(&self, stamp: Stamp) -> bool {
        self.0.iter().any(|&last| stamp.is_at_or_before(last))
    }

    /// Adds a stamp, and with it every earlier stamp of its run.
    pub fn add(&mut self, stamp: Stamp) {
        if !self.contains(stamp) {
            self.0.retain(|last| last.run != stamp.run);
            self.0.push(stamp);
        }
    }

    /// Forgets all but the latest `runs` runs.
    pub fn keep_last(&mut self, runs: usize) {
        self.0.drain(..self.0.len().saturating_sub(runs));
    }

    /// Returns the last stamp of each run, oldest run first.
    pub fn last_stamps(&self) -> impl Iterator<Item = Stamp> + '_ {
        self.0.iter().copied()
    }
}

impl Extend<Stamp> for StampHistory {
    fn extend<I: IntoIterator<Item = Stamp>>(&mut self, stamps: I) {
        stamps.into_iter().for_each(|stamp| self.add(stamp));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(run: u64, sequence: u64) -> Stamp {
        Stamp { run: RunId(run), sequence }
    }

    #[test]
    fn a_history_contains_a_run_only_up_to_its_last_stamp() {
        let mut history = StampHistory::default();
        history.extend([stamp(1, 5), stamp(2, 1), stamp(1, 3)]);
        let known = [stamp(1, 1), stamp(1, 5), stamp(1, 6), stamp(2, 1), stamp(3, 1)]
            .map(|stamp| history.contains(stamp));
        assert_eq!(known, [true, true, false, true, false]);
    }

    #[test]
    fn the_oldest_runs_are_forgotten_first() {
        let mut history = StampHistory::default();
        history.extend([stamp(9, 1), stamp(1, 1), stamp(5, 1)]);
        history.keep_last(2);
        assert_eq!(history.last_stamps().collect::<Vec<_>>(), [stamp(1, 1), stamp(5, 1)]);
    }

    #[test]
    fn a_stamp_reads_back_as_written() {
        assert_eq!(stamp(0xab, 12).to_string(), "00000000000000ab-12");
        assert_eq!("00000000000000ab-12".parse(), Ok(stamp(0xab, 12)));
    }
}
