//! What the dynamic loader sees of a library.

use crate::model::{Differences, Facts};
use crate::tools::output;
use anyhow::{Result, ensure};
use regex_lite::Regex;
use std::path::Path;
use std::process::Command;

fn matches(library: &Path, part: &str, pattern: &str) -> Result<Vec<[String; 2]>> {
    let text = output(Command::new("readelf").args(["--wide", part]).arg(library))?;
    let pattern = Regex::new(pattern)?;
    let found = pattern.captures_iter(&text);
    Ok(found.map(|it| [1, 2].map(|n| it.get(n).map_or("", |it| it.as_str()).into())).collect())
}

/// Its soname, its version nodes with their parents, and every symbol that it defines.
pub fn read(library: &Path) -> Result<Facts> {
    let mut facts = Facts::new();
    for [name, _] in matches(library, "--dynamic", r"\(SONAME\).*\[(.*)\]")? {
        facts.insert("soname".into(), name);
    }
    let node = r"Flags: none +Index.*Name: (\S+)((?:\n.*Parent \d+: \S+)*)";
    for [name, parents] in matches(library, "--version-info", node)? {
        let parents: Vec<_> = parents.lines().filter_map(|it| it.split(' ').next_back()).collect();
        facts.insert(format!("{name} node"), format!("after{}", parents.join(" ")));
    }
    // An undefined symbol has UND for its section.
    let symbol =
        r"(?m)^ *\d+: \S+ +\S+ (\w+ +(?:GLOBAL|WEAK|UNIQUE) +\w+).* (?:\d+|ABS|COM) (\S+)$";
    for [kind, name] in matches(library, "--dyn-syms", symbol)? {
        facts.insert(name, kind.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    Ok(facts)
}

/// The libraries that it needs and should not, or should and does not.
pub fn dependencies(library: &Path) -> Result<Differences> {
    let needed = matches(library, "--dynamic", r"\(NEEDED\).*\[(.*)\]")?;
    let needed: Vec<_> = needed.into_iter().map(|[name, _]| name).collect();
    // Before glibc 2.34, libc was several files.
    let allowed = Regex::new(
        r"^(lib(ibverbs\.so\.1|c\.so\.6|pthread\.so\.0|dl\.so\.2|gcc_s\.so\.1)|ld(-linux|64).*)$",
    )?;
    let extra = needed.iter().filter(|name| !allowed.is_match(name));
    let mut differences: Differences = extra.map(|name| format!("needs {name}")).collect();
    if !needed.iter().any(|name| name == "libibverbs.so.1") {
        differences.push("does not need libibverbs.so.1".into());
    }
    Ok(differences)
}

/// What it imports from libibverbs and rdma-core 28, whose last version is `IBVERBS_1.8`, lacks.
pub fn newer_verbs(library: &Path) -> Result<Differences> {
    let imports = matches(library, "--dyn-syms", r"UND (\w+)@IBVERBS_(\S+)")?;
    ensure!(!imports.is_empty(), "it imports no verb");
    let is_old = |version: &str| {
        version.strip_prefix("1.").is_some_and(|it| it.parse().is_ok_and(|minor: u8| minor <= 8))
    };
    let newer = imports.into_iter().filter(|[_, version]| !is_old(version));
    Ok(newer.map(|[name, version]| format!("imports {name} of IBVERBS_{version}")).collect())
}
