//! The kinds of object that a member takes, as its agent has announced them.

use std::collections::BTreeSet;

use flotilla_proto::{GroupKind, capability};
use serde_json::json;

/// Returns each kind as `Kind.group`. An agent from before `--allow-kinds` names only the kinds of the first release.
pub fn allowed_kinds(capabilities: &[String]) -> BTreeSet<String> {
    let base_kinds = capability::BASE_KINDS
        .into_iter()
        .filter(|(api_version, kind)| capabilities.contains(&capability::for_kind(api_version, kind)))
        .filter_map(|(api_version, kind)| GroupKind::of(&json!({"apiVersion": api_version, "kind": kind})));
    let named = capabilities.iter().filter_map(|name| name.strip_prefix(capability::ALLOWED_KIND_PREFIX));
    base_kinds.map(|kind| kind.to_string()).chain(named.map(String::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_listed_once_however_the_agent_names_it() {
        let capabilities =
            ["apps/v1/Deployment", "v1/Service", "allows:Service", "allows:CronJob.batch", "whole-apps"];
        let kinds = allowed_kinds(&capabilities.map(String::from));
        assert_eq!(Vec::from_iter(kinds), ["CronJob.batch", "Deployment.apps", "Service"]);
    }
}
