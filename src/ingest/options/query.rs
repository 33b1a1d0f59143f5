//! The options of `read_csv` and its kin: those of a load, and DuckDB's that shape a query's columns.

use arrow::datatypes::{DataType, Field, Fields};

use super::{Header, ReadOptions, flag, names};
use crate::error::{Context, Result, bail, did_you_mean, invalid, some_of};
use crate::ingest::Format;
use crate::table::schema::find_field;

/// The value of an option, as a query gives it.
#[derive(Clone, Debug)]
pub enum OptionValue {
    Text(String),
    List(Vec<String>),
    /// Types for the first columns: `['INT', 'DATE']`.
    Types(Vec<DataType>),
    /// Types for columns by name: `{'id': 'INT'}`.
    Fields(Fields),
}

/// The types that a query declares, in place of those that would be inferred.
#[derive(Clone, Debug, Default)]
enum Declared {
    #[default]
    Nothing,
    ByPosition(Vec<DataType>),
    ByName(Fields),
    /// These columns, and no others.
    All(Fields),
}

#[derive(Clone, Debug, Default)]
pub struct QueryOptions {
    pub read: ReadOptions,
    declared: Declared,
    /// Whether a row that cannot be read is left out, rather than failing the query.
    pub skips_bad_rows: bool,
    /// Set by `union_by_name = false`.
    pub needs_same_columns: bool,
}

impl QueryOptions {
    /// The options whose values name types.
    pub const TYPED: &[&str] = &["columns", "types", "dtypes", "column_types", "hive_types"];

    /// The options of a table function that reads `format`, which may be a form of JSON such as `nd`.
    pub fn new(format: &str, given: Vec<(String, OptionValue)>) -> Result<Self> {
        let mut options = Self::default();
        options.read.set_format(format)?;
        let own_format = options.read.format;
        let tables = [names::STREAM_LOAD, names::DUCKDB, names::QUERY];
        let mut detects = true;
        for (name, value) in given {
            let Some((option, formats)) = tables.iter().find_map(|table| names::find(&name, table)) else {
                let valid = tables.iter().flat_map(|table| names::spellings(table, own_format));
                return Err(names::unknown(&name, valid.collect()));
            };
            options.read.note_given(&name)?;
            // With CSV, JSON and Parquet, a Stream Load option for another format is accepted, as in a load.
            let is_lenient = names::find(&name, names::STREAM_LOAD).is_some()
                && matches!(value, OptionValue::Text(_))
                && !matches!(own_format, Some(Format::Arrow | Format::Xlsx));
            if !is_lenient {
                options.read.restricted.push((name.clone(), formats));
            }
            let outcome = match (option, value) {
                ("auto_detect", OptionValue::Text(text)) => flag(&text).map(|is_on| detects = is_on),
                (option, value) => options.set(option, value),
            };
            outcome.context(|| format!("the option {name}"))?;
        }
        if !detects {
            options.stop_detection()?;
        }
        Ok(options)
    }

    fn set(&mut self, option: &str, value: OptionValue) -> Result<()> {
        use OptionValue::{List, Text, Types};
        match (option, value) {
            ("columns", OptionValue::Fields(fields)) => {
                self.rename(fields.iter().map(|field| field.name().clone()).collect())?;
                self.read.renames_all = true;
                self.declare(Declared::All(fields))?;
            }
            ("names", List(names)) => self.rename(names)?,
            ("types", Types(types)) => self.declare(Declared::ByPosition(types))?,
            ("types", OptionValue::Fields(fields)) => self.declare(Declared::ByName(fields))?,
            ("hive_types", OptionValue::Fields(fields)) => {
                self.read.hive_partitioning.get_or_insert(true);
                self.read.hive_types = fields;
            }
            ("nullstr", List(texts)) => self.read.set_null_texts(texts),
            ("names", _) => bail!("it takes a list, such as ['id', 'name']"),
            ("types" | "hive_types", _) | ("columns", List(_) | Types(_)) => {
                bail!("it takes names and types, such as {{'id': 'BIGINT', 'day': 'DATE'}}")
            }
            (_, List(_) | Types(_) | OptionValue::Fields(_)) => bail!("it takes one value"),
            ("ignore_errors", Text(text)) => self.skips_bad_rows = flag(&text)?,
            ("union_by_name", Text(text)) => self.needs_same_columns = !flag(&text)?,
            ("filename", Text(text)) => {
                self.read.file_column = match flag(&text) {
                    Ok(is_on) => is_on.then(|| "filename".to_owned()),
                    Err(_) if text.is_empty() => bail!("it takes true, false or a name for the column"),
                    Err(_) => Some(text),
                }
            }
            // Types are inferred from every row, so no sample could give better ones.
            ("sample_size", Text(text)) => {
                text.parse::<i64>().map_err(|_| invalid!("'{text}' is not a number of rows"))?;
            }
            (_, Text(text)) => self.read.set_known(option, &text)?,
        }
        Ok(())
    }

    fn rename(&mut self, names: Vec<String>) -> Result<()> {
        if !self.read.renames.is_empty() {
            bail!("the columns already have names; give either columns or names");
        }
        if names.iter().any(String::is_empty) {
            bail!("a name cannot be empty");
        }
        super::check_distinct(&names)?;
        self.read.renames = names;
        Ok(())
    }

    fn declare(&mut self, declared: Declared) -> Result<()> {
        if !matches!(self.declared, Declared::Nothing) {
            bail!("the columns already have types; give either columns or types");
        }
        self.declared = declared;
        Ok(())
    }

    /// With `auto_detect = false`, what the options leave unsaid has its default.
    fn stop_detection(&mut self) -> Result<()> {
        if !matches!(self.declared, Declared::All(_)) {
            bail!("auto_detect = false needs the columns, as in columns = {{'id': 'BIGINT', 'day': 'DATE'}}");
        }
        if self.read.format == Some(Format::Csv) {
            self.read.separator.get_or_insert_with(|| b",".to_vec());
        }
        if self.read.header == Header::Find {
            self.read.header = Header::Dropped(0);
        }
        Ok(())
    }

    /// The query's columns, given those that were `inferred`; and among them, the ones with a declared type.
    pub fn columns(&self, inferred: &Fields) -> Result<(Fields, Fields)> {
        let names = || inferred.iter().map(|field| field.name());
        let declared: Fields = match &self.declared {
            Declared::Nothing => Fields::empty(),
            Declared::All(fields) => return Ok((fields.clone(), fields.clone())),
            Declared::ByName(fields) => fields.clone(),
            Declared::ByPosition(types) if types.len() > inferred.len() => {
                bail!("the option types has {} types, and the columns are {}", types.len(), some_of(names()))
            }
            Declared::ByPosition(types) => names()
                .zip(types)
                .map(|(name, data_type)| Field::new(name, data_type.clone(), true))
                .collect(),
        };
        let mut columns = inferred.to_vec();
        for field in &declared {
            let Some(at) = find_field(inferred, field.name()) else {
                let hint = did_you_mean(field.name(), names());
                return Err(invalid!("the option types names {}, which is not a column{hint}", field.name())
                    .note(format_args!("The columns are {}", some_of(names()))));
            };
            columns[at] = Field::new(inferred[at].name(), field.data_type().clone(), true).into();
        }
        Ok((columns.into(), declared))
    }
}
