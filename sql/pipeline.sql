-- A whole job for cron: load the new files, merge them, refresh the rollups, and clean up.
-- Run it with:  lakesh --var 'inbox=demo-data/inbox/*.json' -f sql/pipeline.sql
-- It keeps the tables arrivals, merged and sales, and the views daily_sales and monthly_sales.
-- It may be killed at any point: the next run goes on from there.

SET VARIABLE inbox = coalesce(getvariable('inbox'), 'demo-data/inbox/*.json');

-- Only the first run creates these. A sale arrives again, with a higher revision, whenever it changes.
CREATE TABLE IF NOT EXISTS arrivals (
  __time TIMESTAMP, id BIGINT, revision INT, customer STRING, cents BIGINT, _file STRING)
PARTITIONED BY DAY
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'retention.hours' = '168');

CREATE TABLE IF NOT EXISTS sales PARTITIONED BY DAY AS SELECT * FROM arrivals LIMIT 0;

-- The last version of arrivals whose rows are in sales.
CREATE TABLE IF NOT EXISTS merged AS SELECT 0 AS version;

CREATE MATERIALIZED VIEW IF NOT EXISTS daily_sales AS
SELECT FLOOR(__time TO DAY) AS __time, count(*) AS sales, sum(cents) AS cents,
       median(cents) AS median_cents, DS_THETA(customer) AS customers
FROM sales GROUP BY 1;

-- Daily counts of customers do not add up to a month's, but their sketches do.
CREATE MATERIALIZED VIEW IF NOT EXISTS monthly_sales AS
SELECT FLOOR(__time TO MONTH) AS __time, sum(sales) AS sales, sum(cents) AS cents,
       APPROX_COUNT_DISTINCT_DS_THETA(customers) AS customers
FROM daily_sales GROUP BY 1;

-- 1. Load each file once. A cut one waits until it is mended, and a new field becomes a column.
SET schema.auto_merge = true;
LOAD NEW $inbox INTO arrivals WITH (on_error = 'skip_file');

-- 2. Merge what has arrived since the last run. A repeated or outdated revision changes nothing.
SET VARIABLE first = (SELECT version + 1 FROM merged);
SET VARIABLE last = (SELECT max(version) FROM sys.history WHERE datasource = 'arrivals');

MERGE INTO sales
USING (
  SELECT * EXCLUDE (_change_type, _commit_version, _commit_timestamp)
  FROM table_changes('arrivals', $first)
  WHERE _change_type = 'insert'
  QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1
) AS arrived ON sales.id = arrived.id
WHEN MATCHED AND arrived.revision > sales.revision THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *;

UPDATE merged SET version = $last WHERE version < $last;

-- 3. Recompute the days that have changed, and then their months.
REFRESH ALL;

-- If a check fails, the job stops with the exit code 1, before anything is cleaned away.
ASSERT (SELECT count(*) = count(DISTINCT id) FROM sales), 'a sale is there twice';
ASSERT (SELECT sum(cents) FROM monthly_sales) IS NOT DISTINCT FROM (SELECT sum(cents) FROM sales),
  'the rollups do not add up';

-- 4. Expire the arrivals of more than a week ago, join small segments, and free old files.
CLEAN arrivals;
OPTIMIZE sales;
VACUUM ALL TABLES;

SELECT * FROM monthly_sales ORDER BY __time;
SELECT status, count(*) AS files FROM sys.files WHERE datasource = 'arrivals' GROUP BY 1 ORDER BY 1;
