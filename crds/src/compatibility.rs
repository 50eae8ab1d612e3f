//! Checks that the CRDs still take every object that a release took, and still keep every field.

use serde_json::{Value, json};

use crate::definitions;

const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
const FIXED: [&str; 6] = [
    "type",
    "default",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-map-type",
    "x-kubernetes-preserve-unknown-fields",
];

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Spells out all that follows from a rule of the form `type(self) == int ? BOUNDS : self.matches('PATTERN')`, so that a
/// schema which says the same with keywords is seen to take the same values.
fn with_implied_keywords(schema: &Value) -> Value {
    let parse = |rule: &Value| {
        let rest = rule["rule"].as_str()?.strip_prefix("type(self) == int ? self >= ")?;
        let (minimum, rest) = rest.split_once(" && self <= ")?;
        let (maximum, rest) = rest.split_once(" : self.matches('")?;
        Some((
            minimum.parse::<i64>().ok()?,
            maximum.parse::<i64>().ok()?,
            rest.strip_suffix("')")?.to_owned(),
        ))
    };
    let (mut schema, mut rules) = (schema.clone(), items(&schema["x-kubernetes-validations"]).to_vec());
    if let Some((minimum, maximum, pattern)) = rules.iter().find_map(parse) {
        let is_one_group = pattern.starts_with("^(") && pattern.matches('(').count() == 1;
        if is_one_group && pattern.ends_with(")%$") {
            rules.push(json!({"rule": "type(self) in [int] || self.endsWith('%')"}));
        }
        (schema["minimum"], schema["maximum"], schema["pattern"]) =
            (json!(minimum), json!(maximum), json!(pattern));
        schema["x-kubernetes-validations"] = rules.into();
    }
    schema
}

/// A new rule counts as a break even if it concerns only new fields, since that cannot be told from its text.
fn compare(path: &str, old: &Value, new: &Value, breaks: &mut Vec<String>) {
    if new.is_null() {
        return breaks.push(format!("{path} is gone"));
    }
    let old = &with_implied_keywords(old);
    let is_tighter = |key: &str, sign: f64| {
        new[key]
            .as_f64()
            .is_some_and(|bound| old[key].as_f64().is_none_or(|before| (bound - before) * sign > 0.0))
    };
    let rules = |schema: &'_ Value| {
        items(&schema["x-kubernetes-validations"]).iter().map(|rule| rule["rule"].clone()).collect::<Vec<_>>()
    };
    let changed = FIXED.into_iter().filter(|key| old[key] != new[key]);
    let changed = changed
        .chain(["pattern", "format"].into_iter().filter(|key| !new[key].is_null() && old[key] != new[key]))
        .chain(LOWER_BOUNDS.into_iter().filter(|key| is_tighter(key, 1.0)))
        .chain(UPPER_BOUNDS.into_iter().filter(|key| is_tighter(key, -1.0)))
        .chain(
            items(&new["required"])
                .iter()
                .any(|field| !items(&old["required"]).contains(field))
                .then_some("required"),
        )
        .chain(
            (new["enum"].is_array()
                && (old["enum"].is_null()
                    || items(&old["enum"]).iter().any(|word| !items(&new["enum"]).contains(word))))
            .then_some("enum"),
        )
        .chain(rules(new).iter().any(|rule| !rules(old).contains(rule)).then_some("a rule"));
    breaks.extend(changed.map(|what| format!("{path} has changed in {what}")));

    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        compare(&format!("{path}.{name}"), field, &new["properties"][name], breaks);
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object()) {
        compare(&format!("{path}[]"), &old[key], &new[key], breaks);
    }
}

#[test]
fn the_definitions_change_only_compatibly() {
    let (mut breaks, current) = (Vec::new(), json!(definitions()));
    let released: Value = serde_json::from_str(include_str!("../fixtures/crds-1.json")).unwrap();
    for (old, new) in
        items(&released).iter().zip(items(&current)).map(|(old, new)| (&old["spec"], &new["spec"]))
    {
        assert_eq!(
            (&old["group"], &old["names"], &old["scope"]),
            (&new["group"], &new["names"], &new["scope"])
        );
        for version in items(&old["versions"]) {
            let same = items(&new["versions"])
                .iter()
                .find(|own| own["name"] == version["name"] && own["served"] == true)
                .unwrap();
            assert_eq!(version["subresources"], same["subresources"]);
            let [old_schema, new_schema] =
                [version, same].map(|version| &version["schema"]["openAPIV3Schema"]);
            compare(old["names"]["kind"].as_str().unwrap(), old_schema, new_schema, &mut breaks);
        }
    }
    assert_eq!((items(&released).len(), breaks), (2, vec![]));
}

#[test]
fn each_kind_of_break_is_seen_and_a_loosening_is_not() {
    let old = json!({"type": "object", "properties": {"a": {"enum": ["x", "y"], "maxLength": 5}}});
    for (a, required, is_break) in [
        (json!({"enum": ["x", "y", "z"], "maxLength": 6}), json!([]), false),
        (json!({"enum": ["x"]}), json!([]), true),
        (json!({"maxLength": 4}), json!([]), true),
        (json!({"x-kubernetes-validations": [{"rule": "false"}]}), json!([]), true),
        (json!({}), json!(["a"]), true),
        (Value::Null, json!([]), true),
    ] {
        let mut breaks = Vec::new();
        compare(
            "",
            &old,
            &json!({"type": "object", "required": required, "properties": {"a": a, "new": {}}}),
            &mut breaks,
        );
        assert_eq!(!breaks.is_empty(), is_break, "{a}");
    }
}

#[test]
fn a_rule_may_become_keywords_that_say_the_same_and_no_stricter_ones() {
    let rule = |rule: &str| json!({"x-kubernetes-validations": [{"rule": rule}]});
    let old = rule("type(self) == int ? self >= 0 && self <= 9 : self.matches('^(1|2)%$')");
    for (new, is_break) in [
        (json!({"minimum": 0, "maximum": 9, "pattern": "^(1|2)%$"}), false),
        (rule("type(self) in [int] || self.endsWith('%')"), false),
        (json!({"minimum": 1}), true),
        (json!({"maximum": 8}), true),
        (json!({"pattern": "^1%$"}), true),
        (rule("type(self) == int"), true),
    ] {
        let mut breaks = Vec::new();
        compare("", &old, &new, &mut breaks);
        assert_eq!(!breaks.is_empty(), is_break, "{new}");
    }
}
