//! Google Cloud Storage, set up by the `GOOGLE_*` variables.

use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::client::{Client, default_options, retry_config};
use super::variables::{Variables, is_plain_http};
use crate::error::{Result, bail};

const PREFIX: &str = "GOOGLE_";
const ACCESS_TOKEN: &str = "GOOGLE_OAUTH_ACCESS_TOKEN";
const INSTANCE_ACCOUNT: &str = "LAKESH_GCS_INSTANCE_ACCOUNT";

/// The settings that hold a key or name a file with one. The first that is set is used.
const KEY_SOURCES: [Key; 3] = [Key::ServiceAccountKey, Key::ServiceAccount, Key::ApplicationCredentials];

pub fn connect(bucket: &str, variables: &Variables) -> Result<Client> {
    let mut builder = GoogleCloudStorageBuilder::new();
    let mut options = default_options();
    for (key, variable) in variables.settings(PREFIX) {
        match key {
            Key::Client(key) => options = options.with_config(key, variable.value),
            Key::BaseUrl => builder = builder.with_base_url(variable.endpoint()?),
            Key::SkipSignature => builder = builder.with_config(key, variable.value),
            _ => {}
        }
    }
    let endpoint = builder.get_config_value(&Key::BaseUrl);
    let store = with_credentials(builder.with_bucket_name(bucket), variables)?
        .with_client_options(options.with_allow_http(endpoint.as_deref().is_some_and(is_plain_http)))
        .with_retry(retry_config())
        .build()
        .map_err(|error| variables.blame(PREFIX, error))?;
    Ok(Client {
        store: Arc::new(store),
        endpoint: endpoint.unwrap_or("Google Cloud Storage".into()),
        endpoint_variable: "GOOGLE_BASE_URL",
        advise_on_denial,
        advice_on_redirect: "check GOOGLE_BASE_URL",
        lists_from_offset: true,
        single_delete: None,
    })
}

fn with_credentials(
    builder: GoogleCloudStorageBuilder,
    variables: &Variables,
) -> Result<GoogleCloudStorageBuilder> {
    let fixed = |token: &str| Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.into() }));
    if let Some(token) = variables.get(ACCESS_TOKEN) {
        return Ok(builder.with_credentials(fixed(token.printable()?)));
    }
    let settings = variables.settings::<Key>(PREFIX);
    let find = |wanted: &Key| settings.iter().find(|(key, _)| key == wanted);
    if let Some((key, variable)) = KEY_SOURCES.iter().find_map(find) {
        // Tried alone, so that an error is known to be about this variable.
        let alone =
            GoogleCloudStorageBuilder::new().with_bucket_name("any").with_config(*key, variable.value);
        // The builder's own message may quote the key.
        if alone.build().is_err() {
            let form = if *key == Key::ServiceAccountKey { "the text" } else { "the path" };
            bail!(
                "{} gives no key of a service account or a user; it must be {form} of a key's JSON file",
                variable.name
            );
        }
        return Ok(builder.with_config(*key, variable.value));
    }
    if variables.is_on("GOOGLE_SKIP_SIGNATURE") {
        // The client signs a write even so, and would ask the metadata address for a token.
        return Ok(builder.with_credentials(fixed("")));
    }
    if !variables.is_on(INSTANCE_ACCOUNT) {
        bail!(
            "there are no credentials. Set GOOGLE_APPLICATION_CREDENTIALS to a key's file, or {ACCESS_TOKEN}; or GOOGLE_SKIP_SIGNATURE=true for a public bucket; or {INSTANCE_ACCOUNT}=true for this machine's service account"
        );
    }
    Ok(builder)
}

fn advise_on_denial(code: Option<&str>) -> &'static str {
    match code {
        Some("AuthenticationRequired") => "the key or token is missing, wrong or has expired",
        _ => {
            "check the credentials. Reading needs the role Storage Object Viewer, and writing Storage Object User"
        }
    }
}
