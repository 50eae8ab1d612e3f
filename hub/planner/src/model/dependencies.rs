//! The other apps of its namespace that an app depends on, directly or through others.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use flotilla_crds::{Stored, WebApp, condition::Reason};

use super::{copy::AppCopies, explanation::Explanation};

#[derive(Clone)]
pub struct DependencyState {
    pub app: Arc<Stored<WebApp>>,
    /// `None` in a preview, which has only the status to go by.
    pub copies: Option<Arc<AppCopies>>,
}

/// By name. An app that does not exist is listed as `None`.
#[derive(Clone, Default)]
pub struct Dependencies(BTreeMap<String, Option<DependencyState>>);

pub(crate) fn direct_dependencies(app: &Stored<WebApp>) -> impl Iterator<Item = &str> {
    app.spec.iter().flat_map(|spec| spec.depends_on.iter().flatten()).map(|other| other.name.as_str())
}

impl Dependencies {
    /// Follows `dependsOn` from an app. `find` looks up an app of the same namespace by name.
    pub fn collect(app: &Stored<WebApp>, find: impl Fn(&str) -> Option<DependencyState>) -> Self {
        let mut found = BTreeMap::new();
        let mut to_visit: Vec<_> = direct_dependencies(app).map(str::to_owned).collect();
        while let Some(name) = to_visit.pop() {
            found.entry(name).or_insert_with_key(|name| {
                let state = find(name).filter(|state| state.app.metadata.deletion_timestamp.is_none())?;
                to_visit.extend(direct_dependencies(&state.app).map(str::to_owned));
                Some(state)
            });
        }
        Self(found)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&DependencyState> {
        self.0.get(name)?.as_ref()
    }

    /// Says what is wrong with the `dependsOn` of the app that these were collected for, if anything is.
    pub(crate) fn fault(&self, name: &str, app: &Stored<WebApp>) -> Option<Explanation> {
        let missing = direct_dependencies(app).find(|other| self.get(other).is_none());
        missing
            .map(explain_missing)
            .or_else(|| direct_dependencies(app).find_map(|first| self.cycle(name, first)))
    }

    /// Describes the shortest way from `first`, on which the app `name` depends, back to that app.
    pub(crate) fn cycle(&self, name: &str, first: &str) -> Option<Explanation> {
        if !self.0.contains_key(name) {
            return None;
        }
        let (mut reached_from, mut to_visit) = (BTreeMap::from([(first, name)]), VecDeque::from([first]));
        while !reached_from.contains_key(name) {
            let current = to_visit.pop_front()?;
            for next in self.get(current).into_iter().flat_map(|state| direct_dependencies(&state.app)) {
                reached_from.entry(next).or_insert_with(|| {
                    to_visit.push_back(next);
                    current
                });
            }
        }
        let mut path = vec![name];
        while let Some(&before) = reached_from.get(path[0]).filter(|&&before| before != name) {
            path.insert(0, before);
        }
        let message =
            format!("dependsOn forms a cycle, so take one of its steps out: {name} -> {}", path.join(" -> "));
        Some(Explanation::new(Reason::DependencyCycle, message))
    }
}

pub(crate) fn explain_missing(name: &str) -> Explanation {
    let message =
        format!("dependsOn names {name}, which is no WebApp of this namespace; create it, or take it out");
    Explanation::new(Reason::DependencyMissing, message)
}
