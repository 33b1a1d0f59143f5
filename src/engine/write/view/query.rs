//! A materialized view's query, planned on the latest versions of its sources.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use sha1::{Digest, Sha1};

use crate::engine::session::Context;
use crate::engine::write::schema::fields_of;
use crate::error::{Result, bail};
use crate::sql::{self, BucketKey, ClockWatch, QueryPlan, display_name};
use crate::table::cleaning::time_column;
use crate::table::schema::StructField;
use crate::table::{Grain, Layout, Snapshot, Table};
use crate::time::{Granularity, Interval};

pub struct ViewQuery {
    /// What the plan runs in. It has none of the session's temporary names, variables or zone.
    pub context: Context,
    pub plan: QueryPlan,
    pub fields: Vec<StructField>,
    /// Every table that it reads.
    pub sources: Vec<Arc<Snapshot>>,
    pub digest: String,
    /// Whether its result changes only when a source does.
    pub is_deterministic: bool,
    /// Set if it can be computed a bucket at a time.
    pub bucket: Option<Bucket>,
}

/// The bucket of time that a view groups its one source by.
pub struct Bucket {
    pub source: Arc<Snapshot>,
    pub key: BucketKey,
    /// The view's column that holds the start of the bucket.
    pub column: usize,
}

impl Bucket {
    /// `interval`, widened to whole buckets.
    pub fn widen(&self, interval: Interval) -> Interval {
        let granularity = self.key.granularity.as_ref().filter(|_| interval != Interval::ALL);
        granularity.map_or(interval, |granularity| granularity.widen(interval))
    }

    /// Whether it goes by the same column as the source's retention and its record of removals.
    pub fn is_by_own_time(&self) -> bool {
        time_column(&self.source.definition) == Some(self.key.source)
    }
}

impl ViewQuery {
    pub async fn plan(context: &Context, view: &Table, text: &str) -> Result<Self> {
        let mut context = context.apart_from_session();
        let clock = ClockWatch::start(Arc::make_mut(&mut context.state));
        let plan = context.plan(sql::parse_query(text, None)?).await?;
        let sources = context.pinned();
        if sources.iter().any(|source| source.table.folder.url() == view.folder.url()) {
            bail!("its query reads the view itself");
        }
        let named =
            |field: &Arc<Field>| Field::new(display_name(field.name()), field.data_type().clone(), true);
        let fields = fields_of(&Schema::new(plan.schema().fields().iter().map(named).collect::<Vec<_>>()))?;
        let is_deterministic = plan.is_deterministic()? && !clock.has_seen_a_read();
        let bucket = match &sources[..] {
            [source] if is_deterministic => {
                let of_key = |(column, key)| Bucket { source: source.clone(), key, column };
                plan.bucket_keys().into_iter().map(of_key).min_by_key(|bucket| !bucket.is_by_own_time())
            }
            _ => None,
        };
        // A plan's text cuts long values short, so that of its views and macros counts too.
        let mut digest = Sha1::new_with_prefix(serde_json::to_vec(&(&fields, &*context.expanded.lock()))?);
        // Optimized, it names only the columns that it reads. So a new column in a source changes nothing.
        for part in sql::optimize(&plan, &context.state, true)?.plans() {
            digest.update(part.display_indent_schema().to_string());
        }
        let digest = digest.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { context, plan, fields, sources, digest, is_deterministic, bucket })
    }

    /// Chunks of one bucket each, or of the source's grain if that is coarser. A chunk needs a time, so
    /// there are none unless the source has that rule too.
    pub fn default_layout(&self) -> Layout {
        let grain = self.bucket.as_ref().and_then(|Bucket { source, key, column }| {
            let own = &source.definition;
            let grain = own.layout.grain.as_ref().filter(|_| own.columns.time == Some(key.source))?;
            let choices = [&grain.granularity].into_iter().chain(&key.granularity);
            let coarsest = choices.max_by_key(|it: &&Granularity| it.period().mean_micros())?;
            Some(Grain { granularity: coarsest.clone(), column: self.fields[*column].name.clone() })
        });
        Layout { grain, ..Layout::default() }
    }
}
