//! Makes the next decision for an app that is not being deleted, and stamps it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{
    ACCEPT_ANNOTATION, Decision, Requests, RevisionRef, Stored, WebApp, WebAppSpec, WebAppStatus,
    condition::Reason,
};
use flotilla_proto::{Action, Born, ClusterName, Format, Intent, MAX_CHILD_SET_BYTES, Stamp};

use crate::{
    Input, NeedsLiveRead, Revision, Write,
    deliver::{Authority, Order, Verdict},
    layout::{Layout, Share},
    place,
    render::{Rendered, render},
    revision, words,
};

/// How many runs a decision remembers.
const RUNS_KEPT: usize = 32;
const MAX_SPEC_BYTES: usize = 512 * 1024;

pub(crate) struct Decided {
    pub decision: Decision,
    pub layout: Layout,
    /// Clusters that the placement names, but that have not joined.
    pub absent: BTreeSet<ClusterName>,
    /// Each cluster's order. One whose revision is missing has none, and is left as it is.
    pub orders: BTreeMap<ClusterName, Order>,
    /// What the spec asks of each target, unless it is invalid.
    pub wanted: Option<Share>,
    pub revision_to_save: Option<Write>,
    pub stall: Option<(Reason, String)>,
    pub awaiting: Requests,
    pub handled: Requests,
}

pub(crate) fn decide(
    input: &Input,
    app: &Stored<WebApp>,
    before: &WebAppStatus,
) -> Result<Decided, NeedsLiveRead> {
    let earlier = Layout::of(before);
    let mut decided = Decided::unchanged(input, before, place::forget_departed(earlier.clone(), input.fleet));

    let mut rendered = BTreeMap::new();
    let spec = app.spec.as_ref().map_err(|error| format!("the hub cannot read {error}"));
    match spec.and_then(|spec| decided.follow_spec(input, app, before, spec)) {
        Ok((share, children)) => rendered.extend([(share, Some(children))]),
        Err(error) => decided.stall = Some((Reason::InvalidSpec, error)),
    }
    decided.give_orders(input, rendered);

    let accepted = decided.take_acceptance(app);
    let meets_strangers = decided.find_unknown_copies(input)?;
    if before.decision.is_some() {
        let own_run = input.committed == Some(decided.decision.stamp);
        // A stranger must get a stamp that it cannot have held before.
        let needs_new_run = accepted || (meets_strangers && !own_run);
        if needs_new_run || decided.layout.assigned != earlier.assigned {
            let takes_one_back = earlier.removing().any(|name| decided.layout.assigned.contains_key(name));
            decided.advance(input, own_run && !needs_new_run, takes_one_back);
        }
    }
    Ok(decided)
}

impl Decided {
    fn unchanged(input: &Input, before: &WebAppStatus, layout: Layout) -> Self {
        Self {
            decision: before.decision.clone().unwrap_or_else(|| first_decision(input)),
            layout,
            absent: BTreeSet::new(),
            orders: BTreeMap::new(),
            wanted: None,
            revision_to_save: None,
            stall: None,
            awaiting: before.awaiting.clone(),
            handled: before.handled.clone(),
        }
    }

    /// Changes nothing if the spec is invalid.
    fn follow_spec(
        &mut self,
        input: &Input,
        app: &Stored<WebApp>,
        before: &WebAppStatus,
        spec: &WebAppSpec,
    ) -> Result<(Share, Arc<Rendered>), String> {
        spec.placement.iter().try_for_each(place::check)?;
        within_limit("the spec", serde_json::json!(spec).to_string().len(), MAX_SPEC_BYTES)?;
        let revision = Revision::of(spec);
        let replicas = spec.replicas.unwrap_or(1);
        let rendered = render(input.id, &revision, replicas);
        within_limit("the child set", rendered.children.json().len(), MAX_CHILD_SET_BYTES)?;

        let (current, is_stored) = revision::number(input, app, before.decision.as_ref(), revision.hash());
        if !self.decision.revisions.contains(&current) {
            self.decision.revisions.push(current);
        }
        self.decision.last_revision = self.decision.last_revision.max(current.number);
        self.revision_to_save =
            (!is_stored).then_some(Write::SaveRevision { number: current.number, revision });

        let share = Share { revision: current.number, replicas };
        let edited = app.metadata.generation != Some(before.observed_generation);
        let chosen = place::choose(spec, input.fleet, &self.layout);
        self.layout = place::lay_out(
            input,
            &self.layout,
            &chosen,
            share,
            Intent::Run(rendered.children.digest()),
            edited,
        );
        if chosen.targets.is_empty() {
            self.stall = Some((Reason::NoClusters, place::why_none(spec, &chosen.absent)));
        }
        (self.absent, self.wanted) = (chosen.absent, Some(share));
        Ok((share, rendered))
    }

    /// Renders each distinct share once.
    fn give_orders(&mut self, input: &Input, mut rendered: BTreeMap<Share, Option<Arc<Rendered>>>) {
        for (cluster, &share) in &self.layout.assigned {
            let children = rendered.entry(share).or_insert_with(|| {
                let RevisionRef { hash, .. } =
                    self.decision.revisions.iter().find(|r| r.number == share.revision)?;
                Some(render(input.id, revision::find(input, *hash)?, share.replicas))
            });
            self.orders.extend(children.clone().map(|children| (cluster.clone(), Order::Run(children))));
        }
        self.orders.extend(self.layout.removing().map(|cluster| (cluster.clone(), Order::Remove)));
    }

    /// Makes the unknown copies that the user was shown part of the history.
    fn take_acceptance(&mut self, app: &Stored<WebApp>) -> bool {
        let named =
            app.metadata.annotations.as_ref().and_then(|annotations| annotations.get(ACCEPT_ANNOTATION));
        let accepted = named.is_some() && named == self.awaiting.accept.as_ref();
        if accepted {
            self.handled.accept = self.awaiting.accept.take();
            self.decision.history.extend(std::mem::take(&mut self.decision.unknown).into_values());
        }
        accepted
    }

    /// Looks for copies that this hub never decided on, which means that it was restored or deposed.
    /// Those that differ from their order stall the app. Returns whether any other is due a restamp.
    fn find_unknown_copies(&mut self, input: &Input) -> Result<bool, NeedsLiveRead> {
        let known = |stamp: Stamp| {
            self.decision.history.contains(stamp) || input.tombstone.is_some_and(|t| t.covers(stamp))
        };
        let mut unknown = BTreeMap::new();
        let mut to_restamp = false;
        for (cluster, order) in &self.orders {
            let Some(copy) = input.live_copy(cluster) else {
                // A stall outlasts the absence of the cluster that caused it.
                unknown.extend(self.decision.unknown.get(cluster).map(|&stamp| (cluster.clone(), stamp)));
                continue;
            };
            match copy.slot.filter(|slot| !known(slot.stamp)) {
                None => {}
                Some(slot) if slot.is_left_by_one_before(self.decision.born) => {}
                Some(slot) if slot.intent == order.intent() => to_restamp |= copy.sent.is_none(),
                Some(slot) => unknown.extend([(cluster.clone(), slot.stamp)]),
            }
        }

        let grew = unknown.iter().any(|(cluster, stamp)| self.decision.unknown.get(cluster) != Some(stamp));
        if (grew || to_restamp) && input.verified.is_none() {
            return Err(NeedsLiveRead);
        }
        let kept_id = self.awaiting.accept.take().filter(|_| !grew);
        if !unknown.is_empty() {
            let id = kept_id.unwrap_or_else(|| format!("{:08x}", input.random >> 32));
            let message = format!(
                "the copy on {} comes from a decision that this hub does not know, as after a restore, so the \
                 app is left as it runs; to replace it, run `kubectl annotate --overwrite -n {} webapp {} \
                 {ACCEPT_ANNOTATION}={id}`",
                words::some_of(unknown.keys()),
                input.id.namespace,
                input.id.name,
            );
            (self.stall, self.awaiting.accept) = (Some((Reason::HubBehindFleet, message)), Some(id));
        }
        self.decision.unknown = unknown;
        Ok(to_restamp)
    }

    /// Moves to the next stamp. The fence moves too where an instruction that was overtaken could still land:
    /// one from another process, or the removal of a cluster that is now wanted again.
    fn advance(&mut self, input: &Input, same_run: bool, takes_one_back: bool) {
        let decision = &mut self.decision;
        decision.stamp = if same_run { decision.stamp.next() } else { input.fresh_stamp() };
        if !same_run || takes_one_back {
            decision.fence = decision.stamp;
        }
        decision.history.add(decision.stamp);
        decision.history.keep_last(RUNS_KEPT);
    }

    /// Judges the copy on each live cluster that has an order.
    pub fn judge_copies(
        &self,
        input: &Input,
        claimed: &BTreeSet<ClusterName>,
    ) -> BTreeMap<ClusterName, Verdict> {
        let Decision { born, stamp, fence, ref unknown, .. } = self.decision;
        let authority = Authority { app: input.id, born, stamp, fence };
        let judge = |(cluster, order): (&ClusterName, &Order)| {
            let verdict = match authority.judge(order, input.live_copy(cluster)?) {
                _ if claimed.contains(cluster) => Verdict::Withheld,
                Verdict::Send(sent) if !unknown.is_empty() && sent.action != Action::Restamp => {
                    Verdict::Withheld
                }
                Verdict::Send(_) if let Some(capability) = order.lacking_on(input.fleet.get(cluster)?) => {
                    Verdict::Lacks(capability.clone())
                }
                verdict => verdict,
            };
            Some((cluster.clone(), verdict))
        };
        self.orders.iter().filter_map(judge).collect()
    }

    pub fn drop_confirmed_removals(&mut self, input: &Input, verdicts: &BTreeMap<ClusterName, Verdict>) {
        self.layout.leaving.retain(|cluster, _| {
            verdicts.get(cluster) != Some(&Verdict::InStep)
                || !input.live_copy(cluster).is_some_and(|copy| copy.has_done(Intent::Remove))
        });
    }
}

fn first_decision(input: &Input) -> Decision {
    let stamp = input.fresh_stamp();
    let mut history = flotilla_proto::History::default();
    history.add(stamp);
    Decision {
        format: Format,
        born: Born(input.now.as_millisecond()),
        stamp,
        fence: stamp,
        history,
        revisions: Vec::new(),
        last_revision: 0,
        arriving: Vec::new(),
        unknown: BTreeMap::new(),
    }
}

fn within_limit(what: &str, bytes: usize, limit: usize) -> Result<(), String> {
    if bytes <= limit {
        return Ok(());
    }
    Err(format!(
        "{what} takes {} KiB, over the limit of {} KiB; shorten config or env",
        bytes.div_ceil(1024),
        limit / 1024
    ))
}
