//! The results of the checks, and how they are printed.

use serde::Serialize;

use crate::view::text::sanitize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckLevel {
    Ok,
    Warn,
    Fail,
}

/// One entry of the report.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The name of the check.
    check: &'static str,
    pub level: CheckLevel,
    pub found: String,
    /// What the user should do, unless the level is Ok.
    fix: Option<&'static str>,
}

impl Finding {
    pub fn to_text(&self) -> String {
        let level = format!("{:?}", self.level).to_uppercase();
        let mut text = format!("{level:6}{:14}{}\n", self.check, sanitize(&self.found));
        if let Some(fix) = self.fix {
            text += &format!("{:20}{fix}\n", "");
        }
        text
    }
}

/// Collects the findings of one check.
pub struct CheckFindings {
    check: &'static str,
    findings: Vec<Finding>,
}

impl CheckFindings {
    pub fn new(check: &'static str) -> Self {
        Self { check, findings: Vec::new() }
    }

    pub fn add(&mut self, level: CheckLevel, found: impl Into<String>, fix: &'static str) {
        self.findings.push(Finding { check: self.check, level, found: found.into(), fix: Some(fix) });
    }

    pub fn warn(&mut self, found: impl Into<String>, fix: &'static str) {
        self.add(CheckLevel::Warn, found, fix);
    }

    pub fn fail(&mut self, found: impl Into<String>, fix: &'static str) {
        self.add(CheckLevel::Fail, found, fix);
    }

    /// Returns the warnings and failures, or if there are none, one Ok finding with this message.
    pub fn or_ok(self, message: impl Into<String>) -> Vec<Finding> {
        if self.findings.is_empty() {
            return vec![Finding {
                check: self.check,
                level: CheckLevel::Ok,
                found: message.into(),
                fix: None,
            }];
        }
        self.findings
    }

    /// Returns the warnings and failures alone.
    pub fn into_findings(self) -> Vec<Finding> {
        self.findings
    }
}
