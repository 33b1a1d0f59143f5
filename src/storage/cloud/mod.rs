//! Buckets in S3, Azure and Google Cloud Storage, which all behave alike from outside this module.
//!
//! `s3`, `azure` and `google` each turn the environment's variables into a client. [`Bucket`] adds what
//! they share. Left to itself, a client with no credentials calls its cloud's metadata address, so none
//! is built until there are credentials or the user has chosen that address.

mod adapter;
mod azure;
mod bucket;
mod client;
mod delete;
mod download;
mod google;
mod name;
mod s3;
mod variables;
mod wording;

pub use azure::default_account;
pub use bucket::Bucket;
pub use name::BucketName;
pub use variables::Variables;
