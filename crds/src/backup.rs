//! A backup: one JSON document with all that a new hub needs.

use flotilla_proto::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hub::Profile;

const KIND: &str = "FlotillaBackup";

/// Objects are kept as the API server gave them, so that fields which this release does not know survive.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backup {
    pub created: Timestamp,
    pub hub_namespace: String,
    pub profile: Profile,
    /// The labels and annotations of the CRDs, by which Helm recognizes them as part of its release.
    pub definitions: Vec<Value>,
    /// The Secret with the fleet's keys.
    pub keys: Value,
    /// The Secret with an external CA, if there is one.
    pub ca: Option<Value>,
    pub namespaces: Vec<Value>,
    /// The Secrets that are labelled for delivery.
    pub secrets: Vec<Value>,
    /// The values that the hub keeps for apps with `stageSecrets`. A backup that has any is of format 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_secrets: Vec<Value>,
    /// The FleetPolicies. A backup that has any is of format 3.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Value>,
    /// The Secrets that those policies name in `notify`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify_secrets: Vec<Value>,
    pub tombstones: Vec<Value>,
    pub clusters: Vec<Value>,
    pub apps: Vec<Value>,
    pub revisions: Vec<Value>,
}

fn checksum(content: &Value) -> Digest {
    let mut content = content.clone();
    content.sort_all_objects();
    Digest::of(content.to_string())
}

impl Backup {
    pub fn checksum(&self) -> Digest {
        checksum(&json!(self))
    }

    pub fn to_text(&self) -> String {
        let format = match (self.policies.is_empty(), self.kept_secrets.is_empty()) {
            (true, true) => 1,
            (true, false) => 2,
            (false, _) => 3,
        };
        // The kind comes first, so that a truncated file can still be recognized.
        format!(
            "{{\"kind\":\"{KIND}\",\"format\":{format},\"checksum\":\"{}\",\"content\":{}}}\n",
            self.checksum(),
            json!(self)
        )
    }

    /// Returns whether a file starts like a backup, even if the rest is missing or damaged.
    pub fn has_header(bytes: &[u8]) -> bool {
        bytes.windows(KIND.len()).take(64).any(|window| window == KIND.as_bytes())
    }

    /// Parses and verifies a backup. An error never quotes the file, which holds keys.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let not_a_backup = || {
            "it is not a Flotilla backup; give a file that `flotilla backup` wrote, decrypted and unpacked"
                .to_owned()
        };
        let damaged = |how: &str| format!("it is {how}; use another copy");
        let mut file: Value = serde_json::from_slice(bytes).map_err(|error| match error.is_eof() {
            _ if bytes.trim_ascii().is_empty() => damaged("empty"),
            true if bytes.trim_ascii().starts_with(b"{") => damaged("cut off"),
            false if Self::has_header(bytes) => damaged("damaged"),
            _ => not_a_backup(),
        })?;
        if file.get("kind").is_none_or(|kind| kind != KIND) {
            return Err(not_a_backup());
        }
        if !matches!(file["format"].as_u64().ok_or_else(|| damaged("damaged"))?, 1..=3) {
            return Err("its format needs a later release of Flotilla".into());
        }
        if file["checksum"] != checksum(&file["content"]).to_string() {
            return Err(damaged("damaged or edited (its checksum is wrong)"));
        }
        serde_json::from_value(file["content"].take()).map_err(|_| damaged("incomplete"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../fixtures/backup-1.json");

    #[test]
    fn a_backup_of_format_1_parses_without_loss_even_if_reformatted() {
        let pretty =
            format!("\u{feff}{:#}", serde_json::from_str::<Value>(STORED).unwrap()).replace('\n', "\r\n");
        for text in [STORED, &pretty] {
            let texts = [&Backup::parse(text.as_bytes()).unwrap().to_text(), STORED];
            let [written, stored] = texts.map(|text| serde_json::from_str::<Value>(text).unwrap());
            assert_eq!(written, stored);
        }
    }

    #[test]
    fn a_backup_of_format_2_parses_without_loss() {
        let stored = include_str!("../fixtures/backup-2.json");
        let backup = Backup::parse(stored.as_bytes()).unwrap();
        assert_eq!(backup.kept_secrets.len(), 1);
        let [written, stored] =
            [&backup.to_text(), stored].map(|text| serde_json::from_str::<Value>(text).unwrap());
        assert_eq!(written, stored);
    }

    #[test]
    fn a_backup_of_format_3_parses_without_loss() {
        let stored = include_str!("../fixtures/backup-3.json");
        let backup = Backup::parse(stored.as_bytes()).unwrap();
        assert_eq!((backup.policies.len(), backup.notify_secrets.len()), (1, 1));
        assert_eq!(backup.to_text().parse::<Value>().unwrap(), stored.parse::<Value>().unwrap());
    }

    #[test]
    fn the_error_says_whether_a_file_is_truncated_edited_too_new_or_not_a_backup() {
        let parse_error = |text: &str| Backup::parse(text.as_bytes()).err().unwrap();
        for length in (1..STORED.len() - 1).step_by(37) {
            assert!(parse_error(&STORED[..length]).contains("cut off"), "at {length}");
        }
        for (text, cause) in [
            (STORED.replace("shop:1", "shop:2"), "checksum is wrong"),
            (STORED.replacen("\"format\":1", "\"format\":4", 1), "later release"),
            (format!("{STORED}{STORED}"), "damaged"),
            ("kind: WebApp".into(), "not a Flotilla backup"),
            ("[]".into(), "not a Flotilla backup"),
            (String::new(), "empty"),
        ] {
            assert!(parse_error(&text).contains(cause), "{cause}");
        }
    }
}
