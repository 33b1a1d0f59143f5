//! Follows a column through a table's history, across renames, drops, new types and restores.
//!
//! Without column mapping the log gives columns no identity, so each is numbered here when it first appears.
//! It keeps its number under its name in files, through a `RENAME COLUMN`, and through a `RESTORE` of a
//! version that had it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};

use super::type_changes::{converts, swaps_fields};
use crate::error::{Error, Result, invalid};
use crate::table::Columns;
use crate::table::features::mapping;
use crate::table::redaction::{Era, Survey};
use crate::table::schema::{find_field, nested_fields, position_of, same_name, sql_type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ColumnNumber(usize);

pub struct ColumnHistory<'a> {
    survey: &'a Survey,
    /// For each era, the number of each of its columns.
    numbers: Vec<Vec<ColumnNumber>>,
}

impl<'a> ColumnHistory<'a> {
    pub fn of(survey: &'a Survey) -> Self {
        let mut history = Self { survey, numbers: Vec::new() };
        let mut last_by_name: HashMap<String, ColumnNumber> = HashMap::new();
        let mut count = 0;
        for era in 0..survey.eras.len() {
            let mut numbers = history.inherited(era);
            for (at, field) in history.fields(era).iter().enumerate() {
                let name = field.name().to_lowercase();
                let returning =
                    last_by_name.get(&name).copied().filter(|number| !numbers.contains(&Some(*number)));
                let number = numbers[at].or(returning).unwrap_or(ColumnNumber(count));
                count = count.max(number.0 + 1);
                numbers[at] = Some(number);
                last_by_name.insert(name, number);
            }
            history.numbers.push(numbers.into_iter().flatten().collect());
        }
        history
    }

    /// The numbers that the columns of an era take from the era that it was made from.
    fn inherited(&self, era: usize) -> Vec<Option<ColumnNumber>> {
        let eras = &self.survey.eras;
        let fields = self.fields(era);
        let restored =
            eras[era].restored.and_then(|version| eras[..era].iter().rposition(|each| each.since <= version));
        let Some(parent) = restored.or(era.checked_sub(1)) else { return vec![None; fields.len()] };
        let own = &self.numbers[parent];
        let [before, now] = [parent, era].map(|era| &eras[era].definition.columns);
        let by_stored_name = |column: usize| {
            position_of((0..own.len()).map(|at| before.stored_name(at)), now.stored_name(column))
                .map(|at| own[at])
        };
        let mut numbers: Vec<Option<ColumnNumber>> = (0..fields.len()).map(by_stored_name).collect();

        let vanished: Vec<_> = own.iter().filter(|number| !numbers.contains(&Some(**number))).collect();
        let appeared: Vec<usize> = (0..fields.len()).filter(|at| numbers[*at].is_none()).collect();
        if let ("RENAME COLUMN" | "CHANGE COLUMN", [old], [new]) =
            (eras[era].operation.as_str(), &vanished[..], &appeared[..])
        {
            numbers[*new] = Some(**old);
        }
        numbers
    }

    fn fields(&self, era: usize) -> &'a Fields {
        self.survey.eras[era].definition.schema().fields()
    }

    fn position_in(&self, era: usize, number: ColumnNumber) -> Option<usize> {
        self.numbers[era].iter().position(|each| *each == number)
    }

    /// The newest column that had this name, as an era and a position in it.
    fn last_named(&self, name: &str) -> Option<(usize, usize)> {
        (0..self.numbers.len()).rev().find_map(|era| Some((era, find_field(self.fields(era), name)?)))
    }

    /// A column by a name that the latest version lacks, and the name that it has there, unless it was dropped.
    pub fn former_column(&self, name: &str) -> Option<(FieldRef, Option<String>)> {
        let latest = self.numbers.len().checked_sub(1)?;
        let (era, at) = self.last_named(name).filter(|(era, _)| *era < latest)?;
        let field = &self.fields(era)[at];
        let Some(now) = self.position_in(latest, self.numbers[era][at]).map(|at| &self.fields(latest)[at])
        else {
            return Some((field.clone(), None));
        };
        Some((Arc::new(Field::clone(now).with_name(field.name())), Some(now.name().clone())))
    }

    /// The columns that last had a dropped one, and its position among them, if dropping it left the files as they were.
    pub fn left_in_files(&self, name: &str) -> Option<(Arc<Columns>, usize)> {
        let (era, at) = self.last_named(name)?;
        let number = self.numbers[era][at];
        let (last, at) =
            (era..self.numbers.len()).rev().find_map(|era| Some((era, self.position_in(era, number)?)))?;
        let definition = &self.survey.eras[last].definition;
        (last + 1 < self.numbers.len() && definition.mapping().is_some())
            .then(|| (definition.columns.clone(), at))
    }

    /// Whether a column or field was dropped before the log starts, so that nothing tells its name.
    pub fn has_nameless_columns(&self) -> bool {
        let latest = &self.survey.latest.definition;
        let known = self.survey.eras.iter().flat_map(|era| &era.definition.fields);
        mapping::has_ids_beyond(known, latest.properties())
    }

    /// Refuses the name of a struct's field that was dropped or renamed. Fields are not followed.
    pub fn refuse_former_field(&self, name: &str) -> Result<()> {
        let count_in = |era: &Era| {
            let fields =
                era.definition.fields.iter().flat_map(|column| nested_fields(column).into_iter().skip(1));
            fields.filter(|field| same_name(&field.name, name)).count()
        };
        let eras = &self.survey.eras;
        let count_now = eras.last().map_or(0, count_in);
        match eras.iter().rposition(|era| count_in(era) > count_now) {
            Some(era) => {
                Err(self.unsearchable(era, &format!("the field {name} was dropped or renamed after that")))
            }
            None => Ok(()),
        }
    }

    /// The position in an era of the column that was last called `name`.
    pub fn source_of(&self, era: usize, name: &str) -> Option<usize> {
        let (named_in, at) = self.last_named(name)?;
        self.position_in(era, self.numbers[named_in][at])
    }

    /// The files of an era, read as if they had the columns `wanted`. One that came later is NULL. It is an
    /// error if one at the positions `needed` cannot be read truly.
    pub fn view(&self, era: usize, wanted: &Fields, needed: &[usize]) -> Result<Columns> {
        let searched: Vec<usize> =
            needed.iter().filter_map(|at| self.source_of(era, wanted[*at].name())).collect();
        let columns = self.survey.eras[era]
            .definition
            .columns
            .with_field_names_of(&self.survey.latest.definition.columns);
        let mut sources = Vec::new();
        for (at, field) in wanted.iter().enumerate() {
            let name = field.name();
            let source = self.source_of(era, name);
            let retyped = source
                .map(|at| columns.schema.field(at).data_type())
                .filter(|old| !converts(old, field.data_type()));
            let doubt = match retyped {
                Some(old) => Some(format!(
                    "there {name} is {}, and it is now {}",
                    sql_type(old),
                    sql_type(field.data_type())
                )),
                None if source.is_some_and(|at| self.has_lost_track_of_fields(era, at)) => {
                    Some(format!("a field of {name} was renamed after that"))
                }
                None => self.forerunner(era, field, source, &searched),
            };
            match doubt {
                Some(cause) if needed.contains(&at) => return Err(self.unsearchable(era, &cause)),
                Some(_) => sources.push((field.clone(), None)),
                None => sources.push((field.clone(), source)),
            }
        }
        Ok(columns.viewed_as(&sources))
    }

    /// Refuses an era in which a field of the column `name` may hold values that a condition means, and would
    /// not be read for it. `mentions` tells which names the condition has.
    pub fn check_fields(&self, era: usize, name: &str, mentions: impl Fn(&str) -> bool) -> Result<()> {
        let latest = self.numbers.len() - 1;
        let Some((then, now)) = self.source_of(era, name).zip(self.source_of(latest, name)) else {
            return Ok(());
        };
        let [before, after] = [era, latest].map(|era| &self.survey.eras[era].definition);
        let moved = before.columns.moved_fields(then, &after.columns, now);
        let fields_now = &nested_fields(&after.fields[now])[1..];
        let is_tested_whole = !fields_now.iter().any(|field| mentions(&field.name));
        for field in &moved {
            let old = &field.name;
            let is_in_use = fields_now.iter().any(|it| same_name(&it.name, old));
            let is_taken =
                moved.iter().filter_map(|it| it.later_name.as_ref()).any(|new| same_name(new, old));
            let cause = match &field.later_name {
                Some(new) if is_in_use && mentions(old) && !mentions(new) => format!(
                    "there the field {old} of {name} is the one that is now called {new}, which the condition does not test"
                ),
                None if (is_taken && mentions(old)) || (is_tested_whole && (is_taken || !is_in_use)) => {
                    format!("there {name} has a field {old}, which was dropped")
                }
                _ => continue,
            };
            return Err(self.unsearchable(era, &cause));
        }
        Ok(())
    }

    /// Whether a field in a column of an era may have been renamed since, other than under column mapping.
    fn has_lost_track_of_fields(&self, era: usize, column: usize) -> bool {
        let eras = &self.survey.eras;
        let number = self.numbers[era][column];
        let forms =
            Vec::from_iter((era..eras.len()).filter_map(|era| Some((era, self.position_in(era, number)?))));
        let stored_name = |(era, at): (usize, usize)| eras[era].definition.columns.stored_name(at);
        let is_in_latest = |form: &(usize, usize)| form.0 + 1 == eras.len();
        let keeps_stored_name =
            forms.last().copied().filter(is_in_latest).map(stored_name) == Some(stored_name(forms[0]));
        let is_followed = |era: usize| {
            keeps_stored_name && eras[era..].iter().all(|each| each.definition.mapping().is_some())
        };
        let type_of = |(era, at): (usize, usize)| self.fields(era)[at].data_type();
        forms
            .windows(2)
            .any(|step| !is_followed(step[0].0) && swaps_fields(type_of(step[0]), type_of(step[1])))
    }

    /// Tells of another column of an era that may hold the values of `field`: one that had its name or, if
    /// it has no `source` there, one of its type that was dropped. Those that are `searched` raise no doubt.
    fn forerunner(
        &self,
        era: usize,
        field: &Field,
        source: Option<usize>,
        searched: &[usize],
    ) -> Option<String> {
        let latest = self.numbers.len() - 1;
        let name = field.name();
        let is_alike = |old: &FieldRef| {
            old.data_type() == field.data_type()
                || (old.data_type().is_integer() && field.data_type().is_integer())
        };
        let is_other = |at: &usize| Some(*at) != source && !searched.contains(at);
        (0..self.fields(era).len()).filter(is_other).find_map(|at| {
            let old = &self.fields(era)[at];
            let had_its_name = same_name(old.name(), name);
            match self.position_in(latest, self.numbers[era][at]) {
                Some(now) if had_its_name => Some(format!(
                    "there {name} is the column that is now called {}, which the condition does not test",
                    self.fields(latest)[now].name()
                )),
                None if had_its_name => Some(format!("there {name} is another column, which was dropped")),
                None if source.is_none() && is_alike(old) => Some(format!(
                    "they have no column {name}, and its values may be in {}, which was dropped and which the condition does not test",
                    old.name()
                )),
                _ => None,
            }
        })
    }

    /// The error for an era whose rows cannot be told from each other.
    pub fn unsearchable(&self, era: usize, cause: &str) -> Error {
        let table = &self.survey.latest.table;
        let versions = match self.survey.versions_of(era) {
            (first, last) if first == last => format!("version {first}"),
            (first, last) => format!("versions {first} to {last}"),
        };
        let vacuum = format!("VACUUM {} RETAIN 0 HOURS", table.quoted);
        let remedy = match self.survey.latest.definition.may_hold_dropped_columns() {
            true => format!("OPTIMIZE {}; {vacuum}", table.quoted),
            false => vacuum,
        };
        invalid!(
            "cannot search {versions} of {table}: {cause}. Go by another column, or give up the earlier versions with {remedy} and run the statement again"
        )
    }
}
