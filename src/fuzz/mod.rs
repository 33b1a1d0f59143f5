//! Seeded fuzzing of the parsers that lakesh wrote. Bad input may be refused, and must never panic.
//! With `LAKESH_LONG=1` each target runs a hundred times as long.

mod targets;

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// What tends to break a parser.
const SPLICES: &[&str] = &[
    "0",
    "-1",
    "9223372036854775807",
    "-9223372036854775808",
    "4294967295",
    "99999999999999999999",
    "1e308",
    ".",
    "'",
    "\"",
    "`",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    "/",
    "\\",
    "\n",
    "\0",
    "é",
    "İ",
    "🦀",
    "null",
    "\u{feff}",
    "--",
    "/*",
    "$$",
];

/// Gives `target` `rounds` mutants of the samples.
fn mutate(
    name: &str,
    samples: &[impl AsRef<[u8]> + Sync],
    rounds: usize,
    mut target: impl FnMut(&[u8]) + Send,
) {
    let rounds = if std::env::var_os("LAKESH_LONG").is_some() { rounds * 100 } else { rounds };
    let run = || {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
        let mutants = (0..rounds).map(|_| mutant(samples, &mut |limit| random.next_u32() as usize % limit));
        let failed = mutants.filter(|input| catch_unwind(AssertUnwindSafe(|| target(input))).is_err());
        failed.take(5).map(|input| String::from_utf8_lossy(&input).into_owned()).collect::<Vec<_>>()
    };
    let failed = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(crate::session::STACK_BYTES)
            .spawn_scoped(scope, run)
            .unwrap()
            .join()
            .unwrap()
    });
    assert!(failed.is_empty(), "{name}: {failed:#?}");
    println!("{rounds} mutants of {name}");
}

fn mutate_text(
    name: &str,
    samples: &[impl AsRef<[u8]> + Sync],
    rounds: usize,
    mut target: impl FnMut(&str) + Send,
) {
    mutate(name, samples, rounds, |bytes| target(&String::from_utf8_lossy(bytes)));
}

fn mutant(samples: &[impl AsRef<[u8]>], below: &mut impl FnMut(usize) -> usize) -> Vec<u8> {
    let mut bytes = samples[below(samples.len())].as_ref().to_vec();
    for _ in 0..=below(3) {
        let start = below(bytes.len() + 1);
        // Often a whole word or number, so that the rest still parses.
        let word = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let end = (start + [0, 1, word, word, below(12)][below(5)]).min(bytes.len());
        let other = samples[below(samples.len())].as_ref();
        let piece = match below(6) {
            0 => Vec::new(),
            1 => vec![below(256) as u8],
            2 => bytes[start..end].repeat(below(40)),
            3 => other.iter().copied().skip(below(other.len() + 1)).take(below(24)).collect(),
            _ => SPLICES[below(SPLICES.len())].into(),
        };
        bytes.splice(start..end, piece);
    }
    bytes
}
