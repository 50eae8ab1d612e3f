//! Turns objects into what the user sees. Nothing here calls the API server.

// What is shown about apps. Several commands, and the dashboard, share these.
pub mod allowed_kinds;
pub mod app_parts;
pub mod app_status;
pub mod autoscaling;
pub mod causes;
pub mod copy_row;
pub mod display_state;
pub mod dns;
pub mod failing_pods;
pub mod gates;
pub mod history;
pub mod images;
pub mod next_steps;
pub mod person_waits;
pub mod pods;
pub mod stage;
pub mod wait;

// How anything is formatted and printed.
pub mod diff;
pub mod output;
pub mod policies;
pub mod policy_waits;
pub mod printer;
pub mod progress;
pub mod safe_text;
pub mod terminal;
pub mod text;
