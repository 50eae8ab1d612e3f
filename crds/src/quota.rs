//! A policy's quota, and the amounts that count against it.

use std::{borrow::Cow, iter::Sum, ops::Add};

use flotilla_proto::quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::patterns;

const MEBIBYTE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// WebApps that run on some cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub apps: Option<u32>,
    /// Pods of every workload of those apps. An autoscaler counts at its maximum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub replicas: Option<u32>,
    /// The CPU that those pods request, such as 200 or 500m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// The memory that those pods request, such as 400Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

/// A Kubernetes quantity as it was written, which is a string or a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantity(pub Value);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "PolicyQuantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true, "pattern": patterns::QUANTITY})
    }
}

/// What a quota can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum QuotaResource {
    Apps,
    Replicas,
    Cpu,
    Memory,
}

impl QuotaResource {
    pub const ALL: [Self; 4] = [Self::Apps, Self::Replicas, Self::Cpu, Self::Memory];

    /// Converts a quantity to the unit of [`Usage`]. Returns `None` if it is negative, or no quantity.
    pub fn parse(self, field: &Value) -> Option<u64> {
        let scale = if self == Self::Cpu { 1000.0 } else { 1.0 };
        quantity::from_json(field)
            .filter(|&amount| amount >= 0.0)
            .map(|amount| (amount * scale).round() as u64)
    }

    /// Writes an amount in the unit of [`Usage`] as a quantity. Memory is rounded up to a mebibyte.
    pub fn format(self, amount: u64) -> String {
        match (self, amount.div_ceil(MEBIBYTE)) {
            (Self::Cpu, _) if amount.is_multiple_of(1000) => (amount / 1000).to_string(),
            (Self::Cpu, _) => format!("{amount}m"),
            (Self::Apps | Self::Replicas, _) | (Self::Memory, 0) => amount.to_string(),
            (Self::Memory, mebibytes) if mebibytes.is_multiple_of(1024) => format!("{}Gi", mebibytes / 1024),
            (Self::Memory, mebibytes) => format!("{mebibytes}Mi"),
        }
    }
}

impl Quota {
    /// Returns the field for a resource, if it is given.
    pub fn field(&self, resource: QuotaResource) -> Option<Value> {
        match resource {
            QuotaResource::Apps => self.apps.map(Value::from),
            QuotaResource::Replicas => self.replicas.map(Value::from),
            QuotaResource::Cpu => self.cpu.clone().map(|quantity| quantity.0),
            QuotaResource::Memory => self.memory.clone().map(|quantity| quantity.0),
        }
    }

    /// Returns a resource's limit in the unit of [`Usage`], if it is given and valid.
    pub fn limit(&self, resource: QuotaResource) -> Option<u64> {
        resource.parse(&self.field(resource)?)
    }
}

/// What one copy, one app or one namespace counts for. Sums saturate, since specs choose the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub apps: u64,
    pub replicas: u64,
    pub millicores: u64,
    pub memory_bytes: u64,
}

impl Usage {
    /// The most of anything. The API server would round a larger number in a status.
    const MAX: u64 = i64::MAX as u64;

    pub fn from_fn(amount: impl Fn(QuotaResource) -> u64) -> Self {
        let [apps, replicas, millicores, memory_bytes] =
            QuotaResource::ALL.map(|resource| amount(resource).min(Self::MAX));
        Self { apps, replicas, millicores, memory_bytes }
    }

    pub fn of(self, resource: QuotaResource) -> u64 {
        match resource {
            QuotaResource::Apps => self.apps,
            QuotaResource::Replicas => self.replicas,
            QuotaResource::Cpu => self.millicores,
            QuotaResource::Memory => self.memory_bytes,
        }
    }

    /// Returns the larger amount of each resource.
    pub fn max(self, other: Self) -> Self {
        Self::from_fn(|resource| self.of(resource).max(other.of(resource)))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self::from_fn(|resource| self.of(resource).saturating_sub(other.of(resource)))
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_fn(|resource| self.of(resource).saturating_add(other.of(resource)))
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QuotaRow {
    /// The namespace's name.
    pub namespace: String,
    /// How many of its WebApps run on some cluster.
    pub apps: i64,
    /// Their pods on all clusters, with each autoscaler at its maximum.
    pub replicas: i64,
    /// The CPU that those pods request.
    pub cpu: String,
    /// The memory that those pods request.
    pub memory: String,
}

impl QuotaRow {
    pub fn new(namespace: &str, usage: Usage) -> Self {
        let count = |amount: u64| amount.try_into().unwrap_or(i64::MAX);
        Self {
            namespace: namespace.into(),
            apps: count(usage.apps),
            replicas: count(usage.replicas),
            cpu: QuotaResource::Cpu.format(usage.millicores),
            memory: QuotaResource::Memory.format(usage.memory_bytes),
        }
    }

    pub fn usage(&self) -> Usage {
        let parse = |resource: QuotaResource, text: &str| resource.parse(&text.into()).unwrap_or_default();
        Usage {
            apps: self.apps.unsigned_abs(),
            replicas: self.replicas.unsigned_abs(),
            millicores: parse(QuotaResource::Cpu, &self.cpu),
            memory_bytes: parse(QuotaResource::Memory, &self.memory),
        }
    }
}
