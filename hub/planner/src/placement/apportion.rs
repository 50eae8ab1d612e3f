//! Divides replicas among clusters by weight, with the Sainte-Laguë method.
//!
//! Replicas are handed out one by one in a fixed order, so no cluster's count falls when the total rises.

use std::{cmp::Ordering, collections::BinaryHeap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Recipient {
    /// At least 1.
    pub weight: u32,
    /// If true, it gets its first replica before any recipient gets a second.
    pub gets_at_least_one: bool,
    /// How many it has now. A tie goes to a replica that already exists, so that an unneeded cluster moves nothing.
    pub current: i32,
    /// Any other tie goes to the lowest affinity.
    pub affinity: u64,
    pub capacity: Option<i32>,
}

/// A recipient's bid for its next replica. The greatest bid wins.
#[derive(PartialEq, Eq)]
struct Bid {
    recipient: Recipient,
    received: i32,
    index: usize,
}

impl Bid {
    /// The lower key wins. The cost is `(2 * received + 1) / weight`, cross-multiplied to keep it an integer.
    fn key_against(&self, other: &Self) -> impl Ord + use<> {
        let is_guaranteed = self.recipient.gets_at_least_one && self.received == 0;
        let cost = (2 * i128::from(self.received) + 1) * i128::from(other.recipient.weight);
        (!is_guaranteed, cost, self.received >= self.recipient.current, self.recipient.affinity, self.index)
    }
}

impl Ord for Bid {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key_against(self).cmp(&self.key_against(other))
    }
}

impl PartialOrd for Bid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Returns each recipient's count. They add up to `total`: what fits nowhere is divided as if there were capacity.
pub(super) fn apportion(total: i32, recipients: &[Recipient]) -> Vec<i32> {
    let mut counts = vec![0; recipients.len()];
    let (mut not_full, mut remaining): (Vec<_>, _) = ((0..recipients.len()).collect(), total);
    while !not_full.is_empty() {
        let trial =
            by_weight(remaining, &not_full.iter().map(|&index| recipients[index]).collect::<Vec<_>>());
        not_full.iter().zip(trial).for_each(|(&index, count)| counts[index] = count);
        let is_over =
            |index: &mut usize| recipients[*index].capacity.is_some_and(|capacity| counts[*index] > capacity);
        let full: Vec<_> = not_full.extract_if(.., is_over).collect();
        if full.is_empty() {
            return counts;
        }
        for index in full {
            counts[index] = recipients[index].capacity.unwrap_or_default();
            remaining -= counts[index];
        }
    }
    let beyond_capacity = |(recipient, count): (&Recipient, &i32)| Recipient {
        current: recipient.current.saturating_sub(*count),
        ..*recipient
    };
    let overflow =
        by_weight(remaining, &recipients.iter().zip(&counts).map(beyond_capacity).collect::<Vec<_>>());
    counts.into_iter().zip(overflow).map(|(count, overflow)| count + overflow).collect()
}

fn by_weight(total: i32, recipients: &[Recipient]) -> Vec<i32> {
    // Rounding affects at most two replicas for each recipient, so the rest can be divided in one step.
    let total_weight: i128 = recipients.iter().map(|recipient| i128::from(recipient.weight)).sum();
    let bulk = (i128::from(total) - 2 * recipients.len() as i128).max(0);
    let part_of_bulk = |recipient: &Recipient| {
        i32::try_from(bulk * i128::from(recipient.weight) / total_weight.max(1)).unwrap_or(total)
    };
    let mut counts: Vec<_> = recipients.iter().map(part_of_bulk).collect();

    let bid = |index: usize, received| Bid { recipient: recipients[index], received, index };
    let mut bids: BinaryHeap<_> =
        counts.iter().enumerate().map(|(index, &received)| bid(index, received)).collect();
    for _ in counts.iter().sum()..total {
        let Some(Bid { index, received, .. }) = bids.pop() else { break };
        counts[index] = received + 1;
        bids.push(bid(index, received + 1));
    }
    counts
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn weighted(weight: u32) -> Recipient {
        Recipient { weight, gets_at_least_one: false, current: 0, affinity: 0, capacity: None }
    }

    #[test]
    fn counts_follow_the_weights() {
        assert_eq!(apportion(20, &[3, 1, 1].map(weighted)), [12, 4, 4]);
        assert_eq!(apportion(2, &[10, 1].map(weighted)), [2, 0]);
        assert_eq!(
            apportion(2, &[10, 1].map(|weight| Recipient { gets_at_least_one: true, ..weighted(weight) })),
            [1, 1]
        );
        assert_eq!(
            apportion(9, &[Recipient { capacity: Some(1), ..weighted(1) }, weighted(1), weighted(1)]),
            [1, 4, 4]
        );
        assert_eq!(apportion(i32::MAX, &[1_000_000, 1].map(weighted)), [2_147_481_500, 2147]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn counts_add_up_and_none_falls_as_the_total_rises(
            drawn in prop::collection::vec((1..9u32, any::<u64>(), prop::option::weighted(0.3, 0..9)), 1..7),
            gets_at_least_one: bool,
        ) {
            let mut recipients: Vec<_> = drawn
                .into_iter()
                .map(|(weight, affinity, capacity)| Recipient { weight, gets_at_least_one, current: 0, affinity, capacity })
                .collect();
            for total in 0..80 {
                let counts = apportion(total, &recipients);
                prop_assert_eq!(counts.iter().sum::<i32>(), total);
                for (recipient, count) in recipients.iter_mut().zip(counts) {
                    prop_assert!(count >= recipient.current);
                    recipient.current = count;
                }
            }
        }
    }
}
