//! The installed manual pages.

use super::{Body, PREFIX, script};
use anyhow::{Result, ensure};
use compat_tests::{Machine, upstream65};
use std::fs;

pub const CASES: &[(&str, Body)] = &[
    ("formats_without_warnings", formats),
    ("has_every_function_as_declared", every_function),
    ("has_upstreams_page_names", upstreams_names),
];

fn formats(machine: &mut Machine) -> Result<()> {
    let text = r#"
        for page in "$SOURCE"/docs/man/*; do man --warnings=w -l "$page" 2>&1 >/dev/null; done
        man -M "$P/share/man" rdma_accept | grep -c 'make and end RDMA connections'
    "#;
    let output = script(machine, &[("P", PREFIX.get()?)], text)?;
    ensure!(output == "1\n", "man complained");
    Ok(())
}

/// The compiler compares each synopsis with the header. Names in `rdmacm_` are the headers' own.
fn every_function(machine: &mut Machine) -> Result<()> {
    let text = r#"
        cd "$P/share/man/man3"
        {
            nm -Dj --defined-only "$P/lib/librdmacm.so" | sed -n 's/@@.*//p' | grep -v ^RDMACM_
            grep -hoPz 'static inline[^(]*\b\K(?!rdmacm_)\w+(?=\()' "$P"/include/*/*.h | tr '\0' '\n'
        } | while read -r name; do
            grep -q "^\.Fn $name [\"v]" "$name.3"
            echo "$name"
        done
        sed -sn '/^\.Sh SYNOPSIS/,/^\.Sh DESCRIPTION/ {
            s/^\.In \(.*\)/#include <\1>/p
            s/^\.Ft //p
            /^\.Fn / { s/" /, /g; s/"//g; s/^\.Fn \(\w*\) \(.*\)/\1(\2);/p }
        }' "$SOURCE"/docs/man/*.3 | cc -fsyntax-only -Werror -I"$P/include" -xc -
    "#;
    let found = script(machine, &[("P", PREFIX.get()?)], text)?;
    for sample in ["rdma_connect", "repoll_wait", "rdma_post_send", "ib_addr_set"] {
        ensure!(found.lines().any(|name| name == sample), "{sample} was not looked for");
    }
    Ok(())
}

fn upstreams_names(_: &mut Machine) -> Result<()> {
    let mut count = 0;
    for section in ["share/man/man3", "share/man/man7"] {
        for page in fs::read_dir(upstream65(section)?)? {
            let name = page?.file_name().to_string_lossy().into_owned();
            if name.starts_with("rdma_") || name.starts_with("rsocket") {
                ensure!(PREFIX.get()?.join(section).join(&name).exists(), "there is no {name}");
                count += 1;
            }
        }
    }
    ensure!(count > 50, "rdma-core has only {count} pages");
    Ok(())
}
