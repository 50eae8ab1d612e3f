//! All that the agent holds in memory, and the decisions that follow from it. Nothing here does I/O or reads a clock.
//!
//! [`AgentState`] holds one [`AppState`] for each app. The methods of the two are grouped into files by topic.

mod agent_state;
mod app_state;
mod applied;
mod checks;
mod config_checks;
mod diagnosis;
mod drift;
mod gateways;
mod hook_progress;
mod hooks;
mod inventory;
mod kind_status;
mod kinds;
mod observe;
mod peers;
mod pruning;
mod readiness;
mod readings;

pub use agent_state::AgentState;
pub use app_state::{AppState, InstructionOutcome, ScaleTarget};
pub(crate) use app_state::{BudgetCheck, UnconfirmedWrite};
pub use applied::AppliedChild;
pub(crate) use checks::CheckStep;
pub(crate) use config_checks::ReferrerVersions;
pub(crate) use diagnosis::PodDiagnosis;
pub use drift::PendingWrite;
pub(crate) use drift::WriteScope;
pub(crate) use gateways::ObservedGateway;
pub(crate) use hook_progress::{Holdup, HoldupKind, duration_in_words, start_timeout_message};
pub(crate) use hooks::{HookObstacle, HookStep, NextHook};
pub use kind_status::KindStatus;
pub use observe::ObservedAutoscaler;
pub(crate) use peers::{NamedPresence, PeerAgents, Presence};
pub(crate) use readiness::{ReadinessInput, ReadyStreak};
pub use readings::CheckId;
