//! The planner's view of the member clusters, and of the copies of one app on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{MemberCluster, Stored, condition::Reason};
use flotilla_proto::{ClusterName, Health, Instruction, Intent, Phase, Refusal, Report, Slot, Stamp};

pub type Fleet = BTreeMap<ClusterName, Member>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub labels: BTreeMap<String, String>,
    pub standing: Standing,
    pub link: Link,
    /// What the agent on the current stream can do.
    pub capabilities: Arc<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No agent has enrolled.
    Invited,
    Joined {
        cluster_uid: String,
    },
    /// The MemberCluster cannot be read, so the cluster neither gains nor loses an app.
    Unreadable,
}

impl Standing {
    pub fn of(member: &Stored<MemberCluster>) -> Self {
        match member.spec.as_ref().map(|spec| &spec.identity) {
            Ok(Some(identity)) => Self::Joined { cluster_uid: identity.cluster_uid.clone() },
            Ok(None) => Self::Invited,
            Err(_) => Self::Unreadable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The agent has listed its slots on the current stream, and its watches are live.
    Live,
    /// Away for a short while. Its last status is shown, but decides nothing.
    Awaited,
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Agent,
    ApiServer,
    /// The hub will not hear the agent. Such a cluster gains no app.
    Approval,
}

impl Loss {
    pub(crate) fn explain(self) -> (Reason, &'static str) {
        match self {
            Self::Agent => (Reason::AgentUnreachable, "the agent is not connected to the hub"),
            Self::Approval => {
                (Reason::NotApproved, "the cluster is not approved; run `flotilla cluster approve`")
            }
            Self::ApiServer => {
                (Reason::ApiServerUnreachable, "the agent cannot watch its cluster's API server")
            }
        }
    }
}

/// What the current streams say about one app. A live cluster that is not listed has an empty slot.
pub type Copies = BTreeMap<ClusterName, Copy>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copy {
    pub(crate) slot: Option<Slot>,
    pub(crate) health: Health,
    pub(crate) refusal: Option<Refusal>,
    /// An instruction that may still land on this slot.
    pub(crate) sent: Option<Sent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sent {
    pub stamp: Stamp,
    pub intent: Intent,
}

impl Copy {
    pub(crate) const EMPTY: &Self = &Self {
        slot: None,
        health: Health {
            phase: Phase::Working,
            ready_replicas: 0,
            cause: None,
            scaled_to: None,
            addresses: Vec::new(),
        },
        refusal: None,
        sent: None,
    };

    pub fn take_report(&mut self, report: Report) {
        // Once the slot has moved, whatever was sent has either landed or no longer fits.
        if self.slot != report.slot {
            self.sent = None;
        }
        (self.slot, self.health, self.refusal) = (report.slot, report.health, report.refusal);
    }

    /// Notes an instruction as sent. False if the slot has moved since it was planned, so that it cannot land.
    pub fn note_sent(&mut self, instruction: &Instruction) -> bool {
        let intent = instruction.action.intent().or(self.slot.map(|slot| slot.intent));
        let fits = intent.filter(|_| instruction.replaces == self.slot.map(|slot| slot.stamp));
        if let Some(intent) = fits {
            self.sent = Some(Sent { stamp: instruction.stamp, intent });
        }
        fits.is_some()
    }

    pub fn runs(&self) -> bool {
        self.slot.is_some_and(|slot| slot.intent.runs())
    }

    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.sent.is_none()
    }

    /// Whether the agent has carried out exactly this, with nothing else on its way.
    pub(crate) fn has_done(&self, intent: Intent) -> bool {
        self.slot.is_some_and(|slot| slot.intent == intent)
            && self.sent.is_none()
            && self.health.phase == Phase::Done
    }
}
