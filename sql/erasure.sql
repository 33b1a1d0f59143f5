-- Forgetting a person: why DELETE is not enough, and what ERASE does.
-- Run it with:  lakesh -f sql/erasure.sql
-- It replaces the table visits.

DROP TABLE IF EXISTS visits;
CREATE TABLE visits (__time TIMESTAMP, email STRING, page STRING)
PARTITIONED BY DAY
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');
INSERT INTO visits VALUES
  ('2025-03-01 09:00:00', 'ines@example.com', '/kettles'),
  ('2025-03-01 10:00:00', 'omar@example.com', '/mugs'),
  ('2025-03-02 11:00:00', 'ines@example.com', '/basket'),
  ('2025-03-02 12:00:00', 'tove@example.com', '/trays');

-- Hide the first day, then delete Ines. No query of the table finds her now.
MARK UNUSED visits INTERVAL '2025-03-01/P1D';
DELETE FROM visits WHERE email = 'ines@example.com';
SELECT * FROM visits;

-- But she is in an old version, in the change feed, in the unused segment,
-- and in the log, which recorded the DELETE's condition.
SELECT * FROM visits VERSION AS OF 1 WHERE email = 'ines@example.com' ORDER BY __time;
SELECT email, page, _change_type FROM table_changes('visits', 3);
DESCRIBE HISTORY visits LIMIT 1;

-- A mistyped address costs nothing here: no version held it, so the history stays.
ERASE FROM visits WHERE email = 'inez@example.com';

-- Look first. num_erased_rows is 1, the row in the unused segment; copies that
-- only the history holds go too, and are not counted.
ERASE FROM visits WHERE email = 'ines@example.com' DRY RUN;

-- This cannot be undone. It gives up every earlier version, then reads what is left to check.
ERASE FROM visits WHERE email = 'ines@example.com';
DESCRIBE HISTORY visits;

-- Everyone else's rows remain, in the unused segment too.
MARK USED visits ALL;
SELECT * FROM visits ORDER BY __time;

-- ERASE reaches one table. Exports, backups, other tables, the files that were loaded and
-- scripts such as this one are yours to clean.
