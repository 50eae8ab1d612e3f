//! What one cluster's slot should hold.

use std::sync::Arc;

use flotilla_proto::{Action, Intent};

use crate::render::Rendered;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DesiredSlot {
    Run(Arc<Rendered>),
    /// Delete the children.
    Remove,
    /// Stop managing the children, and leave them running.
    Release,
}

impl DesiredSlot {
    pub fn rendered(&self) -> Option<&Rendered> {
        match self {
            Self::Run(rendered) => Some(rendered),
            Self::Remove | Self::Release => None,
        }
    }

    pub fn intent(&self) -> Intent {
        match self {
            Self::Run(rendered) => Intent::Run(rendered.digest),
            Self::Remove => Intent::Remove,
            Self::Release => Intent::Release,
        }
    }

    /// Returns `None` if the cache did not keep the children, which must then be rendered again.
    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Run(rendered) => rendered.children.clone().map(Action::Run),
            Self::Remove => Some(Action::Remove),
            Self::Release => Some(Action::Release),
        }
    }
}
