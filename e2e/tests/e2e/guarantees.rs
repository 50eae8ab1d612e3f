//! Checks that each test which `docs/design/guarantees.md` names exists.

use std::fs;

use anyhow::Result;
use flotilla_e2e::workspace;

#[test]
fn every_guarantee_names_a_test_that_exists() -> Result<()> {
    let page = fs::read_to_string(workspace().join("docs/design/guarantees.md"))?;
    let code_spans = page.split('`').skip(1).step_by(2);
    let tests: Vec<_> = code_spans.filter_map(|code| code.split_once("::")).collect();
    assert!(!tests.is_empty());
    for (module, test) in tests {
        let source = fs::read_to_string(workspace().join(format!("e2e/tests/e2e/{module}.rs")))?;
        assert!(source.contains(&format!("#[test]\nfn {test}(")), "{module}::{test} is not a test");
    }
    Ok(())
}
