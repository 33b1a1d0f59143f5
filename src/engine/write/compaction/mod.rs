//! One pass of key compaction: reads the keys of the whole table, and takes out the rows that lose.

mod deduplicate;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::catalog::TableProvider;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use self::deduplicate::{Duplicates, Entry, KeyDeduplicator, SegmentRole};
use super::rows::{self, Subject};
use crate::engine::session::Context;
use crate::error::{Context as _, Error, Result, bail};
use crate::scan::{Predicate, ScanOptions, SegmentTable};
use crate::sql;
use crate::sql::Qualifier;
use crate::table::cleaning::{Compaction, Seen, Zones};
use crate::table::schema::sql_type;
use crate::table::{Change, Definition, RowId, RowSet, Snapshot};

/// Refuses a key, order or tombstone that a pass could not use.
pub fn check(context: &Context, definition: &Definition, policy: &Compaction) -> Result<()> {
    Encoder::new(context, definition, policy).map(drop)
}

/// What the later steps of a `CLEAN` need to know of a pass. Segments are named by path.
#[derive(Default)]
pub struct Outcome {
    pub removed: u64,
    /// Those whose tombstones delete rows in the tail.
    pub guards: HashSet<String>,
    /// Those that lose every row.
    pub emptied: HashSet<String>,
}

pub struct Pass<'a> {
    base: &'a Arc<Snapshot>,
    zones: Zones<'a>,
    duplicates: Duplicates,
}

impl<'a> Pass<'a> {
    pub async fn decide(
        context: &Context,
        base: &'a Arc<Snapshot>,
        policy: &Compaction,
        zones: Zones<'a>,
    ) -> Result<Self> {
        if policy.order.is_empty() {
            bail!("{}", Compaction::NO_ORDER);
        }
        let role = |segment| match zones.is_in_tail(segment) {
            true => SegmentRole::InTail,
            false => SegmentRole::Cleanable { has_spent_tombstones: zones.has_spent_tombstones(segment) },
        };
        let mut segments: Vec<_> =
            base.segments.iter().map(|segment| (segment.clone(), role(segment))).collect();
        // Unused segments matter only to a tombstone that is about to go.
        if base.segments.iter().any(|segment| zones.has_spent_tombstones(segment)) {
            segments.extend(
                base.manifest().await?.unused.iter().map(|each| (each.segment.clone(), SegmentRole::Unused)),
            );
        }
        let mut sizes = Vec::new();
        for (segment, role) in &segments {
            let rows =
                base.table.count_rows(segment, &base.definition.columns).await? + segment.deleted_rows();
            sizes.push((*role, rows));
        }
        let deduplicator = Arc::new(KeyDeduplicator::new(sizes, &context.job));
        let encoder = Arc::new(Encoder::new(context, &base.definition, policy)?);
        let table = SegmentTable::of(base, ScanOptions::PLAIN, &context.job)
            .only(segments.into_iter().map(|(segment, _)| segment).collect())
            .with_row_ids();
        let columns = [&encoder.columns[..], &[base.definition.fields.len()]].concat();
        let rows = execute_stream(
            table.scan(context.state.as_ref(), Some(&columns), &[], None).await?,
            context.state.task_ctx(),
        )?;
        let enter = |batch: RecordBatch| {
            let encoder = encoder.clone();
            let deduplicator = deduplicator.clone();
            async move { tokio::task::spawn_blocking(move || encoder.insert(&batch, &deduplicator)).await? }
        };
        rows.err_into::<Error>().try_for_each_concurrent(context.job.budget.threads, enter).await?;
        Ok(Self {
            base,
            zones,
            duplicates: tokio::task::spawn_blocking(move || deduplicator.finish()).await??,
        })
    }

    pub fn outcome(&self) -> Outcome {
        let path = |number: &usize| self.base.segments[*number].path().to_owned();
        let losers = &self.duplicates.losers;
        let is_emptied =
            |number: &&usize| self.base.segments[**number].rows() == Some(losers.0[*number].len());
        Outcome {
            removed: losers.len(),
            guards: self.duplicates.guards.iter().map(path).collect(),
            emptied: losers.0.keys().filter(is_emptied).map(path).collect(),
        }
    }

    /// Writes the segments that lose a row, and notes that all but the tail are clean.
    pub async fn stage(mut self, context: &Context) -> Result<(Change, Outcome)> {
        let mut outcome = self.outcome();
        let mut clean = self.zones.clean.clone();
        // A rewrite merges segments, so those whose tombstones differ in age are rewritten apart.
        let mut groups = BTreeMap::<(Seen, bool), RowSet>::new();
        for (number, segment) in
            self.base.segments.iter().enumerate().filter(|(_, each)| !self.zones.is_in_tail(each))
        {
            let since =
                self.zones.seen(segment).and_then(|seen| seen.tombstones_since).unwrap_or(self.zones.now);
            let seen =
                Seen { tombstones_since: self.duplicates.with_tombstones.contains(&number).then_some(since) };
            clean.segments.insert(segment.path().to_owned(), seen);
            if let Some(rows) = self.duplicates.losers.0.remove(&number) {
                groups
                    .entry((seen, self.duplicates.guards.contains(&number)))
                    .or_default()
                    .0
                    .insert(number, rows);
            }
        }
        let mut change = Change::new("CLEAN").parameter("step", "compact");
        let subject = Subject::new(self.base, Qualifier::alias("compacted"));
        for ((seen, is_guard), rows) in groups {
            let part = rows::delete(context, &subject, rows).await?;
            let paths = || part.new_files.iter().map(|file| file.path().to_owned());
            clean.segments.extend(paths().map(|path| (path, seen)));
            outcome.guards.extend(paths().filter(|_| is_guard));
            change.absorb(part);
        }
        change.compacted = (outcome.removed > 0 || clean != self.zones.clean).then_some(clean);
        change.reads = self.base.reads_only_these().await?;
        change.metrics.insert("numCompactedRows", outcome.removed);
        Ok((change, outcome))
    }
}

/// Turns rows into entries, whose keys and orders compare as bytes.
struct Encoder {
    /// The table's columns that it needs, ascending.
    columns: Vec<usize>,
    key: Sorted,
    /// How many of the key's columns are the user's, in which a NULL means no key.
    own_key_columns: usize,
    order: Sorted,
    tombstone: Option<Predicate>,
}

/// Some of the table's columns, as one string of bytes for each row. NULL sorts first.
struct Sorted(Vec<usize>, RowConverter);

impl Sorted {
    fn new(property: &str, columns: Vec<usize>, definition: &Definition) -> Result<Self> {
        let fields = || columns.iter().map(|column| definition.schema().field(*column));
        let sort_field = |field: &arrow::datatypes::Field| SortField::new(field.data_type().clone());
        if let Some(field) = fields().find(|field| !RowConverter::supports_fields(&[sort_field(field)])) {
            bail!(
                "the property {property} names {}, and values of {} cannot be compared",
                field.name(),
                sql_type(field.data_type())
            );
        }
        let converter = RowConverter::new(fields().map(sort_field).collect())?;
        Ok(Self(columns, converter))
    }
}

impl Encoder {
    fn new(context: &Context, definition: &Definition, policy: &Compaction) -> Result<Self> {
        let compile =
            |text: &String| context.for_stored().predicate(sql::parse_expr(text)?, definition.schema());
        let tombstone = policy
            .tombstone
            .as_ref()
            .map(compile)
            .transpose()
            .context(|| "the property compaction.tombstone")?;
        let key = Sorted::new(
            Definition::KEY,
            policy.key.iter().copied().chain(policy.partition).collect(),
            definition,
        )?;
        let order = Sorted::new(Definition::ORDER, policy.order.clone(), definition)?;
        let mut columns: Vec<usize> = key
            .0
            .iter()
            .chain(&order.0)
            .chain(tombstone.iter().flat_map(|test| test.columns()))
            .copied()
            .collect();
        columns.sort_unstable();
        columns.dedup();
        Ok(Self { columns, key, own_key_columns: policy.key.len(), order, tombstone })
    }

    /// `batch` has [`Self::columns`], and then the row ids.
    fn insert(&self, batch: &RecordBatch, deduplicator: &KeyDeduplicator) -> Result<()> {
        let pick = |columns: &[usize]| -> Vec<ArrayRef> {
            columns
                .iter()
                .map(|column| batch.column(self.columns.partition_point(|each| each < column)).clone())
                .collect()
        };
        let key_arrays = pick(&self.key.0);
        let keys = self.key.1.convert_columns(&key_arrays)?;
        let orders = self.order.1.convert_columns(&pick(&self.order.0))?;
        let tombstones =
            self.tombstone.as_ref().map(|test| test.evaluate(pick(test.columns()), batch.num_rows()));
        let tombstones = tombstones.transpose().context(|| "the property compaction.tombstone")?;
        let nulls: Vec<_> =
            key_arrays[..self.own_key_columns].iter().filter_map(|array| array.logical_nulls()).collect();
        let ids = batch.column(self.columns.len()).as_primitive::<UInt64Type>();
        let keyed = (0..batch.num_rows()).filter(|row| nulls.iter().all(|nulls| nulls.is_valid(*row)));
        deduplicator.insert(keyed.map(|row| {
            Entry {
                row: RowId(ids.value(row)),
                is_tombstone: tombstones
                    .as_ref()
                    .is_some_and(|found| arrow::array::Array::is_valid(found, row) && found.value(row)),
                key: keys.row(row).data(),
                order: orders.row(row).data(),
            }
        }))
    }
}
