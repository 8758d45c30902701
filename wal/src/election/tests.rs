//! The election's state machine, jumping from deadline to deadline.

use std::time::Duration;

use sakia_state::proto::{Depart, Drain, Process, command};
use sakia_state::{Epoch, State};
use tokio::time::Instant;

use super::machine::{Action, Election, Now};
use crate::follower::Heartbeat;
use crate::tests::REGISTER;
use crate::tests::states::{after, cluster, process, taken_over};

const MINUTE_MS: u64 = 60_000;

struct Rig {
    election: Election,
    process: Process,
    state: State,
    now: Instant,
    last_heartbeat: Heartbeat,
    hears_sequencer: bool,
    journal_advances: bool,
    store_is_away: bool,
    port_is_closed: bool,
    is_leaving: bool,
    journal_reads: usize,
}

impl Rig {
    fn new(process: Process, state: State) -> Rig {
        let now = Instant::now();
        Rig {
            election: Election::new(process.clone(), &state),
            process,
            state,
            now,
            last_heartbeat: Heartbeat { epoch: Epoch::default(), at: now },
            hears_sequencer: false,
            journal_advances: false,
            store_is_away: false,
            port_is_closed: false,
            is_leaving: false,
            journal_reads: 0,
        }
    }

    /// A member of a cluster of six, at the moment when it last hears the sequencer.
    fn follower(nonce: u64) -> Rig {
        let mut rig = Rig::new(process(nonce), cluster(6));
        rig.follow_for(1000);
        rig
    }

    fn follow_for(&mut self, ms: u64) {
        self.hears_sequencer = true;
        assert_eq!(self.run_for(ms), None);
        self.hears_sequencer = false;
    }

    fn poll(&mut self) -> Option<Action> {
        if self.hears_sequencer {
            self.last_heartbeat = Heartbeat { epoch: self.state.epoch(), at: self.now };
        }
        let Rig { now: at, ref state, last_heartbeat, is_leaving, .. } = *self;
        self.election.poll_action(&Now { at, state, last_heartbeat, is_leaving })
    }

    /// The next action other than a read or a check, and how many milliseconds passed before it.
    fn run_for(&mut self, ms: u64) -> Option<(u128, Action)> {
        let start = self.now;
        let limit = start + Duration::from_millis(ms);
        loop {
            match self.poll() {
                Some(Action::ReadJournal) => {
                    self.journal_reads += 1;
                    if self.journal_advances {
                        self.state = after(&self.state, [REGISTER]);
                    }
                    self.election.handle_journal_read(self.now, (!self.store_is_away).then(|| self.state.slot()));
                }
                Some(Action::CheckPort(_)) => self.election.handle_port_checked(self.port_is_closed),
                Some(action) => return Some(((self.now - start).as_millis(), action)),
                None if self.now == limit => return None,
                None => self.now = self.election.next_deadline().unwrap().min(limit),
            }
        }
    }

    #[track_caller]
    fn takes_over_after_ms(&mut self) -> u128 {
        let (ms, action) = self.run_for(MINUTE_MS).unwrap();
        assert_eq!(action, Action::TakeOver);
        ms
    }

    /// Wins the takeover that was asked for, leads for a while, and is deposed.
    fn lead_for(&mut self, ms: u64, successor: Process) {
        let deposed = self.state.sequencer().map(|sequencer| sequencer.nonce);
        self.state = taken_over(&self.state, self.process.clone());
        assert_eq!(self.poll(), Some(Action::Lead { epoch: self.state.epoch(), deposed }));
        self.now += Duration::from_millis(ms);
        self.state = taken_over(&self.state, successor);
        self.election.handle_epoch_ended(self.now, &self.state);
    }

    fn depart(&mut self, nonce: u64) {
        self.state = after(&self.state, [command::Kind::Depart(Depart { nonce, evicted: false })]);
    }
}

fn on_another_host(nonce: u64) -> Process {
    Process { host: "elsewhere".into(), ..process(nonce) }
}

#[test]
fn a_start_takes_over_at_once_with_no_sequencer_or_with_one_at_its_own_address() {
    assert_eq!(Rig::new(process(1), State::default()).takes_over_after_ms(), 0);
    assert_eq!(Rig::new(Process { nonce: 9, ..process(1) }, cluster(3)).takes_over_after_ms(), 0);
    assert_eq!(Rig::new(process(9), cluster(1)).takes_over_after_ms(), 1500);
}

#[test]
fn a_process_that_took_over_while_it_started_leads_with_no_second_takeover() {
    let mut rig = Rig::new(process(1), cluster(1));
    assert_eq!(rig.poll(), Some(Action::Lead { epoch: Epoch(1), deposed: None }));
}

#[test]
fn a_follower_that_hears_the_sequencer_does_not_even_read_the_journal() {
    let mut rig = Rig::follower(2);
    rig.follow_for(MINUTE_MS);
    assert_eq!(rig.journal_reads, 0);
}

#[test]
fn followers_take_over_after_one_and_a_half_seconds_of_silence_and_200_ms_apart() {
    let times = [2, 3, 4, 5, 6].map(|nonce| Rig::follower(nonce).takes_over_after_ms());
    assert_eq!(times, [1500, 1700, 1900, 2100, 2100]);
}

#[test]
fn nobody_waits_for_a_candidate_that_is_draining() {
    let state = after(&cluster(3), [command::Kind::Drain(Drain { nonce: 2 })]);
    assert_eq!(Rig::new(process(3), state).takes_over_after_ms(), 1500);
}

#[test]
fn a_sequencer_whose_port_is_closed_is_replaced_after_half_a_second() {
    assert_eq!(Rig { port_is_closed: true, ..Rig::follower(2) }.takes_over_after_ms(), 500);
}

#[test]
fn a_sequencer_that_leaves_is_replaced_at_once() {
    for (nonce, expected_ms) in [(2, 0), (3, 200)] {
        let mut rig = Rig::follower(nonce);
        rig.depart(1);
        assert!(rig.election.has_sequencer_left(&rig.state));
        assert_eq!(rig.takes_over_after_ms(), expected_ms);
    }
}

#[test]
fn a_silent_sequencer_is_not_deposed_while_the_journal_advances() {
    let mut rig = Rig { journal_advances: true, port_is_closed: true, ..Rig::follower(2) };
    assert_eq!(rig.run_for(MINUTE_MS), None);
}

#[test]
fn time_without_the_store_is_not_counted_as_silence() {
    let mut rig = Rig { store_is_away: true, ..Rig::follower(2) };
    assert_eq!(rig.run_for(MINUTE_MS), None);
    rig.store_is_away = false;
    // The 400 ms before a heartbeat was missed still count.
    assert_eq!(rig.takes_over_after_ms(), 1100);
}

#[test]
fn a_followers_own_sleep_is_not_counted_as_silence() {
    let mut rig = Rig::follower(2);
    rig.now += Duration::from_secs(3600);
    assert_eq!(rig.takes_over_after_ms(), 1100);
}

#[test]
fn a_takeover_that_is_seen_during_the_port_check_is_not_deposed_for_its_predecessors_silence() {
    let mut rig = Rig::follower(2);
    assert_eq!(rig.run_for(1400), None);
    rig.now = rig.election.next_deadline().unwrap();
    assert_eq!(rig.poll(), Some(Action::ReadJournal));
    rig.election.handle_journal_read(rig.now, Some(rig.state.slot()));
    assert_eq!(rig.poll(), Some(Action::CheckPort(process(1))));
    rig.state = taken_over(&rig.state, process(3));
    rig.election.handle_port_checked(false);
    assert_eq!(rig.run_for(1000), None);
}

#[test]
fn a_candidate_that_loses_gives_the_winner_the_whole_time_out() {
    let mut rig = Rig::new(process(2), cluster(2));
    rig.takes_over_after_ms();
    rig.state = taken_over(&rig.state, process(1));
    assert_eq!(rig.takes_over_after_ms(), 1500);
}

#[test]
fn a_deposed_sequencer_waits_a_second_longer_doubling_to_thirty_until_it_leads_for_a_minute() {
    let mut rig = Rig::new(process(2), cluster(2));
    rig.takes_over_after_ms();
    let backoffs = [0, 0, 0, 0, 0, 0, MINUTE_MS - 1, MINUTE_MS].map(|led_ms| {
        rig.lead_for(led_ms, process(1));
        rig.takes_over_after_ms() - 1500
    });
    assert_eq!(backoffs, [1000, 2000, 4000, 8000, 16_000, 30_000, 30_000, 1000]);
}

#[test]
fn hearing_the_successor_ends_the_backoff() {
    let mut rig = Rig::new(process(2), cluster(2));
    rig.takes_over_after_ms();
    rig.lead_for(0, process(1));
    rig.follow_for(100);
    assert_eq!(rig.takes_over_after_ms(), 1500);
}

#[test]
fn a_process_that_is_leaving_takes_over_only_while_it_is_a_member() {
    assert_eq!(Rig { is_leaving: true, ..Rig::follower(2) }.takes_over_after_ms(), 1500);
    let mut rig = Rig { is_leaving: true, ..Rig::follower(2) };
    rig.depart(2);
    assert_eq!(rig.run_for(MINUTE_MS), None);
}

#[test]
fn a_sequencer_that_a_newcomer_on_another_host_deposes_comes_back_with_no_backoff() {
    let mut rig = Rig::new(process(2), cluster(2));
    rig.takes_over_after_ms();
    rig.lead_for(0, on_another_host(9));
    // Process 1 goes first.
    assert_eq!(rig.takes_over_after_ms(), 1700);
}

#[test]
fn a_newcomer_refuses_to_depose_another_hosts_sequencer_that_took_over_after_its_start() {
    let mut rig = Rig::new(on_another_host(9), State::default());
    rig.takes_over_after_ms();
    rig.state = cluster(1);
    assert_eq!(rig.run_for(MINUTE_MS), Some((1500, Action::RefuseLoopback(process(1)))));
    assert_eq!(Rig::new(on_another_host(9), cluster(1)).takes_over_after_ms(), 1500);
}
