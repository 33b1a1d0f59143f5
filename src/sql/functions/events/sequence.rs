//! The patterns of `sequence_match` and `sequence_count`, such as `(?1).*(?2)(?t<=60)(?3)`.
//!
//! Matching never backtracks. It works out, from the last step to the first, where a chain through
//! each event would end. That takes one binary search for each event and step.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;

use super::Event;
use crate::error::{Result, excerpt, invalid};

const MAX_STEPS: usize = 256;

/// `.*`, `.`, `(?N)`, or `(?t` with a comparison and a number of seconds.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^\s*(?:(?<gap>\.\*)|\.|\(\?(?<number>[0-9]+)\)|\(\?t\s*(?<op>[<>]=?|==)\s*(?<seconds>[0-9]+)\))\s*",
    )
    .expect("it is a constant")
});

#[derive(Debug)]
pub struct Sequence(Vec<Step>);

#[derive(Debug)]
struct Step {
    /// Counted from 0. `None` is any event.
    condition: Option<usize>,
    /// How long after the step before it may come. `None` if it must be the very next event.
    delay: Option<RangeInclusive<i64>>,
}

impl Sequence {
    /// `second` is one in the unit of the events' times.
    pub fn parse(pattern: &str, second: i64, conditions: usize) -> Result<Self> {
        let wrong = |cause: &str| invalid!("the pattern '{}' {cause}", excerpt(pattern)).about(pattern);
        let mut steps = Vec::new();
        let mut delay: Option<RangeInclusive<i64>> = None;
        let mut awaits_event = false;
        let mut rest = pattern;
        while !rest.is_empty() {
            let Some(part) = PART.captures(rest) else {
                return Err(wrong("can have only (?N), ., .* and tests of time such as (?t<=60)"));
            };
            rest = &rest[part.get_match().end()..];
            let number = |name| part.name(name).map(|digits| digits.as_str().parse().unwrap_or(i64::MAX));
            if part.name("gap").is_some() {
                delay.get_or_insert(0..=i64::MAX);
            } else if let Some(seconds) = number("seconds") {
                if steps.is_empty() {
                    return Err(wrong("has a test of time with no event before it"));
                }
                let allowed = delays(&part["op"], seconds.saturating_mul(second));
                let known = delay.unwrap_or(0..=i64::MAX);
                delay = Some(*known.start().max(allowed.start())..=*known.end().min(allowed.end()));
                awaits_event = true;
            } else {
                let condition = match number("number") {
                    Some(number) if (1..=conditions as i64).contains(&number) => Some(number as usize - 1),
                    Some(_) => return Err(wrong(&format!("can name only the conditions 1 to {conditions}"))),
                    None => None,
                };
                steps.push(Step { condition, delay: delay.take() });
                awaits_event = false;
            }
        }
        match steps.len() {
            _ if awaits_event => Err(wrong("has a test of time with no event after it")),
            0 => Err(wrong("names no event; write one like '(?1).*(?2)'")),
            1..=MAX_STEPS => Ok(Self(steps)),
            _ => Err(wrong(&format!("has more than the limit of {MAX_STEPS} events"))),
        }
    }

    /// How many chains match without overlapping. Each takes the earliest events that it can.
    pub(super) fn count(&self, sorted: &[Event]) -> usize {
        // For each position, the first event from there on that can be this step, and where its chain ends.
        let mut firsts: Vec<Option<(usize, usize)>> = Vec::new();
        let mut later_step: Option<&Step> = None;
        for step in self.0.iter().rev() {
            let mut own = vec![None; sorted.len() + 1];
            for (at, event) in sorted.iter().enumerate().rev() {
                let end = match later_step {
                    _ if step.condition.is_some_and(|condition| !event.meets(condition)) => None,
                    Some(later) => later.end_after(at, sorted, &firsts),
                    None => Some(at),
                };
                own[at] = end.map(|end| (at, end)).or(own[at + 1]);
            }
            firsts = own;
            later_step = Some(step);
        }
        std::iter::successors(firsts[0], |(_, end)| firsts[end + 1]).count()
    }
}

impl Step {
    /// Where a chain ends that goes on with this step after the event at `previous`.
    fn end_after(
        &self,
        previous: usize,
        sorted: &[Event],
        firsts: &[Option<(usize, usize)>],
    ) -> Option<usize> {
        let next = previous + 1;
        let Some(delay) = &self.delay else {
            return firsts[next].filter(|(first, _)| *first == next).map(|(_, end)| end);
        };
        let since = |event: &Event| event.time.saturating_sub(sorted[previous].time);
        let too_soon = sorted[next..].partition_point(|event| since(event) < *delay.start());
        let (first, end) = firsts[next + too_soon]?;
        delay.contains(&since(&sorted[first])).then_some(end)
    }
}

fn delays(op: &str, length: i64) -> RangeInclusive<i64> {
    match op {
        "<" => 0..=length - 1,
        "<=" => 0..=length,
        ">" => length.saturating_add(1)..=i64::MAX,
        ">=" => length..=i64::MAX,
        _ => length..=length,
    }
}
