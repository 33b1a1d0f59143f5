//! Creates a materialized view, or brings one up to date.
//!
//! After an erasure in a source, that takes three steps. The refresh marks the view, its history is
//! given up as by a plain `ERASE`, and a last commit takes the mark away. Until then any refresh goes on
//! with them. Giving up the history counts as an erasure in the view, so it reaches the views on that.

use std::sync::Arc;

use super::query::ViewQuery;
use super::rewrite::Rewrite;
use super::stale::{Buckets, SourceChanges};
use crate::engine::session::{Context, Target};
use crate::engine::write::commit::{commit, commit_to};
use crate::engine::write::erase::{finish_first, give_up_history};
use crate::engine::write::properties;
use crate::engine::write::retry::retry_on_conflict;
use crate::error::{Context as _, Result, bail, invalid, some_of};
use crate::table::losses::Cause;
use crate::table::view::{self, ViewSource, ViewState};
use crate::table::{Change, Committed, Definition, Layout, Properties, Snapshot, Table, Version};
use crate::time::{Interval, IntervalSet};

/// A source that is dropped and created again for each run must not make the list grow for ever.
const MAX_FORMER_SOURCES: usize = 16;

/// What `REFRESH` answers for one view.
pub struct Refreshed {
    pub view: Arc<str>,
    pub version: Version,
    pub chunks: u64,
    pub is_incremental: bool,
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
        let reason = match query.is_steady {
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
        forgets: false,
    };
    check_can_keep(&update.definition, &query)?;
    Ok(update.commit(context, target, &query, previous.as_ref()).await?.0)
}

/// Brings a view up to date. With `forgets`, its history goes even if no source has a record of an erasure.
pub async fn refresh(context: &Context, view: &Table, mut forgets: bool) -> Result<Refreshed> {
    let job = &context.job;
    let steps = async {
        let mut total =
            Refreshed { view: view.name.clone(), version: Version::FIRST, chunks: 0, is_incremental: true };
        finish_forgetting(context, view).await?;
        loop {
            let attempt = |context| async move { refresh_once(&context, view, forgets).await };
            let (chunks, is_incremental) = retry_on_conflict(context.afresh(), attempt).await?;
            job.end_step();
            total.chunks += chunks;
            total.is_incremental &= is_incremental;
            let latest = finish_forgetting(context, view).await?;
            // An erasure that has come meanwhile may have looked for views before this one had its rows.
            if !has_erased_source(context, &state_of(&latest)?).await? {
                return Ok::<_, crate::Error>(Refreshed { version: latest.version, ..total });
            }
            forgets = true;
        }
    };
    steps.await.context(|| format!("cannot refresh {view}"))
}

/// Returns how many chunks it rewrote, and whether it could leave the others alone.
async fn refresh_once(context: &Context, view: &Table, forgets: bool) -> Result<(u64, bool)> {
    let base = context.pin(latest(context, view).await?);
    let own = &base.definition;
    let previous = state_of(&base)?;
    let query = ViewQuery::plan(context, view, own.view_query().unwrap_or_default()).await?;
    // So that a failure to read a source is known for a lost race, if that has changed.
    query.sources.iter().for_each(|source| _ = context.pin(source.clone()));
    check_for_circle(context, view, &query).await?;
    check_can_keep(own, &query)?;

    let layout = if previous.has_own_layout { own.layout.clone() } else { query.default_layout() };
    let has_same_columns = own.fields.iter().map(|it| &it.name).eq(query.fields.iter().map(|it| &it.name));
    let is_redefined = previous.plan != query.digest || layout != own.layout || !has_same_columns;
    let definition = match is_redefined {
        true => Arc::new(own.altered(query.fields.clone(), layout, own.properties().clone())?),
        false => own.clone(),
    };
    let is_as_left = !is_redefined && previous.rows == base.count_rows(&base.segments).await?;
    let has_same_sources = previous.sources == sources_of(&query);
    let (stale, expired) = changes(context, &base, &previous, &query).await?;
    let is_incremental = is_as_left && stale.is_some();
    if is_as_left && has_same_sources && query.is_steady && expired == previous.expired && !forgets {
        return Ok((0, is_incremental));
    }
    let update = Update {
        definition,
        operation: view::REFRESH,
        is_redefined,
        stale: stale.filter(|_| is_as_left).unwrap_or_else(Buckets::all).without(&expired),
        expired,
        has_own_layout: previous.has_own_layout,
        forgets,
    };
    let (_, chunks) = update.commit(context, &Target::of(&base), &query, Some(&previous)).await?;
    Ok((chunks, is_incremental))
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
    forgets: bool,
}

impl Update {
    /// Also returns how many chunks it rewrote.
    async fn commit(
        self,
        context: &Context,
        target: &Target,
        query: &ViewQuery,
        previous: Option<&ViewState>,
    ) -> Result<(Committed, u64)> {
        let Self { definition, operation, is_redefined, stale, expired, has_own_layout, mut forgets } = self;
        let rewrite =
            Rewrite { context, target, query, definition: &definition, is_redefined, stale: &stale };
        let (mut change, chunks) = rewrite.stage().await?;

        let mut former_sources = Vec::new();
        for earlier in previous.iter().flat_map(|previous| previous.all_sources()) {
            match query.sources.iter().find(|source| earlier.is(source)) {
                Some(source) => forgets |= is_erased_since(source, earlier).await?,
                None => former_sources.push(earlier.clone()),
            }
        }
        former_sources.truncate(if forgets { 0 } else { MAX_FORMER_SOURCES });
        let base = target.base.as_ref();
        let rows_before = if let Some(base) = base { base.count_rows(&base.segments).await? } else { 0 };
        let state = ViewState {
            sources: sources_of(query),
            former_sources,
            plan: query.digest.clone(),
            rows: rows_before + change.rows.inserted - change.rows.deleted,
            refreshed: target.table.clock.now(),
            has_own_layout,
            can_keep_expired: can_keep_expired(query),
            expired,
            forgets_until: base
                .map(|base| base.version)
                .filter(|_| forgets)
                .or(previous.and_then(|it| it.forgets_until)),
        };
        change.operation = operation;
        change.definition = Some(Arc::new(definition.with_view_state(&state)?));
        change.metrics.insert("numRefreshedChunks", chunks);
        Ok((commit_to(context, target, change).await?, chunks))
    }
}

/// If the view is marked, gives up its history and takes the mark away. Returns its latest version.
async fn finish_forgetting(context: &Context, view: &Table) -> Result<Arc<Snapshot>> {
    let job = &context.job;
    loop {
        let marked = finish_first(context, latest(context, view).await?, false).await?;
        let ViewState { forgets_until: Some(mark), expired, .. } = state_of(&marked)? else {
            return Ok(marked);
        };
        retry_on_conflict(context.afresh(), |context| async move {
            give_up_history(&context, &context.pin(latest(&context, view).await?)).await
        })
        .await?;
        job.end_step();
        let unmark = |context: Context| async move {
            let base = context.pin(latest(&context, view).await?);
            let mut state = state_of(&base)?;
            // Another mark is that of a later erasure, which needs its own round.
            if state.forgets_until.take() == Some(mark) {
                let definition = Some(Arc::new(base.definition.with_view_state(&state)?));
                commit(&context, &base, Change { definition, ..Change::new(view::REFRESH) }).await?;
            }
            Ok::<_, crate::Error>(())
        };
        retry_on_conflict(context.afresh(), unmark).await?;
        job.end_step();
        job.warn(format!(
            "the materialized view {view} is refreshed after an erasure, and its history is given up"
        ));
        warn_of_kept_buckets(context, view, &expired);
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

pub(super) fn warn_of_kept_buckets(context: &Context, view: &Table, expired: &IntervalSet) {
    if !expired.is_empty() {
        context.job.warn(format!(
            "{view} keeps {}, whose rows have expired. It cannot recompute those, so the erased rows may still count there; ERASE FROM {} takes out rows that name a person",
            buckets(expired),
            view.quoted
        ));
    }
}

/// Whether a source that still has its name has had an erasure which the view does not reflect.
async fn has_erased_source(context: &Context, state: &ViewState) -> Result<bool> {
    for reflected in state.all_sources() {
        if let Some(source) = context.catalog().source_of_view(reflected).await?
            && reflected.is(&source)
            && is_erased_since(&source, reflected).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) async fn is_erased_since(source: &Arc<Snapshot>, reflected: &ViewSource) -> Result<bool> {
    Ok(source.version > reflected.version
        && source.manifest().await?.losses.since(reflected.version, Cause::Erasure).is_some())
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

fn check_can_keep(view: &Definition, query: &ViewQuery) -> Result<()> {
    if view.is_on(Definition::KEEP_EXPIRED) && !can_keep_expired(query) {
        return Err(properties::cannot_keep_expired());
    }
    Ok(())
}

fn sources_of(query: &ViewQuery) -> Vec<ViewSource> {
    query.sources.iter().map(|source| ViewSource::of(source)).collect()
}

async fn latest(context: &Context, view: &Table) -> Result<Arc<Snapshot>> {
    context.catalog().latest(view).await?.ok_or_else(|| invalid!("it has been dropped or renamed"))
}

pub(super) fn state_of(view: &Snapshot) -> Result<ViewState> {
    view.definition
        .view_state()?
        .ok_or_else(|| invalid!("{} is a table, and no materialized view", view.table))
}

fn buckets(times: &IntervalSet) -> String {
    format!("the buckets {}", some_of(times.iter().map(Interval::brief)))
}
