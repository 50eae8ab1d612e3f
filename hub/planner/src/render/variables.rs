//! `$(cluster.name)` and `$(cluster.labels.KEY)`. `$$(cluster.` escapes, and all other text stays as typed.

use std::collections::BTreeSet;

use flotilla_crds::blocks::StringMap;
use flotilla_proto::ClusterName;

const OPENING: &str = "$(cluster.";

/// The variable that `rest`, which follows an opening, starts with.
fn name_at(rest: &str) -> Option<&str> {
    let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c))?;
    let name = Some(&rest[..length]).filter(|_| rest[length..].starts_with(')'))?;
    (name == "name" || name.strip_prefix("labels.").is_some_and(|key| !key.is_empty())).then_some(name)
}

pub(super) fn named_in(text: &str) -> BTreeSet<String> {
    text.split(OPENING).skip(1).filter_map(name_at).map(str::to_owned).collect()
}

pub(super) fn value<'a>(name: &str, cluster: &'a ClusterName, labels: &'a StringMap) -> Option<&'a str> {
    name.strip_prefix("labels.").map_or(Some(cluster.as_str()), |key| labels.get(key).map(String::as_str))
}

pub(super) fn expand(mut text: &str, cluster: &ClusterName, labels: &StringMap) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once(OPENING) {
        let escaped = before.strip_suffix('$');
        expanded += escaped.unwrap_or(before);
        text = rest;
        match name_at(rest).filter(|_| escaped.is_none()) {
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

/// The first thing in `text` that looks like a variable and is not escaped, and whether it is one. With
/// `skip_valid`, the first that is not.
pub(super) fn first_lookalike(text: &str, skip_valid: bool) -> Option<(String, bool)> {
    text.match_indices(OPENING).filter(|(at, _)| !text[..*at].ends_with('$')).find_map(|(at, _)| {
        let rest = &text[at + OPENING.len()..];
        let is_valid = name_at(rest).is_some();
        let written: String = rest.split_inclusive(')').take(1).flat_map(str::chars).take(80).collect();
        (!(is_valid && skip_valid)).then(|| (format!("{OPENING}{}", written.escape_debug()), is_valid))
    })
}

/// Text that expands to exactly `text`.
pub fn escape(text: &str) -> String {
    text.replace(OPENING, "$$(cluster.")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn on_fra(text: &str) -> Result<String, String> {
        expand(text, &ClusterName::new("fra-1"), &[("example.com/region".into(), "eu".into())].into())
    }

    #[test]
    fn only_the_two_forms_are_replaced() {
        assert_eq!(on_fra("$(cluster.name).$(cluster.labels.example.com/region)").unwrap(), "fra-1.eu");
        assert_eq!(on_fra("$$(cluster.name)").unwrap(), "$(cluster.name)");
        for text in [
            "$(HOME) $$(HOME) ${cluster.name}",
            "$(cluster.nam)",
            "$(cluster.name",
            "$(cluster.labels.)",
            "東$(cluster.京)",
        ] {
            assert_eq!(on_fra(text).unwrap(), text);
        }
        assert!(
            on_fra("$(cluster.labels.zone)").unwrap_err().contains("no label for $(cluster.labels.zone)")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn escaped_text_comes_back_as_it_was(text in r"(\$|\(|\)|\$\(cluster\.|name|labels\.x|語){0,12}") {
            prop_assert_eq!(on_fra(&escape(&text)), Ok(text));
        }
    }
}
