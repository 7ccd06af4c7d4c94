//! The rules for the shape of the Rust source.

mod circles;
mod mentions;
mod modules;

use crate::model::Differences;
use crate::packages;
use anyhow::Result;
use modules::Crate;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The packages' directories. Each may depend only on those of earlier rows.
const LAYERS: &[&[&str]] = &[
    &["crates/abi"],
    &["crates/proto"],
    &["crates/os"],
    &["crates/verbs"],
    &["crates/rdmacm"],
    &[".", "audit", "preload", "cli"],
    &["compat-tests", "compat-tests/bench/tokio", "compat-tests/rust", "compat-tests/smol"],
    &["abi/gates"],
];
const SAFE: [&str; 2] = ["crates/proto", "crates/rdmacm"];

/// Every library, program, test and example.
fn crates(root: &Path) -> Result<Vec<Crate>> {
    let packages = packages::read(root)?;
    packages.iter().flat_map(|it| &it.crate_roots).map(|file| Crate::read(root, file)).collect()
}

pub fn no_circles(root: &Path) -> Result<Differences> {
    Ok(crates(root)?.iter().flat_map(circles::find).collect())
}

pub fn crates_in_order(root: &Path) -> Result<Differences> {
    let layer = |directory: &str| LAYERS.iter().position(|row| row.contains(&directory));
    let mut found = Differences::new();
    for package in packages::read(root)? {
        let Some(own) = layer(&package.directory) else {
            found.push(format!("{} is in no layer", package.directory));
            continue;
        };
        for dependency in &package.dependencies {
            if layer(dependency).is_none_or(|other| other >= own) {
                found.push(format!("{} depends on {dependency}", package.directory));
            }
        }
    }
    Ok(found)
}

pub fn unsafe_forbidden(root: &Path) -> Result<Differences> {
    let forbid: syn::Attribute = syn::parse_quote!(#![forbid(unsafe_code)]);
    let mut found = Differences::new();
    for directory in SAFE {
        match fs::read_to_string(root.join(directory).join("src/lib.rs")) {
            Ok(text) if syn::parse_file(&text)?.attrs.contains(&forbid) => {}
            Ok(_) => found.push(format!("{directory} does not forbid unsafe code")),
            Err(error) => found.push(format!("{directory}: {error}")),
        }
    }
    Ok(found)
}

pub fn no_path_attributes(root: &Path) -> Result<Differences> {
    let crates = crates(root)?;
    let modules = crates.iter().flat_map(Crate::modules).map(|(_, module)| module);
    let with_path = modules.filter(|module| module.has_path_attribute);
    Ok(with_path.map(|module| format!("{} has #[path]", module.file)).collect())
}

pub fn methods_in_one_file(root: &Path) -> Result<Differences> {
    let mut found = Differences::new();
    for source in crates(root)? {
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, module) in source.modules() {
            for path in &module.inherent_impls {
                let definition = source.resolve(name, path).pop().unwrap_or(path.clone());
                files.entry(definition).or_default().insert(module.file.as_str());
            }
        }
        for (of, files) in files.into_iter().filter(|(_, files)| files.len() > 1) {
            let files = Vec::from_iter(files).join(", ");
            found.push(format!("{} has methods in {files}", of.join("::")));
        }
    }
    Ok(found)
}
