//! `flotilla rollout undo`: edits the spec back to a stored revision.

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_crds::{WebAppSpec, WebAppStatus, without_nulls};
use flotilla_planner::{Revision, StoredRevision};
use kube::ResourceExt;
use serde_json::json;

use super::history::{no_such, releases, stored};
use crate::{
    app::{self, Named},
    connect::Session,
    output,
};

/// A label or an annotation that each GitOps tool leaves on what it owns.
const OWNERS: [(&str, &str); 5] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("meta.helm.sh/release-name", "Helm"),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: Named,

    /// The revision to go back to [default: the last stable one before the spec's]
    #[arg(long, visible_alias = "to-revision", value_name = "N")]
    to: Option<i64>,
}

/// No revision holds counts. Where going back switches autoscaling, the spec may lack those that are then needed.
fn keep_size(undone: &mut WebAppSpec, current: &WebAppSpec, status: &WebAppStatus) {
    let is_on = |spec: &WebAppSpec| spec.enabled_autoscaling().is_some();
    let is_split = undone.placement.as_ref().is_some_and(|own| own.split.is_some());
    let combine = |counts: Vec<i32>| {
        if is_split { counts.into_iter().reduce(i32::saturating_add) } else { counts.into_iter().max() }
    };
    let shares = || status.assignments.iter().flat_map(|group| group.clusters.iter().map(move |_| group));
    match (is_on(current), is_on(undone), &mut undone.autoscaling) {
        (true, false, _) if !is_split => {
            undone.replicas = undone.replicas.or(status.all_rows().iter().map(|row| row.replicas).max())
        }
        (false, true, Some(own)) if own.max_replicas.is_none() => {
            own.min_replicas = combine(shares().map(|share| share.replicas.max(1)).collect());
            own.max_replicas =
                combine(shares().map(|share| share.max_replicas.unwrap_or(share.replicas).max(1)).collect());
        }
        _ => {}
    }
}

pub async fn run(session: &Session, Options { named, to }: Options) -> Result<()> {
    let (name, app) = (&named.app, app::observed(session, &named.app).await?);
    let (status, releases) = (app::status_of(&app)?, releases(&app)?);
    let is_invalid = |spec| {
        let current = status
            .decision
            .iter()
            .flat_map(|d| &d.revisions)
            .find(|r| Some(r.number) == status.revision)
            .map(|r| r.hash);
        Some(Revision::of(spec).or_earlier(|hash| Some(hash) == current).hash()) != current
    };
    // An invalid spec has no revision, so the one that the status names is already the one before it.
    let current = status.revision.filter(|_| app.spec.as_ref().is_ok_and(|spec| !is_invalid(spec)));
    let last_stable = releases.were_stable.iter().rev().copied().find(|&number| Some(number) != current);
    let to = to
        .or(last_stable)
        .with_context(|| format!("{name} has no other stable revision; name one with --to"))?;
    ensure!(Some(to) != current, "the spec of {name} is revision {to} already");
    let revisions = stored(session, &app).await?;
    let target = revisions
        .iter()
        .find(|stored| stored.number == to)
        .and_then(StoredRevision::revision)
        .context(no_such(to, &session.app_id(name)))?;

    app::edit_spec(session, name, |spec| {
        let current = serde_json::from_value(spec.take())
            .map_err(|error| anyhow!("cannot read the spec of {name}: {error}"))?;
        let mut undone = target.restore(&current);
        keep_size(&mut undone, &current, status);
        *spec = without_nulls(json!(undone));
        Ok(())
    })
    .await?;
    let is_marked = |key: &str| app.labels().contains_key(key) || app.annotations().contains_key(key);
    if let Some((_, tool)) = OWNERS.iter().find(|(key, _)| is_marked(key)) {
        output::note(&format!(
            "warning: {tool} owns {name} and will put its own spec back; make the same change there"
        ));
    }
    super::report(&named, "Undid", &app::edited(session, name).await?)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn undoing_a_switch_of_autoscaling_keeps_the_size() {
        let spec = |autoscaling: Value| {
            serde_json::from_value::<WebAppSpec>(json!({"image": "a", "autoscaling": autoscaling})).unwrap()
        };
        let (plain, scaled) = (spec(Value::Null), spec(json!({"enabled": true})));
        let status = serde_json::from_value(
            json!({"assignments": [{"revision": 1, "replicas": 10, "clusters": ["a"]}]}),
        )
        .unwrap();
        let (mut off, mut on) = (plain.clone(), scaled.clone());
        keep_size(&mut off, &scaled, &status);
        keep_size(&mut on, &plain, &status);
        assert_eq!((off.replicas, on.autoscaling.unwrap().max_replicas), (Some(10), Some(10)));
    }
}
