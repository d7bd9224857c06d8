//! The session of one rank of two, whose roots each hold only itself.

use std::sync::Barrier;
use std::thread;

use super::*;

struct Rank {
    session: Session,
    context: Context,
}

impl Rank {
    fn with_names(names: &[&str]) -> Self {
        let rank = Self { session: Session::new(), context: Context::for_test(2) };
        names.iter().for_each(|name| rank.register(name).unwrap());
        rank
    }

    fn register(&self, name: &str) -> Result<()> {
        self.session.register(self.context, &"the set-up", name, || Ok(None))
    }

    fn call(&self, scope: Scope<'_>, body: impl FnOnce() -> Result<()>) -> Result<(), String> {
        let outcome = self.session.call(self.context, &"the call", scope, |_| body());
        outcome.map_err(|error| error.to_string())
    }

    fn close(&self) -> Result<usize> {
        let mut count = 0;
        self.session.close(self.context.job, "it has finished", |roots, _| {
            count = roots.len();
            root::settle(roots).map(|is_settled| assert!(is_settled))
        })?;
        Ok(count)
    }
}

fn fail() -> Result<()> {
    Err(Error::Mismatch("it went wrong".into()))
}

#[test]
fn a_thread_that_waits_for_a_root_is_refused_if_the_call_before_it_fails() {
    for _ in 0..200 {
        let rank = Rank::with_names(&[]);
        let is_inside = Barrier::new(2);
        thread::scope(|threads| {
            threads.spawn(|| {
                rank.call(Scope::World, || {
                    is_inside.wait();
                    thread::yield_now();
                    fail()
                })
            });
            is_inside.wait();
            let error = rank.call(Scope::World, || Ok(())).unwrap_err();
            assert!(error.ends_with("out of step: the call: it went wrong"), "{error}");
        });
    }
}

#[test]
fn threads_on_different_roots_are_inside_their_calls_at_once() {
    let rank = Rank::with_names(&["rows", "columns"]);
    let scopes = [Scope::World, Scope::Named("rows"), Scope::Named("columns")];
    let inside = Mutex::new(0);
    let all_inside = std::sync::Condvar::new();
    let wait_for_the_others = || {
        let mut count = lock(&inside);
        *count += 1;
        all_inside.notify_all();
        let deadline = std::time::Duration::from_secs(60);
        let waited = all_inside.wait_timeout_while(count, deadline, |count| *count < scopes.len());
        if waited.unwrap().1.timed_out() { fail() } else { Ok(()) }
    };
    thread::scope(|threads| {
        let rank = &rank;
        let calls =
            scopes.map(|scope| threads.spawn(move || rank.call(scope, wait_for_the_others)));
        calls.into_iter().for_each(|call| call.join().unwrap().unwrap());
    });
}

#[test]
fn a_failure_on_one_root_stops_all_and_is_the_cause_at_the_end() {
    let rank = Rank::with_names(&["rows"]);
    assert_eq!(rank.call(Scope::Named("rows"), fail), Err("it went wrong".into()));
    assert!(rank.call(Scope::World, || Ok(())).unwrap_err().contains("out of step"));
    assert!(matches!(rank.close(), Err(Error::OutOfStep(_))));
}

#[test]
fn freeing_takes_every_name_and_leaves_nothing() {
    let rank = Rank::with_names(&["rows"]);
    rank.session.alias("lines", "rows").unwrap();
    assert_eq!(rank.call(Scope::Named("lines"), || Ok(())), Ok(()));
    rank.session.free(rank.context.job, "lines").unwrap();
    for name in ["rows", "lines"] {
        assert!(rank.call(Scope::Named(name), || Ok(())).unwrap_err().ends_with("or has freed it"));
    }
    assert_eq!(rank.close().unwrap(), 0);
}

#[test]
fn a_name_is_for_one_communicator_at_a_time() {
    let rank = Rank::with_names(&["rows", "columns"]);
    assert!(rank.register("rows").is_err());
    assert!(rank.session.alias("rows", "columns").is_err());
    rank.session.free(rank.context.job, "rows").unwrap();
    rank.register("rows").unwrap();
}

#[test]
fn closing_settles_each_root_once_and_allows_only_freeing() {
    let rank = Rank::with_names(&["rows"]);
    rank.session.alias("lines", "rows").unwrap();
    rank.call(Scope::World, || Ok(())).unwrap();
    assert_eq!(rank.close().unwrap(), 2);
    assert_eq!(rank.call(Scope::World, || Ok(())), Err(Error::Finalized.to_string()));
    rank.session.free(rank.context.job, "rows").unwrap();
}
