//! What a release has stored or rendered must stay valid in every later one. Never edit these fixtures: add new ones.

use flotilla_crds::{SecretPins, WebAppStatus};
use flotilla_proto::{AppId, ChildSet, ClusterName};
use k8s_openapi::api::core::v1::Secret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::hub_model::HubModel;
use crate::{KeptSecret, RequiredWrite, Revision, Tombstone, preview};

fn read_losslessly<T: DeserializeOwned + Serialize>(fixture: &str) -> T {
    let stored: Value = serde_json::from_str(fixture).unwrap();
    let opened: T = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(opened), stored);
    opened
}

#[test]
fn a_revision_of_format_1_keeps_its_hash_and_renders_the_same_children() {
    let revision: Revision = read_losslessly(include_str!("../../fixtures/revision-1.json"));
    let children: Value = serde_json::from_str(include_str!("../../fixtures/children-1.json")).unwrap();
    let spec = flotilla_crds::WebAppSpec { replicas: Some(3), ..revision.spec.clone() };
    let rendered =
        preview::children(&AppId::new("team", "shop"), &spec, [].into(), &ClusterName::new("a"), &[].into());
    let rendered = ChildSet::new(rendered.unwrap());
    assert_eq!(json!(rendered.decode().unwrap()), children);
    assert_eq!(
        [revision.hash().short(16), rendered.digest().short(16)],
        ["0bfdee83fcff3fb6", "28a72ddab6cf5cd9"]
    );
}

/// Renders on a cluster that no override matches and on one that all do, with three Secrets delivered.
fn render_in_full(revision: &Revision) -> Value {
    let mut spec = revision.spec.clone();
    spec.autoscaling
        .iter_mut()
        .for_each(|autoscaling| (autoscaling.min_replicas, autoscaling.max_replicas) = (Some(2), Some(5)));
    let render = |(cluster, region): (&str, &str)| {
        let delivered = ["db", "pull", "tls"].map(|name| (name.into(), "1f3a9c20".into())).into();
        let (cluster, labels) = (ClusterName::new(cluster), [("region".into(), region.into())].into());
        preview::children(&AppId::new("team", "shop"), &spec, delivered, &cluster, &labels).unwrap()
    };
    json!({"hash": revision.hash(), "children": ([("fra-1", "eu"), ("sha-1", "cn")].map(render))})
}

#[test]
fn renderer_1_gives_the_same_for_every_field() {
    let revision: Revision = read_losslessly(include_str!("../../fixtures/revision-1-full.json"));
    let rendered: Value = serde_json::from_str(include_str!("../../fixtures/children-1-full.json")).unwrap();
    assert_eq!(render_in_full(&revision), rendered);
}

#[test]
fn a_tombstone_of_format_1_is_read_losslessly_and_keeps_its_name() {
    let tombstone: Tombstone = read_losslessly(include_str!("../../fixtures/tombstone-1.json"));
    assert_eq!(Tombstone::object_name(&tombstone.app), "flotilla-tombstone-shop-9b4be56421a879d5");
}

#[test]
fn a_status_with_a_decision_of_format_1_read_losslessly() {
    read_losslessly::<WebAppStatus>(include_str!("../../fixtures/status-1.json"));
}

#[test]
fn a_status_with_cron_job_runners_and_notes_is_read_losslessly() {
    read_losslessly::<WebAppStatus>(include_str!("../../fixtures/status-1-cron-jobs.json"));
}

#[test]
fn a_spec_keeps_its_revision_of_renderer_1_and_an_edit_gets_renderer_2() {
    let mirrored =
        |image: &str| json!({"image": image, "overrides": [{"clusters": ["a"], "registry": "mirror.test"}]});
    let image_on_a = |model: &HubModel| model.images["a"].clone();
    for image in ["nginx", "docker.io/nginx", "index.docker.io/nginx", "docker.io/library/nginx"] {
        assert_eq!(image_on_a(&HubModel::running(&["a"], mirrored(image))), "mirror.test/library/nginx");
    }

    let mut model = HubModel::new(&["a"]);
    model.apply(mirrored("docker.io/nginx"));
    let stored = json!({"format": 1, "renderer": 1, "spec": mirrored("docker.io/nginx")});
    model.write_required(RequiredWrite::SaveRevision {
        number: 1,
        revision: serde_json::from_value(stored).unwrap(),
    });
    model.settle();
    assert_eq!((image_on_a(&model).as_str(), model.revisions.len()), ("mirror.test/nginx", 1));
    model.apply(mirrored("docker.io/nginx:2"));
    model.settle();
    assert_eq!(image_on_a(&model), "mirror.test/library/nginx:2");
}

#[test]
fn a_revision_of_renderer_2_keeps_its_hash_and_renders_the_same_deployment() {
    let revision: Revision = read_losslessly(include_str!("../../fixtures/revision-1-renderer-2.json"));
    let children = preview::children(
        &AppId::new("team", "shop"),
        &revision.spec,
        [].into(),
        &ClusterName::new("a"),
        &[].into(),
    )
    .unwrap();
    let spec = &children.iter().find(|child| child["kind"] == "Deployment").unwrap()["spec"];
    assert_eq!(
        json!([spec["progressDeadlineSeconds"], spec["template"]["spec"]["containers"][0]["image"]]),
        json!([1500, "mirror.example.com/library/nginx"])
    );
    assert_eq!(
        [revision.hash().short(16), ChildSet::new(children).digest().short(16)],
        ["9707b1bbf43afbc5", "3549fed9ee4d1d54"]
    );
}

#[test]
fn a_revision_of_format_2_keeps_its_hash_with_and_without_its_pins() {
    let stored = include_str!("../../fixtures/revision-2.json");
    let revision: Revision = read_losslessly(stored);
    let pins: [SecretPins; 2] = read_losslessly(include_str!("../../fixtures/secret-pins-1.json"));
    assert_eq!([revision.hash(), Revision::of(&revision.spec).hash()], [pins[1].revision, pins[1].spec]);

    let later = serde_json::from_str::<Revision>(&stored.replace("\"format\": 2", "\"format\": 3"));
    assert!(later.unwrap_err().to_string().contains("needs a later release"));
}

#[test]
fn a_kept_secret_of_format_1_is_read_losslessly_and_only_under_its_own_name() {
    let stored = include_str!("../../fixtures/kept-secret-1.json");
    let secret: Secret = read_losslessly(stored);
    assert_eq!(KeptSecret::from_secret(secret.clone()).unwrap().to_secret(), secret);

    let read = |text: String| KeptSecret::from_secret(serde_json::from_str(&text).unwrap()).unwrap_err();
    assert!(read(stored.replace("team", "other")).contains("its name does not fit"));
    assert!(read(stored.replace(r#"format\":1"#, r#"format\":2"#)).contains("needs a later release"));
}
