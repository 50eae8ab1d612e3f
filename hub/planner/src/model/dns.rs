//! What the hub knows about DNS for one app, beyond that app's own status.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_crds::DnsEndpoint;
use flotilla_proto::AppId;
use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct DnsInput {
    /// The hub's `--dns-domains`. DNS is off if there are none.
    pub domains: Arc<[String]>,
    pub endpoint: ObservedEndpoint,
    /// Other apps' stored claims to the hosts that this app names or has claimed.
    pub rivals: Vec<HostClaim>,
    /// Those of its hosts that another app's DNSEndpoint has, each with that app.
    pub published_by_others: BTreeMap<String, AppId>,
    /// Why the last list of DNSEndpoints failed, or else the last write of this app's.
    pub error: Option<String>,
}

/// The app's DNSEndpoint. The hub does not wait for this cache, because apps must not depend on external-dns's CRD.
#[derive(Clone, Debug, Default)]
pub enum ObservedEndpoint {
    /// DNS is off, or the cache is not synced.
    #[default]
    Unknown,
    CrdMissing,
    Absent,
    Present(Arc<DnsEndpoint>),
}

impl ObservedEndpoint {
    pub(crate) fn object(&self) -> Option<&DnsEndpoint> {
        match self {
            Self::Present(object) => Some(object),
            Self::Unknown | Self::CrdMissing | Self::Absent => None,
        }
    }
}

/// Claims are ordered by age, and then by the app's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostClaim {
    pub host: String,
    pub since: Timestamp,
    pub app: AppId,
}
