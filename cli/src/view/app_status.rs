//! The status of one app or of many, as data and as tables.

use flotilla_crds::{
    PolicyField, Requests, RolloutPhase, RolloutStatus, State, Stored, WebApp,
    condition::{self, Type},
};
use flotilla_planner::format::plural;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    app_parts::AppParts,
    autoscaling::AutoscalingView,
    causes::{self, SharedCause},
    copy_row::CopyRow,
    dns::{DnsView, MAX_PUBLISHED_IN_TEXT},
    failing_pods, gates,
    images::{self, RunningImage},
    next_steps,
    person_waits::PersonWait,
    policies,
    text::{self, names_cell, or_dash},
};
use crate::app::WebAppExt;

const MAX_STEPS_IN_OVERVIEW: usize = 3;
const MAX_IMAGES_IN_HEADER: usize = 4;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppStatusView {
    /// `NAMESPACE/NAME`.
    app: String,
    namespace: String,
    name: String,
    /// The value of `spec.image`.
    image: Option<String>,
    running_images: Vec<RunningImage>,
    /// True only if the status describes the current spec.
    ready: bool,
    stalled: bool,
    pub reason: String,
    pub message: String,
    /// Why the app is not on the clusters that its placement asks for.
    placement: Option<String>,
    /// Which Secret is not being delivered, and why.
    secrets: Option<String>,
    /// What is wrong with `dependsOn`.
    dependencies: Option<String>,
    pub dns: Option<DnsView>,
    pub from_policies: Vec<PolicyField>,
    rollout: Option<RolloutStatus>,
    /// The commands that a user may want to run next.
    pub next_steps: Vec<String>,
    /// The ids that requests such as `rollout promote` must name.
    awaiting: Requests,
    revision: Option<i64>,
    replicas: i64,
    ready_replicas: i64,
    autoscaling: Option<AutoscalingView>,
    total_clusters: i32,
    ready_clusters: i32,
    pub clusters: Vec<CopyRow>,
    #[serde(flatten)]
    parts: AppParts,
}

impl AppStatusView {
    pub fn of(app: &Stored<WebApp>) -> Self {
        let status = app.status.clone().unwrap_or_default();
        let summary = status.summary.clone().unwrap_or_default();
        let readiness = app.readiness();
        let message_of =
            |kind| condition::find(&status.conditions, kind).map(|condition| condition.message.clone());
        let clusters: Vec<_> = CopyRow::all(&status).collect();
        Self {
            running_images: RunningImage::group(clusters.iter().map(|row| &row.status)),
            app: app.id().to_string(),
            namespace: app.namespace().unwrap_or_default(),
            name: app.name_any(),
            image: app.spec.as_ref().ok().map(|spec| spec.image.clone()),
            ready: readiness.is_ready,
            stalled: readiness.is_stalled,
            reason: readiness.reason.to_owned(),
            message: readiness.message.to_owned(),
            placement: message_of(Type::Placed),
            secrets: message_of(Type::SecretsDelivered),
            dependencies: message_of(Type::DependenciesFound),
            dns: DnsView::of(app),
            from_policies: status.from_policies.clone(),
            rollout: status.rollout.clone(),
            next_steps: next_steps::all(app),
            awaiting: status.awaiting.clone(),
            revision: status.revision,
            replicas: status.replicas,
            ready_replicas: status.ready_replicas,
            autoscaling: AutoscalingView::of(app),
            total_clusters: summary.clusters,
            ready_clusters: summary.ready,
            clusters,
            parts: AppParts::of(app),
        }
    }

    pub fn hide_ready_clusters(&mut self) {
        self.clusters.retain(|row| row.status.state != State::Ready);
    }

    /// Returns how many replicas are assigned to unreachable clusters, and so may or may not be ready.
    fn unknown_replicas(&self) -> i64 {
        let unreachable = self.clusters.iter().filter(|row| row.status.state == State::Unreachable);
        unreachable.map(|row| i64::from(row.status.replicas)).sum()
    }

    /// Formats the ready and the wanted replicas, as in `6/9`. With unreachable clusters that is `6+?/9` or `?/9`.
    pub fn replica_counts(&self) -> String {
        match (self.ready_replicas, self.unknown_replicas()) {
            (ready, 0) => format!("{ready}/{}", self.replicas),
            (0, _) => format!("?/{}", self.replicas),
            (ready, _) => format!("{ready}+?/{}", self.replicas),
        }
    }

    fn runs_other_image(&self) -> bool {
        self.running_images.iter().any(|running| Some(&running.image) != self.image.as_ref())
    }

    /// Returns a label and a text for each line. The wanted and the running images are told apart only if they differ.
    pub fn image_lines(&self) -> Vec<(&'static str, String)> {
        let wanted = format!("{} (revision {})", or_dash(self.image.as_ref()), or_dash(self.revision));
        if !self.runs_other_image() {
            return vec![("Image", wanted)];
        }
        let (shown, more) = self.running_images.split_at(self.running_images.len().min(MAX_IMAGES_IN_HEADER));
        let mut lines = vec![("Wanted", wanted)];
        lines.extend(shown.iter().map(|running| ("Running", running.to_string())));
        lines.extend(
            (!more.is_empty()).then(|| {
                ("Running", format!("{}; see `flotilla inventory`", plural(more.len(), "more image")))
            }),
        );
        lines
    }

    /// Formats the lines about the app as a whole. It leaves out a line that would repeat the Status line.
    pub fn header(&self) -> String {
        let Self { app, reason, message, ready_replicas, replicas, .. } = self;
        let replicas = if ready_replicas > replicas {
            format!("{ready_replicas} ready, counting those that wait to leave; {replicas} wanted")
        } else if let unknown @ 1.. = self.unknown_replicas() {
            format!("{ready_replicas} ready and {unknown} unknown, of {replicas}")
        } else {
            format!("{ready_replicas}/{replicas} ready")
        };
        let status = if self.ready { message.clone() } else { format!("{reason}: {message}") };
        let mut lines = vec![format!("App:       {app}")];
        lines.extend(self.image_lines().into_iter().map(text::labelled));
        lines.extend([format!("Replicas:  {replicas}"), format!("Status:    {status}")]);
        lines.extend(self.autoscaling.iter().map(|view| text::labelled(("Scaling", view.summary()))));
        if let Some(placement) = &self.placement
            && !message.contains(placement)
        {
            lines.push(format!("Placement: {placement}"));
        }
        if let Some(secrets) = &self.secrets {
            lines.push(format!("Secrets:   {secrets}"));
        }
        if let Some(dependencies) = self.dependencies.as_ref().filter(|fault| !message.contains(*fault)) {
            lines.push(format!("Needs:     {dependencies}"));
        }
        lines.extend(
            self.from_policies
                .iter()
                .map(|field| text::labelled(("Policy", policies::describe_field(field)))),
        );
        if let Some(rollout) = &self.rollout
            && rollout.phase != RolloutPhase::Complete
            && rollout.message != *message
        {
            lines.push(format!("Rollout:   {}", rollout.message));
        }
        lines.extend(self.rollout.iter().flat_map(gates::lines).map(text::labelled));
        lines.extend(self.next_steps.iter().map(|step| text::labelled(("Next", step))));
        lines.extend(self.dns.iter().flat_map(|dns| dns.lines(MAX_PUBLISHED_IN_TEXT)).map(text::labelled));
        lines.extend(self.parts.lines().into_iter().map(text::labelled));
        text::lines(lines)
    }

    /// Formats the header, and a table with a row for each cluster.
    pub fn to_text(&self) -> String {
        if self.clusters.is_empty() {
            return self.header();
        }
        let (is_autoscaled, shows_images) = (self.autoscaling.is_some(), self.runs_other_image());
        let rows = self.clusters.iter().map(|row| {
            let mut cells = vec![
                row.status.name.to_string(),
                row.status.state.to_string(),
                or_dash(row.status.revision),
                row.replicas(),
            ];
            cells.extend(shows_images.then(|| or_dash(row.status.image.as_ref())));
            cells.extend(is_autoscaled.then(|| or_dash(row.autoscaler)));
            cells.extend([row.status.reason.clone(), row.detail()]);
            cells
        });
        let mut titles = vec!["CLUSTER", "STATE", "REVISION", "REPLICAS"];
        titles.extend(shows_images.then_some("IMAGE"));
        titles.extend(is_autoscaled.then_some("AUTOSCALER"));
        titles.extend(["REASON", "MESSAGE"]);
        let table = text::table(&titles, rows);
        format!("{}\n{table}", self.header())
    }
}

/// Formats a table with a row for each app, followed by a table of their problems by cause.
pub fn overview(apps: &[&Stored<WebApp>], show_namespace: bool) -> String {
    let display_name =
        |app: &Stored<WebApp>| if show_namespace { app.id().to_string() } else { app.name_any() };
    let app_rows = apps.iter().map(|app| {
        let view = AppStatusView::of(app);
        let caveats = app.caveats().map(|condition| condition.reason.as_str());
        vec![
            display_name(app),
            or_dash(images::summary(app)),
            format!("{}/{}", view.ready_clusters, view.total_clusters),
            view.replica_counts(),
            or_dash(view.revision),
            Vec::from_iter([view.reason.as_str()].into_iter().chain(caveats)).join(","),
        ]
    });
    let apps_table = text::table(&["APP", "IMAGE", "CLUSTERS", "REPLICAS", "REVISION", "STATUS"], app_rows);

    let causes = causes::group_by_cause(apps.iter().copied(), None);
    if causes.is_empty() {
        return apps_table;
    }
    let cause_row = |cause: &SharedCause| {
        vec![
            cause.state.to_string(),
            cause.reason.to_string(),
            names_cell(&cause.apps.iter().map(|app| display_name(app)).collect()),
            names_cell(&cause.clusters.iter().map(ToString::to_string).collect()),
            cause.sample_message(),
        ]
    };
    let causes_table =
        text::table(&["STATE", "REASON", "APPS", "CLUSTERS", "MESSAGE"], causes.iter().map(cause_row));
    let steps = apps.iter().flat_map(|app| failing_pods::next_steps(app)).take(MAX_STEPS_IN_OVERVIEW);
    let waits = apps.iter().flat_map(|app| {
        let line =
            |wait: PersonWait| format!("Waiting: {}: {}; run {}", display_name(app), wait.what, wait.command);
        PersonWait::of_app(app).into_iter().map(line)
    });
    let steps = text::lines(waits.chain(steps.map(|step| format!("Next: {step}"))));
    let gap = if steps.is_empty() { "" } else { "\n" };
    format!("{apps_table}\n{causes_table}{gap}{steps}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns an app that has failed on one of its two clusters. Its status describes generation 1.
    fn failing_app(name: &str, generation: i64) -> Stored<WebApp> {
        let ready = json!({
            "type": "Ready", "status": "False", "reason": "ClustersFailed", "message": "b is Failed",
            "observedGeneration": 1, "lastTransitionTime": "2027-01-05T12:00:00Z",
        });
        let app = json!({
            "metadata": {"namespace": "team", "name": name, "generation": generation},
            "spec": {"image": "shop:1"},
            "status": {
                "conditions": [ready], "revision": 1, "replicas": 4, "readyReplicas": 2,
                "assignments": [{"revision": 1, "replicas": 2, "clusters": ["a", "b"]}],
                "problems": [{"state": "Failed", "reason": "Conflict", "message": "taken\u{7}", "clusters": ["b"]}],
            },
        });
        serde_json::from_value(app).unwrap()
    }

    #[test]
    fn a_cluster_gets_a_row_even_if_the_status_names_it_only_in_a_group() {
        let expected = "\
App:       team/shop
Image:     shop:1 (revision 1)
Replicas:  2/4 ready
Status:    ClustersFailed: b is Failed

CLUSTER   STATE    REVISION   REPLICAS   REASON     MESSAGE
b         Failed   1          ?/2        Conflict   such as: taken\\u{7}
a         Ready    1          2/2
";
        assert_eq!(AppStatusView::of(&failing_app("shop", 1)).to_text(), expected);
    }

    #[test]
    fn apps_that_share_a_cause_share_its_row() {
        let text = overview(&[&failing_app("cart", 1), &failing_app("shop", 1)], false);
        assert!(
            text.ends_with("MESSAGE\nFailed   Conflict   cart,shop   b          cart: taken\\u{7}\n"),
            "{text}"
        );
    }

    #[test]
    fn a_status_that_describes_a_previous_spec_shows_as_unobserved() {
        assert_eq!(AppStatusView::of(&failing_app("shop", 2)).reason, "Unobserved");
    }
}
