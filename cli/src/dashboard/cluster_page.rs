//! The page for one cluster: its health, its apps, its cron jobs, its orphans and the kinds that it allows.

use flotilla_crds::{
    MemberCluster, Scheduling, SettledAllocatable, State, Stored, WebApp, condition::Reason,
};
use flotilla_proto::ClusterName;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    components::{app_link, facts_list, hub_message, safe_text, state_icon},
    copies_table::{self, RowsFor, TableEntry},
    data::DashboardData,
    next_steps,
    page_query::PageQuery,
};
use crate::{
    app::WebAppExt,
    view::{
        allowed_kinds::allowed_kinds,
        copy_row::CopyRow,
        display_state::{ClusterReadiness, DisplayState},
        person_waits::PersonWait,
        text,
    },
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
            Some(member) => (member_summary(member, query)),
            None => {
                h1 { (name) }
                p.subtitle { "Its MemberCluster does not exist, or your rights do not show it." }
            }
        }
        (copies_table::render(data, RowsFor::Apps, copies, query))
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
            ul { @for orphan in orphans { li { (safe_text(&orphan.app)) @if let Some(image) = &orphan.image { " " code { (safe_text(image)) } } } } }
        }
        @if !kinds.is_empty() {
            h2 { "Allowed kinds" }
            p { (safe_text(&text::list_all(&kinds))) }
        }
    })
}

fn copy_on_cluster<'a>(app: &'a Stored<WebApp>, cluster: &ClusterName) -> Option<TableEntry<'a>> {
    let status = app.status.as_ref().ok()?;
    let row = CopyRow::new(status, status.row(cluster)?);
    Some(TableEntry { app, row })
}

fn member_summary(member: &Stored<MemberCluster>, query: &PageQuery) -> Markup {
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
        (next_steps::person_waits(&Vec::from_iter(PersonWait::of_cluster(member).map(|wait| (None, wait))), query))
        (next_steps::suggestions(&steps(&member.name_any(), &readiness, spec.scheduling)))
        (facts)
    }
}

fn steps(name: &str, readiness: &ClusterReadiness, scheduling: Scheduling) -> Vec<String> {
    let steps = [
        (
            readiness.reason == Reason::NotJoined.as_ref(),
            format!("`flotilla cluster invite {name}` prints how to install its agent"),
        ),
        (
            readiness.state == DisplayState::Is(State::Unreachable),
            "`flotilla doctor` says what to check".into(),
        ),
        (
            scheduling == Scheduling::Draining,
            format!("`flotilla cluster drain {name} --wait` follows the drain, and names what blocks it"),
        ),
        (
            scheduling != Scheduling::Open,
            format!("`flotilla cluster uncordon {name}` lets it take apps again"),
        ),
    ];
    steps.into_iter().filter_map(|(applies, step)| applies.then_some(step)).collect()
}

fn describe_settled_size(SettledAllocatable { cpu, memory, changes_at }: SettledAllocatable) -> String {
    let until = changes_at.map(|time| format!(", until {}", time.0.strftime("%F %T UTC")));
    format!("{cpu} CPU, {memory}{}", until.unwrap_or_default())
}
