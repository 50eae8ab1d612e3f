//! Makes the next decision for an app that is not being deleted, and stamps it.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    ACCEPT_ANNOTATION, Decision, Requests, RevisionRef, Stored, WebApp, WebAppSpec, WebAppStatus,
    blocks::Strings, condition::Reason, without_nulls,
};
use flotilla_proto::{Action, Born, ClusterName, Digest, Format, Intent, Stamp};

use crate::{
    Input, NeedsLiveRead, Revision, Write,
    deliver::{Authority, Order, Verdict},
    layout::{Layout, Share},
    place,
    render::{Renderer, check_pod_spec},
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
    /// Why the other clusters have none.
    pub unrendered: BTreeMap<ClusterName, String>,
    /// The spec's revision, unless it is invalid.
    pub revision: Option<i64>,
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

    let spec = app.spec.as_ref().map_err(|error| format!("the hub cannot read {error}"));
    let spec = spec.and_then(|spec| check_spec(spec).map(|()| spec));
    decided.decision.adopt = spec.as_ref().map_or(decided.decision.adopt, |spec| spec.adopt == Some(true));
    let mut renderer =
        Renderer::new(input.id, decided.decision.adopt, input.secrets, decided.decision.secrets.clone());
    let current = spec.map(|spec| decided.follow_spec(input, app, before, spec, &mut renderer));
    let current = current.map_err(|error| decided.stall = Some((Reason::InvalidSpec, error))).ok();
    let content_before = decided.decision.content;
    decided.give_orders(input, current.as_ref(), renderer);

    let accepted = decided.take_acceptance(app);
    let meets_strangers = decided.find_unknown_copies(input)?;
    if before.decision.is_some() {
        let own_run = input.committed == Some(decided.decision.stamp);
        // A stranger must get a stamp that it cannot have held before.
        let needs_new_run = accepted || (meets_strangers && !own_run);
        if needs_new_run
            || decided.layout.assigned != earlier.assigned
            || decided.decision.content != content_before
        {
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
            unrendered: BTreeMap::new(),
            revision: None,
            revision_to_save: None,
            stall: None,
            awaiting: before.awaiting.clone(),
            handled: before.handled.clone(),
        }
    }

    fn follow_spec(
        &mut self,
        input: &Input,
        app: &Stored<WebApp>,
        before: &WebAppStatus,
        spec: &WebAppSpec,
        renderer: &mut Renderer,
    ) -> Revision {
        let revision = Revision::of(spec);
        let (current, is_stored) = revision::number(input, app, before.decision.as_ref(), revision.hash());
        if !self.decision.revisions.contains(&current) {
            self.decision.revisions.push(current);
        }
        self.decision.last_revision = self.decision.last_revision.max(current.number);
        self.revision_to_save = (!is_stored)
            .then(|| Write::SaveRevision { number: current.number, revision: Box::new(revision.clone()) });

        let share_of = |cluster: &ClusterName| {
            let labels = labels_of(input, cluster);
            let share = Share::of(spec, current.number, cluster, labels);
            (
                share,
                renderer
                    .render(&revision, share, cluster, labels)
                    .ok()
                    .map(|rendered| Intent::Run(rendered.children.digest())),
            )
        };
        let edited = app.metadata.generation != Some(before.observed_generation);
        let chosen = place::choose(spec, input.fleet, &self.layout);
        self.layout = place::lay_out(input, &self.layout, &chosen, share_of, edited);
        if chosen.targets.is_empty() {
            self.stall = Some((Reason::NoClusters, place::why_none(spec, &chosen.absent)));
        }
        (self.absent, self.revision) = (chosen.absent, Some(current.number));
        revision
    }

    fn give_orders(&mut self, input: &Input, current: Option<&Revision>, mut renderer: Renderer) {
        let mut content = Vec::new();
        for (cluster, &share) in &self.layout.assigned {
            let stored = || {
                let RevisionRef { hash, .. } =
                    self.decision.revisions.iter().find(|r| r.number == share.revision)?;
                revision::find(input, *hash)
            };
            let Some(revision) = current.filter(|_| self.revision == Some(share.revision)).or_else(stored)
            else {
                continue;
            };
            match renderer.render(revision, share, cluster, labels_of(input, cluster)) {
                Ok(rendered) => {
                    content.extend(cluster.as_str().bytes().chain(rendered.children.digest().0));
                    self.orders.insert(cluster.clone(), Order::Run(rendered));
                }
                Err(error) => _ = self.unrendered.insert(cluster.clone(), error),
            }
        }
        self.decision.content = Some(Digest::of(content));
        // A cluster that is left as it runs may still use a Secret that nothing rendered here does.
        if self.orders.len() == self.layout.assigned.len() {
            self.decision.secrets.clear();
        }
        self.decision.secrets.extend(renderer.delivery.used);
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

fn labels_of<'a>(input: &Input<'a>, cluster: &ClusterName) -> &'a Strings {
    static NONE: Strings = Strings::new();
    input.fleet.get(cluster).map_or(&NONE, |member| &member.labels)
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
        content: None,
        secrets: Strings::new(),
        adopt: false,
        arriving: Vec::new(),
        unknown: BTreeMap::new(),
    }
}

/// What can be said against a spec without knowing a cluster.
pub(crate) fn check_spec(spec: &WebAppSpec) -> Result<(), String> {
    spec.placement.iter().try_for_each(place::check)?;
    words::within_limit(
        "the spec",
        without_nulls(serde_json::json!(spec)).to_string().len(),
        MAX_SPEC_BYTES,
    )?;
    spec.pod_spec.iter().try_for_each(|partial| check_pod_spec("spec.podSpec", partial))?;
    spec.overrides.iter().flatten().enumerate().try_for_each(|(index, change)| {
        change
            .pod_spec
            .iter()
            .try_for_each(|partial| check_pod_spec(&format!("spec.overrides[{index}].podSpec"), partial))
    })
}
