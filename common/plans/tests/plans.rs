//! Schedules give right values in a plain model of their rounds, and wrong plans are refused.

use hlolink_plans::*;
use serde_json::{Value, json};

/// Runs every rank's schedule on one number a cell. Rank `r` puts `1 << r` below the cell's index.
fn assert_right(checked: &Checked, nodes: &[usize]) {
    let (ranks, root) = (nodes.len(), checked.plan.root);
    let schedules: Vec<_> = (0..ranks).map(|rank| checked.schedule(rank, nodes)).collect();
    let (lanes, [_, blocks]) = (schedules[0].lanes, checked.collective.blocks(ranks));
    let input = |rank: usize, cell: usize| (cell as u64 + 1) << (16 + rank) | 1 << rank;
    let mut outputs: Vec<Vec<_>> = (0..ranks)
        .map(|rank| (0..blocks * lanes).map(|cell| input(rank, cell)).collect())
        .collect();
    let mut temporaries: Vec<_> = schedules.iter().map(|own| vec![0; own.temporaries]).collect();
    for time in 0..schedules[0].rounds.len() {
        let own = |outputs: &[Vec<u64>], temporaries: &[Vec<u64>], rank: usize, (place, lane)| {
            match place {
                Place::Input(block) => input(rank, block * lanes + lane),
                Place::Output(block) => outputs[rank][block * lanes + lane],
                Place::Temporary(index) => temporaries[rank][index],
                _ => panic!("a value was not kept past its round"),
            }
        };
        let (mut shared, mut inboxes) = (vec![], vec![vec![]; ranks]);
        for (rank, round) in schedules.iter().map(|own| &own.rounds[time]).enumerate() {
            shared.push(Vec::from_iter(
                round.shared.iter().map(|&cell| own(&outputs, &temporaries, rank, cell)),
            ));
            let mut outbox =
                round.outbox.iter().map(|&cell| own(&outputs, &temporaries, rank, cell));
            round.sends.iter().for_each(|message| {
                inboxes[message.peer].extend(outbox.by_ref().take(message.cells))
            });
        }
        for (rank, round) in schedules.iter().map(|own| &own.rounds[time]).enumerate() {
            assert_eq!(
                inboxes[rank].len(),
                round.receives.iter().map(|message| message.cells).sum::<usize>()
            );
            let beside: Vec<_> = (0..ranks).filter(|&other| nodes[other] == nodes[rank]).collect();
            for step in &round.steps {
                let value = match step.from {
                    Place::Shared { peer, cell } => shared[beside[peer]][cell],
                    Place::Inbox(cell) => inboxes[rank][cell],
                    place => own(&outputs, &temporaries, rank, (place, step.lane)),
                };
                let to = match step.to {
                    Place::Output(block) => &mut outputs[rank][block * lanes + step.lane],
                    Place::Temporary(index) => &mut temporaries[rank][index],
                    place => panic!("a step writes {place:?}"),
                };
                *to = if step.reduces { *to + value } else { value };
            }
        }
    }
    let sum = |cell| (0..ranks).map(|rank| input(rank, cell)).sum();
    for (rank, output) in outputs.iter().enumerate() {
        let wanted = (0..output.len()).map(|cell| match checked.collective {
            Collective::Allreduce => sum(cell),
            Collective::Allgather => input(cell / lanes, cell % lanes),
            Collective::ReduceScatter => sum(rank * lanes + cell),
            Collective::Alltoall => input(cell / lanes, rank * lanes + cell % lanes),
            Collective::Broadcast => input(root, cell),
        });
        assert_eq!(
            *output,
            Vec::from_iter(wanted),
            "{} on nodes {nodes:?}",
            checked.plan.summary()
        );
    }
}

#[test]
fn built_in_algorithms_are_right_on_any_placement() {
    let placements: [&[usize]; 6] =
        [&[0], &[0, 0], &[0, 1, 2], &[0, 0, 1, 1], &[0, 1, 0, 1, 0], &[0, 0, 0, 3, 3, 5, 0]];
    for (&algorithm, &collective) in
        Algorithm::ALL.iter().flat_map(|one| Collective::ALL.iter().map(move |other| (one, other)))
    {
        for (nodes, (protocol, instances)) in placements
            .iter()
            .flat_map(|nodes| [(nodes, (Protocol::Simple, 1)), (nodes, (Protocol::LL, 3))])
        {
            let mut spec = Spec::new(algorithm.into(), collective, nodes.len());
            (spec.nodes, spec.root, spec.protocol, spec.instances) =
                (nodes.to_vec(), nodes.len() / 2, protocol, instances);
            let checked = Plan::from_json(algorithm.compile(&spec).unwrap().to_json().as_bytes())
                .unwrap()
                .check()
                .unwrap();
            assert!(checked.has_one_order);
            assert_right(&checked, nodes);
        }
    }
}

#[test]
fn two_levels_send_each_part_across_once_each_way() {
    let spec = Spec::new("", Collective::Allreduce, 8).ranks_per_node(4);
    let schedule =
        Algorithm::TwoLevel.compile(&spec).unwrap().check().unwrap().schedule(1, &spec.nodes);
    let sent: Vec<_> = schedule
        .rounds
        .iter()
        .flat_map(|round| &round.sends)
        .map(|message| (message.peer, message.cells))
        .collect();
    assert_eq!((schedule.lanes, sent), (8, vec![(5, 1), (5, 1)]));
}

#[test]
fn a_byte_order_mark_changes_nothing() {
    let plan = Algorithm::Ring.compile(&Spec::new("", Collective::Allreduce, 2)).unwrap();
    let marked = format!("\u{feff}{}", plan.to_json());
    assert_eq!(Plan::from_json(marked.as_bytes()).unwrap().id(), plan.id());
}

#[test]
fn the_id_covers_the_whole_spec() {
    let base = || Spec::new("ring", Collective::Allreduce, 4);
    let changes: [fn(&mut Spec); 7] = [
        |_| {},
        |spec| spec.instances = 2,
        |spec| spec.protocol = Protocol::LL,
        |spec| spec.sizes = 0..=9,
        |spec| spec.collective = Collective::Allgather,
        |spec| _ = spec.tags.insert("a".into(), "b".into()),
        |spec| *spec = spec.clone().ranks_per_node(4),
    ];
    let id = |change: fn(&mut Spec)| {
        let mut spec = base();
        change(&mut spec);
        Algorithm::Ring.compile(&spec).unwrap().id()
    };
    assert_eq!(std::collections::HashSet::from(changes.map(id)).len(), changes.len());
    assert_eq!(id(changes[0]), id(changes[0]));
}

fn fault(change: impl FnOnce(&mut Value)) -> String {
    let plan = Algorithm::TwoShot.compile(&Spec::new("", Collective::Allreduce, 2)).unwrap();
    let mut plan: Value = serde_json::from_str(&plan.to_json()).unwrap();
    change(&mut plan);
    Plan::from_json(plan.to_string().as_bytes())
        .and_then(Plan::check)
        .err()
        .expect("it passed")
        .to_string()
}

fn first<'a>(plan: &'a mut Value, name: &str) -> &'a mut Value {
    let ops = plan["gpus"][0]["threadblocks"][0]["ops"].as_array_mut().unwrap();
    ops.iter_mut().find(|op| op["name"] == name).unwrap()
}

#[test]
fn each_kind_of_fault_is_named() {
    type Change = fn(&mut Value);
    let cases: [(&str, Change); 16] = [
        ("(gstore) has an old form", |plan| *first(plan, "put") = json!({"name": "gstore"})),
        ("channel 9, but", |plan| first(plan, "put")["channel_ids"][0] = json!(9)),
        ("each trip of a pipeline waits", |plan| {
            let wait = first(plan, "wait");
            *wait = json!({"name": "pipeline", "iter_context": {"unit_size": 16, "num_chunks": 1}, "ops": [wait.take()]});
        }),
        ("waits forever on semaphore 0", |plan| {
            let [take, give] = ["sem_acquire", "sem_release"]
                .map(|name| json!({"name": name, "semaphore_ids": [0]}));
            let meet = json!({"name": "barrier", "barrier_id": 0, "num_threadblocks": 2});
            plan["gpus"][0]["semaphores"] = json!([{"init_value": 1}]);
            let blocks = [
                json!({"id": 1, "ops": [take, give, meet]}),
                json!({"id": 2, "ops": [take, meet, give]}),
            ];
            plan["gpus"][0]["threadblocks"].as_array_mut().unwrap().extend(blocks);
        }),
        ("race: ", |plan| first(plan, "wait")["name"] = json!("nop")),
        ("deadlock: rank", |plan| first(plan, "signal")["name"] = json!("nop")),
        ("names scratch[99..100] of rank 1", |plan| {
            first(plan, "put")["dst_buff"][0]["index"] = json!(99)
        }),
        ("a reduction of different chunks", |plan| {
            first(plan, "re")["src_buff"][0]["index"] = json!(1)
        }),
        ("counts some rank twice", |plan| {
            first(plan, "re")["src_buff"][1] = json!({"type": "i", "index": 0, "size": 1})
        }),
        ("of ranks [0], not input[0] of ranks [0, 1]", |plan| {
            _ = first(plan, "re")["src_buff"].as_array_mut().unwrap().pop()
        }),
        ("data that nothing has written", |plan| first(plan, "copy")["name"] = json!("nop")),
        ("the start of that rank's call", |plan| {
            plan["gpus"][0]["remote_buffers"][0]["type"] = json!("o");
            plan["gpus"][0]["threadblocks"][0]["ops"] = json!([{"name": "put", "src_buff": [{"type": "i", "index": 0, "size": 1}], "dst_buff": [{"buffer_id": 0, "index": 0, "size": 1}]}]);
        }),
        ("opens a memory channel to itself", |plan| {
            plan["gpus"][0]["channels"][0]["connected_to"][0] = json!(0)
        }),
        ("unknown variant `jump`", |plan| first(plan, "put")["name"] = json!("jump")),
        ("too large", |plan| plan["gpus"][0]["input_chunks"] = json!(u64::MAX)),
        ("it has no rank 0", |plan| plan["gpus"] = json!([])),
    ];
    for (wanted, change) in cases {
        let found = fault(change);
        assert!(found.contains(wanted), "wanted '{wanted}', got '{found}'");
    }
}

/// A plan for an allgather in place through one switch, from each rank's blocks of ops.
fn switch_allgather(ranks: usize, buffer: &str, blocks: impl Fn(usize) -> Vec<Value>) -> Plan {
    let gpu = |rank: usize| {
        let peers: Vec<_> = (0..ranks).filter(|&peer| peer != rank).collect();
        let channels = json!([
            {"channel_type": "switch", "channel_ids": [0]},
            {"channel_type": "memory", "channel_ids": Vec::from_iter(0..peers.len())},
        ]);
        let block = |(id, ops)| json!({"id": id, "ops": ops, "channels": channels});
        let group = json!({"size": ranks, "ranks": Vec::from_iter(0..ranks)});
        json!({
            "id": rank, "input_chunks": 1, "output_chunks": ranks, "scratch_chunks": ranks,
            "channels": [
                {"channel_type": "switch", "buffer_type": buffer, "rank_groups": [group]},
                {"channel_type": "memory", "connected_to": peers},
            ],
            "remote_buffers": [],
            "threadblocks": Vec::from_iter(blocks(rank).into_iter().enumerate().map(block)),
        })
    };
    let plan = json!({
        "name": "switch", "collective": "allgather", "protocol": "LL", "inplace": true,
        "gpus": Vec::from_iter((0..ranks).map(gpu)),
    });
    Plan::from_json(plan.to_string().as_bytes()).unwrap()
}

/// An op on chunk `index` of two buffers. `switch` stands for the switch's buffer on every rank.
fn moving(name: &str, from: &str, to: &str, index: usize) -> Value {
    let chunk = |buffer| match buffer {
        "switch" => json!([{"switch_channel_id": 0, "index": index, "size": 1}]),
        _ => json!([{"type": buffer, "index": index, "size": 1}]),
    };
    json!({"name": name, "src_buff": chunk(from), "dst_buff": chunk(to)})
}

#[test]
fn a_switch_stores_packets_on_every_rank() {
    let plan = |store| {
        switch_allgather(3, "s", |rank| {
            let pack = json!([moving("cpkt", "o", "s", rank)]);
            let unpack = |slot| json!([moving("upkt", "s", "o", slot)]);
            // This block stores the rank's own packets while another unpacks them.
            let spread = json!([moving(store, "s", "switch", rank)]);
            [vec![pack], (0..3).map(unpack).collect(), vec![spread]].concat()
        })
    };
    let checked = plan("gstorepkt").check().unwrap();
    assert_right(&checked, &[0, 0, 0]);
    assert_right(&checked, &[0, 0, 1]);
    assert!(plan("gstore").check().is_err());
}

#[test]
fn a_switch_stores_plain_data_between_signals() {
    let [signal, wait] = ["signal", "wait"]
        .map(|name| json!({"name": name, "channel_ids": [0, 1], "channel_type": "memory"}));
    let store = |rank| moving("gstore", "o", "switch", rank);
    let fenced = |rank| vec![json!([signal, wait, store(rank), signal, wait])];
    assert_right(&switch_allgather(3, "o", fenced).check().unwrap(), &[0, 1, 1]);

    let bare = switch_allgather(3, "o", |rank| vec![json!([store(rank)])]);
    assert!(bare.check().err().unwrap().to_string().contains("race: "));
}

#[test]
fn an_order_that_differs_between_ranks_does_not_fit_floats() {
    let mut plan = Builder::new(&Spec::new("own first", Collective::Allreduce, 3), 1);
    for rank in 0..3 {
        let pair = plan.reduce(&[plan.input(rank, 0), plan.input((rank + 1) % 3, 0)]);
        let sum = plan.reduce(&[pair, plan.input((rank + 2) % 3, 0)]);
        plan.copy(sum, plan.output(rank, 0));
    }
    let mut registry = Registry::new();
    registry.register(plan.finish().unwrap().check().unwrap());
    let (collective, dtype) = (Collective::Allreduce, hlolink_contract::DType::F32);
    let exact = Request {
        collective,
        ranks: 3,
        ranks_per_node: 3,
        dtype,
        bytes: 4,
        in_place: true,
        root: 0,
        is_inexact: false,
        hints: "{}",
    };
    assert_eq!(registry.choose(&exact, None).unwrap().unwrap().name(), "own first");
    assert!(registry.choose(&Request { is_inexact: true, ..exact }, None).unwrap().is_none());
}

#[test]
fn mscclpps_plans_are_right_and_no_change_to_one_panics_or_passes_wrongly() {
    let Some(corpus) = std::env::var_os("HLOLINK_CORPUS") else {
        return eprintln!("skipped: HLOLINK_CORPUS does not name the public plans");
    };
    let files = |folder| {
        std::fs::read_dir(std::path::Path::new(&corpus).join("mscclpp").join(folder))
            .unwrap()
            .map(|file| file.unwrap().path())
    };
    let (mut count, mut refused) = (0, 0);
    for path in files("single_node").chain(files("multi_node")) {
        let checked = Plan::read(&path)
            .and_then(Plan::check)
            .unwrap_or_else(|fault| panic!("{}: {fault}", path.display()));
        let (ranks, json) = (checked.plan.ranks(), checked.plan.to_json());
        assert!(checked.has_one_order);
        for per_node in [1, 2, ranks] {
            assert_right(&checked, &Vec::from_iter((0..ranks).map(|rank| rank / per_node)));
        }
        let digits: Vec<_> = json.match_indices(|letter: char| letter.is_ascii_digit()).collect();
        for &(at, digit) in digits.iter().step_by(digits.len() / 40 + 1) {
            let changed =
                [&json[..at], if digit == "1" { "2" } else { "1" }, &json[at + 1..]].concat();
            match Plan::from_json(changed.as_bytes()).and_then(Plan::check) {
                Ok(checked) => assert_right(&checked, &vec![0; ranks]),
                Err(_) => refused += 1,
            }
        }
        count += 1;
    }
    assert!(count == 34 && refused > 20 * count);
    assert!(files("invalid").all(|path| Plan::read(&path).unwrap().check().is_err()));
    assert!(files("fragments").all(|path| Plan::read(&path).is_ok()));
}
