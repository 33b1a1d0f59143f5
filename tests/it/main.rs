//! The integration tests. They are one binary, because each binary that links DataFusion is slow to build.

mod scripts;
mod support;
