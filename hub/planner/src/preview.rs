//! What a spec would give, for the admission webhook and the command line. It uses the planner's own steps.

use flotilla_crds::{WebAppSpec, blocks::Strings};
use flotilla_proto::{AppId, ClusterName};
use serde_json::Value;

use crate::{
    Deliverables, Fleet, Revision,
    decide::check_spec,
    layout::{Layout, Share},
    place,
    render::Renderer,
};

/// One cluster's children. `delivered` has the short hashes of the Secrets that the hub delivers, and those
/// appear without their values.
pub fn children(
    app: &AppId,
    spec: &WebAppSpec,
    delivered: Strings,
    cluster: &ClusterName,
    labels: &Strings,
) -> Result<Vec<Value>, String> {
    check_spec(spec)?;
    let none = Deliverables::new();
    let mut renderer = Renderer::new(app, spec.adopt == Some(true), &none, delivered);
    let rendered =
        renderer.render(&Revision::of(spec), Share::of(spec, 0, cluster, labels), cluster, labels)?;
    rendered.children.decode().map_err(|error| error.to_string())
}

/// Refuses a spec that cannot be rendered for one of its clusters, and otherwise gives the warnings.
pub fn review(app: &AppId, spec: &WebAppSpec, fleet: &Fleet) -> Result<Vec<String>, String> {
    check_spec(spec)?;
    let (none, revision, chosen) =
        (Deliverables::new(), Revision::of(spec), place::choose(spec, fleet, &Layout::default()));
    let mut renderer = Renderer::new(app, spec.adopt == Some(true), &none, Strings::new());
    for (cluster, member) in fleet.iter().filter(|(cluster, _)| chosen.targets.contains(*cluster)) {
        let rendering =
            renderer.render(&revision, Share::of(spec, 0, cluster, &member.labels), cluster, &member.labels);
        rendering.map_err(|error| format!("for {cluster}: {error}"))?;
    }
    Ok(match (chosen.targets.is_empty(), chosen.absent.is_empty()) {
        (true, _) => vec![
            place::why_none(spec, &chosen.absent),
            "any copies that the app has stay until its placement matches".into(),
        ],
        (false, false) => vec![format!(
            "the placement names {}, which has not joined",
            crate::words::some_of(&chosen.absent)
        )],
        (false, true) => Vec::new(),
    })
}
