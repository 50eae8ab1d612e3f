//! The difference between what an app runs and what it would run, as data and as text.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_crds::{Stage, duration::HumanDuration};
use flotilla_planner::{
    preview::{Outlook, Part},
    words::some_of,
};
use flotilla_proto::{AppId, ChildSet, ClusterName};
use serde::Serialize;
use serde_json::Value;

use crate::{
    diff,
    output::{self, plain},
};

type Names = BTreeSet<String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    app: String,
    namespace: String,
    name: String,
    is_new: bool,
    revision: i64,
    /// The fields of the spec that differ.
    fields: Names,
    gained: Names,
    lost: Names,
    /// Those of `lost` whose removal would wait for approval.
    held: Names,
    replicas: Vec<Scaling>,
    children: Vec<Difference>,
    restarts_pods: bool,
    /// Empty unless some cluster gets a new revision.
    stages: Vec<Step>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Step {
    name: String,
    clusters: Names,
    approval: bool,
    soak: Option<HumanDuration>,
}

#[derive(Serialize)]
struct Scaling {
    clusters: Names,
    from: Option<Size>,
    to: Option<Size>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct Size {
    replicas: i32,
    max_replicas: Option<i32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    clusters: Names,
    restarts_pods: bool,
    /// As on the first of these clusters. They agree in every line that changes.
    diff: String,
}

impl Change {
    pub fn between(
        id: &AppId,
        is_new: bool,
        fields: Names,
        before: &BTreeMap<ClusterName, Part>,
        after: Outlook,
    ) -> Result<Self> {
        let names =
            |parts: &BTreeMap<ClusterName, Part>| parts.keys().map(ToString::to_string).collect::<Names>();
        let counts =
            |part: &Part| Size { replicas: part.share.replicas, max_replicas: part.share.max_replicas };
        let mut scalings = BTreeMap::<_, Names>::new();
        for cluster in before.keys().chain(after.parts.keys()) {
            let (from, to) = (before.get(cluster).map(counts), after.parts.get(cluster).map(counts));
            if from != to {
                scalings.entry((from, to)).or_default().insert(cluster.to_string());
            }
        }

        let (mut warnings, mut pairs) = (after.warnings, BTreeMap::<_, (_, _, Names)>::new());
        for (cluster, part) in &after.parts {
            match (before.get(cluster).map(|part| &part.children), &part.children) {
                (_, Err(error)) => warnings.push(format!("cannot render for {cluster}: {error}")),
                // A cluster that is gained gets what the others have, which is no news.
                (None, _) if !before.is_empty() => {}
                (old, Ok(new)) => {
                    let old = old.and_then(|old| old.as_ref().ok());
                    let pair = pairs.entry((old.map(ChildSet::digest), new.digest())).or_insert((
                        old,
                        new,
                        Names::new(),
                    ));
                    pair.2.insert(cluster.to_string());
                }
            }
        }
        let children = group(pairs.into_values())?;
        let rolls_out =
            before.is_empty() || before.values().any(|part| part.share.revision != after.revision);
        let step = |(Stage { name, approval, soak, .. }, clusters): (Stage, Vec<ClusterName>)| Step {
            name,
            clusters: clusters.iter().map(ToString::to_string).collect(),
            approval: approval == Some(true) && !after.is_return,
            soak: soak.filter(|_| !after.is_return),
        };
        Ok(Self {
            stages: after.stages.into_iter().filter(|_| rolls_out).map(step).collect(),
            app: id.to_string(),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            is_new,
            revision: after.revision,
            fields,
            gained: &names(&after.parts) - &names(before),
            lost: &names(before) - &names(&after.parts),
            held: after.held.iter().map(ToString::to_string).collect(),
            replicas: scalings
                .into_iter()
                .map(|((from, to), clusters)| Scaling { clusters, from, to })
                .collect(),
            restarts_pods: children.iter().any(|difference| difference.restarts_pods),
            children,
            warnings,
        })
    }

    pub fn text(&self) -> String {
        let cause = match (self.is_new, self.fields.is_empty()) {
            (true, _) => "new".into(),
            (_, true) => "affected by the clusters' change".into(),
            _ => format!("changes {}", output::all_of(&self.fields)),
        };
        let mut text = plain(&format!("WebApp {}: {cause} (revision {})", self.app, self.revision)) + "\n";
        for Scaling { clusters, from, to } in &self.replicas {
            let words = |size: Size| output::replicas(size.replicas, size.max_replicas);
            text += &match (from.map(words), to.map(words)) {
                (None, Some(to)) => format!("  + gains {}: {to} replicas each\n", some_of(clusters)),
                (Some(from), Some(to)) => {
                    format!("  ~ scales {}: {from} -> {to} replicas each\n", some_of(clusters))
                }
                _ => format!("  - loses {}\n", some_of(clusters)),
            };
        }
        for Difference { clusters, restarts_pods, diff } in &self.children {
            let pods = if *restarts_pods { "pods restart" } else { "no pod restarts" };
            text += &format!("  ~ children on {} ({pods}):\n{}", some_of(clusters), diff::indent(diff, 6));
        }
        for (Step { name, clusters, approval, soak }, number) in
            self.stages.iter().zip(1..).filter(|_| self.stages.len() > 1 || self.stages[0].name != "all")
        {
            let (approval, soak) = (
                if *approval { ", after approval" } else { "" },
                soak.map(|soak| format!(", then a soak of {soak}")),
            );
            text += &format!(
                "  stage {number}, {name}: {}{approval}{}\n",
                some_of(clusters),
                soak.unwrap_or_default()
            );
        }
        if self.children.is_empty() && !self.is_new {
            text += "  No pod restarts.\n";
        }
        text + &self
            .warnings
            .iter()
            .take(10)
            .map(|warning| format!("  ! {}\n", plain(warning)))
            .collect::<String>()
    }
}

fn group<'a>(
    pairs: impl Iterator<Item = (Option<&'a ChildSet>, &'a ChildSet, Names)>,
) -> Result<Vec<Difference>> {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by(|a, b| a.2.cmp(&b.2));
    let mut groups = BTreeMap::<String, Difference>::new();
    for (old, new, clusters) in pairs {
        let (old, new) = (old.map(by_title).transpose()?.unwrap_or_default(), by_title(new)?);
        let (mut text, mut restarts_pods) = (String::new(), false);
        for title in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [&old, &new].map(|children| children.get(title).unwrap_or(&Value::Null));
            text += &diff::unified(title, old, new)?;
            restarts_pods |=
                old["kind"] == "Deployment" && old["spec"]["template"] != new["spec"]["template"];
        }
        let changed: String = text.split_inclusive('\n').filter(|line| !line.starts_with(' ')).collect();
        if !changed.is_empty() {
            groups
                .entry(changed)
                .or_insert(Difference { clusters: Names::new(), restarts_pods, diff: text })
                .clusters
                .extend(clusters);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| a.clusters.cmp(&b.clusters));
    Ok(groups)
}

/// Replica counts are shown apart. A child that is named for its content is paired with its former self.
fn by_title(children: &ChildSet) -> Result<BTreeMap<String, Value>> {
    let entry = |mut child: Value| {
        if let Some(spec) = child.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|key, _| !["replicas", "minReplicas", "maxReplicas"].contains(&key.as_str()));
        }
        let (kind, name) = (
            child["kind"].as_str().unwrap_or_default(),
            child["metadata"]["name"].as_str().unwrap_or_default(),
        );
        let is_hash = |end: &str| end.len() == 8 && end.bytes().all(|digit| digit.is_ascii_hexdigit());
        let stem =
            name.rsplit_once('-').filter(|(_, end)| matches!(kind, "ConfigMap" | "Secret") && is_hash(end));
        (format!("{kind} {}", stem.map_or(name, |(stem, _)| stem)), child)
    };
    Ok(children.decode()?.into_iter().map(entry).collect())
}
