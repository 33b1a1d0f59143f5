//! Opens a lake, runs SQL, and reads Arrow batches: `cargo run --example library`.

use lakesh::arrow::array::AsArray;
use lakesh::arrow::datatypes::Int64Type;
use lakesh::{Options, Session};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let session = Session::open(&folder.path().to_string_lossy(), &Options::default())?;

    // A write has committed when `execute` returns.
    session.execute(
        "CREATE TABLE clicks PARTITIONED BY DAY AS
         SELECT to_timestamp(value * 600) AS __time, value % 3 AS button FROM range(1000)",
    )?;

    // A query runs as its batches are read.
    for batch in session.execute("SELECT button, count(*) FROM clicks GROUP BY 1 ORDER BY 1")? {
        let batch = batch?;
        let [buttons, counts] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>());
        for (button, count) in buttons.values().iter().zip(counts.values()) {
            println!("button {button}: {count} clicks");
        }
    }
    Ok(())
}
