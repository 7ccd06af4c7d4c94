//! What a side declares, in terms that C and Rust share, and how two sides differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// One line for each thing that differs.
pub type Differences = Vec<String>;
pub type Facts = BTreeMap<String, String>;

/// The shape of every array. Its size is compared, and between C headers its type.
pub const ARRAY: &str = "array";

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub offset: usize,
    pub size: usize,
    /// Its type without aliases or qualifiers: `u16`, `*ibv_qp`, `ibv_gid`, `fn(i32) -> void`.
    pub shape: String,
}

/// A struct or a union.
#[derive(Clone)]
pub struct Record {
    pub size: usize,
    pub align: usize,
    pub members: Vec<Member>,
}

#[derive(Clone, Default)]
pub struct Abi {
    pub records: BTreeMap<String, Record>,
    pub constants: BTreeMap<String, i128>,
    /// The shapes of those that have a symbol.
    pub functions: BTreeMap<String, String>,
    /// The names that the other side must have too, each with its file.
    /// The rest come from system headers, and are there to be looked up.
    pub required: BTreeMap<String, String>,
    /// What only a C program can tell: exact types, macros, inline functions and includes.
    pub source: Facts,
}

impl Abi {
    /// Requires only what these files declare.
    pub fn requiring(mut self, file: impl Fn(&str) -> bool) -> Self {
        self.required.retain(|_, home| file(home));
        self
    }

    /// A record's members, with those of records that `other` does not know spelled out.
    fn members(&self, record: &Record, other: &Self) -> Vec<Member> {
        let mut members = Vec::new();
        for member in &record.members {
            // The members of an anonymous union count as their parent's.
            let prefix = if member.name.is_empty() {
                String::new()
            } else {
                members.push(member.clone());
                format!("{}.", member.name)
            };
            if let Some(inner) = self.records.get(&member.shape)
                && (is_unnamed(&member.shape) || !other.records.contains_key(&member.shape))
            {
                members.extend(self.members(inner, other).into_iter().map(|arm| Member {
                    name: format!("{prefix}{}", arm.name),
                    offset: member.offset + arm.offset,
                    ..arm
                }));
            }
        }
        members
    }

    fn is_aggregate(&self, shape: &str) -> bool {
        shape == ARRAY || self.records.contains_key(shape)
    }

    /// The required layouts and values, as a baseline holds them.
    pub fn layouts(&self) -> String {
        let mut text = String::new();
        for name in self.required.keys() {
            if let Some(value) = self.constants.get(name) {
                text += &format!("{name} = {value}\n");
            } else if let Some(record) = self.records.get(name) {
                text += &format!("{name}: {}\n", extent(record));
                for member in self.members(record, self) {
                    text += &format!("{name}.{}: {}\n", member.name, place(&member));
                }
            }
        }
        text
    }
}

/// Stands for the name of a C record that has none.
pub fn unnamed(parent: &str, position: usize) -> String {
    format!("({parent} {position})")
}

fn is_unnamed(record: &str) -> bool {
    record.starts_with('(')
}

fn extent(record: &Record) -> String {
    format!("size {}, align {}", record.size, record.align)
}

fn place(member: &Member) -> String {
    format!("offset {}, size {}", member.offset, member.size)
}

fn difference(what: &str, left: Option<impl Display>, right: Option<impl Display>) -> String {
    let left = left.map_or("absent".into(), |value| value.to_string());
    let right = right.map_or("absent".into(), |value| value.to_string());
    format!("{what}: {left} | {right}")
}

pub fn compare_facts(left: &Facts, right: &Facts) -> Differences {
    let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
    keys.into_iter()
        .filter(|key| left.get(*key) != right.get(*key))
        .map(|key| difference(key, left.get(key), right.get(key)))
        .collect()
}

/// Compares everything that either side requires.
pub fn compare(left: &Abi, right: &Abi) -> Differences {
    let names: BTreeSet<_> = left.required.keys().chain(right.required.keys()).collect();
    assert!(!names.is_empty(), "nothing to compare");
    let mut differences = Vec::new();
    for name in names {
        let values = (left.constants.get(name), right.constants.get(name));
        if values.0 != values.1 {
            differences.push(difference(name, values.0, values.1));
        }
        match (left.functions.get(name), right.functions.get(name)) {
            (None, None) => {}
            (Some(left), Some(right)) if same_call(left, right) => {}
            (left, right) => differences.push(difference(&format!("{name}()"), left, right)),
        }
        differences.extend(compare_record(name, left, right));
    }
    differences
}

/// Rust takes a variadic function's one optional argument as a fixed, word-sized one.
fn same_call(left: &str, right: &str) -> bool {
    ["...)", "*void)", "u64)", "i64)"].iter().any(|word| left == right.replace("...)", word))
}

fn compare_record(name: &str, left: &Abi, right: &Abi) -> Differences {
    let holds = |abi: &Abi| {
        let required = abi.records.iter().filter(|(name, _)| abi.required.contains_key(*name));
        required.flat_map(|(_, record)| &record.members).any(|member| member.shape == name)
    };
    let (ours, theirs) = match (left.records.get(name), right.records.get(name)) {
        (Some(ours), Some(theirs)) => (ours, theirs),
        (None, None) => return Vec::new(),
        // It is compared where it is a member.
        _ if holds(left) || holds(right) => return Vec::new(),
        (ours, theirs) => return vec![difference(name, ours.map(extent), theirs.map(extent))],
    };

    let mut differences = Vec::new();
    for (what, ours, theirs) in
        [("size", ours.size, theirs.size), ("align", ours.align, theirs.align)]
    {
        if ours != theirs {
            differences.push(format!("{name}: {what} {ours} | {what} {theirs}"));
        }
    }
    let (ours, theirs) = (left.members(ours, right), right.members(theirs, left));
    let required = [(left, &ours), (right, &theirs)]
        .into_iter()
        .filter(|(abi, _)| abi.required.contains_key(name))
        .flat_map(|(_, members)| members.iter().map(|member| &member.name));
    for member in required.collect::<BTreeSet<_>>() {
        let what = format!("{name}.{member}");
        let [ours, theirs] = [&ours, &theirs].map(|all| all.iter().find(|it| it.name == *member));
        if ours.map(place) != theirs.map(place) {
            differences.push(difference(&what, ours.map(place), theirs.map(place)));
        } else if let (Some(Member { shape: ours, .. }), Some(Member { shape: theirs, .. })) =
            (ours, theirs)
            && ours != theirs
            && !left.is_aggregate(ours)
            && !right.is_aggregate(theirs)
        {
            differences.push(difference(&what, Some(ours), Some(theirs)));
        }
    }
    differences
}
