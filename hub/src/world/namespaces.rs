//! The labels of the hub's namespaces, by which clusters admit them.

use flotilla_crds::blocks::StringMap;
use flotilla_daemon::watch::Change;

use super::{Cache, World};

impl World {
    pub fn observe_namespaces(&mut self, change: Change<(String, StringMap)>) {
        match change {
            Change::Broken => self.distrust(Cache::Namespaces),
            Change::Listed(namespaces) => {
                self.namespaces = namespaces.into_iter().collect();
                self.mend(Cache::Namespaces);
            }
            Change::Applied((name, labels)) if self.namespaces.get(&name) == Some(&labels) => {}
            Change::Applied((name, labels)) => {
                self.wake_namespace(&name);
                self.namespaces.insert(name, labels);
            }
            Change::Deleted((name, _)) => _ = self.namespaces.remove(&name),
        }
    }
}
