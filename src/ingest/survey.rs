//! Looks at every cell of some files, to find each column's type and spelling.
//!
//! A column gets the narrowest type that holds all its values exactly, and is text otherwise. So a late
//! row can widen a type, and `25/12/2024` on the last line settles `03/04/2024` on the first.

use std::sync::Arc;

use ahash::AHashMap;
use arrow::datatypes::{DataType, Field, Fields};
use futures::TryStreamExt;

use crate::error::{Result, bail, excerpt};
use crate::ingest::text::{self, Rows};
use crate::ingest::{Feed, ReadOptions, Reject};
use crate::job::Job;
use crate::table::schema::{MAX_COLUMNS, list_of};
use crate::time::timestamp_type;
use crate::types::number::{self, Needs};
use crate::types::{self, Cell, Readings, Spelling, date};

/// JSON below this depth, or an object with more keys than this, stays text: it is a document or a
/// dictionary rather than a record.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 256;

/// Up to this many words in a column of numbers or dates look like a slip, and get a warning.
const FEW_WORDS: usize = 2;

const BOOLEAN: u8 = 1;
const NUMBER: u8 = 2;
const DATE: u8 = 4;
const TEXT: u8 = 8;
const LIST: u8 = 16;
const OBJECT: u8 = 32;

/// Which of two conventions the values allowed.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    only_first: bool,
    only_second: bool,
}

impl Evidence {
    fn note<T>(&mut self, readings: &Readings<T>) {
        self.only_first |= readings.first.is_some() && readings.second.is_none();
        self.only_second |= readings.first.is_none() && readings.second.is_some();
    }

    fn merged(self, other: Self) -> Self {
        Self {
            only_first: self.only_first || other.only_first,
            only_second: self.only_second || other.only_second,
        }
    }

    fn is_silent(self) -> bool {
        !self.only_first && !self.only_second
    }

    fn takes_second(self) -> Option<bool> {
        (self.only_first != self.only_second).then_some(self.only_second)
    }
}

/// What has been seen in one column, or one place in nested JSON.
#[derive(Clone, Debug, Default)]
struct ValueProfile {
    kinds: u8,
    /// Whether it is a column even if it has no value.
    is_declared: bool,
    /// How many CSV fields were numbers, dates or booleans; and the first few that were words.
    typed: u64,
    words: Vec<String>,
    decimals: Evidence,
    /// Under a decimal point, and under a decimal comma.
    needs: [Needs; 2],
    has_comma: bool,
    has_spaces: bool,
    dates: Evidence,
    has_time: bool,
    element: Option<Box<ValueProfile>>,
    fields: FieldProfiles,
}

#[derive(Clone, Debug, Default)]
struct FieldProfiles {
    in_order: Vec<(String, ValueProfile)>,
    positions: AHashMap<String, usize>,
}

impl FieldProfiles {
    fn entry(&mut self, name: &str) -> &mut ValueProfile {
        let at = *self.positions.entry(name.to_lowercase()).or_insert(self.in_order.len());
        if at == self.in_order.len() {
            self.in_order.push((name.to_owned(), ValueProfile::default()));
        }
        &mut self.in_order[at].1
    }

    fn merge(&mut self, other: Self) {
        other.in_order.into_iter().for_each(|(name, profile)| self.entry(&name).merge(profile));
    }
}

impl ValueProfile {
    /// Whether `cell` cannot change anything. Once a column is text, only a table that says
    /// otherwise cares how its numbers are spelt.
    fn is_settled(&self, cell: &Cell<'_>, options: &ReadOptions) -> bool {
        self.kinds & TEXT != 0
            && options.expected.is_empty()
            && (self.words.len() > FEW_WORDS || !matches!(cell, Cell::Field(_)))
    }

    fn note(&mut self, cell: &Cell<'_>, options: &ReadOptions, depth: usize) {
        self.kinds |= match cell {
            Cell::Null => 0,
            _ if self.is_settled(cell, options) => TEXT,
            Cell::Bool(_) => BOOLEAN,
            Cell::Number(plain) => self.note_plain(plain),
            Cell::Text(text) if depth > 0 => self.note_date(
                date::read_iso(text, None)
                    .map(|moment| Readings { first: Some(moment), second: Some(moment) }),
            ),
            Cell::Text(text) => self.note_text(text, options),
            Cell::Field(text) => {
                let kind = self.note_field(text.trim(), options);
                self.typed += u64::from(kind & !TEXT != 0);
                self.words.extend((kind == TEXT && self.words.len() <= FEW_WORDS).then(|| excerpt(text)));
                kind
            }
            Cell::Json(_) if depth == MAX_DEPTH => TEXT,
            Cell::Json(json) if json.starts_with('[') => {
                let element = self.element.get_or_insert_default();
                types::elements(json)
                    .iter()
                    .flatten()
                    .for_each(|cell| element.note(cell, options, depth + 1));
                LIST
            }
            Cell::Json(_) if self.fields.in_order.len() > MAX_FIELDS => TEXT,
            Cell::Json(json) => {
                let mut seen = ahash::AHashSet::new();
                let entries = types::entries(json).unwrap_or_default();
                entries.iter().for_each(|(key, cell)| self.fields.entry(key).note(cell, options, depth + 1));
                if entries.iter().all(|(key, _)| !key.is_empty() && seen.insert(key.to_lowercase())) {
                    OBJECT
                } else {
                    TEXT
                }
            }
        };
    }

    #[inline]
    fn note_plain(&mut self, plain: &str) -> u8 {
        let needs = Needs::of(plain);
        self.needs.iter_mut().for_each(|each| each.merge(needs));
        NUMBER
    }

    fn note_field(&mut self, text: &str, options: &ReadOptions) -> u8 {
        // 007 and +4930123 are codes, and 12E345 may be one.
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let is_code = matches!(digits, [b'0', b'0'..=b'9', ..])
            || (text.starts_with('+') && number::is_plain_integer(&text[1..]));
        if text.is_empty() {
            return 0;
        }
        if number::is_plain_integer(text) && !is_code {
            return self.note_plain(text);
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return BOOLEAN;
        }
        if number::is_special(text) {
            return self.note_plain("0.0");
        }
        let readings = number::read(text);
        if is_code || (readings.first.is_none() && readings.second.is_none()) {
            return self.note_text(text, options);
        }
        self.decimals.note(&readings);
        self.has_comma |= text.contains(',');
        self.has_spaces |= text.contains(' ');
        for (needs, plain) in self.needs.iter_mut().zip([readings.first, readings.second]) {
            plain.into_iter().for_each(|plain| needs.merge(Needs::of(&plain)));
        }
        NUMBER
    }

    fn note_text(&mut self, text: &str, options: &ReadOptions) -> u8 {
        let by_format = options.date_format.as_ref().and_then(|format| format.parse(text, None));
        self.note_date(Some(
            match by_format.map(|instant| date::Moment {
                instant,
                has_time: instant.micros() % 86_400_000_000 != 0 || text.contains(':'),
            }) {
                Some(moment) => Readings { first: Some(moment), second: Some(moment) },
                None => date::read(text, None),
            },
        ))
    }

    fn note_date(&mut self, readings: Option<Readings<date::Moment>>) -> u8 {
        let Some((readings, moment)) =
            readings.and_then(|readings| Some((readings, readings.first.or(readings.second)?)))
        else {
            return TEXT;
        };
        self.dates.note(&readings);
        self.has_time |= moment.has_time;
        DATE
    }

    fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.is_declared |= other.is_declared;
        self.typed += other.typed;
        self.words.extend(other.words.into_iter().take(FEW_WORDS + 1 - self.words.len()));
        (self.decimals, self.dates) = (self.decimals.merged(other.decimals), self.dates.merged(other.dates));
        self.needs.iter_mut().zip(other.needs).for_each(|(needs, other)| needs.merge(other));
        self.has_comma |= other.has_comma;
        self.has_spaces |= other.has_spaces;
        self.has_time |= other.has_time;
        if let Some(element) = other.element {
            self.element.get_or_insert_default().merge(*element);
        }
        if self.fields.in_order.len() <= MAX_FIELDS {
            self.fields.merge(other.fields);
        }
    }

    fn data_type(&self, spelling: &Spelling) -> DataType {
        let is_torn = |evidence: Evidence| evidence.only_first && evidence.only_second;
        let nested = |profile: &Self| profile.data_type(&Spelling::default());
        match (self.kinds, &self.element) {
            (BOOLEAN, _) => DataType::Boolean,
            (NUMBER, _) if !is_torn(self.decimals) => self.number_type(spelling.decimal_comma == Some(true)),
            (DATE, _) if !is_torn(self.dates) => {
                if self.has_time {
                    timestamp_type()
                } else {
                    DataType::Date32
                }
            }
            (LIST, Some(element)) => list_of(nested(element)),
            (OBJECT, _) if (1..=MAX_FIELDS).contains(&self.fields.in_order.len()) => DataType::Struct(
                self.fields
                    .in_order
                    .iter()
                    .map(|(name, profile)| Field::new(name, nested(profile), true))
                    .collect(),
            ),
            _ => DataType::Utf8,
        }
    }

    fn number_type(&self, decimal_comma: bool) -> DataType {
        let needs = self.needs[usize::from(decimal_comma)];
        match needs {
            // Digits in threes with no decimal anywhere: a telephone number, or 192.168.100.200.
            Needs { has_fraction: false, .. }
                if self.has_spaces || (self.decimals.only_second && needs.whole_digits > 9) =>
            {
                DataType::Utf8
            }
            Needs { has_fraction: false, exceeds_bigint: false, .. } => DataType::Int64,
            Needs { has_fraction: true, exceeds_double: false, .. } => DataType::Float64,
            _ if needs.whole_digits + needs.scale <= 38 => DataType::Decimal128(38, needs.scale as i8),
            _ => DataType::Utf8,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    columns: FieldProfiles,
    pub rows: u64,
    /// The length of the rows as text.
    pub bytes: usize,
    /// The first record that gave no row.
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
            first_reject: rows.rejects.first().cloned(),
            ..Self::default()
        };
        for (at, (name, cells)) in rows.names.iter().zip(&rows.columns).enumerate() {
            let profile = survey.columns.entry(name);
            profile.is_declared |= !rows.nameless.contains(&at);
            for (_, cell) in cells {
                // The commonest cells are noted here, where it costs no call.
                match cell {
                    Cell::Null => {}
                    _ if profile.is_settled(cell, options) => {}
                    Cell::Bool(_) => profile.kinds |= BOOLEAN,
                    Cell::Number(plain) => profile.kinds |= profile.note_plain(plain),
                    _ => profile.note(cell, options, 0),
                }
            }
        }
        survey
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.rows += other.rows;
        self.bytes += other.bytes;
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
        let field = |(name, profile): &(String, ValueProfile)| match profile
            .data_type(&self.spelling(name, options))
        {
            DataType::Utf8 => Field::new(name, DataType::Utf8View, true),
            other => Field::new(name, other, true),
        };
        self.columns.in_order.iter().filter(is_real).map(field).collect()
    }

    /// Points out the columns that are text only because of a stray value, such as a row of totals.
    pub fn warn_of_stray_words(&self, job: &Job) {
        for (name, profile) in self.columns.in_order.iter().filter(|(_, profile)| {
            profile.words.len() <= FEW_WORDS && profile.typed > profile.words.len() as u64
        }) {
            if let Some(word) = profile
                .words
                .first()
                .filter(|word| !number::is_plain_integer(word.trim().trim_start_matches('+')))
            {
                job.warn(format!("the column {name} is read as text because of the value '{word}'; if that row is a total or a note, remove it, and if the value means NULL, give the option null_value"));
            }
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
            timezone: options.timezone,
        }
    }
}
