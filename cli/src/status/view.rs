//! An app's status as the command shows it: as data, and as tables.

use flotilla_crds::{
    Requests, RolloutPhase, RolloutStatus, State, Stored, WebApp,
    condition::{self, Type},
};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    app,
    causes::{self, Cause},
    output::{self, few, or_dash, table},
    row::Row,
};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    app: String,
    namespace: String,
    name: String,
    image: Option<String>,
    /// True only if the status describes the current spec.
    pub ready: bool,
    stalled: bool,
    pub reason: String,
    pub message: String,
    /// Why the app is not where its placement would have it.
    placement: Option<String>,
    /// Which Secret is not being delivered, and why.
    secrets: Option<String>,
    rollout: Option<RolloutStatus>,
    /// The ids that requests must name.
    awaiting: Requests,
    revision: Option<i64>,
    replicas: i64,
    ready_replicas: i64,
    total_clusters: i32,
    ready_clusters: i32,
    clusters: Vec<Row>,
}

impl View {
    pub fn of(app: &Stored<WebApp>) -> Self {
        let (status, verdict) = (app.status.clone().unwrap_or_default(), app::verdict(app));
        let summary = status.summary.clone().unwrap_or_default();
        Self {
            app: app::id_of(app).to_string(),
            namespace: app.namespace().unwrap_or_default(),
            name: app.name_any(),
            image: app.spec.as_ref().ok().map(|spec| spec.image.clone()),
            ready: verdict.is_ready,
            stalled: verdict.is_stalled,
            reason: verdict.reason.to_owned(),
            message: verdict.message.to_owned(),
            placement: condition::find(&status.conditions, Type::Placed).map(|placed| placed.message.clone()),
            secrets: condition::find(&status.conditions, Type::SecretsDelivered)
                .map(|found| found.message.clone()),
            rollout: status.rollout.clone(),
            awaiting: status.awaiting.clone(),
            revision: status.revision,
            replicas: status.replicas,
            ready_replicas: status.ready_replicas,
            total_clusters: summary.clusters,
            ready_clusters: summary.ready,
            clusters: Row::all(&status).collect(),
        }
    }

    pub fn drop_ready_clusters(&mut self) {
        self.clusters.retain(|row| row.own.state != State::Ready);
    }
}

pub fn head(app: &View) -> String {
    let View { namespace, name, reason, message, ready_replicas, replicas, .. } = app;
    let mut lines = vec![
        format!("App:       {namespace}/{name}"),
        format!("Image:     {} (revision {})", or_dash(app.image.as_ref()), or_dash(app.revision)),
        match ready_replicas > replicas {
            true => format!(
                "Replicas:  {ready_replicas} ready, counting those that wait to leave; {replicas} wanted"
            ),
            false => format!("Replicas:  {ready_replicas}/{replicas} ready"),
        },
        if app.ready { format!("Status:    {message}") } else { format!("Status:    {reason}: {message}") },
    ];
    lines.extend(
        app.placement
            .iter()
            .filter(|remark| !message.contains(*remark))
            .map(|remark| format!("Placement: {remark}")),
    );
    lines.extend(app.secrets.iter().map(|message| format!("Secrets:   {message}")));
    let under_way = app
        .rollout
        .iter()
        .filter(|rollout| rollout.phase != RolloutPhase::Complete && rollout.message != *message);
    lines.extend(under_way.map(|rollout| format!("Rollout:   {}", rollout.message)));
    output::lines(&lines)
}

pub fn one(app: &View) -> String {
    let head = head(app);
    if app.clusters.is_empty() {
        return head;
    }
    let row = |row @ Row { own, .. }: &Row| {
        vec![
            own.name.to_string(),
            own.state.to_string(),
            or_dash(own.revision),
            row.replicas(),
            own.reason.clone(),
            row.detail(),
        ]
    };
    head + "\n"
        + &table(
            &["CLUSTER", "STATE", "REVISION", "REPLICAS", "REASON", "MESSAGE"],
            app.clusters.iter().map(row),
        )
}

pub fn many(apps: &[&Stored<WebApp>], with_namespace: bool) -> String {
    let name =
        |app: &&Stored<WebApp>| if with_namespace { app::id_of(app).to_string() } else { app.name_any() };
    let row = |stored: &&Stored<WebApp>| {
        let app = View::of(stored);
        let clusters = format!("{}/{}", app.ready_clusters, app.total_clusters);
        let replicas = format!("{}/{}", app.ready_replicas, app.replicas);
        vec![
            name(stored),
            or_dash(app.image.as_ref()),
            clusters,
            replicas,
            or_dash(app.revision),
            app.reason.clone(),
        ]
    };
    let overview =
        table(&["APP", "IMAGE", "CLUSTERS", "REPLICAS", "REVISION", "STATUS"], apps.iter().map(row));

    let causes = causes::of(apps.iter().copied(), None);
    if causes.is_empty() {
        return overview;
    }
    let rows = causes.iter().map(|cause @ Cause { state, reason, apps, clusters, .. }| {
        let state = state.map_or("Stalled".into(), |state| state.to_string());
        let (apps, clusters) =
            (apps.iter().map(name).collect(), clusters.iter().map(ToString::to_string).collect());
        vec![state, reason.to_string(), few(&apps), few(&clusters), cause.sample()]
    });
    overview + "\n" + &table(&["STATE", "REASON", "APPS", "CLUSTERS", "MESSAGE"], rows)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn app(name: &str, generation: i64) -> Stored<WebApp> {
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
    fn one_app_has_a_row_for_every_cluster_even_past_the_listed_ones() {
        let expected = "\
App:       team/shop
Image:     shop:1 (revision 1)
Replicas:  2/4 ready
Status:    ClustersFailed: b is Failed

CLUSTER   STATE    REVISION   REPLICAS   REASON     MESSAGE
b         Failed   1          ?/2        Conflict   such as: taken\\u{7}
a         Ready    1          2/2
";
        assert_eq!(one(&View::of(&app("shop", 1))), expected);
    }

    #[test]
    fn apps_that_share_a_cause_share_its_row() {
        let shown = many(&[&app("cart", 1), &app("shop", 1)], false);
        assert!(
            shown.ends_with("MESSAGE\nFailed   Conflict   cart,shop   b          cart: taken\\u{7}\n"),
            "{shown}"
        );
    }

    #[test]
    fn the_status_of_an_earlier_spec_is_not_shown_as_this_ones() {
        assert_eq!(View::of(&app("shop", 2)).reason, "Unobserved");
    }
}
