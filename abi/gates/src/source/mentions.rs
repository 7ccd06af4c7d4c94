//! The paths that a piece of source names. Tokens, unlike a syntax tree, include those in macros.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{ItemUse, UseTree};

/// The names between the double colons.
pub type Segments = Vec<String>;

/// The name under which a glob import is kept.
pub const GLOB: &str = "*";

#[derive(Default)]
pub struct Mentions {
    /// The name that each import brings in, and its path.
    pub imports: Vec<(String, Segments)>,
    pub paths: Vec<Segments>,
}

impl Mentions {
    pub fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().filter(|it| !is_punctuation(it, '$')).collect();
        let mut rest = &tokens[..];
        while let Some(first) = rest.first() {
            let length = match (first, rest.get(1)) {
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream());
                    1
                }
                (TokenTree::Ident(word), _) if word == "use" => self.use_item(rest).unwrap_or(1),
                (TokenTree::Ident(_), _) => self.path(rest),
                // The end of a range may be a path, but a field or a method is none.
                (_, Some(next)) if is_punctuation(first, '.') => {
                    1 + usize::from(!matches!(next, TokenTree::Group(_)))
                }
                _ => 1,
            };
            rest = &rest[length..];
        }
    }

    /// Returns how many of the tokens it is made of.
    fn use_item(&mut self, tokens: &[TokenTree]) -> Option<usize> {
        let length = tokens.iter().position(|it| is_punctuation(it, ';'))? + 1;
        let item: ItemUse = syn::parse2(tokens[..length].iter().cloned().collect()).ok()?;
        if item.leading_colon.is_none() {
            self.use_tree(&item.tree, &[]);
        }
        Some(length)
    }

    fn use_tree(&mut self, tree: &UseTree, prefix: &[String]) {
        let extended = |name: &syn::Ident| {
            let last = (name != "self" || prefix.is_empty()).then(|| name.to_string());
            prefix.iter().cloned().chain(last).collect::<Segments>()
        };
        match tree {
            UseTree::Path(step) => self.use_tree(&step.tree, &extended(&step.ident)),
            UseTree::Name(leaf) => {
                let path = extended(&leaf.ident);
                self.imports.push((path[path.len() - 1].clone(), path));
            }
            UseTree::Rename(it) => self.imports.push((it.rename.to_string(), extended(&it.ident))),
            UseTree::Glob(_) => self.imports.push((GLOB.into(), prefix.into())),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.use_tree(tree, prefix);
                }
            }
        }
    }

    /// Returns how many of the tokens it is made of.
    fn path(&mut self, tokens: &[TokenTree]) -> usize {
        let mut path = vec![tokens[0].to_string()];
        let mut rest = &tokens[1..];
        while let [TokenTree::Punct(colon), _, TokenTree::Ident(name), later @ ..] = rest
            && (colon.as_char(), colon.spacing()) == (':', Spacing::Joint)
        {
            path.push(name.to_string());
            rest = later;
        }
        self.paths.push(path);
        tokens.len() - rest.len()
    }
}

fn is_punctuation(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == mark)
}
