//! Credentials and the other variables. Every service and metadata address is a listener of the test's own.

use std::net::TcpListener;
use std::process::Command;

use super::proxy::{Answer, lake_behind};
use super::{Cloud, google_server};
use crate::support::{Run, Scratch};

const S3_KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];
const AZURE_KEY: (&str, &str) = ("AZURE_STORAGE_ACCOUNT_KEY", "c2VjcmV0");
const GOOGLE_TOKEN: (&str, &str) = ("GOOGLE_OAUTH_ACCESS_TOKEN", "token");

struct Trap {
    listener: TcpListener,
    scratch: Scratch,
}

impl Trap {
    fn new() -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").unwrap(), scratch: Scratch::new() }
    }

    /// The binary, with no credentials, and with every address that it might call set to the listener.
    fn command(&self) -> Command {
        let address = self.listener.local_addr().unwrap().to_string();
        let mut command = self.scratch.command();
        for name in [
            "AWS_ENDPOINT_URL",
            "AWS_METADATA_ENDPOINT",
            "AZURE_STORAGE_ENDPOINT",
            "AZURE_MSI_ENDPOINT",
            "AZURE_AUTHORITY_HOST",
            "GOOGLE_BASE_URL",
            // For a case that takes the endpoint away.
            "AZURE_PROXY_URL",
        ] {
            command.env(name, format!("http://{address}"));
        }
        command.env("GCE_METADATA_HOST", &address).env("GCE_METADATA_IP", &address);
        command.env("AZURE_STORAGE_ACCOUNT_NAME", "one").env("HOME", self.scratch.root());
        command.args(["--timeout", "60"]);
        command
    }

    #[track_caller]
    fn refuses(&self, url: &str, variables: &[(&str, &str)], words: &str) {
        let mut command = self.command();
        command.envs(variables.iter().copied()).args(["-e", &format!("SELECT * FROM '{url}'")]);
        Run::from(command.output().unwrap()).failure(words);
    }

    fn assert_unvisited(self) {
        self.listener.set_nonblocking(true).unwrap();
        assert!(self.listener.accept().is_err());
    }
}

#[test]
fn a_lake_with_no_credentials_is_refused_before_any_request() {
    let trap = Trap::new();
    for lake in ["s3://b", "az://c", "abfss://c@one.dfs.core.windows.net", "gs://b"] {
        let run = trap.command().args(["--lake", lake, "-e", "SHOW TABLES"]).output();
        Run::from(run.unwrap()).failure("there are no credentials");
    }
    trap.refuses("hdfs://b/x.csv", &[], "hdfs:// is not supported");
    trap.assert_unvisited();
}

#[test]
fn s3_settings_that_cannot_work_are_refused_before_any_request() {
    let trap = Trap::new();
    let [key, secret] = S3_KEYS;
    for (variables, words) in [
        (&[][..], "there are no credentials"),
        (&[key], "AWS_SECRET_ACCESS_KEY too"),
        (&[key, secret, ("AWS_ENDPOINT_URL", "127.0.0.1:1")], "AWS_ENDPOINT_URL is not a URL"),
        (&[key, secret, ("AWS_TIMEOUT", "soon")], "AWS_TIMEOUT"),
    ] {
        trap.refuses("s3://b/x.csv", variables, words);
    }
    trap.refuses("s3://a@b/x.csv", &S3_KEYS, "a bucket's name");
    trap.refuses("s3://b/../x.csv", &S3_KEYS, "'..'");
    trap.assert_unvisited();
}

#[test]
fn azure_settings_that_cannot_work_are_refused_before_any_request() {
    let trap = Trap::new();
    let no_account = ("AZURE_STORAGE_ACCOUNT_NAME", "");
    let client = ("AZURE_CLIENT_ID", "id");
    let secret = ("AZURE_CLIENT_SECRET", "secret");
    for (variables, words) in [
        (&[][..], "there are no credentials"),
        (&[AZURE_KEY, no_account], "set AZURE_STORAGE_ACCOUNT_NAME"),
        (&[AZURE_KEY, ("AZURE_STORAGE_ACCOUNT_NAME", "a.b")], "AZURE_STORAGE_ACCOUNT_NAME must have only"),
        (&[("AZURE_STORAGE_KEY", "not base 64")], "AZURE_STORAGE_KEY is not an account's key"),
        (&[("AZURE_STORAGE_SAS_TOKEN", "secret")], "AZURE_STORAGE_SAS_TOKEN is not a shared access"),
        (&[("AZURE_STORAGE_SAS_TOKEN", "https://one/c?sv=1&sig=s")], "only the part after the ?"),
        (
            &[("AZURE_STORAGE_CONNECTION_STRING", "AccountKey=k")],
            "AZURE_STORAGE_CONNECTION_STRING is not read",
        ),
        (&[("AZURE_STORAGE_TOKEN", "a\nb")], "AZURE_STORAGE_TOKEN has a space"),
        (&[client], "AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE too"),
        (&[secret], "AZURE_CLIENT_ID too"),
        (&[client, secret], "AZURE_TENANT_ID too"),
        (&[client, secret, ("AZURE_TENANT_ID", "<id>")], "AZURE_TENANT_ID is not"),
        (&[AZURE_KEY, ("AZURE_STORAGE_ENDPOINT", "127.0.0.1:1")], "AZURE_STORAGE_ENDPOINT is not a URL"),
        (&[AZURE_KEY, ("AZURE_STORAGE_USE_EMULATOR", "true")], "set AZURE_STORAGE_ENDPOINT instead"),
        (&[AZURE_KEY, ("AZURE_SKIP_SIGNATURE", "perhaps")], "AZURE_SKIP_SIGNATURE"),
    ] {
        trap.refuses("az://c/x.csv", variables, words);
    }
    trap.refuses(r"az://c/t\_delta_log/x.csv", &[AZURE_KEY], "cannot have a backslash");
    trap.refuses("az://c_/x.csv", &[AZURE_KEY], "a container's name");
    trap.refuses("abfss://c@one.example.com/x.csv", &[AZURE_KEY], "the host must be");

    // One account's endpoint and key never serve a container of the same name in another.
    let other = "abfss://c@two.dfs.core.windows.net/x.csv";
    trap.refuses(other, &[AZURE_KEY], "AZURE_STORAGE_ENDPOINT is the address of the account one");
    trap.refuses(other, &[AZURE_KEY, no_account], "set AZURE_STORAGE_ACCOUNT_NAME too");
    trap.refuses(other, &[AZURE_KEY, ("AZURE_STORAGE_ENDPOINT", "")], "is for the account one");
    trap.assert_unvisited();
}

#[test]
fn google_settings_that_cannot_work_are_refused_before_any_request() {
    let trap = Trap::new();
    let bad_key = r#"{"private_key": "none", "private_key_id": "id", "client_email": "a@b"}"#;
    for (variables, words) in [
        (&[][..], "there are no credentials"),
        (&[("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")], "GOOGLE_APPLICATION_CREDENTIALS gives no key"),
        (&[("GOOGLE_SERVICE_ACCOUNT_KEY", "{")], "GOOGLE_SERVICE_ACCOUNT_KEY gives no key"),
        (&[("GOOGLE_SERVICE_ACCOUNT_KEY", bad_key)], "GOOGLE_SERVICE_ACCOUNT_KEY gives no key"),
        (&[("GOOGLE_OAUTH_ACCESS_TOKEN", "a\nb")], "GOOGLE_OAUTH_ACCESS_TOKEN has a space"),
        (&[GOOGLE_TOKEN, ("GOOGLE_BASE_URL", "127.0.0.1:1")], "GOOGLE_BASE_URL is not a URL"),
    ] {
        trap.refuses("gs://b/x.csv", variables, words);
    }
    trap.refuses("gs://a@b/x.csv", &[GOOGLE_TOKEN], "a bucket's name");
    trap.assert_unvisited();
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let trap = Trap::new();
    for (lake, variable, words) in [
        ("gs://b", ("GOOGLE_SERVICE_ACCOUNT_KEY", r#""{\"private_key\":\"HUSH\"}""#), "gives no key"),
        ("az://c/lake?sv=1&sig=HUSH", AZURE_KEY, "cannot hold a signature"),
        ("az://c", ("AZURE_STORAGE_ENDPOINT", "http://u:HUSH@127.0.0.1:1"), "is not a URL"),
    ] {
        let run =
            trap.command().envs([AZURE_KEY, variable]).args(["--lake", lake, "-e", "SHOW TABLES"]).output();
        let run = Run::from(run.unwrap());
        assert!(run.stderr.contains(words) && !run.stderr.contains("HUSH"), "{run:?}");
    }
    trap.assert_unvisited();
}

#[test]
fn googles_metadata_address_is_called_only_by_choice() {
    let trap = Trap::new();
    // Anyone may list this bucket, so a statement gets as far as its write.
    let (scratch, _) = lake_behind(Cloud::Google, |request, _| {
        if request.starts_with("GET") { Answer::Body("<ListBucketResult/>") } else { Answer::Real }
    });
    let copy = |choice: &str, metadata: String| {
        let mut command = scratch.command();
        command.env_remove(GOOGLE_TOKEN.0).env("HOME", scratch.root()).env(choice, "true");
        command.env("GCE_METADATA_HOST", &metadata).env("GCE_METADATA_IP", &metadata);
        let sql = scratch.expand("COPY (SELECT 1) TO '$LAKE/x.csv'");
        Run::from(command.args(["--timeout", "60", "-e", &sql]).output().unwrap())
    };
    copy("GOOGLE_SKIP_SIGNATURE", trap.listener.local_addr().unwrap().to_string()).failure("is denied");
    trap.assert_unvisited();
    copy("LAKESH_GCS_INSTANCE_ACCOUNT", google_server::address().to_string()).success();
}
