//! Tables whose log or manifest points outside them. Nothing there may be deleted or overwritten.

use serde_json::{Value, json};

use super::cases::{HIDE, INSERT, TABLE, UPDATE};
use crate::support::{Image, Scratch, Sql};

const STATEMENTS: &[&str] = &[
    "KILL t ALL",
    "VACUUM t RETAIN 0 HOURS",
    "MARK UNUSED t ALL; KILL t ALL; VACUUM t RETAIN 0 HOURS",
    "DELETE FROM t; VACUUM t RETAIN 0 HOURS",
    "ERASE FROM t WHERE id >= 0",
    "ERASE FROM t WHERE id >= 0 KEEP HISTORY",
    "ALTER TABLE t SET TBLPROPERTIES ('retention.ms' = 1, 'file.delete.delay.ms' = 0, 'retention.keep.active' = false); CLEAN t",
    "OPTIMIZE t",
    INSERT,
    UPDATE,
    "DROP TABLE t",
];

/// Runs each script on the lake that `build` makes. It may fail, but not reach the folder `outside`.
fn assert_harmless(build: impl Fn(&Scratch)) {
    for script in STATEMENTS {
        let scratch = Scratch::new();
        let session = scratch.session();
        [TABLE, HIDE].iter().for_each(|sql| _ = session.rows(sql));
        build(&scratch);
        let (before, session) = (Image::of_folder(&scratch.path("outside")), scratch.session());
        assert!(!before.0.is_empty());
        for error in script.split(';').filter_map(|sql| session.cells(sql).err()) {
            assert_ne!(error.kind(), lakesh::ErrorKind::Internal, "{script}: {error}");
        }
        assert!(Image::of_folder(&scratch.path("outside")) == before, "{script}");
    }
}

/// Names a file outside the table as a used segment, as an unused one, and as doomed.
fn point_at(scratch: &Scratch, spell: impl Fn(&str) -> String) {
    let data = std::fs::read(&scratch.files("lake/t", ".parquet")[0]).unwrap();
    let add = |name: &str| {
        scratch.write(&format!("outside/{name}"), &data);
        json!({"path": spell(name), "size": data.len(), "partitionValues": {}, "modificationTime": 0, "dataChange": true})
    };
    scratch.write(
        "lake/t/_delta_log/00000000000000000002.json",
        json!({"add": add("used.parquet")}).to_string(),
    );
    let path = scratch.files("lake/t/_lakesh/manifests", ".json").remove(0);
    let mut manifest: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    manifest["unused"][0]["add"] = add("unused.parquet");
    manifest["doomed"] = json!([{"path": add("doomed.parquet")["path"]}]);
    let (text, commit) = (manifest.to_string(), "lake/t/_delta_log/00000000000000000001.json");
    scratch.write("lake/t/_lakesh/manifests/forged.json", text);
    let named = std::fs::read_to_string(scratch.path(commit)).unwrap();
    scratch.write(commit, named.replace(path.file_name().unwrap().to_str().unwrap(), "forged.json"));
}

#[test]
fn a_path_that_climbs_out_is_harmless() {
    for start in ["../..", "%2E%2E/%2E%2E", "1970-01-02T00-00-00Z/../../.."] {
        assert_harmless(|scratch| point_at(scratch, |name| format!("{start}/outside/{name}")));
    }
}

#[test]
fn an_absolute_path_is_harmless() {
    for start in ["", "file://"] {
        assert_harmless(|scratch| {
            point_at(scratch, |name| format!("{start}{}/{name}", scratch.path("outside").display()))
        });
    }
}

#[cfg(unix)]
#[test]
fn a_path_through_a_link_is_harmless() {
    assert_harmless(|scratch| {
        point_at(scratch, |name| format!("link/{name}"));
        std::os::unix::fs::symlink(scratch.path("outside"), scratch.path("lake/t/link")).unwrap();
    });
}

#[cfg(unix)]
#[test]
fn a_folder_that_is_a_link_is_harmless() {
    for folder in ["t/_delta_log", "t/_lakesh", "t/1970-01-01T00-00-00Z", "_lakesh/trash"] {
        assert_harmless(|scratch| {
            scratch.write(&format!("lake/{folder}/inner/bystander.parquet"), "kept");
            std::fs::rename(scratch.path(&format!("lake/{folder}")), scratch.path("outside")).unwrap();
            std::os::unix::fs::symlink(scratch.path("outside"), scratch.path(&format!("lake/{folder}")))
                .unwrap();
        });
    }
}
