//! Which namespaces the agent writes to. It makes missing ones, and never deletes one.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_daemon::{api, lock};
use flotilla_proto::{AgentReason, Cause, label};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::PostParams, core::ObjectMeta};
use wildmatch::WildMatch;

use crate::{member::failed, options::Options};

/// How long a namespace counts as allowed without being read again.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

pub struct Namespaces {
    /// The agent's own, and the hub's.
    reserved: [String; 2],
    allowed: Vec<WildMatch>,
    labels_for_new: BTreeMap<String, String>,
    admitted: Mutex<BTreeMap<String, Instant>>,
}

impl Namespaces {
    pub fn new(options: &Options, hub_namespace: &str) -> Self {
        let mut labels_for_new =
            BTreeMap::from([("pod-security.kubernetes.io/enforce".into(), "baseline".into())]);
        labels_for_new.extend(options.namespace_labels.iter().cloned());
        labels_for_new.insert(label::ALLOW.into(), "true".into());
        Self {
            reserved: [options.namespace.clone(), hub_namespace.to_owned()],
            allowed: options.allow_namespaces.iter().map(|glob| WildMatch::new(glob)).collect(),
            labels_for_new,
            admitted: Mutex::default(),
        }
    }

    pub(super) async fn admit(&self, client: &Client, name: &str) -> Result<(), Cause> {
        if lock(&self.admitted).get(name).is_some_and(|at| at.elapsed() < TRUSTED_FOR) {
            return Ok(());
        }
        self.check_name(name)?;
        let namespace = api::call(self.read_or_make(client, name)).await;
        let namespace = namespace.map_err(|error| failed(&format!("make the namespace {name}"), &error))?;
        self.check_existing(name, namespace.labels())?;

        let mut admitted = lock(&self.admitted);
        admitted.retain(|_, at| at.elapsed() < TRUSTED_FOR);
        admitted.insert(name.to_owned(), Instant::now());
        Ok(())
    }

    /// After a failed write, since the namespace may have been deleted.
    pub(super) fn forget(&self, name: &str) {
        lock(&self.admitted).remove(name);
    }

    fn check_name(&self, name: &str) -> Result<(), Cause> {
        if name.starts_with("kube-") || self.reserved.iter().any(|reserved| reserved == name) {
            let message = format!(
                "the namespace {name} is reserved for Kubernetes or Flotilla; move the WebApp to another"
            );
            return Err(Cause::new(AgentReason::NamespaceNotAllowed, message));
        }
        Ok(())
    }

    fn check_existing(&self, name: &str, labels: &BTreeMap<String, String>) -> Result<(), Cause> {
        if labels.get(label::ALLOW).is_some_and(|value| value == "true")
            || self.allowed.iter().any(|glob| glob.matches(name))
        {
            return Ok(());
        }
        let message = format!(
            "the member has its own namespace {name}; to share it, run `kubectl label namespace {name} {}=true` there, and allow 30 s",
            label::ALLOW
        );
        Err(Cause::new(AgentReason::NamespaceNotAllowed, message))
    }

    async fn read_or_make(&self, client: &Client, name: &str) -> kube::Result<Namespace> {
        let namespaces = Api::<Namespace>::all(client.clone());
        if let Some(namespace) = namespaces.get_opt(name).await? {
            return Ok(namespace);
        }
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: Some(self.labels_for_new.clone()),
            ..ObjectMeta::default()
        };
        match namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await
        {
            Err(error) if api::code(&error) == Some(409) => namespaces.get(name).await,
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn namespaces(allowed: &str) -> Namespaces {
        Namespaces::new(
            &Options::parse_from(["agent", "--namespace=agent", "--allow-namespaces", allowed]),
            "hub",
        )
    }

    #[test]
    fn no_glob_opens_a_reserved_namespace() {
        let open = ["kube-system", "kube-x", "agent", "hub", "shop"]
            .map(|name| namespaces("*").check_name(name).is_ok());
        assert_eq!(open, [false, false, false, false, true]);
    }

    #[test]
    fn an_existing_namespace_needs_the_label_or_a_glob() {
        let (namespaces, labelled) =
            (namespaces("team-*,shop"), [(label::ALLOW.into(), "true".into())].into());
        let open =
            ["team-a", "shop", "bank"].map(|name| namespaces.check_existing(name, &BTreeMap::new()).is_ok());
        assert_eq!(open, [true, true, false]);
        assert_eq!(namespaces.check_existing("bank", &labelled), Ok(()));
    }
}
