//! Through random edits and faults from a fixed seed, a singleton cron job is never given to a second reachable cluster.

use flotilla_crds::{Request, Scheduling};
use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};
use serde_json::json;

use super::{
    cron_jobs::{holders, with_job},
    hub_model::{HubModel, UNREACHABLE, cluster_name, cron_jobs_in},
    restore::restore,
};
use crate::{
    ConnectionState::{self, Connected, Reconnecting},
    model::Assignments,
    revision::{self, cron_jobs},
};

/// The first letter is the region.
const CLUSTERS: [&str; 4] = ["e1", "e2", "u1", "u2"];

#[derive(Clone, Debug)]
enum Step {
    Apply {
        image: &'static str,
        scope: &'static str,
        clusters: Vec<&'static str>,
        count: Option<u8>,
        is_staged: bool,
    },
    Delete,
    Reconcile,
    Settle,
    CrashAfterWrites(usize),
    Deliver,
    FinishDeleting(usize),
    Connect(usize, ConnectionState),
    Drain(usize, bool),
    Wait,
    Backup,
    Restore,
    Grant(Request),
}

fn step() -> impl Strategy<Value = Step> {
    let cluster = || 0..CLUSTERS.len();
    let apply = (
        prop::sample::select(&["shop:1", "shop:2", "shop:bad"][..]),
        prop::sample::select(&["Fleet", "Fleet", "region", "Cluster"][..]),
        subsequence(&CLUSTERS[..], 1..=4),
        prop::option::of(1..4u8),
        any::<bool>(),
    );
    let connection = prop_oneof![3 => Just(Connected), 1 => Just(Reconnecting), 2 => Just(UNREACHABLE)];
    let request = prop::sample::select(&[Request::Accept, Request::Promote, Request::Abort][..]);
    prop_oneof![
        3 => apply.prop_map(|(image, scope, clusters, count, is_staged)| Step::Apply { image, scope, clusters, count, is_staged }),
        1 => Just(Step::Delete),
        6 => Just(Step::Reconcile),
        4 => Just(Step::Settle),
        1 => (0..4usize).prop_map(Step::CrashAfterWrites),
        5 => Just(Step::Deliver),
        4 => cluster().prop_map(Step::FinishDeleting),
        3 => (cluster(), connection).prop_map(|(cluster, connection)| Step::Connect(cluster, connection)),
        2 => (cluster(), any::<bool>()).prop_map(|(cluster, drains)| Step::Drain(cluster, drains)),
        2 => Just(Step::Wait),
        1 => Just(Step::Backup),
        1 => Just(Step::Restore),
        2 => request.prop_map(Step::Grant),
    ]
}

/// Reconciles once, and checks each instruction that gives the job to a cluster which neither has it nor was sent it.
fn checked_reconcile(model: &mut HubModel) -> bool {
    let has_or_receives = |model: &HubModel, cluster: &str| {
        let mut sent = model.in_flight.iter().filter(|(to, _)| to.as_str() == cluster);
        holders(model).iter().any(|holder| holder == cluster)
            || sent.any(|(_, sent)| {
                sent.applied_to(model.slots.get(cluster).copied()).is_some() && !cron_jobs_in(sent).is_empty()
            })
    };
    let before: Vec<_> = CLUSTERS.into_iter().filter(|cluster| has_or_receives(model, cluster)).collect();
    let has_acted = model.reconcile();
    for cluster in
        CLUSTERS.into_iter().filter(|cluster| has_or_receives(model, cluster) && !before.contains(cluster))
    {
        let (status, labels) = (model.status(), &model.fleet[cluster].labels);
        let number = Assignments::from_status(status).shares.get(&cluster_name(cluster)).unwrap().revision;
        let used = status
            .decision
            .iter()
            .flat_map(|decision| &decision.revisions)
            .find(|used| used.number == number);
        let revision = revision::find(&model.revisions, used.unwrap().hash).unwrap();
        let scope = cron_jobs::on_cluster(&revision.spec, &cluster_name(cluster), labels)[0].scope;
        for other in CLUSTERS.into_iter().filter(|other| *other != cluster && scope.is_singleton()) {
            let member = &model.fleet[other];
            let is_rival =
                member.connection == Connected && scope.group_of(&member.labels) == scope.group_of(labels);
            assert!(
                !(is_rival && has_or_receives(model, other)),
                "{cluster} is given the job while {other} has it"
            );
        }
    }
    has_acted
}

fn settle(model: &mut HubModel) {
    for _ in 0..40 {
        if !checked_reconcile(model) && model.in_flight.is_empty() {
            return;
        }
        for (cluster, instruction) in std::mem::take(&mut model.in_flight) {
            model.deliver(&cluster, &instruction);
        }
    }
    panic!("the planner does not converge: {:#?}", model.plan());
}

fn grant_if_offered(model: &mut HubModel, request: Request) {
    if model.app.is_some() && model.status().awaiting.clone().id_mut(request).is_some() {
        model.grant(request);
    }
}

fn play(model: &mut HubModel, backup: &mut HubModel, step: Step) {
    match step {
        Step::Apply { image, scope, clusters, count, is_staged } => {
            let failover = count.map(|_| json!({"after": "1m"}));
            let placement =
                json!({"clusters": clusters, "count": count, "failover": failover, "maxRemovals": 5000});
            let stages = is_staged
                .then(|| json!([{"name": "canary", "percent": 25}, {"name": "rest", "approval": true}]));
            model.apply(with_job(
                scope,
                json!({"image": image, "placement": placement, "rollout": {"stages": stages}}),
            ));
        }
        Step::Delete => model.delete(),
        Step::Reconcile => _ = checked_reconcile(model),
        Step::Settle => settle(model),
        Step::CrashAfterWrites(writes) => model.crash_after_writes(writes),
        Step::Deliver if model.in_flight.is_empty() => {}
        Step::Deliver => {
            let (cluster, instruction) = model.in_flight.remove(0);
            model.deliver(&cluster, &instruction);
        }
        Step::FinishDeleting(cluster) => model.finish_deleting(&cluster_name(CLUSTERS[cluster])),
        Step::Connect(cluster, connection) => model.set_connection(CLUSTERS[cluster], connection),
        Step::Drain(cluster, drains) => {
            model.member(CLUSTERS[cluster]).spec.scheduling =
                if drains { Scheduling::Draining } else { Scheduling::Open }
        }
        Step::Wait => model.wait(61),
        Step::Backup => *backup = model.clone(),
        Step::Restore => restore(model, backup),
        Step::Grant(request) => grant_if_offered(model, request),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_singleton_job_is_never_doubled_and_ends_up_once_in_each_group(
        steps in prop::collection::vec(step(), 0..70),
        is_per_region: bool,
    ) {
        let mut model = HubModel::new(&CLUSTERS);
        for cluster in CLUSTERS {
            model.member(cluster).labels.insert("region".into(), cluster[..1].into());
            model.slow_to_delete.insert(cluster_name(cluster));
        }
        model.apply(with_job("Fleet", json!({})));
        let mut backup = model.clone();
        steps.into_iter().for_each(|step| play(&mut model, &mut backup, step));

        model.slow_to_delete.clear();
        for cluster in CLUSTERS {
            model.member(cluster).spec.scheduling = Scheduling::Open;
            model.set_connection(cluster, Connected);
            model.finish_deleting(&cluster_name(cluster));
        }
        for _ in 0..3 {
            model.wait(3600);
            CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
            settle(&mut model);
            model.apply(with_job(if is_per_region { "region" } else { "Fleet" }, json!({"image": "shop:last"})));
            settle(&mut model);
            grant_if_offered(&mut model, Request::Accept);
        }
        settle(&mut model);

        let regions: String = holders(&model).iter().map(|holder| &holder[..1]).collect();
        prop_assert!(if is_per_region { regions == "eu" } else { regions.len() == 1 }, "{regions}: {:#?}", model.status());
        prop_assert_eq!(model.reason(), "Ready");
        prop_assert_eq!(&model.status().decision.as_ref().unwrap().cron_jobs.stopping, &[]);
    }
}
