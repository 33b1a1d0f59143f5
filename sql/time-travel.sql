-- History: reading old versions, seeing what changed, undoing a mistake and freeing space.
-- Run it with:  lakesh -f sql/time-travel.sql
-- It replaces the table prices.

-- Dropping the table makes the versions start at 0 on every run.
DROP TABLE IF EXISTS prices;
CREATE TABLE prices (item STRING, price DECIMAL(8, 2))
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');                        -- version 0
INSERT INTO prices VALUES ('kettle', 34.90), ('mug', 6.50), ('tray', 12.25);  -- version 1
UPDATE prices SET price = 7.00 WHERE item = 'mug';                            -- version 2
UPDATE prices SET price = 0;                                                  -- version 3: no WHERE!

DESCRIBE HISTORY prices;

-- An earlier version can stand wherever a table can. TIMESTAMP AS OF '…' picks one by time.
SELECT item, earlier.price AS was, prices.price AS is_now
FROM prices VERSION AS OF 2 AS earlier JOIN prices USING (item)
ORDER BY item;

-- The change feed has every step, and needs the property set above.
SELECT _commit_version, _change_type, item, price
FROM table_changes('prices', 2, 3)
ORDER BY _commit_version, item, _change_type DESC;

-- RESTORE undoes the mistake with a new version, 4. Version 3 stays in the history.
RESTORE prices TO VERSION AS OF 2;
SELECT * FROM prices ORDER BY item;

-- table_diff gives the net difference, on any table. From 1 to 4, only the mug changed.
SELECT * FROM table_diff('prices', 1, 4) ORDER BY item, _change_type;

-- VACUUM deletes the files that only old versions need; by default, after seven days.
-- Afterwards the history shows versions 1 and 3 as no longer readable.
VACUUM prices RETAIN 0 HOURS DRY RUN;
VACUUM prices RETAIN 0 HOURS;
DESCRIBE HISTORY prices;
DESCRIBE DETAIL prices;
