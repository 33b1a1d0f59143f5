//! Druid's routes. A datasource is a table in the lake's top level.

mod coordinator;
mod formats;
mod sql;
mod tasks;

use std::sync::Arc;

use axum::Router;

pub use tasks::Tasks;

use super::Server;

pub fn routes() -> Router<Arc<Server>> {
    coordinator::routes().merge(sql::routes()).merge(tasks::routes())
}

/// Druid takes each path with or without a last slash, and clients send both.
fn with_slashes<const N: usize>(
    routes: [(&str, axum::routing::MethodRouter<Arc<Server>>); N],
) -> Router<Arc<Server>> {
    routes.into_iter().fold(Router::new(), |router, (path, methods)| {
        router.route(path, methods.clone()).route(&format!("{path}/"), methods)
    })
}
