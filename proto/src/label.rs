//! The labels by which Flotilla knows its objects.

use crate::Malformed;

/// The app that an object belongs to. It is also the whole pod selector.
pub const APP: &str = "flotilla.dev/app";
/// The fleet that a child or a record belongs to. An agent watches only objects with its own.
pub const FLEET: &str = "flotilla.dev/fleet";
/// Which stored form a Secret or ConfigMap holds: `record`, `token` or `tombstone`.
pub const HOLDS: &str = "flotilla.dev/holds";
/// `"true"` on a member's namespace lets the agent write there.
pub const ALLOW: &str = "flotilla.dev/allow";
/// `"true"` on a MemberCluster makes it a target of apps that have no placement.
pub const DEFAULT: &str = "flotilla.dev/default";
/// `"true"` on a Secret beside a WebApp lets the hub deliver it.
pub const DELIVER: &str = "flotilla.dev/deliver";
/// Kubernetes' own label for the tool that manages an object.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Kubernetes' own label for an application's name.
pub const NAME: &str = "app.kubernetes.io/name";

/// Reads `KEY=VALUE` from a command line, by Kubernetes' rules for a label.
pub fn parse(text: &str) -> Result<(String, String), Malformed> {
    let is_word = |word: &str, longest: usize| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.len() <= longest
            && word.starts_with(is_edge)
            && word.ends_with(is_edge)
            && word.chars().all(|c| is_edge(c) || "-_.".contains(c))
    };
    let is_key = |key: &str| match key.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && is_word(name, 63),
        None => is_word(key, 63),
    };
    match text.split_once('=') {
        Some((key, value)) if is_key(key) && (value.is_empty() || is_word(value, 63)) => {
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
    fn only_what_kubernetes_takes_for_a_label_is_read() {
        assert_eq!(parse("flotilla.dev/default=true"), Ok(("flotilla.dev/default".into(), "true".into())));
        assert_eq!(parse("empty="), Ok(("empty".into(), String::new())));
        for bad in ["env", "=prod", "a b=c", "env=$(x)", "a/b/c=d", "env=-x"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
