//! The gates. Each says what differs; `abi/differences.txt` says what may.

use crate::headers::Headers;
use crate::model::{Abi, Differences, compare, compare_facts};
use crate::tools::{latest_linux_headers, linux_headers};
use crate::tree::Tree;
use crate::{compile, dependent, exports, kernel, source};
use anyhow::{Context, Result, anyhow};
use compat_tests::{Skip, upstream65};

pub type Gate = fn(&Tree) -> Result<Differences>;

pub const GATES: &[(&str, Gate)] = &[
    ("rust::headers", |tree| rust_against(tree.rust()?, tree.headers()?)),
    ("rust::upstream65", |tree| {
        let rust = tree.rust()?.requiring(|file| file != UCM_RUST);
        rust_against(rust, upstream(&[])?)
    }),
    ("rust::linux_ucm", |tree| against_ucm(tree.rust()?)),
    ("rust::linux_6_12", |tree| covers_linux_6_12(tree.rust()?)),
    ("rust::linux_latest", |tree| within_latest_linux(tree.rust()?)),
    ("headers::upstream65", |tree| against_upstream(tree, &[])),
    ("headers::upstream65_i386", |tree| against_upstream(tree, i386()?)),
    ("headers::linux_ucm", |tree| ucm_header(tree, &[])),
    ("headers::linux_ucm_i386", |tree| ucm_header(tree, i386()?)),
    ("headers::linux_6_12", |tree| covers_linux_6_12(tree.headers()?.read()?)),
    ("headers::linux_latest", |tree| within_latest_linux(tree.headers()?.read()?)),
    ("headers::c99", |tree| compile::each_alone(tree, ["gcc", "clang"], "c99")),
    ("headers::cxx", |tree| compile::each_alone(tree, ["g++", "clang++"], "c++11")),
    ("inline::headers", |tree| compile::inline_functions(&tree.include(), &[])),
    ("inline::upstream65", |_| compile::inline_functions(&upstream65("include")?, &["-DUPSTREAM"])),
    ("generated::ucma_header", |tree| {
        generated_header(tree, "cbindgen.toml", UCMA_RUST, UCMA_HEADER)
    }),
    ("generated::ucm_header", |tree| {
        generated_header(tree, "abi/cbindgen/ib_user_cm.toml", UCM_RUST, UCM_HEADER)
    }),
    ("generated::lp64", |tree| baseline(tree, "lp64", &[])),
    ("generated::i386", |tree| baseline(tree, "i386", i386()?)),
    ("library::upstream65", |tree| {
        let upstream = exports::read(&upstream65("lib/librdmacm.so.1")?)?;
        Ok(compare_facts(&exports::read(&tree.library()?)?, &upstream))
    }),
    ("library::dependencies", |tree| exports::dependencies(&tree.library()?)),
    ("library::imports", |tree| exports::newer_verbs(&tree.library()?)),
    ("dependent::links", |tree| dependent::links(&tree.root)),
    ("dependent::tools", |tree| dependent::needs_no_tools(&tree.root)),
    ("source::circles", |tree| source::no_circles(&tree.root)),
    ("source::crates", |tree| source::crates_in_order(&tree.root)),
    ("source::methods", |tree| source::methods_in_one_file(&tree.root)),
    ("source::paths", |tree| source::no_path_attributes(&tree.root)),
    ("source::unsafe", |tree| source::unsafe_forbidden(&tree.root)),
];

type Flags = &'static [&'static str];

const UCMA_HEADER: &str = "rdma/rdma_cma_abi.h";
const UCMA_RUST: &str = "crates/abi/src/ucma.rs";
const UCM_HEADER: &str = "rdma/ib_user_cm.h";
const UCM_RUST: &str = "crates/abi/src/ucm.rs";
const UPSTREAM_HEADERS: [&str; 5] = [
    "infiniband/ib.h",
    "rdma/rdma_cma.h",
    "rdma/rdma_cma_abi.h",
    "rdma/rdma_verbs.h",
    "rdma/rsocket.h",
];

fn i386() -> Result<Flags> {
    // Debian's <asm/*.h> serve both widths. Its package that links them evicts cross compilers.
    let flags = &["-m32", "-idirafter/usr/include/x86_64-linux-gnu"];
    if cfg!(target_arch = "x86_64") { Ok(flags) } else { Err(Skip::because("needs x86-64")) }
}

fn upstream(flags: Flags) -> Result<Headers> {
    let files = UPSTREAM_HEADERS.map(String::from).into();
    Ok(Headers { files, directories: vec![upstream65("include")?], flags })
}

fn rust_against(rust: Abi, headers: Headers) -> Result<Differences> {
    // `verbs_context` grows at its front, so Rust declares its end.
    let mut c = headers.read()?;
    let tail = rust.records.get("verbs_context").context("no verbs_context in Rust")?;
    let whole = c.records.get_mut("verbs_context").context("no verbs_context in C")?;
    let front = whole.size.saturating_sub(tail.size);
    whole.size -= front;
    whole.members.retain(|member| member.offset >= front);
    whole.members.iter_mut().for_each(|member| member.offset -= front);
    Ok(compare(&rust, &c))
}

fn compare_headers(ours: &Headers, theirs: &Headers) -> Result<Differences> {
    let (ours, theirs) = (ours.read()?, theirs.read()?);
    Ok([compare(&ours, &theirs), compare_facts(&ours.source, &theirs.source)].concat())
}

fn against_upstream(tree: &Tree, flags: Flags) -> Result<Differences> {
    let directories = vec![tree.include(), upstream65("include")?];
    compare_headers(&Headers { directories, ..upstream(flags)? }, &upstream(flags)?)
}

/// Linux 3.10 still has the device.
fn linux_ucm(flags: Flags) -> Result<Headers> {
    let directories = vec![linux_headers("3.10.0")?];
    Ok(Headers { files: vec![UCM_HEADER.into()], directories, flags })
}

fn against_ucm(rust: Abi) -> Result<Differences> {
    Ok(compare(&rust.requiring(|file| file == UCM_RUST), &linux_ucm(&[])?.read()?))
}

fn ucm_header(tree: &Tree, flags: Flags) -> Result<Differences> {
    let directories = vec![tree.include(), linux_headers("3.10.0")?];
    compare_headers(&Headers { directories, ..linux_ucm(flags)? }, &linux_ucm(flags)?)
}

/// We have all that this fixed release has.
fn covers_linux_6_12(ours: Abi) -> Result<Differences> {
    let kernel = kernel::ucma(linux_headers("6.12.0")?, &ours)?;
    Ok(compare(&ours.requiring(|_| false), &kernel))
}

/// The latest kernel has all that we have. It is free to gain more.
fn within_latest_linux(ours: Abi) -> Result<Differences> {
    let kernel = kernel::ucma(latest_linux_headers()?, &ours)?.requiring(|_| false);
    let is_ucma = |file: &str| [UCMA_RUST, UCMA_HEADER].contains(&file);
    Ok(compare(&ours.requiring(is_ucma), &kernel))
}

fn generated_header(tree: &Tree, config: &str, source: &str, header: &str) -> Result<Differences> {
    let config = cbindgen::Config::from_file(tree.root.join(config));
    let builder = cbindgen::Builder::new().with_config(config.map_err(|error| anyhow!(error))?);
    let mut text = Vec::new();
    builder.with_src(tree.root.join(source)).generate()?.write(&mut text);
    tree.generated(&format!("abi/include/{header}"), str::from_utf8(&text)?)
}

/// Unlike the references, a baseline needs no download, and it covers our own extensions.
fn baseline(tree: &Tree, name: &str, flags: Flags) -> Result<Differences> {
    let abi = Headers { flags, ..tree.headers()? }.read()?;
    tree.generated(&format!("abi/layouts/{name}.txt"), &abi.layouts())
}
