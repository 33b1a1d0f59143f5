-- How the lake in format-1 was written. The topic had three records: tea at 3, milk at 2, tea at 4.
-- rows.csv had the header __time,id,who and the rows 1970-01-04,9,ivy and 1970-01-04,many,zed.
-- kill.json was a kill task for 1960/1961 in t.
CREATE TABLE t (__time TIMESTAMP, id BIGINT, who STRING, CONSTRAINT positive CHECK (id >= 0)) PARTITIONED BY DAY
  TBLPROPERTIES ('delta.enableDeletionVectors' = true, 'delta.enableChangeDataFeed' = true, 'delta.checkpointInterval' = 4)
  AS SELECT CAST(value % 2 * 86400000 AS TIMESTAMP), value, ['al', 'ann', 'bo', 'cy', 'di', 'eve'][value + 1] FROM range(6);
DELETE FROM t WHERE id = 3;
INSERT INTO t VALUES (TIMESTAMP '1970-01-03', 6, 'flo');
REPLACE INTO t OVERWRITE WHERE __time >= TIMESTAMP '1970-01-03' SELECT TIMESTAMP '1970-01-03', 7, 'gus';
LOAD 'rows.csv' INTO t LABEL 'first' WITH (max_filter_ratio = 0.5);
MARK UNUSED t INTERVAL '1970-01-01/P1D';
CREATE VIEW named AS SELECT count(who) FROM t;

CREATE SCHEMA db;
CREATE TABLE db.old PARTITIONED BY DAY TBLPROPERTIES ('retention.ms' = 1000)
  AS SELECT CAST(value * 86400000 AS TIMESTAMP) AS __time FROM range(2);
CLEAN db.old;

LOAD KAFKA 'prices' INTO prices WITH ('bootstrap.servers' = 'localhost:9092');
ALTER TABLE prices SET TBLPROPERTIES ('cleanup.policy' = 'compact', 'compaction.key' = 'item');
CLEAN prices;
SUBMIT TASK 'kill.json';
