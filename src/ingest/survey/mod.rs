//! Looks at every cell of some files, to find each column's type and spelling.
//!
//! A column gets the narrowest type that holds all its values exactly, and is text otherwise. So a late
//! row can widen a type, and `25/12/2024` on the last line settles `03/04/2024` on the first.

mod doubts;
mod evidence;
mod profile;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use futures::TryStreamExt;

use self::evidence::Evidence;
use self::profile::{DATE, FieldProfiles, NUMBER, ValueProfile};
use crate::error::{Result, bail};
use crate::ingest::text::{self, Rows};
use crate::ingest::{Feed, ReadOptions, Reject};
use crate::job::Job;
use crate::table::schema::{MAX_COLUMNS, find_field};
use crate::types::Spelling;
use crate::types::needs::NeedsByField;

#[derive(Clone, Debug, Default)]
pub struct Survey {
    columns: FieldProfiles,
    pub rows: u64,
    /// The length of the rows as text.
    pub bytes: usize,
    /// How many records gave no row, and the first of them.
    pub rejected: u64,
    pub first_reject: Option<Reject>,
}

impl Survey {
    /// Reads `feed` to its end.
    pub async fn of(feed: &Feed, options: &Arc<ReadOptions>, job: &Job) -> Result<Self> {
        Self::of_start(feed, usize::MAX, options, job).await.map(|(survey, _)| survey)
    }

    /// Reads up to `most_blocks` blocks, and says whether that was all.
    pub async fn of_start(
        feed: &Feed,
        most_blocks: usize,
        options: &Arc<ReadOptions>,
        job: &Job,
    ) -> Result<(Self, bool)> {
        let (shared, mut survey) = (options.clone(), Self::default());
        let mut blocks = text::map_rows(feed, options, job, move |rows| Ok(Self::of_block(&rows, &shared)));
        for _ in 0..most_blocks {
            let Some(block) = blocks.try_next().await? else { return Ok((survey, true)) };
            survey.merge(block)?;
        }
        Ok((survey, false))
    }

    pub fn of_block(rows: &Rows<'_>, options: &ReadOptions) -> Self {
        let mut survey = Self {
            rows: rows.len() as u64,
            bytes: rows.origins.iter().map(|(_, text)| text.len()).sum(),
            rejected: rows.rejects.len() as u64,
            first_reject: rows.rejects.first().cloned(),
            ..Self::default()
        };
        for (at, (name, cells)) in rows.names.iter().zip(&rows.columns).enumerate() {
            let profile = survey.columns.entry(name);
            profile.is_declared |= !rows.nameless.contains(&at);
            profile.is_in_sheet |= rows.is_sheet;
            profile.note_column(cells, options);
        }
        survey
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.rejected += other.rejected;
        self.first_reject = self.first_reject.take().or(other.first_reject);
        self.columns.merge(other.columns);
        if self.columns.in_order.len() > MAX_COLUMNS {
            bail!(
                "the input has more than {MAX_COLUMNS} different columns, which is the limit; pick some with jsonpaths"
            );
        }
        Ok(())
    }

    /// The columns, in order of appearance. A field with no name and no value, which a separator
    /// at the end of each line leaves, is none.
    pub fn fields(&self, options: &ReadOptions) -> Fields {
        let is_real = |(name, profile): &&(String, ValueProfile)| {
            !name.is_empty() && (profile.kinds != 0 || profile.is_declared)
        };
        let field = |(name, profile): &(String, ValueProfile)| {
            let data_type = match profile.data_type(&self.spelling(name, options)) {
                _ if options.is_all_text => DataType::Utf8View,
                _ if options.formats.reads_serials && profile.has_serials(name) => profile.type_of_serials(),
                _ if options.leaves_nulls_untyped && profile.kinds == 0 => DataType::Null,
                DataType::Utf8 => DataType::Utf8View,
                other if options.leaves_nulls_untyped => profile.with_untyped_nulls(other),
                other => other,
            };
            Field::new(name, data_type, true)
        };
        self.columns.in_order.iter().filter(is_real).map(field).collect()
    }

    /// What the numbers in each column need, whatever else it has.
    pub fn needs(&self, options: &ReadOptions) -> NeedsByField {
        let mut needs = NeedsByField::default();
        for (name, profile) in &self.columns.in_order {
            let decimal_comma = self.spelling(name, options).decimal_comma == Some(true);
            profile.list_needs(std::slice::from_ref(name), decimal_comma, &mut needs);
        }
        needs
    }

    /// Points out the columns whose types may be a surprise, except those whose type is `declared`.
    pub fn warn_of_doubts(&self, declared: &Fields, options: &ReadOptions, job: &Job) {
        for (name, profile) in &self.columns.in_order {
            let is_settled = options.is_all_text
                || find_field(declared, name).is_some()
                || (options.formats.reads_serials && profile.has_serials(name));
            profile.doubt(name).filter(|_| !is_settled).into_iter().for_each(|doubt| job.warn(doubt));
        }
    }

    /// How a column spells its values: as the options say, or as its own values show, or as those
    /// of the other columns do.
    pub fn spelling(&self, column: &str, options: &ReadOptions) -> Spelling {
        let blank = ValueProfile::default();
        let own = self
            .columns
            .positions
            .get(&column.to_lowercase())
            .map_or(&blank, |at| &self.columns.in_order[*at].1);
        let of_all = |kind: u8, evidence: fn(&ValueProfile) -> Evidence| {
            let pure = self
                .columns
                .in_order
                .iter()
                .map(|(_, profile)| profile)
                .filter(|profile| profile.kinds == kind);
            pure.map(evidence).fold(Evidence::default(), Evidence::merged)
        };
        let decimals = || {
            of_all(NUMBER, |profile| {
                if profile.decimals.only_second && !profile.has_comma {
                    Evidence::default()
                } else {
                    profile.decimals
                }
            })
        };
        let decimal_comma = match own {
            _ if !own.decimals.is_silent() => own.decimals.takes_second(),
            ValueProfile { has_comma: true, .. } => decimals().takes_second(),
            // 1.234 is taken as it stands, unless other columns have decimal commas.
            _ => (!decimals().only_second).then_some(false),
        };
        let dates = if own.dates.is_silent() { of_all(DATE, |profile| profile.dates) } else { own.dates };
        Spelling {
            decimal_comma: options.decimal_comma.or(decimal_comma),
            day_first: dates.takes_second(),
            date_format: options.date_format.clone(),
            formats: options.formats.clone(),
            timezone: options.timezone,
        }
    }
}
