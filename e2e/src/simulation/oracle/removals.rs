//! The oracle's checks on taking an app off a cluster: that there was a reason, and that its replacement came first.

use flotilla_crds::{WebAppSpec, WebAppStatus};
use kube::ResourceExt;

use super::{Oracle, Place, leaving, place, shares};
use crate::simulation::{api::Api, fleet::CLUSTERS};

impl Oracle {
    /// Notes the clusters that the user has ruled out for each app. `is_heard` says that every hub has acted on all
    /// earlier edits.
    pub fn take_wishes(&mut self, api: &Api, is_heard: bool) {
        // Exception: a hub may act on a wish that the user has taken back, until it hears of that and the move is over.
        if is_heard {
            self.lineage.unwanted.retain(|(app, _)| {
                api.apps
                    .objects
                    .get(app)
                    .is_some_and(|app| app.status.as_ref().is_ok_and(|status| !status.leaving.is_empty()))
            });
        }
        for (app, cluster) in api.apps.objects.values().flat_map(|app| CLUSTERS.map(|cluster| (app, cluster)))
        {
            let placement = app.spec.as_ref().ok().and_then(|spec| spec.placement.as_ref());
            let is_labelled =
                api.members.objects.get(cluster).is_some_and(|member| member.labels().contains_key("env"));
            let is_wanted = placement.is_some_and(|own| {
                own.clusters
                    .as_ref()
                    .map_or(is_labelled, |names| names.iter().any(|name| name.as_str() == cluster))
            });
            self.lineage.unwanted.extend((!is_wanted).then(|| (app.name_any(), cluster.to_owned())));
        }
    }

    /// The most replicas that a place has ever had ready.
    ///
    /// Exception: they need not be ready at this moment, because the hub may not have heard of a crash yet.
    fn best(&self, place: &Place) -> u64 {
        self.well
            .keys()
            .filter(|(other, ..)| other == place)
            .map(|&(.., replicas)| replicas)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn check_removals(
        &mut self,
        app: &str,
        spec: &WebAppSpec,
        before: &WebAppStatus,
        after: &WebAppStatus,
    ) {
        let (had, has, leavers) = (shares(before), shares(after), leaving(after, |_| true));
        self.lineage
            .arrivals
            .retain(|(own, cluster)| own != app || had.keys().any(|name| name.as_str() == cluster));
        let gained = has.keys().filter(|cluster| {
            !had.contains_key(*cluster)
                && had.keys().any(|old| has.contains_key(old) || leavers.contains(old))
        });
        self.lineage.arrivals.extend(gained.map(|cluster| place(app, cluster)));

        let placement = spec.placement.as_ref();
        let count = placement.and_then(|own| own.count).map(|count| count as usize);
        let total = placement.and_then(|own| own.split.as_ref()).map(|split| split.total_replicas as u64);
        let staying = has.keys().filter(|cluster| !leavers.contains(*cluster));
        for removed in had.keys().filter(|cluster| !has.contains_key(*cluster) && leavers.contains(*cluster))
        {
            // Exception: with `count` or `split` the hub chooses among the clusters that match, so it may leave one of
            // them, as long as the others make up the count or the total.
            let replicas: u64 = has.values().map(|&(_, replicas)| replicas as u64).sum();
            let is_spare =
                count.is_some_and(|count| has.len() >= count) || total.is_some_and(|total| replicas >= total);
            assert!(
                is_spare || self.lineage.unwanted.contains(&place(app, removed)),
                "{app} is taken off {removed}, which nobody asked for"
            );

            let Some(total) = total else {
                let unproven = staying
                    .clone()
                    .map(|cluster| place(app, cluster))
                    .filter(|place| self.lineage.arrivals.contains(place) && self.best(place) == 0);
                let left = has.keys().filter(|cluster| leavers.contains(*cluster)).count();
                assert!(
                    left >= unproven.count(),
                    "{app} is taken off {removed} before its replacement has been ready"
                );
                continue;
            };
            // Exceptions: a user who lowers the total, or first sets one, has asked for fewer replicas than may be ready
            // now. And where no cluster stays, the user has approved the removal of every copy.
            let earlier_total = before.decision.as_ref().and_then(|own| own.moves.total);
            if earlier_total.is_some_and(|earlier| earlier as u64 <= total) && staying.clone().count() > 0 {
                let ready: u64 = has
                    .iter()
                    .map(|(cluster, &(_, replicas))| self.best(&place(app, cluster)).min(replicas as u64))
                    .sum();
                assert!(
                    ready >= total,
                    "{app} is taken off {removed} when at most {ready} of {total} replicas can be ready"
                );
            }
        }
    }
}
