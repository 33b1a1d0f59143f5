//! A spec's `inputSource` and `inputFormat`.

use std::path::Path;
use std::sync::Arc;

use super::filter::Filter;
use super::node::Node;
use super::objects::ObjectSource;
use super::schema::DataSchema;
use crate::error::{Context, Result, bail, invalid};
use crate::ingest::options::Header;
use crate::ingest::text::JsonPath;
use crate::ingest::{Format, Input, ReadOptions};
use crate::storage::{Location, Stores};
use crate::time::Interval;

#[derive(Debug)]
pub enum InputSource {
    Files(Vec<Input>),
    Objects(ObjectSource),
    /// Druid's `druid` source: rows of a table in the lake.
    Table {
        name: String,
        interval: Interval,
        filter: Option<Arc<Filter>>,
    },
    Combined(Vec<InputSource>),
}

impl InputSource {
    pub(super) fn from_spec(node: &Node<'_>, stores: &Stores) -> Result<Self> {
        Ok(match node.get("type").required_text()? {
            "local" => Self::Files(local_files(node, stores)?),
            "s3" => Self::Objects(ObjectSource::from_spec(node, "s3", stores)?),
            "azure" => Self::Objects(ObjectSource::from_spec(node, "azure", stores)?),
            "azureStorage" => Self::Objects(ObjectSource::from_spec(node, "azureStorage", stores)?),
            "google" => Self::Objects(ObjectSource::from_spec(node, "gs", stores)?),
            "inline" => Self::Files(vec![Input::spool(
                "the inline data",
                node.get("data").required_text()?.as_bytes(),
            )?]),
            "combining" => Self::Combined(
                node.get("delegates")
                    .items()?
                    .iter()
                    .map(|node| Self::from_spec(node, stores))
                    .collect::<Result<_>>()?,
            ),
            "druid" => {
                node.get("segments").refuse()?;
                let name = node.get("dataSource").required_text()?.to_owned();
                Self::Table {
                    name,
                    interval: node.get("interval").required_parsed()?,
                    filter: Filter::optional(&node.get("filter"))?.map(Arc::new),
                }
            }
            other => {
                bail!(
                    "the inputSource type {other} is not supported; use local, inline, s3, azure, azureStorage, google, druid or combining"
                )
            }
        })
    }

    /// The sources that are not combinations.
    pub fn leaves(&self) -> Vec<&Self> {
        if let Self::Combined(sources) = self {
            sources.iter().flat_map(Self::leaves).collect()
        } else {
            vec![self]
        }
    }

    pub(super) fn has_files(&self) -> bool {
        self.leaves().iter().any(|source| matches!(source, Self::Files(_) | Self::Objects(_)))
    }
}

fn local_files(node: &Node<'_>, stores: &Stores) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    if let Some(folder) = node.get("baseDir").text()? {
        let filter = node.get("filter").required_text()?;
        // Druid's wildcards are only * and ?.
        let name = filter.replace('[', "[[]").replace("**", "*");
        let pattern = format!("{}/**/{name}", glob::Pattern::escape(folder.trim_end_matches('/')));
        stores.admit(&Location::of_path(&Path::new(folder).join("."))?)?;
        inputs = Input::on_disk(&pattern, stores)
            .map_err(|_| invalid!("no file named {filter} can be read under the baseDir {folder}"))?;
    }
    for file in node.get("files").texts()? {
        let input = Input::file(Path::new(&file), stores)?;
        if !inputs.iter().any(|known| known.location == input.location) {
            inputs.push(input);
        }
    }
    if inputs.is_empty() {
        bail!("{} needs a baseDir and a filter, or files", node.path);
    }
    inputs.retain(|input| input.size > 0);
    Ok(inputs)
}

#[derive(Debug, Default)]
pub struct InputFormat {
    pub options: Arc<ReadOptions>,
    pub list_delimiter: String,
    /// The fields that a `flattenSpec` picks out.
    pub flattened: Vec<(String, JsonPath)>,
    /// Whether discovery sees only the flattened fields.
    pub hides_other_fields: bool,
    pub keeps_null_columns: bool,
}

impl InputFormat {
    pub fn from_spec(node: &Node<'_>, is_needed: bool, schema: &DataSchema) -> Result<Self> {
        if !is_needed {
            return Ok(Self::default());
        }
        let kind = node.get("type").required_text()?;
        let named = Format::named(kind).ok().flatten();
        let format =
            named.filter(|format| !matches!(format, Format::Arrow | Format::Xlsx)).ok_or_else(|| {
                invalid!("the inputFormat type {kind} is not supported; use json, csv, tsv or parquet")
            })?;
        let mut options = ReadOptions { format: Some(format), ..ReadOptions::default() };
        if matches!(format, Format::Csv | Format::Tsv) {
            options.skip_lines = node.get("skipHeaderRows").count()?.unwrap_or(0) as usize;
            options.separator = node.get("delimiter").text()?.filter(|text| !text.is_empty()).map(Into::into);
            options.enclose = (format == Format::Tsv).then_some(None);
            let columns = node.get("columns").texts()?;
            if node.get("findColumnsFromHeader").flag(false)? || node.get("hasHeaderRow").flag(false)? {
                options.expected = schema
                    .dimensions
                    .iter()
                    .map(|dimension| dimension.name.clone())
                    .chain([schema.time_field.clone()])
                    .collect();
            } else if columns.is_empty() {
                bail!("{} needs columns, or findColumnsFromHeader", node.path);
            } else {
                (options.header, options.field_names) = (Header::Dropped(0), Some(columns));
            }
        }
        if node
            .get("featureSpec")
            .json
            .as_object()
            .is_some_and(|features| features.values().any(|is_on| *is_on == true))
        {
            node.get("featureSpec").refuse()?;
        }
        let flatten = node.get("flattenSpec");
        Ok(Self {
            options: Arc::new(options),
            list_delimiter: node
                .get("listDelimiter")
                .text()?
                .filter(|text| !text.is_empty())
                .unwrap_or("\u{1}")
                .to_owned(),
            flattened: flatten.get("fields").items()?.iter().map(flattened_field).collect::<Result<_>>()?,
            hides_other_fields: !flatten.get("useFieldDiscovery").flag(true)?,
            keeps_null_columns: node.get("keepNullColumns").flag(false)? || format != Format::Json,
        })
    }
}

fn flattened_field(node: &Node<'_>) -> Result<(String, JsonPath)> {
    if let Some(name) = node.json.as_str() {
        return Ok((name.to_owned(), JsonPath::of_keys(&[name.to_owned()])));
    }
    let name = node.get("name").required_text()?.to_owned();
    let path = match node.get("type").required_text()? {
        "root" => JsonPath::of_keys(&[node.get("expr").text()?.unwrap_or(&name).to_owned()]),
        "tree" => JsonPath::of_keys(&node.get("nodes").texts()?),
        "path" => node.get("expr").required_parsed()?,
        "jq" => format!("${}", node.get("expr").required_text()?)
            .parse()
            .context(|| format!("{}: of jq, only plain paths are supported", node.path))?,
        other => bail!("{}: the field type {other} is not supported; use root, path, jq or tree", node.path),
    };
    Ok((name, path))
}
