//! The timer behind [`super::Facts::is_quiet`].

use std::ops::Range;

/// How long the peer has surely had room and sent nothing. `arrived` was read within `sampled`, and
/// is `None` without room.
pub fn quiet_for(since: &mut Option<(u64, u64)>, arrived: Option<u64>, sampled: Range<u64>) -> u64 {
    if since.map(|(count, _)| count) != arrived {
        *since = arrived.map(|count| (count, sampled.end));
    }
    since.map_or(0, |(_, time)| sampled.start.saturating_sub(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_ours_is_not_the_peers_silence() {
        let mut since = None;
        assert_eq!(quiet_for(&mut since, None, 0..0), 0);
        assert_eq!(quiet_for(&mut since, Some(7), 900..2000), 0);
        assert_eq!(quiet_for(&mut since, Some(7), 2100..5000), 100);
        assert_eq!(quiet_for(&mut since, Some(8), 6000..6000), 0);
        assert_eq!(quiet_for(&mut since, Some(8), 6600..6600), 600);
    }
}
