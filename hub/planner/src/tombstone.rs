//! Tombstones: deletions that some cluster has yet to confirm.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::DeletionPolicy;
use flotilla_proto::{
    AppId, Born, ClusterName, Digest, Format, History, Instruction, Phase, Slot, Stamp, label,
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::{
    Input, Plan, Standing, Write,
    deliver::{Authority, Order, Verdict},
};

const KEY: &str = "tombstone";
/// A name can be made and deleted without end while a cluster is away, and each time adds runs to the history. This
/// many are kept of the oldest, which that cluster holds, and as many of the newest. A copy from between is an orphan.
const RUNS_KEPT_AT_EACH_END: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    format: Format<1>,
    pub app: AppId,
    /// One for each deletion policy, since a name can be deleted again before a cluster returns.
    pub(crate) graves: Vec<Grave>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grave {
    pub policy: DeletionPolicy,
    pub at: Timestamp,
    pub born: Born,
    pub stamp: Stamp,
    /// The stamps of the copies that this deletion is about.
    pub history: History,
    /// The clusters that have not confirmed, each with its kube-system UID where that is known.
    pub clusters: BTreeMap<ClusterName, Option<String>>,
}

impl Tombstone {
    /// The value of `flotilla.dev/holds` on a tombstone's ConfigMap.
    const HOLDS: &str = "tombstone";

    pub fn selector() -> String {
        format!("{}={}", label::HOLDS, Self::HOLDS)
    }

    pub fn object_name(app: &AppId) -> String {
        format!("flotilla-tombstone-{}-{}", app.name, Digest::of(app.to_string()).short(16))
    }

    /// It has no owner: nothing but the clusters' word may end it.
    pub fn to_config_map(&self) -> ConfigMap {
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(Self::object_name(&self.app)),
                labels: Some([(label::HOLDS.into(), Self::HOLDS.into())].into()),
                ..ObjectMeta::default()
            },
            data: Some([(KEY.into(), serde_json::json!(self).to_string())].into()),
            ..ConfigMap::default()
        }
    }

    pub fn from_config_map(stored: &ConfigMap) -> serde_json::Result<Self> {
        serde_json::from_str(stored.data.as_ref().and_then(|data| data.get(KEY)).map_or("", |text| text))
    }

    /// Whether the deletion is about the life of the app that this stamp belongs to.
    pub fn covers(&self, stamp: Stamp) -> bool {
        self.graves.iter().any(|grave| grave.history.contains(stamp))
    }

    fn is_working_on(&self, cluster: &ClusterName, stamp: Stamp) -> bool {
        self.graves.iter().any(|grave| grave.clusters.contains_key(cluster) && grave.history.contains(stamp))
    }

    pub(crate) fn with(earlier: Option<&Self>, app: &AppId, mut grave: Grave) -> Self {
        let (same_policy, mut graves): (Vec<_>, Vec<_>) =
            earlier.iter().flat_map(|t| t.graves.clone()).partition(|other| other.policy == grave.policy);
        for mut other in same_policy {
            let runs: Vec<_> = other.history.ends().chain(grave.history.ends()).collect();
            let is_kept = |index: usize| index.min(runs.len() - 1 - index) < RUNS_KEPT_AT_EACH_END;
            grave.history = History::default();
            grave.history.extend((0..runs.len()).filter(|&index| is_kept(index)).map(|index| runs[index]));
            other.clusters.append(&mut grave.clusters);
            grave.clusters = other.clusters;
        }
        graves.push(grave);
        Self { format: Format, app: app.clone(), graves }
    }
}

#[derive(Default)]
pub(crate) struct Swept {
    /// The tombstone without the clusters that have confirmed, if any are left.
    pub left: Option<Tombstone>,
    /// Live clusters whose slot the tombstone is working on.
    pub claimed: BTreeSet<ClusterName>,
    pub sends: Vec<(ClusterName, Instruction)>,
}

/// Works a tombstone off. Where `reassigned`, a new app of the same name replaces a copy that was
/// to be deleted. One that was to be kept is released all the same.
pub(crate) fn sweep(
    input: &Input,
    tombstone: Option<&Tombstone>,
    reassigned: impl Fn(&ClusterName) -> bool,
) -> Swept {
    let mut swept = Swept::default();
    let Some(stored) = tombstone else { return swept };
    let mut tombstone = stored.clone();
    for Grave { policy, born, stamp, history, clusters, .. } in &mut tombstone.graves {
        let authority = Authority { app: input.id, born: *born, stamp: *stamp, fence: *stamp };
        let order = if *policy == DeletionPolicy::Keep { Order::Release } else { Order::Remove };
        let is_earlier = |slot: Slot| slot.is_removal_of_earlier_app(*born);
        clusters.retain(|cluster, uid| {
            if !is_same_member(input, cluster, uid.as_deref()) {
                return false;
            }
            let Some(copy) = input.live_copy(cluster) else { return true };
            match copy.slot {
                // Whatever is on its way now comes from a later life, and must not be overtaken.
                Some(slot)
                    if slot.stamp == *stamp
                        && slot.intent == order.intent()
                        && copy.health.phase == Phase::Done =>
                {
                    return false;
                }
                Some(slot) if history.contains(slot.stamp) => {}
                // An instruction of this life may yet land on what an earlier life left, so that counts as empty.
                Some(slot) if is_earlier(slot) && copy.health.phase == Phase::Done => {}
                Some(slot) if is_earlier(slot) => return true,
                Some(slot) => {
                    let on_its_way = copy.sent.is_some_and(|sent| history.contains(sent.stamp));
                    return on_its_way || stored.is_working_on(cluster, slot.stamp);
                }
                None => {}
            }
            if (order == Order::Remove && reassigned(cluster)) || swept.claimed.contains(cluster) {
                return true;
            }
            // An empty slot is filled too, so that a late instruction cannot start the app there.
            match authority.judge(&order, copy.slot.and_then(|slot| slot.held_until), copy) {
                Verdict::InStep if copy.has_done(order.intent()) => return false,
                Verdict::Send(instruction) => swept.sends.push((cluster.clone(), instruction)),
                _ => {}
            }
            swept.claimed.insert(cluster.clone());
            true
        });
    }
    tombstone.graves.retain(|grave| !grave.clusters.is_empty());
    swept.left = Some(tombstone).filter(|tombstone| !tombstone.graves.is_empty());
    swept
}

fn is_same_member(input: &Input, cluster: &ClusterName, uid: Option<&str>) -> bool {
    match input.fleet.get(cluster).map(|member| &member.standing) {
        Some(Standing::Joined { cluster_uid }) => uid.is_none_or(|uid| uid == cluster_uid),
        Some(Standing::Unreadable) => true,
        Some(Standing::Invited) | None => false,
    }
}

impl Swept {
    pub fn waiting(&self) -> impl Iterator<Item = &ClusterName> {
        self.left.iter().flat_map(|left| &left.graves).flat_map(|grave| grave.clusters.keys())
    }

    /// Adds the sends to a plan, but stores no progress.
    pub fn carry_on(self, plan: &mut Plan) {
        plan.concerns.extend(self.waiting().cloned());
        plan.sends.extend(self.sends);
    }

    /// Adds the sends to a plan, and the write that brings `stored` up to date.
    pub fn finish(self, stored: Option<&Tombstone>, plan: &mut Plan) {
        if self.left.as_ref() != stored {
            plan.writes.push(self.left.clone().map_or(Write::DropTombstone, Write::SaveTombstone));
        }
        self.carry_on(plan);
    }
}
