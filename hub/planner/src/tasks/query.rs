//! Puts a cluster's name and labels into a PromQL query, as text and never as syntax.

use flotilla_crds::blocks::StringMap;
use flotilla_proto::ClusterName;
use serde_json::json;

use crate::revision::variables;

/// The limit for a query with its variables filled in, as JSON.
const MAX_EXPANDED_BYTES: usize = 3072;
const REGEX_SYNTAX: &str = r"\.+*?()|[]{}^$";

/// One piece of a query.
#[derive(Debug, PartialEq, Eq)]
enum Piece<'a> {
    Syntax(&'a str),
    /// What is between two quotes. `is_regex` says that it follows `=~` or `!~`.
    Quoted {
        text: &'a str,
        quote: char,
        is_regex: bool,
    },
    Comment(&'a str),
}

/// Splits a query as Prometheus does. The quotes themselves are syntax.
fn split(mut rest: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut follows_regex_operator) = (Vec::new(), false);
    while let Some(start) = rest.find(['"', '\'', '`', '#']) {
        let (syntax, opening) = (rest[..start].trim_end(), char::from(rest.as_bytes()[start]));
        follows_regex_operator =
            syntax.ends_with("=~") || syntax.ends_with("!~") || (follows_regex_operator && syntax.is_empty());
        pieces.push(Piece::Syntax(&rest[..=start]));
        rest = &rest[start + 1..];
        if opening == '#' {
            let comment;
            (comment, rest) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
            pieces.push(Piece::Comment(comment));
            continue;
        }
        let mut is_escaped = false;
        let is_closing = |next: char| {
            let closes = next == opening && !is_escaped;
            is_escaped = next == '\\' && !is_escaped && opening != '`';
            closes
        };
        // A string that is never closed is left for Prometheus to refuse.
        let Some(end) = rest.find(is_closing) else { break };
        let is_regex = std::mem::take(&mut follows_regex_operator);
        pieces.extend([
            Piece::Quoted { text: &rest[..end], quote: opening, is_regex },
            Piece::Syntax(&rest[end..=end]),
        ]);
        rest = &rest[end + 1..];
    }
    pieces.push(Piece::Syntax(rest));
    pieces
}

/// Refuses a variable whose value could be read as anything but text.
pub(super) fn validate(query: &str) -> Result<(), String> {
    for piece in split(query) {
        match piece {
            Piece::Syntax(text) if let Some(mention) = variables::mentions(text).next() => {
                return Err(format!(
                    "has {} outside quotes; variables work only in a quoted string, such as {{cluster=\"$(cluster.name)\"}}",
                    mention.text
                ));
            }
            Piece::Quoted { text, .. } if text.contains(r"\$(cluster.") => {
                return Err("has a backslash before a variable; write $$(cluster. to keep it as typed".into());
            }
            Piece::Quoted { text, .. }
                if let Some(mention) = variables::mentions(text).find(|mention| !mention.is_variable) =>
            {
                return Err(format!(
                    "has {}, which is no variable; the two forms are $(cluster.name) and $(cluster.labels.KEY)",
                    mention.text
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the query as it is sent to a cluster. The query must have passed [`validate`].
pub(crate) fn expand(query: &str, cluster: &ClusterName, labels: &StringMap) -> Result<String, String> {
    let mut expanded = String::new();
    for piece in split(query) {
        match piece {
            Piece::Quoted { text, quote, is_regex } if text.contains(variables::OPENING) => {
                // A cluster's name is a DNS label, which needs no escaping.
                let escaped = labels
                    .iter()
                    .filter_map(|(key, value)| Some((key.clone(), escape(value, quote, is_regex)?)));
                expanded += &variables::expand(text, cluster, &escaped.collect())?;
            }
            Piece::Syntax(text) | Piece::Comment(text) | Piece::Quoted { text, .. } => expanded += text,
        }
    }
    check_size(&expanded).map(|()| expanded)
}

pub(super) fn check_size(query: &str) -> Result<(), String> {
    if json!(query).to_string().len() > MAX_EXPANDED_BYTES {
        return Err(format!(
            "the query takes over {MAX_EXPANDED_BYTES} bytes; move some of it into a recording rule"
        ));
    }
    Ok(())
}

/// Returns `None` if the value cannot be written between these quotes. No valid label value is like that.
fn escape(value: &str, quote: char, is_regex: bool) -> Option<String> {
    let with_backslashes = |text: &str, special: &dyn Fn(char) -> bool| -> String {
        text.chars().flat_map(|next| special(next).then_some('\\').into_iter().chain([next])).collect()
    };
    let literal = with_backslashes(value, &|next| is_regex && REGEX_SYNTAX.contains(next));
    match quote {
        '`' => Some(literal).filter(|literal| !literal.contains('`')),
        _ => Some(with_backslashes(&literal, &|next| next == quote || next == '\\')),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn expand_with(query: &str, zone: &str) -> Result<String, String> {
        validate(query)?;
        expand(query, &ClusterName::new("fra-1"), &[("zone".into(), zone.into())].into())
    }

    #[test]
    fn a_value_is_escaped_for_the_string_that_it_lands_in() {
        let query = r#"up{a="$(cluster.labels.zone)",b=~ "$(cluster.labels.zone)-.*",c!~`$(cluster.labels.zone)`} # it's $(cluster.name)"#;
        assert_eq!(
            expand_with(query, "eu.1").unwrap(),
            r#"up{a="eu.1",b=~ "eu\\.1-.*",c!~`eu\.1`} # it's $(cluster.name)"#
        );
    }

    #[test]
    fn a_variable_that_could_become_syntax_is_refused() {
        for (query, error) in [
            ("rate(up[$(cluster.labels.zone)])", "outside quotes"),
            (r#"up{a="\"", $(cluster.name)="x"}"#, "outside quotes"),
            (r#"up{a="$(cluster.name)"#, "outside quotes"),
            (r#"up{a="\$(cluster.name)"}"#, "backslash"),
            (r#"up{a="$(cluster.nam)"}"#, "no variable"),
            (r#"up{a="$(cluster.labels.rack)"}"#, "no label"),
        ] {
            assert!(expand_with(query, "eu").unwrap_err().contains(error), "{query}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..ProptestConfig::default() })]

        #[test]
        fn no_value_changes_the_syntax_of_a_query(zone in r#"["'`\\#}{a.語 ]{0,8}"#, quote in "[\"'`]", operator in "=|=~") {
            let query = format!("up{{zone{operator}{quote}$(cluster.labels.zone){quote}}} > 0");
            let syntax = |query| Vec::from_iter(split(query).into_iter().filter(|piece| !matches!(piece, Piece::Quoted { .. })));
            match expand_with(&query, &zone) {
                Ok(expanded) => prop_assert_eq!(syntax(&expanded), syntax(&query)),
                Err(_) => prop_assert!(quote == "`" && zone.contains('`')),
            }
        }
    }
}
