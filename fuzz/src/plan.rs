//! A plan's JSON: what reads can be shown and checked, and what is proved can be scheduled.

#![forbid(unsafe_code)]

use hlolink_plans::{Algorithm, Collective, Plan, Protocol, Spec};

pub fn run(input: &[u8]) -> bool {
    let Ok(plan) = Plan::from_json(input) else { return false };
    assert_eq!(Plan::from_json(plan.to_json().as_bytes()).unwrap().id(), plan.id());
    let is_shown = plan.show().is_ok();
    let checked = match plan.check() {
        Ok(checked) => checked,
        Err(error) => return crate::refused(&error.to_string()),
    };
    assert!(is_shown);
    let ranks = 0..checked.plan.ranks();
    for ranks_per_node in [1, 2, usize::MAX] {
        let nodes: Vec<_> = ranks.clone().map(|rank| rank / ranks_per_node).collect();
        ranks.clone().for_each(|rank| _ = checked.schedule(rank, &nodes));
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for algorithm in Algorithm::ALL {
        for &collective in Collective::ALL {
            for protocol in [Protocol::Simple, Protocol::LL] {
                let mut spec = Spec::new("seed", collective, 2);
                spec.protocol = protocol;
                seeds.extend(algorithm.compile(&spec).map(|plan| plan.to_json().into_bytes()));
            }
        }
    }
    seeds
}
