//! A breadth-first search of every state, which gives the shortest way to a violation.

use std::collections::{HashSet, VecDeque};
use std::fmt::{Debug, Write};
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

pub type Violation = &'static str;

pub trait Model {
    type State: Clone + Debug + Hash;
    type Action: Copy + Debug;

    /// Checks a state, and lists what can happen in it.
    fn visit(&mut self, state: &Self::State) -> Result<Vec<Self::Action>, Violation>;

    /// Says whether the search goes on from the new state.
    fn apply(&self, state: &mut Self::State, action: Self::Action) -> Result<bool, Violation>;
}

pub struct Counterexample {
    pub violation: Violation,
    pub trace: String,
}

/// Counts the states.
pub fn search<M: Model>(model: &mut M, first: &M::State) -> Result<usize, Counterexample> {
    let fingerprints = BuildHasherDefault::<Fingerprint>::default();
    let mut seen = HashSet::with_hasher(fingerprints.clone());
    // Each state's predecessor, and the action between them.
    let mut origins = Vec::new();
    let mut queue = VecDeque::from([(first.clone(), None)]);
    while let Some((state, origin)) = queue.pop_front() {
        let actions = model.visit(&state).map_err(|it| explain(it, &state, &origins, origin))?;
        for action in actions {
            let (mut next, index) = (state.clone(), Some(origins.len() as u32));
            origins.push((origin, action));
            let goes_on = model.apply(&mut next, action);
            let goes_on = goes_on.map_err(|it| explain(it, &state, &origins, index))?;
            if goes_on && seen.insert(fingerprints.hash_one(&next)) {
                queue.push_back((next, index));
            } else {
                origins.pop();
            }
        }
    }
    Ok(seen.len() + 1)
}

fn explain<A: Copy + Debug>(
    violation: Violation,
    state: &impl Debug,
    origins: &[(Option<u32>, A)],
    last: Option<u32>,
) -> Counterexample {
    let at = |index: Option<u32>| index.map(|index| origins[index as usize]);
    let path: Vec<_> = std::iter::successors(at(last), |&(earlier, _)| at(earlier)).collect();
    let mut trace = String::new();
    for (_, action) in path.iter().rev() {
        writeln!(trace, "  {action:?}").unwrap();
    }
    write!(trace, "{state:?}").unwrap();
    Counterexample { violation, trace }
}

/// Without optimisation, std's hasher would take most of the time.
#[derive(Default)]
struct Fingerprint(u64);

macro_rules! mix {
    ($($method:ident $type:ty),*) => {$(
        fn $method(&mut self, value: $type) {
            let product = ((self.0 ^ value as u64) as u128 + 1) * 0x9e37_79b9_7f4a_7c15;
            self.0 = product as u64 ^ (product >> 64) as u64;
        }
    )*};
}

impl Hasher for Fingerprint {
    mix!(write_u8 u8, write_u32 u32, write_u64 u64, write_usize usize, write_isize isize);

    fn write(&mut self, mut bytes: &[u8]) {
        while let [a, b, c, d, rest @ ..] = bytes {
            self.write_u32(u32::from_ne_bytes([*a, *b, *c, *d]));
            bytes = rest;
        }
        while let [byte, rest @ ..] = bytes {
            self.write_u8(*byte);
            bytes = rest;
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
