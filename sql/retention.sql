-- Keeping tables small: retention drops old segments, and compaction keeps each key's latest row.
-- Run it with:  lakesh -f sql/retention.sql
-- It replaces the tables readings and prices.

-- Ten days of readings, a segment for each day.
CREATE OR REPLACE TABLE readings PARTITIONED BY DAY AS
SELECT timestampadd(DAY, -value, now()) AS __time, value AS days_ago FROM range(10);

-- Nothing happens until CLEAN. A dry run says which segments would go, and why.
ALTER TABLE readings SET TBLPROPERTIES ('retention.hours' = '36');
CLEAN readings DRY RUN;
CLEAN readings;
SELECT days_ago FROM readings ORDER BY 1;

-- That was too short. Expired segments are only unused, so they can come back for a day.
ALTER TABLE readings SET TBLPROPERTIES ('retention.hours' = '156');
MARK USED readings ALL;
CLEAN readings;
SELECT unused_reason, count(*) AS segments FROM sys.segments WHERE datasource = 'readings' GROUP BY 1 ORDER BY 1;

-- Once file.delete.delay.ms has passed since they expired, CLEAN kills them for good.
ALTER TABLE readings SET TBLPROPERTIES ('file.delete.delay.ms' = '0');
CLEAN readings;

-- A change log, where only an item's latest price counts. A NULL price withdraws the item.
CREATE OR REPLACE TABLE prices (__time TIMESTAMP, item STRING, price DECIMAL(8, 2))
PARTITIONED BY DAY
TBLPROPERTIES (
  'cleanup.policy' = 'compact',
  'compaction.key' = 'item',
  'compaction.tombstone' = 'price IS NULL',
  'delete.retention.ms' = '0');
INSERT INTO prices VALUES
  ('2025-03-01 09:00:00', 'kettle', 24.00),
  ('2025-03-01 09:00:00', 'mug', 4.50),
  ('2025-03-02 09:00:00', 'kettle', 21.00),
  ('2025-03-03 09:00:00', 'mug', NULL);

-- The first CLEAN keeps the mug's tombstone, so that readers can learn of the withdrawal.
CLEAN prices;
SELECT * FROM prices ORDER BY item;

-- The first one after delete.retention.ms drops it.
CLEAN prices;
SELECT * FROM prices ORDER BY item;

-- From cron, one line does every table:  lakesh -e "CLEAN ALL"
