//! The ports that an app listens on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::patterns;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Port {
    /// The port's name in the container and in the Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]+(-[a-z0-9]+)*$') && self.matches('[a-z]')",
        "message": "must be lower-case letters, digits and single inner hyphens, with at least one letter"
    }]))]
    pub name: Option<String>,

    /// The port's number.
    #[schemars(range(min = 1, max = 65535))]
    pub container_port: i32,

    /// TCP, UDP or SCTP. TCP when absent.
    #[serde(default, skip_serializing_if = "Protocol::is_tcp")]
    #[schemars(extend("default" = "TCP"))]
    pub protocol: Protocol,

    /// The Service port's appProtocol, such as http or kubernetes.io/h2c.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), regex(pattern = patterns::LABEL_KEY))]
    pub app_protocol: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn is_tcp(&self) -> bool {
        *self == Self::Tcp
    }
}
