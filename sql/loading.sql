-- Loading files: inferred types, rejected rows, labels, upserts and rollup.
-- Run it from the repository's root:  lakesh -f sql/loading.sql
-- It replaces the tables orders_raw, orders, last_order and orders_daily.

-- A file can be queried where it lies. Order 1004 has the quantity 'two'.
SELECT * FROM 'demo-data/orders.csv';

-- A load into a missing table creates it. The whole file decides the types: 'two' makes
-- quantity a STRING, and the leading zeros keep postcode one.
DROP TABLE IF EXISTS orders_raw;
LOAD 'demo-data/orders.csv' INTO orders_raw;
DESCRIBE orders_raw;

-- To insist on types, make the table first.
DROP TABLE IF EXISTS orders;
CREATE TABLE orders (
  order_id BIGINT NOT NULL, placed_at TIMESTAMP, shop STRING, postcode STRING,
  item STRING, quantity INT, price DECIMAL(8, 2)
) PARTITIONED BY DAY(placed_at);

-- Now 'two' is a bad row, and by default one bad row fails the load. This allows a fifth.
LOAD 'demo-data/orders.csv' INTO orders LABEL 'march' WITH (max_filter_ratio = 0.2);
SELECT line, reason, text FROM sys.load_errors WHERE datasource = 'orders';

-- A label loads once. The repeat answers Label Already Exists, and there are still 7 rows.
LOAD 'demo-data/orders.csv' INTO orders LABEL 'march' WITH (max_filter_ratio = 0.2);
SELECT count(*) AS orders FROM orders;

-- Mend the bad row on the way in: columns derives a value, and WHERE picks the row.
LOAD 'demo-data/orders.csv' INTO orders LABEL 'march-mended'
WITH (columns = 'order_id, placed_at, shop, postcode, item, written, price,
                 quantity = replace(written, ''two'', ''2'')')
WHERE order_id = 1004;

SELECT label, status, version, loaded_rows, filtered_rows, unselected_rows
FROM sys.loads WHERE datasource = 'orders' ORDER BY version;

-- With a merge_type, a load keeps one row for each key: here, each shop's latest order.
CREATE OR REPLACE TABLE last_order (shop STRING, placed_at TIMESTAMP, item STRING)
TBLPROPERTIES ('compaction.key' = 'shop', 'compaction.order' = 'placed_at');
LOAD 'demo-data/orders.csv' INTO last_order
WITH (merge_type = 'APPEND', columns = 'shop, placed_at, item');
SELECT * FROM last_order ORDER BY shop;

-- Rollup is a GROUP BY on the way in: one row for each day and shop.
DROP TABLE IF EXISTS orders_daily;
INSERT INTO orders_daily
SELECT date_trunc('day', placed_at) AS __time, shop, count(*) AS orders, sum(quantity * price) AS revenue
FROM orders
GROUP BY 1, 2
PARTITIONED BY MONTH;
SELECT * FROM orders_daily ORDER BY __time, shop;
