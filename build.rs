//! Links the library with upstream's soname and symbol versions.

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let abi = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("abi");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // rust-lld accepts a version script but leaves the symbols unversioned, so GNU ld links.
    fs::copy(abi.join("ld.bfd"), out.join("ld.bfd"))?;
    let system_linker = out.join("system-linker");
    let _ = fs::remove_file(&system_linker);
    symlink(gnu_ld()?, system_linker)?;

    for argument in [
        "-fuse-ld=bfd",
        &format!("-B{}", out.display()),
        &format!("-Wl,--version-script={}", abi.join("librdmacm.map").display()),
        "-Wl,-soname,librdmacm.so.1",
        // Our threads, fork handlers and device contexts outlive a dlclose.
        "-Wl,-z,nodelete",
    ] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=abi/ld.bfd");
    println!("cargo::rerun-if-changed=abi/librdmacm.map");
    Ok(())
}

/// The GNU linker that the target's C compiler would run.
fn gnu_ld() -> Result<PathBuf> {
    let compiler = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let answer = Command::new(compiler).arg("-print-prog-name=ld.bfd").output()?;
    let name = String::from_utf8(answer.stdout)?;
    // Joining an absolute name yields that name.
    env::split_paths(&env::var("PATH")?)
        .map(|directory| directory.join(name.trim()))
        .find(|path| path.is_file())
        .ok_or_else(|| "GNU ld (ld.bfd) was not found: install binutils".into())
}
