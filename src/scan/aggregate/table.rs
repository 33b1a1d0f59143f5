//! Groups, with an accumulator for each of some of the aggregation's calls.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::groups::Groups;
use super::plan::Aggregation;
use super::{Attempt, Code};

/// States are merged this many at a time, so that their group numbers stay in the processor's cache.
const MERGE_STEP: usize = 32_768;

pub struct GroupTable {
    aggregation: Arc<Aggregation>,
    groups: Groups,
    /// Each with the position of its call.
    accumulators: Vec<(usize, Box<dyn GroupsAccumulator>)>,
    /// The groups of the rows in hand.
    numbers: Vec<usize>,
}

/// What some rows have added up to. The same group may be in it more than once.
pub struct Partial {
    pub len: usize,
    /// A column for each key.
    pub codes: Vec<Vec<Code>>,
    /// For some calls, by position, the columns of their accumulator's state.
    pub states: Vec<(usize, Vec<ArrayRef>)>,
}

/// Groups that are complete.
pub struct Finished {
    pub len: usize,
    pub codes: Vec<Vec<Code>>,
    /// A column for each call.
    pub results: Vec<ArrayRef>,
}

impl GroupTable {
    /// `calls` are positions.
    pub fn new(aggregation: &Arc<Aggregation>, key_count: usize, calls: &[usize]) -> Attempt<Self> {
        let accumulator = |call: &usize| Ok((*call, aggregation.calls[*call].accumulator(key_count > 0)?));
        Ok(Self {
            aggregation: aggregation.clone(),
            groups: Groups::new(key_count, !calls.is_empty(), aggregation.scan().job.budget.stripe_bytes),
            accumulators: calls.iter().map(accumulator).collect::<Attempt<_>>()?,
            numbers: Vec::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes() + self.accumulators.iter().map(|(_, it)| it.size()).sum::<usize>()
    }

    /// Adds the rows of a batch of the scan, whose keys have `codes`.
    pub fn add_rows(&mut self, codes: &[&[Code]], batch: &RecordBatch) -> Attempt<()> {
        let run_ends = self.groups.assign(codes, &mut self.numbers)?;
        for (call, accumulator) in &mut self.accumulators {
            let call = &self.aggregation.calls[*call];
            call.accumulate(
                accumulator.as_mut(),
                batch,
                &self.numbers,
                run_ends.as_deref(),
                self.groups.len(),
            )?;
        }
        Ok(())
    }

    /// DataFusion's accumulators take any group that they have been told of to have a value. So a
    /// `partial` may bring new groups only if it has states for all the calls but counts.
    pub fn add_partial(&mut self, partial: &Partial) -> Attempt<()> {
        for start in (0..partial.len).step_by(MERGE_STEP) {
            let len = MERGE_STEP.min(partial.len - start);
            let codes: Vec<&[Code]> = partial.codes.iter().map(|codes| &codes[start..][..len]).collect();
            self.groups.assign(&codes, &mut self.numbers)?;
            for (call, accumulator) in &mut self.accumulators {
                if let Some((_, state)) = partial.states.iter().find(|(of, _)| of == call) {
                    let state: Vec<ArrayRef> = state.iter().map(|field| field.slice(start, len)).collect();
                    accumulator.merge_batch(&state, &self.numbers, self.groups.len())?;
                }
            }
        }
        Ok(())
    }

    pub fn into_partial(mut self) -> Attempt<Partial> {
        let mut states = Vec::new();
        for (call, accumulator) in self.accumulators.iter_mut().filter(|_| self.groups.len() > 0) {
            states.push((*call, accumulator.state(EmitTo::All)?));
        }
        Ok(Partial { len: self.len(), codes: self.groups.codes(), states })
    }

    /// It must have all the calls, in order.
    pub fn finish(mut self) -> Attempt<Finished> {
        let mut results = Vec::new();
        for (_, accumulator) in self.accumulators.iter_mut().filter(|_| self.groups.len() > 0) {
            results.push(accumulator.evaluate(EmitTo::All)?);
        }
        Ok(Finished { len: self.len(), codes: self.groups.codes(), results })
    }
}

impl Finished {
    /// Drops the groups that the sort above the aggregation would.
    pub fn without_losers(self, aggregation: &Aggregation) -> Attempt<Self> {
        let Some((top, key)) = aggregation.top.get().filter(|(top, _)| self.len > top.count) else {
            return Ok(self);
        };
        let operands = key.columns.iter().map(|column| self.results[column - aggregation.key_count].clone());
        let values = key.evaluate(operands.collect(), self.len)?;
        let Some(threshold) = top.threshold(&top.best(&values)?)? else { return Ok(self) };
        let kept = top.contenders(&values, &threshold)?;
        let codes = self.codes.iter().map(|codes| kept.set_indices().map(|at| codes[at]).collect()).collect();
        let kept = BooleanArray::new(kept, None);
        let results = self.results.iter().map(|results| filter(results, &kept));
        Ok(Self { len: kept.true_count(), codes, results: results.collect::<Result<_, _>>()? })
    }
}
