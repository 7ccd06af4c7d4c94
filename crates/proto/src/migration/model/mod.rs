//! Tries every order of events on two real machines, within bounds that `MIGRATION_DEPTH` raises.

mod checker;
mod end;
mod search;
mod tcp;
mod world;

use std::collections::HashSet;

use self::checker::{Checker, Fault, Scenario, Sight};
use self::search::{Counterexample, Violation, search};
use self::world::{Act, Assumption, Link, World};
use super::Phase;

const ALL_ACTS: &[Act] = &[
    Act::Leave,
    Act::ShutDown,
    Act::HandOver,
    Act::Close,
    Act::CloseAfterFork,
    Act::Die,
    Act::DieWithHeir,
];

const BASE: Scenario = Scenario {
    bytes: [1, 1],
    acts: ALL_ACTS,
    most_acts: 1,
    is_fine_grained: false,
    may_break: &[],
    link: Link::Honest,
    fault: None,
};

fn explore(scenario: Scenario) -> Result<HashSet<Sight>, Counterexample> {
    let mut checker = Checker { scenario, sights: HashSet::new() };
    let states = search(&mut checker, &World::new(scenario.link))?;
    println!("{states} states in {scenario:?}");
    Ok(checker.sights)
}

/// Each level of depth adds a byte for each end, or an act, in turn.
#[track_caller]
fn holds(mut scenario: Scenario, sights: &[Sight]) {
    let depth: u8 = std::env::var("MIGRATION_DEPTH").map_or(0, |it| it.parse().unwrap());
    scenario.bytes = scenario.bytes.map(|it| it + depth.div_ceil(2));
    scenario.most_acts += depth / 2;
    let seen = explore(scenario).unwrap_or_else(|it| panic!("{}:\n{}", it.violation, it.trace));
    for sight in sights {
        assert!(seen.contains(sight), "the search never saw {sight:?}");
    }
}

fn violation(scenario: Scenario) -> Option<Violation> {
    explore(scenario).err().map(|it| it.violation)
}

#[test]
fn a_stream_survives_a_link_that_fails_at_any_time() {
    holds(Scenario { most_acts: 0, ..BASE }, &[Sight::ReadFromRing, Sight::BothLeft]);
}

#[test]
fn a_stream_survives_any_call_or_death() {
    for bytes in [[1, 0], [0, 1]] {
        holds(Scenario { bytes, ..BASE }, &[Sight::ReadFromRing]);
    }
}

#[test]
fn a_second_byte_is_told_from_a_frame() {
    let may_break = &[Assumption::Offer];
    for bytes in [[2, 0], [0, 2]] {
        let scenario = Scenario { bytes, acts: &[Act::Close], may_break, ..BASE };
        holds(scenario, &[Sight::ReadFromRing]);
    }
}

#[test]
fn both_ends_can_call_or_die_at_once() {
    holds(Scenario { bytes: [0, 0], most_acts: 2, ..BASE }, &[Sight::BothLeft]);
}

#[test]
fn facts_may_be_stale_and_frames_split() {
    use Phase::*;
    let fine = Scenario { is_fine_grained: true, ..BASE };
    let moving = [Linked, Draining, Offered, Guarded, Proposed, Rdma];
    holds(Scenario { bytes: [0, 0], ..fine }, &moving.map(Sight::Phase));
    let returning = [Left, Stripping, Owing, Broken, Tcp];
    let acts = &[Act::Close, Act::Die];
    holds(Scenario { bytes: [1, 0], acts, ..fine }, &returning.map(Sight::Phase));
    let acts = &[Act::Close];
    holds(Scenario { bytes: [0, 0], acts, most_acts: 2, ..fine }, &[Sight::Phase(Closed)]);
}

#[test]
fn a_late_frame_costs_a_reset_and_no_more() {
    let base = Scenario { bytes: [1, 0], acts: &[Act::Close, Act::CloseAfterFork], ..BASE };
    for may_break in
        [&[Assumption::Offer], &[Assumption::Close], &[Assumption::Quiet], &[Assumption::Asleep]]
    {
        holds(Scenario { may_break, ..base }, &[Sight::NeedlessReset]);
    }
}

#[test]
fn a_marker_that_outlasts_the_guard_reaches_only_the_follower() {
    use Assumption::*;
    let may_break = &[Offer, Guard, Close, Quiet, Asleep];
    holds(Scenario { bytes: [0, 1], may_break, ..BASE }, &[Sight::StrayFrame]);
}

#[test]
fn an_impostor_does_not_disturb_a_plain_peer() {
    holds(Scenario { link: Link::Forged(0), ..BASE }, &[Sight::Phase(Phase::Draining)]);
    holds(Scenario { link: Link::Forged(1), ..BASE }, &[Sight::Phase(Phase::Guarded)]);
}

#[test]
fn an_impostor_with_the_digests_gets_no_byte_and_supplies_none() {
    let may_break = &[Assumption::Secret];
    holds(Scenario { link: Link::Forged(0), may_break, ..BASE }, &[Sight::StrayFrame]);
}

#[test]
fn an_impostor_between_two_ends_only_keeps_them_on_tcp() {
    holds(Scenario { bytes: [1, 0], link: Link::Relayed, ..BASE }, &[Sight::Phase(Phase::Left)]);
}

#[test]
fn the_search_finds_an_owners_mistakes() {
    let acts = &[Act::Die, Act::DieWithHeir];
    let with = |fault| violation(Scenario { acts, fault: Some(fault), ..BASE });
    assert_eq!(with(Fault::NoZeroLinger), Some("a clean end follows a gap"));
    assert_eq!(with(Fault::HeirIgnoresCheckpoint), Some("a byte never comes"));
    assert_eq!(with(Fault::NoTimers), Some("a byte never comes"));
}
