//! Finds a PodDisruptionBudget that selects the same pods as one of the app's. The API server refuses to evict a pod that
//! has two, so no node can be drained. An adoption causes this when the old budget has another name.

use std::time::Duration;

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    api::DynamicObject,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use tracing::debug;

use super::context::AgentContext;
use crate::{kinds::ChildKind, state::BudgetCheck};

/// Budgets of others are not watched, so one that overlaps is read this often until it has gone.
const REPEAT_INTERVAL: Duration = Duration::from_secs(15);

/// Looks once for each child set that has a budget, and again while there is an overlap.
pub async fn check_budgets(context: &impl AgentContext, app_id: &AppId) {
    let now = context.monotonic_now();
    let is_due = context.with_app(app_id, |app| match &app.budget_check {
        Some(check) => check.repeat_at.is_some_and(|time| time <= now),
        None => app.desired().iter().any(|(child_id, _)| child_id.kind == ChildKind::DISRUPTION_BUDGET),
    });
    if is_due {
        let found = read_overlap(context, app_id).await.inspect_err(|error| {
            debug!(app = %app_id, error = api::error_message(error), "cannot compare the disruption budgets");
        });
        let repeat_at = (!matches!(found, Ok(None))).then_some(now + REPEAT_INTERVAL);
        context.with_app(app_id, |app| {
            let overlap = found.unwrap_or_else(|_| app.budget_check.take()?.overlap);
            app.budget_check = Some(Box::new(BudgetCheck { overlap, repeat_at }));
        });
    }
    if let Some(time) = context.with_app(app_id, |app| app.budget_check.as_ref()?.repeat_at) {
        context.requeue_after(app_id, time.saturating_duration_since(now));
    }
}

async fn read_overlap(context: &impl AgentContext, app_id: &AppId) -> kube::Result<Option<Cause>> {
    let budgets = context.list_namespace(app_id, ChildKind::DISRUPTION_BUDGET).await?;
    // The budgets of other apps select by their own app's label.
    if budgets.iter().all(|budget| budget.labels().contains_key(label::APP)) {
        return Ok(None);
    }
    Ok(find_overlap(&app_id.name, &budgets, &context.list_namespace(app_id, ChildKind::DEPLOYMENT).await?))
}

fn find_overlap(app: &str, budgets: &[DynamicObject], deployments: &[DynamicObject]) -> Option<Cause> {
    let is_own = |object: &&DynamicObject| object.labels().get(label::APP).is_some_and(|name| name == app);
    deployments.iter().filter(is_own).find_map(|deployment| {
        let labels = Deserialize::deserialize(&deployment.data["spec"]["template"]["metadata"]["labels"]).ok()?;
        let selects = |budget: &&DynamicObject| {
            let selector = LabelSelector::deserialize(&budget.data["spec"]["selector"]).ok();
            selector.and_then(|selector| Selector::try_from(selector).ok()).is_some_and(|selector| selector.matches(&labels))
        };
        let (own, others): (Vec<_>, Vec<_>) = budgets.iter().filter(selects).partition(is_own);
        let (own, other) = (own.first()?.name_any(), others.first()?.name_any());
        let message = format!(
            "the PodDisruptionBudgets {own} and {other} both select its pods, so none can be evicted; delete {other} \
             on the member, or take {own} out of the app"
        );
        Some(Cause::new(AgentReason::BudgetsOverlap, message))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(name: &str, app: Option<&str>, spec: Value) -> DynamicObject {
        let labels = app.map(|app| json!({label::APP: app}));
        serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}, "spec": spec})).unwrap()
    }

    #[test]
    fn only_a_budget_that_selects_the_same_pods_overlaps() {
        let template = json!({"metadata": {"labels": {label::APP: "shop", "tier": "web"}}});
        let deployments = [object("shop", Some("shop"), json!({"template": template}))];
        let own = object("shop", Some("shop"), json!({"selector": {"matchLabels": {label::APP: "shop"}}}));
        for (selector, overlaps) in [
            (json!({"matchLabels": {"tier": "web"}}), true),
            (json!({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}), true),
            (json!({}), true),
            (json!({"matchLabels": {"tier": "db"}}), false),
            (Value::Null, false),
        ] {
            let budgets = [object("old", None, json!({"selector": selector})), own.clone()];
            assert_eq!(find_overlap("shop", &budgets, &deployments).is_some(), overlaps, "{selector}");
            assert_eq!(find_overlap("shop", &budgets[..1], &deployments), None);
        }
    }
}
