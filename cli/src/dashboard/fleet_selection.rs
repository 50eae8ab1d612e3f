//! Chooses and sorts the apps, clusters and causes that the fleet page shows for a search.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use flotilla_crds::{Stored, WebApp};
use flotilla_proto::ClusterName;
use kube::ResourceExt;

use super::{
    data::DashboardData,
    search::{PageQuery, matches_app, matches_cluster},
};
use crate::view::{
    causes::{SharedCause, group_by_cause},
    display_state::{ClusterReadiness, DisplayState},
};

pub struct FleetSelection<'a> {
    data: &'a DashboardData,
    /// In the order of `DashboardData::apps`.
    apps: Vec<&'a Stored<WebApp>>,
    /// Each cluster with the worst state of any of the apps on it. Unless the search narrows the apps, the state of the
    /// cluster itself counts too.
    pub clusters: BTreeMap<ClusterName, DisplayState>,
    narrows_apps: bool,
    narrows_clusters: bool,
}

impl<'a> FleetSelection<'a> {
    /// Applies the search. A word that matches some app narrows the apps, and any other word narrows the clusters.
    pub fn new(data: &'a DashboardData, query: &PageQuery) -> Self {
        let (app_words, cluster_words): (Vec<_>, Vec<_>) = query
            .search_words()
            .into_iter()
            .partition(|word| data.apps.iter().any(|app| matches_app(word, app)));
        let (narrows_apps, narrows_clusters) = (!app_words.is_empty(), !cluster_words.is_empty());

        let mut apps: Vec<&Stored<WebApp>> = data.apps.iter().map(AsRef::as_ref).collect();
        apps.retain(|app| app_words.iter().all(|word| matches_app(word, app)));

        let mut clusters = worst_state_by_cluster(&apps);
        if !narrows_apps {
            for member in data.members.iter() {
                let state =
                    clusters.entry(ClusterName::new(&member.name_any())).or_insert(DisplayState::READY);
                *state = ClusterReadiness::of(member).state.min(*state);
            }
        }
        if narrows_clusters {
            clusters.retain(|name, _| {
                let member = data.member(name.as_str());
                cluster_words.iter().all(|word| matches_cluster(word, name.as_str(), member))
            });
            apps.retain(|app| {
                cluster_groups(app).flat_map(|group| group.names).any(|name| clusters.contains_key(name))
            });
        }
        Self { data, apps, clusters, narrows_apps, narrows_clusters }
    }

    pub fn apps_worst_first(&self) -> Vec<&'a Stored<WebApp>> {
        let mut apps = self.apps.clone();
        apps.sort_by_cached_key(|app| {
            let worst_copy_state = cluster_groups(app).map(|group| group.state).min();
            (DisplayState::of_app(app), worst_copy_state)
        });
        apps
    }

    pub fn clusters_worst_first(&self) -> Vec<&ClusterName> {
        let mut clusters: Vec<_> = self.clusters.iter().collect();
        clusters.sort_by_key(|&(_, state)| state);
        clusters.into_iter().map(|(name, _)| name).collect()
    }

    /// Returns the problems of the selected apps and clusters by cause, worst first.
    pub fn causes(&self) -> Vec<SharedCause<'_>> {
        let only_clusters: Option<BTreeSet<_>> =
            self.narrows_clusters.then(|| self.clusters.keys().collect());
        let mut causes = group_by_cause(self.apps.iter().copied(), only_clusters.as_ref());
        if self.narrows_apps {
            return causes;
        }
        // A cluster that is not Ready is a problem even if no app's status says so.
        for name in self.clusters.keys() {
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

/// One of the lists of clusters in an app's status.
#[derive(PartialEq)]
struct ClusterGroup<'a> {
    state: DisplayState,
    names: &'a [ClusterName],
}

/// Returns an app's assignments as Ready groups, and a group for each of its problems. A cluster can be in several
/// groups, and its state is then the worst of theirs.
fn cluster_groups(app: &Stored<WebApp>) -> impl Iterator<Item = ClusterGroup<'_>> {
    app.status.iter().flat_map(|status| {
        let assignments = status
            .assignments
            .iter()
            .map(|assignment| ClusterGroup { state: DisplayState::READY, names: &assignment.clusters });
        let problems = status
            .problems
            .iter()
            .map(|problem| ClusterGroup { state: DisplayState::Is(problem.state), names: &problem.clusters });
        assignments.chain(problems)
    })
}

fn worst_state_by_cluster(apps: &[&Stored<WebApp>]) -> BTreeMap<ClusterName, DisplayState> {
    let mut groups: Vec<_> = apps.iter().flat_map(|app| cluster_groups(app)).collect();
    // The worst groups sort last, so their state overwrites the others'. The rest of the key puts equal groups side by
    // side: apps with the same placement have the same groups, and in a large fleet each should be visited only once.
    groups.sort_by_key(|group| (Reverse(group.state), group.names.len(), group.names.first()));
    groups.dedup();
    let mut states = BTreeMap::new();
    for group in groups {
        states.extend(group.names.iter().map(|name| (name, group.state)));
    }
    states.into_iter().map(|(name, state)| (name.clone(), state)).collect()
}
