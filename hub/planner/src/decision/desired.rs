//! What one cluster's slot should hold.

use std::sync::Arc;

use flotilla_proto::{Action, ChildSet, Intent, TaskSetId};

use crate::{render::Rendered, tasks::TaskPlan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DesiredSlot {
    Run(Arc<Rendered>),
    /// Leave any children as they are. The slot is needed only for its tasks.
    TasksOnly,
    /// Delete the children.
    Remove,
    /// Stop managing the children, and leave them running.
    Release,
}

/// The tasks that one cluster's slot should hold.
pub(crate) struct DesiredTasks {
    pub id: TaskSetId,
    pub plan: TaskPlan,
}

impl DesiredSlot {
    pub fn rendered(&self) -> Option<&Rendered> {
        match self {
            Self::Run(rendered) => Some(rendered),
            Self::TasksOnly | Self::Remove | Self::Release => None,
        }
    }

    pub fn intent(&self) -> Intent {
        match self {
            Self::Run(rendered) => Intent::Run(rendered.digest),
            Self::TasksOnly => Intent::Run(ChildSet::new(Vec::new()).digest()),
            Self::Remove => Intent::Remove,
            Self::Release => Intent::Release,
        }
    }

    /// Returns `None` if the cache did not keep the children, which must then be rendered again.
    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Run(rendered) => rendered.children.clone().map(Action::Run),
            Self::TasksOnly => Some(Action::Run(ChildSet::new(Vec::new()))),
            Self::Remove => Some(Action::Remove),
            Self::Release => Some(Action::Release),
        }
    }
}
