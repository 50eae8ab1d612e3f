//! Status conditions, and the problems that other controllers report through them.

use flotilla_proto::{AgentReason, Cause};
use serde::Deserialize;
use serde_json::Value;

/// One entry of `status.conditions`, with the fields that the agent reads on any kind.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<String>,
}

impl ObjectCondition {
    /// Reads the `conditions` of a status, and skips any that is malformed.
    pub fn list(status: &Value) -> Vec<Self> {
        let conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.filter_map(|condition| Self::deserialize(condition).ok()).collect()
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.type_ == type_ && self.status == "True"
    }

    pub fn is_false(&self, type_: &str) -> bool {
        self.type_ == type_ && self.status == "False"
    }
}

/// What another controller finds wrong with a child.
#[derive(Debug, PartialEq, Eq)]
pub enum ChildProblem {
    Fault(Cause),
    /// No gateway has accepted or refused the current generation of a route.
    AwaitingGateway,
}

impl ChildProblem {
    /// Makes a fault whose message is `SUMMARY: REASON: MESSAGE`, where the last two come from the condition.
    pub fn fault(reason: AgentReason, summary: &str, condition: &ObjectCondition) -> Self {
        Self::Fault(Cause::new(reason, format!("{summary}: {}: {}", condition.reason, condition.message)))
    }

    /// Returns whether the two differ at most in the condition's message. An autoscaler's message names a different
    /// pod each time, which is not worth a new report.
    pub fn repeats(&self, previous: &Self) -> bool {
        match (self, previous) {
            (Self::Fault(current), Self::Fault(previous)) => {
                current.message.split(": ").take(2).eq(previous.message.split(": ").take(2))
            }
            _ => self == previous,
        }
    }
}
