//! Which destinations are reached without a proxy. The rules are those of kubectl, so one `NO_PROXY` serves both.
//!
//! Neither `kube` nor `hyper-util` has these rules: the first leaves out subdomains and refuses an empty entry, and the
//! second ignores ports.

use std::net::IpAddr;

use ipnet::IpNet;

/// Reads a proxy variable such as `HTTPS_PROXY`. If it is unset or empty, the lower-case variable is used.
pub fn variable(name: &str) -> Option<String> {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_lowercase()))
}

/// Returns whether a destination is this machine, or is listed in `NO_PROXY`.
pub fn is_bypassed(host: &str, port: u16) -> bool {
    is_bypassed_by(&variable("NO_PROXY").unwrap_or_default(), host, port)
}

fn is_bypassed_by(list: &str, host: &str, port: u16) -> bool {
    let host = without_brackets(host).to_lowercase();
    let is_local = host == "localhost" || ip(&host).is_some_and(|address| address.is_loopback());
    is_local || list.to_lowercase().split(',').any(|entry| covers(entry.trim(), &host, port))
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip(host).is_some_and(|address| network.contains(&address));
    }
    // A colon in a bare IPv6 address does not introduce a port.
    let name = match entry.rsplit_once(':').filter(|_| ip(entry).is_none()) {
        Some((name, only_port)) if only_port.is_empty() || only_port.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    if let Some(address) = ip(host) {
        return ip(name) == Some(address);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => is_subdomain(host, domain),
        None => host == name || is_subdomain(host, name),
    }
}

fn is_subdomain(host: &str, domain: &str) -> bool {
    !domain.is_empty() && host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
}

fn ip(text: &str) -> Option<IpAddr> {
    without_brackets(text).parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn without_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (list, bypassed, proxied) in [
            ("", &["localhost", "127.0.0.2", "[::1]"][..], &["corp.com", "corp.com.", "10.0.0.1"][..]),
            ("corp.com", &["corp.com", "api.corp.com", "API.Corp.com"], &["mycorp.com", "corp.com.cn"]),
            (".corp.com", &["api.corp.com"], &["corp.com"]),
            ("*.corp.com", &["a.b.corp.com"], &["corp.com"]),
            ("*", &["corp.com", "10.0.0.1"], &[]),
            ("a.com,*", &["corp.com", "10.0.0.1"], &[]),
            ("corp.com:6443,b.com:443", &["corp.com", "api.corp.com"], &["b.com"]),
            ("10.0.0.1:6443,10.0.0.2:443", &["10.0.0.1"], &["10.0.0.2"]),
            (" a.com , CORP.com,,", &["a.com", "corp.com"], &["b.com"]),
            ("10.0.0.0/8,fd00::/8", &["10.1.2.3", "[fd00::1]"], &["11.0.0.1", "corp.com"]),
            ("fd00::1,[fd00::2]:6443,[fd00::3]:1", &["[fd00::1]", "fd00::2"], &["fd00::3"]),
            ("0.1,https://corp.com,:6443,a b,/", &[], &["10.0.0.1", "corp.com"]),
        ] {
            for host in bypassed {
                assert!(is_bypassed_by(list, host, 6443), "{list:?} should cover {host}");
            }
            for host in proxied {
                assert!(!is_bypassed_by(list, host, 6443), "{list:?} should not cover {host}");
            }
        }
    }
}
