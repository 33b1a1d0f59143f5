//! Who may do what.

use serde_json::json;

use super::Server;
use crate::support::{Image, Run, Scratch};

const LOAD: &str = "PUT /api/default/t/_stream_load";

#[test]
fn a_password_guards_every_route_but_health() {
    let server = Server::with_variables(&[], &[("LAKESH_AUTH", "ann:se:cret")]);
    for line in
        [LOAD, "POST /druid/v2/sql", "POST /lakesh/v1/statement", "GET /api/_load_error_log", "GET /nonesuch"]
    {
        // ann:se
        for headers in [&[][..], &[("authorization", "Basic YW5uOnNl")]] {
            let reply = server.send(line, headers, "1\tann");
            assert!(reply.status == 401 && reply.headers.contains_key("www-authenticate"), "{reply:?}");
        }
    }
    assert_eq!((server.get("/health").status, server.rows()), (200, String::new()));
    assert_eq!(
        server.load(&[("authorization", "Basic YW5uOnNlOmNyZXQ="), ("host", "lake.example")], "1\tann")["Status"],
        "Success"
    );
    let shell = |flags: &[&str]| {
        server
            .scratch
            .run(&[&["--host", server.daemon.url(), "--format", "csv", "-e", "FROM t"], flags].concat())
    };
    shell(&[]).failure("--user");
    assert_eq!(shell(&["--user", "ann:se:cret"]).success(), "1,ann\n");
}

#[test]
fn with_no_password_only_this_machine_s_programs_get_in() {
    let server = Server::start(&[]);
    for header in [
        ("origin", "https://page.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("host", "page.example"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(server.send(LOAD, &[header], "1\tann").status, 403, "{header:?}");
    }
    assert_eq!(server.rows(), "");
    // The address is one reserved for documentation, so it cannot be bound even if the refusal fails.
    let scratch = Scratch::new();
    let refused = scratch.run(&["serve", "--listen", "192.0.2.1:0"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("LAKESH_AUTH"), "{refused:?}");
    let slip = Run::from(
        scratch
            .command()
            .env("LAKESH_AUTH", "ann")
            .args(["serve", "--listen", "192.0.2.1:0"])
            .output()
            .unwrap(),
    );
    assert!(slip.code == Some(2) && slip.stderr.contains("NAME:PASSWORD"), "{slip:?}");
}

#[test]
fn a_request_reaches_only_the_lake_and_what_is_allowed() {
    let server = Server::start(&[]);
    let scratch = &server.scratch;
    scratch.write("private/x.csv", "id,name\n7,secret\n");
    scratch.write("shared2/x.csv", "id,name\n7,secret\n");
    scratch.csv("CREATE TABLE there LOCATION 'private/t' AS FROM 'private/x.csv'; CREATE VIEW v AS FROM 'private/x.csv'; CREATE TABLE clone AS FROM there");
    std::os::unix::fs::symlink(scratch.path("private"), scratch.path("shared/link")).unwrap();
    std::os::unix::fs::symlink(scratch.path("private/t"), scratch.path("lake/linked")).unwrap();
    let file = scratch.files("private/t", ".parquet").remove(0);
    let add = json!({"add": {"path": file, "size": file.metadata().unwrap().len(), "partitionValues": {}, "modificationTime": 0, "dataChange": true}});
    scratch.write("lake/clone/_delta_log/00000000000000000001.json", add.to_string());
    let spec = json!({"type": "index", "spec": {"dataSchema": {"dataSource": "e", "timestampSpec": {}, "dimensionsSpec": {}},
        "ioConfig": {"inputFormat": {"type": "json"}, "inputSource": {"type": "local", "baseDir": "private", "filter": "*"}}}});
    scratch.write("shared/spec.json", spec.to_string());
    let before = Image::of_folder(&scratch.path("private"));
    for sql in [
        "FROM 'private/x.csv'",
        "FROM 'private/absent.csv'",
        "FROM 'shared/../private/x.csv'",
        "FROM 'shared2/x.csv'",
        "FROM 'shared*/x.csv'",
        "FROM 'shared/link/x.csv'",
        "FROM 'shared/*/x.csv'",
        "FROM read_csv('private/*')",
        "FROM delta.`private/t`",
        "FROM there",
        "FROM v",
        "FROM clone",
        "FROM table_changes('delta.`private/t`', 0)",
        "FROM 's3://bucket/x.csv'",
        "LOAD 'private/x.csv' INTO t",
        "COPY t TO 'private/y.csv'",
        "COPY t TO 'shared/link/y.csv'",
        "COPY (SELECT 1 AS a, 2 AS b) TO 'shared/link' (PARTITION_BY a, APPEND)",
        "FROM read_csv(['private/x.csv'])",
        "COPY t TO 'shared/absent/../link/y.csv'",
        "CREATE TABLE u LOCATION 'private/u' AS FROM t",
        "INSERT INTO linked VALUES (1, 'a') PARTITIONED BY ALL",
        "VACUUM delta.`private/t` RETAIN 0 HOURS",
        "SUBMIT TASK 'shared/spec.json'",
        "SUBMIT TASK 'private/x.csv'",
    ] {
        let reply = server.sql(sql);
        assert!(
            reply.status >= 400 && reply.text.contains("outside") && !reply.text.contains("secret"),
            "{sql}: {reply:?}"
        );
    }
    server.post("/druid/indexer/v1/task", spec).assert(400, "--allow");
    server.sql("COPY t TO 'lake/forged/_delta_log/0.json'").assert(400, "the lake's own files");
    server.sql("COPY t TO STDOUT").assert(400, "standard output");
    server.sql("COPY (SELECT 1 AS a, 2 AS b) TO 'shared/parts' (PARTITION_BY a)").assert(200, "1");
    let broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server
        .sql(&format!(
            "LOAD KAFKA 'a' INTO t WITH ('bootstrap.servers' = '{}')",
            broker.local_addr().unwrap()
        ))
        .assert(400, "connects to no address");
    assert!(broker.set_nonblocking(true).and_then(|()| broker.accept()).is_err());
    assert!(Image::of_folder(&scratch.path("private")) == before);
    for sql in
        ["LOAD 'shared/*.csv' INTO t", "COPY t TO 'shared/new/t.parquet'", "FROM 'shared/new/t.parquet'"]
    {
        server.sql(sql).assert(200, "1");
    }
}

#[test]
fn read_only_holds() {
    let server = Server::start(&["--read-only"]);
    let before = server.scratch.image();
    server.send(LOAD, &[], "1\tann").assert(200, "read-only");
    server.sql("DROP TABLE t").assert(400, "read-only");
    server.send("DELETE /druid/coordinator/v1/datasources/t", &[], "").assert(400, "read-only");
    server
        .post("/druid/indexer/v1/task", json!({"type": "kill", "dataSource": "t", "interval": "2020/2021"}))
        .assert(400, "read-only");
    assert!(server.scratch.image() == before);
}

#[test]
fn what_one_request_sets_does_not_reach_another() {
    let server = Server::start(&[]);
    for sql in ["SET schema.auto_merge = true", "CREATE TEMPORARY VIEW v AS SELECT 1"] {
        server.sql(sql).assert(200, "[]");
    }
    server
        .post(
            "/druid/v2/sql",
            json!({"query": "SHOW schema.auto_merge", "context": {"schema.auto_merge": true}}),
        )
        .assert(200, "true");
    server.sql("SHOW schema.auto_merge").assert(200, "false");
    server.sql("FROM v").assert(400, "no table v");
    server
        .sql("SET datafusion.execution.planning_concurrency = 1000000")
        .assert(400, "cannot be set by a request");
}
