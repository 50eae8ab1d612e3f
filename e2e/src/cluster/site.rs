//! Where a control plane runs: on loopback, or in a real node's network namespace.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use anyhow::Result;

use crate::{netns::Netns, port::ReservedPort, sandbox::Sandbox, tools::Tool};

pub struct ControlPlaneSite {
    pub(super) api_port: ReservedPort,
    pub(super) etcd_client_port: ReservedPort,
    pub(super) etcd_peer_port: ReservedPort,
    /// The node's network namespace and address, or `None` on loopback.
    pub(super) node: Option<(Netns, Ipv4Addr)>,
}

impl ControlPlaneSite {
    pub(super) fn on_loopback() -> Result<Self> {
        Ok(Self {
            api_port: ReservedPort::reserve()?,
            etcd_client_port: ReservedPort::reserve()?,
            etcd_peer_port: ReservedPort::reserve()?,
            node: None,
        })
    }

    pub(crate) fn on_node(netns: Netns, address: Ipv4Addr) -> Result<Self> {
        Ok(Self { node: Some((netns, address)), ..Self::on_loopback()? })
    }

    pub fn api_address(&self) -> SocketAddr {
        self.api_port.address()
    }

    /// Returns a command that runs a tool in this site's network.
    pub(super) fn command(&self, sandbox: &Sandbox, tool: Tool) -> Result<Command> {
        let program = tool.path()?;
        Ok(match &self.node {
            Some((netns, _)) => netns.command(sandbox, &program),
            None => sandbox.command(&program),
        })
    }
}
