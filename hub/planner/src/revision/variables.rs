//! The cluster variables `$(cluster.name)` and `$(cluster.labels.KEY)`.
//!
//! Writing `$$(cluster.` escapes one. All other text stays as typed.

use std::collections::BTreeSet;

use flotilla_crds::blocks::StringMap;
use flotilla_proto::ClusterName;

pub(crate) const OPENING: &str = "$(cluster.";

/// Given the text after an [`OPENING`], returns the name of the variable if it is a valid one.
fn leading_name(rest: &str) -> Option<&str> {
    let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c))?;
    let name = Some(&rest[..length]).filter(|_| rest[length..].starts_with(')'))?;
    (name == "name" || name.strip_prefix("labels.").is_some_and(|key| !key.is_empty())).then_some(name)
}

pub(super) fn named_in(text: &str) -> BTreeSet<String> {
    text.split(OPENING).skip(1).filter_map(leading_name).map(str::to_owned).collect()
}

/// Returns a variable's value on a cluster, or `None` if the cluster lacks the label.
pub(crate) fn value<'a>(name: &str, cluster: &'a ClusterName, labels: &'a StringMap) -> Option<&'a str> {
    name.strip_prefix("labels.").map_or(Some(cluster.as_str()), |key| labels.get(key).map(String::as_str))
}

pub(crate) fn expand(mut text: &str, cluster: &ClusterName, labels: &StringMap) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((prefix, rest)) = text.split_once(OPENING) {
        let escaped = prefix.strip_suffix('$');
        expanded += escaped.unwrap_or(prefix);
        text = rest;
        match leading_name(rest).filter(|_| escaped.is_none()) {
            Some(name) => {
                let missing =
                    || format!("the cluster has no label for {OPENING}{name}); add it to the MemberCluster");
                expanded += value(name, cluster, labels).ok_or_else(missing)?;
                text = &rest[name.len() + 1..];
            }
            None => expanded += OPENING,
        }
    }
    Ok(expanded + text)
}

/// Text that starts like a variable and is not escaped.
pub(crate) struct Mention {
    pub text: String,
    /// Whether it has one of the two forms.
    pub is_variable: bool,
}

pub(crate) fn mentions(text: &str) -> impl Iterator<Item = Mention> {
    text.match_indices(OPENING).filter(|(at, _)| !text[..*at].ends_with('$')).map(|(at, _)| {
        let rest = &text[at + OPENING.len()..];
        let written: String = rest.split_inclusive(')').take(1).flat_map(str::chars).take(80).collect();
        Mention {
            text: format!("{OPENING}{}", written.escape_debug()),
            is_variable: leading_name(rest).is_some(),
        }
    })
}

/// Returns text that expands to exactly `text`.
pub fn escape_variables(text: &str) -> String {
    text.replace(OPENING, "$$(cluster.")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn expand_on_fra(text: &str) -> Result<String, String> {
        expand(text, &ClusterName::new("fra-1"), &[("example.com/region".into(), "eu".into())].into())
    }

    #[test]
    fn only_the_two_forms_are_replaced() {
        assert_eq!(
            expand_on_fra("$(cluster.name).$(cluster.labels.example.com/region)").unwrap(),
            "fra-1.eu"
        );
        assert_eq!(expand_on_fra("$$(cluster.name)").unwrap(), "$(cluster.name)");
        for text in [
            "$(HOME) $$(HOME) ${cluster.name}",
            "$(cluster.nam)",
            "$(cluster.name",
            "$(cluster.labels.)",
            "東$(cluster.京)",
        ] {
            assert_eq!(expand_on_fra(text).unwrap(), text);
        }
        assert!(
            expand_on_fra("$(cluster.labels.zone)")
                .unwrap_err()
                .contains("no label for $(cluster.labels.zone)")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn escaped_text_comes_back_as_it_was(text in r"(\$|\(|\)|\$\(cluster\.|name|labels\.x|語){0,12}") {
            prop_assert_eq!(expand_on_fra(&escape_variables(&text)), Ok(text));
        }
    }
}
