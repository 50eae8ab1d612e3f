//! Where agents reach the hub.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use crate::Malformed;

/// A host name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubAddress {
    host: String,
    port: u16,
}

impl HubAddress {
    /// Returns the host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for HubAddress {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&port| port != 0)?;
            let host = match host.strip_prefix('[') {
                Some(inner) => inner.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok())?,
                None => Some(host).filter(|host| is_host_name(host))?,
            };
            Some(Self { host: host.to_owned(), port })
        };
        parse().ok_or_else(|| Malformed(format!("{text:?} is not HOST:PORT, such as hub.example.com:7443")))
    }
}

fn is_host_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl fmt::Display for HubAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_ip_address_read_back_as_written() {
        for text in ["hub.example.com:443", "10.0.0.1:7443", "[2001:db8::1]:7443"] {
            assert_eq!(text.parse::<HubAddress>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "hub", ":1", "hub:0", "hub:65536", "https://hub:443", "::1:7443", "a b:1", "$(x):1"]
        {
            assert!(text.parse::<HubAddress>().unwrap_err().0.contains("is not HOST:PORT"), "{text}");
        }
    }
}
