//! The headers as a compiler meets them.

use crate::model::Differences;
use crate::tools::{Target, output};
use crate::tree::Tree;
use anyhow::{Result, ensure};
use compat_tests::{ARCH, paths};
use std::fs;
use std::path::Path;
use std::process::Command;

const WARNINGS: [&str; 6] = ["-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wundef", "-Werror"];

/// Compiles each header with nothing before it, twice over to try its guard.
pub fn each_alone(tree: &Tree, compilers: [&str; 2], standard: &str) -> Result<Differences> {
    let (headers, directory) = (tree.headers()?, tempfile::tempdir()?);
    let abi = headers.read()?;
    let is_cxx = standard.starts_with("c++");
    let mut sources = Vec::new();
    for file in &headers.files {
        let mut text = format!("#include <{file}>\n").repeat(2);
        // A second declaration conflicts unless the first has C linkage too.
        for name in abi.functions.keys().filter(|it| is_cxx && abi.required.get(*it) == Some(file))
        {
            text += &format!("extern \"C\" decltype({name}) {name};\n");
        }
        let source = file.replace('/', "_") + if is_cxx { ".cc" } else { ".c" };
        fs::write(directory.path().join(&source), text)?;
        sources.push(source);
    }
    let failures = compilers.into_iter().filter_map(|compiler| {
        let mut command = Command::new(compiler);
        command.args(WARNINGS).args([&format!("-std={standard}"), "-fsyntax-only", "-I"]);
        output(command.arg(tree.include()).args(&sources).current_dir(&directory)).err()
    });
    Ok(failures.map(|error| format!("{error:#}")).collect())
}

/// Runs the cases of `inline_functions.c`, built with the headers in this directory.
pub fn inline_functions(include: &Path, flags: &[&str]) -> Result<Differences> {
    let directory = tempfile::tempdir()?;
    let program = directory.path().join("inline_functions");
    let mut compile = Command::new(ARCH.tool("gcc"));
    compile.args(["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]).args(flags);
    compile.arg("-I").arg(include).arg("-I").arg(paths::source("c/support"));
    compile.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("inline_functions.c"));
    output(compile.arg(paths::source("c/support/case.c")).arg("-o").arg(&program))?;

    let mut target = Target::start()?;
    let cases = target.output(&program, &["--list"])?;
    ensure!(!cases.is_empty(), "no cases");
    let failures = cases.lines().filter_map(|case| target.output(&program, &[case]).err());
    Ok(failures.map(|error| format!("{error:#}")).collect())
}
