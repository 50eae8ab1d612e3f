//! Bounds the bytes of one app's instructions that are on their way, since the hub holds each until it is read.

use std::collections::BTreeMap;

use flotilla_proto::{Action, ClusterName};

use crate::{
    Input,
    decide::Decided,
    deliver::{Order, Verdict},
};

const MAX_BYTES_IN_FLIGHT: usize = 32 * 1024 * 1024;

/// Lets as many instructions go as fit, and renders the children of those that the cache did not keep. The agents'
/// answers bring the next pass. Returns whether more could go at once, were the pass allowed to render more.
pub(crate) fn release(
    input: &Input,
    decided: &mut Decided,
    verdicts: &mut BTreeMap<ClusterName, Verdict>,
) -> bool {
    let bytes = |cluster: &ClusterName| match decided.orders.get(cluster) {
        Some(Order::Run(rendered)) => rendered.bytes,
        _ => 0,
    };
    let is_unanswered = |cluster: &&ClusterName| {
        let sent = input.live_copy(cluster).filter(|copy| copy.refusal.is_none()).and_then(|copy| copy.sent);
        sent.is_some() && verdicts.get(*cluster) == Some(&Verdict::Sent)
    };
    let mut in_flight: usize = verdicts.keys().filter(is_unanswered).map(bytes).sum();
    let (catalogue, mut has_more) = (decided.catalogue(input), false);
    for (cluster, verdict) in verdicts.iter_mut() {
        let is_rendered = match verdict {
            Verdict::Send(instruction) if matches!(instruction.action, Action::Run(_)) => true,
            Verdict::Queued => false,
            _ => continue,
        };
        if in_flight >= MAX_BYTES_IN_FLIGHT {
            *verdict = Verdict::Queued;
            continue;
        }
        if !is_rendered && input.memo.renderings.borrow().is_spent() {
            has_more = true;
            continue;
        }
        if !is_rendered
            && let Some(&share) = decided.placed.layout.assigned.get(cluster)
            && let Some(Ok(children)) = catalogue.children(cluster, share)
        {
            *verdict = decided.run_instruction(input, cluster, children);
        }
        in_flight += bytes(cluster);
    }

    // A cluster's deadline does not run while the hub holds its instruction back.
    if let Some(progress) = &mut decided.decision.releases.progress {
        progress.unready.retain_mut(|(_, clusters)| {
            clusters.retain(|cluster| verdicts.get(cluster) != Some(&Verdict::Queued));
            !clusters.is_empty()
        });
    }
    has_more
}
