//! Parses the objects in a snapshot.

use serde::de::DeserializeOwned;
use serde_json::Value;

#[track_caller]
pub fn deserialize<T: DeserializeOwned>(stored: &Value) -> T {
    serde_json::from_value(stored.clone()).expect("what the release stored can be parsed")
}
