//! The Rust crate as another workspace meets it.

use crate::model::Differences;
use crate::scratch::ScratchPackage;
use crate::tools::output;
use crate::{exports, packages};
use anyhow::Result;
use std::path::Path;

/// It is linked, and never run.
const PROGRAM: &str = r#"
#[cfg(not(panic = "unwind"))]
compile_error!("this program is to unwind");

fn main() -> std::io::Result<()> {
    rdmacm::cm::resolve(std::env::args().collect::<String>()).map(drop)
}
"#;

/// What would need a tool or a library besides libibverbs.
const UNWANTED: [&str; 5] = ["bindgen", "cc", "cmake", "librdmacm-rs", "pkg-config"];

fn package(root: &Path, features: &str) -> Result<ScratchPackage> {
    let path = root.join("crates/rdmacm");
    let dependency = format!("rdmacm = {{ path = {path:?}, features = [{features}] }}");
    ScratchPackage::new("dependent", &dependency, PROGRAM)
}

pub fn links(root: &Path) -> Result<Differences> {
    let package = package(root, "")?;
    match output(&mut package.cargo("build")) {
        Ok(_) => exports::dependencies(&package.program()),
        Err(error) => Ok(vec![format!("{error:#}")]),
    }
}

/// With every feature, none of our packages has a build script, and none is a C library's.
pub fn needs_no_tools(root: &Path) -> Result<Differences> {
    let ours = packages::read(root)?;
    let features = ours.iter().filter(|it| it.name == "rdmacm").flat_map(|it| &it.features);
    let package = package(root, &features.map(|it| format!("{it:?},")).collect::<String>())?;
    let tree = output(package.cargo("tree").args(["--edges=normal,build", "--prefix=none"]))?;
    let mut found = Differences::new();
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        if UNWANTED.contains(&name) || name.ends_with("-sys") {
            found.push(format!("needs {name}"));
        } else if ours.iter().any(|it| it.name == name && it.has_build_script) {
            found.push(format!("{name} has a build script"));
        }
    }
    Ok(found)
}
