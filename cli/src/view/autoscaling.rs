//! How much of its autoscalers' bounds an app uses, over the whole fleet.

use flotilla_crds::{Stored, WebApp, blocks::AutoscalingShare};
use flotilla_planner::format::{plural, short_list};
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::app::WebAppExt;

/// Leaving clusters count in none of these.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AutoscalingView {
    /// How a split divides `maxReplicas`. `None` without a split.
    pub share: Option<AutoscalingShare>,
    /// The replicas on all clusters together. An unreachable cluster counts with its minimum.
    pub replicas: i64,
    /// With a split, the spec's `maxReplicas`. Otherwise the same as `sum_of_bounds`.
    pub max_replicas: i64,
    pub sum_of_bounds: i64,
    /// The clusters in `status.clusters` whose autoscaler wants more than its bound.
    pub at_bound: Vec<ClusterName>,
    /// How many clusters `status.clusters` has no room for. Their use is known only as a part of `replicas`.
    pub unlisted_clusters: usize,
}

impl AutoscalingView {
    /// Returns `None` if no cluster is assigned an autoscaler.
    pub fn of(app: &Stored<WebApp>) -> Option<Self> {
        let status = app.status.as_ref().ok()?;
        status.assignments.iter().find(|group| group.max_replicas.is_some())?;
        let staying = app.staying_clusters().ok()?;
        let bounds = status.assignments.iter().flat_map(|group| {
            let clusters = group.clusters.iter().filter(|cluster| staying.contains(cluster));
            clusters.map(|_| i64::from(group.max_replicas.unwrap_or(group.replicas)))
        });
        let sum_of_bounds = bounds.sum();
        let spec = app.reported_spec();
        let divided = spec.as_ref().and_then(|spec| {
            spec.placement.as_ref()?.split.as_ref()?;
            spec.enabled_autoscaling()
        });
        let listed = || status.clusters.iter().filter(|row| staying.contains(&row.name));
        let at_bound = listed().filter(|row| row.scaling_limited);
        Some(Self {
            share: divided.map(|autoscaling| autoscaling.share.unwrap_or(AutoscalingShare::Fixed)),
            replicas: status.replicas,
            max_replicas: divided
                .and_then(|autoscaling| autoscaling.max_replicas)
                .map_or(sum_of_bounds, i64::from),
            sum_of_bounds,
            at_bound: at_bound.map(|row| row.name.clone()).collect(),
            unlisted_clusters: staying.len().saturating_sub(listed().count()),
        })
    }

    pub fn summary(&self) -> String {
        let share = match self.share {
            Some(AutoscalingShare::Demand) => ", shared by demand",
            Some(AutoscalingShare::Fixed) => ", in fixed shares",
            None => "",
        };
        let mut parts = vec![format!("{} of at most {} replicas{share}", self.replicas, self.max_replicas)];
        if self.sum_of_bounds != self.max_replicas {
            parts.push(format!("the bounds add up to {}", self.sum_of_bounds));
        }
        match &self.at_bound[..] {
            [] => {}
            [cluster] => parts.push(format!("{cluster} is at its bound")),
            clusters => parts.push(format!("{} are at their bounds", short_list(clusters))),
        }
        if self.unlisted_clusters > 0 {
            parts.push(format!(
                "the status has no room for the use of {}",
                plural(self.unlisted_clusters, "cluster")
            ));
        }
        parts.join("; ")
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::app_status::AppStatusView;

    /// Returns an app whose cluster `a` has borrowed headroom and wants more, and whose cluster `c` is unreachable.
    pub fn borrowing_app(modify: impl FnOnce(&mut Value)) -> Stored<WebApp> {
        let share = |name, max| json!({"revision": 1, "replicas": 2, "maxReplicas": max, "clusters": [name]});
        let mut app = json!({
            "metadata": {"namespace": "team", "name": "shop"},
            "spec": {
                "image": "shop:1",
                "autoscaling": {"enabled": true, "minReplicas": 6, "maxReplicas": 60, "share": "Demand"},
                "placement": {"all": true, "split": {"totalReplicas": 6}},
            },
            "status": {
                "replicas": 41, "readyReplicas": 39,
                "assignments": [share("a", 35), share("b", 5), share("c", 20)],
                "clusters": [
                    {"name": "c", "state": "Unreachable", "revision": 1, "replicas": 2, "readyReplicas": 0},
                    {"name": "a", "state": "Ready", "revision": 1, "replicas": 35, "readyReplicas": 35, "scalingLimited": true},
                    {"name": "b", "state": "Ready", "revision": 1, "replicas": 4, "readyReplicas": 4},
                ],
            },
        });
        modify(&mut app);
        serde_json::from_value(app).unwrap()
    }

    #[test]
    fn the_status_shows_each_share_and_its_use() {
        let view = AppStatusView::of(&borrowing_app(|_| {}));
        let expected = "\
Scaling:   41 of at most 60 replicas, shared by demand; a is at its bound

CLUSTER   STATE         REVISION   REPLICAS   AUTOSCALER              REASON   MESSAGE
c         Unreachable   1          ?/2        ? in 2..20
a         Ready         1          35/35      35 in 2..35, at bound
b         Ready         1          4/4        4 in 2..5
";
        assert!(view.to_text().ends_with(expected), "{}", view.to_text());
        let data = json!(view);
        assert_eq!(
            data["autoscaling"],
            json!({
                "share": "Demand", "replicas": 41, "maxReplicas": 60, "sumOfBounds": 60, "atBound": ["a"],
                "unlistedClusters": 0,
            })
        );
        assert_eq!(
            data["clusters"][1]["autoscaler"],
            json!({"minReplicas": 2, "maxReplicas": 35, "replicas": 35, "atBound": true})
        );
    }

    #[test]
    fn a_leaving_cluster_is_not_counted_and_the_use_of_an_unlisted_one_is_not_guessed() {
        let app = borrowing_app(|app| {
            app["status"]["leaving"] = json!([{"waitingFor": "Replacement", "clusters": ["c"]}]);
            app["status"]["clusters"].as_array_mut().unwrap().pop();
        });
        assert_eq!(
            AutoscalingView::of(&app).unwrap().summary(),
            "41 of at most 60 replicas, shared by demand; the bounds add up to 40; a is at its bound; the status has \
             no room for the use of 1 cluster"
        );
        let text = AppStatusView::of(&app).to_text();
        assert!(text.ends_with("?/?        ? in 2..5\n"), "{text}");
    }

    #[test]
    fn without_a_split_the_most_is_the_sum_of_the_bounds() {
        let app = borrowing_app(|app| {
            app["spec"] = json!({"image": "shop:1", "autoscaling": {"enabled": true, "maxReplicas": 5}});
        });
        assert_eq!(
            AutoscalingView::of(&app).unwrap().summary(),
            "41 of at most 60 replicas; a is at its bound"
        );
    }
}
