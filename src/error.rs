//! The one error type, written for the person at the prompt.
//!
//! A message names the object, the cause and the next step. Errors from libraries are unwrapped
//! here, so that no chain of prefixes reaches a user.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use parquet::errors::ParquetError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement or its input is wrong, or asks for something that is not built: change it.
    Invalid,
    /// Another writer got there first: run the statement again.
    Conflict,
    /// The statement was cancelled or ran out of time.
    Interrupted,
    /// Storage failed, or what it holds is damaged: mend that, then try again.
    Storage,
    /// Storage failed during a commit, which may have landed: look before trying again.
    OutcomeUnknown,
    /// A fault in lakesh: report it.
    Internal,
}

/// Why a statement failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What to do about this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// Puts what was being done in front of the cause.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }

    /// Adds a sentence after the cause.
    pub(crate) fn note(self, sentence: impl fmt::Display) -> Self {
        let cause = self.message.trim_end().trim_end_matches('.');
        let stop = if cause.ends_with('?') { "" } else { "." };
        Self::new(self.kind, format!("{cause}{stop} {sentence}"))
    }

    /// The innermost cause of a library's error, which is the part that a person can act on.
    pub(crate) fn from_cause(kind: ErrorKind, error: &(dyn std::error::Error + 'static)) -> Self {
        let mut cause = error;
        loop {
            if let Some(ours) = cause.downcast_ref::<Self>() {
                return ours.clone();
            }
            match cause.source() {
                Some(source) => cause = source,
                None => return Self::new(kind, without_prefixes(&cause.to_string())),
            }
        }
    }
}

/// An [`ErrorKind::Invalid`] error with a formatted message.
macro_rules! invalid {
    ($($arg:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::Invalid, format!($($arg)*))
    };
}

/// Returns an [`ErrorKind::Invalid`] error with a formatted message.
macro_rules! bail {
    ($($arg:tt)*) => { return Err($crate::error::invalid!($($arg)*).into()) };
}

/// An [`ErrorKind::Storage`] error with a formatted message.
macro_rules! damaged {
    ($($arg:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::Storage, format!($($arg)*))
    };
}

pub(crate) use {bail, damaged, invalid};

/// Adds [`Error::context`] to any result whose error converts to ours.
pub(crate) trait Context<T> {
    fn context<D: fmt::Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: fmt::Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().context(doing()))
    }
}

/// `. Did you mean x?` for the candidate nearest to a mistyped name, or nothing if none is near.
pub(crate) fn did_you_mean<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let typed = typed.to_lowercase();
    let distance = |name: &S| strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase());
    candidates
        .into_iter()
        .map(|name| (distance(&name), name))
        .filter(|(edits, _)| *edits <= (typed.chars().count() / 3).clamp(1, 3))
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, name)| format!(". Did you mean {}?", name.as_ref()))
        .unwrap_or_default()
}

pub(crate) fn ambiguous_column(name: &str) -> Error {
    invalid!("the column {name} is ambiguous: more than one table has it. Put the table's name before it")
}

/// The first few of `items`, then how many more there are.
pub(crate) fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A value from the data, cut to a length that suits a message.
pub(crate) fn excerpt(value: &str) -> String {
    match value.char_indices().nth(120) {
        Some((end, _)) => format!("{}…", &value[..end]),
        None => value.to_owned(),
    }
}

fn without_prefixes(mut message: &str) -> String {
    const PREFIXES: &[&str] = &[
        "Arrow error: ",
        "Arithmetic overflow: ",
        "Cast error: ",
        "Compute error: ",
        "EOF: ",
        "Error during planning: ",
        "Execution error: ",
        "External error: ",
        "External: ",
        "Generic delta kernel error: ",
        "Generic error: ",
        "Invalid argument error: ",
        "Invalid or Unsupported Configuration: ",
        "Json error: ",
        "Kernel error: ",
        "Parquet argument error: ",
        "Parquet error: ",
        "Parser error: ",
        "Schema error: ",
    ];
    while let Some(rest) = PREFIXES.iter().find_map(|prefix| message.strip_prefix(prefix)) {
        message = rest;
    }
    // Types go by their names in SQL.
    let types = [
        ("Utf8View", "STRING"),
        ("Utf8", "STRING"),
        ("Timestamp(µs, \"UTC\")", "TIMESTAMP"),
        ("Float64", "DOUBLE"),
    ];
    types.iter().fold(message.trim().to_owned(), |message, (arrow, sql)| message.replace(arrow, sql))
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let names = valid_fields.iter().map(|column| column.name());
                    let hint = did_you_mean(field.name(), names);
                    invalid!("there is no column {}{hint}", field.flat_name())
                }
                SchemaError::AmbiguousReference { field } => ambiguous_column(field.name()),
                SchemaError::DuplicateQualifiedField { qualifier, name } => invalid!(
                    "{qualifier}.{name} would name two columns; give each table and column a name of its own with AS"
                ),
                other => Self::from_cause(ErrorKind::Invalid, other),
            },
            DataFusionError::NotImplemented(what) => invalid!("not supported: {}", excerpt(what)),
            DataFusionError::ResourcesExhausted(_) => invalid!(
                "the statement needs more memory than it may use; raise --memory-limit, or \
                 narrow the query"
            ),
            DataFusionError::Plan(what) if let Some(at) = what.find("No function matches") => {
                invalid!("{}", without_prefixes(&what[at..]))
            }
            DataFusionError::Internal(what) => Self::new(ErrorKind::Internal, what),
            root @ (DataFusionError::IoError(_) | DataFusionError::ObjectStore(_)) => {
                Self::from_cause(ErrorKind::Storage, root)
            }
            root => Self::from_cause(ErrorKind::Invalid, root),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() {
            return Self::new(ErrorKind::Interrupted, "the statement was cancelled");
        }
        Self::new(ErrorKind::Internal, format!("a fault in lakesh; please report it: {error}"))
    }
}

macro_rules! convert {
    ($($source:ty => $kind:ident),* $(,)?) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::from_cause(ErrorKind::$kind, &error)
            }
        }
    )*};
}

convert! {
    ArrowError => Invalid,
    serde_json::Error => Invalid,
    std::io::Error => Storage,
    object_store::Error => Storage,
    ParquetError => Storage,
    delta_kernel::Error => Storage,
    deltalake_core::DeltaTableError => Storage,
}
