-- How the lake in format-2 was written.
CREATE TABLE t (__time TIMESTAMP, id BIGINT, who STRING) PARTITIONED BY DAY
  TBLPROPERTIES ('delta.enableDeletionVectors' = true, 'delta.checkpointInterval' = 4)
  AS SELECT CAST(value % 2 * 86400000 AS TIMESTAMP), value, ['al', 'ann', 'bo', 'cy', 'di', 'eve'][value + 1] FROM range(6);
DELETE FROM t WHERE id = 3;
INSERT INTO t VALUES (TIMESTAMP '1970-01-03', 6, 'fay');
REPLACE INTO t OVERWRITE WHERE __time >= TIMESTAMP '1970-01-03' SELECT TIMESTAMP '1970-01-03', 7, 'gus';
MARK UNUSED t INTERVAL '1970-01-01/P1D';
ALTER TABLE t ADD CONSTRAINT not_flo CHECK (NOT mv_contains([who], 'flo'));

CREATE TABLE people (
  id BIGINT GENERATED ALWAYS AS IDENTITY, who STRING, mail STRING, visits INT DEFAULT 0, notes VARIANT,
  born DATE DEFAULT '1990-05-06', born_in INT GENERATED ALWAYS AS (year(born))
) TBLPROPERTIES ('delta.columnMapping.mode' = 'name', 'delta.enableRowTracking' = true, 'delta.enableTypeWidening' = true);
INSERT INTO people (who, mail, notes) VALUES ('ann', 'ann@example.com', '{"likes": "tea"}'), ('bo', 'bo@example.com', NULL);
UPDATE people SET visits = 3 WHERE who = 'ann';
ALTER TABLE people RENAME COLUMN who TO name;
ALTER TABLE people DROP COLUMN mail;
ALTER TABLE people ALTER COLUMN visits TYPE BIGINT;
