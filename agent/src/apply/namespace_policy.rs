//! Decides which namespaces the agent may write to, and how it labels those that it creates.

use std::collections::BTreeMap;

use flotilla_proto::{AgentReason, Cause, label};
use wildmatch::WildMatch;

use crate::options::AgentOptions;

pub struct NamespacePolicy {
    /// The agent's namespace and the hub's.
    reserved: [String; 2],
    allowed_globs: Vec<WildMatch>,
    pub labels_for_new: BTreeMap<String, String>,
}

impl NamespacePolicy {
    pub fn new(options: &AgentOptions, hub_namespace: &str) -> Self {
        let mut labels_for_new =
            BTreeMap::from([("pod-security.kubernetes.io/enforce".into(), "baseline".into())]);
        labels_for_new.extend(options.namespace_labels.iter().cloned());
        labels_for_new.insert(label::ALLOW.into(), "true".into());
        Self {
            reserved: [options.namespace.clone(), hub_namespace.to_owned()],
            allowed_globs: options.allow_namespaces.iter().map(|glob| WildMatch::new(glob)).collect(),
            labels_for_new,
        }
    }

    /// Refuses a namespace that no app may ever use.
    pub fn check_name(&self, name: &str) -> Result<(), Cause> {
        if name.starts_with("kube-") || self.reserved.iter().any(|reserved| reserved == name) {
            let message = format!(
                "the namespace {name} is reserved for Kubernetes or Flotilla; move the WebApp to another"
            );
            return Err(Cause::new(AgentReason::NamespaceNotAllowed, message));
        }
        Ok(())
    }

    /// Refuses an existing namespace unless it has the label that allows apps, or `--allow-namespaces` matches it.
    pub fn check_existing(&self, name: &str, labels: &BTreeMap<String, String>) -> Result<(), Cause> {
        if labels.get(label::ALLOW).is_some_and(|value| value == "true")
            || self.allowed_globs.iter().any(|glob| glob.matches(name))
        {
            return Ok(());
        }
        let message = format!(
            "the member has its own namespace {name}; to share it, run `kubectl label namespace {name} {}=true` there, and allow 30 s",
            label::ALLOW
        );
        Err(Cause::new(AgentReason::NamespaceNotAllowed, message))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn policy_allowing(globs: &str) -> NamespacePolicy {
        let options = AgentOptions::parse_from(["agent", "--namespace=agent", "--allow-namespaces", globs]);
        NamespacePolicy::new(&options, "hub")
    }

    #[test]
    fn no_glob_allows_a_reserved_namespace() {
        let is_allowed = |name| policy_allowing("*").check_name(name).is_ok();
        assert_eq!(
            ["kube-system", "kube-x", "agent", "hub", "shop"].map(is_allowed),
            [false, false, false, false, true]
        );
    }

    #[test]
    fn an_existing_namespace_needs_the_label_or_a_glob() {
        let policy = policy_allowing("team-*,shop");
        let is_allowed_without_label = |name| policy.check_existing(name, &BTreeMap::new()).is_ok();
        assert_eq!(["team-a", "shop", "bank"].map(is_allowed_without_label), [true, true, false]);
        assert_eq!(policy.check_existing("bank", &[(label::ALLOW.into(), "true".into())].into()), Ok(()));
    }
}
