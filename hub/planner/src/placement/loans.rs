//! Divides `maxReplicas` by demand: the arithmetic of who lends how much to whom.
//!
//! Each cluster has a fair share, which is what `share: Fixed` would give it. It lends what it does not use, and can
//! always have its fair share back.

use std::cmp::Reverse;

use super::apportion::{Recipient, apportion};

/// What a cluster's autoscaler is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Load {
    /// It has not reported under its current bound.
    Unknown,
    /// It was asked to lower its bound to this, and has the old one back because it did not confirm in time.
    CalledOff(i32),
    /// The cluster is being added.
    New,
    /// It is content with this many replicas.
    Steady(i32),
    /// It wants more, and its bound is not what stops it or is about to rise.
    Growing,
    AtBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Account {
    pub minimum: i32,
    pub fair_share: i32,
    /// The most that it may have.
    pub limit: i32,
    /// The upper bound that it is assigned.
    pub bound: i32,
    pub load: Load,
    /// The upper bound that it is to end up with.
    pub target: i32,
}

impl Account {
    /// A lender keeps a quarter more than it uses, so that a small rise of its load moves nothing.
    fn kept(&self) -> i32 {
        match self.load {
            Load::Steady(replicas) => replicas.saturating_add((replicas / 4).max(1)),
            _ => self.target,
        }
    }

    /// An autoscaler does not say how many replicas it lacks. So it gets one step of Kubernetes' default scale-up rate,
    /// which is to double or to add four.
    fn needed(&self) -> i32 {
        if self.load == Load::AtBound { self.bound.saturating_add(self.bound.max(4)) } else { 0 }
    }

    fn needed_of_fair_share(&self) -> i32 {
        self.needed().min(self.fair_share)
    }

    fn wanted(&self) -> i32 {
        if self.load == Load::New { self.fair_share } else { self.needed() }
    }

    fn kept_of_loan(&self) -> i32 {
        self.kept().max(self.fair_share)
    }

    fn above(&self, level: Level) -> i32 {
        (self.target - level(self).max(self.minimum)).max(0)
    }

    fn below(&self, level: Level) -> i32 {
        (level(self).min(self.limit) - self.target).max(0)
    }
}

/// A number of replicas that depends on the account.
type Level = fn(&Account) -> i32;

pub(super) struct Ledger {
    pub accounts: Vec<Account>,
    /// The part of the total that is in no target. It is negative only if the minimums do not fit.
    free: i64,
}

impl Ledger {
    /// Lowers the targets until they fit in `total`, starting with what is least missed.
    pub fn new(total: i32, mut accounts: Vec<Account>) -> Self {
        for account in &mut accounts {
            account.target = account.target.min(account.limit).max(account.minimum);
        }
        let free = i64::from(total) - accounts.iter().map(|account| i64::from(account.target)).sum::<i64>();
        let mut ledger = Self { accounts, free };
        let levels: [Level; 6] = [
            |account| account.bound,
            // Calling off a loan must not cost another cluster anything.
            |account| if let Load::CalledOff(asked) = account.load { asked } else { account.target },
            Account::kept_of_loan,
            Account::kept,
            |account| account.fair_share,
            |_| 0,
        ];
        levels.into_iter().for_each(|level| ledger.take(0, level));
        // A cluster asks for no more until it has had all that it was promised.
        for account in ledger.accounts.iter_mut().filter(|account| account.target > account.bound) {
            account.load = if account.load == Load::AtBound { Load::Growing } else { account.load };
        }
        ledger
    }

    /// Moves headroom to the clusters that need it.
    pub fn lend(&mut self) {
        let wanted = self.shortfall(Account::wanted);
        self.take(wanted, Account::kept_of_loan);
        // Each lender gives half of what it can spare before any gives all.
        self.take(wanted, |account| account.kept().midpoint(account.bound).max(account.kept()));
        self.take(wanted, Account::kept);
        // A loan that is in use is called in only for a cluster that needs its own fair share.
        self.take(self.shortfall(Account::needed_of_fair_share), |account| match account.load {
            Load::Unknown | Load::CalledOff(_) => account.target,
            _ => account.fair_share,
        });
        self.give(Account::needed_of_fair_share);
        self.give(Account::wanted);
        self.give(|account| account.fair_share);
    }

    /// Returns whether `return_idle_loans` would move anything.
    pub fn has_idle_loans(&self) -> bool {
        self.shortfall(|account| account.fair_share) > 0
            && self.accounts.iter().any(|account| account.above(Account::kept_of_loan) > 0)
    }

    pub fn return_idle_loans(&mut self) {
        self.take(self.shortfall(|account| account.fair_share), Account::kept_of_loan);
        self.give(|account| account.fair_share);
    }

    fn shortfall(&self, level: Level) -> i64 {
        self.accounts.iter().map(|account| i64::from(account.below(level))).sum()
    }

    /// Lowers targets, none below `level`, until `amount` is free. The largest lender goes first, so that a loan in a
    /// large fleet changes few clusters.
    fn take(&mut self, amount: i64, level: Level) {
        if self.free >= amount {
            return;
        }
        let mut lenders: Vec<_> = self.accounts.iter_mut().collect();
        lenders.sort_by_key(|account| Reverse(account.above(level)));
        for account in lenders {
            let taken = account.above(level).min((amount - self.free).try_into().unwrap_or(i32::MAX));
            account.target -= taken;
            self.free += i64::from(taken);
        }
    }

    /// Raises targets from what is free, none above `level`, in proportion to the fair shares.
    fn give(&mut self, level: Level) {
        let amount = self.shortfall(level).min(self.free).try_into().unwrap_or(0);
        if amount <= 0 {
            return;
        }
        let borrowers: Vec<_> = self.accounts.iter_mut().filter(|account| account.below(level) > 0).collect();
        let recipient = |account: &&mut Account| Recipient {
            weight: account.fair_share.max(1).unsigned_abs(),
            gets_at_least_one: false,
            current: 0,
            affinity: 0,
            capacity: Some(account.below(level)),
        };
        let extras = apportion(amount, &borrowers.iter().map(recipient).collect::<Vec<_>>());
        borrowers.into_iter().zip(extras).for_each(|(account, extra)| account.target += extra);
        self.free -= i64::from(amount);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Runs autoscalers that want `demands` until no bound changes. Every cluster has a fair share of 20.
    fn bounds_at_rest(mut bounds: Vec<i32>, demands: &[i32]) -> Vec<i32> {
        let total = 20 * i32::try_from(bounds.len()).unwrap();
        let account = |(&bound, &demand): (&i32, &i32)| Account {
            minimum: 2,
            fair_share: 20,
            limit: total,
            bound,
            load: if demand > bound { Load::AtBound } else { Load::Steady(demand) },
            target: bound,
        };
        for _ in 0..30 {
            let mut ledger = Ledger::new(total, bounds.iter().zip(demands).map(account).collect());
            ledger.lend();
            ledger.return_idle_loans();
            let next: Vec<_> = ledger.accounts.iter().map(|account| account.target).collect();
            assert_eq!(next.iter().sum::<i32>(), total);
            if next == bounds {
                return bounds;
            }
            bounds = next;
        }
        panic!("the bounds swing: {bounds:?} for {demands:?}");
    }

    #[test]
    fn headroom_goes_where_it_is_needed_and_a_fair_share_can_always_be_had_back() {
        assert_eq!(bounds_at_rest(vec![20, 20, 20], &[99, 2, 8]), [47, 3, 10]);
        assert_eq!(bounds_at_rest(vec![54, 3, 3], &[99, 99, 2]), [37, 20, 3]);
        assert_eq!(bounds_at_rest(vec![54, 3, 3], &[2, 2, 2]), [20, 20, 20]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(47), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn bounds_come_to_rest_and_no_cluster_is_worse_off_than_with_its_fair_share(
            rounds in prop::collection::vec(prop::collection::vec(2..70, 4), 1..6),
        ) {
            let mut bounds = vec![20; 4];
            for demands in rounds {
                bounds = bounds_at_rest(bounds, &demands);
                for (bound, demand) in bounds.iter().zip(&demands) {
                    prop_assert!(*bound >= *demand.min(&20), "{bounds:?} for {demands:?}");
                }
            }
        }
    }
}
