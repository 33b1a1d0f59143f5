//! The formats of files.

use std::fmt;

use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    /// Arrow IPC, in its file form or its stream form.
    Arrow,
    Xlsx,
}

impl Format {
    /// Their names, for messages.
    pub const NAMES: &str = "csv, tsv, json, parquet, arrow or xlsx";

    /// The format that a suffix or an option names; `None` if it names no format.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "csv" | "txt" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "ipc" | "feather" => Self::Arrow,
            "xlsx" => Self::Xlsx,
            "xls" | "xlsb" | "ods" => bail!("the format {name} is not built; save the workbook as .xlsx"),
            "orc" | "avro" | "xml" => bail!("the format {name} is not built; use {}", Self::NAMES),
            _ => return Ok(None),
        }))
    }

    /// Whether its files are binary, and so unfit for a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::Xlsx)
    }

    /// The usual ending of its files' names.
    pub fn suffix(self) -> String {
        self.to_string().to_lowercase()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "CSV",
            Self::Tsv => "TSV",
            Self::Json => "JSON",
            Self::Parquet => "Parquet",
            Self::Arrow => "Arrow",
            Self::Xlsx => "XLSX",
        })
    }
}
