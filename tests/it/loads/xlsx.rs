//! Workbooks, as `COPY` writes them and as people make them.

use calamine::{Data, Reader, Xlsx};
use rust_xlsxwriter::{Format, Formula, Workbook, Worksheet, XlsxError};

use super::Lake;
use crate::support::Sql;

impl Lake {
    /// Saves a workbook of one sheet as `book.xlsx`.
    fn save_sheet(&self, fill: impl FnOnce(&mut Worksheet) -> Result<&mut Worksheet, XlsxError>) {
        let mut workbook = Workbook::new();
        fill(workbook.add_worksheet()).unwrap();
        workbook.save(self.scratch.path("book.xlsx")).unwrap();
    }

    #[track_caller]
    fn fails(&self, sql: &str, text: &str) {
        self.session.fails(&self.scratch.expand(sql), text);
    }
}

#[test]
fn dates_are_date_cells_and_text_is_never_a_formula() {
    let lake = Lake::with(&[]);
    lake.query(
        "COPY (SELECT 7 AS n, DATE '2025-03-01' AS d, TIMESTAMP '2025-03-01' AS t, '=1+1' AS note, true AS b, '1.10' AS code)
         TO '$SCRATCH/e.xlsx' (SHEET 'Events')",
    );
    let mut workbook: Xlsx<_> = calamine::open_workbook(lake.scratch.path("e.xlsx")).unwrap();
    let cells = workbook.worksheet_range("Events").unwrap();
    assert!(matches!(cells[(1, 1)], Data::DateTime(day) if day.as_f64() == 45717.0));
    assert_eq!(cells[(1, 3)], Data::String("=1+1".into()));
    assert!(workbook.worksheet_formula("Events").unwrap().is_empty());

    lake.query("LOAD '$SCRATCH/e.xlsx' INTO t");
    assert_eq!(lake.types("t"), "n BIGINT, d DATE, t TIMESTAMP, note STRING, b BOOLEAN, code STRING");
    assert_eq!(lake.rows("FROM t"), ["7 2025-03-01 2025-03-01T00:00:00.000Z =1+1 true 1.10"]);
}

#[test]
fn what_a_cell_would_change_is_written_as_text_and_comes_back_whole() {
    let lake = Lake::with(&[
        "CREATE TABLE t (n BIGINT, m DECIMAL(38, 2), d DATE, x DOUBLE)",
        "INSERT INTO t VALUES (1, '1.25', '2025-03-01', 1e300), (9007199254740993, '12345678901234567.89', '1815-06-18', 'NaN')",
    ]);
    lake.query("COPY t TO '$SCRATCH/t.xlsx'");
    let warnings = lake.warnings();
    assert!(
        warnings.contains("column n, numbers of more than 15")
            && warnings.contains("column d, dates outside")
    );
    assert_eq!(lake.query("FROM '$SCRATCH/t.xlsx'"), lake.rows("FROM t"));
}

#[test]
fn what_a_sheet_cannot_hold_is_refused() {
    let lake = Lake::with(&[]);
    lake.fails(
        "COPY (SELECT repeat('x', 32768) AS s) TO '$SCRATCH/a.xlsx'",
        "column s: a cell holds at most 32,767",
    );
    lake.fails("COPY (SELECT NULL AS n FROM range(1048576)) TO '$SCRATCH/a.xlsx'", "at most 1,048,576 rows");
    lake.fails("COPY (SELECT 1) TO '$SCRATCH/a.xlsx' (SHEET 'a/b')", "cannot name a sheet");
    assert!(!lake.scratch.path("a.xlsx").exists());
}

#[test]
fn a_title_empty_rows_and_error_cells_are_passed_with_warnings() {
    let lake = Lake::with(&[]);
    lake.save_sheet(|sheet| {
        let day = Format::new().set_num_format("d mmm yyyy");
        sheet.write(0, 1, "Orders in March")?.write_row(2, 1, ["id", "day", "share"])?;
        sheet.write(3, 1, 1)?.write_with_format(3, 2, 45375, &day)?.write(3, 3, 0.5)?;
        sheet.write(5, 1, "2")?.write(5, 2, "25 Mar 2024")?;
        sheet.write(5, 3, Formula::new("1/0").set_result("#DIV/0!"))
    });
    assert_eq!(
        lake.query("SELECT id + 1, day, share FROM '$SCRATCH/book.xlsx'"),
        ["2 2024-03-24 0.5", "3 2024-03-25 NULL"]
    );
    let warnings = lake.warnings();
    for text in ["2 lines above the header", "1 empty row", "#DIV/0! in D6"] {
        assert!(warnings.contains(text), "{warnings}");
    }
    let read = |options: &str| lake.query(&format!("FROM read_xlsx('$SCRATCH/book.xlsx', {options})"));
    assert_eq!(read("range = 'C4:D4', header = false"), ["2024-03-24 0.5"]);
    assert_eq!(read("range = 'D3:D', all_varchar = true"), ["0.5", "#DIV/0!"]);
    assert_eq!(read("skip = 2, stop_at_empty = true"), ["1 2024-03-24 0.5"]);
    lake.fails("FROM read_xlsx('$SCRATCH/book.xlsx', range = 'C4:A1')", "not a range of cells");
}

#[test]
fn a_sheet_is_chosen_by_name_and_the_others_are_mentioned() {
    let lake = Lake::with(&[]);
    let mut workbook = Workbook::new();
    workbook.add_worksheet();
    for name in ["North", "South"] {
        workbook.add_worksheet().set_name(name).unwrap().write_column(0, 0, ["shop", name]).unwrap();
    }
    workbook.save(lake.scratch.path("book.xlsx")).unwrap();
    assert_eq!(lake.query("FROM '$SCRATCH/book.xlsx'"), ["North"]);
    assert!(lake.warnings().contains("North, and not South"));
    lake.query("LOAD '$SCRATCH/book.xlsx' INTO t WITH (sheet = 'south')");
    assert_eq!(lake.rows("FROM t"), ["South"]);
    lake.fails("FROM read_xlsx('$SCRATCH/book.xlsx', sheet = 'West')", "Its sheets are Sheet1, North, South");
}

#[test]
fn a_load_refuses_a_sheet_of_notes_and_asks_before_taking_numbers_for_dates() {
    let lake = Lake::with(&["CREATE TABLE t (id INT, day DATE)"]);
    lake.save_sheet(|sheet| sheet.write_column(0, 0, ["Read me", "The data is elsewhere"]));
    lake.fails("LOAD '$SCRATCH/book.xlsx' INTO t", "none of the table's columns");
    lake.save_sheet(|sheet| sheet.write_row(0, 0, ["id", "day"])?.write_row(1, 0, [1, 45375]));
    lake.fails("LOAD '$SCRATCH/book.xlsx' INTO t", "dateformat = 'excel'");
    lake.query("LOAD '$SCRATCH/book.xlsx' INTO t WITH (dateformat = 'excel')");
    assert_eq!(lake.rows("FROM t"), ["1 2024-03-24"]);
}

#[test]
fn dates_may_count_from_1904_and_a_formula_may_have_no_result() {
    let lake = Lake::with(&[]);
    assert_eq!(lake.query("FROM '$DATA/from-1904.xlsx'"), ["2024-03-24 1904-01-02T10:30:00.000Z NULL"]);
    assert!(lake.warnings().contains("1 formula with no saved result as NULL, starting at C2"));
}

#[test]
fn a_cell_in_the_far_corner_is_one_more_row_and_column() {
    let lake = Lake::with(&[]);
    lake.save_sheet(|sheet| {
        sheet.write(0, 0, "n")?.write_column(1, 0, 1..=200)?.write(1_048_575, 16_383, "end")
    });
    assert_eq!(
        lake.query("SELECT count(*), sum(n), max(column_XFD) FROM '$SCRATCH/book.xlsx'"),
        ["201 20100 end"]
    );
}

#[test]
fn a_workbook_that_is_damaged_or_unpacks_too_far_is_refused() {
    let lake = Lake::with(&[]);
    lake.save_sheet(|sheet| sheet.write_column(0, 0, (0..100).map(|n| format!("{n}{}", "x".repeat(30_000)))));
    lake.scratch
        .run(&["--memory-limit", "8MB", "-e", "FROM 'book.xlsx'"])
        .failure("more than the limit of 2 MB");
    let whole = std::fs::read(lake.scratch.path("book.xlsx")).unwrap();
    lake.refuses("cut.xlsx", &whole[..whole.len() / 2], "t", "cut short or damaged");
    lake.refuses("text.xlsx", "a,b\n1,2\n", "t", "format = 'csv'");
}
