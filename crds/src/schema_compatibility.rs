//! Checks that the CRDs still accept every object that the last release accepted, and still have every field.

use serde_json::{Value, json};

use crate::definitions;

const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
const IMMUTABLE_KEYWORDS: [&str; 6] = [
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

/// Adds the keywords that a rule of the form `type(self) == int ? BOUNDS : self.matches('PATTERN')` implies.
/// A schema that uses keywords in place of that rule then counts as accepting the same values.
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

/// Returns whether a rule has the form `!self.?PATH.hasValue() || ...`, for a field that the old schema lacks.
fn concerns_only_a_new_field(rule: &Value, old: &Value) -> bool {
    let guard = rule.as_str().and_then(|rule| rule.strip_prefix("!self.?")?.split_once(".hasValue()"));
    guard.is_some_and(|(path, rest)| {
        let is_guarded = rest.is_empty() || (rest.starts_with(" || ") && !rest.contains(" ? "));
        is_guarded && path.split('.').fold(old, |schema, name| &schema["properties"][name]).is_null()
    })
}

/// Adds each incompatible change to `breaks`.
fn find_breaks(path: &str, old: &Value, new: &Value, breaks: &mut Vec<String>) {
    if new.is_null() {
        return breaks.push(format!("{path} is gone"));
    }
    let old = &with_implied_keywords(old);
    let is_tighter = |key: &str, sign: f64| {
        new[key]
            .as_f64()
            .is_some_and(|bound| old[key].as_f64().is_none_or(|old_bound| (bound - old_bound) * sign > 0.0))
    };
    let rules = |schema: &'_ Value| {
        items(&schema["x-kubernetes-validations"]).iter().map(|rule| rule["rule"].clone()).collect::<Vec<_>>()
    };
    let is_new_constraint = |key: &str| !new[key].is_null() && old[key] != new[key];
    let requires_more = items(&new["required"]).iter().any(|field| !items(&old["required"]).contains(field));
    let drops_a_choice = items(&old["enum"]).iter().any(|choice| !items(&new["enum"]).contains(choice));
    let narrows_enum = new["enum"].is_array() && (old["enum"].is_null() || drops_a_choice);
    let adds_a_rule =
        rules(new).iter().any(|rule| !rules(old).contains(rule) && !concerns_only_a_new_field(rule, old));
    let changed = IMMUTABLE_KEYWORDS
        .into_iter()
        .filter(|key| old[key] != new[key])
        .chain(["pattern", "format"].into_iter().filter(|key| is_new_constraint(key)))
        .chain(LOWER_BOUNDS.into_iter().filter(|key| is_tighter(key, 1.0)))
        .chain(UPPER_BOUNDS.into_iter().filter(|key| is_tighter(key, -1.0)))
        .chain(requires_more.then_some("required"))
        .chain(narrows_enum.then_some("enum"))
        .chain(adds_a_rule.then_some("a rule"));
    breaks.extend(changed.map(|what| format!("{path} has changed in {what}")));

    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        find_breaks(&format!("{path}.{name}"), field, &new["properties"][name], breaks);
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object()) {
        find_breaks(&format!("{path}[]"), &old[key], &new[key], breaks);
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
            let new_version = items(&new["versions"])
                .iter()
                .find(|candidate| candidate["name"] == version["name"] && candidate["served"] == true)
                .unwrap();
            assert_eq!(version["subresources"], new_version["subresources"]);
            let [old_schema, new_schema] =
                [version, new_version].map(|version| &version["schema"]["openAPIV3Schema"]);
            find_breaks(old["names"]["kind"].as_str().unwrap(), old_schema, new_schema, &mut breaks);
        }
    }
    assert_eq!((items(&released).len(), breaks), (2, vec![]));
}

#[test]
fn each_kind_of_break_is_reported_and_a_looser_schema_is_not() {
    let old = json!({"type": "object", "properties": {"a": {"enum": ["x", "y"], "maxLength": 5}}});
    for (a, required, is_break) in [
        (json!({"enum": ["x", "y", "z"], "maxLength": 6}), json!([]), false),
        (json!({"enum": ["x"]}), json!([]), true),
        (json!({"maxLength": 4}), json!([]), true),
        (json!({"x-kubernetes-validations": [{"rule": "false"}]}), json!([]), true),
        (json!({"x-kubernetes-validations": [{"rule": "!self.?new.hasValue() || false"}]}), json!([]), false),
        (json!({"x-kubernetes-validations": [{"rule": "!self.?new.hasValue() && false"}]}), json!([]), true),
        (json!({}), json!(["a"]), true),
        (Value::Null, json!([]), true),
    ] {
        let mut breaks = Vec::new();
        find_breaks(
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
        find_breaks("", &old, &new, &mut breaks);
        assert_eq!(!breaks.is_empty(), is_break, "{new}");
    }
}
