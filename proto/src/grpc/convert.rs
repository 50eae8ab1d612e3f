//! Converts between the plain types and their wire form. All incoming data is validated and bounded here.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;

use super::{
    convert_tasks::{checked_checks, checked_hooks},
    wire,
};
use crate::{
    Action, AgentReason, AppId, AutoscalerStatus, Born, Cause, ChildSet, Contents, CopyDetails, Digest,
    Health, Heartbeat, Instruction, Intent, Malformed, MemberFacts, Phase, Refusal, Report, RunId, Slot,
    Stamp, TaskSet, TaskSetId, tenancy, truncate_message,
};

/// The largest message that either side accepts: one child set, its tasks and their envelope.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const MAX_ADDRESSES: usize = 8;
const MAX_ADDRESS_BYTES: usize = 253;
const MAX_OTHER_AGENTS: usize = 4;

/// Converts a duration to the milliseconds that the wire carries.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn required<T>(field: Option<T>, name: &str) -> Result<T, Malformed> {
    field.ok_or_else(|| Malformed(format!("the {name} is missing")))
}

fn unknown_action(number: i32) -> Malformed {
    Malformed(format!("action {number} is unknown to this release"))
}

fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second()))
        .unwrap_or_default()
}

fn task_set_id(number: u64) -> Option<TaskSetId> {
    NonZeroU64::new(number).map(TaskSetId)
}

impl From<&AppId> for wire::AppId {
    fn from(app: &AppId) -> Self {
        Self { namespace: app.namespace.to_string(), name: app.name.to_string() }
    }
}

impl TryFrom<wire::AppId> for AppId {
    type Error = Malformed;

    fn try_from(app: wire::AppId) -> Result<Self, Malformed> {
        Self::checked(&app.namespace, &app.name)
    }
}

impl From<Stamp> for wire::Stamp {
    fn from(stamp: Stamp) -> Self {
        Self { run: stamp.run.0, sequence: stamp.sequence }
    }
}

impl From<wire::Stamp> for Stamp {
    fn from(stamp: wire::Stamp) -> Self {
        Self { run: RunId(stamp.run), sequence: stamp.sequence }
    }
}

impl From<Instruction> for wire::Instruction {
    fn from(instruction: Instruction) -> Self {
        let (action, children) = match instruction.action {
            Action::Run(children) => (wire::Action::Run, children.json().clone()),
            Action::Restamp => (wire::Action::Restamp, Bytes::new()),
            Action::Remove => (wire::Action::Remove, Bytes::new()),
            Action::Release => (wire::Action::Release, Bytes::new()),
        };
        Self {
            app: Some((&instruction.app).into()),
            stamp: Some(instruction.stamp.into()),
            replaces: instruction.replaces.map(Into::into),
            born: instruction.born.0,
            action: action.into(),
            children,
            held_until: instruction.held_until.map(Timestamp::as_second),
            tasks_id: instruction.tasks.as_ref().map_or(0, |tasks| tasks.id.0.get()),
            tasks: instruction.tasks.map(|tasks| tasks.json.clone()).unwrap_or_default(),
        }
    }
}

impl TryFrom<wire::Instruction> for Instruction {
    type Error = Malformed;

    fn try_from(instruction: wire::Instruction) -> Result<Self, Malformed> {
        let action = match instruction.action() {
            // The bytes are copied because a slice would keep the entire receive buffer alive.
            wire::Action::Run => {
                Action::Run(ChildSet::from_json(Bytes::copy_from_slice(&instruction.children)))
            }
            wire::Action::Restamp => Action::Restamp,
            wire::Action::Remove => Action::Remove,
            wire::Action::Release => Action::Release,
            wire::Action::Unspecified => return Err(unknown_action(instruction.action)),
        };
        Ok(Self {
            app: required(instruction.app, "app")?.try_into()?,
            stamp: required(instruction.stamp, "stamp")?.into(),
            replaces: instruction.replaces.map(Into::into),
            born: Born(instruction.born),
            action,
            held_until: instruction.held_until.map(timestamp),
            tasks: task_set_id(instruction.tasks_id)
                .map(|id| Arc::new(TaskSet { id, json: Bytes::copy_from_slice(&instruction.tasks) })),
        })
    }
}

impl From<Slot> for wire::Slot {
    fn from(slot: Slot) -> Self {
        let (action, digest) = match slot.intent {
            Intent::Run(digest) => (wire::Action::Run, Bytes::copy_from_slice(&digest.0)),
            Intent::Remove => (wire::Action::Remove, Bytes::new()),
            Intent::Release => (wire::Action::Release, Bytes::new()),
        };
        Self {
            stamp: Some(slot.stamp.into()),
            born: slot.born.0,
            action: action.into(),
            digest,
            held_until: slot.held_until.map(Timestamp::as_second),
            tasks_id: slot.tasks.map_or(0, |id| id.0.get()),
        }
    }
}

impl TryFrom<wire::Slot> for Slot {
    type Error = Malformed;

    fn try_from(slot: wire::Slot) -> Result<Self, Malformed> {
        let intent = match slot.action() {
            wire::Action::Run => Intent::Run(Digest(required(slot.digest[..].try_into().ok(), "digest")?)),
            wire::Action::Remove => Intent::Remove,
            wire::Action::Release => Intent::Release,
            wire::Action::Restamp | wire::Action::Unspecified => return Err(unknown_action(slot.action)),
        };
        Ok(Self {
            stamp: required(slot.stamp, "stamp")?.into(),
            born: Born(slot.born),
            intent,
            held_until: slot.held_until.map(timestamp),
            tasks: task_set_id(slot.tasks_id),
        })
    }
}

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
    use super::*;
    use crate::{CheckReport, HookPhase, HookReport, Number, Sample};

    const STAMP: Stamp = Stamp { run: RunId(u64::MAX), sequence: 3 };

    fn instruction(action: Action) -> Instruction {
        let app = AppId::new("team", "shop");
        Instruction {
            app,
            stamp: STAMP.next(),
            replaces: Some(STAMP),
            born: Born(5),
            action,
            held_until: Some(timestamp(9)),
            tasks: task_set_id(7).map(|id| Arc::new(TaskSet { id, json: "{}".into() })),
        }
    }

    #[test]
    fn every_action_survives_the_wire() {
        let children = ChildSet::new(vec![serde_json::json!({"kind": "Service"})]);
        for action in [Action::Run(children), Action::Restamp, Action::Remove, Action::Release] {
            let sent = instruction(action);
            assert_eq!(wire::Instruction::from(sent.clone()).try_into(), Ok(sent));
        }
    }

    #[test]
    fn an_action_from_a_later_release_is_never_taken_for_another() {
        let later = wire::Instruction { action: 99, ..instruction(Action::Remove).into() };
        assert_eq!(
            Instruction::try_from(later),
            Err(Malformed("action 99 is unknown to this release".into()))
        );
    }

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
                tasks: task_set_id(u64::MAX),
            }),
            health: Health {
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
