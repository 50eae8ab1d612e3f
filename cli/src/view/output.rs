//! The `-o` flag, which makes a command print its result as JSON or YAML instead of text.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Json,
    Yaml,
}

impl OutputFormat {
    /// Serializes a value with the keys of every object in alphabetical order, whatever the order of a struct's fields.
    pub fn serialize(self, value: &impl Serialize) -> Result<String> {
        let sorted = serde_json::to_value(value)?;
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(&sorted)? + "\n",
            Self::Yaml => serde_saphyr::to_string(&sorted)?,
        })
    }

    /// Serializes Kubernetes objects in a form that kubectl reads: a List in JSON, or one document each in YAML.
    pub fn serialize_manifests(self, objects: &[impl Serialize]) -> Result<String> {
        match self {
            Self::Json => self.serialize(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
            Self::Yaml => {
                objects.iter().map(|object| Ok(format!("---\n{}", self.serialize(object)?))).collect()
            }
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct OutputArg {
    /// Print JSON or YAML instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<OutputFormat>,
}

impl OutputArg {
    pub fn is_text(self) -> bool {
        self.format.is_none()
    }

    /// Prints a command's result: `data` if a format was asked for, and otherwise `text`.
    pub fn print_result(self, data: &impl Serialize, text: &str) -> Result<()> {
        match self.format {
            Some(format) => terminal::print(&format.serialize(data)?),
            None => terminal::print(text),
        }
    }

    /// Prints `text` only if no format was asked for. The command prints its data once, at the end.
    pub fn print_if_text(self, text: &str) -> Result<()> {
        if self.is_text() { terminal::print(text) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_whatever_the_order_of_the_fields() {
        #[derive(Serialize)]
        struct Unsorted {
            stale: bool,
            app: &'static str,
        }
        let yaml = OutputFormat::Yaml.serialize(&Unsorted { stale: false, app: "shop" }).unwrap();
        assert_eq!(yaml, "app: shop\nstale: false\n");
    }
}
