//! Circles of imports among sibling modules. What a module's descendants import counts as its own.

use super::modules::Crate;
use crate::model::Differences;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For each module, the siblings that it imports, each with one place where it does.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// The shortest circle through each module that is in one.
pub fn find(source: &Crate) -> Differences {
    let imports = among_siblings(source);
    let (mut found, mut reported) = (Differences::new(), BTreeSet::new());
    for circle in imports.keys().filter_map(|start| shortest_circle(&imports, start)) {
        if reported.insert(BTreeSet::from_iter(circle.clone())) {
            let places: Vec<_> = circle.windows(2).map(|it| &*imports[it[0]][it[1]]).collect();
            found.push(format!("circle {}: {}", circle.join(" -> "), places.join("; ")));
        }
    }
    found
}

fn among_siblings(source: &Crate) -> Imports {
    let mut imports = Imports::new();
    for (from, module) in source.modules() {
        let imported = module.mentions.imports.iter().map(|(_, path)| (path, true));
        let used = BTreeSet::from_iter(&module.mentions.paths).into_iter().map(|it| (it, false));
        for (path, is_import) in imported.chain(used) {
            let steps = source.resolve(from, path);
            // Outside an import, that is a variable with a module's name.
            if !is_import && path.len() == 1 && steps.last().is_some_and(|it| source.is_module(it))
            {
                continue;
            }
            for to in steps {
                let shared = from.iter().zip(&to).take_while(|(from, to)| from == to).count();
                if let (Some(from), Some(to)) = (from.get(..=shared), to.get(..=shared))
                    && source.is_module(to)
                {
                    let place = format!("{} names {}", module.file, path.join("::"));
                    let siblings = imports.entry(from.join("::")).or_default();
                    siblings.entry(to.join("::")).or_insert(place);
                }
            }
        }
    }
    imports
}

/// It begins and ends with `start`.
fn shortest_circle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for next in imports.get(*route.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}
