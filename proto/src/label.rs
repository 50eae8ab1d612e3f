//! The labels that Flotilla sets and selects by.

use crate::Malformed;

/// The app that an object belongs to. It is also the only label in the pod selector.
pub const APP: &str = "flotilla.dev/app";
/// On the pods of a worker, a cron job or a hook: the app. They lack [`APP`], so that its Service does not select them.
pub const PROCESS_OF: &str = "flotilla.dev/process-of";
/// The name of a worker, a cron job or a hook, on its object and its pods.
pub const PROCESS: &str = "flotilla.dev/process";
/// On a hook's Job and its pods: `before` or `after`.
pub const HOOK: &str = "flotilla.dev/hook";
/// The labels that say whose an object is. A user's objects and patches may not set them.
pub const SET_BY_FLOTILLA: [&str; 6] = [APP, PROCESS_OF, PROCESS, HOOK, FLEET, HOLDS];
/// The fleet that a child or a record belongs to. An agent watches only the objects of its fleet.
pub const FLEET: &str = "flotilla.dev/fleet";
/// Which stored form a Secret or ConfigMap holds: `record`, `token` or `tombstone`.
pub const HOLDS: &str = "flotilla.dev/holds";
/// `"true"` on a member's namespace lets the agent write there.
pub const ALLOW: &str = "flotilla.dev/allow";
/// `"true"` on a MemberCluster makes it a target of apps that have no placement.
pub const DEFAULT: &str = "flotilla.dev/default";
/// `"true"` on a Secret beside a WebApp lets the hub deliver it.
pub const DELIVER: &str = "flotilla.dev/deliver";
/// The standard Kubernetes label for the tool that manages an object.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The standard Kubernetes label for an application's name.
pub const NAME: &str = "app.kubernetes.io/name";

/// Reads `KEY=VALUE` from a command line, by Kubernetes' rules for a label.
pub fn parse(text: &str) -> Result<(String, String), Malformed> {
    let is_segment = |segment: &str, max_length: usize| {
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        segment.len() <= max_length
            && segment.starts_with(is_alphanumeric)
            && segment.ends_with(is_alphanumeric)
            && segment.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
    };
    let is_key = |key: &str| match key.split_once('/') {
        Some((prefix, name)) => is_segment(prefix, 253) && is_segment(name, 63),
        None => is_segment(key, 63),
    };
    match text.split_once('=') {
        Some((key, value)) if is_key(key) && (value.is_empty() || is_segment(value, 63)) => {
            Ok((key.into(), value.into()))
        }
        _ => Err(Malformed(
            "expected KEY=VALUE, each of at most 63 letters, digits and inner '-', '_' or '.'".into(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_valid_kubernetes_labels_are_parsed() {
        assert_eq!(parse("flotilla.dev/default=true"), Ok(("flotilla.dev/default".into(), "true".into())));
        assert_eq!(parse("empty="), Ok(("empty".into(), String::new())));
        for bad in ["env", "=prod", "a b=c", "env=$(x)", "a/b/c=d", "env=-x"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
