-- One query a line, after its class: `filter` narrows by time or a dimension, `scan` reads every row.
/* filter */ SELECT count(*) FROM edits WHERE channel = 'c17';
/* filter */ SELECT count(*) FROM edits WHERE device IN ('tablet', 'tv') AND NOT is_bot AND country IS NOT NULL;
/* filter */ SELECT count(*), sum(bytes) FROM edits WHERE "user" = 'user-4242';
/* filter */ SELECT id, "user" FROM edits WHERE page = '/docs/page-777' ORDER BY __time DESC, id LIMIT 20;
/* filter */ SELECT date_trunc('day', __time) AS day, sum(bytes) FROM edits WHERE country = 'country-8' GROUP BY 1 ORDER BY 1;
/* filter */ SELECT device, count(*) FROM edits WHERE __time >= TIMESTAMP '2025-03-03 00:00:00' AND __time < TIMESTAMP '2025-03-05 00:00:00' GROUP BY 1 ORDER BY 1;
/* filter */ SELECT count(*) FROM edits WHERE country LIKE 'country-1_';
/* scan */ SELECT sum(bytes), max(millis) FROM edits;
/* scan */ SELECT date_trunc('hour', __time) AS hour, count(*) FROM edits GROUP BY 1 ORDER BY 1 LIMIT 12;
/* scan */ SELECT channel, device, sum(bytes) AS total FROM edits GROUP BY 1, 2 ORDER BY total DESC, 1, 2 LIMIT 10;
/* scan */ SELECT "user", count(*) AS n FROM edits GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;
/* scan */ SELECT count(*) FROM edits WHERE note LIKE '%abc1%';
/* scan */ SELECT id, page FROM edits ORDER BY millis DESC, id LIMIT 10;
