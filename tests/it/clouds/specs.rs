//! Druid's input sources for buckets.

use serde_json::{Value, json};

use super::Cloud;
use crate::support::{Scratch, Sql};

pub fn source_type(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::S3 => "s3",
        Cloud::Azure => "azure",
        Cloud::Google => "google",
    }
}

/// A task that replaces the table `t` with the JSON rows of `source`.
pub fn spec(source: Value) -> Value {
    json!({"type": "index_parallel", "spec": {
        "dataSchema": {
            "dataSource": "t",
            "timestampSpec": {"column": "t"},
            "dimensionsSpec": {"dimensions": [{"name": "n", "type": "long"}]},
            "granularitySpec": {"rollup": false},
        },
        "ioConfig": {"inputSource": source, "inputFormat": {"type": "json"}},
    }})
}

/// The values of `n` that the task leaves, or its error.
fn submit(scratch: &Scratch, task: &Value) -> String {
    let path = scratch.write("task.json", task.to_string());
    let session = scratch.session();
    match session.cells(&format!("SUBMIT TASK '{}'", path.display())) {
        Ok(_) => session.rows("SELECT n FROM t ORDER BY n").join(" "),
        Err(error) => error.to_string(),
    }
}

pub fn a_spec_reads_uris_prefixes_and_objects(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let remote = scratch.remote.as_ref().unwrap();
    for (n, name) in ["a1.json", "a2/deep.json", "a3.txt", "b [*].json"].iter().enumerate() {
        remote.put(&format!("in/{name}"), &format!(r#"{{"t": "2024-01-01T00:00:00Z", "n": {n}}}"#));
    }
    remote.put("in/a4.json", "");
    scratch.session().rows(&scratch.expand("COPY (SELECT '2024-01-01' AS t, 9 AS n) TO '$LAKE/p/a.parquet'"));

    let bucket = &remote.server.bucket;
    let scheme = if cloud == Cloud::Google { "gs" } else { source_type(cloud) };
    let mut kinds = vec![(source_type(cloud), scheme, bucket, remote.prefix.clone())];
    if cloud == Cloud::Azure {
        kinds.push((
            "azureStorage",
            "azureStorage",
            &remote.server.user,
            format!("{bucket}/{}", remote.prefix),
        ));
    }
    for (kind, scheme, bucket, root) in kinds {
        let uri = |path: &str| format!("{scheme}://{bucket}/{root}/{path}").replace(' ', "%20");
        let object = |path: &str| json!({"bucket": bucket, "path": format!("{root}/{path}")});
        let load = |mut source: Value| {
            source["type"] = kind.into();
            submit(&scratch, &spec(source))
        };
        assert_eq!(load(json!({"uris": [uri("in/a1.json"), uri("in/b %5B*%5D.json")]})), "0 3");
        assert_eq!(load(json!({"objects": [object("in/b [*].json"), object("in/a4.json")]})), "3");
        assert_eq!(load(json!({"prefixes": [uri("in/")]})), "0 1 2 3");
        assert_eq!(load(json!({"prefixes": [uri("in/a")], "uris": []})), "0 1 2");
        assert_eq!(load(json!({"prefixes": [uri("in")], "objectGlob": "**.json"})), "0 1 3");
        let glob = format!("{root}/in/a*.{{json,txt}}");
        assert_eq!(load(json!({"prefixes": [uri("in/")], "objectGlob": glob})), "0 2");
        assert_eq!(load(json!({"uris": [uri("in/a1.json"), uri("in/a3.txt")], "objectGlob": "**.txt"})), "2");
        for (source, words) in [
            (json!({"uris": [uri("in/a1.json"), uri("in/a*.json")]}), "there is no object"),
            (json!({"prefixes": [uri("in/c")]}), "there is no object under"),
            (json!({"prefixes": [uri("in/")], "objectGlob": "*.json"}), "must match the whole path"),
        ] {
            let error = load(source);
            assert!(error.contains(words), "{error}");
        }
        let mut parquet = spec(json!({"type": kind, "prefixes": [uri("p/")]}));
        parquet["spec"]["ioConfig"]["inputFormat"]["type"] = "parquet".into();
        assert_eq!(submit(&scratch, &parquet), "9");
    }
}

#[test]
fn what_a_source_cannot_honour_is_refused_by_name() {
    let scratch = Scratch::on(Cloud::Google);
    for (key, value, words) in [
        ("properties", json!({"accessKeyId": "a", "secretAccessKey": "b"}), "properties is not supported"),
        ("endpointConfig", json!({"url": "127.0.0.1:1"}), "endpointConfig is not supported"),
        ("systemFields", json!(["__file_uri"]), "systemFields is not supported"),
        ("filter", json!("*.json"), "use objectGlob"),
        ("objectGlob", json!("{a"), "objectGlob is not a glob"),
        ("prefixes", json!(["gs://b/"]), "exactly one of"),
        ("uris", json!([]), "exactly one of"),
        ("uris", json!(["file:///x.json"]), "uris[0] must start with gs://"),
        ("uris", json!(["gs://b/x.json?v=1"]), "uris[0] has a ?"),
        ("uris", json!(["gs://b/in/"]), "list it under prefixes"),
        ("uris", json!(["gs://b/../x.json"]), "'..'"),
    ] {
        let mut source = json!({"type": "google", "uris": ["gs://b/x.json"]});
        source[key] = value;
        let error = submit(&scratch, &spec(source));
        assert!(error.contains(words), "{error}");
    }
}
