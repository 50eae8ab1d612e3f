//! Sees a deleted WebApp off: tombstone first, then the instructions, then the finalizer.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{Decision, DeletionPolicy, Stored, WebApp};
use flotilla_proto::ClusterName;

use crate::{
    Event, Input, Link, NeedsLiveRead, Plan, Standing, Tombstone, Verified, Write,
    layout::Layout,
    revision, status,
    tombstone::{self, Grave},
    words,
};

/// How long a deletion waits for its clusters. After that the tombstone carries on alone.
const PATIENCE: Duration = Duration::from_secs(10);

const CRD_IS_GOING: &str = "the WebApp CRD is being deleted";

pub(crate) fn bury(input: &Input, app: &Stored<WebApp>) -> Result<Plan, NeedsLiveRead> {
    let (Ok(spec), Ok(before)) = (&app.spec, &app.status) else {
        return Ok(let_go(input, Some("the hub cannot read this WebApp")));
    };
    let Some(decision) = &before.decision else { return Ok(let_go(input, None)) };

    let mut plan = Plan::default();
    let tombstone = match input.tombstone.filter(|tombstone| tombstone.covers(decision.stamp)) {
        Some(stored) => stored.clone(),
        None if input.verified.ok_or(NeedsLiveRead)?.deleted_with_crd => {
            return Ok(let_go(input, Some(CRD_IS_GOING)));
        }
        None => {
            let layout = Layout::of(before);
            let grave = |policy, clusters: Vec<_>| dig(input, decision, policy, clusters);
            let keeps = app.is_orphaning() || revision::are_orphaned(input, before);
            let policy = if keeps { DeletionPolicy::Keep } else { spec.deletion_policy.unwrap_or_default() };
            let assigned = grave(policy, layout.assigned.keys().collect());
            // A removal that was decided before the deletion stands, whatever the policy.
            let leaving = grave(DeletionPolicy::Delete, layout.removing().collect());
            let tombstone = Tombstone::with(
                Some(&Tombstone::with(input.tombstone, input.id, leaving)),
                input.id,
                assigned,
            );
            plan.writes.push(Write::SaveTombstone(tombstone.clone()));
            let staying: Vec<_> = decision.unknown.iter().filter(|(_, slot)| slot.intent.runs()).collect();
            if !staying.is_empty() {
                let note = format!(
                    "The copy on {} keeps running as an orphan, because this hub does not know it; to remove it, run \
                     `flotilla cluster orphans --app {} --delete`",
                    words::some_of(staying.into_iter().map(|(cluster, _)| cluster)),
                    input.id
                );
                plan.events.push(Event::warning("ChildrenKept", note));
            }
            tombstone
        }
    };

    let swept = tombstone::sweep(input, Some(&tombstone), |_| false);
    let since = tombstone.graves.iter().map(|grave| grave.at).max().unwrap_or(input.now);
    let patience_left = PATIENCE.saturating_sub(input.now.duration_since(since).unsigned_abs());
    let may_answer = |cluster| input.fleet.get(cluster).is_some_and(|m| !matches!(m.link, Link::Lost(_)));

    if !patience_left.is_zero() && swept.waiting().any(may_answer) {
        // The grave stays whole while the WebApp does, or the next pass would dig it again.
        let after = status::deleting(input, app, before);
        plan.writes.splice(..0, (after != *before).then(|| Write::SaveStatus(Box::new(after))));
        plan.again_after = Some(patience_left);
        swept.carry_on(&mut plan);
        return Ok(plan);
    }

    let waiting: BTreeSet<_> = swept.waiting().collect();
    if !waiting.is_empty() {
        let note =
            format!("The deletion will be finished on {} as each is heard from", words::some_of(waiting));
        plan.events.push(Event::normal("DeletionDeferred", note));
    }
    plan.writes.push(Write::DropFinalizer);
    swept.finish(Some(&tombstone), &mut plan);
    Ok(plan)
}

fn dig(input: &Input, decision: &Decision, policy: DeletionPolicy, clusters: Vec<&ClusterName>) -> Grave {
    let stamp = input.fresh_stamp();
    let mut history = decision.history.clone();
    history.add(stamp);
    let uid = |cluster| match &input.fleet.get(cluster)?.standing {
        Standing::Joined { cluster_uid } => Some(cluster_uid.clone()),
        Standing::Invited | Standing::Unreadable => None,
    };
    let clusters = clusters.into_iter().map(|cluster| (cluster.clone(), uid(cluster))).collect();
    Grave { policy, at: input.now, born: decision.born, stamp, history, clusters }
}

/// Lets the WebApp go and removes nothing of its own.
fn let_go(input: &Input, why: Option<&str>) -> Plan {
    let mut plan = drop_finalizer(why);
    tombstone::sweep(input, input.tombstone, |_| false).finish(input.tombstone, &mut plan);
    plan
}

fn drop_finalizer(why: Option<&str>) -> Plan {
    let event =
        why.map(|why| Event::warning("ChildrenKept", format!("The children keep running, because {why}")));
    Plan { writes: vec![Write::DropFinalizer], events: event.into_iter().collect(), ..Plan::default() }
}

/// The one thing that may be done while the caches are not whole, since it rests on live reads and sends nothing.
/// Otherwise deleting the MemberCluster CRD first would leave the WebApp CRD waiting for ever.
pub fn plan_without_caches(app: &Stored<WebApp>, verified: Option<Verified>) -> Result<Plan, NeedsLiveRead> {
    let is_waiting = app.metadata.deletion_timestamp.is_some() && app.has_finalizer();
    let may_go = is_waiting && verified.ok_or(NeedsLiveRead)?.deleted_with_crd;
    // A deletion of the CRD raises no event on a WebApp that was being deleted already.
    Ok(if may_go {
        drop_finalizer(Some(CRD_IS_GOING))
    } else {
        Plan { again_after: is_waiting.then_some(PATIENCE), ..Plan::default() }
    })
}
