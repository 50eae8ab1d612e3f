//! The fixed facts of every simulated fleet, which the user and the invariant checker both rely on.

use std::time::Duration;

pub const CLUSTERS: [&str; 3] = ["a", "b", "c"];
/// Each member has this label, with its name as the value.
pub const ZONE_LABEL: &str = "zone";
pub const APP_NAMES: [&str; 2] = ["shop", "cart"];
/// The namespace of every app.
pub const NAMESPACE: &str = "team";
/// The only Secret that is labelled for delivery. The apps share it.
pub const SECRET: &str = "db";

/// The only cluster in the first stage of a staged rollout.
pub const CANARY: &str = "a";
/// The soak time of that stage.
pub const SOAK: Duration = Duration::from_secs(20);

/// Each mistyped cluster name is new, and starts with this.
pub const TYPO_PREFIX: &str = "typo-";

/// The hub's only DNS domain.
pub const DNS_DOMAIN: &str = "example.com";
/// The only host that two apps may both ask for.
pub const SHARED_HOST: &str = "www.example.com";
/// The `drainDelay` of every app that has `dns`.
pub const DRAIN_DELAY: Duration = Duration::from_secs(30);
