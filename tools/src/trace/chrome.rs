//! The timeline in Chrome's trace event format, which Perfetto opens.

use anyhow::Result;
use hlolink_trace::{
    Call, CallId, Delivery, Family, Message, Outcome, Process, Scope, Time, Timeline,
};
use serde::Serialize;
use serde_json::json;

use super::labels;

/// Writes one event a line.
struct Writer<'a> {
    timeline: &'a Timeline,
    /// For each process and call, the row that it is drawn in.
    rows: Vec<Vec<usize>>,
    /// The first call's start.
    zero: Time,
    text: Vec<u8>,
}

#[derive(Serialize)]
struct Event<'a, Details> {
    name: &'a str,
    #[serde(flatten)]
    phase: Phase,
    cat: Category,
    pid: usize,
    tid: usize,
    /// In microseconds, as is a duration.
    ts: f64,
    args: Details,
}

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Phase {
    #[serde(rename = "X")]
    Complete { dur: f64 },
    /// With no end to match it, the viewer draws it to the edge.
    #[serde(rename = "B")]
    Begun,
    /// A slice that an arrow leaves, or that it points to.
    #[serde(rename = "X")]
    Arrow { dur: f64, bind_id: usize, flow_out: bool, flow_in: bool },
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum Category {
    Waiting,
    SettingUp,
    Delivery,
    #[serde(untagged)]
    Call(Family),
}

/// What the viewer shows of a call that is clicked on.
#[derive(Serialize)]
struct Details<'a> {
    source: &'a str,
    bytes: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    communicator: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sent: Vec<Transfer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    received: Vec<Transfer>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    on_device: bool,
}

#[derive(Serialize)]
struct Transfer {
    peer: u32,
    tag: i64,
    bytes: u64,
}

#[derive(Serialize)]
struct NoDetails {}

pub fn json(timeline: &Timeline) -> Result<Vec<u8>> {
    let calls = timeline.processes.iter().flat_map(|process| &process.calls);
    let mut writer = Writer {
        timeline,
        rows: timeline.processes.iter().map(|process| rows(&process.calls)).collect(),
        zero: calls.map(|call| call.start).min().unwrap_or(0),
        text: br#"{"displayTimeUnit":"ns","traceEvents":["#.into(),
    };
    for (index, process) in timeline.processes.iter().enumerate() {
        writer.process(index, process)?;
        (0..process.calls.len())
            .try_for_each(|call| writer.call(CallId { process: index, call }))?;
    }
    for (number, &delivery) in timeline.deliveries.iter().enumerate() {
        writer.delivery(number, delivery)?;
    }
    writer.text.extend(b"\n]}\n");
    Ok(writer.text)
}

impl Writer<'_> {
    fn process(&mut self, index: usize, process: &Process) -> Result<()> {
        let pid = pid(index);
        let name = format!("{process} on {}", process.origin.host);
        self.line(&json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        let order = json!({"sort_index": index});
        self.line(&json!({"ph": "M", "name": "process_sort_index", "pid": pid, "args": order}))?;
        for row in 0..=self.rows[index].iter().copied().max().unwrap_or(0) {
            let (tid, name) = (self.tid(index, row), json!({"name": "calls"}));
            self.line(
                &json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": name}),
            )?;
        }
        Ok(())
    }

    /// A slice for the call, and under it those for the time that it did not move data.
    fn call(&mut self, id: CallId) -> Result<()> {
        let timeline = self.timeline;
        let (process, call) = (&timeline.processes[id.process], timeline.call(id));
        let site = &process.sites[call.site];
        let lasting = |time| Phase::Complete { dur: microseconds(time) };
        let is_unfinished = call.outcome == Outcome::Unfinished;
        let phase = if is_unfinished { Phase::Begun } else { lasting(call.end - call.start) };
        let (name, category) = (labels::name(site), Category::Call(site.family));
        self.event(id, name, category, call.start, phase, details(process, call))?;
        if let Some(late) = call.late {
            let name = format!("waiting for {}", timeline.processes[late]);
            self.mark(id, &name, Category::Waiting, call.start, lasting(call.waiting))?;
        }
        if call.setting_up > 0 {
            let start = call.start + call.waiting;
            self.mark(id, "setting up MPI", Category::SettingUp, start, lasting(call.setting_up))?;
        }
        Ok(())
    }

    /// An arrow from the start of the send to the end of the receive. Perfetto turns an arrow round if its
    /// head's slice starts first, as a receive that waits does, so each end has an empty slice of its own.
    fn delivery(&mut self, number: usize, Delivery { from, to }: Delivery) -> Result<()> {
        let timeline = self.timeline;
        let arrow = |flow_out: bool| Phase::Arrow {
            dur: 0.0,
            bind_id: number + 1,
            flow_out,
            flow_in: !flow_out,
        };
        let name = format!("to {}", timeline.processes[to.process]);
        self.mark(from, &name, Category::Delivery, timeline.call(from).start, arrow(true))?;
        // A slice does not hold its own end.
        let arrival = (timeline.call(to).end - 1).max(timeline.call(to).start);
        let name = format!("from {}", timeline.processes[from.process]);
        self.mark(to, &name, Category::Delivery, arrival, arrow(false))
    }

    fn mark(
        &mut self,
        id: CallId,
        name: &str,
        cat: Category,
        time: Time,
        phase: Phase,
    ) -> Result<()> {
        self.event(id, name, cat, time, phase, NoDetails {})
    }

    /// An event in a call's row.
    fn event(
        &mut self,
        id: CallId,
        name: &str,
        cat: Category,
        time: Time,
        phase: Phase,
        args: impl Serialize,
    ) -> Result<()> {
        let tid = self.tid(id.process, self.rows[id.process][id.call]);
        let ts = microseconds(time - self.zero);
        self.line(&Event { name, phase, cat, pid: pid(id.process), tid, ts, args })
    }

    fn line(&mut self, event: &impl Serialize) -> Result<()> {
        let separator = if self.text.ends_with(b"[") { "\n" } else { ",\n" };
        self.text.extend(separator.bytes());
        Ok(serde_json::to_writer(&mut self.text, event)?)
    }

    /// No two processes have one in common, and a first row has its process's.
    fn tid(&self, process: usize, row: usize) -> usize {
        pid(process) + row * self.rows.len()
    }
}

/// Viewers take 0 for the idle process.
fn pid(process: usize) -> usize {
    process + 1
}

/// Gives each call the first row that is free. XLA makes calls on any of its threads, so rows by thread would
/// scatter calls that follow one another.
fn rows(calls: &[Call]) -> Vec<usize> {
    let mut busy_until: Vec<Time> = Vec::new();
    let place = |call: &Call| {
        let free = busy_until.iter().position(|&end| end <= call.start);
        let row = free.unwrap_or(busy_until.len());
        if free.is_none() {
            busy_until.push(0);
        }
        busy_until[row] = if call.outcome == Outcome::Unfinished { Time::MAX } else { call.end };
        row
    };
    calls.iter().map(place).collect()
}

fn details<'a>(process: &'a Process, call: &'a Call) -> Details<'a> {
    let site = &process.sites[call.site];
    let (route, error) = match &call.outcome {
        // That is what the runtime says where it chose none.
        Outcome::Returned { route } if route == "-" => (None, None),
        Outcome::Returned { route } => (Some(route.as_str()), None),
        Outcome::Failed { error } => (None, Some(error.as_str())),
        Outcome::Unfinished => (None, None),
    };
    let communicator = match (&site.scope, process.place) {
        (Scope::Named(name), _) => Some(name.clone()),
        (Scope::Groups(groups), Some(place)) => {
            let own = groups.iter().find(|group| group.contains(&place.rank));
            own.map(|group| format!("{group:?}"))
        }
        (Scope::World | Scope::Groups(_), _) => None,
    };
    let transfer = |&Message { peer, tag, bytes, .. }: &Message| Transfer { peer, tag, bytes };
    Details {
        source: labels::source(site),
        bytes: labels::bytes(site, call),
        route,
        error,
        communicator,
        sent: call.sent.iter().map(transfer).collect(),
        received: call.received.iter().map(transfer).collect(),
        on_device: site.is_on_device,
    }
}

fn microseconds(time: Time) -> f64 {
    time as f64 / 1000.0
}
