//! The statements, each with what it does to the model.

use super::*;

impl Game {
    pub fn step(&mut self) {
        if self.model.used.is_empty() && self.dice.one_in(2) {
            return self.insert();
        }
        match self.dice.below(46) {
            0..4 => self.insert(),
            4..10 => self.replace(),
            10..12 => self.update(),
            12..14 => self.delete(),
            14..16 => self.merge(),
            16..20 => self.alter(),
            20..23 => self.mark_unused(),
            23..26 => self.mark_used(),
            26..32 => self.roll_back(),
            32..36 => self.restore(),
            36..40 => self.optimize(),
            40 => self.kill(),
            41 => self.destroy("VACUUM t RETAIN 0 HOURS".into(), None),
            42..45 => self.erase_from_history(),
            _ => self.erase(),
        }
    }

    /// The first row of the answer.
    pub fn run(&mut self, sql: String) -> Vec<String> {
        self.statements.push(sql.clone());
        self.session.cells(&sql).unwrap().into_iter().next().unwrap_or_default()
    }

    fn write(&mut self, sql: String, inserted: usize, updated: usize, deleted: usize) {
        assert_eq!(self.run(sql)[2..], [inserted, updated, deleted].map(|count| count.to_string()));
    }

    fn day(&mut self) -> Range<i64> {
        let start = self.dice.below(DAYS) * 24;
        start..start + 24
    }

    /// How a lifecycle statement names a day or all time, and the segments wholly inside.
    fn scope(&mut self) -> (String, Vec<Segment>) {
        if self.dice.one_in(4) {
            return ("ALL".into(), self.segments.clone());
        }
        let day = self.day();
        let is_inside =
            |each: &&Segment| time(day.start) <= each.times.start && each.times.end <= time(day.end);
        (
            format!("INTERVAL '{}/P1D'", time(day.start)),
            self.segments.iter().filter(is_inside).cloned().collect(),
        )
    }

    fn new_rows(&mut self, hours: &Range<i64>) -> Vec<Row> {
        let count = 2 + self.dice.below(5);
        let new_row = |_| {
            self.last_id += 1;
            Row {
                id: self.last_id,
                hour: hours.start + self.dice.below((hours.end - hours.start) / 6) * 6,
                who: self.dice.below(PEOPLE),
                amount: self.dice.below(100),
                extra: Some(self.dice.below(10)).filter(|extra| self.model.has_extra && *extra > 2),
            }
        };
        (0..count).map(new_row).collect()
    }

    fn insert(&mut self) {
        let rows = self.new_rows(&(0..DAYS * 24));
        self.write(format!("INSERT INTO t {}", self.model.query(&rows)), rows.len(), 0, 0);
        self.model.used.extend(rows);
    }

    /// Overwrites all time, a day or half of one, with new rows or with copies of its own.
    fn replace(&mut self) {
        let day = self.day();
        let hours = match self.dice.below(5) {
            0 => 0..DAYS * 24,
            1 => day.start..day.start + 12,
            2 => day.start + 12..day.end,
            _ => day.clone(),
        };
        let (test, is_inside) = (time_test(&hours), |row: &Row| hours.contains(&row.hour));
        let lost = take(&mut self.model.used, is_inside);
        let (rows, query) = if self.dice.one_in(2) {
            (lost.clone(), format!("SELECT * FROM t WHERE {test}"))
        } else {
            let rows = self.new_rows(&hours);
            let query = self.model.query(&rows);
            (rows, query)
        };
        let range = if hours == (0..DAYS * 24) { "ALL".into() } else { format!("WHERE {test}") };
        let layout = self.dice.pick(&["", "", "", " PARTITIONED BY HOUR", " PARTITIONED BY MONTH"]).unwrap();
        self.write(format!("REPLACE INTO t OVERWRITE {range} {query}{layout}"), rows.len(), 0, lost.len());
        let hidden = take(&mut self.model.marked, is_inside);
        self.model.replaced.extend(lost.into_iter().chain(hidden));

        // A segment that was cut is replaced whole, so it also holds copies of the rows that stayed.
        let segments = self.read_segments();
        let mut copies = rows_of(&segments, "replaced");
        subtract(&mut copies, &self.model.replaced);
        subtract(&mut [&self.model.used[..], &self.model.marked].concat(), &copies);
        self.model.replaced.extend(copies);
        self.model.used.extend(rows);
    }

    fn update(&mut self) {
        let (who, amount) = (self.dice.below(PEOPLE), self.model.amount());
        let mut rows = take(&mut self.model.used, |row| row.who == who);
        let set = if self.dice.one_in(2) {
            rows.iter_mut().for_each(|row| row.amount += 1);
            format!("{amount} = {amount} + 1")
        } else {
            // In another chunk it is another row: its frozen copies stay behind.
            let (hour, shift) = (self.day().start + 6, self.last_id);
            self.last_id *= 2;
            rows.iter_mut().for_each(|row| (row.id, row.hour) = (row.id + shift, hour));
            format!("id = id + {shift}, __time = '{}'", time(hour))
        };
        self.write(format!("UPDATE t SET {set} WHERE who = 'p{who}'"), 0, rows.len(), 0);
        self.model.used.extend(rows);
    }

    fn delete(&mut self) {
        let (rest, day) = (self.dice.below(3), self.day());
        let gone = take(&mut self.model.used, |row| row.id % 3 == rest && day.contains(&row.hour));
        self.write(format!("DELETE FROM t WHERE id % 3 = {rest} AND {}", time_test(&day)), 0, 0, gone.len());
    }

    fn merge(&mut self) {
        let new = self.new_rows(&(0..DAYS * 24));
        let mut matched = take(&mut self.model.used, |row| row.id % 2 == 0);
        matched.iter_mut().for_each(|row| row.amount = self.dice.below(100));
        let (source, amount) = (self.model.query(&[&new[..], &matched].concat()), self.model.amount());
        let mut sql = format!(
            "MERGE INTO t USING ({source}) s ON t.id = s.id WHEN MATCHED AND s.{amount} < 25 THEN DELETE \
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        );
        let mut gone = take(&mut matched, |row| row.amount < 25);
        if self.dice.one_in(2) {
            sql += " WHEN NOT MATCHED BY SOURCE AND who = 'p0' THEN DELETE";
            gone.extend(take(&mut self.model.used, |row| row.who == 0));
        }
        self.write(sql, new.len(), matched.len(), gone.len());
        self.model.used.extend(new.into_iter().chain(matched));
    }

    fn alter(&mut self) {
        let (model, amount) = (&mut self.model, self.past.last().unwrap().0.amount());
        let alteration = match self.dice.below(3) {
            0 => {
                model.is_renamed ^= true;
                format!("RENAME COLUMN {amount} TO {}", model.amount())
            }
            1 => {
                model.is_wide ^= true;
                format!("ALTER COLUMN {amount} TYPE {}", if model.is_wide { "BIGINT" } else { "INT" })
            }
            _ => {
                model.has_extra ^= true;
                model.every_list().into_iter().flatten().for_each(|row| row.extra = None);
                if model.has_extra { "ADD COLUMNS (extra INT FIRST)" } else { "DROP COLUMN extra" }.into()
            }
        };
        self.run(format!("ALTER TABLE t {alteration}"));
    }

    fn mark_unused(&mut self) {
        let (scope, mut segments) = self.scope();
        segments.retain(|each| each.reason == "NULL");
        match self.dice.pick(&segments).filter(|_| self.dice.one_in(2)) {
            Some(segment) => self.hide(&by_id(std::slice::from_ref(&segment)), &[segment]),
            None => self.hide(&scope, &segments),
        }
    }

    fn hide(&mut self, scope: &str, segments: &[Segment]) {
        for segment in segments {
            let lines = delta_rs::ours(&self.session, &format!("SELECT * FROM segment('{}')", segment.id));
            let rows: Vec<Row> = lines.iter().map(|line| Row::parse(line)).collect();
            subtract(&mut self.model.used, &rows);
            self.model.marked.extend(rows);
        }
        assert_eq!(self.run(format!("MARK UNUSED t {scope}"))[0], segments.len().to_string());
    }

    fn mark_used(&mut self) {
        let (scope, segments) = self.scope();
        self.run(format!("MARK USED t {scope}"));
        let back = rows_of(&segments, "marked");
        subtract(&mut self.model.marked, &back);
        self.model.used.extend(back);
    }

    /// Names a replaced segment, mostly after hiding those that are in its way.
    fn roll_back(&mut self) {
        let replaced: Vec<Segment> =
            self.segments.iter().filter(|each| each.reason == "replaced").cloned().collect();
        let Some(segment) = self.dice.pick(&replaced) else { return self.replace() };
        let rivals = |game: &Self, reason: &str| -> Vec<Segment> {
            game.segments
                .iter()
                .filter(|each| each.reason == reason && each.is_rival_of(&segment))
                .cloned()
                .collect()
        };
        let (sql, in_the_way) = (format!("MARK USED t SEGMENTS ('{}')", segment.id), rivals(self, "NULL"));
        if !in_the_way.is_empty() {
            if self.dice.one_in(4) {
                // Whether it is refused or skipped, nothing may change.
                self.statements.push(sql.clone());
                return match self.session.cells(&sql) {
                    Ok(answer) => assert_eq!(answer[0][0], "0"),
                    Err(error) => assert!(error.to_string().contains("overlap"), "{error}"),
                };
            }
            self.hide(&by_id(&in_the_way), &in_the_way);
            self.check();
        }
        assert_eq!(self.run(sql)[0], "1");
        let overshadowed = rows_of(&rivals(self, "marked"), "marked");
        subtract(&mut self.model.marked, &overshadowed);
        subtract(&mut self.model.replaced, &segment.rows);
        self.model.replaced.extend(overshadowed);
        self.model.used.extend(segment.rows);
    }

    fn restore(&mut self) {
        let version = self.past.len().saturating_sub(1 + self.dice.below(8) as usize);
        let sql = format!("RESTORE t TO VERSION AS OF {version}");
        if !self.readable.contains(&version) {
            self.statements.push(format!("-- refused: {sql}"));
            let error = self.session.cells(&sql).unwrap_err();
            return assert!(error.to_string().contains("cannot restore"), "{error}");
        }
        let (model, mut segments) = self.past[version].clone();
        segments.retain(|segment| segment.path.exists());
        self.model =
            Model { marked: rows_of(&segments, "marked"), replaced: rows_of(&segments, "replaced"), ..model };
        self.run(sql);
    }

    fn optimize(&mut self) {
        let layouts =
            ["", " PARTITIONED BY DAY CLUSTERED BY who", " PARTITIONED BY MONTH", " PARTITIONED BY HOUR"];
        let layout = self.dice.pick(&layouts).unwrap();
        self.run(format!("OPTIMIZE t{layout}"));
    }

    fn kill(&mut self) {
        let (scope, segments) = self.scope();
        subtract(&mut self.model.marked, &rows_of(&segments, "marked"));
        subtract(&mut self.model.replaced, &rows_of(&segments, "replaced"));
        self.destroy(format!("KILL t {scope}"), None);
    }

    fn erase(&mut self) {
        let who = self.dice.below(PEOPLE);
        let count = self.model.every_list().map(|rows| take(rows, |row| row.who == who).len()).iter().sum();
        self.destroy(format!("ERASE FROM t WHERE who = 'p{who}'"), Some(count));
        for version in &self.readable {
            assert!(
                self.past[*version].0.used.iter().all(|row| row.who != who),
                "p{who} is in version {version}"
            );
        }
    }

    /// By a column that keeps its name and type, or by one that does not.
    fn erase_from_history(&mut self) {
        let (who, least) = (self.dice.below(PEOPLE), self.dice.below(30));
        let by_amount = self.dice.one_in(2);
        let is_erased = |row: &Row| if by_amount { row.amount < least } else { row.who == who };
        let sql = match by_amount {
            true => format!("ERASE FROM t WHERE {} < {least} KEEP HISTORY", self.model.amount()),
            false => format!("ERASE FROM t WHERE who = 'p{who}' KEEP HISTORY BY (id)"),
        };
        let count: usize = self.model.every_list().map(|rows| take(rows, is_erased).len()).iter().sum();
        let mut were_unused = Vec::new();
        for (model, segments) in &mut self.past {
            model.every_list().into_iter().for_each(|rows| drop(take(rows, is_erased)));
            segments.retain(|segment| segment.path.exists());
            segments.iter_mut().for_each(|segment| drop(take(&mut segment.rows, is_erased)));
            were_unused.push([rows_of(segments, "marked"), rows_of(segments, "replaced")]);
        }
        let readable = self.readable.clone();
        assert_eq!(self.run(sql)[0], count.to_string());

        for &version in &readable {
            let unused = self.unused_in(version);
            assert_eq!(
                [rows_of(&unused, "marked"), rows_of(&unused, "replaced")],
                were_unused[version],
                "in {version}"
            );
            self.past[version].1 = unused;
        }
        self.check();
        self.readable.retain(|version| *version <= readable[0]);
        assert_eq!(self.readable, readable, "the readable versions");
        self.check();
        self.check_history();
        readable
            .iter()
            .filter(|version| **version > self.intact_from)
            .for_each(|version| self.check_changes(*version));
        for form in [format!("who=p{who}"), format!("'p{who}'"), format!("\\\"p{who}\\\"")]
            .iter()
            .filter(|_| !by_amount)
        {
            assert_eq!(witness::traces(&self.scratch, form), [""; 0], "{form}");
        }
    }

    /// Runs a statement that may cost earlier versions their files.
    fn destroy(&mut self, sql: String, count: Option<usize>) {
        let answer = self.run(sql);
        assert!(count.is_none_or(|count| answer[0] == count.to_string()), "{answer:?}, and not {count:?}");
        self.intact_from = self.session.cells("DESCRIBE HISTORY t LIMIT 1").unwrap()[0][0].parse().unwrap();
        self.check();
        self.check_history();
    }
}
