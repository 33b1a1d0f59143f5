//! The options of `COPY`, checked against each other and against the file's name.

use parquet::basic::{Compression, GzipLevel, ZstdLevel};

use crate::error::{Context, Result, bail, invalid};
use crate::ingest::{Codec, Format, flag, unknown_option};
use crate::render::xlsx;
use crate::sql::Export;

const NAMES: &[&str] = &[
    "format",
    "compression",
    "header",
    "column_separator",
    "delimiter",
    "delim",
    "sep",
    "sheet",
    "partition_by",
    "write_partition_columns",
    "overwrite",
    "overwrite_or_ignore",
    "append",
];

/// What a partitioned `COPY` does about the files that its folder already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    /// `OVERWRITE`: they are deleted.
    Delete,
    /// `OVERWRITE_OR_IGNORE`: they stay, unless a new file has the same name.
    Keep,
    /// `APPEND`: they stay, and the new files get names of their own.
    Append,
}

#[derive(Clone, Debug)]
pub struct CopyOptions {
    pub format: Format,
    /// Compresses the file as a whole.
    pub codec: Codec,
    /// Compresses the pages of a Parquet file.
    pub page_compression: Compression,
    /// Whether Arrow is in its stream form.
    pub is_stream: bool,
    pub has_header: bool,
    pub separator: String,
    pub sheet: String,
    pub existing: Existing,
    pub keeps_partition_columns: bool,
}

impl CopyOptions {
    pub fn of(export: &Export) -> Result<Self> {
        let (codec, suffix) = Codec::of_file(export.path.as_deref().unwrap_or_default())?;
        let named = export.options.iter().find(|(name, _)| name == "format").map(|(_, value)| value.as_str());
        let format = match (named, &export.path) {
            (Some(name), _) => Format::named(name)?
                .ok_or_else(|| invalid!("'{name}' is not a format; use {}", Format::NAMES))?,
            (None, Some(path)) if export.partition_by.is_empty() => Format::named(suffix)?.ok_or_else(|| {
                invalid!("cannot tell what to write to '{path}'; end its name with .csv, .tsv, .json, .parquet, .arrow or .xlsx")
            })?,
            (None, _) => Format::named(suffix)?.unwrap_or(Format::Csv),
        };
        let says_stream = |name: &str| name.eq_ignore_ascii_case("arrows");
        let mut options = Self {
            format,
            codec,
            page_compression: Compression::ZSTD(ZstdLevel::default()),
            is_stream: export.path.is_none() || says_stream(suffix) || named.is_some_and(says_stream),
            has_header: true,
            separator: if format == Format::Tsv { "\t" } else { "," }.to_owned(),
            sheet: "Sheet1".to_owned(),
            existing: Existing::Refuse,
            keeps_partition_columns: false,
        };
        for (name, value) in &export.options {
            if !NAMES.contains(&name.as_str()) {
                return Err(unknown_option(name, NAMES.to_vec()));
            }
            options.set(name, value).context(|| format!("the option {name}"))?;
        }
        if export.partition_by.is_empty() && options.existing == Existing::Append {
            bail!("APPEND adds files to a folder, so it needs PARTITION_BY; one file is always replaced");
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "header" => self.has_header = flag(value)?,
            "column_separator" | "delimiter" | "delim" | "sep" if value.is_empty() => {
                bail!("it cannot be empty")
            }
            "column_separator" | "delimiter" | "delim" | "sep" => self.separator = value.replace("\\t", "\t"),
            "compression" => self.set_compression(value)?,
            "sheet" if self.format != Format::Xlsx => {
                bail!("it does not apply to {}; leave it out", self.format)
            }
            "sheet" => {
                xlsx::check_sheet_name(value)?;
                value.clone_into(&mut self.sheet);
            }
            "write_partition_columns" => self.keeps_partition_columns = flag(value)?,
            "overwrite" | "overwrite_or_ignore" | "append" if !flag(value)? => {}
            "overwrite" | "overwrite_or_ignore" | "append" if self.existing != Existing::Refuse => {
                bail!("give only one of OVERWRITE, OVERWRITE_OR_IGNORE and APPEND")
            }
            "overwrite" => self.existing = Existing::Delete,
            "overwrite_or_ignore" => self.existing = Existing::Keep,
            "append" => self.existing = Existing::Append,
            // The format is settled first, and `partition_by` is part of the statement.
            _ => {}
        }
        Ok(())
    }

    fn set_compression(&mut self, value: &str) -> Result<()> {
        match (value.to_lowercase().as_str(), self.format) {
            ("auto", _) => {}
            ("zstd", Format::Parquet) => self.page_compression = Compression::ZSTD(ZstdLevel::default()),
            ("snappy", Format::Parquet) => self.page_compression = Compression::SNAPPY,
            ("gzip", Format::Parquet) => self.page_compression = Compression::GZIP(GzipLevel::default()),
            ("lz4" | "lz4_raw", Format::Parquet) => self.page_compression = Compression::LZ4_RAW,
            ("uncompressed" | "none", Format::Parquet) => self.page_compression = Compression::UNCOMPRESSED,
            (_, Format::Parquet) => bail!("for Parquet, use zstd, snappy, gzip, lz4 or uncompressed"),
            (_, Format::Arrow | Format::Xlsx) => bail!("it does not apply to {}; leave it out", self.format),
            (name, _) => {
                let unknown = || invalid!("'{value}' is not a codec; use gzip, zstd, bzip2, xz or none");
                self.codec = Codec::named(name)?.ok_or_else(unknown)?;
            }
        }
        Ok(())
    }

    /// The ending of a partition's file name, without its first dot.
    pub fn suffix(&self) -> String {
        let is_arrow_stream = self.format == Format::Arrow && self.is_stream;
        let format = if is_arrow_stream { "arrows".to_owned() } else { self.format.suffix() };
        format + self.codec.suffix()
    }
}
