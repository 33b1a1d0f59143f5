//! `key=value` folders as columns.

use super::Lake;

impl Lake {
    /// Writes the rows of `query` to a file under the folder `hive`.
    fn export(&self, query: &str, path: &str) {
        std::fs::create_dir_all(self.scratch.path("hive").join(path).parent().unwrap()).unwrap();
        self.query(&format!("COPY ({query}) TO '$SCRATCH/hive/{path}'"));
    }
}

#[test]
fn folders_are_typed_columns_in_every_format() {
    for (suffix, function) in [
        ("parquet", "read_parquet"),
        ("parquet.gz", "read_parquet"),
        ("csv", "read_csv"),
        ("json.gz", "read_json"),
    ] {
        let lake = Lake::with(&[]);
        lake.export(
            "SELECT 1 AS n",
            &format!("day=2025-03-01/code=007/shop=-4/town=a%2Fb%20%C3%B8/x=y.{suffix}"),
        );
        lake.export("SELECT 2 AS n", &format!("day=2025-03-02/code=12/Shop=10/town=100%/a.{suffix}"));
        lake.export("SELECT 3 AS n", &format!("day=__HIVE_DEFAULT_PARTITION__/plain/town=/a.{suffix}"));
        let glob = format!("'$SCRATCH/hive/**/*.{suffix}'");
        let rows = ["1 2025-03-01 007 -4 a/b ø", "2 2025-03-02 12 10 100%", "3 NULL NULL NULL NULL"];

        assert_eq!(lake.query(&format!("SELECT n, day, code, shop, town FROM {glob} ORDER BY n")), rows);
        assert_eq!(
            lake.query(&format!("SELECT * FROM {function}({glob}, hive_partitioning = true) ORDER BY n")),
            rows
        );
        assert_eq!(
            lake.query(&format!("SELECT n FROM {glob} WHERE day > DATE '2025-03-01' AND shop > 9")),
            ["2"]
        );
        assert_eq!(lake.query(&format!("SELECT count(*) FROM {glob} WHERE day IS NULL")), ["1"]);
        lake.query(&format!("CREATE TABLE copied AS SELECT n, day, code, shop, town FROM {glob}"));
        lake.query(&format!("LOAD {glob} INTO loaded"));
        for table in ["copied", "loaded"] {
            assert_eq!(lake.types(table), "n BIGINT, day DATE, code STRING, shop BIGINT, town STRING");
            assert_eq!(lake.rows(&format!("SELECT * FROM {table} ORDER BY n")), rows);
        }
        lake.query(&format!("LOAD {glob} INTO bare WITH (hive_partitioning = false)"));
        assert_eq!(lake.types("bare"), "n BIGINT");
    }
}

#[test]
fn a_table_takes_the_folders_that_it_has_in_its_own_types() {
    for suffix in ["parquet", "csv", "json"] {
        for options in ["", "WITH (columns = 'n')", "WITH (columns = 'n, month')"] {
            let lake = Lake::with(&["CREATE TABLE t (month INT NOT NULL, n INT)"]);
            lake.export("SELECT 1 AS n", &format!("month=03/land=NO/a.{suffix}"));
            let load = format!("LOAD '$SCRATCH/hive/*/*/*' INTO t {options}");
            lake.query(&load);
            assert!(lake.warnings().contains("no column land"), "{suffix} {options}");
            assert_eq!(lake.rows("SELECT * FROM t"), ["3 1"]);

            lake.export("SELECT 2 AS n", &format!("month=May/land=NO/a.{suffix}"));
            let error = lake.session.execute(&lake.scratch.expand(&load)).err().unwrap().to_string();
            assert!(error.contains("'May'"), "{error}");
        }
    }
}

#[test]
fn fields_with_no_header_fill_the_columns_that_the_folders_do_not() {
    let lake = Lake::with(&["CREATE TABLE t (land STRING, id INT, item STRING)"]);
    lake.load("land=NO/a.csv", "7,mug\n", "t");
    lake.load("land=SE/a.csv", "8,pot\n", "t WITH (header = false)");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id"), ["NO 7 mug", "SE 8 pot"]);
}

#[test]
fn a_column_in_the_files_wins_unless_the_folders_are_asked_for() {
    for format in ["parquet", "csv", "json"] {
        let lake = Lake::with(&[]);
        lake.export("SELECT 'Norway' AS land, 1 AS n", &format!("land=NO/a.{format}"));
        let glob = "'$SCRATCH/hive/*/*'";
        assert_eq!(lake.query(&format!("SELECT land, n FROM {glob}")), ["Norway 1"]);
        assert!(lake.warnings().contains("hive_partitioning = true"));
        assert_eq!(
            lake.query(&format!("SELECT * FROM read_{format}({glob}, hive_partitioning = true)")),
            ["NO 1"]
        );
        lake.query(&format!("LOAD {glob} INTO t"));
        lake.query(&format!("LOAD {glob} INTO t WITH (hive_partitioning = true)"));
        assert_eq!(lake.rows("SELECT * FROM t ORDER BY land"), ["NO 1", "Norway 1"]);
    }
}
