//! `VARIANT` in files. What SQL does with one is in `tests/scripts/variants.slt`.

use std::sync::Arc;

use lakesh::arrow::array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, StructArray};
use lakesh::arrow::datatypes::{DataType, Field};
use parquet_variant_compute::{json_to_variant, shred_variant, variant_to_json};
use serde_json::json;

use super::Table;
use crate::kernel;
use crate::support::Sql;

fn table_of(variants: ArrayRef) -> Table {
    let columns = json!([["id", "long"], ["v", "variant"], ["who", "string"]]);
    let table = Table::foreign(&["variantType", "variantShredding"], columns, &[], json!({}));
    let ids = Arc::new(Int64Array::from_iter_values(101..101 + variants.len() as i64)) as ArrayRef;
    table.commit(&[
        table.file("a.parquet", &RecordBatch::try_from_iter([("id", ids), ("v", variants)]).unwrap())
    ]);
    table
}

#[test]
fn a_shredded_variant_is_put_together_and_written_whole() {
    let documents =
        [Some(r#"{"a":1,"b":"x"}"#), Some(r#"{"a":"text"}"#), Some(r#"{"c":[1,null]}"#), Some("7"), None];
    let whole = json_to_variant(&(Arc::new(StringArray::from(documents.to_vec())) as ArrayRef)).unwrap();
    let typed = DataType::Struct(vec![Field::new("a", DataType::Int64, true)].into());
    let table = table_of(shred_variant(&whole, &typed).unwrap().into());
    assert!(table.leaves(&table.last("add")[0]).contains(&"v.typed_value.a.typed_value".to_owned()));
    let expected = documents.map(|json| json.unwrap_or("NULL"));
    assert_eq!(table.rows("SELECT to_json(v) FROM t ORDER BY id"), expected);
    assert_eq!(table.rows("SELECT id FROM t WHERE v ->> 'a' = '1'"), ["101"]);

    table.rows("UPDATE t SET who = 'w'");
    assert_eq!(table.leaves(&table.last("add")[0]), ["id", "v.metadata", "v.value", "who"]);
    let theirs = variant_to_json(kernel::batches(&table.folder(), None, false)[0].column(1)).unwrap();
    assert_eq!(Vec::from_iter(theirs.iter()), documents);
}

#[test]
fn a_variant_with_only_a_typed_value_is_read_and_a_malformed_one_is_refused() {
    let stored = |metadata: &[u8], part: (&str, ArrayRef)| {
        let metadata = Arc::new(BinaryArray::from(vec![metadata])) as ArrayRef;
        Arc::new(StructArray::try_from(vec![("metadata", metadata), part]).unwrap()) as ArrayRef
    };
    let number = ("typed_value", Arc::new(Int64Array::from(vec![42])) as ArrayRef);
    assert_eq!(table_of(stored(&[1, 0, 0], number.clone())).rows("SELECT CAST(v AS INT) FROM t"), ["42"]);
    table_of(stored(&[9], number)).fails("SELECT v FROM t", "cannot read the file a.parquet");
    let cut_short = ("value", Arc::new(BinaryArray::from(vec![&[2u8, 5][..]])) as ArrayRef);
    table_of(stored(&[1, 0, 0], cut_short)).fails("SELECT to_json(v) FROM t", "a variant is malformed");
}

#[test]
fn every_write_works_beside_a_variant() {
    let table = Table::made_by(
        "CREATE TABLE t (id BIGINT, who STRING, v VARIANT, s STRUCT<v VARIANT>) TBLPROPERTIES ('delta.columnMapping.mode' = 'id')",
    );
    assert_eq!(table.newest("protocol")["readerFeatures"], json!(["columnMapping", "variantType"]));
    table.take_every_write(|_| drop(table.agreed()));
    table.rows("UPDATE t SET v = {at: DATE '2020-01-02'}, s.v = '[1]' WHERE id = 1");
    assert_eq!(
        table.csv("SELECT v, s FROM t WHERE id = 1"),
        "\"{\"\"at\"\":\"\"2020-01-02\"\"}\",\"{\"\"v\"\":[1]}\"\n"
    );
    table.agreed();
}

#[test]
fn files_load_into_a_variant() {
    let table = Table::made_by("CREATE TABLE t (id INT, v VARIANT)");
    let deep = format!("{}{}", "[".repeat(101), "]".repeat(101));
    table.write("a.json", "{\"id\":1,\"v\":{\"b\":1.10,\"a\":[true]}}\n{\"id\":2,\"v\":\"[1]\"}\n{\"id\":3}\n{\"id\":4,\"v\":1e999}\n");
    table.write("b.csv", format!("id,v\n5,\"[1, 2]\"\n6,plain\n7,\n8,{deep}\n"));
    for file in ["a.json", "b.csv"] {
        table.fails(&format!("LOAD '$SCRATCH/{file}' INTO t"), "does not fit the column v (VARIANT)");
        table.rows(&format!("LOAD '$SCRATCH/{file}' INTO t WITH (max_filter_ratio = 0.5)"));
    }
    table.csv("COPY t TO 'c.parquet'; DELETE FROM t; LOAD 'c.parquet' INTO t");
    let expected = [r#"1 {"a":[true],"b":1.1}"#, r#"2 "[1]""#, "3 NULL", "5 [1,2]", r#"6 "plain""#, "7 NULL"];
    assert_eq!(table.rows("SELECT id, to_json(v) FROM t ORDER BY id"), expected);
}
