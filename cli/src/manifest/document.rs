//! Parses YAML or JSON documents. It follows kubectl's rules for duplicate keys, merge keys and numbers, and limits
//! the size of the result.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, anyhow};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Error, MergeKeyPolicy, NonFiniteFloatPolicy, budget::BudgetBreach};

// A few lines of nested aliases can expand to terabytes, so these limits apply after the aliases are expanded.
const MAX_VALUES: usize = 10_000_000;
const MAX_ALIASED_VALUES: usize = 2_000_000;
const MAX_TEXT_MIB: usize = 256;
const MAX_DEPTH: usize = 120;

pub struct ManifestDocument {
    pub value: Value,
    /// The path of each key that is written more than once, such as `spec.image`.
    pub duplicate_keys: Vec<String>,
}

pub fn parse_all(text: &str) -> Result<Vec<ManifestDocument>> {
    if let Ok(documents) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(documents);
    }
    let options = serde_saphyr::options! {
        // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal.
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::Reject,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        emit_comments: false,
        // A snippet of the input in an error could reveal a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_events: MAX_VALUES,
            max_depth: MAX_DEPTH,
            // The limits above already bound all of these.
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| anyhow!(friendly_message(&error).unwrap_or_else(|| error.to_string())))
}

/// Returns a message that tells the user what to do, for the errors whose default message would not.
fn friendly_message(error: &Error) -> Option<String> {
    let millions = |count: usize| count / 1_000_000;
    Some(match error {
        Error::AliasError { error, .. } => return friendly_message(error),
        Error::AliasReplayLimitExceeded { .. } => format!(
            "the aliases of one document expand to more than {} million values; use fewer of them",
            millions(MAX_ALIASED_VALUES)
        ),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it nests more than {MAX_DEPTH} levels deep; check its brackets and indentation")
        }
        Error::Budget { .. } => format!(
            "it holds more than {} million values or {MAX_TEXT_MIB} MiB of text once its aliases are expanded; split it into several files",
            millions(MAX_VALUES)
        ),
        Error::NonFiniteFloat { location, .. } => {
            format!(
                "line {} has a number that is infinite or too large; if it is text, put it in quotes",
                location.line()
            )
        }
        _ => return None,
    })
}

impl<'de> Deserialize<'de> for ManifestDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

fn scalar<E>(value: impl Into<Value>) -> Result<ManifestDocument, E> {
    Ok(ManifestDocument { value: value.into(), duplicate_keys: Vec::new() })
}

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = ManifestDocument;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<ManifestDocument, E> {
        scalar(())
    }

    fn visit_none<E>(self) -> Result<ManifestDocument, E> {
        scalar(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<ManifestDocument, E> {
        scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<ManifestDocument, E> {
        scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<ManifestDocument, E> {
        scalar(value)
    }

    /// Turns a whole number such as `3.0` into an integer. kubectl does the same, so it is valid in an integer field.
    fn visit_f64<E>(self, value: f64) -> Result<ManifestDocument, E> {
        if value.fract() == 0.0 && value.abs() < 1e15 { scalar(value as i64) } else { scalar(value) }
    }

    fn visit_str<E>(self, value: &str) -> Result<ManifestDocument, E> {
        scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<ManifestDocument, A::Error> {
        let (mut items, mut duplicate_keys) = (Vec::new(), Vec::new());
        while let Some(item) = access.next_element::<ManifestDocument>()? {
            duplicate_keys.extend(item.duplicate_keys.iter().map(|path| format!("{}.{path}", items.len())));
            items.push(item.value);
        }
        Ok(ManifestDocument { value: items.into(), duplicate_keys })
    }

    /// Lets the last value of a key win. kubectl does so even for a merge key (`<<`), although YAML says that the keys
    /// written in the mapping itself should win.
    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<ManifestDocument, A::Error> {
        let (mut fields, mut explicit_keys, mut duplicate_keys) = (Map::new(), BTreeSet::new(), Vec::new());
        while let Some((key, field)) = access.next_entry::<ManifestDocument, ManifestDocument>()? {
            let key = match key.value {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    return Err(serde::de::Error::custom(
                        "a key is not text; is a {{ template }} left unfilled?",
                    ));
                }
            };
            duplicate_keys.extend(field.duplicate_keys.iter().map(|path| format!("{key}.{path}")));
            if key == "<<"
                && let Some(merged) = merged_fields(&field.value)
            {
                duplicate_keys.extend(merged.keys().filter(|key| explicit_keys.contains(*key)).cloned());
                fields.extend(merged);
                continue;
            }
            if !explicit_keys.insert(key.clone()) {
                duplicate_keys.push(key.clone());
            }
            fields.insert(key, field.value);
        }
        Ok(ManifestDocument { value: fields.into(), duplicate_keys })
    }
}

/// Returns the fields that a merge key adds. If its value is a list of mappings, the first to have a key wins.
fn merged_fields(source: &Value) -> Option<Map<String, Value>> {
    let sources = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice);
    let mappings: Option<Vec<_>> = sources.iter().rev().map(Value::as_object).collect();
    Some(mappings?.into_iter().flat_map(Map::clone).collect())
}
