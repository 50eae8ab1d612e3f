//! Chooses and sorts the apps, clusters and causes that the fleet page shows for a search.
//!
//! A copy matches if each word is found in its app, its cluster or its own state. The page shows the apps and clusters
//! of those copies, after the apps and clusters that have all the words themselves.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use flotilla_crds::{Problem, Stored, WebApp};
use flotilla_proto::ClusterName;
use kube::ResourceExt;

use super::{
    data::DashboardData,
    search::{Found, Search},
};
use crate::view::{
    causes::{SharedCause, group_by_cause},
    display_state::{ClusterReadiness, DisplayState},
};

pub struct FleetSelection<'a> {
    data: &'a DashboardData,
    /// Direct matches first, and then worst first.
    pub apps: Vec<&'a Stored<WebApp>>,
    /// In the same order, each with the worst of its own state and those of the selected apps on it.
    pub clusters: Vec<(ClusterName, DisplayState)>,
    is_narrowed: bool,
}

impl<'a> FleetSelection<'a> {
    pub fn new(data: &'a DashboardData, search: &Search) -> Self {
        let all_apps: Vec<_> = data.apps.iter().map(AsRef::as_ref).collect();
        let mut states = worst_state_by_cluster(&all_apps);
        let of_members = data.members.iter().map(|member| ClusterName::new(&member.name_any()));
        let names: BTreeSet<_> = states.keys().cloned().chain(of_members).collect();
        let mut matcher = CopyMatcher::new(data, search, names.iter());

        let mut apps = all_apps;
        if !search.is_empty() {
            apps.retain(|app| matcher.add_matches_of(app));
            states = worst_state_by_cluster(&apps);
        }
        apps.sort_by_cached_key(|app| {
            let worst_copy = problems(app).iter().map(|problem| problem.state).min();
            (
                !search.is_complete(search.in_app(app)),
                DisplayState::of_app(app),
                worst_copy.is_none(),
                worst_copy,
            )
        });

        let is_direct = |name: &ClusterName| search.is_complete(matcher.in_cluster(name));
        let selected = names.iter().filter(|name| is_direct(name) || matcher.clusters.contains(name));
        let with_state = |name: &ClusterName| {
            let own = data.unready_member(name).map(|readiness| readiness.state);
            (
                name.clone(),
                own.into_iter().chain(states.get(name).copied()).min().unwrap_or(DisplayState::READY),
            )
        };
        let mut clusters: Vec<_> = selected.map(with_state).collect();
        clusters.sort_by_cached_key(|(name, state)| (!is_direct(name), *state));
        Self { data, apps, clusters, is_narrowed: !search.is_empty() }
    }

    /// Returns the problems of the selected apps and clusters by cause, worst first.
    pub fn causes(&self) -> Vec<SharedCause<'_>> {
        let names = || self.clusters.iter().map(|(name, _)| name);
        let only_clusters: Option<BTreeSet<_>> = self.is_narrowed.then(|| names().collect());
        let mut causes = group_by_cause(self.apps.iter().copied(), only_clusters.as_ref());

        // A cluster that is not Ready is a problem even if no app's status says so.
        for name in names() {
            let Some(ClusterReadiness { state, reason, message }) = self.data.unready_member(name) else {
                continue;
            };
            match causes.iter_mut().find(|cause| cause.state == state && cause.reason == reason) {
                Some(cause) => _ = cause.clusters.insert(name),
                None => causes.push(SharedCause {
                    state,
                    reason,
                    message,
                    apps: Vec::new(),
                    clusters: [name].into(),
                }),
            }
        }
        causes.sort_by_key(|cause| cause.state);
        causes
    }
}

/// Collects the clusters that have a matching copy.
struct CopyMatcher<'a> {
    search: &'a Search,
    /// It leaves out the clusters in which no word is found.
    found_in_cluster: HashMap<&'a str, Found>,
    found_in_cluster_names: Found,
    clusters: BTreeSet<&'a ClusterName>,
    /// The last list that matched as a whole. Apps with the same placement have the same lists.
    last_added: &'a [ClusterName],
}

impl<'a> CopyMatcher<'a> {
    fn new(
        data: &DashboardData,
        search: &'a Search,
        names: impl Iterator<Item = &'a ClusterName> + Clone,
    ) -> Self {
        let found = names
            .clone()
            .map(|name| (name.as_str(), search.in_cluster(name.as_str(), data.member(name.as_str()))));
        Self {
            search,
            found_in_cluster: found.filter(|(_, found)| !found.is_empty()).collect(),
            found_in_cluster_names: search.in_texts(names),
            clusters: BTreeSet::new(),
            last_added: &[],
        }
    }

    fn in_cluster(&self, name: &ClusterName) -> Found {
        self.found_in_cluster.get(name.as_str()).copied().unwrap_or_default()
    }

    /// Returns whether the app has all the words itself, or has a matching copy.
    fn add_matches_of(&mut self, app: &'a Stored<WebApp>) -> bool {
        let search = self.search;
        let (in_app, in_status) = (search.in_app(app), search.in_app_status(app));
        // A message that names one cluster must not select all the others.
        let of_app = in_app | in_status.without(self.found_in_cluster_names);
        let mut has_match = search.is_complete(in_app | in_status);
        for Problem { state, reason, message, clusters } in problems(app) {
            let of_message = search.in_texts([message]).without(self.found_in_cluster_names);
            has_match |= self
                .add(clusters, of_app | of_message | search.in_texts([state]) | search.in_texts([reason]));
        }
        let of_ready = search.in_texts([DisplayState::READY]);
        let has_problem = |name: &ClusterName| {
            problems(app).iter().any(|problem| problem.clusters.binary_search(name).is_ok())
        };
        for group in app.status.iter().flat_map(|status| &status.assignments) {
            has_match |= self.add(&group.clusters, of_app);
            if !of_ready.is_empty() {
                let ready = group.clusters.iter().filter(|name| !has_problem(name));
                has_match |= self.add_each(ready, of_app | of_ready);
            }
        }
        has_match
    }

    fn add(&mut self, names: &'a [ClusterName], found: Found) -> bool {
        if !self.search.is_complete(found) {
            return self.add_each(names.iter(), found);
        }
        if std::mem::replace(&mut self.last_added, names) != names {
            self.clusters.extend(names);
        }
        !names.is_empty()
    }

    fn add_each(&mut self, names: impl Iterator<Item = &'a ClusterName>, found: Found) -> bool {
        let matching: Vec<_> =
            names.filter(|name| self.search.is_complete(found | self.in_cluster(name))).collect();
        self.clusters.extend(&matching);
        !matching.is_empty()
    }
}

fn problems(app: &Stored<WebApp>) -> &[Problem] {
    app.status.as_ref().map_or(&[], |status| &status.problems)
}

fn worst_state_by_cluster(apps: &[&Stored<WebApp>]) -> BTreeMap<ClusterName, DisplayState> {
    let mut groups = Vec::new();
    for status in apps.iter().flat_map(|app| &app.status) {
        groups.extend(status.assignments.iter().map(|group| (DisplayState::READY, &group.clusters)));
        groups.extend(
            status.problems.iter().map(|problem| (DisplayState::Is(problem.state), &problem.clusters)),
        );
    }
    // The worst groups sort last, so their state overwrites the others'. The rest of the key puts equal groups side by
    // side: apps with the same placement have the same groups, and in a large fleet each should be visited only once.
    groups.sort_by_key(|&(state, names)| (Reverse(state), names.len(), names.first()));
    groups.dedup();
    let mut states = BTreeMap::new();
    for (state, names) in groups {
        states.extend(names.iter().map(|name| (name, state)));
    }
    states.into_iter().map(|(name, state)| (name.clone(), state)).collect()
}
