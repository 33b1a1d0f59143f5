//! The spellings of a bucket's URL, in a Delta log and at a server's fence.

use serde_json::{Value, json};

use super::{Cloud, Remote};
use crate::delta_rs::wait;
use crate::support::{Daemon, Scratch, Sql};

/// The lake's URL in spellings other than the one that lakesh shows.
fn spellings(remote: &Remote) -> Vec<String> {
    let bucket = &remote.server.bucket;
    let roots = match remote.server.cloud {
        Cloud::S3 => vec![format!("s3a://{bucket}")],
        Cloud::Azure => {
            vec![
                format!("az://{bucket}"),
                format!("wasbs://{bucket}@{}.blob.core.windows.net", remote.server.user),
            ]
        }
        Cloud::Google => vec![format!("GS://{bucket}")],
    };
    roots.iter().map(|root| format!("{root}/{}", remote.prefix)).collect()
}

pub fn a_log_may_name_its_files_by_any_spelling_of_their_url(cloud: Cloud) {
    const COMMIT: &str = "_delta_log/00000000000000000000.json";
    let scratch = Scratch::on(cloud);
    let remote = scratch.remote.as_ref().unwrap();
    scratch.session().rows("CREATE TABLE t AS SELECT 7 AS n");
    let image = scratch.image();
    let commit = String::from_utf8(image.0[&format!("t/{COMMIT}")].to_vec()).unwrap();
    for lake in spellings(remote).into_iter().chain([remote.url()]) {
        scratch.restore(&image);
        let absolute = commit.replace(r#""path":""#, &format!(r#""path":"{}/t/"#, lake.replace(' ', "%20")));
        assert_ne!(absolute, commit);
        remote.put(&format!("t/{COMMIT}"), &absolute);
        remote.put(&format!("clone/{COMMIT}"), &absolute);
        let session = scratch.session();
        // The table must know the file for its own, and not take it for an orphan.
        session.rows("VACUUM t RETAIN 0 HOURS");
        session.rows(&format!("CREATE TABLE named LOCATION '{lake}/clone'"));
        for table in ["t", "clone", "named", &format!("delta.`{lake}/t`")] {
            assert_eq!(scratch.session().rows(&format!("SELECT sum(n) FROM {table}")), ["7"], "{lake}");
        }
    }
}

pub fn a_server_keeps_to_the_prefixes_that_it_was_given(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let remote = scratch.remote.as_ref().unwrap();
    remote.put("open/x.csv", "n\n7\n");
    remote.put("open2/x.csv", "n\n8\n");
    let allowed = format!("{}/open", spellings(remote)[0]);
    let mut command = scratch.command();
    command.args(["--lake", "lake", "serve", "--listen", "127.0.0.1:0", "--allow", &allowed]);
    let server = Daemon::start(&mut command);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = |path: &str, body: Value| {
        let request =
            client.post(format!("{}{path}", server.url())).header("content-type", "application/json");
        wait(async { request.body(body.to_string()).send().await?.text().await }).unwrap()
    };
    let read = |url: String| post("/druid/v2/sql", json!({"query": format!("FROM '{url}/x.csv'")}));
    for lake in spellings(remote).into_iter().chain([remote.url()]) {
        assert_eq!(read(format!("{lake}/open")).trim(), r#"[{"n":7}]"#);
        assert!(read(format!("{lake}/open2")).contains("is outside"));
    }
    // The same key in another bucket, or in a container of the same name in another account.
    let Remote { server: own, prefix, .. } = remote;
    let other = match cloud {
        Cloud::Azure => format!("abfss://{}@another.dfs.core.windows.net", own.bucket),
        Cloud::S3 | Cloud::Google => own.url_of("another"),
    };
    assert!(read(format!("{other}/{prefix}/open")).contains("is outside"));
    let source = json!({"type": super::specs::source_type(cloud), "objects": [
        {"bucket": own.bucket, "path": format!("{prefix}/open2/x.csv")},
    ]});
    assert!(post("/druid/indexer/v1/task", super::specs::spec(source)).contains("is outside"));
}
