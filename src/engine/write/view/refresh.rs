//! Creates a materialized view, or brings one up to date.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{join, join_all};

use super::forgetting::{erased_source, finish_forgetting, is_erased_since};
use super::query::ViewQuery;
use super::rewrite::Rewrite;
use super::stale::{Buckets, SourceChanges};
use super::state::{buckets, latest, state_of};
use crate::engine::session::{Context, Target};
use crate::engine::write::commit::commit_to;
use crate::engine::write::properties;
use crate::engine::write::retry::retry_on_conflict;
use crate::error::{Context as _, Result, bail};
use crate::table::cleaning::Policy;
use crate::table::view::{self, ViewSource, ViewState};
use crate::table::{Committed, Definition, Layout, Properties, Snapshot, Table, Version};
use crate::time::{Interval, IntervalSet};

/// A source that is dropped and created again for each run must not make the list grow for ever.
const MAX_FORMER_SOURCES: usize = 16;
const MAX_UPSTREAM: usize = 256;

/// What `REFRESH` answers for one view.
pub struct Refreshed {
    pub view: Arc<str>,
    pub version: Version,
    pub chunks: u64,
    pub is_incremental: bool,
    pub has_dropped_history: bool,
    /// As the last commit of rows left it.
    state: ViewState,
}

impl Refreshed {
    fn unchanged(view: &Snapshot, is_incremental: bool) -> Result<Self> {
        Ok(Self {
            view: view.table.name.clone(),
            version: view.version,
            chunks: 0,
            is_incremental,
            has_dropped_history: false,
            state: state_of(view)?,
        })
    }
}

/// Creates the view at `target`, or gives the one there another query.
pub async fn create(
    context: &Context,
    target: &Target,
    text: &str,
    layout: Option<Layout>,
    properties: Properties,
) -> Result<Committed> {
    let table = &target.table;
    let query = ViewQuery::plan(context, table, text).await?;
    check_for_circle(context, table, &query).await?;
    if query.bucket.is_none() {
        let reason = match query.is_deterministic {
            true => "its query does not group one table by a bucket of time that it also selects",
            false => {
                "its query uses the time, chance, a lookup or something other than a table's latest version"
            }
        };
        context.job.warn(format!("a refresh of {table} will recompute all of it: {reason}"));
    }
    let has_own_layout = layout.is_some();
    let layout = layout.unwrap_or_else(|| query.default_layout());
    let mut properties = properties::checked(properties)?;
    properties.insert(view::QUERY.into(), text.to_owned());
    let previous = target.base.as_ref().map(|base| state_of(base)).transpose()?;
    previous.iter().for_each(|previous| warn_of_released_buckets(context, table, &previous.expired));
    let typed = match &target.base {
        Some(base) => base.definition.replaced(query.fields.clone(), layout, properties)?,
        None => Definition::new(query.fields.clone(), layout, properties, table.clock.now())?,
    };
    let update = Update {
        definition: Arc::new(properties::settled(context, None, &typed)?),
        operation: view::CREATE,
        is_redefined: true,
        stale: Buckets::all(),
        expired: IntervalSet::default(),
        has_own_layout,
        drops_history: false,
    };
    check_can_keep(context, table, &update.definition, &query)?;
    Ok(update.commit(context, target, &query, previous.as_ref()).await?.0)
}

/// Brings a view up to date. With `drops_history`, its history goes even if no source has a record of an erasure.
pub async fn refresh(context: &Context, view: &Table, mut drops_history: bool) -> Result<Refreshed> {
    let job = &context.job;
    let steps = async {
        let found = latest(context, view).await?;
        let sources = state_of(&found)?.sources;
        // The catalog keeps them open, so their logs are read while the view's is.
        let opened = join_all(sources.iter().map(|source| context.catalog().source_of_view(source)));
        join(finish_forgetting(context, view), opened).await.0?;
        let mut total = Refreshed::unchanged(&found, true)?;
        loop {
            let attempt = |context| async move { refresh_once(&context, view, drops_history).await };
            let round = retry_on_conflict(context.afresh(), attempt).await?;
            job.end_step();
            total = Refreshed {
                chunks: total.chunks + round.chunks,
                is_incremental: total.is_incremental && round.is_incremental,
                has_dropped_history: total.has_dropped_history,
                ..round
            };
            if total.state.forgets_until.is_some() {
                total.version = finish_forgetting(context, view).await?.version;
                total.has_dropped_history = true;
            }
            // An `ERASE` may have run while this refresh read the old rows, and found the view clean.
            if erased_source(context, &total.state, &[]).await?.is_none() {
                return Ok::<_, crate::Error>(total);
            }
            drops_history = true;
        }
    };
    steps.await.context(|| format!("cannot refresh {view}"))
}

/// Makes one commit, or none if the view is up to date.
async fn refresh_once(context: &Context, view: &Table, drops_history: bool) -> Result<Refreshed> {
    let base = context.pin(latest(context, view).await?);
    let own = &base.definition;
    let previous = state_of(&base)?;
    let query = ViewQuery::plan(context, view, own.view_query().unwrap_or_default()).await?;
    // A failed read is tried again if a pinned table has changed, as when `VACUUM` took a source's file.
    query.sources.iter().for_each(|source| _ = context.pin(source.clone()));
    check_for_circle(context, view, &query).await?;
    check_can_keep(context, view, own, &query)?;

    let layout = if previous.has_own_layout { own.layout.clone() } else { query.default_layout() };
    let has_same_columns = own.fields.iter().map(|it| &it.name).eq(query.fields.iter().map(|it| &it.name));
    let is_redefined = previous.plan != query.digest || layout != own.layout || !has_same_columns;
    let definition = match is_redefined {
        true => Arc::new(own.altered(query.fields.clone(), layout, own.properties().clone())?),
        false => own.clone(),
    };
    let rows_are_untouched = !is_redefined && previous.rows == base.count_rows(&base.segments).await?;
    let has_same_sources = previous.sources == sources_of(&query);
    let (stale, expired) = changes(context, &base, &previous, &query).await?;
    let is_incremental = rows_are_untouched && stale.is_some();
    if rows_are_untouched
        && has_same_sources
        && query.is_deterministic
        && expired == previous.expired
        && !drops_history
    {
        return Refreshed::unchanged(&base, is_incremental);
    }
    let update = Update {
        definition,
        operation: view::REFRESH,
        is_redefined,
        stale: stale.filter(|_| rows_are_untouched).unwrap_or_else(Buckets::all).without(&expired),
        expired,
        has_own_layout: previous.has_own_layout,
        drops_history,
    };
    let (committed, chunks, state) =
        update.commit(context, &Target::of(&base), &query, Some(&previous)).await?;
    Ok(Refreshed {
        version: committed.version,
        chunks,
        state,
        ..Refreshed::unchanged(&base, is_incremental)?
    })
}

/// The buckets that are stale, if that can be told, and those that the view keeps from now on.
async fn changes(
    context: &Context,
    base: &Snapshot,
    previous: &ViewState,
    query: &ViewQuery,
) -> Result<(Option<Buckets>, IntervalSet)> {
    let Some(bucket) = &query.bucket else { return Ok((None, IntervalSet::default())) };
    let changes = match previous.sources.iter().find(|reflected| reflected.is(&bucket.source)) {
        Some(reflected) => SourceChanges::since(reflected, bucket).await?,
        None => SourceChanges { stale: None, expired: IntervalSet::default(), grown: Vec::new() },
    };
    if !base.definition.is_on(Definition::KEEP_EXPIRED) {
        // Those that it kept while the property was on are stale now.
        warn_of_released_buckets(context, &base.table, &previous.expired);
        let with_kept = |stale: Buckets| Buckets { times: stale.times.union(&previous.expired), ..stale };
        return Ok((changes.stale.map(with_kept), IntervalSet::default()));
    }
    let expired = previous.expired.union(&changes.expired).iter().map(|it| bucket.widen(it)).collect();
    let late =
        IntervalSet::from_iter(changes.grown.iter().map(|it| bucket.widen(*it))).intersection(&expired);
    if !late.is_empty() {
        context.job.warn(format!(
            "{} has late rows for {} of {}, which are left out: the earlier rows there have expired. To recompute all kept buckets from the rows that are left, unset {}",
            bucket.source.table,
            buckets(&late),
            base.table,
            Definition::KEEP_EXPIRED
        ));
    }
    Ok((changes.stale, expired))
}

/// One commit of a view's rows.
struct Update {
    definition: Arc<Definition>,
    operation: &'static str,
    is_redefined: bool,
    stale: Buckets,
    expired: IntervalSet,
    has_own_layout: bool,
    drops_history: bool,
}

impl Update {
    /// Also returns how many chunks it rewrote, and the view's new state.
    async fn commit(
        self,
        context: &Context,
        target: &Target,
        query: &ViewQuery,
        previous: Option<&ViewState>,
    ) -> Result<(Committed, u64, ViewState)> {
        let Self { definition, operation, is_redefined, stale, expired, has_own_layout, mut drops_history } =
            self;
        let rewrite =
            Rewrite { context, target, query, definition: &definition, is_redefined, stale: &stale };
        let (mut change, chunks) = rewrite.stage().await?;

        let mut former_sources = Vec::new();
        for earlier in previous.iter().flat_map(|previous| previous.all_sources()) {
            match query.sources.iter().find(|source| earlier.is(source)) {
                Some(source) => drops_history |= is_erased_since(source, earlier).await?,
                None => former_sources.push(earlier.clone()),
            }
        }
        former_sources.truncate(if drops_history { 0 } else { MAX_FORMER_SOURCES });
        let mut upstream = upstream_of(&query.sources)?;
        upstream.extend(previous.filter(|_| !drops_history).into_iter().flat_map(|it| it.upstream.clone()));
        let mut seen = HashSet::new();
        upstream.retain(|id| seen.insert(id.clone()));
        upstream.truncate(MAX_UPSTREAM);
        let base = target.base.as_ref();
        let rows_before = if let Some(base) = base { base.count_rows(&base.segments).await? } else { 0 };
        let state = ViewState {
            sources: sources_of(query),
            former_sources,
            upstream,
            plan: query.digest.clone(),
            rows: rows_before + change.rows.inserted - change.rows.deleted,
            refreshed: target.table.clock.now(),
            has_own_layout,
            can_keep_expired: can_keep_expired(query),
            expired,
            forgets_until: base
                .map(|base| base.version)
                .filter(|_| drops_history)
                .or(previous.and_then(|it| it.forgets_until)),
        };
        change.operation = operation;
        change.definition = Some(Arc::new(definition.with_view_state(&state)?));
        change.metrics.insert("numRefreshedChunks", chunks);
        Ok((commit_to(context, target, change).await?, chunks, state))
    }
}

fn warn_of_released_buckets(context: &Context, view: &Table, expired: &IntervalSet) {
    if !expired.is_empty() {
        context.job.warn(format!(
            "only the earlier versions of {view} now have what it kept of {}",
            buckets(expired)
        ));
    }
}

/// Refuses a query that reads a view which reads this one: neither could ever be up to date.
async fn check_for_circle(context: &Context, view: &Table, query: &ViewQuery) -> Result<()> {
    let mut unvisited = query.sources.clone();
    let mut visited = Vec::new();
    while let Some(source) = unvisited.pop() {
        if visited.contains(source.table.folder.url()) {
            continue;
        }
        visited.push(source.table.folder.url().clone());
        for reflected in source.definition.view_state()?.iter().flat_map(|state| &state.sources) {
            let next = context.catalog().source_of_view(reflected).await?;
            if next.as_ref().is_some_and(|next| next.table.folder.url() == view.folder.url()) {
                bail!("its query reads {}, which reads {view} in turn", source.table);
            }
            unvisited.extend(next);
        }
    }
    Ok(())
}

fn can_keep_expired(query: &ViewQuery) -> bool {
    query.bucket.as_ref().is_some_and(|bucket| bucket.is_by_own_time())
}

/// Refuses to keep expired buckets that cannot be told, and warns if they would expire before they end.
fn check_can_keep(context: &Context, view: &Table, own: &Definition, query: &ViewQuery) -> Result<()> {
    if !own.is_on(Definition::KEEP_EXPIRED) {
        return Ok(());
    }
    let Some(bucket) = query.bucket.as_ref().filter(|_| can_keep_expired(query)) else {
        return Err(properties::cannot_keep_expired());
    };
    let now = view.clock.now();
    let current = Interval::new(now, now.plus_micros(1)).map(|moment| bucket.widen(moment));
    if let Some((current, retention)) = current.zip(Policy::of(&bucket.source.definition)?.retention)
        && retention.expired_times(current.end().plus_micros(-1)).overlaps(current)
    {
        context.job.warn(format!(
            "rows of {} expire before their bucket of {view} has ended, and it then leaves out the rest of that bucket. Keep the rows for longer, or keep finer buckets and build {view} on those",
            bucket.source.table
        ));
    }
    Ok(())
}

fn sources_of(query: &ViewQuery) -> Vec<ViewSource> {
    query.sources.iter().map(|source| ViewSource::of(source)).collect()
}

/// The ids of the tables that `sources` have read if they are views, directly or through other views.
fn upstream_of(sources: &[Arc<Snapshot>]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for source in sources {
        if let Some(state) = source.definition.view_state()? {
            ids.extend(state.all_sources().map(|it| it.id.clone()).chain(state.upstream.clone()));
        }
    }
    Ok(ids)
}
