//! A Kubernetes Event for the hub to publish.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Event {
    pub const FAILING_OVER: &str = "FailingOver";
    /// The reason of the Event about new upper bounds for an app's autoscalers.
    pub const HEADROOM_MOVED: &str = "HeadroomMoved";

    pub fn normal(reason: &str, note: String) -> Self {
        Self { warning: false, reason: reason.to_owned(), note }
    }

    pub fn warning(reason: &str, note: String) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}
