import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import org.postgresql.PGConnection;

/** Prints what PostgreSQL's JDBC driver finds, as lines of `name=value`, for test_jdbc.py to judge. */
public class Jdbc {
    interface Probe {
        Object find(Connection db) throws Exception;
    }

    static String url;

    static void show(String name, Probe probe) {
        try (Connection db = DriverManager.getConnection(url)) {
            System.out.println(name + "=" + probe.find(db));
        } catch (Exception error) {
            System.out.println(name + "=" + error.toString().replace('\n', ' '));
        }
    }

    static List<String> rows(ResultSet found, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (found.next()) {
            StringJoiner row = new StringJoiner("|");
            for (String column : columns) row.add(found.getString(column));
            rows.add(row.toString());
        }
        return rows;
    }

    static List<String> query(Connection db, String sql, String... columns) throws SQLException {
        return rows(db.createStatement().executeQuery(sql), columns);
    }

    /** After five runs the driver prepares the statement on the server and changes to binary. */
    static Object types(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TABLE kinds (n INT, a BOOLEAN, b BIGINT, c DOUBLE PRECISION, d DECIMAL(9,3),"
            + " e TEXT, f DATE, g TIME, h TIMESTAMP, i TIMESTAMPTZ, j BYTEA, k BIGINT[], l TIMESTAMP, m INT)");
        Object[] values = {true, Long.MIN_VALUE, 0.1, new BigDecimal("-12345.670"), "caf\u00e9 'x'", LocalDate.of(1969, 7, 20),
            LocalTime.of(20, 17, 40), LocalDateTime.of(2025, 3, 1, 1, 2, 3, 4000), OffsetDateTime.parse("2025-03-01T01:02:03Z")};
        Timestamp stamp = Timestamp.valueOf("2025-03-01 10:02:00.5");
        PreparedStatement insert = db.prepareStatement("INSERT INTO kinds VALUES (?" + ", ?".repeat(13) + ")");
        PreparedStatement select = db.prepareStatement("SELECT * FROM kinds WHERE n = ?");
        List<String> wrong = new ArrayList<>();
        for (int n = 0; n < 8; n++) {
            insert.setInt(1, n);
            for (int at = 0; at < values.length; at++) insert.setObject(at + 2, values[at]);
            insert.setBytes(11, new byte[] {0, -1});
            insert.setArray(12, db.createArrayOf("bigint", new Long[] {1L, null}));
            insert.setTimestamp(13, stamp);
            insert.setNull(14, Types.INTEGER);
            insert.executeUpdate();
            select.setInt(1, n);
            ResultSet row = select.executeQuery();
            row.next();
            for (int at = 0; at < values.length; at++) {
                Object got = row.getObject(at + 2, values[at].getClass());
                if (!values[at].equals(got)) wrong.add(n + ": " + got);
            }
            if (!Arrays.equals(row.getBytes(11), new byte[] {0, -1})) wrong.add(n + ": bytes");
            if (!Arrays.equals((Object[]) row.getArray(12).getArray(), new Long[] {1L, null})) wrong.add(n + ": array");
            if (!stamp.equals(row.getTimestamp(13)) || row.getObject(14) != null) wrong.add(n + ": " + row.getString(13));
        }
        return wrong;
    }

    static Object batch(Connection db) throws SQLException {
        db.setAutoCommit(false);
        PreparedStatement insert = db.prepareStatement("INSERT INTO orders VALUES (?, 'east', ?, ?)");
        for (int n = 10; n < 30; n++) {
            insert.setLong(1, n);
            insert.setString(2, "item " + n);
            insert.setBigDecimal(3, BigDecimal.valueOf(n));
            insert.addBatch();
        }
        int count = Arrays.stream(insert.executeBatch()).sum();
        Savepoint before = db.setSavepoint();
        db.createStatement().executeUpdate("DELETE FROM orders");
        db.rollback(before);
        db.commit();
        return count + " " + query(db, "SELECT * FROM shops WHERE shop = 'east'", "revenue", "biggest");
    }

    static Object pages(Connection db) throws SQLException {
        db.setAutoCommit(false);
        Statement select = db.createStatement();
        select.setFetchSize(2);
        return rows(select.executeQuery("SELECT a FROM generate_series(1, 5) AS t(a) ORDER BY a"), "a");
    }

    static Object subscription(Connection db) throws SQLException {
        db.setAutoCommit(false);
        Statement select = db.createStatement();
        select.setFetchSize(100);
        ResultSet changes = select.executeQuery("SUBSCRIBE shops");
        try (Connection other = DriverManager.getConnection(url)) {
            other.createStatement().execute("INSERT INTO orders VALUES (99, 'west', 'rug', 5)");
        }
        while (changes.next() && !changes.getString("shop").equals("west")) {}
        return changes.getLong("_diff") + " " + changes.getBigDecimal("revenue");
    }

    static Object failure(Connection db, String sql, int timeoutSeconds) {
        try (Statement statement = db.createStatement()) {
            statement.setQueryTimeout(timeoutSeconds);
            return statement.execute(sql);
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    /** The driver cancels only once, which does nothing if the server has not yet begun the statement. */
    static Object timeout(Connection db, String sql) {
        ExecutorService again = Executors.newSingleThreadExecutor();
        again.submit(() -> {
            while (true) {
                Thread.sleep(5000);
                db.unwrap(PGConnection.class).cancelQuery();
            }
        });
        try {
            return failure(db, sql, 1);
        } finally {
            again.shutdownNow();
        }
    }

    public static void main(String[] arguments) {
        url = arguments[0];
        show("session", db -> db.isValid(0) + " " + db.getSchema() + " " + db.getTransactionIsolation());
        show("schemas", db -> rows(db.getMetaData().getSchemas(null, "pub%"), "TABLE_SCHEM"));
        show("tables", db -> rows(db.getMetaData().getTables(null, "public", "%",
            new String[] {"TABLE", "VIEW", "MATERIALIZED VIEW"}), "TABLE_NAME", "TABLE_TYPE"));
        show("columns", db -> rows(db.getMetaData().getColumns(null, "public", "orders", "%"),
            "ORDINAL_POSITION", "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE"));
        show("view_columns", db -> rows(db.getMetaData().getColumns(null, null, "shops", null), "COLUMN_NAME", "DATA_TYPE"));
        show("keys", db -> rows(db.getMetaData().getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME", "KEY_SEQ", "PK_NAME"));
        show("foreign_keys", db -> rows(db.getMetaData().getImportedKeys(null, "public", "orders"), "FK_NAME"));
        show("indexes", db -> rows(db.getMetaData().getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME", "COLUMN_NAME"));
        show("type_info", db -> rows(db.getMetaData().getTypeInfo(), "TYPE_NAME").contains("int8"));
        show("result_columns", db -> {
            ResultSetMetaData found = db.prepareStatement("SELECT amount FROM orders WHERE id = ?").getMetaData();
            return found.getColumnTypeName(1) + " " + found.getPrecision(1) + " " + found.getScale(1);
        });
        show("types", Jdbc::types);
        show("batch", Jdbc::batch);
        show("pages", Jdbc::pages);
        show("subscription", Jdbc::subscription);
        show("duplicate", db -> failure(db, "INSERT INTO orders VALUES (1, 'a', 'b', 1)", 0));
        show("timeout", db -> timeout(db, arguments[1]));
    }
}
