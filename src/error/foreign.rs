//! Libraries' errors in lakesh's words, so that no chain of prefixes and no debug output reaches a user.

use std::io;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use parquet::errors::ParquetError;

use super::{Error, ErrorKind, excerpt, invalid, rewording};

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
                None => {
                    let is_disk_full = cause.downcast_ref::<io::Error>().is_some_and(|cause| {
                        matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                    });
                    let message = in_own_words(&cause.to_string());
                    return Self { is_foreign: true, is_disk_full, ..Self::new(kind, message) };
                }
            }
        }
    }
}

fn in_own_words(message: &str) -> String {
    // Some libraries pass on only the text of an error that lakesh gave them.
    if let Some((_, ours)) = message.split_once(&format!("Generic {STORE} error: ")) {
        return ours.to_owned();
    }
    rewording::plain(message)
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        let error = match root {
            DataFusionError::ResourcesExhausted(holder) => return out_of_memory(holder),
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => {
                return Self::from_cause(ErrorKind::Storage, root);
            }
            DataFusionError::NotImplemented(what) | DataFusionError::Internal(what) => {
                Self { is_foreign: true, ..invalid!("{}", in_own_words(what)) }
            }
            _ => Self::from_cause(ErrorKind::Invalid, root),
        };
        let error = if error.is_foreign { reworded(error, root) } else { error };
        match error.message.split('\'').nth(1).map(str::to_owned) {
            Some(quoted) if error.culprit.is_none() => error.about(&quoted),
            _ => error,
        }
    }
}

/// `holder` names the operator that was refused.
fn out_of_memory(holder: &str) -> Error {
    const OPERATORS: [(&str, &str); 6] = [
        ("sort", "a sort"),
        ("topk", "a sort with a limit"),
        ("aggregate", "an aggregate"),
        ("join", "a join"),
        ("window", "a window"),
        ("recursive", "a recursive query"),
    ];
    let holder = holder.to_lowercase();
    let operator = OPERATORS.iter().find(|(word, _)| holder.contains(word));
    let purpose = operator.map(|(_, operator)| format!(", for {operator}")).unwrap_or_default();
    invalid!(
        "the statement needs more memory than it may use{purpose}; raise --memory-limit, or narrow the query"
    )
}

/// `error` has the message of `root`, which a query failed with.
fn reworded(error: Error, root: &DataFusionError) -> Error {
    const REPORT: &str = "a fault in lakesh; please report it";
    let what = error.message.as_str();
    let (kind, message) = match (rewording::with_advice(what), root) {
        (Some(message), _) => (ErrorKind::Invalid, message),
        (None, DataFusionError::NotImplemented(_)) if rewording::has_dump(what) => (
            ErrorKind::Invalid,
            "this is not supported on arrays, maps and structs; take a field or an element".into(),
        ),
        (None, DataFusionError::NotImplemented(_)) => {
            (ErrorKind::Invalid, format!("not supported: {}", excerpt(what)))
        }
        _ if rewording::has_dump(what) => (ErrorKind::Internal, format!("{REPORT}, with the statement")),
        (None, DataFusionError::Internal(_)) => (ErrorKind::Internal, format!("{REPORT}: {}", excerpt(what))),
        (None, _) => return error,
    };
    Error { kind, message, ..error }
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
