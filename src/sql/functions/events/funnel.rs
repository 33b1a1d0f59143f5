//! `window_funnel`: the longest chain of steps 1, 2, 3, … that lies within a window from its first event.
//!
//! One event is never two steps of a chain.

use std::str::FromStr;

use super::{Event, MAX_CONDITIONS};
use crate::error::{Error, Result, excerpt, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Any events may lie between two steps.
    Default,
    /// The same, but each step must be strictly later than the one before.
    Increase,
    /// A repeat of a step that the chain has taken ends it.
    Deduplication,
    /// Any event but the next step ends the chain.
    Fixed,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "default" => Self::Default,
            "increase" => Self::Increase,
            "deduplication" => Self::Deduplication,
            "fixed" => Self::Fixed,
            _ => {
                let error = invalid!(
                    "window_funnel has no mode '{}'; use 'default', 'deduplication', 'fixed' or 'increase'",
                    excerpt(name)
                );
                return Err(error.about(name));
            }
        })
    }
}

#[derive(Debug)]
pub struct Funnel {
    pub mode: Mode,
    pub window: i64,
    pub steps: usize,
}

impl Funnel {
    pub(super) fn steps_reached(&self, sorted: &[Event]) -> usize {
        match self.mode {
            Mode::Default => self.longest_chain(sorted.chunks(1)),
            Mode::Increase => self.longest_chain(sorted.chunk_by(|a, b| a.time == b.time)),
            Mode::Deduplication | Mode::Fixed => {
                let starts = (0..sorted.len()).filter(|start| sorted[*start].meets(0));
                starts.map(|start| self.unbroken_chain(&sorted[start..])).max().unwrap_or(0)
            }
        }
    }

    /// A chain takes at most one step from each of `moments`, whose events have one time.
    fn longest_chain<'a>(&self, moments: impl Iterator<Item = &'a [Event]>) -> usize {
        // For each step, the latest start of a chain that has reached it. That one has the most time left.
        let mut starts = [0; MAX_CONDITIONS];
        let mut reached = 0;
        for moment in moments {
            let conditions = moment.iter().fold(0, |all, event| all | event.conditions);
            let event = Event { time: moment[0].time, conditions };
            // Later steps go first, so that each sees the chains as they were before this moment.
            for step in (0..=reached).rev().filter(|step| event.meets(*step)) {
                let start = if step == 0 { event.time } else { starts[step - 1] };
                if event.time.saturating_sub(start) <= self.window {
                    starts[step] = start;
                    reached = reached.max(step + 1);
                }
            }
            if reached == self.steps {
                break;
            }
        }
        reached
    }

    /// The chain that starts with the first of `events`.
    fn unbroken_chain(&self, events: &[Event]) -> usize {
        let is_in_window = |event: &&Event| event.time.saturating_sub(events[0].time) <= self.window;
        let mut reached = 1;
        for event in events[1..].iter().take_while(is_in_window) {
            if reached == self.steps {
                break;
            } else if event.meets(reached) {
                reached += 1;
            } else if self.mode == Mode::Fixed || (0..reached).any(|step| event.meets(step)) {
                break;
            }
        }
        reached
    }
}
