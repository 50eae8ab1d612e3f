//! Navigates rustdoc's JSON description of one crate.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::json::{items, text};

pub struct Library {
    pub json: Value,
    /// Whether the crate's types may gain fields and variants in a later release.
    pub may_grow: bool,
}

/// Returns the variant's name and its value, for JSON that encodes a Rust enum.
pub fn variant(value: &Value) -> (&str, &Value) {
    let first = value.as_object().and_then(|object| object.iter().next());
    first.map_or((text(value), &Value::Null), |(key, inner)| (key, inner))
}

impl Library {
    pub fn item(&self, id: &Value) -> &Value {
        &self.json["index"][id.to_string()]
    }

    /// Returns the path at which an item is defined, which may be in a private module.
    pub fn definition(&self, id: &Value) -> String {
        Vec::from_iter(items(&self.json["paths"][id.to_string()]["path"]).iter().map(text)).join("::")
    }

    /// Returns every item that a user can name, with its path.
    pub fn exports(&self) -> Result<Vec<(String, &Value)>> {
        let root = self.item(&self.json["root"]);
        let mut found = vec![(text(&root["name"]).to_owned(), root)];
        let mut next = 0;
        while let Some((module, item)) = found.get(next).cloned() {
            for child in items(&item["inner"]["module"]["items"]).iter().map(|id| self.item(id)) {
                let (name, target) = match child["inner"].get("use") {
                    Some(import) => (text(&import["name"]), self.item(&import["id"])),
                    None => (text(&child["name"]), child),
                };
                let is_supported = target.is_object() && child["inner"]["use"]["is_glob"] != true;
                ensure!(is_supported, "cannot follow {module}::{name}, a glob or another crate's item");
                found.push((format!("{module}::{name}"), target));
            }
            next += 1;
        }
        Ok(found)
    }
}
