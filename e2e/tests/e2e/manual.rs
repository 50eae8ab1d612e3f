//! The manual's links lead somewhere, the README lists every page, and every reason has its advice.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flotilla_e2e::workspace;

fn pages_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            pages.extend(pages_in(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    Ok(pages)
}

fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|character: char| !character.is_alphanumeric() && character != '-', "")
}

#[test]
fn every_link_has_its_page_and_heading_and_the_readme_lists_every_page() -> Result<()> {
    let (pages, readme) = (pages_in(&workspace().join("docs"))?, workspace().join("README.md"));
    let index = fs::read_to_string(&readme)?;
    let mut faults = Vec::new();
    for page in &pages {
        let path = page.strip_prefix(workspace())?.display();
        faults.extend((!index.contains(&format!("({path})"))).then(|| format!("the README lacks {path}")));
    }
    for page in pages.iter().chain([&readme, &workspace().join("CONTRIBUTING.md")]) {
        let text = fs::read_to_string(page)?;
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
            if !target.exists() || !(anchor.is_empty() || has_heading(fs::read_to_string(&target)?)) {
                faults.push(format!("{} links to {link}", page.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
    Ok(())
}

#[test]
fn troubleshooting_has_a_row_for_every_reason_of_the_hub_and_the_agent() -> Result<()> {
    let page = include_str!("../../../docs/guides/troubleshooting.md");
    let first_cells: String =
        page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next()).collect();
    let mut reasons = Vec::new();
    for (file, name) in [("crds/src/condition.rs", "Reason"), ("proto/src/report.rs", "AgentReason")] {
        for item in syn::parse_file(&fs::read_to_string(workspace().join(file))?)?.items {
            if let syn::Item::Enum(found) = item
                && found.ident == name
            {
                reasons.extend(found.variants.iter().map(|variant| variant.ident.to_string()));
            }
        }
    }
    assert!(reasons.len() > 100, "{reasons:?}");
    reasons.retain(|reason| !first_cells.contains(&format!("`{reason}`")));
    assert_eq!(reasons, [""; 0]);
    Ok(())
}
