//! The workspace's packages, as cargo sees them.

use crate::tools::output;
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

/// Paths are relative to the workspace.
pub struct Package {
    pub name: String,
    pub directory: String,
    /// The directories of the packages that it needs, other than for its tests.
    pub dependencies: Vec<String>,
    pub crate_roots: Vec<String>,
    pub features: Vec<String>,
    pub has_build_script: bool,
}

pub fn read(root: &Path) -> Result<Vec<Package>> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let text = output(Command::new(env!("CARGO")).args(arguments).current_dir(root))?;
    let metadata: Value = serde_json::from_str(&text)?;
    let top = metadata["workspace_root"].as_str().context("no workspace")?;
    let relative = |path: &Value| {
        let path = path.as_str()?;
        Some(if path == top { "." } else { path.trim_start_matches(&format!("{top}/")) }.to_owned())
    };
    let package = |package: &Value| {
        let manifest = relative(&package["manifest_path"])?;
        let needed = package["dependencies"].as_array()?.iter().filter(|it| it["kind"] != "dev");
        let targets = package["targets"].as_array()?.iter();
        Some(Package {
            name: package["name"].as_str()?.into(),
            features: package["features"].as_object()?.keys().cloned().collect(),
            has_build_script: targets.clone().any(|it| it["kind"][0] == "custom-build"),
            directory: manifest.strip_suffix("/Cargo.toml").unwrap_or(".").into(),
            dependencies: needed.filter_map(|it| relative(&it["path"])).collect(),
            crate_roots: targets.map(|it| relative(&it["src_path"])).collect::<Option<_>>()?,
        })
    };
    let packages = metadata["packages"].as_array().context("no packages")?;
    packages.iter().map(|it| package(it).context("unexpected metadata")).collect()
}
