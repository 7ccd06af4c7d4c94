//! Reads the library's Rust declarations: syn lists them, and a program built from them says
//! what rustc makes of each.

use crate::model::{ARRAY, Abi, Member, Record};
use crate::scratch::ScratchPackage;
use crate::tools::{Target, files_under, mentions, output};
use anyhow::{Context, Result, bail, ensure};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use std::fs;
use std::path::Path;
use syn::ext::IdentExt;
use syn::{Attribute, FieldsNamed, FnArg, ForeignItem, GenericArgument, Ident, Item};
use syn::{PathArguments, ReturnType, Signature, Type, parse_quote};

const TYPES: &str = "crates/abi/src";
/// Where the functions are that we export, and those that we import from libibverbs.
const FUNCTIONS: [&str; 2] = ["src", "crates/verbs/src"];

/// Every name is required, and its file is given from the top of the repository.
pub fn read(root: &Path) -> Result<Abi> {
    let mut abi = Abi::default();
    for line in run(&probe(root)?)?.lines() {
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["file", name, file] => drop(abi.required.insert(name.into(), file.into())),
            ["constant", name, value] => drop(abi.constants.insert(name.into(), value.parse()?)),
            ["function", name, of] => {
                abi.functions.insert(name.into(), shape_of(of)?.split_off("*".len()));
            }
            ["record", name, size, align] => {
                let record = Record { size: size.parse()?, align: align.parse()?, members: vec![] };
                abi.records.insert(name.into(), record);
            }
            ["member", record, name, offset, size, of] => {
                let (offset, size, shape) = (offset.parse()?, size.parse()?, shape_of(of)?);
                let record = abi.records.get_mut(record).context("member before record")?;
                record.members.push(Member { name: name.into(), offset, size, shape });
            }
            _ => bail!("the probe printed {line}"),
        }
    }
    Ok(abi)
}

fn run(probe: &TokenStream) -> Result<String> {
    let program = probe.to_string().replace(" ; ", ";\n");
    let package = ScratchPackage::new("probe", "libc = '0.2'", &program)?;
    output(&mut package.cargo("build"))?;
    Target::start()?.output(&package.program(), &[])
}

/// A program that prints a line for each fact.
fn probe(root: &Path) -> Result<TokenStream> {
    let (mut names, mut modules, mut functions) = (vec![], vec![], TokenStream::new());
    let items =
        |file: &str| anyhow::Ok(syn::parse_file(&fs::read_to_string(root.join(file))?)?.items);
    for name in files_under(&root.join(TYPES))? {
        if !["lib.rs", "errno.rs"].contains(&name.as_str()) {
            let file = format!("{TYPES}/{name}");
            names.push(format_ident!("{}", name.trim_end_matches(".rs")));
            modules.push(types(&file, items(&file)?)?);
        }
    }
    for directory in FUNCTIONS {
        for name in files_under(&root.join(directory))? {
            let file = format!("{directory}/{name}");
            functions.extend(prototypes(&file, items(&file)?));
        }
    }
    Ok(quote! {
        #![allow(warnings)]
        use libc::*;
        #(mod #names { #modules })*
        fn main() {
            use std::{mem::MaybeUninit, ptr::NonNull};
            #(use #names::*;)*
            #(#names::report();)*
            #functions
        }
    })
}

fn fact(kind: &str, name: &Ident, values: &[TokenStream]) -> TokenStream {
    let format = format!("{kind}\t{name}{}", "\t{}".repeat(values.len()));
    quote!(println!(#format #(, #values)*);)
}

/// The file's types and constants without zerocopy, which has no say in layout, and `report`.
fn types(file: &str, items: Vec<Item>) -> Result<TokenStream> {
    let (mut kept, mut facts) = (TokenStream::new(), TokenStream::new());
    for mut item in items {
        match &mut item {
            Item::Struct(item) => {
                let syn::Fields::Named(fields) = &item.fields else { continue };
                facts.extend(record(file, &item.ident, &mut item.attrs, fields)?);
            }
            Item::Union(item) => {
                facts.extend(record(file, &item.ident, &mut item.attrs, &item.fields)?);
            }
            Item::Const(syn::ItemConst { ident, vis: syn::Visibility::Public(_), .. }) => {
                facts.extend(fact("file", ident, &[quote!(#file)]));
                facts.extend(fact("constant", ident, &[quote!(#ident)]));
            }
            Item::Use(item) if !mentions(item, "zerocopy") => {}
            Item::Const(_) | Item::Type(_) => {}
            Item::Macro(_) | Item::Mod(_) | Item::Enum(_) => {
                bail!("{file}: the gates do not see into macros, modules and enums")
            }
            _ => continue,
        }
        item.to_tokens(&mut kept);
    }
    Ok(quote!(#kept pub fn report() { #facts }))
}

fn record(
    file: &str,
    name: &Ident,
    attributes: &mut Vec<Attribute>,
    fields: &FieldsNamed,
) -> Result<TokenStream> {
    attributes.retain(|attribute| attribute.path().is_ident("repr"));
    ensure!(attributes.iter().any(|it| mentions(it, "C")), "{name} is not repr(C)");
    attributes.push(parse_quote!(#[derive(Clone, Copy)]));

    let mut facts = fact("file", name, &[quote!(#file)]);
    facts.extend(fact("record", name, &[quote!(size_of::<#name>()), quote!(align_of::<#name>())]));
    for field in &fields.named {
        let (member, of) = (field.ident.as_ref().context("no name")?, &field.ty);
        let c_name = member.unraw().to_string();
        // The others only fill the space of members that we do not use.
        if !c_name.starts_with('_') {
            let offset = quote!(std::mem::offset_of!(#name, #member));
            let values = [quote!(#c_name), offset, quote!(size_of::<#of>()), type_name(of)];
            facts.extend(fact("member", name, &values));
        }
    }
    Ok(facts)
}

fn prototypes(file: &str, items: Vec<Item>) -> TokenStream {
    let prototype = |Signature { ident, inputs, output, .. }: &Signature,
                     abi: Option<&syn::Abi>| {
        let inputs = inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) => Some(&input.ty),
            FnArg::Receiver(_) => None,
        });
        let mut facts = fact("file", ident, &[quote!(#file)]);
        facts.extend(fact("function", ident, &[type_name(quote!(#abi fn(#(#inputs),*) #output))]));
        facts
    };
    let mut facts = TokenStream::new();
    for item in items {
        match item {
            Item::Fn(item) if item.attrs.iter().any(|it| mentions(it, "no_mangle")) => {
                facts.extend(prototype(&item.sig, item.sig.abi.as_ref()));
            }
            Item::ForeignMod(block) => {
                for item in &block.items {
                    if let ForeignItem::Fn(item) = item {
                        facts.extend(prototype(&item.sig, Some(&block.abi)));
                    }
                }
            }
            // Its body is that of an `extern` block.
            Item::Macro(item) if item.mac.path.is_ident("optional") => {
                let body = &item.mac.tokens;
                facts.extend(prototypes(file, vec![parse_quote!(unsafe extern "C" { #body })]));
            }
            _ => {}
        }
    }
    facts
}

fn type_name(of: impl ToTokens) -> TokenStream {
    quote!(std::any::type_name::<#of>())
}

/// From a type's name, in which rustc has resolved the aliases.
fn shape_of(type_name: &str) -> Result<String> {
    Ok(shape(&syn::parse_str(type_name)?))
}

fn shape(of: &Type) -> String {
    match of {
        Type::Array(_) => ARRAY.into(),
        Type::Ptr(pointer) => format!("*{}", shape(&pointer.elem)),
        Type::Reference(reference) => format!("*{}", shape(&reference.elem)),
        Type::BareFn(function) => {
            let inputs: Vec<_> = function.inputs.iter().map(|input| shape(&input.ty)).collect();
            let output = match &function.output {
                ReturnType::Default => "void".into(),
                ReturnType::Type(_, output) => shape(output),
            };
            let abi = if mentions(&function.abi, "C") { "" } else { "not C " };
            format!("*{abi}fn({}) -> {output}", inputs.join(", "))
        }
        Type::Path(path) if let Some(last) = path.path.segments.last() => {
            let inner = match &last.arguments {
                PathArguments::AngleBracketed(inner) => match inner.args.last() {
                    Some(GenericArgument::Type(inner)) => shape(inner),
                    _ => String::new(),
                },
                _ => String::new(),
            };
            match last.ident.to_string().as_str() {
                "Option" if inner.starts_with('*') => inner,
                "MaybeUninit" => inner,
                "NonNull" => format!("*{inner}"),
                "c_void" => "void".into(),
                "usize" => format!("u{}", usize::BITS),
                "isize" => format!("i{}", isize::BITS),
                name => name.into(),
            }
        }
        other => other.to_token_stream().to_string(),
    }
}
