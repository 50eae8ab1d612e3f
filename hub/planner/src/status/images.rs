//! What the status says about images: that of each cluster, a summary for `kubectl get`, and a warning of a pin.

use std::{cmp::Reverse, collections::BTreeMap};

use flotilla_crds::{ClusterRow, ImageGroup};
use flotilla_proto::{ClusterName, Intent, Phase};

use crate::{
    decision::{AppContext, NextDecision},
    format::short_list,
    render::{ImagePin, is_same_image, overrides_for},
};

/// For `status.moreImages`. Past this, the images of some clusters are shown as not known.
const MAX_GROUP_BYTES: usize = 96 * 1024;
/// The JSON around a group's image and names.
const BYTES_AROUND_GROUP: usize = 32;
const MAX_IMAGES_IN_COLUMN: usize = 3;

/// Returns the image that a cluster runs. One that is not connected keeps the image that it was last known to have.
pub(super) fn on_cluster(next: &NextDecision, cluster: &ClusterName) -> Option<String> {
    let Some(copy) = next.context.input.live_copy(cluster) else {
        return next.context.previous.image_on(cluster).map(String::from);
    };
    if let Some(reported) = &copy.health().image {
        return (!reported.is_empty()).then(|| reported.to_string());
    }
    // An older agent does not report it, but is Done only while its children are just what it was sent.
    let rendered = next.desired.get(cluster)?.rendered()?;
    let is_in_sync =
        copy.slot()?.intent == Intent::Run(rendered.digest) && copy.health().phase == Phase::Done;
    rendered.image.clone().filter(|_| is_in_sync)
}

/// Returns the value of `status.columns.image`.
pub(super) fn column(rows: &[ClusterRow]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter()
        .filter_map(|row| row.image.as_deref())
        .for_each(|image| *counts.entry(image).or_default() += 1);
    let mut images: Vec<_> = counts.keys().copied().collect();
    images.sort_by_key(|image| Reverse(counts[image]));
    match images.split_at_checked(MAX_IMAGES_IN_COLUMN) {
        Some((shown, more @ [_, ..])) => format!("{} +{}", shown.join(","), more.len()),
        _ if images.is_empty() => "<none>".into(),
        _ => images.join(","),
    }
}

/// Returns the value of `status.moreImages`. The most common image of each revision needs no names.
pub(super) fn group(unlisted_rows: &[ClusterRow]) -> Vec<ImageGroup> {
    let mut by_revision = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for ClusterRow { name, revision, image, .. } in unlisted_rows {
        by_revision.entry(*revision).or_default().entry(image).or_default().push(name);
    }
    let (mut groups, mut bytes) = (Vec::new(), 0);
    let mut add = |image: &Option<String>, revision, mut clusters: Vec<&ClusterName>| {
        let names: usize = clusters.iter().map(|cluster| cluster.as_str().len() + 3).sum();
        let needed = names
            + image.as_ref().map_or(0, |image| serde_json::json!(image).to_string().len())
            + BYTES_AROUND_GROUP;
        let fits = bytes + needed <= MAX_GROUP_BYTES;
        if fits {
            bytes += needed;
            clusters.sort();
            groups.push(ImageGroup {
                image: image.clone(),
                revision,
                clusters: clusters.into_iter().cloned().collect(),
            });
        }
        fits
    };
    for (revision, by_image) in by_revision {
        // The rarest go first, since they are the ones that an operator looks for.
        let mut by_image = Vec::from_iter(by_image);
        by_image.sort_by_key(|(_, clusters)| clusters.len());
        let usual = revision.and_then(|_| by_image.pop_if(|(image, _)| image.is_some()));
        by_image.retain(|(image, _)| usual.is_some() || image.is_some());
        let are_all_named = by_image.into_iter().all(|(image, clusters)| add(image, None, clusters));
        if let Some((image, _)) = usual.filter(|_| are_all_named) {
            add(image, revision, Vec::new());
        }
    }
    groups
}

/// Warns if this decision starts a revision with a new `spec.image`, which a pin keeps from some clusters.
pub(super) fn pin_warning(next: &NextDecision) -> Option<String> {
    let AppContext { input, previous, spec, .. } = next.context;
    let spec = spec.ok().filter(|_| previous.revision != next.latest_revision())?.spec;
    let pins = ImagePin::all(&input.id.name, spec);
    let runs = |cluster, image| {
        previous.image_on(cluster).is_some_and(|running| is_same_image(spec, running, image))
    };
    let clusters = || next.placement.selection.wanted.keys();
    if pins.is_empty() || clusters().any(|cluster| runs(cluster, &spec.image)) {
        return None;
    }
    let pinned = clusters().filter_map(|cluster| {
        let overrides = overrides_for(spec, cluster, &input.member(cluster)?.labels);
        let pin = pins.iter().rfind(|pin| pin.of_override.is_none_or(|index| overrides.contains(&index)))?;
        runs(cluster, &pin.image).then_some((cluster, pin))
    });
    let (clusters, pins): (Vec<_>, Vec<_>) = pinned.unzip();
    let ImagePin { image, source, .. } = pins.first()?;
    Some(format!(
        "spec.image is now {}, which does not reach {}, because {source} pins {image}; change or remove that too",
        spec.image,
        short_list(clusters)
    ))
}
