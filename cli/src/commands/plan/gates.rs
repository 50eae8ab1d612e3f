//! The hooks that a change would run, and the checks that would measure it.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Check, Hook, HookState, HookTime, Hooks, Per, RolloutPhase, Stored, WebApp};
use flotilla_planner::{
    format::short_list,
    preview::{ClusterPreview, Preview},
};
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::{app::WebAppExt, view::text};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GatePlan {
    /// The hooks that would run, in order.
    hooks: Vec<HookPreview>,
    /// The checks that the updated clusters would have to pass.
    checks: Vec<Check>,
    /// The app has hooks or checks, but returns to a revision that was stable and so does without them.
    returns_without_gates: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HookPreview {
    name: String,
    when: HookTime,
    /// `None` if it has `perLabel`.
    per: Option<Per>,
    per_label: Option<String>,
    /// Where it would run. It is empty if the first cluster to get that far would run it for the others.
    clusters: BTreeSet<ClusterName>,
}

impl GatePlan {
    pub fn new(
        app: &Stored<WebApp>,
        current: &BTreeMap<ClusterName, ClusterPreview>,
        preview: &Preview,
    ) -> Self {
        let revision_on =
            |cluster| current.get(cluster).map(|cluster: &ClusterPreview| cluster.share.revision);
        let receivers: BTreeSet<_> = preview
            .clusters
            .keys()
            .filter(|cluster| revision_on(*cluster) != Some(preview.revision))
            .cloned()
            .collect();
        let phase = preview.rollout.as_ref().map(|rollout| rollout.phase);
        // A revision that has failed goes nowhere until it is retried.
        if receivers.is_empty() || matches!(phase, Some(RolloutPhase::RolledBack | RolloutPhase::Halted)) {
            return Self::default();
        }
        let has_gates = hooks_of(app).next().is_some() || !app.checks().is_empty();
        let is_new_revision = !preview.is_return && phase != Some(RolloutPhase::Complete);

        let gained: BTreeSet<_> =
            receivers.iter().filter(|cluster| !current.contains_key(*cluster)).cloned().collect();

        let mut hooks = Vec::new();
        for (when, hook) in hooks_of(app) {
            let rows = preview.rollout.iter().flat_map(|rollout| &rollout.hooks);
            let states: BTreeSet<_> = rows.filter(|row| row.name == hook.name).map(|row| row.state).collect();
            let mut planned = HookPreview::of(when, hook);
            let would_run = match planned.per {
                Some(Per::Fleet) => is_new_revision && !states.contains(&HookState::Passed),
                None if is_new_revision => true,
                None if when == HookTime::After => false,
                _ => {
                    planned.clusters.clone_from(if preview.is_return { &gained } else { &receivers });
                    !planned.clusters.is_empty()
                }
            };
            if would_run && !states.contains(&HookState::Skipped) {
                hooks.push(planned);
            }
        }
        Self {
            returns_without_gates: has_gates && preview.is_return && receivers != gained,
            hooks,
            checks: if is_new_revision { app.checks().to_vec() } else { Vec::new() },
        }
    }

    pub fn to_text(&self) -> String {
        let mut lines: Vec<_> = self.hooks.iter().map(|hook| format!("  runs {}", hook.describe())).collect();
        for Check { name, min, max, max_rise, .. } in &self.checks {
            let bounds = [
                min.map(|min| format!("at least {min}")),
                max.map(|max| format!("at most {max}")),
                max_rise.map(|rise| {
                    format!("at most {} above its reading before the update", String::from(rise))
                }),
            ];
            let bounds = Vec::from_iter(bounds.into_iter().flatten()).join(" and ");
            lines.push(format!("  checks {name} on each updated cluster: {bounds}"));
        }
        if self.returns_without_gates {
            lines.push(
                "  returns to a revision that was stable, which runs no hook and waits for no check".into(),
            );
        }
        text::lines(lines)
    }
}

/// Describes each of an app's hooks in order, with what its Job does not show.
pub fn hook_schedule(app: &Stored<WebApp>) -> Vec<String> {
    hooks_of(app).map(|(when, hook)| HookPreview::of(when, hook).describe()).collect()
}

fn hooks_of(app: &Stored<WebApp>) -> impl Iterator<Item = (HookTime, &Hook)> {
    app.spec.iter().flat_map(|spec| &spec.hooks).flat_map(Hooks::iter)
}

impl HookPreview {
    fn of(when: HookTime, hook: &Hook) -> Self {
        let default = if when == HookTime::Before { Per::Fleet } else { Per::Cluster };
        Self {
            name: hook.name.clone(),
            when,
            per: hook.per_label.is_none().then(|| hook.per.unwrap_or(default)),
            per_label: hook.per_label.clone(),
            clusters: BTreeSet::new(),
        }
    }

    fn describe(&self) -> String {
        let place = match (&self.per_label, self.per) {
            (Some(key), _) if self.clusters.is_empty() => format!("one cluster for each value of {key}"),
            (Some(key), _) => format!("{}, once for each new value of {key}", short_list(&self.clusters)),
            (_, Some(Per::Fleet)) => "one cluster".into(),
            _ if self.clusters.is_empty() => "each cluster".into(),
            _ => short_list(&self.clusters),
        };
        format!("the {} hook {} on {place}", self.when.to_string().to_lowercase(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use flotilla_planner::preview::Share;
    use serde_json::{Value, json};

    use super::*;

    /// Plans revision 2 on the clusters a and b, of which the first few have these revisions now.
    fn plan(revisions: &[i64], is_return: bool, phase: &str, rows: Value) -> String {
        let spec = json!({
            "image": "a",
            "hooks": {"before": [{"name": "migrate"}], "after": [{"name": "smoke"}, {"name": "tell", "perLabel": "region"}]},
            "rollout": {"checks": [{"name": "errors", "query": "up", "max": 0.01, "maxRise": "20%"}]},
        });
        let app = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let clusters = |revisions: &[i64]| {
            let on = |(name, &revision)| {
                let share = Share { revision, replicas: 1, max_replicas: None };
                (ClusterName::new(name), ClusterPreview { share, children: Err(String::new()) })
            };
            ["a", "b"].into_iter().zip(revisions).map(on).collect()
        };
        let rollout = json!({"revision": 2, "phase": phase, "since": "2027-01-05T12:00:00Z", "message": "", "hooks": rows});
        let mut preview = Preview::default();
        (preview.revision, preview.is_return, preview.clusters) = (2, is_return, clusters(&[2, 2]));
        preview.rollout = serde_json::from_value(rollout).unwrap();
        GatePlan::new(&app, &clusters(revisions), &preview).to_text()
    }

    #[test]
    fn a_new_revision_runs_every_hook_that_has_not_passed_or_been_skipped() {
        let expected = "  runs the before hook migrate on one cluster
  runs the after hook smoke on a, b
  runs the after hook tell on one cluster for each value of region
  checks errors on each updated cluster: at most 0.01 and at most 20% above its reading before the update
";
        assert_eq!(plan(&[1, 1], false, "Progressing", json!([])), expected);
        let row = |name, state| json!({"name": name, "when": "Before", "state": state, "clusters": 1});
        let text =
            plan(&[2, 1], false, "Progressing", json!([row("migrate", "Passed"), row("tell", "Skipped")]));
        assert!(text.starts_with("  runs the after hook smoke on b\n  checks errors"), "{text}");
    }

    #[test]
    fn scaling_a_failed_revision_and_a_return_run_no_hook_but_a_gained_cluster_runs_its_own() {
        assert_eq!(plan(&[2, 2], true, "Complete", json!([])), "");
        assert_eq!(plan(&[1, 1], false, "RolledBack", json!([])), "");
        assert_eq!(
            plan(&[3, 3], true, "Progressing", json!([])),
            "  returns to a revision that was stable, which runs no hook and waits for no check\n"
        );
        assert_eq!(plan(&[2], true, "Complete", json!([])), "  runs the after hook smoke on b\n");
    }
}
