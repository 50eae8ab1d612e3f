//! Records: the last instruction for each app, stored in a Secret in the agent's namespace. The agent repairs an app
//! from its record, and so needs no hub for that.
//!
//! This folder defines what is stored. `apply/record_store.rs` decides when it is read and written.

mod app_record;
mod entry_point;
mod inventory;
mod outline;
mod retained_secrets;
mod task_ledger;
mod tasks;

pub(crate) use app_record::secret_name;
pub use app_record::{AppRecord, RECORD_LABEL_VALUE};
pub use entry_point::EntryPoint;
pub use inventory::Inventory;
pub use outline::{Autoscaler, Outline};
pub(crate) use retained_secrets::{RETAINED_KEY, RetainedSecrets, secrets_to_retain};
pub(crate) use task_ledger::one_line;
pub use task_ledger::{RecordedHookRun, RunState, TaskLedger};
pub(crate) use tasks::{MAX_ID_BYTES, bounded_duration};
pub use tasks::{RecordedHook, RecordedTasks};

#[doc(hidden)]
pub use crate::compat::record::*;
