//! A model of the hub's API server: resource versions, conditional writes, finalizers, garbage collection and watches.

use std::{collections::BTreeMap, rc::Rc};

use flotilla_crds::{DnsEndpoint, FleetPolicy, MemberCluster, Stored, WebApp};
use flotilla_daemon::watch::WatchEvent;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::{Resource, ResourceExt, core::Status};

/// How many events of one kind a watch has delivered, or `None` if it has yet to list.
pub type WatchPosition = Option<usize>;

pub fn api_error(code: u16) -> kube::Error {
    kube::Error::Api(Box::new(Status { code, message: code.to_string(), ..Status::default() }))
}

#[derive(Clone, Default)]
pub struct HubApiServer {
    pub apps: ObjectStore<Stored<WebApp>>,
    pub revisions: ObjectStore<ControllerRevision>,
    pub tombstones: ObjectStore<ConfigMap>,
    pub members: ObjectStore<Stored<MemberCluster>>,
    pub policies: ObjectStore<Stored<FleetPolicy>>,
    /// The Secrets that are labelled for delivery.
    pub source_secrets: ObjectStore<Secret>,
    pub kept_secrets: ObjectStore<Secret>,
    pub dns_endpoints: ObjectStore<DnsEndpoint>,
    /// The id of the hub process that holds the Lease.
    pub lease_holder: u64,
}

/// The objects of one kind.
#[derive(Clone)]
pub struct ObjectStore<K> {
    /// By name, since every app is in one namespace.
    pub objects: BTreeMap<String, K>,
    /// Every write so far. A write's number in this log, counted from 1, is its resource version.
    log: Vec<Rc<LoggedWrite<K>>>,
}

struct LoggedWrite<K> {
    object: K,
    is_deletion: bool,
}

impl<K> Default for ObjectStore<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new() }
    }
}

impl<K: Resource + Clone> ObjectStore<K> {
    /// Logs a write, and returns the object with its new resource version.
    fn log_write(&mut self, mut write: LoggedWrite<K>) -> K {
        write.object.meta_mut().resource_version = Some((self.log.len() + 1).to_string());
        let object = write.object.clone();
        self.log.push(write.into());
        object
    }

    pub fn put(&mut self, object: K) -> K {
        let object = self.log_write(LoggedWrite { object, is_deletion: false });
        self.objects.insert(object.name_any(), object.clone());
        object
    }

    pub fn remove(&mut self, name: &str) -> kube::Result<K> {
        let object = self.objects.remove(name).ok_or_else(|| api_error(404))?;
        Ok(self.log_write(LoggedWrite { object, is_deletion: true }))
    }

    pub fn get(&self, name: &str) -> kube::Result<K> {
        self.objects.get(name).cloned().ok_or_else(|| api_error(404))
    }

    /// Returns the object, or a conflict if it no longer has this version.
    pub fn get_at_version(&self, name: &str, version: Option<String>) -> kube::Result<K> {
        let object = self.get(name)?;
        if object.resource_version() == version { Ok(object) } else { Err(api_error(409)) }
    }

    /// Fails as a create would or, if the object has a resource version, as a replace would.
    pub fn check_can_save(&self, object: &K) -> kube::Result<()> {
        let name = object.name_any();
        match object.resource_version() {
            None if self.objects.contains_key(&name) => {
                Err(kube::Error::Api(Status::failure("it exists", "AlreadyExists").with_code(409).boxed()))
            }
            None => Ok(()),
            version => self.get_at_version(&name, version).map(drop),
        }
    }

    /// Changes the object, if it exists.
    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut K)) {
        if let Ok(mut object) = self.get(name) {
            change(&mut object);
            self.put(object);
        }
    }

    /// Returns a watch's next event, if there is one, and advances its position.
    pub fn next_event<T>(
        &self,
        position: &mut WatchPosition,
        parse: impl Fn(K) -> T,
    ) -> Option<WatchEvent<T>> {
        let Some(index) = position else {
            *position = Some(self.log.len());
            return Some(WatchEvent::Listed(self.objects.values().cloned().map(parse).collect()));
        };
        let write = self.log.get(*index)?;
        *index += 1;
        let object = parse(write.object.clone());
        Some(if write.is_deletion { WatchEvent::Deleted(object) } else { WatchEvent::Applied(object) })
    }

    /// Returns the objects as a watch at this position has them. One that has yet to list would get the present ones.
    pub fn objects_at(&self, position: WatchPosition) -> BTreeMap<String, K> {
        let writes = &self.log[..position.unwrap_or(self.log.len())];
        let last_writes: BTreeMap<_, _> =
            writes.iter().map(|write| (write.object.name_any(), write)).collect();
        let live = last_writes.into_iter().filter(|(_, write)| !write.is_deletion);
        live.map(|(name, write)| (name, write.object.clone())).collect()
    }

    /// Returns this position and each later one.
    pub fn positions_since(&self, position: WatchPosition) -> impl Iterator<Item = WatchPosition> {
        (position.unwrap_or(self.log.len())..=self.log.len()).map(Some)
    }

    /// Returns an object as it was at this position, and each later version. `None` means that it did not exist.
    pub fn versions_since(&self, position: WatchPosition, name: &str) -> Vec<Option<&K>> {
        let (earlier, later) = self.log.split_at(position.unwrap_or(self.log.len()));
        let is_named = |write: &&Rc<LoggedWrite<K>>| write.object.meta().name.as_deref() == Some(name);
        let writes =
            [earlier.iter().rfind(is_named)].into_iter().chain(later.iter().filter(is_named).map(Some));
        writes.map(|write| write.filter(|write| !write.is_deletion).map(|write| &write.object)).collect()
    }

    pub fn is_caught_up(&self, position: WatchPosition) -> bool {
        position == Some(self.log.len())
    }
}

impl HubApiServer {
    /// Stores a WebApp. One that is being deleted and has no finalizer left is removed, with its revisions.
    pub fn put_app(&mut self, app: Stored<WebApp>) -> Stored<WebApp> {
        let app = self.apps.put(app);
        if app.metadata.deletion_timestamp.is_some() && app.finalizers().is_empty() {
            self.apps.remove(&app.name_any()).ok();
            self.collect_garbage();
        }
        app
    }

    /// Removes the revisions whose owner is gone.
    pub fn collect_garbage(&mut self) {
        let app_exists =
            |uid: &String| self.apps.objects.values().any(|app| app.metadata.uid.as_ref() == Some(uid));
        let has_owner = |revision: &ControllerRevision| {
            revision.owner_references().iter().any(|owner| app_exists(&owner.uid))
        };
        let garbage = self.revisions.objects.values().filter(|revision| !has_owner(revision));
        for name in garbage.map(ResourceExt::name_any).collect::<Vec<_>>() {
            self.revisions.remove(&name).ok();
        }
    }
}
