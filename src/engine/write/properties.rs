//! Checks table properties as they are set, so that a mistake shows then and not on a later day.

use super::compaction;
use super::expressions::Expressions;
use crate::engine::session::Context;
use crate::error::{Error, Result, bail, did_you_mean, invalid};
use crate::index;
use crate::table::cleaning::{self, Policy};
use crate::table::features::column_rules::Identity;
use crate::table::features::{commit_times, mapping, row_tracking, widening};
use crate::table::schema::column_position;
use crate::table::{Definition, Duration, Properties, feed};

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Positive,
    /// A whole number from 0, or -1 for all.
    Count,
    OneOf(&'static [&'static str]),
    /// Delta's `interval 7 days`.
    Duration,
    Any,
}

/// Statements written for Spark give these beside a feature. They are checked, and not stored.
const VERSIONS: [&str; 2] = ["delta.minReaderVersion", "delta.minWriterVersion"];

/// The `delta.` and `lakesh.` properties that can be set. Any other prefix is the user's own.
const KNOWN: &[(&str, Kind)] = &[
    (Definition::APPEND_ONLY, Kind::Boolean),
    ("delta.enableChangeDataFeed", Kind::Boolean),
    ("delta.enableDeletionVectors", Kind::Boolean),
    ("delta.enableExpiredLogCleanup", Kind::Boolean),
    (commit_times::PROPERTY, Kind::Boolean),
    (row_tracking::PROPERTY, Kind::Boolean),
    (widening::PROPERTY, Kind::Boolean),
    (mapping::PROPERTY, Kind::OneOf(&["none", "name", "id"])),
    (VERSIONS[0], Kind::Positive),
    (VERSIONS[1], Kind::Positive),
    (Definition::STATS_COLUMNS, Kind::Any),
    (Definition::STATS_COUNT, Kind::Count),
    ("delta.checkpointInterval", Kind::Positive),
    ("delta.targetFileSize", Kind::Positive),
    (Definition::FILE_RETENTION, Kind::Duration),
    ("delta.logRetentionDuration", Kind::Duration),
    (Definition::LABEL_RETENTION, Kind::Duration),
    (Definition::LOG_RETENTION, Kind::Duration),
    (Definition::INDEX_COLUMNS, Kind::Any),
    (Definition::KEEP_EXPIRED, Kind::Boolean),
];

/// The properties that have an effect.
pub fn names() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|(name, _)| *name).chain(cleaning::PROPERTIES.iter().copied())
}

/// A key as the log must spell it. One that users may not touch is an error.
pub fn canonical_key(key: &str) -> Result<String> {
    let lower = key.to_lowercase();
    match KNOWN.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
        Some((name, _)) => Ok((*name).to_owned()),
        None if lower.starts_with(Definition::CONSTRAINT_PREFIX) => Ok(lower),
        None if cleaning::PROPERTIES.contains(&lower.as_str()) => Ok(lower),
        None if lower.starts_with("delta.") || lower.starts_with("lakesh.") => {
            bail!(
                "the property {key} is reserved or not supported{}",
                did_you_mean(key, KNOWN.iter().map(|(name, _)| name))
            )
        }
        None => Ok(key.to_owned()),
    }
}

/// Properties as a user gave them, with their keys and values checked and spelt for the log.
pub fn checked(given: Properties) -> Result<Properties> {
    let check = |(key, value): (String, String)| {
        let key = canonical_key(&key)?;
        let kind = KNOWN.iter().find(|(name, _)| *name == key).map_or(Kind::Any, |(_, kind)| *kind);
        let lower = value.trim().to_lowercase();
        let wanted = match kind {
            Kind::Any => return Ok((key, value)),
            Kind::Boolean if lower.parse::<bool>().is_err() => "true or false",
            Kind::Positive if !lower.parse::<i32>().is_ok_and(|number| number > 0) => {
                "a whole number above 0"
            }
            Kind::Count if !lower.parse::<i32>().is_ok_and(|number| number >= -1) => {
                "a whole number, or -1 for all"
            }
            Kind::OneOf(words) if !words.contains(&lower.as_str()) => &format!("one of {}", words.join(", ")),
            Kind::Duration => match Duration::parse(&lower) {
                None => "a duration such as 'interval 7 days'",
                Some(duration) if !Duration::is_plain(&lower) => return Ok((key, duration.to_string())),
                Some(_) => return Ok((key, lower)),
            },
            _ => return Ok((key, lower)),
        };
        bail!("the property {key} must be {wanted}, not '{value}'")
    };
    given.into_iter().map(check).collect()
}

/// A definition as a statement has `typed` it, checked and in the form that the log keeps. `before` is
/// the table as it was.
pub fn settled(context: &Context, before: Option<&Definition>, typed: &Definition) -> Result<Definition> {
    if before.is_some_and(|before| typed.has_shape_of(before)) {
        return Ok(typed.clone());
    }
    check(context, before, typed)?;
    let definition = Expressions::of(context, typed).stored(before)?;
    let protocol = &definition.protocol;
    let mut properties = definition.properties().clone();
    for (key, needed) in VERSIONS.into_iter().zip([protocol.min_reader_version, protocol.min_writer_version])
    {
        if properties.remove(key).and_then(|asked| asked.parse().ok()) > Some(needed) {
            bail!(
                "the table needs only {key} = {needed}, and gets the lowest that serves; leave the property out"
            );
        }
    }
    definition.altered(definition.fields.clone(), definition.layout.clone(), properties)
}

/// Checks a table's properties against each other and against its columns.
fn check(context: &Context, before: Option<&Definition>, definition: &Definition) -> Result<()> {
    check_columns(definition)?;
    check_view(definition)?;
    let is_new = |key: &str| before.and_then(|before| before.property(key)) != definition.property(key);
    if definition.is_on(row_tracking::PROPERTY) && definition.is_on(row_tracking::SUSPENDED) {
        bail!("row tracking cannot be turned on while another tool has set {}", row_tracking::SUSPENDED);
    }
    for path in definition.column_list(Definition::STATS_COLUMNS).into_iter().flatten() {
        if is_new(Definition::STATS_COLUMNS) && column_position(&definition.fields, path).is_err() {
            let column = path.split('.').next().unwrap_or(path).trim_matches('`');
            column_position(&definition.fields, column)
                .map_err(|error| error.context(format!("the property {}", Definition::STATS_COLUMNS)))?;
        }
    }
    for key in definition
        .properties()
        .keys()
        .filter(|key| is_new(key) && !cleaning::PROPERTIES.contains(&key.as_str()))
    {
        let hint = did_you_mean(key, cleaning::PROPERTIES);
        if !hint.is_empty() {
            context.job.warn(format!("the property {key} is stored, and has no effect{hint}"));
        }
    }
    let changes_policy = cleaning::PROPERTIES.iter().any(|key| is_new(key));
    let policy = Policy::of(definition);
    // A bad value that another tool stored must not be in the way of other changes.
    if !changes_policy && policy.is_err() {
        return Ok(());
    }
    let policy = policy?;
    if changes_policy {
        policy.remarks.iter().for_each(|remark| context.job.warn(remark));
    }
    policy.compaction.iter().try_for_each(|policy| compaction::check(context, definition, policy))
}

/// A materialized view equals its query, so nothing may take rows out of it, or keep them in.
fn check_view(definition: &Definition) -> Result<()> {
    let keeps_expired = definition.is_on(Definition::KEEP_EXPIRED);
    if definition.view_query().is_none() && keeps_expired {
        bail!("the property {} is only for a materialized view", Definition::KEEP_EXPIRED);
    }
    if keeps_expired && definition.view_state()?.is_some_and(|state| !state.can_keep_expired) {
        return Err(cannot_keep_expired());
    }
    let is_unfit = |key: &&String| {
        cleaning::PROPERTIES.contains(&key.as_str())
            || (*key == Definition::APPEND_ONLY && definition.is_on(key))
    };
    match definition.properties().keys().find(is_unfit).filter(|_| definition.view_query().is_some()) {
        Some(key) => bail!("a materialized view cannot have the property {key}; set it on the view's source"),
        None => Ok(()),
    }
}

pub fn cannot_keep_expired() -> Error {
    invalid!(
        "the property {} needs a query that groups one table by a bucket of the time column that its retention goes by. Change the query or the table, or unset the property, which gives up any kept buckets",
        Definition::KEEP_EXPIRED
    )
}

fn check_columns(definition: &Definition) -> Result<()> {
    if let Some(name) = feed::COLUMNS
        .iter()
        .find(|name| definition.is_on(feed::PROPERTY) && column_position(&definition.fields, name).is_ok())
    {
        bail!("the change feed needs the name {name} for a column of its own");
    }
    let mut partitions = definition.columns.partitions().iter().map(|column| &definition.fields[*column]);
    if let Some(column) = partitions.find(|column| Identity::of(column).is_some()) {
        bail!("Delta does not allow the identity column {} to be a partition column", column.name);
    }
    for key in [Definition::KEY, Definition::ORDER] {
        for name in definition.column_list(key).unwrap_or_default() {
            column_position(&definition.fields, name)
                .map_err(|error| error.context(format!("the property {key}")))?;
        }
    }
    for name in definition.column_list(Definition::INDEX_COLUMNS).unwrap_or_default() {
        let at = column_position(&definition.fields, name)
            .map_err(|error| error.context(format!("the property {}", Definition::INDEX_COLUMNS)))?;
        if !index::can_index(definition.schema().field(at).data_type()) {
            bail!(
                "the property {} names {name}, and only strings and booleans can be indexed",
                Definition::INDEX_COLUMNS
            );
        }
    }
    Ok(())
}
