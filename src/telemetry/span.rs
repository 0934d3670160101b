//! The relay's own span for an event whose row carries a sampled W3C trace context.

use std::collections::HashMap;

use tokio::sync::mpsc;

use super::now_ms;
use crate::model::Event;

/// Limits the spans that wait for the broker, and separately those that wait for the collector.
pub const MAX_SPANS: usize = 8192;
const MAX_ID_BYTES: usize = 200;
/// The minimum length that W3C Trace Context asks vendors to propagate.
const MAX_TRACE_STATE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    pub trace_id: u128,
    pub span_id: u64,
}

impl Parent {
    /// Returns `None` unless `traceparent` is valid and has the sampled flag.
    fn sampled(traceparent: &str) -> Option<Parent> {
        let mut fields = traceparent.trim().split('-');
        let mut field = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let text = fields.next().filter(|t| t.len() == digits && t.bytes().all(is_digit))?;
            u128::from_str_radix(text, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
        // Later versions may have more fields.
        let is_known = version != 0xff && (version > 0 || fields.next().is_none());
        (is_known && trace_id != 0 && span_id != 0 && flags & 1 == 1)
            .then_some(Parent { trace_id, span_id: span_id as u64 })
    }
}

pub struct Span {
    pub parent: Parent,
    pub trace_state: Option<Box<str>>,
    pub topic: Box<str>,
    pub event_id: Box<str>,
    pub start_ms: i64,
    pub end_ms: i64,
}

/// Tracks the spans of one term. It never blocks: a span is dropped if the queue is full.
pub struct Tracer {
    queue: mpsc::Sender<Span>,
    /// Spans of unacknowledged events, by ticket.
    open: HashMap<usize, Span>,
    delivered: Vec<Span>,
    dropped: u64,
}

impl Tracer {
    pub fn new(queue: mpsc::Sender<Span>) -> Self {
        Tracer { queue, open: HashMap::new(), delivered: Vec::new(), dropped: 0 }
    }

    /// Opens a span if the event's trace is sampled and there is room, and returns whether it did.
    /// Without `start_ms` the span starts now.
    pub fn open(&mut self, ticket: usize, event: &Event<'_>, start_ms: Option<i64>) -> bool {
        // If two headers have the same name, consumers use the last.
        let header = |name: &str| {
            let found = event.headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name));
            found?.value.as_deref()
        };
        let Some(parent) = header("traceparent").and_then(Parent::sampled) else { return false };
        if self.open.len() + self.delivered.len() >= MAX_SPANS || self.queue.capacity() == 0 {
            self.dropped += 1;
            return false;
        }
        let state = header("tracestate").filter(|state| state.len() <= MAX_TRACE_STATE_BYTES);
        let start_ms = start_ms.unwrap_or_else(now_ms);
        let span = Span {
            parent,
            trace_state: state.map(Box::from),
            topic: (*event.topic).into(),
            event_id: event.id[..event.id.floor_char_boundary(MAX_ID_BYTES)].into(),
            start_ms,
            end_ms: start_ms,
        };
        self.open.insert(ticket, span);
        true
    }

    pub fn delivered(&mut self, ticket: usize) {
        self.delivered.extend(self.open.remove(&ticket));
    }

    pub fn close_delivered(&mut self, now_ms: i64) {
        for span in self.delivered.drain(..) {
            let closed = Span { end_ms: now_ms.max(span.start_ms), ..span };
            self.dropped += u64::from(self.queue.try_send(closed).is_err());
        }
    }

    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_and_sampled_context_is_a_parent() {
        let (trace, span) = (format!("{:032x}", 0xab), format!("{:016x}", 0xcd));
        let parent = Some(Parent { trace_id: 0xab, span_id: 0xcd });
        for good in [format!("00-{trace}-{span}-03"), format!("01-{trace}-{span}-01-more")] {
            assert_eq!(Parent::sampled(&good), parent, "{good}");
        }
        for bad in [
            format!("00-{trace}-{span}-00"),
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{trace}-{span}-+1"),
            format!("00-{trace}-{span}"),
            "é".repeat(55),
        ] {
            assert_eq!(Parent::sampled(&bad), None, "{bad}");
        }
    }
}
