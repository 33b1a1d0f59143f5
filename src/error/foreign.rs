//! Libraries' errors in lakesh's words, so that no chain of prefixes and no debug output reaches a user.

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use parquet::errors::ParquetError;

use super::{Error, ErrorKind, ambiguous_column, did_you_mean, excerpt, invalid};

/// Marks lakesh's own errors on their way through an object store.
const STORE: &str = "lakesh";

impl Error {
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

fn without_prefixes(message: &str) -> String {
    const PREFIXES: &[&str] = &[
        "Arrow error: ",
        "Arithmetic overflow: ",
        "Cast error: ",
        "Compute error: ",
        "EOF: ",
        "Error during planning: ",
        "Error interacting with object store: ",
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
    // Types go by their names in SQL.
    const TYPES: &[(&str, &str)] = &[
        ("Utf8View", "STRING"),
        ("LargeUtf8", "STRING"),
        ("Utf8", "STRING"),
        ("Timestamp(µs, \"UTC\")", "TIMESTAMP"),
        ("Timestamp(µs)", "TIMESTAMP_NTZ"),
        ("Float64", "DOUBLE"),
        ("Float32", "FLOAT"),
        ("UInt64", "BIGINT"),
        ("Int64", "BIGINT"),
        ("Int32", "INT"),
        ("Int16", "SMALLINT"),
        ("Int8", "TINYINT"),
        ("Date32", "DATE"),
        ("Decimal128", "DECIMAL"),
        ("Interval(MonthDayNano)", "INTERVAL"),
    ];
    // Some libraries pass on only the text of an error that lakesh gave them.
    if let Some((_, ours)) = message.split_once(&format!("Generic {STORE} error: ")) {
        return ours.to_owned();
    }
    let bare = PREFIXES.iter().fold(message.trim().to_owned(), |message, prefix| message.replace(prefix, ""));
    TYPES.iter().fold(bare, |message, (arrow, sql)| message.replace(arrow, sql))
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let ours = Self::from_root(error.find_root());
        match error.diagnostic().and_then(|diagnostic| diagnostic.span) {
            Some(span) => ours.blame(|culprit| culprit.near = Some((span.start.line, span.start.column))),
            None => ours,
        }
    }
}

impl Error {
    fn from_root(root: &DataFusionError) -> Self {
        match root {
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let names = valid_fields.iter().map(|column| column.name());
                    let hint = did_you_mean(field.name(), names);
                    invalid!("there is no column {}{hint}", field.flat_name())
                        .about(field.name())
                        .blame(|culprit| culprit.is_unknown_column = true)
                }
                SchemaError::AmbiguousReference { field } => ambiguous_column(field.name()),
                SchemaError::DuplicateQualifiedField { qualifier, name } => invalid!(
                    "{qualifier}.{name} would name two columns; give each table and column a name of its own with AS"
                ),
                other => Self::from_cause(ErrorKind::Invalid, other),
            },
            DataFusionError::NotImplemented(what)
                if ["expression InSubquery(", "expression Exists("]
                    .iter()
                    .any(|kind| what.contains(kind)) =>
            {
                invalid!(
                    "not supported: IN or EXISTS with a subquery, other than in WHERE or HAVING; use a LEFT JOIN"
                )
            }
            DataFusionError::NotImplemented(what) => invalid!("not supported: {}", excerpt(what)),
            DataFusionError::ResourcesExhausted(_) => invalid!(
                "the statement needs more memory than it may use; raise --memory-limit, or \
                 narrow the query"
            ),
            DataFusionError::Plan(what) if let Some(error) = reworded(what) => error,
            DataFusionError::Internal(what) => Self::new(ErrorKind::Internal, what),
            root @ (DataFusionError::IoError(_) | DataFusionError::ObjectStore(_)) => {
                Self::from_cause(ErrorKind::Storage, root)
            }
            root => {
                let error = Self::from_cause(ErrorKind::Invalid, root);
                match error.message.split('\'').nth(1).map(str::to_owned) {
                    Some(quoted) if error.culprit.is_none() => error.about(&quoted),
                    _ => error,
                }
            }
        }
    }
}

/// The planner's commonest complaints, which it gives only as text.
fn reworded(message: &str) -> Option<Error> {
    let after = |words: &str| message.split_once(words).map(|(_, rest)| rest);
    if let Some(rest) = after("Invalid function '") {
        let mut quoted = rest.split('\'').step_by(2);
        let name = quoted.next()?;
        return Some(invalid!("there is no function {name}{}", did_you_mean(name, quoted)).about(name));
    }
    if let Some(rest) = after("No function matches the given name and argument types '") {
        let (name, types) = rest.split_once("'. ")?.0.split_once('(')?;
        return Some(
            invalid!(
                "the function {name} cannot take ({}; check its arguments, or CAST them",
                without_prefixes(types)
            )
            .about(name),
        );
    }
    let (column, _) = after("column \"")?.split_once("\" must appear in the GROUP BY")?;
    let name = column.rsplit('.').next()?;
    Some(
        invalid!("the column {name} must be in GROUP BY, or inside an aggregate such as any_value({name})")
            .about(name),
    )
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<Error> for object_store::Error {
    fn from(error: Error) -> Self {
        Self::Generic { store: STORE, source: Box::new(error) }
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
