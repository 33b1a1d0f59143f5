//! Collects the events of all groups in one vector, and sorts them by group only to give them out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{Event, Question};

/// In a partial state, an event is its time and then its conditions.
const EVENT_BYTES: usize = size_of::<i64>() + size_of::<u32>();

/// An [`Event`] and its group, in 16 bytes.
#[derive(Clone, Copy, Debug)]
struct Collected {
    time: i64,
    conditions: u32,
    group: u32,
}

#[derive(Debug)]
pub struct Events {
    question: Question,
    collected: Vec<Collected>,
    group_count: usize,
}

/// Events with those of each group together, and where each group's end.
struct Grouped {
    events: Vec<Event>,
    ends: Vec<usize>,
}

impl Grouped {
    fn of(collected: &[Collected], group_count: usize) -> Self {
        let mut ends = vec![0; group_count];
        collected.iter().for_each(|each| ends[each.group as usize] += 1);
        // Each becomes its group's start, and moves on to its end as the events are placed.
        let mut start = 0;
        ends.iter_mut().for_each(|end| start += std::mem::replace(end, start));
        let mut events = vec![Event::default(); collected.len()];
        for &Collected { time, conditions, group } in collected {
            events[ends[group as usize]] = Event { time, conditions };
            ends[group as usize] += 1;
        }
        Self { events, ends }
    }

    fn into_states(self) -> ArrayRef {
        let mut bytes = Vec::with_capacity(self.events.len() * EVENT_BYTES);
        for event in self.events {
            bytes.extend_from_slice(&event.time.to_le_bytes());
            bytes.extend_from_slice(&event.conditions.to_le_bytes());
        }
        let offsets = [0].into_iter().chain(self.ends).map(|end| (end * EVENT_BYTES) as i64);
        Arc::new(LargeBinaryArray::new(OffsetBuffer::new(offsets.collect()), bytes.into(), None))
    }

    fn into_answers(mut self, question: &Question) -> ArrayRef {
        let mut start = 0;
        let answers = self.ends.into_iter().map(|end| {
            let events = &mut self.events[std::mem::replace(&mut start, end)..end];
            events.sort_unstable();
            question.answer(events)
        });
        Arc::new(Int64Array::from_iter_values(answers))
    }
}

impl Events {
    pub(super) fn new(question: Question) -> Self {
        Self { question, collected: Vec::new(), group_count: 0 }
    }

    /// The rows that matter. `values` are the times and the conditions.
    fn events_in<'a>(
        question: &Question,
        values: &'a [ArrayRef],
        filter: Option<&'a BooleanArray>,
        group_of: impl Fn(usize) -> usize + 'a,
    ) -> impl Iterator<Item = Collected> + 'a {
        let times = values[0].as_primitive::<Int64Type>();
        let conditions = values[1].as_primitive::<Int64Type>();
        let needs_every_row = question.needs_every_row();
        let matters = move |row: &usize| {
            (needs_every_row || conditions.value(*row) != 0)
                && times.is_valid(*row)
                && conditions.is_valid(*row)
                && filter.is_none_or(|filter| filter.is_valid(*row) && filter.value(*row))
        };
        (0..times.len()).filter(matters).map(move |row| Collected {
            time: times.value(row),
            conditions: conditions.value(row) as u32,
            group: group_of(row) as u32,
        })
    }

    fn take(&mut self, emit_to: EmitTo) -> Grouped {
        let count = if let EmitTo::First(count) = emit_to { count } else { self.group_count };
        let mut taken = std::mem::take(&mut self.collected);
        self.collected.extend(taken.extract_if(.., |each| each.group as usize >= count));
        self.collected.iter_mut().for_each(|each| each.group -= count as u32);
        self.group_count -= count;
        Grouped::of(&taken, count)
    }
}

impl GroupsAccumulator for Events {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        self.collected.extend(Self::events_in(&self.question, values, filter, |row| groups[row]));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.group_count = group_count;
        for (state, group) in states[0].as_binary::<i64>().iter().zip(groups) {
            for &[time @ .., a, b, c, d] in state.unwrap_or_default().as_chunks::<EVENT_BYTES>().0 {
                let time = i64::from_le_bytes(time);
                let conditions = u32::from_le_bytes([a, b, c, d]);
                self.collected.push(Collected { time, conditions, group: *group as u32 });
            }
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let events: Vec<Collected> = Self::events_in(&self.question, values, filter, |row| row).collect();
        Ok(vec![Grouped::of(&events, values[0].len()).into_states()])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.take(emit_to).into_states()])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.take(emit_to).into_answers(&self.question))
    }

    /// Giving the events out takes as much again.
    fn size(&self) -> usize {
        (self.collected.capacity() + self.collected.len()) * size_of::<Collected>()
    }
}

/// For an aggregation with no keys, or a window, which may ask for an answer and then add more rows.
#[derive(Debug)]
pub struct OneGroup(pub Events);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&Grouped::of(&self.0.collected, 1).into_states(), 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&Grouped::of(&self.0.collected, 1).into_answers(&self.0.question), 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
}
