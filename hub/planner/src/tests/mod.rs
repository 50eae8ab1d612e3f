//! Scenarios and properties, played on a model of the hub's surroundings.

mod deleting;
mod model;
mod placing;
mod properties;
mod rendering;
mod reporting;
mod restoring;
mod stored_forms;
