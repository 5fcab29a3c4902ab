//! Waits and flows as `tracer:note` events, each after the `tracer:value` events that have its details.

use crate::trace::{Argument, Extent, Labelled, Link, Lock, Value};

/// The kind and value of the note.
pub fn label(link: &Link) -> (&'static str, u64) {
    match link {
        Link::WaitBegin { lock, .. } => ("wait_begin", lock.address),
        Link::WaitEnd { lock, .. } => ("wait_end", lock.address),
        Link::StillWaiting => ("still_waiting", 0),
        Link::Release { address, .. } => ("release", *address),
        Link::Woken { blocked_ns, .. } => ("woken", *blocked_ns),
        Link::FlowBegin { id, .. } => ("flow_begin", *id),
        Link::FlowEnd { id, .. } => ("flow_end", *id),
        Link::Gap => ("link_gap", 0),
    }
}

fn word(variant: impl Labelled) -> Value {
    Value::Named(variant.label().into())
}

fn number(number: impl Into<u64>) -> Value {
    Value::Unsigned(number.into())
}

fn of_lock(lock: &Lock, more: Option<(&'static str, Value)>) -> Vec<(&'static str, Value)> {
    let mut values = vec![("kind", word(lock.kind))];
    values.extend(lock.is_shared.then_some(("shared", Value::Bool(true))));
    if let Some((symbol, offset)) = &lock.variable {
        values.extend([
            ("symbol", Value::Text(symbol.as_bytes().into(), Extent::Whole)),
            ("offset", number(*offset)),
        ]);
    }
    values.extend(more);
    values
}

pub fn values(link: &Link) -> Vec<(&'static str, Value)> {
    match link {
        Link::WaitBegin { lock, owner } => of_lock(lock, owner.map(|tid| ("owner", number(tid)))),
        Link::WaitEnd { lock, outcome } => of_lock(lock, Some(("outcome", word(*outcome)))),
        Link::Release { wakes, .. } => vec![("wakes", number(*wakes))],
        Link::Woken { pid, tid, ago_ns, .. } => {
            vec![("pid", number(*pid)), ("tid", number(*tid)), ("ago_ns", number(*ago_ns))]
        }
        Link::FlowBegin { kind, .. } | Link::FlowEnd { kind, .. } => vec![("kind", word(*kind))],
        Link::StillWaiting | Link::Gap => Vec::new(),
    }
}

struct Details<'a>(&'a [Argument]);

impl Details<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|it| &*it.name == name).map(|it| &it.value)
    }

    fn word<T: Labelled>(&self, name: &str) -> Option<T> {
        if let Value::Named(label) = self.get(name)? { T::labelled(label) } else { None }
    }

    fn number<T: TryFrom<u64>>(&self, name: &str) -> Option<T> {
        if let Value::Unsigned(number) = self.get(name)? { (*number).try_into().ok() } else { None }
    }

    fn lock(&self, address: u64) -> Option<Box<Lock>> {
        let variable = match self.get("symbol") {
            Some(Value::Text(bytes, _)) => Some((crate::text::decode(bytes).into(), self.number("offset")?)),
            _ => None,
        };
        Some(
            Lock { kind: self.word("kind")?, address, is_shared: self.get("shared").is_some(), variable }
                .into(),
        )
    }
}

pub fn from_label(kind: &str, value: u64, values: &[Argument]) -> Option<Link> {
    let details = Details(values);
    Some(match kind {
        "wait_begin" => Link::WaitBegin { lock: details.lock(value)?, owner: details.number("owner") },
        "wait_end" => Link::WaitEnd { lock: details.lock(value)?, outcome: details.word("outcome")? },
        "still_waiting" => Link::StillWaiting,
        "release" => Link::Release { address: value, wakes: details.number("wakes")? },
        "woken" => Link::Woken {
            pid: details.number("pid")?,
            tid: details.number("tid")?,
            blocked_ns: value,
            ago_ns: details.number("ago_ns")?,
        },
        "flow_begin" => Link::FlowBegin { kind: details.word("kind")?, id: value },
        "flow_end" => Link::FlowEnd { kind: details.word("kind")?, id: value },
        "link_gap" => Link::Gap,
        _ => return None,
    })
}
