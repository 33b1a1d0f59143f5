use std::path::PathBuf;
use std::time::Duration;

use super::{mutate, mutate_text};
use crate::index::{Postings, Values};
use crate::ingest::JsonPath;
use crate::ingest::spec::{Expression, Value};
use crate::time::{Granularity, Instant, Interval, Pattern, parse_zone};
use crate::{ErrorKind, Options, Session, sql};

/// The statements of the test scripts, less those that name a file.
fn statements() -> Vec<String> {
    let scripts = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/*.slt")).unwrap();
    let records = scripts
        .flat_map(|path| sqllogictest::parse_file::<sqllogictest::DefaultColumnType>(path.unwrap()).unwrap());
    let texts = records.filter_map(|record| match record {
        sqllogictest::Record::Statement { sql, .. } | sqllogictest::Record::Query { sql, .. } => Some(sql),
        _ => None,
    });
    texts.filter(|sql| !sql.contains("'$") && !sql.contains("`$")).collect()
}

/// It reaches no bucket, whatever the environment says.
fn open(lake: &tempfile::TempDir, read_only: bool) -> Session {
    let options = Options { read_only, timeout: Some(Duration::from_secs(5)), ..Options::default() };
    let surroundings = crate::Surroundings { variables: Some(Vec::new()), ..Default::default() };
    Session::open_in(lake.path().to_str().unwrap(), &options, surroundings).unwrap()
}

fn run(session: &Session, sql: &str) -> Option<String> {
    let batches = session.execute(sql).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let batches =
        batches.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}")).ok()?;
    let mut text = Vec::new();
    batches.iter().try_for_each(|batch| crate::render::write_json_lines(batch, &mut text)).ok()?;
    String::from_utf8(text).ok()
}

/// A table with an unused segment, and the path of the file under it that matches `glob`.
fn lake_with(glob: &str) -> (tempfile::TempDir, PathBuf) {
    let lake = tempfile::tempdir().unwrap();
    let rows = "SELECT CAST(value % 2 * 86400000 AS TIMESTAMP) AS __time, 'x' || (value % 5) AS tag, value FROM range(100)";
    for sql in
        [&format!("INSERT INTO t {rows} PARTITIONED BY DAY"), "MARK UNUSED t INTERVAL '1970-01-01/P1D'"]
    {
        run(&open(&lake, false), sql).unwrap();
    }
    let path = glob::glob(&format!("{}/t/{glob}", lake.path().display())).unwrap().last().unwrap().unwrap();
    (lake, path)
}

#[test]
fn statements_parse() {
    mutate_text("statements", &statements(), 20_000, |text| {
        let mut splitter = sql::Splitter::default();
        drop((splitter.feed(text), splitter.finish(), sql::holds_secret(text)));
        sql::parse(text).map_err(|error| sql::explain(&error, text)).ok();
    });
}

#[test]
fn queries_run() {
    let (lake, mut queries) = (tempfile::tempdir().unwrap(), statements());
    queries.retain(|sql| sql.starts_with("SELECT") && !sql.contains("FROM "));
    let session = open(&lake, true);
    mutate_text("queries", &queries, 2000, |text| drop(run(&session, text)));
}

#[test]
fn intervals() {
    let samples = [
        "2015-09-12T18:00:00.5+09:00/PT2H",
        "P1Y2M3W4DT5H6M7.008S/2011-04-02",
        "2000/3000",
        "PT6H",
        "week",
        r#"{"type":"period","period":"P1M","timeZone":"Asia/Tokyo","origin":"2020-01-31"}"#,
    ];
    mutate_text("intervals", &samples, 20_000, |text| {
        text.parse::<Interval>().map(|interval| (interval.to_string(), interval.brief())).ok();
        if let Ok(granularity) = text.parse::<Granularity>() {
            for time in
                ["0001-01-01", "1969-12-31T23:59:59", "9999-12-31"].map(|text| Instant::parse(text).unwrap())
            {
                assert!(granularity.bucket(time).contains(time));
            }
        }
    });
}

#[test]
fn joda_patterns() {
    let samples = [
        "yyyy-MM-dd'T'HH:mm:ss.SSSZZ|2015-09-12T00:46:58.771+01:00",
        "EEE, d MMM yy h:mm a z|Sat, 12 Sep 15 1:46 PM UTC",
        "xxxx-'W'ww-e DDD kK ''|2015-W37-6 255 10 '",
    ];
    let zone = parse_zone("Europe/Oslo").unwrap();
    mutate_text("Joda patterns", &samples, 20_000, |text| {
        let (pattern, value) = text.split_once('|').unwrap_or((text, text));
        if let Ok(pattern) = pattern.parse::<Pattern>() {
            pattern.format(
                pattern.parse(value, Some(zone)).unwrap_or(Instant::from_millis(0)),
                zone,
                "Europe/Oslo",
            );
        }
    });
}

#[test]
fn druid_expressions() {
    let samples = [
        r#"concat('a\u0041', "b c", substring(x, 1, 3)) == 'y' && !(n % 3 >= -2 ^ 4) || 7 / 2 > 1.5e3"#,
        "timestamp_format(timestamp_floor(timestamp_parse('2020-01-02'), 'P1D'), 'yyyy')",
        "if(isnull(x), round(2.55, 1), cast(regexp_extract('ab12', '([0-9]+)', 1), 'LONG') * 3 - abs(4))",
        "case_searched(like('abc', 'a%'), lpad(repeat('é', 2), 5, 'xy'), strpos(left('abc', 2), right('b', 1)))",
        "timestamp_shift(1000, 'P1M', 2) + timestamp_extract(86400000, 'DOW') + div(9, 2)",
        "$.a['b c'][0].d",
    ];
    mutate_text("Druid expressions", &samples, 20_000, |text| {
        text.parse::<JsonPath>().ok();
        if let Ok(expression) = text.parse::<Expression>() {
            let columns: Vec<_> = expression.fields.iter().map(|_| vec![Value::Long(i64::MIN)]).collect();
            expression.evaluate(&columns, 0).ok();
        }
    });
}

#[test]
fn index_sections() {
    let many = Vec::from_iter(0..100);
    let entries = [("a", &[1, 5][..]), ("é", &many)];
    let (values, postings) = (Values::encode(&entries), Postings::encode(&entries));
    let intact = Values::decode(&values).unwrap();
    mutate("index sections", &[&values, &postings], 20_000, |bytes| {
        Values::decode(bytes).map(|values| Postings::decode(&postings, &values, 100)).ok();
        Postings::decode(bytes, &intact, 100).ok();
    });
}

#[test]
fn index_files() {
    let (lake, path) = lake_with("_lakesh/index/*.idx");
    mutate("index files", &[std::fs::read(&path).unwrap()], 50, |bytes| {
        std::fs::write(&path, bytes).unwrap();
        let sum = run(&open(&lake, true), "SELECT sum(value) AS s FROM t VERSION AS OF 0 WHERE tag = 'x0'");
        assert_eq!(sum.unwrap(), "{\"s\":950}\n");
    });
}

#[test]
fn manifests() {
    let (lake, path) = lake_with("_lakesh/manifests/*.json");
    // Under a name with no checksum, a mutant gets further than that.
    let commit = lake.path().join("t/_delta_log/00000000000000000001.json");
    let named = std::fs::read_to_string(&commit).unwrap();
    std::fs::write(commit, named.replace(path.file_name().unwrap().to_str().unwrap(), "mutant.json"))
        .unwrap();
    mutate("manifests", &[std::fs::read(&path).unwrap()], 100, |bytes| {
        std::fs::write(path.with_file_name("mutant.json"), bytes).unwrap();
        let session = open(&lake, true);
        for sql in [
            "SHOW SEGMENTS FROM t",
            "SHOW TIMELINE t",
            "MARK USED t ALL DRY RUN",
            "KILL t ALL DRY RUN",
            "CLEAN t DRY RUN",
            "CHECK TABLE t",
        ] {
            run(&session, sql);
        }
    });
}
