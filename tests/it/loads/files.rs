//! Files as people save them, and the types that are inferred from them.

use super::Lake;

#[test]
fn a_file_however_saved_gives_the_rows_of_the_clean_one() {
    let utf16: Vec<u8> = "\u{feff}id,name,price,day\n1,Zoë,1234.5,2024-03-25\n2,\"a, b\",0.25,2024-04-03\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [&[u8]; 8] = [
        "\u{feff}id;name;price;day\r\n\r\n1;Zoë;1.234,5;25.03.2024\r\n;;;\r\n2;a, b;0,25;03.04.2024\r\n"
            .as_bytes(),
        "Sales, first quarter\n\nid,name,price,day\n1,Zoë,\"1,234.5\",25/03/2024\n2,\"a, b\",0.25,03/04/2024"
            .as_bytes(),
        "Report,,,\n id , name ,price,day\n1,Zoë,1234.5,3/25/24\n2,\"a, b\",.25,4/3/24\n".as_bytes(),
        "id\tname\tprice\tday\n1\tZoë\t1234.5\t25 Mar 2024\n2\ta, b\t0.25\tApril 3, 2024\n".as_bytes(),
        "id, name, price, day\n1, Zoë, 1234.5, 2024/03/25\n2, \"a, b\", 0.25, 2024/04/03\n".as_bytes(),
        "sep=|\nid|name|price|day|\n1|Zoë|1234.5|2024-03-25|\n2|a, b|0.25|2024-04-03|\n".as_bytes(),
        "id,name,price,day\r1,Zoë,1234.5,2024-03-25\r2,\"a, b\",2.5e-1,2024-04-03\r".as_bytes(),
        &utf16,
    ];
    let lake = Lake::with(&[]);
    for (n, content) in variants.into_iter().enumerate() {
        lake.rows(&format!("CREATE TABLE known{n} (ID BIGINT, Name STRING, Price DOUBLE, Day DATE)"));
        for table in [format!("known{n}"), format!("new{n}")] {
            lake.load("a.csv", content, &table);
            assert_eq!(
                lake.rows(&format!("SELECT * FROM {table}")),
                ["1 Zoë 1234.5 2024-03-25", "2 a, b 0.25 2024-04-03"],
                "{table}"
            );
        }
    }
}

#[test]
fn what_could_be_read_two_ways_names_the_option_that_settles_it() {
    let lake = Lake::with(&[]);
    let (dates, numbers, latin) = ("day\n03/04/2024\n", "id;n\n1;1,234\n", b"id,name\n1,Zo\xeb\n");
    lake.refuses("a.csv", dates, "d WITH (max_filter_ratio = 1)", "date_format");
    lake.load("a.csv", dates, "d WITH (date_format = 'dd/MM/yyyy')");
    lake.refuses("a.csv", numbers, "n", "decimal_separator");
    lake.load("a.csv", numbers, "n WITH (decimal_separator = ',')");
    lake.refuses("a.csv", latin, "l", "encoding");
    lake.load("a.csv", latin, "l WITH (encoding = 'windows-1252')");
    lake.refuses("a.csv", "2023,2024\n3,4\n", "h", "header = false");
    assert_eq!(lake.rows("SELECT day, n.n, name FROM d, n, l"), ["2024-04-03 1.234 Zoë"]);
}

#[test]
fn types_come_from_every_row_and_lose_no_digit() {
    let lake = Lake::with(&[]);
    let early = "1,1,1,007,true,2024-01-01,2024-01-01,1\n".repeat(40_000);
    let late = "2,2.5,123456789012345678901234,120,FALSE,2024-01-02,2024-01-02 03:04:05+01:00,n/a\n";
    lake.load("a.csv", format!("i,f,big,code,b,d,at,s\n{early}{late}"), "t");
    assert!(lake.warnings().contains("'n/a'"));
    assert_eq!(
        lake.types("t"),
        "i BIGINT, f DOUBLE, big DECIMAL(38, 0), code STRING, b BOOLEAN, d DATE, at TIMESTAMP, s STRING"
    );
    assert_eq!(
        lake.rows("SELECT big, at FROM t WHERE i = 2"),
        ["123456789012345678901234 2024-01-02T02:04:05.000Z"]
    );

    lake.load(
        "a.json",
        "{\"p\":0.12345678901234567891,\"o\":{\"a\":[1]},\"m\":1}\n{\"o\":{\"b\":\"x\"},\"m\":\"007\"}",
        "j",
    );
    assert_eq!(lake.types("j"), "p DECIMAL(38, 20), o STRUCT<a ARRAY<BIGINT>, b STRING>, m STRING");
}

#[test]
fn new_columns_need_auto_merge() {
    let lake = Lake::with(&["CREATE TABLE t (id INT, o STRUCT<a INT>)"]);
    let json = r#"{"ID": 1, "o": {"a": 2, "b": 3}, "extra": "x"}"#;
    lake.load("a.json", json, "t");
    assert!(lake.warnings().contains("no column extra"));
    lake.rows("SET schema.auto_merge = true");
    lake.load("a.json", json, "t");
    assert_eq!(lake.rows("SELECT id, t.o.b, extra FROM t ORDER BY extra"), ["1 3 x", "1 NULL NULL"]);
}

#[test]
fn every_codec_is_read_and_a_cut_archive_is_not() {
    let lake = Lake::with(&[]);
    for suffix in ["gz", "zst", "bz2", "xz"] {
        let name = format!("a.json.{suffix}");
        lake.rows(&format!("COPY (SELECT * FROM range(5000)) TO '{}'", lake.scratch.path(&name).display()));
        let bytes = std::fs::read(lake.scratch.path(&name)).unwrap();
        assert_eq!(lake.load(&name, &bytes, "t"), "Success 5000 5000 0 0");
        lake.refuses(&name, &bytes[..bytes.len() - 9], "t WITH (max_filter_ratio = 1)", "cut short");
    }
}

#[test]
fn a_row_far_beyond_the_sample_still_settles_types_and_spellings() {
    let (lake, padding) = (Lake::with(&[]), "x".repeat(10_000));
    let early = format!("1,03/04/2024,{padding}\n").repeat(1000);
    assert_eq!(
        lake.load("a.csv", format!("n,day,note\n{early}2.5,25/12/2024,y\n"), "t"),
        "Success 1001 1001 0 0"
    );
    assert_eq!(lake.rows("SELECT sum(n), min(day) FROM t"), ["1002.5 2024-04-03"]);

    let early = format!("{{\"note\":\"{padding}\"}}\n").repeat(1000);
    lake.load("a.json", format!("{early}{{\"late\":1}}"), "j");
    assert_eq!(lake.rows("SELECT count(*), count(late) FROM j"), ["1001 1"]);
}

#[test]
fn rows_with_no_value_are_counted_in_a_warning() {
    let lake = Lake::with(&[]);
    assert_eq!(lake.load("a.csv", "a,b\n1,2\n,\n\n\"\",\"\"\n\\N,\n", "two"), "Success 2 2 0 0");
    assert!(lake.warnings().contains("skipped 2 rows with no value"));
    lake.scratch.write("b.csv", "a\n1\n\n3\n");
    assert_eq!(lake.query("SELECT count(*) FROM '$SCRATCH/b.csv'"), ["2"]);
    assert!(lake.warnings().contains("skipped 1 row with no value"));
}

#[test]
fn a_column_is_kept_whatever_its_name() {
    let lake = Lake::with(&[]);
    lake.load("a.json", r#"{"": 1, "a": 2}"#, "empty_key");
    assert_eq!(lake.rows("SELECT column0, a FROM empty_key"), ["1 2"]);
    lake.load("a.csv", "column1,column2\n1,\n", "named");
    assert_eq!(lake.types("named"), "column1 BIGINT, column2 STRING");
    lake.load("a.csv", "1,,x,\n2,,y,\n", "bare");
    assert_eq!(lake.types("bare"), "column1 BIGINT, column2 STRING, column3 STRING");
}

#[test]
fn a_folder_that_a_glob_matches_is_not_passed_over_in_silence() {
    let lake = Lake::with(&[]);
    lake.scratch.write("in/a.csv", "n\n1\n");
    lake.scratch.write("in/b.csv/part-0.csv", "n\n2\n");
    assert_eq!(lake.query("SELECT sum(n) FROM '$SCRATCH/in/*.csv'"), ["1"]);
    assert!(lake.warnings().contains("in/b.csv"));
    assert_eq!(lake.query("SELECT sum(n) FROM '$SCRATCH/in/**/*.csv'"), ["3"]);
    assert_eq!(lake.warnings(), "");
}
