//! Telling a header from data, and a title from both.

use super::Lake;

/// Reads a CSV in place and into a new table. Both must give `rows` rows with the columns `names`,
/// and the `warning`, or none if that is empty.
#[track_caller]
fn check(content: &str, names: &str, rows: usize, warning: &str) {
    let lake = Lake::with(&[]);
    lake.scratch.write("a.csv", content);
    for sql in ["CREATE TABLE t AS SELECT * FROM '$SCRATCH/a.csv'", "LOAD '$SCRATCH/a.csv' INTO t"] {
        lake.query(sql);
        let warnings = lake.warnings();
        let is_as_expected =
            if warning.is_empty() { warnings.is_empty() } else { warnings.contains(warning) };
        assert!(is_as_expected, "{content:?}: {warnings}");
        let schema = lake.session.execute("SELECT * FROM t").unwrap().schema().unwrap();
        let found: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        assert_eq!(found.join(","), names, "{content:?}");
        assert_eq!(lake.rows("SELECT * FROM t").len(), rows, "{content:?}");
        lake.rows("DROP TABLE t");
    }
}

#[test]
fn a_first_row_that_is_data_is_kept() {
    for (content, rows) in [
        ("7,mug,2024-03-01\n8,pot,2024-03-02\n", 2),
        ("7,mug,2024-03-01\n", 1),
        ("1,2,3\n4,5,6\n", 2),
        ("mug;1,5;x\npot;2,5;y\n", 2),
        ("7,mug,NA\n8,pot,1.5\n", 2),
        ("7;mug;1,5\n8;pot;2,5\n", 2),
        ("7,2024-03-01,#DIV/0!\n8,2024-03-02,1.5\n", 2),
        ("7,123,x\n8,abc,y\n", 2),
        ("mug,true,x\npot,false,y\n", 2),
        ("ann,1990,x\nbob,1985,y\n", 2),
    ] {
        check(content, "column1,column2,column3", rows, "header = true");
    }
    check("a,1,2,3\nb,4,5,6\n", "column1,column2,column3,column4", 2, "header = true");
}

#[test]
fn a_header_with_numbers_or_dates_in_it_stays_a_header() {
    check("id,2023,2024\n1,5,6\n2,7,8\n", "id,2023,2024", 2, "");
    check("land,2024-01-01,2024-02-01\nNO,5,6\n", "land,2024-01-01,2024-02-01", 1, "");
    check("name,town\nann,Oslo\nbob,Oslo\n", "name,town", 2, "");
}

#[test]
fn a_first_row_that_could_be_either_names_the_option() {
    check("land,2023,2024\nNO,5,6\n", "land,2023,2024", 1, "header = false");
    check("land,1,2,3\nNO,5,9,2\n", "land,1,2,3", 1, "header = false");
    check("7,mug,unknown\n8,pot,1.5\n", "7,mug,unknown", 1, "header = false");
    check("ann,Oslo\nbob,Oslo\n", "ann,Oslo", 1, "header = false");
    check("ann,ann@example.com\nbob,bob@example.com\n", "ann,ann@example.com", 1, "header = false");

    let lake = Lake::with(&["CREATE TABLE t (id INT, name STRING, note STRING)"]);
    lake.refuses("a.csv", "7,mug\n8,pot\n", "t", "name the fields with columns");
    lake.load("a.csv", "ann,Oslo\nbob,Rome\n", "people WITH (columns = 'name, town')");
    assert!(lake.warnings().contains("header = false"));
}

#[test]
fn a_value_that_happens_to_be_a_columns_name_does_not_make_a_header() {
    let lake = Lake::with(&["CREATE TABLE t (id INT, name STRING)"]);
    lake.load("a.csv", "7,name\n8,town\n", "t");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id"), ["7 name", "8 town"]);
}

#[test]
fn a_skipped_title_is_counted_in_lines() {
    check("Sales\nid,item\n7,mug\n", "id,item", 1, "skipped 1 line ");
    check("Sales\n2024-03-01\n\nid,item\n7,mug\n", "id,item", 1, "skipped 3 lines");
    check("Sales,,\nid,2023,2024\n7,5,6\n", "id,2023,2024", 1, "skipped 1 line ");
    check("From,2024-01-01\nTo,2024-02-01\n\nid,item\n7,mug\n", "id,item", 1, "skip_lines = 3");

    let lake = Lake::with(&[]);
    lake.load("a.csv", "Sales\n2024-03-01\n\nid,item\n7,mug\n", "t WITH (skip_lines = 3)");
    assert_eq!(lake.warnings(), "");
}

#[test]
fn data_is_not_skipped_as_a_title() {
    check("7,mug\n\nnone,pot\n9,pan\n10,lid\n", "column1,column2", 4, "is data");
    check("7,,\n8,,\nx,y,z\n9,a,b\n", "column1,column2,column3", 4, "is data");
    let lake = Lake::with(&[]);
    lake.refuses("a.csv", "n\n1\n2\nfew, if any\nsome, or more\nmany, many\n", "t", "data in the 3 lines");
}
