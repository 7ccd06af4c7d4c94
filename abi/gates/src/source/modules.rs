//! A crate's modules, without its tests, and what a path means in each.

use super::mentions::{GLOB, Mentions, Segments};
use crate::tools::mentions;
use anyhow::{Context, Result};
use quote::ToTokens;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use syn::{Attribute, Item, Type, parse_quote};

#[derive(Default)]
pub struct Module {
    pub file: String,
    pub mentions: Mentions,
    /// The types of its `impl` blocks that name no trait.
    pub inherent_impls: Vec<Segments>,
    pub has_path_attribute: bool,
    /// What it defines, other than modules.
    items: BTreeSet<String>,
}

pub struct Crate {
    /// By their paths from the crate's root.
    modules: BTreeMap<Segments, Module>,
    /// The module of each macro, since an exported one is named as if it were in the root.
    macros: BTreeMap<String, Segments>,
}

/// The names that are being looked up, with their modules. Imports can lead back to them.
type Pending<'a> = &'a [(&'a [String], &'a str)];

impl Crate {
    pub fn read(workspace: &Path, file: &str) -> Result<Self> {
        let mut this = Self { modules: BTreeMap::new(), macros: BTreeMap::new() };
        let directory = file.rsplit_once('/').map_or(".", |(directory, _)| directory);
        this.add(workspace, (file, directory), &[], parse(workspace, file)?)?;
        Ok(this)
    }

    pub fn modules(&self) -> impl Iterator<Item = (&Segments, &Module)> {
        self.modules.iter()
    }

    pub fn is_module(&self, path: &[String]) -> bool {
        self.modules.contains_key(path)
    }

    /// `directory` holds the files of the module's children.
    fn add(
        &mut self,
        workspace: &Path,
        (file, directory): (&str, &str),
        name: &[String],
        items: Vec<Item>,
    ) -> Result<()> {
        let mut module = Module { file: file.into(), ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(sets_path) => {
                    module.has_path_attribute = true;
                }
                Item::Mod(child) if child.attrs.iter().any(is_for_tests) => {}
                Item::Mod(child) => {
                    let directory = format!("{directory}/{}", child.ident);
                    let (file, items) = match child.content {
                        Some((_, items)) => (file.into(), items),
                        None => {
                            let mut file = format!("{directory}.rs");
                            if !workspace.join(&file).exists() {
                                file = format!("{directory}/mod.rs");
                            }
                            (file.clone(), parse(workspace, &file)?)
                        }
                    };
                    let name = joined(name, &child.ident.to_string());
                    self.add(workspace, (&file, &directory), &name, items)?;
                }
                item => {
                    if let Item::Macro(syn::ItemMacro { ident: Some(ident), .. }) = &item {
                        self.macros.insert(ident.to_string(), name.into());
                    }
                    add_item(&mut module, &item);
                }
            }
        }
        self.modules.insert(name.into(), module);
        Ok(())
    }

    /// What a path in `module` leads through, as paths from the root: each module, each re-export,
    /// and last the definition. Nothing for a name that the module neither has nor imports.
    pub fn resolve(&self, module: &[String], path: &[String]) -> Vec<Segments> {
        self.follow(module, path, &[])
    }

    fn follow(&self, module: &[String], path: &[String], pending: Pending) -> Vec<Segments> {
        let (mut steps, mut at) = (Vec::new(), module.to_vec());
        for (position, name) in path.iter().enumerate() {
            let found = match name.as_str() {
                "crate" => vec![Vec::new()],
                "self" => vec![at],
                "super" => vec![at[..at.len().saturating_sub(1)].to_vec()],
                name => self.look_up(&at, name, position + 1 < path.len(), pending),
            };
            let Some(last) = found.last() else { break };
            at = last.clone();
            steps.extend(found);
            if !self.is_module(&at) {
                break;
            }
        }
        steps
    }

    /// A function and a module can share a name. `is_prefix` says that more of the path follows.
    fn look_up(
        &self,
        at: &[String],
        name: &str,
        is_prefix: bool,
        pending: Pending,
    ) -> Vec<Segments> {
        let (module, here) = (&self.modules[at], vec![joined(at, name)]);
        let is_child = self.is_module(&here[0]);
        if module.items.contains(name) || (is_child && is_prefix) {
            return here;
        }
        if pending.contains(&(at, name)) {
            return Vec::new();
        }
        let pending = &[pending, &[(at, name)]].concat();
        let imports = module.mentions.imports.iter();
        if let Some((_, path)) = imports.clone().find(|(imported, _)| imported == name) {
            return [here, self.follow(at, path, pending)].concat();
        }
        if is_child {
            return here;
        }
        let through_glob =
            imports.filter(|(imported, _)| imported == GLOB).find_map(|(_, path)| {
                let source =
                    self.follow(at, path, pending).pop().filter(|it| self.is_module(it))?;
                Some(self.look_up(&source, name, is_prefix, pending)).filter(|it| !it.is_empty())
            });
        let exported = self.macros.get(name).filter(|_| at.is_empty() && !is_prefix);
        through_glob.or(exported.map(|home| vec![joined(home, name)])).unwrap_or_default()
    }
}

fn add_item(module: &mut Module, item: &Item) {
    module.mentions.scan(item.to_token_stream());
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(syn::ItemMacro { ident: Some(ident), .. }) => ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Union(it) => &it.ident,
        // An alias is another way to re-export a type.
        Item::Type(alias) => match path_of(&alias.ty) {
            Some(path) => return module.mentions.imports.push((alias.ident.to_string(), path)),
            None => &alias.ident,
        },
        Item::Impl(block) if block.trait_.is_none() && !block.attrs.iter().any(is_for_tests) => {
            return module.inherent_impls.extend(path_of(&block.self_ty));
        }
        _ => return,
    };
    module.items.insert(name.to_string());
}

fn parse(workspace: &Path, file: &str) -> Result<Vec<Item>> {
    let text = fs::read_to_string(workspace.join(file)).context(file.to_owned())?;
    Ok(syn::parse_file(&text).context(file.to_owned())?.items)
}

fn path_of(of: &Type) -> Option<Segments> {
    let Type::Path(of) = of else { return None };
    Some(of.path.segments.iter().map(|it| it.ident.to_string()).collect())
}

fn joined(module: &[String], name: &str) -> Segments {
    [module, &[name.into()]].concat()
}

fn is_for_tests(attribute: &Attribute) -> bool {
    *attribute == parse_quote!(#[cfg(test)])
        || attribute.meta.to_token_stream().to_string().starts_with("cfg (all (test ,")
}

fn sets_path(attribute: &Attribute) -> bool {
    let name = attribute.path();
    name.is_ident("path") || (name.is_ident("cfg_attr") && mentions(attribute, "path"))
}
