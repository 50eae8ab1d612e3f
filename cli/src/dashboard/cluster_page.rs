//! The page for one cluster: its health, its apps, its cron jobs, its orphans and the kinds that it allows.

use flotilla_crds::{MemberCluster, SettledAllocatable, Stored, WebApp};
use flotilla_proto::ClusterName;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    components::{NamedCopy, app_link, copies_table, facts_list, hub_message, safe_text, state_icon},
    data::DashboardData,
    search::PageQuery,
};
use crate::{
    app::WebAppExt,
    view::{allowed_kinds::allowed_kinds, copy_row::CopyRow, display_state::ClusterReadiness, text},
};

/// Renders the page, or returns `None` if the cluster has no MemberCluster and no app's status names it.
pub fn render(data: &DashboardData, name: &str, query: &PageQuery) -> Option<Markup> {
    let cluster: ClusterName = name.parse().ok()?;
    let member = data.member(name);
    let copies: Vec<_> = data.apps.iter().filter_map(|app| copy_on_cluster(app, &cluster)).collect();
    if member.is_none() && copies.is_empty() {
        return None;
    }
    let member_status = member.and_then(|member| member.status.as_ref().ok());
    let orphans = member_status.map(|status| status.orphans.as_slice()).unwrap_or_default();
    let kinds = member_status.map(|status| allowed_kinds(&status.capabilities)).unwrap_or_default();
    let mut cron_jobs: Vec<_> = data.apps.iter().map(|app| (app, app.cron_jobs_on(&cluster))).collect();
    cron_jobs.retain(|(_, jobs)| !jobs.is_empty());
    Some(html! {
        @match member {
            Some(member) => (member_summary(member)),
            None => {
                h1 { (name) }
                p.subtitle { "Its MemberCluster does not exist, or your rights do not show it." }
            }
        }
        h2 { "Apps" }
        (copies_table("apps", copies, query))
        @if !cron_jobs.is_empty() {
            h2 { "Cron jobs" }
            p.muted { "This cluster is chosen to run these on behalf of others." }
            ul { @for (app, jobs) in &cron_jobs { li { (app_link(app)) ": " (safe_text(&text::list_all(jobs))) } } }
        }
        @if !orphans.is_empty() {
            h2 { "Orphans" }
            p.muted {
                "These run here, though no WebApp asks for them. See " code { "flotilla cluster orphans " (name) } "."
            }
            ul { @for orphan in orphans { li { (safe_text(&orphan.app)) } } }
        }
        @if !kinds.is_empty() {
            h2 { "Allowed kinds" }
            p { (safe_text(&text::list_all(&kinds))) }
        }
    })
}

fn copy_on_cluster(app: &Stored<WebApp>, cluster: &ClusterName) -> Option<NamedCopy> {
    let status = app.status.as_ref().ok()?;
    let row = CopyRow::new(status, status.row(cluster)?);
    Some(NamedCopy { name: app.id().to_string(), link: app_link(app), app: app.id(), row })
}

fn member_summary(member: &Stored<MemberCluster>) -> Markup {
    let readiness = ClusterReadiness::of(member);
    let spec = member.spec.clone().unwrap_or_default();
    let status = member.status.clone().unwrap_or_default();
    let taints: Vec<_> = spec.taints.iter().map(ToString::to_string).collect();
    let labels: Vec<_> = member.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let facts = facts_list([
        ("Last seen", status.last_seen.map(|time| time.0.strftime("%F %T UTC").to_string())),
        ("Scheduling", Some(spec.scheduling.to_string())),
        ("Kubernetes", status.kubernetes_version),
        ("Agent", status.agent_version),
        ("Nodes", status.nodes.map(|nodes| nodes.to_string())),
        ("Allocatable", status.allocatable.map(|total| format!("{} CPU, {}", total.cpu, total.memory))),
        ("Size for weighBy", status.settled_allocatable.map(describe_settled_size)),
        ("Clock skew", status.clock_skew_seconds.map(|seconds| format!("{seconds} s"))),
        ("Pinned addresses", Some(spec.addresses.join(", "))),
        ("Taints", Some(taints.join(", "))),
        ("Labels", Some(labels.join(", "))),
    ]);
    html! {
        h1 { (state_icon(readiness.state)) (member.name_any()) }
        p.subtitle { b { (safe_text(readiness.reason)) } ": " (hub_message(readiness.message)) }
        (facts)
    }
}

fn describe_settled_size(SettledAllocatable { cpu, memory, changes_at }: SettledAllocatable) -> String {
    let until = changes_at.map(|time| format!(", until {}", time.0.strftime("%F %T UTC")));
    format!("{cpu} CPU, {memory}{}", until.unwrap_or_default())
}
