//! Keeps track of which apps depend on which.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::AppId;

/// Indirect dependencies are included, since they can close a cycle. Apps with no `dependsOn` cost nothing here.
#[derive(Default)]
pub(crate) struct DependencyIndex {
    dependencies_of: BTreeMap<AppId, Vec<AppId>>,
    dependents_of: BTreeMap<AppId, BTreeSet<AppId>>,
}

impl DependencyIndex {
    pub fn set(&mut self, id: &AppId, dependencies: Vec<AppId>) {
        for former in self.dependencies_of.remove(id).into_iter().flatten() {
            if self.dependents_of.get_mut(&former).is_some_and(|apps| apps.remove(id) && apps.is_empty()) {
                self.dependents_of.remove(&former);
            }
        }
        for dependency in &dependencies {
            self.dependents_of.entry(dependency.clone()).or_default().insert(id.clone());
        }
        if !dependencies.is_empty() {
            self.dependencies_of.insert(id.clone(), dependencies);
        }
    }

    pub fn dependents(&self, id: &AppId) -> impl Iterator<Item = &AppId> + use<'_> {
        self.dependents_of.get(id).into_iter().flatten()
    }
}
