//! The kinds that a member allows, from `--allow-kinds`.

use std::{collections::BTreeSet, str::FromStr};

use flotilla_proto::{
    GroupKind,
    capability::{self, DEFAULT_ALLOWED_KINDS},
    tenancy,
};

use super::kind::ChildKind;

/// A hub reads 128 capabilities of up to 128 bytes each, of which the base kinds take 18 and the features up to 10.
const MAX_KINDS: usize = 100;
const MAX_KIND_BYTES: usize = 128 - capability::ALLOWED_KIND_PREFIX.len();

/// The allowed kinds beyond the base ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedKinds(BTreeSet<ChildKind>);

impl AllowedKinds {
    pub fn contains(&self, kind: ChildKind) -> bool {
        kind.is_base() || self.0.contains(&kind)
    }

    /// Returns the capabilities of an agent that allows these kinds, and that writes the base kinds that it `supports`.
    pub fn capabilities(&self, supports: impl Fn(ChildKind) -> bool) -> Vec<String> {
        let base = || ChildKind::base().filter(|&kind| supports(kind));
        let allowed = base().chain(self.0.iter().copied());
        (base().filter_map(ChildKind::base_capability))
            .chain(
                [
                    capability::WHOLE_APPS,
                    capability::HOOKS,
                    capability::CHECKS,
                    capability::ENTRY_ADDRESSES,
                    capability::AUTOSCALER_STATUS,
                ]
                .map(String::from),
            )
            .chain(allowed.map(|kind| capability::for_allowed_kind(&kind.group_kind())))
            .collect()
    }
}

impl Default for AllowedKinds {
    fn default() -> Self {
        Self(DEFAULT_ALLOWED_KINDS.iter().filter_map(|name| parse_kind(name).ok()).collect())
    }
}

impl FromStr for AllowedKinds {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut kinds = BTreeSet::new();
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match name {
                "default" => kinds.extend(Self::default().0),
                _ => _ = kinds.insert(parse_kind(name).map_err(|error| format!("{name:?}: {error}"))?),
            }
        }
        kinds.retain(|kind| !kind.is_base());
        if kinds.len() > MAX_KINDS {
            return Err(format!("at most {MAX_KINDS} kinds can be allowed"));
        }
        Ok(Self(kinds))
    }
}

fn parse_kind(name: &str) -> Result<ChildKind, String> {
    let kind = GroupKind::from_str(name).map_err(|error| error.to_string())?;
    if tenancy::is_known_cluster_scoped(&kind) || kind.group == "flotilla.dev" || runs_once(&kind) {
        return Err(
            "no app can have this kind, as it is cluster-scoped, is Flotilla's own, or runs once".into()
        );
    }
    if name.len() > MAX_KIND_BYTES {
        return Err(format!("a kind and its group can have at most {MAX_KIND_BYTES} characters"));
    }
    match ChildKind::new(&kind).ok_or("there are too many kinds")? {
        kind if kind.row().holds_secrets => Err("use --accept-secrets to allow Secrets".into()),
        kind => Ok(kind),
    }
}

/// Returns whether objects of a kind run to an end. Repair would run them again.
pub fn runs_once(kind: &GroupKind) -> bool {
    matches!((kind.group.as_str(), kind.kind.as_str()), ("", "Pod") | ("batch", "Job"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(list: &str, kind: &str) -> bool {
        list.parse::<AllowedKinds>().unwrap().contains(parse_kind(kind).unwrap())
    }

    #[test]
    fn a_list_replaces_the_default_unless_it_names_it_and_base_kinds_are_always_allowed() {
        assert_eq!(AllowedKinds::default().0.len(), DEFAULT_ALLOWED_KINDS.len());
        assert!(!allows("default", "Role.rbac.authorization.k8s.io"));
        assert!(!allows("Widget.example.com", "CronJob.batch"));
        assert!(allows("Widget.example.com,default", "CronJob.batch"));
        assert!(allows("", "Deployment.apps"));
    }

    #[test]
    fn a_kind_that_no_app_can_have_is_refused() {
        for list in ["Pod", "Job.batch", "Namespace", "Secret", "WebApp.flotilla.dev", "*", "widgets"] {
            assert!(list.parse::<AllowedKinds>().unwrap_err().contains(list));
        }
    }

    #[test]
    fn the_longest_list_fits_in_what_a_hub_reads() {
        let list = |count| (0..count).map(|index| format!("K{index}.example.org,")).collect::<String>();
        assert!(list(MAX_KINDS).parse::<AllowedKinds>().unwrap().capabilities(|_| true).len() < 128);
        assert!(list(MAX_KINDS + 1).parse::<AllowedKinds>().is_err());
    }
}
