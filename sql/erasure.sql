-- Forgetting a person: why DELETE is not enough, and how ERASE does it and keeps the history.
-- Run it with:  lakesh -f sql/erasure.sql
-- It replaces the tables visits and members, and erases a made-up address from every table in the lake.

DROP TABLE IF EXISTS visits;
CREATE TABLE visits (__time TIMESTAMP, email STRING, page STRING)
PARTITIONED BY DAY
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');
INSERT INTO visits VALUES
  ('2025-03-01 09:00:00', 'ines@example.com', '/kettles'),
  ('2025-03-01 10:00:00', 'omar@example.com', '/mugs'),
  ('2025-03-02 11:00:00', 'ines@example.com', '/basket'),
  ('2025-03-02 12:00:00', 'tove@example.com', '/trays');

-- Ines joined under another address.
DROP TABLE IF EXISTS members;
CREATE TABLE members (member_id INT, email STRING);
INSERT INTO members VALUES (1, 'ines@old.example.com'), (2, 'omar@example.com');
UPDATE members SET email = 'ines@example.com' WHERE member_id = 1;

-- Hide the first day, then delete Ines. No query of visits finds her now.
MARK UNUSED visits INTERVAL '2025-03-01/P1D';
DELETE FROM visits WHERE email = 'ines@example.com';
SELECT * FROM visits;

-- But she is in an old version, in the change feed, in the unused segment,
-- and in the log, which recorded the DELETE's condition.
SELECT * FROM visits VERSION AS OF 1 WHERE email = 'ines@example.com' ORDER BY __time;
SELECT email, page, _change_type FROM table_changes('visits', 3);
DESCRIBE HISTORY visits LIMIT 1;

-- A mistyped address costs nothing.
ERASE FROM visits WHERE email = 'inez@example.com';

-- Where is she? For visits, num_erased_rows is 1, the row in the unused segment;
-- copies that only the history holds go too, and are not counted.
ERASE FROM ALL TABLES WHERE email = 'ines@example.com' KEEP HISTORY DRY RUN;

-- This cannot be undone. BY also takes the row with her old address, which has her member_id.
-- Without KEEP HISTORY, both tables would lose all of their earlier versions.
ERASE FROM ALL TABLES WHERE email = 'ines@example.com' KEEP HISTORY BY (member_id) REQUEST 'tutorial-1';

-- Every version is still there, with everybody else in it.
SELECT * FROM visits VERSION AS OF 1 ORDER BY __time;
SELECT * FROM members VERSION AS OF 1;
DESCRIBE HISTORY visits;

-- The evidence names the request, and never the person.
SELECT * FROM sys.erasures WHERE request = 'tutorial-1';

-- Exports, backups, the files that were loaded and scripts such as this one are yours to clean.
