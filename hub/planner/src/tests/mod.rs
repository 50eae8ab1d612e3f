//! Scenarios and properties, played on a model of the hub's surroundings.

mod deleting;
mod failing_over;
mod guarding;
mod invariants;
mod judging;
mod model;
mod moving;
mod picking;
mod placing;
mod properties;
mod rendering;
mod reporting;
mod restoring;
mod rolling;
mod slicing;
mod stored_forms;
mod typos;
mod waiting;
