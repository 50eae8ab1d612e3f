//! The invariant checker. It is told what really happens, and panics as soon as the fleet breaks a guarantee.
//!
//! It shares no logic with the planner, and does not read the history, fence or arrivals in the hub's decision.
//! Wherever a check makes an exception, a comment that starts with "Exception" says why the guarantee allows it.
//!
//! | File | Checks |
//! | --- | --- |
//! | `status_writes` | Runs the next seven on each write of a status, and checks that Ready is true to the facts |
//! | `removals` | An app leaves a cluster only for a reason, and only after its replacement was ready |
//! | `typos` | A mistyped cluster name removes nothing without approval |
//! | `stages` | A cluster gets a revision only when its stage is open, and no hold keeps it from the others |
//! | `failures` | A revision is not called failed too early |
//! | `policies` | Freezes and dependencies hold back releases but no recovery, and a policy makes no revision |
//! | `quota` | Growth never takes the namespace past a quota |
//! | `bounds` | The autoscalers' upper bounds never add up to more than the total, and an unreachable cluster lends nothing |
//! | `instructions` | Only committed decisions are sent, and no slot goes back to an earlier one |
//! | `cron_jobs` | A cluster is given a `per: Fleet` job only once every other has stopped it |
//! | `dns` | Records shrink only for a reason, and a copy goes only once it has been out of them for its delay |
//! | `gates` | Pods wait for their migration, a hook that has passed does not run again, and a stage needs a good reading |
//! | `secrets` | A cluster is sent only the value that its revision pins, and a value is kept while it is needed |
//! | `skipped_plans` | A report that the hub only counts would have changed no decision in a full plan |
//! | `children` | An agent writes only what its record allows, and adopts only what it may |

mod bounds;
mod checker;
mod children;
mod cron_jobs;
mod dns;
mod failures;
mod gates;
mod hub_view;
mod instructions;
mod policies;
mod quota;
mod removals;
mod secrets;
mod skipped_plans;
mod stages;
mod status_change;
mod status_writes;
mod typos;

pub use checker::{HubTimeline, InvariantChecker};
pub use children::{ChildOperation, check_foreign_object_write, check_record_covers};
pub use dns::DnsWrite;
pub use gates::HookRun;
pub use hub_view::{HubView, effective_spec};
pub use policies::is_held_back;
pub use secrets::owner_of_kept;
pub use skipped_plans::check_skipped_plan;
pub use status_change::summarise;
