//! Whatever JSON is in `objects` and `patches`, the planner gives children that pass the tenancy checks, or an error.

use flotilla_proto::{AppId, tenancy};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::hub_model::{HubModel, cluster_name};
use crate::preview;

/// The keys and strings that the renderer looks for, since random ones would reach none of its branches.
const KEYS: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "namespace",
    "labels",
    "annotations",
    "spec",
    "template",
    "jobTemplate",
    "containers",
    "initContainers",
    "env",
    "envFrom",
    "secretRef",
    "volumes",
    "ports",
    "image",
    "imagePullSecrets",
    "tls",
    "secretName",
    "serviceAccountName",
    "readinessProbe",
    "httpGet",
    "selector",
    "status",
    "$patch",
    "flotilla.dev/app",
    "flotilla.dev/keep",
];
const STRINGS: &[&str] = &[
    "",
    "shop",
    "app",
    "db",
    "delete",
    "true",
    "v1",
    "Secret",
    "$(cluster.name)",
    "$(cluster.labels.x)",
    "語/..",
];
const KINDS: &[(&str, &str)] = &[
    ("apps/v1", "Deployment"),
    ("batch/v1", "CronJob"),
    ("v1", "Service"),
    ("apps/v1", "StatefulSet"),
    ("a.io/v1", "Secret"),
];
/// Where the odd value is put.
const PATHS: &[&str] = &[
    "x",
    "metadata",
    "metadata.labels",
    "metadata.annotations",
    "spec",
    "spec.template",
    "spec.template.metadata",
    "spec.template.spec",
    "spec.template.spec.containers",
    "spec.jobTemplate.spec.template.spec",
];

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        select(STRINGS).prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            2 => prop::collection::vec((select(KEYS), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn odd_fields() -> impl Strategy<Value = Value> {
    (select(PATHS), any_json())
        .prop_map(|(path, value)| path.rsplit('.').fold(value, |inner, key| json!({key: inner})))
}

fn layer() -> impl Strategy<Value = Value> {
    let object = (select(KINDS), odd_fields()).prop_map(|((api_version, kind), mut object)| {
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        if object["metadata"].is_null() || object["metadata"].is_object() {
            object["metadata"]["name"] = json!("x");
        }
        object
    });
    let patch = (select(&KINDS[..3]), odd_fields())
        .prop_map(|((_, kind), patch)| json!({"kind": kind, "patch": patch}));
    (prop::collection::vec(object, 0..2), prop::collection::vec(patch, 0..2))
        .prop_map(|(objects, patches)| json!({"objects": objects, "patches": patches}))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_object_or_patch_makes_the_planner_panic(mut spec in layer(), mut entry in layer(), adopt: bool) {
        (entry["clusters"], entry["registry"]) = (json!(["a"]), json!("mirror.test"));
        (spec["image"], spec["adopt"], spec["overrides"]) = (json!("shop:1"), json!(adopt), json!([entry]));
        spec["cronJobs"] = json!([{"name": "digest", "schedule": "@daily", "per": "Fleet"}]);

        let (app, delivered) = (AppId::new("team", "shop"), [("db".into(), "0123abcd".into())].into());
        let typed = serde_json::from_value(spec.clone()).unwrap();
        for child in preview::children(&app, &typed, delivered, &cluster_name("a"), &[].into()).unwrap_or_default() {
            prop_assert_eq!(tenancy::check_child(&child, &app), Ok(()));
        }
        let mut model = HubModel::new(&["a"]);
        spec["placement"] = json!({"all": true, "count": 1});
        model.apply(spec);
        model.review().ok();
        model.plan();
    }
}
