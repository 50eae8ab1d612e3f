//! What a change of FleetPolicies would do to the apps: it compares each app's preview with and without the change.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{PolicyField, Stored, WebApp};
use flotilla_planner::format::short_list;
use flotilla_proto::{AppId, ClusterName};
use serde::Serialize;

use super::change::{ReplicaChange, replica_changes};
use crate::{
    client::ObservedFleet,
    view::{
        policies::{FreezeView, QuotaUse, describe_field},
        text,
    },
};

const MAX_EFFECTS_SHOWN: usize = 30;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppImpact {
    /// `NAMESPACE/NAME`.
    app: String,
    /// The fields that it would newly take from a policy, or with another value.
    fields_set: Vec<PolicyField>,
    /// The paths that no policy would give it any more.
    fields_unset: Vec<String>,
    replicas: Vec<ReplicaChange>,
    /// The clusters whose removal would wait for approval.
    held: BTreeSet<ClusterName>,
    freezes_added: Vec<FreezeView>,
    freezes_lifted: Vec<FreezeView>,
    /// The limits that its namespace would be past, so that it could not grow.
    quota_exceeded: Vec<QuotaUse>,
    /// Why growth that it asks for would be held back.
    over_quota: Option<String>,
    /// Whether a quota would no longer hold it back.
    quota_lifted: bool,
    warnings: Vec<String>,
}

impl AppImpact {
    /// The two fleets differ only in their policies. Returns `None` if that makes no difference to the app.
    pub fn new(
        id: &AppId,
        app: &Stored<WebApp>,
        without: &ObservedFleet,
        with: &ObservedFleet,
    ) -> Option<Self> {
        if without.policies_of(&id.namespace) == with.policies_of(&id.namespace) {
            return None;
        }
        // These previews do without the revisions, which would take a list for each app.
        let previews = [without, with].map(|fleet| fleet.preview(id, app, &[]));
        let error = previews[1].as_ref().err().filter(|_| previews[0].is_ok()).cloned();
        let [before, after] = match previews {
            [before, Ok(after)] => [before.unwrap_or_default(), after],
            [_, Err(_)] => Default::default(),
        };
        let (old, new) = (without.policy_effects(id, &before), with.policy_effects(id, &after));
        let paths = |fields: &[PolicyField]| Vec::from_iter(fields.iter().map(|field| field.path.clone()));
        let exceeded = |quota: Vec<QuotaUse>| Vec::from_iter(quota.into_iter().filter(|row| row.is_exceeded));
        let mut warnings = added(&before.warnings, &after.warnings);
        warnings.retain(|warning| Some(warning) != new.over_quota.as_ref());
        warnings.extend(error.map(|error| format!("it would be invalid: {error}")));
        let impact = Self {
            app: id.to_string(),
            fields_set: added(&old.from_policies, &new.from_policies),
            fields_unset: added(&paths(&new.from_policies), &paths(&old.from_policies)),
            replicas: replica_changes(&before.clusters, &after.clusters),
            held: added(&before.held_removals, &after.held_removals).into_iter().collect(),
            freezes_added: added(&old.freezes, &new.freezes),
            freezes_lifted: added(&new.freezes, &old.freezes),
            quota_exceeded: added(&exceeded(old.quota), &exceeded(new.quota)),
            quota_lifted: old.over_quota.is_some() && new.over_quota.is_none(),
            over_quota: new.over_quota.filter(|_| old.over_quota.is_none()),
            warnings,
        };
        (!impact.effects().is_empty()).then_some(impact)
    }

    /// Returns a line for each effect, with its rank. A line says nothing of the app, so that apps can share it.
    fn effects(&self) -> Vec<(u8, String)> {
        let mut lines = Vec::new();
        if !self.held.is_empty() {
            lines.push((0, format!("! the removal from {} waits for approval", short_list(&self.held))));
        }
        if self.over_quota.is_some() {
            lines.push((1, "! the quota holds back growth that the spec asks for".into()));
        }
        lines.extend(self.quota_exceeded.iter().map(|QuotaUse { resource, limit, policy, .. }| {
            (1, format!("! the namespace is over the quota of {limit} for {resource} in {policy}, so none can be added"))
        }));
        lines.extend(self.freezes_added.iter().map(|freeze| (1, format!("+ {}", freeze.describe()))));
        lines.extend(
            self.freezes_lifted.iter().map(|freeze| (2, format!("- no longer: {}", freeze.describe()))),
        );
        if self.quota_lifted {
            lines.push((2, "- no longer: the quota holds back growth".into()));
        }
        lines.extend(self.fields_set.iter().map(|field| (3, format!("~ {}", describe_field(field)))));
        lines.extend(
            self.fields_unset.iter().map(|path| (3, format!("- {path} no longer comes from a policy"))),
        );
        lines.extend(self.replicas.iter().map(|change| (4, change.to_line().trim_start().into())));
        lines.extend(self.warnings.iter().map(|warning| (5, format!("! {warning}"))));
        lines
    }
}

fn added<T: Clone + PartialEq>(before: &[T], after: &[T]) -> Vec<T> {
    after.iter().filter(|item| !before.contains(item)).cloned().collect()
}

/// Lists each effect once with the apps that share it, starting with those that hold something back.
pub fn to_text(impacts: &[AppImpact]) -> String {
    let mut apps_by_effect = BTreeMap::<_, BTreeSet<_>>::new();
    for impact in impacts {
        for effect in impact.effects() {
            apps_by_effect.entry(effect).or_default().insert(&impact.app);
        }
    }
    let mut lines = vec![match impacts.len() {
        0 => "The policies would change or hold no app.".into(),
        1 => "The policies would change or hold 1 app, and restart no pod:".into(),
        count => format!("The policies would change or hold {count} apps, and restart no pod:"),
    }];
    for ((_, effect), apps) in apps_by_effect.iter().take(MAX_EFFECTS_SHOWN) {
        lines.extend([format!("  {effect}"), format!("      {}", short_list(apps))]);
    }
    if apps_by_effect.len() > MAX_EFFECTS_SHOWN {
        lines.push(format!(
            "  {} more effects are left out; -o json has all.",
            apps_by_effect.len() - MAX_EFFECTS_SHOWN
        ));
    }
    text::lines(lines)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_thousand_apps_share_a_line_and_other_namespaces_are_left_out() {
        let (without, mut with) = (ObservedFleet::default(), ObservedFleet::default());
        let spec = json!({"namespaces": {"names": ["team"]}, "enforce": {"rollout": {"deadline": "5m"}}});
        with.insert_policy(
            &serde_json::from_value(json!({"metadata": {"name": "prod"}, "spec": spec})).unwrap(),
        );
        let impact_on = |namespace: &str, name: &str| {
            let metadata = json!({"namespace": namespace, "name": name, "uid": "1", "generation": 1});
            let app = serde_json::from_value(json!({"metadata": metadata, "spec": {"image": "a"}})).unwrap();
            AppImpact::new(&AppId::new(namespace, name), &app, &without, &with)
        };
        assert!(impact_on("other", "shop").is_none());

        let mut impacts: Vec<_> =
            (0..1000).filter_map(|index| impact_on("team", &format!("a{index}"))).collect();
        let text = to_text(&impacts);
        assert!(text.contains("1000 apps") && text.len() < 300, "{text}");
        assert!(
            text.contains("\n  ~ rollout.deadline (enforced by prod): \"5m\"\n      team/a0, "),
            "{text}"
        );

        impacts.iter_mut().for_each(|impact| impact.warnings.push(impact.app.clone()));
        assert!(to_text(&impacts).ends_with("  971 more effects are left out; -o json has all.\n"));
    }
}
