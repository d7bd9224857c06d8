//! Files that are written by hand, with times that give known answers.

use crate::format::{self, Error};
use crate::*;

/// One process's records.
#[derive(Clone)]
struct Script(Vec<Record>);

impl Script {
    fn rank(rank: u32, size: u32) -> Self {
        Self(vec![Record::Origin(Origin::default()), Record::Joined(Place { rank, size })])
    }

    fn origin(mut self, origin: Origin) -> Self {
        self.0[0] = Record::Origin(origin);
        self
    }

    fn with(mut self, record: Record) -> Self {
        self.0.push(record);
        self
    }

    fn meet(self, id: u64, rounds: &[[Time; 2]]) -> Self {
        self.with(Record::Meeting(Meeting { id, rounds: rounds.into() }))
    }

    fn begin(self, family: Family, scope: Scope, time: Time) -> Self {
        let site = self.0.iter().filter(|record| matches!(record, Record::Site(_))).count() as u32;
        let (position, name) = ("f.py:1".into(), "op".into());
        self.with(Record::Site(Site { position, name, family, scope, is_on_device: false }))
            .with(Record::Begin { thread: 0, site, bytes: 8, time })
    }

    fn end(self, time: Time) -> Self {
        self.with(Record::End { thread: 0, route: "mpi".into(), time })
    }

    fn collective(self, scope: Scope, [start, end]: [Time; 2]) -> Self {
        self.begin(Family::Collective, scope, start).end(end)
    }

    /// Each message is a peer and a tag.
    fn exchange(self, to: &[(u32, i64)], from: &[(u32, i64)], [start, end]: [Time; 2]) -> Self {
        let message = |&(peer, tag): &(u32, i64)| Message { peer, context: 0, tag, bytes: 8 };
        let mut script = self.begin(Family::Message, Scope::World, start);
        script.0.extend(to.iter().map(message).map(|message| Record::Sent { thread: 0, message }));
        let received = from.iter().map(message);
        script.0.extend(received.map(|message| Record::Received { thread: 0, message }));
        script.end(end)
    }

    fn file(&self) -> Vec<u8> {
        let mut bytes = format::header();
        self.0.iter().for_each(|record| format::append(record, &mut bytes));
        bytes.extend([0; 8]);
        bytes
    }

    fn read(self) -> Process {
        Process::read(&self.file()).unwrap()
    }
}

fn merge<const COUNT: usize>(scripts: [Script; COUNT]) -> Timeline {
    Timeline::merge(scripts.map(Script::read).into())
}

/// For each rank's calls, how long they waited and for whom.
fn waits(timeline: &Timeline) -> Vec<Vec<(Time, Option<usize>)>> {
    let of = |one: &Process| one.calls.iter().map(|call| (call.waiting, call.late)).collect();
    timeline.processes.iter().map(of).collect()
}

#[test]
fn a_collective_waits_for_the_last_rank_that_came_before_it_returned() {
    let spans = [[10, 15], [0, 52], [50, 53]];
    let ranks = [0, 1, 2].map(|r| Script::rank(r, 3).collective(Scope::World, spans[r as usize]));
    assert_eq!(waits(&merge(ranks)), [[(0, None)], [(50, Some(2))], [(0, None)]]);
}

#[test]
fn each_communicator_counts_its_own_collectives() {
    let apart = || Scope::Groups(vec![vec![0, 2], vec![1]]);
    let whole = || Scope::Groups(vec![vec![0, 1, 2]]);
    let timeline = merge([
        Script::rank(0, 3).collective(apart(), [0, 21]).collective(Scope::World, [30, 41]),
        Script::rank(1, 3).collective(whole(), [5, 41]),
        Script::rank(2, 3).collective(apart(), [20, 21]).collective(Scope::World, [40, 41]),
    ]);
    let expected = [&[(20, Some(2)), (10, Some(2))][..], &[(35, Some(2))], &[(0, None); 2]];
    assert_eq!(waits(&timeline), expected);
}

#[test]
fn a_name_stands_for_what_was_last_registered_under_it() {
    let named = |name: &str| Scope::Named(name.into());
    let register = |id, rank| Record::Registered { name: "a".into(), id, rank };
    let alias = Record::Aliased { alias: "b".into(), name: "a".into() };
    let timeline = merge([
        (Script::rank(0, 3).with(register(7, 0)).collective(named("a"), [0, 11]))
            .with(register(8, 0))
            .collective(named("a"), [20, 51]),
        Script::rank(1, 3).with(register(7, 1)).collective(named("a"), [10, 11]),
        Script::rank(2, 3).with(register(8, 1)).with(alias).collective(named("b"), [50, 51]),
    ]);
    assert_eq!(waits(&timeline)[0], [(10, Some(1)), (30, Some(2))]);
}

#[test]
fn messages_pair_by_peer_tag_and_order() {
    let timeline = merge([
        Script::rank(0, 3).exchange(&[], &[(1, 6)], [0, 22]).exchange(
            &[],
            &[(1, 5), (2, 5)],
            [30, 71],
        ),
        Script::rank(1, 3).exchange(&[(0, 5)], &[], [10, 11]).exchange(&[(0, 6)], &[], [20, 21]),
        Script::rank(2, 3).exchange(&[(0, 5)], &[], [70, 71]),
    ]);
    let expected = [&[(20, Some(1)), (40, Some(2))][..], &[(0, None); 2], &[(0, None)]];
    assert_eq!(waits(&timeline), expected);
    assert_eq!(timeline.deliveries.len(), 3);
}

#[test]
fn a_long_send_waits_for_the_call_that_takes_it_in_early() {
    let timeline = merge([
        Script::rank(0, 2).exchange(&[(1, 1)], &[], [0, 60]).exchange(&[(1, 2)], &[], [61, 62]),
        Script::rank(1, 2).exchange(&[], &[(0, 2)], [40, 63]).exchange(&[], &[(0, 1)], [64, 70]),
    ]);
    assert_eq!(waits(&timeline)[0], [(40, Some(1)), (0, None)]);
}

#[test]
fn a_long_send_waits_for_its_receiver() {
    let timeline = merge([
        Script::rank(0, 2).exchange(&[(1, 0)], &[], [0, 60]),
        Script::rank(1, 2).exchange(&[], &[(0, 0)], [40, 60]),
    ]);
    assert_eq!(waits(&timeline), [[(40, Some(1))], [(0, None)]]);
    assert_eq!(timeline.processes[0].calls[0].moving(), 20);
}

#[test]
fn setting_up_is_no_moving() {
    let script = Script::rank(0, 1).begin(Family::Collective, Scope::World, 10);
    let timeline = merge([script.meet(1, &[[80, 90]]).end(95)]);
    let call = &timeline.processes[0].calls[0];
    assert_eq!([call.waiting, call.setting_up, call.moving()], [0, 80, 5]);
}

#[test]
fn a_call_that_never_returned_knows_who_is_absent() {
    let stuck = |rank| Script::rank(rank, 3).begin(Family::Collective, Scope::World, 5);
    let timeline = merge([stuck(0), Script::rank(1, 3), stuck(2)]);
    assert_eq!(Vec::from_iter(timeline.absent.values()), [&[1], &[1]]);
}

#[test]
fn a_clock_that_is_ahead_and_drifts_is_aligned() {
    // The second host's clock is 5,000 ahead, and gains 1 in 100.
    let there = |times: [Time; 2]| times.map(|time| 5000 + time + time / 100);
    let (first, last) = ([100, 102], [100_100, 100_102]);
    let other = Origin { clock: "other".into(), ..Origin::default() };
    let timeline = merge([
        (Script::rank(0, 2).meet(1, &[[0, 90], first]))
            .collective(Scope::World, [50_000, 50_110])
            .meet(2, &[last]),
        (Script::rank(1, 2).origin(other).meet(1, &[there([80, 90]), there(first)]))
            .collective(Scope::World, there([50_100, 50_110]))
            .meet(2, &[there(last)]),
    ]);
    assert_eq!(timeline.alignment, Alignment::Within(2));
    let [(waiting, late)] = waits(&timeline)[0][..] else { panic!("it made one call") };
    assert!((98..=102).contains(&waiting) && late == Some(1), "{waiting}");
}

#[test]
fn hosts_that_never_met_go_by_their_wall_clocks() {
    let other = Origin { clock: "other".into(), to_wall_clock: -1000, ..Origin::default() };
    let timeline = merge([
        Script::rank(0, 2).collective(Scope::World, [0, 31]),
        Script::rank(1, 2).origin(other).collective(Scope::World, [1030, 1031]),
    ]);
    assert_eq!(
        (timeline.alignment, waits(&timeline)[0][0]),
        (Alignment::WallClocks, (30, Some(1)))
    );
}

#[test]
fn runs_are_told_apart_by_their_meetings_and_else_by_time() {
    let at = |started, pid, rank| {
        let origin = Origin { started, pid, ..Origin::default() };
        Script::rank(rank, 2).origin(origin).collective(Scope::World, [started + 5, started + 9])
    };
    let processes = [
        // Two runs at once.
        at(0, 1, 0).meet(7, &[[1, 2]]),
        at(1, 2, 1).meet(8, &[[2, 3]]),
        at(2, 3, 0).meet(8, &[[2, 3]]),
        at(0, 4, 1).meet(7, &[[1, 2]]),
        // Only one rank made a call, and then both did, but they never met.
        at(100, 5, 1),
        at(200, 6, 0),
        at(201, 7, 1),
    ];
    let pids = |run: Vec<Process>| {
        Vec::from_iter(Timeline::merge(run).processes.iter().map(|one| one.origin.pid))
    };
    let found = Vec::from_iter(runs(processes.map(Script::read).into()).into_iter().map(pids));
    assert_eq!(found, [&[1, 4][..], &[3, 2], &[5], &[6, 7]]);
}

#[test]
fn every_cut_and_every_flipped_byte_is_noticed() {
    let script =
        Script::rank(0, 1).collective(Scope::World, [1, 2]).collective(Scope::World, [3, 4]);
    let file = script.file();
    let is_noticed = |bytes: &[u8]| match Process::read(bytes) {
        Ok(process) => process.ending == Ending::Damaged,
        Err(_) => true,
    };
    assert!(!is_noticed(&file));
    let used = file.len() - 8;
    for at in 0..=used {
        assert!(is_noticed(&file[..at]), "cut at {at}");
        let mut flipped = file.clone();
        flipped[at] ^= 1;
        assert!(is_noticed(&flipped), "flipped at {at}");
    }
    let calls = Process::read(&file[..used - 1]).unwrap().calls;
    assert_eq!((calls[0].end, &calls[1].outcome), (2, &Outcome::Unfinished));
}

#[test]
fn a_newer_file_and_a_foreign_one_are_refused() {
    let mut file = Script::rank(0, 1).file();
    file[format::MAGIC.len()] = 2;
    assert_eq!(Process::read(&file).unwrap_err(), Error::Newer(2));
    assert_eq!(Process::read(b"{}").unwrap_err(), Error::Foreign);
}
