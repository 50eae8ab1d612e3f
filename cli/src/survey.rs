//! Gathers what the planner needs to know about an app's surroundings.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_crds::{MemberCluster, Stored, blocks::StringMap};
use flotilla_planner::{Fleet, Member, StoredRevision, preview::Setting};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Namespace};
use kube::{Api, ResourceExt, api::ListParams};

use crate::{app::App, cluster, connect::Session};

#[derive(Clone)]
pub struct Survey {
    pub fleet: Fleet,
    namespaces: BTreeMap<String, StringMap>,
    now: Timestamp,
}

impl Survey {
    pub async fn take(session: &Session) -> Result<Self> {
        let members =
            session.call("list the clusters", cluster::members(session).list(&ListParams::default())).await?;
        let mut survey = Self { fleet: Fleet::new(), namespaces: BTreeMap::new(), now: Timestamp::now() };
        members.iter().for_each(|member| survey.put(member));
        Ok(survey)
    }

    pub fn put(&mut self, member: &Stored<MemberCluster>) {
        self.fleet.insert(ClusterName::new(&member.name_any()), Member::as_reported(member, self.now));
    }

    /// Reads a namespace's labels, if some cluster admits by them. Few users need the right to do that.
    pub async fn visit(&mut self, session: &Session, namespace: &str) -> Result<()> {
        let by_label =
            |member: &Member| member.spec.namespaces.as_ref().is_some_and(|own| own.selector.is_some());
        if !self.namespaces.contains_key(namespace) && self.fleet.values().any(by_label) {
            let api = Api::<Namespace>::all(session.client.clone());
            let found = session.call("read the namespace's labels", api.get_metadata_opt(namespace)).await?;
            self.namespaces.extend(found.map(|found| (namespace.to_owned(), found.labels().clone())));
        }
        Ok(())
    }

    pub fn setting<'a>(
        &'a self,
        id: &'a AppId,
        app: &'a App,
        revisions: &'a [StoredRevision],
    ) -> Setting<'a> {
        let namespace_labels = self.namespaces.get(&*id.namespace);
        Setting { id, app, revisions, fleet: &self.fleet, namespace_labels, now: self.now }
    }
}

pub async fn revisions(session: &Session, id: &AppId) -> Result<Vec<StoredRevision>> {
    let api = Api::<ControllerRevision>::namespaced(session.client.clone(), &id.namespace);
    let params = ListParams::default().labels(&StoredRevision::selector(Some(&id.name)));
    let listed = session.call("list the app's revisions", api.list(&params)).await?;
    Ok(listed.into_iter().filter_map(StoredRevision::read).map(|(_, revision)| revision).collect())
}
