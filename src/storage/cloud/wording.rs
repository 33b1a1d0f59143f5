//! Says what a failed request means. The clients give the server's answer only as text.

use object_store::Error as StoreError;

use crate::error::{Error, ErrorKind, damaged, excerpt};
use crate::storage::guarded::Guard;

/// What the text of a client's error tells of the server's answer.
pub struct Answer<'a> {
    pub status: Option<u16>,
    /// Such as `NoSuchBucket`.
    pub code: Option<&'a str>,
    message: &'a str,
}

impl<'a> Answer<'a> {
    pub fn in_text(text: &'a str) -> Self {
        let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
        // The failure of one key in a batch has a status in Azure, and a code in S3.
        let of_key = between("(code: ", ')');
        Self {
            status: between("status code: ", ' ').or(of_key).and_then(|status| status.parse().ok()),
            code: between("<Code>", '<').or(of_key),
            message: between("<Message>", '<').and_then(|message| message.lines().next()).unwrap_or_default(),
        }
    }

    fn is_denial(&self) -> bool {
        matches!(self.status, Some(401 | 403))
            || matches!(self.code, Some("AccessDenied" | "ExpiredToken" | "InvalidToken"))
    }
}

#[derive(Clone, Debug)]
pub struct Wording {
    /// Such as `bucket logs`.
    pub bucket: String,
    pub endpoint: String,
    pub endpoint_variable: &'static str,
    pub advise_on_denial: fn(Option<&str>) -> &'static str,
    pub advice_on_redirect: &'static str,
}

impl Guard for Wording {
    fn explain(&self, error: StoreError) -> StoreError {
        let Self { bucket, endpoint, endpoint_variable, advise_on_denial, advice_on_redirect } = self;
        let text = error.to_string();
        let answer = Answer::in_text(&text);
        let cause = || excerpt(&Error::from_cause(ErrorKind::Storage, &error).to_string());
        let why = match answer.code {
            _ if text.contains("Error performing token request") => {
                return denied(damaged!("cannot sign in ({}); check the credentials", cause()));
            }
            Some("NoSuchBucket" | "ContainerNotFound") => {
                format!("there is no {bucket} at {endpoint}; check its name, or create it")
            }
            code if answer.is_denial() => {
                return denied(damaged!("access to the {bucket} is denied; {}", advise_on_denial(code)));
            }
            _ if text.contains("contained empty path segment") => {
                format!("an object has // in its key ({}); rename or delete it with another tool", cause())
            }
            // Callers act on the other kinds, such as a missing file.
            _ if !matches!(error, StoreError::Generic { .. }) => return error,
            code if code == Some("AuthorizationHeaderMalformed")
                || text.contains("redirect without LOCATION") =>
            {
                format!("the {bucket} is not served at {endpoint}; {advice_on_redirect}")
            }
            code if code == Some("SlowDown") || matches!(answer.status, Some(429 | 503)) => format!(
                "{endpoint} is throttling requests or is unavailable, and did not recover; try again later"
            ),
            Some("NotImplemented") => {
                let source = Box::new(damaged!("{endpoint} does not implement the request"));
                return StoreError::NotSupported { source };
            }
            Some(code) if answer.message.is_empty() => format!("{endpoint} answered {code}"),
            Some(code) => format!("{endpoint} answered {code}: {}", excerpt(answer.message)),
            None => format!(
                "the request to {endpoint} failed ({}); check {endpoint_variable} and the network",
                cause()
            ),
        };
        damaged!("{why}").into()
    }
}

/// This kind of error tells a writer that its request had no effect.
fn denied(why: Error) -> StoreError {
    StoreError::PermissionDenied { path: String::new(), source: Box::new(why) }
}
