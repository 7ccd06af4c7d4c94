//! Reads C headers with libclang.

use crate::model::{ARRAY, Abi, Member, Record, unnamed};
use anyhow::{Context, Result, anyhow, ensure};
use clang::diagnostic::Severity;
use clang::{Clang, Entity, EntityKind, EvaluationResult, Index, TranslationUnit};
use clang::{Type, TypeKind, Unsaved};
use compat_tests::ARCH;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The prefix of the variables through which the compiler evaluates macros.
const PROBE: &str = "value_of_";

pub struct Headers {
    /// What they declare is required.
    pub files: Vec<String>,
    /// The directory that holds `files`, then others to search before the system's.
    pub directories: Vec<PathBuf>,
    pub flags: &'static [&'static str],
}

impl Headers {
    pub fn read(&self) -> Result<Abi> {
        let clang = Clang::new().map_err(|error| anyhow!("{error}: install clang"))?;
        let index = Index::new(&clang, false, false);
        let mut text: String = self.files.iter().map(|it| format!("#include <{it}>\n")).collect();
        let unit = self.parse(&index, &text)?;
        let mut errors = unit.get_diagnostics();
        errors.retain(|diagnostic| diagnostic.get_severity() >= Severity::Error);
        ensure!(errors.is_empty(), "{}", errors[0]);

        // A macro that is no integer makes an error here, and is compared as text instead.
        for entity in unit.get_entity().get_children() {
            let about_rdma = |file: PathBuf| {
                file.parent().is_some_and(|it| it.ends_with("rdma") || it.ends_with("infiniband"))
            };
            if entity.get_kind() == EntityKind::MacroDefinition
                && !entity.is_function_like_macro()
                && file_of(entity).is_some_and(about_rdma)
            {
                let name = name_of(entity);
                text += &format!("static const __typeof__({name}) {PROBE}{name} = {name};\n");
            }
        }
        self.collect(&self.parse(&index, &text)?)
    }

    fn parse<'i>(&self, index: &'i Index, text: &str) -> Result<TranslationUnit<'i>> {
        let mut arguments: Vec<_> =
            self.directories.iter().map(|it| format!("-I{}", it.display())).collect();
        arguments.extend(self.flags.iter().chain(&["-ferror-limit=0"]).map(|it| it.to_string()));
        arguments.extend(ARCH.is_foreign().then(|| format!("--target={}-linux-gnu", ARCH.name)));
        let mut parser = index.parser("gate.c");
        parser.arguments(&arguments).unsaved(&[Unsaved::new("gate.c", text)]);
        Ok(parser.detailed_preprocessing_record(true).parse()?)
    }

    /// Which of our files this is.
    fn home(&self, file: &Path) -> Option<&String> {
        self.files.iter().find(|name| self.directories[0].join(name) == file)
    }

    fn collect(&self, unit: &TranslationUnit) -> Result<Abi> {
        let mut abi = Abi::default();
        let mut includes = BTreeMap::<PathBuf, Vec<_>>::new();
        let mut declared = Vec::new();
        for entity in unit.get_entity().get_children() {
            let (name, Some(file)) = (name_of(entity), file_of(entity)) else { continue };
            let home = self.home(&file);
            let mut declare = |name: &str, what: String| {
                declared.extend(home.map(|home| (name.to_owned(), what, home.clone())));
            };
            match entity.get_kind() {
                EntityKind::StructDecl | EntityKind::UnionDecl if entity.is_definition() => {
                    let types = add_record(&mut abi, &name, type_of(entity)?)?;
                    declare(&name, format!("{:?} {{{types} }}", entity.get_kind()));
                }
                EntityKind::EnumDecl => {
                    for constant in entity.get_children() {
                        if let Some((value, _)) = constant.get_enum_constant_value() {
                            abi.constants.insert(name_of(constant), value.into());
                            declare(&name_of(constant), format!("enum {name}"));
                        }
                    }
                }
                EntityKind::FunctionDecl => {
                    let signature = type_of(entity)?;
                    if entity.is_inline_function() {
                        declare(&name, format!("inline {}", spelling(signature)));
                    } else {
                        declare(&name, spelling(signature));
                        abi.functions.insert(name, shape(signature));
                    }
                }
                EntityKind::MacroDefinition if home.is_some() => {
                    let tokens = entity.get_range().context("no range")?.tokenize();
                    let body: String = tokens[1..].iter().map(|it| it.get_spelling()).collect();
                    declare(&name, format!("#define {body}"));
                }
                EntityKind::VarDecl if name.starts_with(PROBE) => {
                    let value = match entity.evaluate() {
                        Some(EvaluationResult::SignedInteger(value)) => value.into(),
                        Some(EvaluationResult::UnsignedInteger(value)) => value.into(),
                        _ => continue,
                    };
                    let name = &name[PROBE.len()..];
                    abi.constants.insert(name.into(), value);
                    for (_, what, _) in declared.iter_mut().filter(|it| it.0 == name) {
                        *what = format!("#define of {}", spelling(type_of(entity)?));
                    }
                }
                EntityKind::InclusionDirective => {
                    let included = entity.get_file().context("no included file")?.get_path();
                    includes.entry(file).or_default().push((name, included));
                }
                EntityKind::TypedefDecl | EntityKind::VarDecl => {
                    declare(&name, spelling(type_of(entity)?));
                }
                _ => {}
            }
        }
        for (name, what, home) in declared {
            abi.source.insert(name.clone(), format!("{what} in {home}"));
            abi.required.insert(name, home);
        }
        for file in &self.files {
            let mut reached = BTreeSet::new();
            let mut next = vec![self.directories[0].join(file)];
            while let Some(path) = next.pop() {
                let new = includes.get(&path).into_iter().flatten();
                next.extend(new.filter(|it| reached.insert(&it.0)).map(|it| it.1.clone()));
            }
            abi.source
                .extend(reached.iter().map(|it| (format!("{file} <{it}>"), "included".into())));
        }
        Ok(abi)
    }
}

/// Adds a record and the unnamed ones within it. Returns its members' exact types.
fn add_record(abi: &mut Abi, name: &str, record: Type) -> Result<String> {
    let (mut members, mut types) = (Vec::new(), String::new());
    for field in record.get_fields().context("no fields")? {
        let (field_name, field_type) = (name_of(field), type_of(field)?.get_canonical_type());
        let mut field_shape = shape(field_type);
        if field_shape.is_empty() {
            field_shape = unnamed(name, members.len());
            types += &format!(" {{{} }}", add_record(abi, &field_shape, field_type)?);
        } else {
            types += &format!(" {}", spelling(field_type));
        }
        types += &format!(" {field_name};");
        members.push(Member {
            name: field_name,
            offset: field.get_offset_of_field()? / 8,
            // A flexible array has no size.
            size: field_type.get_sizeof().unwrap_or(0),
            shape: field_shape,
        });
    }
    let (size, align) = (record.get_sizeof()?, record.get_alignof()?);
    abi.records.insert(name.into(), Record { size, align, members });
    Ok(types)
}

fn shape(of: Type) -> String {
    let of = of.get_canonical_type();
    let inner = |inner: Option<Type>| inner.map(shape).unwrap_or_default();
    match of.get_kind() {
        TypeKind::Void => "void".into(),
        // Its tag, else the name of its typedef, else nothing.
        TypeKind::Record if spelling(of).contains('(') => String::new(),
        TypeKind::Record => spelling(of).split(' ').next_back().unwrap_or_default().into(),
        TypeKind::Enum => inner(of.get_declaration().and_then(|it| it.get_enum_underlying_type())),
        TypeKind::ConstantArray | TypeKind::IncompleteArray => ARRAY.into(),
        TypeKind::Pointer => format!("*{}", inner(of.get_pointee_type())),
        TypeKind::FunctionPrototype => {
            let mut inputs: Vec<_> =
                of.get_argument_types().into_iter().flatten().map(shape).collect();
            inputs.extend(of.is_variadic().then(|| "...".into()));
            format!("fn({}) -> {}", inputs.join(", "), inner(of.get_result_type()))
        }
        _ if of.is_integer() => {
            let sign = if of.is_signed_integer() { 'i' } else { 'u' };
            format!("{sign}{}", of.get_sizeof().unwrap_or(0) * 8)
        }
        _ => spelling(of),
    }
}

fn spelling(of: Type) -> String {
    of.get_canonical_type().get_display_name()
}

/// Empty where there is none, for which newer versions of clang make up a description.
fn name_of(entity: Entity) -> String {
    entity.get_name().filter(|name| !name.contains('(')).unwrap_or_default()
}

fn type_of(entity: Entity) -> Result<Type> {
    entity.get_type().with_context(|| format!("{entity:?} has no type"))
}

fn file_of(entity: Entity) -> Option<PathBuf> {
    Some(entity.get_location()?.get_expansion_location().file?.get_path())
}
