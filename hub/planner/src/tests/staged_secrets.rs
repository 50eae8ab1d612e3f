//! With `stageSecrets`, a new value in a delivered Secret is a new revision.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_crds::{Request, RolloutPhase, condition};
use flotilla_proto::{Action, ClusterName, Digest};
use k8s_openapi::ByteString;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::hub_model::{HubModel, cluster_name};
use crate::{DeliverableSecret, RequiredWrite};

/// A hub with the clusters a and b, and the Secrets that each cluster holds.
#[derive(Clone)]
struct Fleet {
    hub: HubModel,
    /// The value of each copy, by its name.
    copies: BTreeMap<ClusterName, BTreeMap<String, String>>,
    deployments: BTreeMap<ClusterName, Value>,
}

/// Pods read the Secret db. The cluster a is the canary, and b waits for an approval.
fn spec(is_staged: bool) -> Value {
    let stages = json!([{"name": "canary", "clusters": ["a"]}, {"name": "main", "approval": true}]);
    json!({"envFrom": [{"secretRef": {"name": "db"}}], "rollout": {"stageSecrets": is_staged, "stages": stages}})
}

fn staged_with(field: &str, value: Value) -> Value {
    let mut spec = spec(true);
    spec[field] = value;
    spec
}

impl Fleet {
    fn running(spec: Value, secrets: &[(&str, &str)]) -> Self {
        let mut hub = HubModel::new(&["a", "b"]);
        for cluster in ["a", "b"] {
            Arc::make_mut(&mut hub.member(cluster).capabilities).insert("v1/Secret".into());
        }
        let mut fleet = Self { hub, copies: BTreeMap::new(), deployments: BTreeMap::new() };
        secrets.iter().for_each(|(name, value)| fleet.write(name, value));
        fleet.apply(spec);
        fleet.promote();
        fleet
    }

    fn write(&mut self, name: &str, value: &str) {
        let data = [("key".into(), ByteString(value.into()))].into();
        let hash = Digest::of(format!("{name}/{value}"));
        self.hub.secrets.insert(name.into(), DeliverableSecret { kind: None, data, hash });
    }

    fn rotate(&mut self, name: &str, value: &str) {
        self.write(name, value);
        self.settle();
    }

    fn apply(&mut self, spec: Value) {
        self.hub.apply(spec);
        self.settle();
    }

    /// Grants the request if it is on offer.
    fn request(&mut self, request: Request) {
        if self.hub.status().awaiting.clone().id_mut(request).is_some() {
            self.hub.grant(request);
            self.settle();
        }
    }

    fn promote(&mut self) {
        self.request(Request::Promote);
    }

    fn settle(&mut self) {
        for _ in 0..40 {
            if !self.hub.reconcile() {
                return;
            }
            for (cluster, instruction) in std::mem::take(&mut self.hub.in_flight) {
                if let Action::Run(children) = &instruction.action {
                    self.record(&cluster, children.decode().unwrap());
                }
                self.hub.deliver(&cluster, &instruction);
            }
        }
        panic!("the planner does not converge");
    }

    fn record(&mut self, cluster: &ClusterName, children: Vec<Value>) {
        let mut previous = self.copies.remove(cluster).unwrap_or_default();
        let copies = children.iter().filter(|child| child["kind"] == "Secret").filter_map(|secret| {
            let name = secret["metadata"]["name"].as_str().unwrap();
            let sent = serde_json::from_value::<Option<ByteString>>(secret["data"]["key"].clone()).unwrap();
            let value = sent.map(|value| String::from_utf8(value.0).unwrap()).or(previous.remove(name))?;
            Some((name.to_owned(), value))
        });
        self.copies.insert(cluster.clone(), copies.collect());
        let deployment = children.into_iter().find(|child| child["kind"] == "Deployment");
        self.deployments.extend(deployment.map(|deployment| (cluster.clone(), deployment)));
    }

    /// Returns the value of the first Secret that each cluster's pods read, or `-` if the hub has delivered none.
    fn values(&self) -> String {
        let value = |(cluster, deployment): (&ClusterName, &Value)| {
            let container = &deployment["spec"]["template"]["spec"]["containers"][0];
            let mut sources = container["envFrom"].as_array().unwrap().iter();
            let name = sources.find_map(|source| source["secretRef"]["name"].as_str()).unwrap();
            self.copies[cluster].get(name).map_or("-", String::as_str)
        };
        self.deployments.iter().map(value).collect::<Vec<_>>().join(" ")
    }

    fn kept(&self) -> Vec<&str> {
        let kept = self.hub.kept_secrets.iter();
        let mut values: Vec<_> =
            kept.map(|kept| str::from_utf8(&kept.value.data["key"].0).unwrap()).collect();
        values.sort_unstable();
        values
    }

    fn revision(&self) -> i64 {
        self.hub.status().revision.unwrap()
    }

    /// Returns the reason of the `SecretsDelivered` condition, which is empty if all is well.
    fn problem(&self) -> &str {
        condition::find(&self.hub.status().conditions, condition::Type::SecretsDelivered)
            .map_or("", |found| &found.reason)
    }
}

fn staged() -> Fleet {
    Fleet::running(spec(true), &[("db", "old")])
}

#[test]
fn a_new_value_goes_through_the_stages_and_the_old_one_is_then_deleted() {
    let mut fleet = staged();
    fleet.rotate("db", "new");
    assert_eq!((fleet.values(), fleet.kept(), fleet.revision()), ("new old".into(), vec!["new", "old"], 2));
    fleet.promote();
    assert_eq!((fleet.values(), fleet.kept()), ("new new".into(), vec!["new"]));
}

#[test]
fn a_bad_value_is_rolled_back_even_under_a_fixed_name_and_wherever_the_hub_crashes() {
    let running = Fleet::running(staged_with("secrets", json!(["db"])), &[("db", "old")]);
    for writes in 0..4 {
        let mut fleet = running.clone();
        fleet.write("db", "bad");
        fleet.hub.crash_after_writes(writes);
        fleet.settle();
        assert_eq!([&fleet.copies["a"]["db"], &fleet.copies["b"]["db"]], ["bad", "old"]);

        fleet.hub.restart_hub();
        fleet.request(Request::Abort);
        assert_eq!((&fleet.copies, fleet.hub.rollout().phase), (&running.copies, RolloutPhase::RolledBack));

        fleet.rotate("db", "old");
        assert_eq!((fleet.revision(), fleet.hub.reason(), fleet.kept()), (1, "Ready", vec!["old"]));
    }
}

#[test]
fn a_value_is_kept_before_its_revision_is_stored_and_is_in_nothing_else_that_is_written() {
    let mut fleet = staged();
    fleet.write("db", "hunter-22");
    let writes = fleet.hub.plan().required_writes;
    let [
        RequiredWrite::KeepSecret(_),
        RequiredWrite::SaveRevision { revision, .. },
        RequiredWrite::CommitDecision { status, .. },
    ] = &writes[..]
    else {
        panic!("{writes:?}")
    };
    let visible = format!("{writes:?} {} {:?}", json!([revision, status]), fleet.hub.preview());
    assert!(!visible.contains("hunter-22") && !visible.contains("aHVudGVyLTIy"), "{visible}");
}

#[test]
fn a_before_hook_runs_for_a_new_value_and_reads_it() {
    let hooks = json!({"before": [{"name": "migrate", "command": ["migrate"]}]});
    let mut fleet = staged();
    fleet.apply(staged_with("hooks", hooks));
    fleet.hub.end_hook("a", 0);
    fleet.promote();
    fleet.rotate("db", "new");
    let tasks = json!(fleet.hub.tasks["a"].tasks);
    let copy = format!("shop-db-{}", fleet.hub.secrets["db"].hash.short(8));
    assert!(tasks["before"].to_string().contains(&copy) && tasks["prepare"].to_string().contains("bmV3"));
}

#[test]
fn an_app_without_the_flag_pins_and_keeps_nothing() {
    let mut fleet = Fleet::running(spec(false), &[("db", "old")]);
    fleet.rotate("db", "new");
    assert_eq!((fleet.values(), fleet.kept(), fleet.revision()), ("new new".into(), vec![], 1));
    assert_eq!(fleet.hub.status().decision.as_ref().unwrap().pins, []);
}

#[test]
fn turning_it_on_starts_no_rollout_and_guards_the_next_value() {
    let mut fleet = Fleet::running(spec(false), &[("db", "old")]);
    let slots = fleet.hub.slots.clone();
    fleet.apply(spec(true));
    assert_eq!((fleet.revision(), &fleet.hub.slots), (1, &slots));

    fleet.rotate("db", "bad");
    assert_eq!(fleet.values(), "bad old");
    fleet.request(Request::Abort);
    fleet.rotate("db", "old");
    assert_eq!((fleet.values(), fleet.revision()), ("old old".into(), 1));
}

#[test]
fn a_value_that_changes_as_it_is_turned_on_is_staged() {
    let mut fleet = Fleet::running(spec(false), &[("db", "old")]);
    fleet.write("db", "new");
    fleet.apply(spec(true));
    assert_eq!(fleet.values(), "new old");
}

#[test]
fn turning_it_off_changes_no_child_and_deletes_the_kept_values() {
    let mut fleet = staged();
    let deployments = fleet.deployments.clone();
    fleet.apply(spec(false));
    fleet.promote();
    assert_eq!((&fleet.deployments, fleet.kept()), (&deployments, vec![]));
    fleet.rotate("db", "new");
    assert_eq!(fleet.values(), "new new");
}

#[test]
fn a_secret_that_gets_the_label_is_staged() {
    let mut fleet = Fleet::running(spec(true), &[]);
    fleet.rotate("db", "new");
    assert_eq!(fleet.values(), "new -");
    fleet.request(Request::Abort);
    assert_eq!(fleet.values(), "- -");
}

#[test]
fn a_withdrawn_secret_starts_no_rollout_and_none_of_its_values_is_sent() {
    let mut fleet = staged();
    fleet.rotate("db", "bad");
    fleet.hub.secrets.clear();
    fleet.settle();
    assert_eq!((fleet.values(), fleet.revision(), fleet.problem()), ("bad old".into(), 2, "SecretWithdrawn"));
    fleet.request(Request::Abort);
    assert_eq!((fleet.values(), fleet.kept()), ("old old".into(), vec!["bad", "old"]));

    // A cluster that has lost its copy gets none until the source is back, and then gets the stable value.
    fleet.copies.remove("b");
    fleet.hub.slots.remove("b");
    fleet.hub.restart_hub();
    fleet.settle();
    assert_eq!(fleet.values(), "old -");
    fleet.rotate("db", "bad");
    assert_eq!((fleet.values(), fleet.revision(), fleet.problem()), ("old old".into(), 2, ""));
}

#[test]
fn a_lost_value_is_kept_again_from_its_source_and_is_never_replaced_by_another() {
    let mut fleet = Fleet::running(staged_with("secrets", json!(["db"])), &[("db", "old")]);
    fleet.rotate("db", "new");
    fleet.hub.kept_secrets.clear();
    fleet.settle();
    assert_eq!((fleet.values(), fleet.kept()), ("new old".into(), vec!["new"]));
    assert_eq!((fleet.copies["b"]["db"].as_str(), fleet.problem()), ("old", "SecretNotDelivered"));
    fleet.promote();
    assert_eq!((fleet.values(), fleet.problem()), ("new new".into(), ""));
}

#[test]
fn a_name_with_a_variable_is_staged_and_a_cluster_that_joins_starts_no_rollout() {
    let on = |clusters: Value| {
        let container = json!({"name": "app", "envFrom": [{"secretRef": {"name": "db-$(cluster.name)"}}]});
        let mut spec = staged_with("podSpec", json!({"containers": [container]}));
        (spec["envFrom"], spec["placement"]) = (json!([]), json!({"clusters": clusters}));
        spec
    };
    let mut fleet = Fleet::running(on(json!(["a"])), &[("db-a", "a1"), ("db-b", "b1"), ("db-other", "x")]);
    assert_eq!(fleet.kept(), ["a1"]);
    fleet.apply(on(json!(["a", "b"])));
    assert_eq!((fleet.values(), fleet.revision()), ("a1 b1".into(), 1));

    fleet.rotate("db-b", "b2");
    assert_eq!((fleet.values(), fleet.revision()), ("a1 b1".into(), 2));
    fleet.promote();
    assert_eq!((fleet.values(), fleet.kept()), ("a1 b2".into(), vec!["a1", "b2"]));
}

#[test]
fn a_forged_pin_finds_no_value_of_another_secret() {
    let mut fleet =
        Fleet::running(staged_with("secrets", json!(["db"])), &[("db", "old"), ("other", "private")]);
    for forged in [fleet.hub.secrets["other"].hash.short(16), String::new(), "1234567é".into()] {
        let status = fleet.hub.app.as_mut().unwrap().status.as_mut().unwrap();
        status.decision.as_mut().unwrap().pins[0].own.insert("db".into(), forged);
        fleet.settle();
        assert_eq!(Vec::from_iter(fleet.copies["a"].values()), ["old"]);
        assert_eq!((fleet.kept(), fleet.problem()), (vec![], "SecretNotDelivered"));
    }
}

#[test]
fn deleting_the_app_deletes_its_values_wherever_the_hub_crashes() {
    for writes in 0..4 {
        let mut fleet = staged();
        fleet.hub.delete();
        fleet.hub.crash_after_writes(writes);
        fleet.settle();
        assert_eq!((fleet.hub.app.is_none(), fleet.kept()), (true, vec![]));
    }
    let mut fleet = staged();
    fleet.hub.app = None;
    fleet.settle();
    assert!(fleet.kept().is_empty());
}

#[test]
fn a_value_is_deleted_only_after_a_commit_or_a_live_read() {
    let mut fleet = staged();
    let old = fleet.hub.kept_secrets[0].clone();
    fleet.rotate("db", "new");
    fleet.promote();
    assert_eq!((fleet.kept(), fleet.hub.live_reads), (vec!["new"], 0));

    // For all that the caches show, a later decision may pin this value, or a new app may have the name.
    fleet.hub.kept_secrets.push(old);
    fleet.settle();
    assert_eq!((fleet.kept(), fleet.hub.live_reads), (vec!["new"], 1));
    fleet.hub.app = None;
    fleet.settle();
    assert_eq!((fleet.kept().len(), fleet.hub.live_reads), (0, 2));
}

#[test]
fn a_restored_value_waits_for_its_app_and_for_the_fleets_hash_key() {
    let mut fleet = staged();
    fleet.hub.kept_secrets[0].restored = Some(fleet.hub.now);
    let app = fleet.hub.app.take();
    fleet.settle();
    let mut abandoned = fleet.clone();

    fleet.hub.app = app;
    fleet.hub.secrets.get_mut("db").unwrap().hash = Digest::of("under another key");
    fleet.settle();
    assert_eq!((fleet.revision(), fleet.kept(), fleet.problem()), (1, vec!["old"], ""));

    let delay = abandoned.hub.plan().requeue_after.unwrap();
    abandoned.hub.wait(delay.as_secs().cast_signed() + 1);
    abandoned.settle();
    assert!(abandoned.kept().is_empty());
}

#[test]
fn a_preview_sees_no_new_revision_and_no_other_children() {
    let mut turned_on = Fleet::running(spec(false), &[("db", "old")]);
    turned_on.hub.apply(spec(true));
    let mut rotated = staged();
    rotated.rotate("db", "new");
    rotated.promote();
    for fleet in [turned_on, rotated] {
        let (input, preview) = (fleet.hub.preview_input(), fleet.hub.preview());
        assert_eq!((preview.revision, preview.clusters), (fleet.revision(), input.current()));
    }

    // The webhook has no revisions, and still knows which one the spec is.
    let mut aborted = staged();
    aborted.rotate("db", "bad");
    aborted.request(Request::Abort);
    assert!(aborted.hub.review().unwrap().concat().contains("this is revision 2, which was aborted"));
}

#[test]
fn too_many_secrets_stall_the_app_and_leave_it_as_it_runs() {
    let mut fleet = staged();
    let names: Vec<_> = (0..500).map(|index| format!("secret-{index}")).collect();
    names.iter().for_each(|name| fleet.write(name, "x"));
    let volumes = names.iter().map(|name| json!({"name": name, "secret": {"secretName": name}}));
    fleet.write("db", "new");
    fleet.apply(staged_with("podSpec", json!({"volumes": volumes.collect::<Value>()})));
    assert_eq!(
        (fleet.hub.reason(), fleet.values(), fleet.kept()),
        ("InvalidSpec", "old old".into(), vec!["old"])
    );
    assert!(
        json!(fleet.hub.status()).to_string().contains("at most 500 delivered Secrets, and the app has 501")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn the_last_stage_only_ever_has_a_value_that_was_promoted(steps in prop::collection::vec((0..7, 0..3_usize), 1..14)) {
        let mut fleet = staged();
        let mut promoted = vec!["old".to_owned()];
        for (step, choice) in steps {
            match step {
                0 | 1 => fleet.write("db", ["old", "new", "bad"][choice]),
                2 => fleet.hub.apply(staged_with("image", json!(format!("shop:{choice}")))),
                3 => fleet.hub.crash_after_writes(choice),
                4 => fleet.hub.secrets.clear(),
                5 => fleet.request(Request::Abort),
                _ => {
                    fleet.settle();
                    promoted.extend(fleet.values().split(' ').next().map(str::to_owned));
                    fleet.promote();
                }
            }
            if choice != 0 {
                fleet.settle();
            }
            let on_b = &fleet.copies[&cluster_name("b")];
            prop_assert!(on_b.values().all(|value| promoted.contains(value)), "{on_b:?} {promoted:?}");
        }
        fleet.rotate("db", "last");
        fleet.promote();
        prop_assert_eq!((fleet.values(), fleet.kept()), ("last last".into(), vec!["last"]));
    }
}
