//! What does not fit the memory limit spills, gives the same answer, and leaves nothing behind.

use std::process::Stdio;

use arrow::array::RecordBatchReader;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::support::{Run, Scratch, wait_until};

const SMALL: &str = "8MB";

/// 30,000 rows of about 200 bytes. `k` has copies and NULLs.
fn wide() -> Scratch {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE t AS SELECT value AS id, CASE WHEN value % 7 > 0 THEN value * 7919 % 20011 END AS k,
         value % 5 AS g, (value * 7919 % 29989) || repeat('s', 120) AS s, (value % 20000) || repeat('u', 40) AS u
         FROM range(30000)",
    );
    scratch
}

fn run(scratch: &Scratch, temporary_folder: &str, flags: &[&str], sql: &str) -> Run {
    let mut command = scratch.command();
    command
        .env("TMPDIR", scratch.path(temporary_folder))
        .args(["--format", "csv"])
        .args(flags)
        .args(["-e", sql]);
    command.output().unwrap().into()
}

/// Each query must spill under the small limit, on one partition and on several.
fn assert_spills_to_the_same_answer(scratch: &Scratch, queries: &[String]) {
    std::fs::create_dir(scratch.path("spill")).unwrap();
    let script = queries.join(";");
    let expected = run(scratch, "missing", &[], &script).success();
    for partitions in [1, 3] {
        let script = format!("SET datafusion.execution.target_partitions = {partitions}; {script}");
        assert_eq!(run(scratch, "spill", &["--memory-limit", SMALL], &script).success(), expected);
    }
    assert_eq!(scratch.files("spill", "").len(), 0);
    let without_room = run(scratch, "missing", &["--memory-limit", SMALL, "--keep-going"], &script);
    assert_eq!(without_room.stderr.matches("set TMPDIR").count(), queries.len(), "{without_room:?}");
}

#[test]
fn every_kind_of_join_spills() {
    let sums = "count(*), sum(a.id), sum(b.id), sum(a.id * b.g), max(a.s), max(b.s)";
    let mut queries: Vec<String> = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
        .map(|join| format!("SELECT {sums} FROM t a {join} t b ON a.k = b.k + 1 AND a.g <= b.g"))
        .into();
    let matches = "(SELECT 1 FROM t b WHERE b.s = a.s AND b.id <> a.id)";
    queries.extend([
        format!("SELECT {sums} FROM t a JOIN t b ON a.k IS NOT DISTINCT FROM b.k AND a.u = b.u"),
        format!("SELECT count(*), max(u) FROM t a WHERE EXISTS {matches}"),
        format!("SELECT count(*), max(u) FROM t a WHERE NOT EXISTS {matches}"),
        format!("SELECT count(*), max(u) FROM t a WHERE g = 0 OR EXISTS {matches}"),
        "SELECT count(x || y) FROM (SELECT a.s AS x, b.s AS y FROM t a JOIN t b ON a.id = b.id LIMIT 20000)".into(),
        "SELECT a.id, length(a.s || b.s) FROM t a JOIN (SELECT * FROM t ORDER BY id LIMIT 29000) b ON a.id = b.id ORDER BY b.id LIMIT 3 OFFSET 9000".into(),
    ]);
    assert_spills_to_the_same_answer(&wide(), &queries);
}

#[test]
fn a_build_side_that_all_partitions_share_spills() {
    let shared = "SET datafusion.optimizer.repartition_joins = false";
    let queries = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].map(|join| {
        format!("{shared}; SELECT count(*), sum(a.id), sum(b.id), max(a.s), max(b.s) FROM t a {join} t b ON a.k = b.id")
    });
    assert_spills_to_the_same_answer(&wide(), &queries);
}

#[test]
fn sorts_and_windows_spill() {
    let calls = [
        "row_number() OVER (ORDER BY s, id)",
        "sum(id) OVER ()",
        "length(max(s) OVER ())",
        "length(last_value(u) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))",
        "sum(id) OVER (PARTITION BY k)",
        "sum(id) FILTER (WHERE g = 1) OVER (PARTITION BY id / 100)",
        "ntile(7) OVER (ORDER BY s, id)",
        "round(1000 * cume_dist() OVER (PARTITION BY g ORDER BY u DESC))",
        "count(*) OVER (ORDER BY u DESC NULLS FIRST, s RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "length(lead(u, 2) OVER (PARTITION BY g ORDER BY s, id))",
        "sum(id) OVER (ORDER BY id / 29000)",
        "rank() OVER (ORDER BY u) + length(min(u) OVER (ORDER BY u GROUPS BETWEEN 300 PRECEDING AND 300 FOLLOWING))",
    ];
    let mut queries: Vec<String> = calls
        .map(|call| format!("SELECT sum(n * (id % 11)), max(s), max(u) FROM (SELECT *, {call} AS n FROM t)"))
        .into();
    queries.push("SELECT id, length(u) FROM t ORDER BY s DESC, id LIMIT 3 OFFSET 20000".into());
    assert_spills_to_the_same_answer(&wide(), &queries);
}

#[test]
fn several_distinct_counts_spill() {
    let calls = "count(DISTINCT s), count(DISTINCT u) FILTER (WHERE id > 9), sum(DISTINCT k), count(k), min(u), avg(id)";
    let queries = [
        "SELECT count(DISTINCT s), count(DISTINCT u) FROM t".to_owned(),
        format!("SELECT {calls} FROM t"),
        format!("SELECT k % 3, {calls} FROM t GROUP BY 1 ORDER BY 1"),
    ];
    let scratch = wide();
    assert_spills_to_the_same_answer(&scratch, &queries);
    let of_no_rows = format!("SELECT {calls} FROM t WHERE length(s) < g");
    assert_eq!(run(&scratch, "spill", &["--memory-limit", SMALL], &of_no_rows).success(), "0,0,,0,,\n");
}

#[test]
fn a_huge_value_is_refused_by_the_name_of_its_function() {
    let scratch = Scratch::new();
    for (function, call) in [
        ("repeat", "repeat('x', 2000000000)"),
        ("repeat", "repeat('x', value * 20000)"),
        ("lpad", "lpad('x', 2000000000, 'y')"),
        ("rpad", "rpad('x', 100000000)"),
        ("array_repeat", "array_repeat(value, 2000000000)"),
        ("array_resize", "array_resize([1], 2000000000, 0)"),
        ("replace", "replace(repeat('x', 1000000), 'x', repeat('y', 10000))"),
        (
            "the query",
            "(WITH RECURSIVE r(s) AS (SELECT 'x' UNION ALL SELECT s || s FROM r) SELECT max(length(s)) FROM r)",
        ),
        ("regexp_replace", "regexp_replace(repeat('x', 1000000), '(X)', repeat('\\1', 1000), 'gi')"),
        ("||", "repeat('x', 40000000) || value || repeat('y', 40000000)"),
        ("concat", "concat(repeat('x', 40000000), repeat('y', 40000000))"),
        ("array_to_string", "array_to_string(range(100000), repeat('x', 100000))"),
        ("array_to_string", "array_to_string([range(100000)], repeat('x', 100000))"),
        ("concat_ws", "concat_ws(repeat('x', 30000000), 'a', 'b', 'c', 'd')"),
        ("regexp_replace", "regexp_replace(repeat('x', 1000000), '.+', repeat('$0', 1000))"),
        ("range", "range(2000000000)"),
        (
            "generate_series",
            "generate_series(TIMESTAMP '1900-01-01', TIMESTAMP '2100-01-01', INTERVAL 1 SECOND)",
        ),
    ] {
        let sql = format!("SELECT {call} IS NULL FROM range(1000)");
        scratch.run(&["--memory-limit", "512MB", "-e", &sql]).failure(&format!("{function} would make"));
    }
    assert_eq!(
        scratch.csv("SELECT length(repeat('ab', 10000000)), cardinality(range(5, -5, -2))"),
        "20000000,5\n"
    );
    let few_matches =
        "SELECT length(regexp_replace(repeat('x', 99999) || 'y', 'y', repeat('z', 99999), 'g'))";
    assert_eq!(scratch.csv(few_matches), "199998\n");
}

#[test]
fn a_large_constant_is_not_copied_to_a_whole_batch() {
    let sql = "SELECT max(octet_length(repeat('x', 20000000) || value)) FROM range(120)";
    assert_eq!(
        Scratch::new().run(&["--memory-limit", "512MB", "--format", "csv", "-e", sql]).success(),
        "20000003\n"
    );
}

/// A batch of the usual 256 rows would take most of the limit, and a sort needs several.
#[test]
fn wide_rows_go_in_short_batches() {
    let scratch = Scratch::new();
    let rows = "SELECT value AS id, repeat(md5(CAST(value AS STRING)), 800) AS s FROM range(700)";
    let [parquet, csv] = ["t.parquet", "t.csv"].map(|name| format!("'{}'", scratch.path(name).display()));
    scratch.csv(&format!("CREATE TABLE t AS {rows}; COPY t TO {parquet}; COPY t TO {csv}"));
    let queries = ["t", &parquet, &csv, &format!("({rows})")].map(|source| {
        format!("SELECT id, md5(s) FROM (SELECT * FROM {source} ORDER BY s LIMIT 2 OFFSET 600)")
    });
    let distincts = "SELECT count(DISTINCT s), count(DISTINCT id) FROM t".to_owned();
    assert_spills_to_the_same_answer(&scratch, &[&queries[..], &[distincts]].concat());
    let top = "SELECT id FROM (SELECT * FROM t ORDER BY s LIMIT 9)";
    assert_eq!(run(&scratch, "missing", &["--memory-limit", SMALL], top).success(), scratch.csv(top));
}

#[test]
fn the_right_rows_change_where_a_row_group_is_cut_by_size() {
    let script = "CREATE TABLE u TBLPROPERTIES ('delta.enableDeletionVectors' = 'true') AS SELECT * FROM t;
        DELETE FROM u WHERE id % 1000 = 7; UPDATE u SET s = u WHERE id % 999 = 3;
        MERGE INTO u USING (SELECT * FROM t WHERE k < 50) t ON u.id = t.id + 1 WHEN MATCHED THEN UPDATE SET u = t.s;
        SELECT id, md5(s || u) FROM u WHERE id % 100 < 9 ORDER BY id; SELECT max(s) FROM u; SELECT min(s) FROM u";
    let (create, changes) = script.split_once(';').unwrap();
    let [roomy, cramped] = ["4GB", SMALL].map(|limit| {
        let scratch = wide();
        scratch.csv(create);
        run(&scratch, "", &["--memory-limit", limit], changes).success()
    });
    assert_eq!(cramped, roomy);
}

#[test]
fn a_large_row_group_with_no_page_index_is_read_by_pages() {
    let scratch = wide();
    let path = scratch.path("t.parquet");
    scratch.csv(&format!("COPY (SELECT *, [s, NULL, u] AS texts FROM t) TO '{}'", path.display()));
    let batches =
        ParquetRecordBatchReader::try_new(Bytes::from(std::fs::read(&path).unwrap()), 1000).unwrap();
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(50_000)
        .set_dictionary_page_size_limit(50_000);
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties.build())).unwrap();
    batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
    writer.close().unwrap();

    for filter in ["true", "id % 7001 = 5", "k < 300 OR id > 29000"] {
        let select =
            |last: &str, source: &str| format!("SELECT id, k, md5(s), {last} FROM {source} WHERE {filter}");
        let paged = select("texts[3]", &format!("'{}'", path.display()));
        assert_eq!(
            run(&scratch, "", &["--memory-limit", SMALL], &paged).success(),
            scratch.csv(&select("u", "t"))
        );
    }
}

#[test]
fn a_sort_with_a_limit_lets_go_of_the_rows_that_lost() {
    let scratch = wide();
    let sql = "SELECT id, u FROM t ORDER BY md5(s), id LIMIT 120";
    let expected = scratch.csv("SELECT id, u FROM (SELECT id, u, row_number() OVER (ORDER BY md5(s), id) n FROM t) WHERE n <= 120 ORDER BY n");
    assert_eq!(run(&scratch, "missing", &["--memory-limit", SMALL], sql).success(), expected);
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_process_leaves_no_temporary_file() {
    let scratch = wide();
    let folder = scratch.path("spill");
    std::fs::create_dir(&folder).unwrap();
    // The sort cannot end while nobody reads its rows, nor the load while its input is open.
    for sql in ["SELECT * FROM t ORDER BY s", "LOAD STDIN INTO t"] {
        let mut command = scratch.command();
        command.env("TMPDIR", &folder).args(["--memory-limit", SMALL, "--format", "csv", "-e", sql]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("it has a temporary file open", || {
            let open = std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
            open.flatten().any(|file| file.path().read_link().is_ok_and(|path| path.starts_with(&folder)))
        });
        process.kill().unwrap();
        process.wait().unwrap();
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn collected_groups_spill_and_one_that_cannot_fit_is_refused() {
    let scratch = wide();
    let by_group = |call: &str, keys: &str| {
        format!("SELECT md5(CAST({call} AS STRING)) AS m FROM t GROUP BY {keys} ORDER BY m")
    };
    let queries = [
        by_group("array_sort(array_agg(s))", "k % 50"),
        by_group("(array_agg(struct(s, u) ORDER BY id DESC))[2].c1", "k % 700, g"),
        by_group("length(string_agg(s, ',')) + sum(id)", "k % 50"),
        by_group("string_agg(DISTINCT s, ',' ORDER BY s)", "u"),
    ];
    assert_spills_to_the_same_answer(&scratch, &queries);

    let ordered = "SELECT (array_agg(value ORDER BY value % 2 DESC))[2] FROM range(30000)";
    assert_eq!(run(&scratch, "missing", &["--memory-limit", SMALL], ordered).success(), "3\n");

    let texts = "(SELECT value, CAST(lpad('x', 1000, 'x') || value AS STRING) AS s FROM range(40000))";
    for call in ["string_agg(s, ',')", "array_agg(s)", "array_agg(struct(s))"] {
        for grouping in ["", "GROUP BY value < 0"] {
            let query = format!("SELECT {call} IS NULL FROM {texts} {grouping}");
            run(&scratch, "spill", &["--memory-limit", SMALL], &query).failure("for an aggregate");
        }
    }
}

#[test]
fn a_concatenation_of_constants_is_a_constant() {
    let query =
        r#"SELECT from_json('{"b": "x"}', 'a INT, ' || 'b STRING').b, named_struct('a' || 'b', 1).ab"#;
    assert_eq!(Scratch::new().csv(query), "x,1\n");
}

#[test]
fn a_chain_of_concatenations_may_be_as_long_as_any_other() {
    let chain = ["value"; 1900].join(" || ");
    let constants = ["1"; 1900].join(" || ");
    let query = format!("SELECT length({chain}), length({constants}) FROM range(9, 11)");
    assert_eq!(Scratch::new().csv(&query), "1900,1900\n3800,1900\n");
}

#[test]
fn a_chain_of_concatenations_may_start_with_a_key() {
    let query = "SELECT value || '-' || 1 || ':' || count(*) FROM range(1) GROUP BY value || '-' || 1;
        SELECT DISTINCT value || 'a' FROM range(1) ORDER BY value || 'a' || 'b'";
    assert_eq!(Scratch::new().csv(query), "0-1:1\n0a\n");
}

#[test]
fn collected_structs_keep_each_field() {
    let collect = |value: &str| {
        let query =
            format!("SELECT array_agg({value}) FROM (SELECT CAST(value AS STRING) AS s FROM range(1))");
        Scratch::new().csv(&query).replace('"', "")
    };
    assert_eq!(collect("named_struct('a', s, 'b', [s || 'x', NULL])"), "[{a:0,b:[0x,null]}]\n");
    assert_eq!(collect("struct(CAST('-0' AS DOUBLE) AS z, NULL AS n) ORDER BY s"), "[{z:-0.0,n:null}]\n");
    assert_eq!(collect("CASE WHEN s > '0' THEN [s] END"), "[null]\n");
    assert_eq!(collect("named_struct('a', s, 'a', s || 'x')"), "[{a:0,a:0x}]\n");
}
