//! Converts an agent's reports and heartbeats to and from their wire form, and bounds all that comes in.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    convert::{required, timestamp},
    convert_tasks::{checked_checks, checked_hooks},
    wire,
};
use crate::{
    AgentReason, AutoscalerStatus, Cause, Contents, CopyDetails, Health, Heartbeat, Malformed, MemberFacts,
    Phase, Refusal, Report, contents::MAX_IMAGE_BYTES, tenancy, truncate_message,
};

const MAX_ADDRESSES: usize = 8;
const MAX_ADDRESS_BYTES: usize = 253;
const MAX_OTHER_AGENTS: usize = 4;

impl From<Cause> for wire::Cause {
    fn from(cause: Cause) -> Self {
        Self {
            reason: cause.reason.to_string(),
            message: cause.message,
            pod_is_starting: cause.pod_is_starting,
            is_outside_main_deployment: cause.is_outside_main_deployment,
        }
    }
}

impl From<wire::Cause> for Cause {
    fn from(cause: wire::Cause) -> Self {
        let reason = cause.reason.parse().unwrap_or(AgentReason::Unknown);
        Self {
            pod_is_starting: cause.pod_is_starting,
            is_outside_main_deployment: cause.is_outside_main_deployment,
            ..Self::new(reason, cause.message)
        }
    }
}

impl From<&Contents> for wire::Contents {
    fn from(contents: &Contents) -> Self {
        Self { image: contents.image.clone(), secrets: contents.secrets.clone().into_iter().collect() }
    }
}

fn checked_contents(wire::Contents { image, secrets }: wire::Contents) -> Option<Arc<Contents>> {
    Contents { image, secrets: secrets.into_iter().collect() }.if_within_limits().map(Arc::new)
}

fn addresses_within_limits(addresses: Vec<String>) -> Vec<String> {
    addresses.into_iter().filter(|address| address.len() <= MAX_ADDRESS_BYTES).take(MAX_ADDRESSES).collect()
}

impl From<Health> for wire::Health {
    fn from(health: Health) -> Self {
        let phase = match health.phase {
            Phase::Working => wire::Phase::Working,
            Phase::Done => wire::Phase::Done,
            Phase::Failed => wire::Phase::Failed,
        };
        let CopyDetails { cron_jobs, notes, hooks, checks, entry_addresses } =
            health.details.map(|details| *details).unwrap_or_default();
        Self {
            cron_jobs,
            notes: notes.into_iter().map(Into::into).collect(),
            hooks: hooks.into_iter().map(Into::into).collect(),
            checks: checks.into_iter().map(Into::into).collect(),
            entry_addresses: entry_addresses
                .map(|addresses| wire::Addresses { addresses: addresses_within_limits(addresses) }),
            phase: phase.into(),
            image: health.image.as_deref().map(Into::into),
            awaits_gateway: health.awaits_gateway,
            contents: health.contents.as_deref().map(Into::into),
            ready_replicas: health.ready_replicas,
            scaled_to: health.scaled_to,
            autoscaler: health.autoscaler.map(
                |AutoscalerStatus { max_replicas, desired_replicas, wants_more }| wire::AutoscalerStatus {
                    max_replicas,
                    desired_replicas,
                    wants_more,
                },
            ),
            addresses: addresses_within_limits(health.addresses),
            held_until: health.held_until.map(Timestamp::as_second),
            cause: health.cause.map(Into::into),
        }
    }
}

impl From<wire::Health> for Health {
    fn from(health: wire::Health) -> Self {
        let phase = match health.phase() {
            wire::Phase::Working | wire::Phase::Unspecified => Phase::Working,
            wire::Phase::Done => Phase::Done,
            wire::Phase::Failed => Phase::Failed,
        };
        let cron_jobs = health.cron_jobs.into_iter().filter(|name| tenancy::is_valid_name(name));
        let details = CopyDetails {
            cron_jobs: cron_jobs.take(CopyDetails::MAX_CRON_JOBS).collect(),
            notes: health.notes.into_iter().take(CopyDetails::MAX_NOTES).map(Into::into).collect(),
            hooks: checked_hooks(health.hooks),
            checks: checked_checks(health.checks),
            entry_addresses: health.entry_addresses.map(|entry| addresses_within_limits(entry.addresses)),
        };
        Self {
            details: details.if_any(),
            phase,
            awaits_gateway: health.awaits_gateway,
            image: health.image.map(|image| image[..image.floor_char_boundary(MAX_IMAGE_BYTES)].into()),
            contents: health.contents.and_then(checked_contents),
            held_until: health.held_until.map(timestamp),
            scaled_to: health.scaled_to,
            autoscaler: health.autoscaler.map(
                |wire::AutoscalerStatus { max_replicas, desired_replicas, wants_more }| AutoscalerStatus {
                    max_replicas,
                    desired_replicas,
                    wants_more,
                },
            ),
            addresses: addresses_within_limits(health.addresses),
            ready_replicas: health.ready_replicas,
            cause: health.cause.map(Into::into),
        }
    }
}

impl Report {
    /// Returns how many bytes the report takes in a message.
    pub fn encoded_len(&self) -> usize {
        prost::Message::encoded_len(&wire::Report::from(self.clone()))
    }
}

impl From<Report> for wire::Report {
    fn from(report: Report) -> Self {
        let to_wire = |refusal: Refusal| wire::Refusal {
            stamp: Some(refusal.stamp.into()),
            cause: Some(refusal.cause.into()),
        };
        Self {
            app: Some((&report.app).into()),
            slot: report.slot.map(Into::into),
            health: Some(report.health.into()),
            refusal: report.refusal.map(to_wire),
        }
    }
}

impl TryFrom<wire::Report> for Report {
    type Error = Malformed;

    fn try_from(report: wire::Report) -> Result<Self, Malformed> {
        let from_wire = |refusal: wire::Refusal| {
            Some(Refusal { stamp: refusal.stamp?.into(), cause: refusal.cause?.into() })
        };
        Ok(Self {
            app: required(report.app, "app")?.try_into()?,
            slot: report.slot.map(TryInto::try_into).transpose()?,
            health: report.health.unwrap_or_default().into(),
            refusal: report.refusal.and_then(from_wire),
        })
    }
}

impl From<Heartbeat> for wire::Heartbeat {
    fn from(Heartbeat { watching, member, other_agents }: Heartbeat) -> Self {
        let member = member.map(|member| wire::MemberFacts {
            kubernetes_version: member.kubernetes_version,
            nodes: member.nodes,
            allocatable_millicores: member.allocatable_millicores,
            allocatable_memory_bytes: member.allocatable_memory_bytes,
        });
        Self { watching, member, clock_ms: None, other_agents }
    }
}

impl From<wire::Heartbeat> for Heartbeat {
    fn from(heartbeat: wire::Heartbeat) -> Self {
        let member = heartbeat.member.map(|member| MemberFacts {
            kubernetes_version: truncate_message(&member.kubernetes_version),
            nodes: member.nodes,
            allocatable_millicores: member.allocatable_millicores,
            allocatable_memory_bytes: member.allocatable_memory_bytes,
        });
        let other_agents = heartbeat
            .other_agents
            .iter()
            .take(MAX_OTHER_AGENTS)
            .map(|agent| truncate_message(agent))
            .collect();
        Self { watching: heartbeat.watching, member, other_agents }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::{
        AppId, Born, CheckReport, Digest, HookPhase, HookReport, Intent, Number, RunId, Sample, Slot, Stamp,
        TaskSetId,
    };

    const STAMP: Stamp = Stamp { run: RunId(u64::MAX), sequence: 3 };

    #[test]
    fn a_report_survives_the_wire() {
        let cause = Cause::new(AgentReason::Conflict, "taken");
        let report = Report {
            app: AppId::new("team", "shop"),
            slot: Some(Slot {
                stamp: STAMP,
                born: Born(5),
                intent: Intent::Run(Digest::of("x")),
                held_until: Some(timestamp(9)),
                tasks: Some(TaskSetId(NonZeroU64::MAX)),
            }),
            health: Health {
                image: Some("shop:1".into()),
                held_until: Some(timestamp(8)),
                phase: Phase::Failed,
                awaits_gateway: true,
                details: CopyDetails {
                    entry_addresses: Some(Vec::new()),
                    cron_jobs: vec!["shop-digest".into()],
                    notes: vec![Cause::new(AgentReason::Kept, "a claim")],
                    hooks: vec![HookReport {
                        id: "migrate-1".into(),
                        job: "shop-migrate".into(),
                        phase: HookPhase::Failed,
                        exit_code: Some(3),
                        message: "no table".into(),
                    }],
                    checks: vec![CheckReport {
                        id: "errors-1".into(),
                        latest: Some(Sample::NoData),
                        lowest: Vec::from_iter(Number::new(0.5)),
                        highest: Vec::from_iter(Number::new(f64::INFINITY)),
                        no_data: 1,
                        error_seconds: 30,
                        baseline: Some(Sample::Error("no answer".into())),
                    }],
                }
                .if_any(),
                contents: Some(Arc::new(Contents {
                    image: "shop:2".into(),
                    secrets: [("shop-db".into(), "0123abcd".into())].into(),
                })),
                ready_replicas: 2,
                scaled_to: Some(3),
                autoscaler: Some(AutoscalerStatus { max_replicas: 4, desired_replicas: 3, wants_more: true }),
                addresses: vec!["192.0.2.1".into()],
                cause: Some(cause.clone()),
            },
            refusal: Some(Refusal { stamp: STAMP.next(), cause }),
        };
        assert_eq!(wire::Report::from(report.clone()).try_into(), Ok(report));
    }

    #[test]
    fn a_cause_from_outside_is_bounded() {
        let cause = Cause::from(wire::Cause {
            reason: "<script>".into(),
            message: "x".repeat(9999),
            ..Default::default()
        });
        assert_eq!((cause.reason, cause.message.len()), (AgentReason::Unknown, 512));
    }
}
