//! The part of a URL that names a bucket, in each of its spellings.

use std::fmt;

use crate::error::{Result, bail};

const AZURE_DOMAIN: &str = "core.windows.net";

/// A bucket, or one of Azure's containers. Two names are equal exactly if they mean the same store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BucketName {
    S3(String),
    Azure { account: String, container: String },
    Google(String),
}

impl BucketName {
    /// Reads `scheme://authority`. `default_account` serves an Azure URL that names no account.
    pub fn parse(
        scheme: &str,
        authority: &str,
        default_account: impl FnOnce() -> Result<String>,
    ) -> Result<Self> {
        match scheme.to_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => Ok(Self::S3(checked_bucket(authority, "s3")?)),
            "gs" => Ok(Self::Google(checked_bucket(authority, "gs")?)),
            "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" => match authority.split_once('@') {
                Some((container, host)) => Self::in_azure(&account_of_host(host)?, container),
                None => Self::in_azure(&default_account()?, authority),
            },
            _ => bail!("{scheme}:// is not supported; use a local path, s3://, az://, abfss:// or gs://"),
        }
    }

    fn in_azure(account: &str, container: &str) -> Result<Self> {
        if !is_name(container, "-") || container.contains(char::is_uppercase) {
            bail!("a container's name has only small letters, digits and hyphens; write az://CONTAINER/KEY");
        }
        if !is_name(account, "") {
            bail!("an account's name has only letters and digits");
        }
        Ok(Self::Azure { account: account.to_lowercase(), container: container.to_owned() })
    }

    /// The key that `url` names, if it is in this bucket.
    pub fn key_in<'a>(
        &self,
        url: &'a str,
        default_account: impl FnOnce() -> Result<String>,
    ) -> Option<&'a str> {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, key) = rest.split_once('/')?;
        // Azure's national clouds have other domains. A table there must still know its own files.
        let authority = match authority.split_once(".core.") {
            Some((start, _)) if start.contains('@') => format!("{start}.{AZURE_DOMAIN}"),
            _ => authority.to_owned(),
        };
        (Self::parse(scheme, &authority, default_account).ok()? == *self).then_some(key)
    }

    /// What a sentence calls it, such as `bucket logs`.
    pub fn in_words(&self) -> String {
        match self {
            Self::S3(bucket) | Self::Google(bucket) => format!("bucket {bucket}"),
            Self::Azure { account, container } => format!("container {container} of the account {account}"),
        }
    }
}

/// The URL of its root, without the last slash.
impl fmt::Display for BucketName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3(bucket) => write!(f, "s3://{bucket}"),
            Self::Azure { account, container } => {
                write!(f, "abfss://{container}@{account}.dfs.{AZURE_DOMAIN}")
            }
            Self::Google(bucket) => write!(f, "gs://{bucket}"),
        }
    }
}

/// A name becomes part of a URL, perhaps of its host, so it may hold only the given `punctuation`.
pub(super) fn is_name(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn checked_bucket(name: &str, scheme: &str) -> Result<String> {
    if !is_name(name, "-._") {
        bail!("a bucket's name has only letters, digits, dots and hyphens; write {scheme}://BUCKET/KEY");
    }
    Ok(name.to_owned())
}

fn account_of_host(host: &str) -> Result<String> {
    match host.to_lowercase().splitn(3, '.').collect::<Vec<_>>()[..] {
        [account, "dfs" | "blob", AZURE_DOMAIN] => Ok(account.to_owned()),
        _ => bail!(
            "the host must be ACCOUNT.dfs.{AZURE_DOMAIN}; for another, write az://CONTAINER/KEY and set AZURE_STORAGE_ENDPOINT"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_under_every_spelling_of_its_own_bucket_and_no_other() {
        let account = || Ok("one".to_owned());
        let container = BucketName::parse("az", "data", account).unwrap();
        let bucket = BucketName::parse("s3", "data", account).unwrap();
        for (url, owner) in [
            ("az://data/k", Some(&container)),
            ("abfs://data@one.dfs.core.windows.net/k", Some(&container)),
            ("wasbs://data@ONE.blob.core.windows.net/k", Some(&container)),
            ("abfss://data@one.dfs.core.chinacloudapi.cn/k", Some(&container)),
            ("abfss://data@two.dfs.core.windows.net/k", None),
            ("s3a://data/k", Some(&bucket)),
            ("s3://data2/k", None),
            ("gs://data/k", None),
        ] {
            for name in [&container, &bucket] {
                assert_eq!(
                    name.key_in(url, account),
                    (owner == Some(name)).then_some("k"),
                    "{url} in {name}"
                );
            }
        }
    }
}
