-- Changing rows and columns: UPDATE, DELETE, MERGE, auto-merge and ALTER TABLE.
-- Run it with:  lakesh -f sql/changing-rows.sql
-- It replaces the tables stock and delivery.

DROP TABLE IF EXISTS stock;
CREATE TABLE stock (item STRING NOT NULL, quantity INT, price DECIMAL(8, 2));
INSERT INTO stock VALUES ('kettle', 5, 34.90), ('mug', 40, 6.50), ('teapot', 0, 28.00), ('tray', 12, 12.25);

-- Each statement is one commit, and answers its version and the rows that it changed.
UPDATE stock SET price = price - 1 WHERE quantity > 10;
DELETE FROM stock WHERE quantity = 0;

-- MERGE updates, deletes and inserts at once. A row takes the first clause that fits it.
CREATE OR REPLACE TABLE delivery (item STRING, quantity INT, price DECIMAL(8, 2), supplier STRING);
INSERT INTO delivery VALUES
  ('kettle', 10, 34.90, 'Northworks'), ('tray', -12, 11.25, 'Oak & Ash'), ('strainer', 30, 4.75, 'Northworks');

MERGE INTO stock s USING delivery d ON s.item = d.item
WHEN MATCHED AND s.quantity + d.quantity = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET quantity = s.quantity + d.quantity
WHEN NOT MATCHED THEN INSERT * EXCEPT (supplier);
SELECT * FROM stock ORDER BY item;

-- WITH SCHEMA EVOLUTION adds the column supplier in the same commit. The mug's is NULL.
-- SET schema.auto_merge = true does this for every statement that follows.
MERGE WITH SCHEMA EVOLUTION INTO stock s USING delivery d ON s.item = d.item
WHEN MATCHED THEN UPDATE SET supplier = d.supplier;
SELECT * FROM stock ORDER BY item;

-- Adding a column changes only the log. Renaming or retyping one rewrites the data.
ALTER TABLE stock ADD COLUMNS (shelf STRING COMMENT 'where it is kept' AFTER item);
ALTER TABLE stock RENAME COLUMN quantity TO on_hand;
ALTER TABLE stock ALTER COLUMN on_hand TYPE BIGINT;
DESCRIBE stock;

-- A constraint is checked against the rows there now, and then on every write.
-- UPDATE stock SET on_hand = -1 would now fail, and commit nothing.
ALTER TABLE stock ADD CONSTRAINT not_negative CHECK (on_hand >= 0);

-- With deletion vectors, a small change hides rows and leaves their file as it is:
-- the metrics show numDeletionVectorsAdded 1. OPTIMIZE then rewrites the file without them.
ALTER TABLE stock SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true');
INSERT INTO stock (item, on_hand) VALUES ('whisk', 3), ('ladle', 8), ('sieve', 2);
DELETE FROM stock WHERE item = 'whisk';
DESCRIBE HISTORY stock LIMIT 1;
OPTIMIZE stock;
SELECT * FROM stock ORDER BY item;
