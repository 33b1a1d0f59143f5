//! `\chart`, in scripts: on the terminal and as SVG.

use crate::support::{Run, Scratch};

/// Ten days, on which NZ always has 10 and PE 90.
const LONG: &str = "SELECT to_timestamp(value * 86400) AS day, country, n
    FROM range(10), (VALUES ('NZ', 10), ('PE', 90)) AS v(country, n) ORDER BY 1, 2";

fn chart(scratch: &Scratch, query: &str, arguments: &str) -> Run {
    scratch.write("chart.sql", format!("\\o rows.txt\n{query};\n\\o\n\\chart {arguments}\n"));
    scratch.run(&["-f", "chart.sql"])
}

#[test]
fn a_chart_is_bars_or_a_line_over_time() {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE visits AS SELECT to_timestamp(value * 86400) AS __time, value + 41 AS n FROM range(2)",
    );
    let bars = scratch
        .run(&[
            "-e",
            "SELECT * FROM (VALUES ('up', 3), ('down', -1), ('none', NULL)) AS v(way, n)",
            "-e",
            "\\chart",
        ])
        .success();
    assert!(
        bars.ends_with(&format!(
            "n by way\nup      3 {}{}\ndown   -1 {}\nnone NULL\n",
            " ".repeat(17),
            "█".repeat(51),
            "█".repeat(17)
        )),
        "{bars}"
    );
    let line = scratch.run(&["-e", "SELECT * FROM visits", "-e", "\\chart"]).success();
    assert!(
        line.contains("\n42 │ ") && line.contains("\n41 │⣀") && line.ends_with(" 1970-01-02T00:00:00.000Z\n"),
        "{line}"
    );
    scratch.run(&["-e", "SELECT 'text'", "-e", "\\chart"]).failure("needs a column of numbers");
}

#[test]
fn each_series_is_a_line_of_its_own_with_its_own_marker() {
    let scratch = Scratch::new();
    let wide = "SELECT to_timestamp(value * 86400) AS day, 10 AS \"NZ\", 90 AS \"PE\" FROM range(10)";
    let key_first = format!("SELECT country, day, n FROM ({LONG}) ORDER BY 1");
    let by_number = format!("SELECT day, n / 10 AS shop, n FROM ({LONG}) ORDER BY 2");
    for (query, arguments, legend) in [
        (LONG, "", "● NZ   ○ PE"),
        (LONG, "day n", "● NZ   ○ PE"),
        (LONG, "line day n by country", "● NZ   ○ PE"),
        (wide, "", "● NZ   ○ PE"),
        (&key_first, "", "● NZ   ○ PE"),
        (&by_number, "", "● 1   ○ 9"),
    ] {
        let drawn = chart(&scratch, query, arguments).success();
        let lines: Vec<&str> = drawn.lines().collect();
        assert_eq!(lines[1], legend, "{drawn}");
        assert!(lines[2].starts_with("90 │○") && !lines[2].contains('●'), "{drawn}");
        assert!(lines[13].starts_with("10 │●") && !lines[13].contains('○'), "{drawn}");
        assert!(lines[3..13].iter().all(|line| line.trim() == "│"), "{drawn}");
    }
}

#[test]
fn bars_are_grouped_by_label_with_a_fill_for_each_series() {
    let scratch = Scratch::new();
    let long =
        "FROM (VALUES ('web', 'buy', 1), ('app', 'buy', 2), ('web', 'view', 4)) AS v(source, action, n)";
    let expected = format!(
        "n by source and action\n█ buy   ░ view\nweb 1 {}\n    4 {}\napp 2 {}\n",
        "█".repeat(18),
        "░".repeat(72),
        "█".repeat(36)
    );
    assert_eq!(chart(&scratch, long, "").success(), expected);
    let wide = "SELECT 7 AS id, 'web' AS source, 1 AS buys, 4 AS \"page views\"";
    assert!(
        chart(&scratch, wide, "")
            .success()
            .starts_with("buys, page views by source\n█ buys   ░ page views\n")
    );
    assert!(chart(&scratch, wide, "\"page views\"").success().starts_with("page views by source\nweb 4 █"));
}

#[test]
fn the_details_of_raw_events_are_not_series() {
    let events = "SELECT to_timestamp(value) AS at, 'u' || value % 10 AS visitor, 'p' || value % 7 AS page, value AS n FROM range(60)";
    let drawn = chart(&Scratch::new(), events, "").success();
    assert!(drawn.starts_with("n by at\n59 │"), "{drawn}");
}

#[test]
fn what_does_not_fit_is_counted() {
    let scratch = Scratch::new();
    let many = "SELECT to_timestamp(a.value) AS at, 'k' || b.value AS key, b.value AS n FROM range(3) a, range(20) b";
    let drawn = chart(&scratch, many, "").success();
    assert!(drawn.contains(" k19") && !drawn.contains(" k7"), "{drawn}");
    assert!(drawn.ends_with("Left out: 8 series with smaller values.\n"), "{drawn}");
    let drawn = chart(&scratch, "SELECT 'k' || value, 1 AS a, 2 AS b FROM range(60)", "").success();
    assert!(drawn.ends_with("Left out: 10 more rows.\n"), "{drawn}");
}

#[test]
fn a_saved_chart_has_a_line_for_each_series_and_keeps_text_as_text() {
    let scratch = Scratch::new();
    let query = LONG.replace("'NZ'", "'<script>&' || chr(27) || chr(65535)");
    for (arguments, lines) in [("to 'my chart.svg'", 2), ("bar 'my chart.svg'", 0)] {
        assert_eq!(chart(&scratch, &query, arguments).success(), "");
        let image = std::fs::read_to_string(scratch.path("my chart.svg")).unwrap();
        assert!(image.starts_with("<svg") && image.trim_end().ends_with("</svg>"), "{image}");
        assert!(image.contains("&lt;script&gt;&amp;\\x1b\u{fffd}") && image.contains("\nPE\n"), "{image}");
        let is_series = |line: &&str| line.starts_with("<polyline") && line.contains("stroke-width=\"2\"");
        assert_eq!(image.lines().filter(is_series).count(), lines, "{image}");
    }
    chart(&scratch, LONG, "to chart.png").failure("must end in .svg");
    chart(&scratch, LONG, "to missing/chart.svg").failure("cannot write the chart to missing/chart.svg");
}

#[test]
fn awkward_numbers_are_drawn_or_refused() {
    let scratch = Scratch::new();
    for values in ["(0, 0)", "(1e18, 1e-300), (1e18 + 128, 0)", "(1, 'NaN'::DOUBLE), (2, NULL), (3, -5)"] {
        for arguments in ["bar", "line", "bar to a.svg", "line to a.svg"] {
            chart(&scratch, &format!("VALUES {values}"), arguments).success();
        }
    }
    for times in ["'2020-01-01'", "'2020-01-01 00:00:00.000001'", "'0001-01-01'", "'9999-12-31'"] {
        chart(&scratch, &format!("VALUES (TIMESTAMP '2020-01-01', 1), (TIMESTAMP {times}, 2)"), "a.svg")
            .success();
    }
    chart(&scratch, "VALUES (1, 1e308), (2, -1e308)", "line").success();
    chart(&scratch, "VALUES (1, 1e308), (2, -1e308)", "line a.svg").failure("too large to draw");
    chart(&scratch, "SELECT now(), 1 WHERE false", "").failure("no point to draw");
    chart(&scratch, "SELECT 'a', 1 WHERE false", "a.svg").success();
    chart(&scratch, LONG, "day contry").failure("Did you mean country?");
}
