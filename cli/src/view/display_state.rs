//! The one-word state that is shown for an app, a cluster, a copy or a group of problems.

use std::fmt;

use flotilla_crds::{
    MemberCluster, State, Stored, WebApp,
    condition::{self, Reason, Type},
};

use crate::app::WebAppExt;

/// The states of a copy, plus Stalled, which only a whole app can be. The worst sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DisplayState {
    Stalled,
    Is(State),
}

impl DisplayState {
    pub const READY: Self = Self::Is(State::Ready);

    /// Returns Ready or Stalled if the app's conditions say so, and otherwise the state of its worst copy.
    pub fn of_app(app: &Stored<WebApp>) -> Self {
        let readiness = app.readiness();
        if readiness.is_ready {
            return Self::READY;
        }
        if readiness.is_stalled {
            return Self::Stalled;
        }
        let problems = app.status.iter().flat_map(|status| &status.problems);
        Self::Is(problems.map(|problem| problem.state).min().unwrap_or(State::Progressing))
    }

    /// Returns whether someone should look into this state, rather than wait for it to pass.
    pub fn needs_attention(self) -> bool {
        self <= Self::Is(State::Unreachable)
    }
}

impl fmt::Display for DisplayState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stalled => f.write_str("Stalled"),
            Self::Is(state) => state.fmt(f),
        }
    }
}

/// A cluster's Ready condition, as it is shown.
pub struct ClusterReadiness<'a> {
    pub state: DisplayState,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> ClusterReadiness<'a> {
    pub fn of(member: &'a Stored<MemberCluster>) -> Self {
        let Some(ready) = condition::find(member.conditions(), Type::Ready) else {
            return Self {
                state: DisplayState::Is(State::Pending),
                reason: "Unobserved",
                message: "the hub has not seen this cluster yet",
            };
        };
        let state = match ready.reason.parse() {
            _ if member.is_ready() => State::Ready,
            Ok(Reason::NotJoined | Reason::AwaitingAgent | Reason::NotApproved) => State::Pending,
            _ => State::Unreachable,
        };
        Self { state: DisplayState::Is(state), reason: &ready.reason, message: &ready.message }
    }
}
