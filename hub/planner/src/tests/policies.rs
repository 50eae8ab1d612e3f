//! Defaults and enforced fields, and what editing a policy may do to a running app.

use flotilla_crds::{Request, WebAppSpec, without_nulls};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, on};
use crate::{EffectiveSpec, NamespacePolicies, Revision, validation::check_spec};

fn resolve(own: &Value, policies: &[Value]) -> (WebAppSpec, EffectiveSpec) {
    let mut model = HubModel::new(&[]);
    for (name, spec) in ["a", "b", "c"].iter().zip(policies) {
        model.apply_policy(name, spec.clone());
    }
    let mut own = own.clone();
    own["image"] = json!("shop:1");
    let effective_for = |own| EffectiveSpec::new(own, &NamespacePolicies::new(&model.policies, "team", None));
    let own: WebAppSpec = serde_json::from_value(own).unwrap();
    let effective = effective_for(&own);
    (own, effective)
}

fn sources(effective: &EffectiveSpec) -> Vec<String> {
    effective.fields.iter().map(|field| format!("{} {} {}", field.path, field.origin, field.policy)).collect()
}

fn check(name: &str, max: f64) -> Value {
    json!({"name": name, "query": "up", "max": max})
}

#[test]
fn enforced_fields_win_over_the_app_which_wins_over_defaults_and_the_first_policy_wins() {
    let own = json!({"rollout": {"deadline": "1m", "maxFailures": 9, "checks": [check("errors", 9.5), check("own", 1.5)]}});
    let a = json!({
        "defaults": {"rollout": {"deadline": "2m", "maxConcurrent": 2, "checks": [check("unused", 1.5)]}},
        "enforce": {"rollout": {"checks": [check("errors", 0.5)]}},
    });
    let b = json!({
        "defaults": {"rollout": {"maxConcurrent": 3}},
        "enforce": {"rollout": {"maxFailures": 0, "checks": [check("errors", 2.5), check("latency", 3.5)]}},
    });
    let elsewhere =
        json!({"namespaces": {"names": ["other"]}, "enforce": {"rollout": {"onFailure": "Halt"}}});
    let (own, effective) = resolve(&own, &[a, b, elsewhere]);
    assert_eq!(
        without_nulls(json!(effective.spec(&own).rollout)),
        json!({
            "deadline": "1m", "maxConcurrent": 2, "maxFailures": 0,
            "checks": [check("errors", 0.5), check("latency", 3.5), check("own", 1.5)],
        })
    );
    assert_eq!(
        sources(&effective),
        [
            "rollout.checks[errors] Enforced a",
            "rollout.checks[latency] Enforced b",
            "rollout.maxConcurrent Default a",
            "rollout.maxFailures Enforced b",
        ]
    );
}

#[test]
fn a_default_that_does_not_fit_the_app_is_left_out() {
    let placement =
        json!({"all": true, "split": {"totalReplicas": 6}, "failover": {"after": "1m"}, "maxRemovals": 1});
    let policy = [json!({"defaults": {"placement": placement}})];
    let (_, effective) = resolve(&json!({"replicas": 2, "placement": {"clusters": ["a"]}}), &policy);
    assert_eq!(sources(&effective), ["placement.maxRemovals Default a"]);
    let (own, effective) = resolve(&json!({}), &policy);
    assert_eq!(without_nulls(json!(effective.spec(&own).placement)), placement);

    let (own, effective) = resolve(&json!({}), &[json!({"defaults": {"placement": {"count": 2}}})]);
    assert_eq!(
        without_nulls(json!(effective.spec(&own).placement)),
        json!({"count": 2, "selector": {"matchLabels": {"flotilla.dev/default": "true"}}})
    );
}

fn some_of(fields: Value) -> impl Strategy<Value = Value> {
    let fields: Vec<_> = fields.as_object().unwrap().clone().into_iter().collect();
    prop::sample::subsequence(fields.clone(), 0..=fields.len()).prop_map(Value::from_iter)
}

fn any_policy() -> impl Strategy<Value = Value> {
    let placement = some_of(json!({
        "clusters": ["a"], "count": 2, "spreadBy": ["region"], "split": {"totalReplicas": 4}, "failover": {"after": "1m"},
    }));
    let rollout = || {
        some_of(json!({"stages": [{"name": "one"}], "stageSecrets": true, "checks": [check("errors", 0.5)]}))
    };
    (placement, rollout(), rollout()).prop_map(|(placement, default, enforced)| {
        json!({"defaults": {"placement": placement, "rollout": default}, "enforce": {"rollout": enforced}})
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(18), ..Default::default() })]

    #[test]
    fn any_policies_leave_a_valid_spec_with_the_same_revision(
        own in some_of(json!({"replicas": 2, "placement": {"all": true}, "rollout": {"checks": [check("own", 1.5)]}})),
        policies in prop::collection::vec(any_policy(), 0..=3),
    ) {
        let (own, effective) = resolve(&own, &policies);
        let spec = effective.spec(&own);
        prop_assert_eq!(check_spec(spec), Ok(()));
        prop_assert_eq!(Revision::of(spec).hash(), Revision::of(&own).hash());
        prop_assert_eq!(effective.fields.is_empty(), *spec == own);
        if let Some(placement) = &spec.placement {
            prop_assert!(placement.failover.is_none() || placement.count.is_some() || placement.split.is_some());
            prop_assert!(placement.spread_by.is_none() || placement.count.is_some());
        }
    }
}

#[test]
fn a_policy_gives_an_app_stages_and_sends_nothing_until_its_next_revision() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    let stages = json!([{"name": "canary", "clusters": ["a"]}, {"name": "prod", "approval": true}]);
    model.apply_policy("rules", json!({"enforce": {"rollout": {"stages": stages}}}));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.status().from_policies[0].path, "rollout.stages");

    model.apply(json!({"image": "shop:2", "rollout": {"stages": []}}));
    let warning = "spec.rollout.stages has no effect, because the FleetPolicy rules enforces another value";
    assert_eq!(model.review().unwrap(), [warning]);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("2 1", "AwaitingPromotion"));
    model.grant(Request::Promote);
    model.settle();
    assert_eq!(model.tags(), "2 2");

    model.apply_policy("rules", Value::Null);
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.status().from_policies, []);
}

#[test]
fn an_app_cannot_get_round_an_enforced_approval_or_check() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    let stages = json!([{"name": "canary", "clusters": ["a"]}, {"name": "prod", "approval": true}]);
    model.apply_policy("rules", json!({"enforce": {"rollout": {"stages": stages}}}));
    model.apply(json!({"image": "shop:2", "placement": {"clusters": ["a"]}}));
    model.settle();
    assert_eq!((model.status().stable_revision, model.reason()), (Some(1), "AwaitingPromotion"));

    let policy = json!({"enforce": {"rollout": {"checks": [check("errors", 0.5)]}}});
    let (own, effective) = resolve(&json!({"rollout": {"maxFailures": "100%"}}), &[policy]);
    assert_eq!(effective.spec(&own).rollout.as_ref().unwrap().max_failures, None);
    assert_eq!(sources(&effective)[1], "rollout.maxFailures Enforced a");
}

#[test]
fn a_policy_moves_an_app_only_through_the_removal_guard() {
    let mut model = HubModel::new(&["a", "b", "c"]);
    model.apply_policy("rules", json!({"defaults": on(&["a", "b", "c"])}));
    model.apply(json!({"placement": null}));
    model.settle();
    assert_eq!(model.shares(), "a=1 b=1 c=1");

    model.apply_policy("rules", json!({"defaults": on(&["a", "b", "cc"])}));
    assert_eq!(model.settle(), NOTHING);
    assert!(
        model.message().contains("may be a typo, since no member has the name cc"),
        "{}",
        model.message()
    );

    model.apply_policy("rules", Value::Null);
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.reason(), "NoClusters");
}

#[test]
fn nothing_is_decided_until_the_namespace_that_a_policy_may_select_is_known() {
    let mut model = HubModel::new(&["a"]);
    model.apply_policy("rules", json!({"namespaces": {"selector": {"matchLabels": {"team": "a"}}}}));
    model.namespace_labels = None;
    model.apply(json!({}));
    assert!(!model.reconcile());
    model.namespace_labels = Some([].into());
    assert_eq!(model.settle(), ["a Run"]);
}

#[test]
fn an_invalid_policy_holds_new_revisions_but_not_scaling() {
    let reversed = json!({"name": "errors", "query": "up", "min": 2, "max": 1});
    for (spec, error) in [
        (
            json!({"enforce": {"rollout": {"checks": [reversed]}}}),
            "spec.enforce.rollout.checks[0].min is above max",
        ),
        (json!({"quota": {"cpu": "-1"}}), "spec.quota.cpu must be a quantity of 0 or more"),
        (json!({"fromALaterRelease": true}), "the hub cannot read spec.fromALaterRelease"),
    ] {
        let mut model = HubModel::running(&["a"], json!({}));
        model.apply_policy("rules", spec);
        model.apply(json!({"image": "shop:2", "replicas": 2}));
        model.settle();
        assert_eq!(
            (model.tags().as_str(), model.shares().as_str(), model.reason()),
            ("1", "a=2", "InvalidPolicy")
        );
        assert!(model.message().contains(error), "{}", model.message());
        model.apply_policy("rules", Value::Null);
        model.settle();
        assert_eq!((model.tags().as_str(), model.reason()), ("2", "Ready"));
    }
}

#[test]
fn an_app_is_left_as_it_runs_when_the_policy_that_places_it_cannot_be_read() {
    let mut model = HubModel::new(&["a", "b"]);
    model.member("a").labels.insert("flotilla.dev/default".into(), "true".into());
    model.apply_policy("rules", json!({"defaults": on(&["a", "b"])}));
    model.apply(json!({"placement": null}));
    model.settle();
    model.apply_policy("rules", json!({"defaults": on(&["a", "b"]), "fromALaterRelease": true}));
    assert_eq!(model.settle(), NOTHING);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.reason(), "InvalidSpec");
}
