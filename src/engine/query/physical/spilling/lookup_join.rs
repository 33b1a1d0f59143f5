//! A join whose build side has one row at most for each of a range of numbers, as a table of ids has.
//!
//! A bit for each number says whether it has a row, and the count of bits before it says which. So nothing is
//! hashed or compared, and where every probed row has its match, its columns are passed on as they are.

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};

use crate::cpu::{count_ones, set_positions, vectorized};
use crate::scan::{extremes, integers};

/// The range may have this many numbers for each row, or else [`SMALL_RANGE`] in all.
const NUMBERS_PER_ROW: u64 = 128;
const SMALL_RANGE: u64 = 1 << 17;

const NO_ROW: u32 = u32::MAX;

pub struct LookupJoin {
    kind: JoinType,
    /// On the probe side.
    key: PhysicalExprRef,
    built: RecordBatch,
    least: i64,
    /// For each 64 numbers from `least` on, and one more that is empty for all others.
    blocks: Vec<Block>,
    /// The rows of `built` in the order of their keys, and then [`NO_ROW`].
    rows: Vec<u32>,
    schema: SchemaRef,
    /// Where each column of `schema` comes from.
    sources: Vec<ColumnIndex>,
}

#[derive(Clone, Copy, Default)]
struct Block {
    present: u64,
    /// How many keys the earlier blocks have.
    before: u32,
}

impl LookupJoin {
    /// `None` if the join or the rows of its build side are of another kind.
    pub fn new(join: &HashJoinExec, batches: &[RecordBatch]) -> Result<Option<Self>> {
        let kind = *join.join_type();
        let is_suited =
            matches!(kind, JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti);
        let ([(built_key, key)], None, None, true) = (join.on(), join.filter(), join.fetch(), is_suited)
        else {
            return Ok(None);
        };
        let evaluate = |batch: &RecordBatch| built_key.evaluate(batch)?.into_array(batch.num_rows());
        let keys: Vec<ArrayRef> = batches.iter().map(evaluate).collect::<Result<_>>()?;
        let nulls_match = join.null_equality() == NullEquality::NullEqualsNull;
        if nulls_match && keys.iter().any(|keys| keys.null_count() > 0) {
            return Ok(None);
        }
        let Some((least, blocks, rows)) = index(&keys) else { return Ok(None) };

        let left = join.left().schema();
        let (_, mut sources) = build_join_schema(&left, &join.right().schema(), &kind);
        if let Some(projection) = &join.projection {
            sources = projection.iter().map(|column| sources[*column].clone()).collect();
        }
        let built = concat_batches(&left, batches)?;
        Ok(Some(Self { kind, key: key.clone(), built, least, blocks, rows, schema: join.schema(), sources }))
    }

    pub fn probe(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys = self.key.evaluate(batch)?.into_array(batch.num_rows())?;
        let Some(numbers) = integers(&keys) else {
            return internal_err!("the keys of a join differ in type");
        };
        let matches = self.rows_of(&numbers);
        let mut has_match = BooleanBuffer::collect_bool(matches.len(), |row| matches[row] != NO_ROW);
        if let Some(nulls) = keys.nulls() {
            has_match &= nulls.inner();
        }
        let (matches, kept) = match self.kind {
            JoinType::Right => {
                // Not every type's `take` passes over what lies under a NULL.
                let rows = matches.iter().map(|row| if *row == NO_ROW { 0 } else { *row }).collect();
                (UInt32Array::new(rows, Some(has_match.into())), None)
            }
            JoinType::RightAnti => (matches.into(), Some(!&has_match)),
            _ => (matches.into(), Some(has_match)),
        };
        let kept = kept.map(|kept| (count_ones(&kept), kept)).filter(|(count, _)| *count < batch.num_rows());
        let kept = kept.map(|(count, kept)| UInt32Array::from(set_positions(&kept, count)));
        let matches = match &kept {
            Some(kept) => kept.unary(|row| matches.value(row as usize)),
            None => matches,
        };

        let column = |source: &ColumnIndex| match (source.side, &kept) {
            (JoinSide::Left, _) => take(self.built.column(source.index), &matches, None),
            (_, Some(kept)) => take(batch.column(source.index), kept, None),
            (_, None) => Ok(batch.column(source.index).clone()),
        };
        let columns = self.sources.iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(matches.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }

    /// The row of `built` that has each key, or [`NO_ROW`].
    fn rows_of(&self, keys: &[i64]) -> Vec<u32> {
        let Self { least, blocks, rows, .. } = self;
        let mut found = vec![0; keys.len()];
        vectorized(
            #[inline(always)]
            || {
                for (found, key) in found.iter_mut().zip(keys) {
                    let offset = key.wrapping_sub(*least) as u64;
                    let block = blocks[(offset / 64).min(blocks.len() as u64 - 1) as usize];
                    let is_present = block.present >> (offset % 64) & 1 == 1;
                    *found = rows[if is_present { block.rank_of(offset) } else { rows.len() - 1 }];
                }
            },
        );
        found
    }
}

impl Block {
    /// How many keys are less than the one at `offset`, which falls in this block.
    #[inline(always)]
    fn rank_of(self, offset: u64) -> usize {
        (self.before + (self.present & ((1 << (offset % 64)) - 1)).count_ones()) as usize
    }
}

/// The least key, the blocks and the rows of a [`LookupJoin`]. `None` unless the keys are numbers that
/// lie close together and differ.
fn index(keys: &[ArrayRef]) -> Option<(i64, Vec<Block>, Vec<u32>)> {
    let numbers: Vec<_> = keys.iter().map(|keys| integers(keys)).collect::<Option<_>>()?;
    let count = u32::try_from(keys.iter().map(Array::len).sum::<usize>()).ok()?;
    let (least, greatest) = extremes(keys)?;
    let range = Some(greatest.abs_diff(least))
        .filter(|it| *it < SMALL_RANGE.max(u64::from(count) * NUMBERS_PER_ROW))?;
    // Each row that has a key, with the offset of that.
    let offsets = || {
        let in_batches = keys.iter().zip(&numbers).flat_map(|(keys, numbers)| {
            numbers.iter().enumerate().map(|(row, key)| keys.is_valid(row).then_some(key.abs_diff(least)))
        });
        (0u32..).zip(in_batches).filter_map(|(row, offset)| Some((row, offset?)))
    };

    let mut blocks = vec![Block::default(); range as usize / 64 + 2];
    for (_, offset) in offsets() {
        let present = &mut blocks[offset as usize / 64].present;
        if *present >> (offset % 64) & 1 == 1 {
            return None;
        }
        *present |= 1 << (offset % 64);
    }
    let mut before = 0;
    for block in &mut blocks {
        block.before = before;
        before += block.present.count_ones();
    }
    let mut rows = vec![NO_ROW; before as usize + 1];
    offsets().for_each(|(row, offset)| rows[blocks[offset as usize / 64].rank_of(offset)] = row);
    Some((least, blocks, rows))
}
