//! Takes a plan through its required writes, and is the only source of instructions that may be sent.

use std::{collections::BTreeSet, time::Duration};

use flotilla_planner::{DeferrableWrite, Event};
use flotilla_proto::{ClusterName, Instruction};

use super::writer::AppWriter;
use crate::{io::HubIo, plan::AcceptedPlan};

/// What is left of a plan after its required writes.
#[must_use]
pub struct CommittedPlan<'a, Io> {
    pub instructions: CommittedInstructions,
    pub remaining_writes: RemainingWrites<'a, Io>,
    pub requeue_after: Option<Duration>,
}

/// Instructions whose decision or tombstone is stored.
#[must_use]
pub struct CommittedInstructions {
    instructions: Vec<(ClusterName, Instruction)>,
    pub(crate) same_pods: BTreeSet<ClusterName>,
}

/// The writes that no instruction depends on.
#[must_use]
pub struct RemainingWrites<'a, Io> {
    writer: AppWriter<'a, Io>,
    events: Vec<Event>,
    deferrable_writes: Vec<DeferrableWrite>,
}

/// Makes the plan's required writes in order. If one fails, the rest of the plan is dropped.
pub async fn write_required<Io: HubIo>(
    io: &Io,
    accepted: AcceptedPlan,
) -> kube::Result<CommittedPlan<'_, Io>> {
    let AcceptedPlan { id, plan, app, tombstone_version, .. } = accepted;
    let mut writer = AppWriter { io, id, app, tombstone_version };
    for write in plan.required_writes {
        writer.write_required(write).await?;
    }
    Ok(CommittedPlan {
        instructions: CommittedInstructions { instructions: plan.instructions, same_pods: plan.same_pods },
        remaining_writes: RemainingWrites {
            writer,
            events: plan.events,
            deferrable_writes: plan.deferrable_writes,
        },
        requeue_after: plan.requeue_after,
    })
}

impl<Io: HubIo> RemainingWrites<'_, Io> {
    /// Publishes the Events about the required writes, and then makes the deferrable ones.
    pub async fn write(mut self) -> kube::Result<()> {
        self.writer.publish_events(self.events);
        for write in self.deferrable_writes {
            self.writer.write_deferrable(write).await?;
        }
        Ok(())
    }
}

impl CommittedInstructions {
    #[deprecated = "only for the released `World::send`, whose caller makes the writes; use `write_required`"]
    pub(crate) fn unchecked(cluster: ClusterName, instruction: Instruction) -> Self {
        Self { instructions: vec![(cluster, instruction)], same_pods: BTreeSet::new() }
    }
}

impl IntoIterator for CommittedInstructions {
    type Item = (ClusterName, Instruction);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.instructions.into_iter()
    }
}
