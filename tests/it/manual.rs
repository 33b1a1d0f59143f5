//! The manual's examples, the tutorials in `sql/` and the help all work.

use std::path::Path;

use crate::support::{Image, Run, Scratch};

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

/// A page's examples run in order, on a lake that has the demo's `events`.
#[test]
fn every_sql_example_in_the_manual_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let (mut examples, mut failures) = (0, Vec::new());
    for page in pages.filter(|path| path.extension().is_some_and(|suffix| suffix == "md")) {
        let (text, scratch) = (std::fs::read_to_string(&page).unwrap(), Scratch::new());
        Image::of_folder(&root.join("demo-data")).write_to(&scratch.path("demo-data"));
        let blocks: Vec<&str> =
            text.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
        let run = scratch.run(&[
            "--keep-going",
            "-e",
            "SUBMIT TASK 'demo-data/events-index.json'",
            "-e",
            &blocks.concat(),
        ]);
        failures.extend((run.code != Some(0)).then(|| format!("{}:\n{}", page.display(), run.stderr)));
        examples += blocks.len();
    }
    assert!(examples > 40 && failures.is_empty(), "{examples} examples\n{}", failures.join("\n"));
}

#[test]
fn completions_are_printed_for_a_shell() {
    assert!(Scratch::new().run(&["completions", "bash"]).success().contains("--memory-limit"));
}

#[test]
fn help_comes_from_each_page_of_the_manual() {
    for (topic, text) in [
        ("", "MARK UNUSED"),
        ("kill", "DRY RUN"),
        ("merge", "WHEN MATCHED"),
        ("erase", "KEEP HISTORY"),
        ("load", "LABEL"),
        ("load new", "skip_file"),
        ("clean", "numExpiredSegments"),
    ] {
        let help = Scratch::new().run(&["-e", &format!("\\h {topic}")]).success();
        assert!(help.contains(text), "{help}");
    }
}
