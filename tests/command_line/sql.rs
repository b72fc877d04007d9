//! SQL queries: their tables and parameters, and each way in which one is refused or fails.

use serde_json::json;

use crate::sandbox::{Outcome, Sandbox};

fn run(query: &str, arguments: &str) -> Outcome {
    let sandbox = Sandbox::new("");
    sandbox.write("t.csv", "Id,Unit Price,name\n1,2.5,a\n2,-,b\n9223372036854775807,1,c\n");
    sandbox.write("query.sql", query);
    sandbox.run(&format!("gc run query.sql --null - --device interpreter --json {arguments}"))
}

#[test]
fn a_table_is_read_as_the_run_reads_it() {
    let query = r#"SELECT id, "Unit Price" FROM prices WHERE id > $r AND name LIKE $pattern ORDER BY id LIMIT $n"#;
    let outcome = run(query, "prices=t.csv r=1 pattern=% n=1");
    assert_eq!(outcome.json(), json!({"answer": [{"Id": 2, "Unit Price": null}]}));
}

#[test]
fn a_script_may_declare_tables_and_views() {
    let script = r#"CREATE TABLE t (name TEXT, "Unit Price" DECIMAL(4, 2));
        CREATE VIEW doubled (price) AS SELECT 2 * "Unit Price" FROM t;
        SELECT sum(price), count(*), count(price) FROM doubled;
        DROP VIEW doubled;"#;
    run(script, "--inputs .").prints(&[r#"[{"sum": 7.00, "count": 3, "count_2": 2}]"#]);
}

#[test]
fn names_mean_what_they_do_in_postgresql() {
    for (query, answer) in [
        ("SELECT -id AS id FROM t WHERE id < 3 ORDER BY id + 1", json!([{"id": -1}, {"id": -2}])),
        ("SELECT (id + 8)::text AS id FROM t WHERE id < 3 ORDER BY id", json!([{"id": "10"}, {"id": "9"}])),
        ("SELECT n::text FROM (VALUES (9), (10)) v (n) ORDER BY n", json!([{"n": "10"}, {"n": "9"}])),
        ("SELECT id FROM t WHERE id IN (SELECT id FROM (SELECT id::int FROM t WHERE id = 2) a)", json!([{"Id": 2}])),
        (r#"SELECT id FROM (SELECT 2 AS id) a WHERE id IN (SELECT id FROM t WHERE "Id" = 1)"#, json!([])),
        (r#"SELECT count(*), max("Id") FROM t NATURAL JOIN (SELECT 2 AS id) a"#, json!([{"count": 1, "max": 2}])),
        (
            "SELECT * FROM (SELECT 7 AS x, 2 AS id) a JOIN (SELECT 2 AS id) b USING (id) UNION SELECT 2, 7",
            json!([{"id": 2, "x": 7}]),
        ),
        ("SELECT sum FROM (SELECT sum(1) FROM t) a", json!([{"sum": 3}])),
        (
            "SELECT id < 3 AS low, count(*) FROM t GROUP BY ROLLUP (1) ORDER BY count LIMIT 1",
            json!([{"low": false, "count": 1}]),
        ),
    ] {
        assert_eq!(run(query, "--inputs .").json()["answer"], answer, "{query}");
    }
}

#[test]
fn a_refusal_points_into_the_query() {
    for (query, place, words) in [
        ("SELECT id FROM t WHERE\n  nmae = 'a'", "2:3", "nmae"),
        ("SELECT id FROM t ORDER id", "1:18", "not valid SQL"),
        ("SELECT * FROM missing", "1:15", "no table `missing`"),
        ("SELECT name + 1 FROM t", "1:8", "text and integer"),
        ("SELECT id || 1 FROM t", "1:11", "||"),
        ("SELECT DATE '2023-02-29'", "1:13", "no valid date"),
        ("SELECT string_agg(name, ',') FROM t", "1:8", "string_agg"),
        ("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "1:1", "RECURSIVE"),
        ("SELECT $t FROM t", "1:8", "both a table and a parameter"),
        ("SELECT 1 FROM t WHERE id IN (SELECT id FROM t a, t b)", "1:37", "ambiguous"),
        ("SELECT 1 FROM t, t", "1:18", "two tables"),
        ("SELECT name, count(*) FROM t", "1:8", "t.name"),
        ("SELECT -2 ^ 2", "1:11", "brackets"),
        ("SELECT abs(id) OVER () FROM t", "1:8", "window function"),
        ("SELECT 1; DELETE FROM t", "1:11", "one query"),
    ] {
        run(query, "--inputs .").fails(1, &[&format!("query.sql:{place}"), words]);
    }
}

#[test]
fn what_sql_forbids_is_a_run_time_error() {
    for (query, words) in [
        ("SELECT id + 1 FROM t", "overflow"),
        ("SELECT CAST(id AS INTEGER) FROM t", "does not fit"),
        ("SELECT CAST(id AS DECIMAL(5, 1)) FROM t", "out of range"),
        ("SELECT 1.5 / (id - 2) FROM t", "division by zero"),
        ("SELECT (SELECT id FROM t)", "more than one row"),
    ] {
        run(query, "--inputs .").fails(1, &[words]);
    }
}

#[test]
fn a_query_past_a_limit_is_refused() {
    let doubling = (1..40).map(|n| format!(", v{n} AS (SELECT * FROM v{0} UNION ALL SELECT * FROM v{0})", n - 1));
    for query in [
        format!("SELECT 1{}", " + 1".repeat(60_000)),
        format!("SELECT id{} FROM t", " + id".repeat(40_000)),
        format!("SELECT {}1{}", "(".repeat(5_000), ")".repeat(5_000)),
        format!("SELECT {}id{} FROM t", "nullif(".repeat(40), ", 1)".repeat(40)),
        format!("{}SELECT * FROM t{}", "SELECT *, * FROM (".repeat(40), ") a".repeat(40)),
        format!("SELECT 1 FROM t{}", String::from_iter((0..9_000).map(|n| format!(" FULL JOIN t t{n} USING (id)")))),
        format!("WITH v0 AS (SELECT id FROM t){} SELECT * FROM v39", String::from_iter(doubling)),
    ] {
        run(&query, "--inputs .").fails(1, &["limit"]);
    }
}
