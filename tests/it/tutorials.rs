//! The tutorials in `sql/` run, and run again on the lake that they left.

use std::path::Path;

use crate::support::{Run, Scratch};

#[test]
fn every_tutorial_runs_twice() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tutorials: Vec<_> = root.join("sql").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(tutorials.len() >= 5, "{tutorials:?}");
    for tutorial in tutorials {
        let scratch = Scratch::new();
        for _ in 0..2 {
            let mut command = scratch.command();
            command.current_dir(root).arg("--lake").arg(scratch.path("lake")).arg("-f").arg(&tutorial);
            let run = Run::from(command.output().unwrap());
            assert!(!run.stderr.contains("cannot be used"), "{run:#?}");
            assert!(run.success().contains("Retrieved"));
        }
    }
}

#[test]
fn help_comes_from_each_page_of_the_manual() {
    for (topic, text) in
        [("", "MARK UNUSED"), ("kill", "DRY RUN"), ("merge", "WHEN MATCHED"), ("load", "LABEL")]
    {
        let help = Scratch::new().run(&["-e", &format!("\\h {topic}")]).success();
        assert!(help.contains(text), "{help}");
    }
}
