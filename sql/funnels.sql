-- From raw clicks to sessions, a funnel, a cohort table and a chart.
-- Run it from the repository's root:  lakesh -f sql/funnels.sql
-- It replaces the table clicks.

-- The log has times as milliseconds, the step inside a URL, and JSON inside a text.
FROM 'demo-data/clicks.json' LIMIT 3;

-- Take it apart once, into a table that is cut by day.
CREATE OR REPLACE TABLE clicks PARTITIONED BY DAY AS
SELECT epoch_ms("at") AS __time,
       visitor,
       url_extract_path(url)[2:] AS page,
       url_decode(url_extract_parameter(url, 'utm_source')) AS source,
       client ->> 'device' AS device,
FROM 'demo-data/clicks.json';

-- A pause of more than half an hour starts a visitor's next session.
CREATE OR REPLACE TEMP TABLE sessions AS
SELECT visitor, session, max(__time) - min(__time) AS duration, list(page ORDER BY __time) AS pages
FROM (SELECT *, sessionize(__time, INTERVAL 30 MINUTE) OVER (PARTITION BY visitor ORDER BY __time) AS session
      FROM clicks)
GROUP BY ALL;

SELECT array_to_string(pages, ' > ') AS path, count(*) AS sessions, median(epoch(duration))::INT AS seconds
FROM sessions GROUP BY path ORDER BY sessions DESC;

-- The funnel: how far did each visitor get within an hour of seeing a product?
CREATE OR REPLACE TEMP MACRO percent(part, whole) AS round(100.0 * part / whole);

SELECT source,
       count(*) AS visitors,
       percent(count_if(steps >= 2), visitors) AS to_cart,
       percent(count_if(steps >= 3), visitors) AS paid
FROM (SELECT arg_min(source, __time) AS source,
             window_funnel(3600, 'default', __time, page = 'product', page = 'cart', page = 'paid') AS steps
      FROM clicks GROUP BY visitor)
GROUP BY source ORDER BY paid DESC;

-- A cohort is the visitors who first came in one week. How many of each came back in later weeks?
CREATE OR REPLACE TEMP TABLE weeks AS
SELECT visitor,
       date_trunc('week', min(__time) OVER (PARTITION BY visitor))::DATE AS cohort,
       (__time::DATE - cohort) // 7 AS week
FROM clicks;

PIVOT weeks ON week USING count(DISTINCT visitor) GROUP BY cohort ORDER BY cohort;

-- A script can stop itself if the data is not as it expects.
ASSERT (SELECT min(week) FROM weeks) = 0, 'a visitor came before their first visit';

-- Weeks begin where the shop is. The chart has a line for each device; `to weeks.svg` would save it.
SET TimeZone = 'Europe/Oslo';
SELECT date_trunc('week', __time)::DATE AS week, device, count(DISTINCT visitor) AS visitors
FROM clicks GROUP BY ALL ORDER BY ALL;
\chart line week visitors by device
