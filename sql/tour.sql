-- A tour of lakesh: load a day of events, query it, hide some hours, and delete them for good.
-- Run it from the repository's root:  cargo run -- -f sql/tour.sql
-- It starts by dropping the table `events` in the lake (./lake unless you pass --lake).
DROP TABLE IF EXISTS events;

-- 1. Load. The Druid spec cuts the day into 24 segments, one an hour. This is version 0.
SUBMIT TASK 'demo-data/events-index.json';

SELECT segment_id, num_rows, size FROM sys.segments
WHERE datasource = 'events' ORDER BY "start" LIMIT 3;

-- 2. Query.
SELECT product, count(*) AS purchases, sum(cents) AS cents
FROM events WHERE action = 'purchase'
GROUP BY product ORDER BY cents DESC;

-- The scan's line shows how many segments the time range pruned, and how many rows the bitmaps picked.
EXPLAIN ANALYZE
SELECT visitor, product FROM events
WHERE __time >= '2025-03-14T18:00:00Z' AND country = 'JP' AND action = 'purchase';

-- Crawlers took over two hours of the night.
SELECT FLOOR(__time TO HOUR) AS "hour", count(*) AS events,
       count(*) FILTER (WHERE isBot = 'true') AS from_bots
FROM events WHERE __time < '2025-03-14T06:00:00Z'
GROUP BY 1 ORDER BY 1;

-- 3. Hide those hours (version 1). Queries skip them, but their files stay.
MARK UNUSED events INTERVAL '2025-03-14T02:00:00Z/PT2H';

-- Segments can also be picked by id. Here a query gives the ids of the last two hours (version 2).
MARK UNUSED events SEGMENTS (
  SELECT segment_id FROM sys.segments
  WHERE datasource = 'events' AND "start" >= '2025-03-14T22:00:00Z'
);

-- 4. Look back. Version 0 still has every row.
SELECT (SELECT count(*) FROM events VERSION AS OF 0) AS loaded,
       (SELECT count(*) FROM events) AS visible;

SELECT segment_id, num_rows, unused_reason FROM sys.segments
WHERE datasource = 'events' AND NOT is_used ORDER BY "start";

-- segment() reads one segment, even a hidden one.
SELECT __time, visitor, action, product
FROM segment((SELECT min(segment_id) FROM sys.segments WHERE datasource = 'events' AND NOT is_used))
ORDER BY __time LIMIT 3;

-- 5. Bring the evening back (version 3).
MARK USED events INTERVAL '2025-03-14T22:00:00Z/PT2H';

-- 6. Delete what is still hidden: first a rehearsal, then Druid's kill task.
KILL events INTERVAL '2025-03-14/P1D' DRY RUN;

SUBMIT TASK 'demo-data/events-kill.json';

-- 22 segments are left. Version 0 needs the killed files, so it can no longer be read.
SELECT is_used, count(*) AS segments, sum(num_rows) AS events
FROM sys.segments WHERE datasource = 'events' GROUP BY is_used;
