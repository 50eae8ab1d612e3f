//! Compares a live object with a desired one, allowing for what the API server adds and rewrites.

use flotilla_proto::quantity;
use serde_json::Value;

/// Returns whether `live` has every field of `desired`, with the same value. It may have other fields too.
pub fn contains(live: &Value, desired: &Value) -> bool {
    field_contains("", "", live, desired)
}

/// Returns the path of each of these fields of the spec that `desired` sets to another value than `live` has.
pub fn changed_spec_fields(live: &Value, desired: &Value, keys: &[&str]) -> Vec<String> {
    let has_changed = |key: &&&str| match &desired["spec"][**key] {
        Value::Null => false,
        Value::Array(items) if items.is_empty() && live["spec"][**key].is_null() => false,
        value => !contains(&live["spec"][**key], value),
    };
    keys.iter().filter(has_changed).map(|key| format!("spec.{key}")).collect()
}

/// Compares the values of the field `parent_key.key`.
fn field_contains(parent_key: &str, key: &str, live: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => {
            fields.iter().all(|(inner_key, field)| field_contains(key, inner_key, &live[inner_key], field))
        }
        Value::Array(desired_items) => live.as_array().is_some_and(|live_items| {
            live_items.len() == desired_items.len()
                && live_items.iter().zip(desired_items).all(|(live, desired)| contains(live, desired))
        }),
        _ => live == desired || (is_quantity_field(parent_key, key) && is_same_quantity(live, desired)),
    }
}

/// Returns whether the field holds a quantity. The API server rewrites those, for example `0.5` as `500m`.
fn is_quantity_field(parent_key: &str, key: &str) -> bool {
    matches!(
        (parent_key, key),
        ("limits" | "requests" | "overhead", _)
            | ("emptyDir", "sizeLimit")
            | ("resourceFieldRef", "divisor")
            | ("target", "value" | "averageValue")
    )
}

fn is_same_quantity(live: &Value, desired: &Value) -> bool {
    let parse = quantity::from_json;
    // The margin covers only the rounding of floating-point numbers.
    parse(live)
        .zip(parse(desired))
        .is_some_and(|(live, desired)| (live - desired).abs() <= desired.abs() * 1e-14)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_compare_by_value_and_other_fields_as_text() {
        for (parent_key, live, desired, is_same) in [
            ("requests", "100m", "0.1", true),
            ("limits", "1536Mi", "1.5Gi", true),
            ("limits", "1001m", "1", false),
            ("limits", "1G", "1Gi", false),
            ("data", "100m", "0.1", false),
        ] {
            let [live, desired] = [live, desired].map(|text| json!([{parent_key: {"cpu": text}}]));
            assert_eq!(contains(&live, &desired), is_same, "{live} and {desired}");
        }
    }
}
