//! The table properties that drive `CLEAN`, under Kafka's names, checked as a whole.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::rules::{self, Rule};
use super::{age, time_column};
use crate::error::{Context, Result, bail, invalid};
use crate::table::schema::{column_position, find_field, same_name};
use crate::table::{Definition, Reason, Unused};
use crate::time::Instant;

const DAY_MILLIS: i64 = 86_400_000;

/// The spellings of the time limit, each with its unit in milliseconds. The first that is set counts.
const TIME_LIMITS: [(&str, i64); 6] = [
    ("retention.ms", 1),
    ("retention.minutes", 60_000),
    ("retention.hours", 3_600_000),
    ("log.retention.ms", 1),
    ("log.retention.minutes", 60_000),
    ("log.retention.hours", 3_600_000),
];
const SIZE_LIMITS: [(&str, i64); 2] = [("retention.bytes", 1), ("log.retention.bytes", 1)];

pub const PROPERTIES: &[&str] = &[
    "cleanup.policy",
    "retention.ms",
    "retention.minutes",
    "retention.hours",
    "retention.bytes",
    "retention.keep.active",
    "retention.rules",
    "retention.strict",
    "log.retention.ms",
    "log.retention.minutes",
    "log.retention.hours",
    "log.retention.bytes",
    "file.delete.delay.ms",
    Definition::KEY,
    Definition::ORDER,
    "compaction.tombstone",
    "delete.retention.ms",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
];

#[derive(Debug)]
pub struct Policy {
    pub retention: Option<Retention>,
    pub compaction: Option<Compaction>,
    /// Milliseconds from a segment's expiry to its kill.
    pub kill_delay: i64,
    /// What is allowed, and probably not meant.
    pub remarks: Vec<String>,
}

#[derive(Debug)]
pub struct Retention {
    pub(super) millis: Option<Limit>,
    pub(super) bytes: Option<Limit>,
    pub(super) rules: Vec<Rule>,
    pub(super) keeps_active: bool,
    /// Whether no copy of an expired row may outlive the kill.
    pub is_strict: bool,
}

#[derive(Debug)]
pub(super) struct Limit {
    pub amount: i64,
    /// The property and its value, for messages.
    pub source: String,
}

#[derive(Debug)]
pub struct Compaction {
    pub key: Vec<usize>,
    /// Empty if the table has nothing to order by.
    pub order: Vec<usize>,
    /// Offsets of different partitions cannot be compared, so this column keeps their keys apart.
    pub partition: Option<usize>,
    /// The text of a condition.
    pub tombstone: Option<String>,
    /// These three are in milliseconds.
    pub(super) tombstone_life: i64,
    pub(super) min_lag: i64,
    pub(super) max_lag: i64,
    pub(super) dirty_ratio: f64,
}

impl Policy {
    pub fn of(definition: &Definition) -> Result<Self> {
        let mut reader = Reader { definition, remarks: Vec::new() };
        let words = definition.property("cleanup.policy").unwrap_or("delete").to_lowercase();
        let words: Vec<&str> = words.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        if let Some(word) = words.iter().find(|word| !["delete", "compact"].contains(word)) {
            bail!("the property cleanup.policy must be delete, compact or 'compact,delete', not '{word}'");
        }
        let retention = reader.retention()?;
        let compaction = reader.compaction()?;
        let has_limit =
            retention.millis.is_some() || retention.bytes.is_some() || !retention.rules.is_empty();
        let deletes = words.contains(&"delete");
        let compacts = words.contains(&"compact");
        if has_limit && !deletes {
            reader
                .remarks
                .push("the retention properties have no effect until cleanup.policy includes delete".into());
        }
        if retention.is_strict && !has_limit {
            reader.remarks.push(
                "the property retention.strict has no effect until a limit such as retention.hours is set"
                    .into(),
            );
        }
        if compacts && compaction.key.is_empty() {
            bail!("the property cleanup.policy is compact, which needs a key; set {} too", Definition::KEY);
        }
        if compacts && compaction.order.is_empty() {
            reader.remarks.push(Compaction::NO_ORDER.into());
        }
        Ok(Self {
            retention: (deletes && has_limit).then_some(retention),
            compaction: compacts.then_some(compaction),
            kill_delay: reader.millis("file.delete.delay.ms", 0)?.unwrap_or(DAY_MILLIS),
            remarks: reader.remarks,
        })
    }

    /// Whether an unused segment has waited long enough. Only those that retention hid ever have.
    pub fn kills(&self, unused: &Unused, now: Instant) -> bool {
        unused.mark.reason == Reason::Expired && age(unused.mark.since, now) >= self.kill_delay
    }
}

impl Compaction {
    pub const NO_ORDER: &str = "key compaction cannot tell which row of a key is the latest: the table has no time column and no _offset. Set the property compaction.order";
}

/// For how many milliseconds a table remembers that a key was deleted.
pub fn tombstone_life(definition: &Definition) -> Result<i64> {
    Ok(Reader { definition, remarks: Vec::new() }.millis("delete.retention.ms", 0)?.unwrap_or(DAY_MILLIS))
}

struct Reader<'a> {
    definition: &'a Definition,
    remarks: Vec<String>,
}

impl Reader<'_> {
    fn value<T: FromStr + PartialOrd>(
        &self,
        key: &str,
        range: RangeInclusive<T>,
        wanted: &str,
    ) -> Result<Option<T>> {
        let parse = |text: &str| {
            let value = text.trim().to_lowercase().parse().ok().filter(|value| range.contains(value));
            value.ok_or_else(|| invalid!("the property {key} must be {wanted}, not '{text}'"))
        };
        self.definition.property(key).map(parse).transpose()
    }

    fn millis(&self, key: &str, least: i64) -> Result<Option<i64>> {
        self.value(key, least..=i64::MAX, &format!("a whole number of milliseconds from {least} up"))
    }

    /// A negative amount is no limit.
    fn limit(&mut self, spellings: &[(&str, i64)], least: i64) -> Result<Option<Limit>> {
        let mut first: Option<Limit> = None;
        for (key, unit) in spellings {
            let Some(count) = self.value(key, least..=i64::MAX, "a whole number, or -1 for no limit")? else {
                continue;
            };
            match &first {
                Some(first) => {
                    self.remarks.push(format!("the property {key} has no effect beside {}", first.source))
                }
                None => {
                    first = Some(Limit {
                        amount: count.saturating_mul(*unit),
                        source: format!("{key} = {count}"),
                    })
                }
            }
        }
        Ok(first.filter(|limit| limit.amount >= 0))
    }

    fn retention(&mut self) -> Result<Retention> {
        let rules = self.definition.property("retention.rules").map(rules::parse).transpose();
        let flag = |key| self.value(key, false..=true, "true or false");
        let is_strict = flag("retention.strict")?.unwrap_or(false);
        let keeps_active = flag("retention.keep.active")?.unwrap_or(true) && !is_strict;
        Ok(Retention {
            millis: self.limit(&TIME_LIMITS, -1)?,
            bytes: self.limit(&SIZE_LIMITS, i64::MIN)?,
            rules: rules.context(|| "the property retention.rules")?.unwrap_or_default(),
            keeps_active,
            is_strict,
        })
    }

    fn columns(&self, key: &str) -> Result<Vec<usize>> {
        let names = self.definition.column_list(key).unwrap_or_default().into_iter();
        let positions = names.map(|name| column_position(&self.definition.fields, name));
        positions.collect::<Result<_>>().context(|| format!("the property {key}"))
    }

    fn compaction(&self) -> Result<Compaction> {
        let fields = self.definition.schema().fields();
        let mut order = self.columns(Definition::ORDER)?;
        if order.is_empty() {
            order.extend(find_field(fields, "_offset").or_else(|| time_column(self.definition)));
        }
        let is_by_offset = order.first().is_some_and(|first| same_name(fields[*first].name(), "_offset"));
        let min_lag = self.millis("min.compaction.lag.ms", 0)?.unwrap_or(0);
        let max_lag = self.millis("max.compaction.lag.ms", 1)?.unwrap_or(i64::MAX);
        if min_lag > max_lag {
            bail!(
                "the property min.compaction.lag.ms, {min_lag}, cannot exceed max.compaction.lag.ms, {max_lag}"
            );
        }
        Ok(Compaction {
            key: self.columns(Definition::KEY)?,
            order,
            partition: find_field(fields, "_partition").filter(|_| is_by_offset),
            tombstone: self.definition.property("compaction.tombstone").map(str::to_owned),
            tombstone_life: tombstone_life(self.definition)?,
            min_lag,
            max_lag,
            dirty_ratio: self
                .value("min.cleanable.dirty.ratio", 0.0..=1.0, "a share from 0 to 1")?
                .unwrap_or(0.5),
        })
    }
}
