//! The test harness, which gives each test a fleet and the steps to drive it.
//!
//! A test's hub has an API server to itself. Its members `a`, `b` and `c` run on three clusters that all tests share,
//! where each test keeps to its namespace.
//!
//! Start with [`TestFleet`]. Its methods are in `fleet`, `apps`, `members`, `cli`, `policies` and `secrets`.

mod access_session;
mod any_field_crd;
mod apps;
mod assertions;
mod autoscaling;
mod cli;
mod cluster_pool;
mod count_watch;
mod crashing_fleet;
mod daemons;
mod fake_agent;
mod fake_hub;
mod fleet;
mod guide;
mod kinds;
mod member;
mod members;
mod metrics_servers;
mod objects;
mod policies;
mod secrets;
mod spec_builder;

pub use access_session::AccessSession;
pub use any_field_crd::install_any_field_crd;
pub use assertions::{assert_contains, assert_contains_all, assert_one_line, wait_until_true};
pub use autoscaling::{AutoscalingMember, load_metrics};

pub use cluster_pool::shared_cluster;
pub use count_watch::CountWatch;
pub use crashing_fleet::{CrashingFleet, CrashingMember};
pub use daemons::{print_log, route_through_api_proxy};
pub use fake_agent::FakeAgent;
pub use fake_hub::FakeHub;
pub use fleet::{LONG_TIMEOUTS, TestFleet, heavy_test_lock};
pub use guide::Guide;
pub use kinds::Widgets;
pub use member::TestMember;
pub use metrics_servers::{Exporter, FakePrometheus};
pub use objects::{
    HUB_NAMESPACE, HUB_SECRET_PATH, condition, items, member_path, name_of, web_app, web_apps_path,
};
pub use policies::POLICIES_PATH;
pub use secrets::deliverable_secret;
pub use spec_builder::{SpecBuilder, spec, stage};
