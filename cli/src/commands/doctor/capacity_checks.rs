//! The checks on apps' capacity: autoscalers that cannot scale or have run out of headroom, and clusters that cannot
//! take part in `share: Demand` or `weighBy`.

use flotilla_crds::{MemberCluster, State, Stored, WebApp, WeighBy, blocks::AutoscalingShare};
use flotilla_planner::{format::short_list, placement_matches};
use flotilla_proto::{AgentReason, ClusterName, capability, quantity};
use kube::ResourceExt;

use super::{
    finding::{CheckFindings, Finding},
    gate_checks::warn_of_apps,
};
use crate::{app::WebAppExt, view::autoscaling::AutoscalingView};

pub fn check_capacity(apps: &[Stored<WebApp>], members: &[Stored<MemberCluster>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("capacity");
    let old_agents: Vec<_> = members.iter().filter(|member| cannot_lend(member)).map(name_of).collect();
    let fix = "Upgrade the agent's chart there. Until then, that cluster neither lends nor borrows.";
    warn_of_apps(&mut findings, apps, fix, |app| find_old_agents(app, &old_agents));

    let fix =
        "Check that cluster's metrics API, and that the pods request the resource that the autoscaler reads.";
    warn_of_apps(&mut findings, apps, fix, find_broken_autoscalers);

    let fix =
        "Raise autoscaling.maxReplicas, if the load is real. `flotilla status APP` shows each cluster's use.";
    warn_of_apps(&mut findings, apps, fix, find_lack_of_headroom);

    for by in [WeighBy::AllocatableCpu, WeighBy::AllocatableMemory] {
        let sizeless: Vec<_> = members.iter().filter(|member| has_no_size(member, by)).collect();
        let fix = "Check that the cluster has nodes, and that its agent is connected and may list them.";
        warn_of_apps(&mut findings, apps, fix, |app| find_sizeless_clusters(app, by, &sizeless));
    }
    findings.or_ok("no app is known to lack headroom, a working autoscaler or a cluster's size")
}

fn name_of(member: &Stored<MemberCluster>) -> ClusterName {
    ClusterName::new(&member.name_any())
}

/// Nothing is known about an agent that has never connected.
fn cannot_lend(member: &Stored<MemberCluster>) -> bool {
    member.status.as_ref().is_ok_and(|status| {
        !status.capabilities.is_empty()
            && !status.capabilities.iter().any(|known| known == capability::AUTOSCALER_STATUS)
    })
}

fn find_old_agents(app: &Stored<WebApp>, old_agents: &[ClusterName]) -> Option<String> {
    AutoscalingView::of(app).filter(|view| view.share == Some(AutoscalingShare::Demand))?;
    let staying = app.staying_clusters().ok()?;
    let clusters: Vec<_> = old_agents.iter().filter(|cluster| staying.contains(cluster)).collect();
    (!clusters.is_empty())
        .then(|| format!("the agent on {} is too old for share: Demand", short_list(clusters)))
}

fn find_broken_autoscalers(app: &Stored<WebApp>) -> Option<String> {
    let rows = app.status.iter().flat_map(|status| &status.clusters);
    let broken: Vec<_> = rows.filter(|row| row.reason == AgentReason::CannotScale.as_ref()).collect();
    let message = &broken.first()?.message;
    Some(format!("on {}, {message}", short_list(broken.iter().map(|row| &row.name))))
}

fn find_lack_of_headroom(app: &Stored<WebApp>) -> Option<String> {
    let (view, status) = (AutoscalingView::of(app)?, app.status.as_ref().ok()?);
    if view.at_bound.is_empty() {
        return None;
    }
    if view.replicas >= view.sum_of_bounds {
        return Some(format!("every cluster is at its bound, with {} replicas in all", view.replicas));
    }
    // Lenders keep a margin, so an app that shares by demand runs out before every cluster is at its bound.
    let is_lending =
        status.decision.as_ref().is_some_and(|decision| !decision.moves.lending.promised.is_empty());
    let waiting: Vec<_> =
        status.clusters.iter().filter(|row| row.scaling_limited && row.state == State::Ready).collect();
    (view.share == Some(AutoscalingShare::Demand) && !is_lending && !waiting.is_empty()).then(|| {
        let clusters = short_list(waiting.iter().map(|row| &row.name));
        format!("the autoscaler on {clusters} is at its bound, and no loan is under way")
    })
}

/// Returns whether the cluster has joined, and the size that `weighBy` uses is unknown or zero.
fn has_no_size(member: &Stored<MemberCluster>, by: WeighBy) -> bool {
    let size = member.status.as_ref().ok().and_then(|status| {
        let settled = status.settled_allocatable.as_ref().map(|size| (&size.cpu, &size.memory));
        let (cpu, memory) = settled.or(status.allocatable.as_ref().map(|size| (&size.cpu, &size.memory)))?;
        quantity::parse(if by == WeighBy::AllocatableCpu { cpu } else { memory })
    });
    member.spec.as_ref().is_ok_and(|spec| spec.identity.is_some()) && size.is_none_or(|size| size <= 0.0)
}

/// Such a cluster may have no share, so this goes by what the placement matches.
fn find_sizeless_clusters(
    app: &Stored<WebApp>,
    by: WeighBy,
    sizeless: &[&Stored<MemberCluster>],
) -> Option<String> {
    let spec = app.reported_spec()?;
    spec.placement.as_ref()?.split.as_ref().filter(|split| split.weigh_by == Some(by))?;
    let matching =
        sizeless.iter().filter(|member| placement_matches(&spec, &name_of(member), member.labels()));
    let clusters: Vec<_> = matching.map(|member| member.name_any()).collect();
    (!clusters.is_empty())
        .then(|| format!("weighBy needs the size of {}, which is unknown or zero", short_list(clusters)))
}

#[cfg(test)]
mod tests {
    use flotilla_proto::Digest;
    use serde_json::{Value, json};

    use super::{super::finding::CheckLevel, *};
    use crate::view::autoscaling::tests::borrowing_app;

    /// `modify` changes an app that is at no bound. The members are `a`, `b` and so on.
    fn warnings(modify: impl FnOnce(&mut Value), member_statuses: &[Value]) -> Vec<String> {
        let app = borrowing_app(|app| {
            app["status"]["clusters"][1]["scalingLimited"] = json!(false);
            modify(app);
        });
        let member = |(status, name): (&Value, char)| {
            let spec = json!({"identity": {"key": Digest::of(""), "clusterUid": "1"}});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status}))
                .unwrap()
        };
        let members: Vec<_> = member_statuses.iter().zip('a'..).map(member).collect();
        let findings = check_capacity(&[app], &members).into_iter();
        findings.filter(|finding| finding.level == CheckLevel::Warn).map(|finding| finding.found).collect()
    }

    #[test]
    fn an_old_agent_is_named_only_for_an_app_that_shares_by_demand_on_its_cluster() {
        let old = json!({"capabilities": ["access"]});
        let members = [json!({"capabilities": ["autoscaler-status"]}), old.clone(), json!({}), old];
        assert_eq!(warnings(|_| {}, &members), ["team/shop: the agent on b is too old for share: Demand"]);
        assert_eq!(warnings(|app| app["spec"]["autoscaling"]["share"] = json!("Fixed"), &members), [""; 0]);
    }

    #[test]
    fn an_autoscaler_that_cannot_scale_is_named() {
        let modify = |app: &mut Value| {
            let row = &mut app["status"]["clusters"][2];
            (row["reason"], row["message"]) = (json!("CannotScale"), json!("it has no metrics"));
        };
        assert_eq!(warnings(modify, &[]), ["team/shop: on b, it has no metrics"]);
    }

    #[test]
    fn an_app_that_has_run_out_of_headroom_is_named() {
        let with = |share: &str, replicas: i32| {
            let modify = |app: &mut Value| {
                app["spec"]["autoscaling"]["share"] = json!(share);
                app["status"]["replicas"] = json!(replicas);
                app["status"]["clusters"][1]["scalingLimited"] = json!(true);
            };
            warnings(modify, &[])
        };
        assert_eq!(with("Fixed", 41), [""; 0]);
        assert_eq!(with("Fixed", 60), ["team/shop: every cluster is at its bound, with 60 replicas in all"]);
        assert_eq!(
            with("Demand", 41),
            ["team/shop: the autoscaler on a is at its bound, and no loan is under way"]
        );
    }

    #[test]
    fn a_cluster_of_unknown_or_zero_size_is_named_for_an_app_that_weighs_it() {
        let size = |cpu| json!({"cpu": cpu, "memory": "8Gi"});
        let members = [
            json!({"allocatable": size("4")}),
            json!({"allocatable": size("0")}),
            json!({"allocatable": size("0"), "settledAllocatable": size("4000m")}),
            json!({}),
        ];
        assert_eq!(warnings(|_| {}, &members), [""; 0]);
        assert_eq!(
            warnings(|app| app["spec"]["placement"]["split"]["weighBy"] = json!("AllocatableCPU"), &members),
            ["team/shop: weighBy needs the size of b, d, which is unknown or zero"]
        );
    }
}
