//! The library's modules import downwards only, and three of them hold all that is unsafe.

use crate::model::Differences;
use crate::tools::files_under;
use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use std::fs;
use std::path::Path;

const LAYERS: [&str; 8] = ["ffi", "rsocket", "cm", "resolve", "verbs", "sys", "proto", "abi"];
const UNSAFE: [&str; 3] = ["ffi", "verbs", "sys"];

pub fn check(root: &Path) -> Result<Differences> {
    let source = root.join("src");
    let mut found = check_root(&fs::read_to_string(source.join("lib.rs"))?)?;
    if !fs::read_to_string(root.join("Cargo.toml"))?.contains("\nunsafe_code = \"deny\"") {
        found.push("Cargo.toml does not deny unsafe_code".into());
    }
    for file in files_under(&source)?.iter().filter(|file| *file != "lib.rs") {
        let Some(module) = file.strip_suffix(".rs") else { continue };
        let module: Vec<_> = module.trim_end_matches("/mod").split('/').collect();
        let Some(rank) = LAYERS.iter().position(|layer| *layer == module[0]) else {
            found.push(format!("{file} is in no layer"));
            continue;
        };
        // Tokens, unlike a syntax tree, include what is inside macros.
        let text = fs::read_to_string(source.join(file))?;
        let mut scan = Scan::default();
        scan.tokens(text.parse().map_err(|error| anyhow!("{file}: {error}"))?, module.len());
        scan.imports.retain(|name| !LAYERS[rank..].contains(&name.as_str()));
        found.extend(scan.imports.iter().map(|name| format!("{file} imports {name}")));
        if scan.is_unsafe && !UNSAFE.contains(&module[0]) {
            found.push(format!("{file} has unsafe code, or allows it"));
        }
    }
    Ok(found)
}

/// It lists the layers in order, and holds nothing through which one could reach another.
fn check_root(text: &str) -> Result<Differences> {
    let file = syn::parse_file(text)?;
    let about_unsafe = |attributes: &[syn::Attribute]| {
        attributes.iter().any(|it| it.to_token_stream().to_string().contains("(unsafe_code"))
    };
    let mut found = Differences::new();
    if about_unsafe(&file.attrs) {
        found.push("lib.rs overrides unsafe_code for the whole crate".into());
    }
    let mut below = LAYERS.iter();
    for item in &file.items {
        match item {
            syn::Item::Mod(module) if below.any(|layer| module.ident == layer) => {
                if about_unsafe(&module.attrs) && !UNSAFE.iter().any(|it| module.ident == it) {
                    found.push(format!("lib.rs allows unsafe code in {}", module.ident));
                }
            }
            _ => found.push(format!("lib.rs: {} is out of place", item.to_token_stream())),
        }
    }
    Ok(found)
}

#[derive(Default)]
struct Scan {
    /// What follows the crate's root in a path.
    imports: Vec<String>,
    is_unsafe: bool,
}

impl Scan {
    /// `depth` is the number of `super`s that lead from here to the crate's root.
    fn tokens(&mut self, tokens: TokenStream, depth: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let word = |at: usize| match tokens.get(at) {
            Some(TokenTree::Group(_)) | None => String::new(),
            Some(token) => token.to_string(),
        };
        let supers = |at: usize| (at..).step_by(3).take_while(|at| word(*at) == "super").count();
        for (at, token) in tokens.iter().enumerate() {
            if let TokenTree::Group(group) = token {
                let is_module =
                    group.delimiter() == Delimiter::Brace && at >= 2 && word(at - 2) == "mod";
                self.tokens(group.stream(), depth + usize::from(is_module));
            }
            // Each step of a path is a name and two colons.
            match word(at).as_str() {
                "crate" => self.import(tokens.get(at + 3).or(tokens.get(at + 1))),
                "super" if supers(at) == depth => self.import(tokens.get(at + 3 * depth)),
                "unsafe_code" => self.is_unsafe = true,
                // The type of a pointer to a C function does nothing unsafe.
                "unsafe" if word(at + 3) == "fn" && word(at + 4).is_empty() => {}
                "unsafe" => self.is_unsafe = true,
                _ => {}
            }
        }
    }

    fn import(&mut self, target: Option<&TokenTree>) {
        match target {
            Some(TokenTree::Group(group)) => {
                let tokens: Vec<_> = group.stream().into_iter().map(|it| it.to_string()).collect();
                let paths = tokens.split(|token| token == ",");
                self.imports.extend(paths.filter_map(|path| path.first().cloned()));
            }
            Some(token) => self.imports.push(token.to_string()),
            // As in `pub(crate)`.
            None => {}
        }
    }
}
