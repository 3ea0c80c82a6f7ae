import java.sql.*;
import java.util.*;

/** Prints all that PostgreSQL's JDBC driver tells of two schemas, for test_bi_statements.py to compare. */
public class JdbcCatalog {
    static void show(String title, ResultSet found, String... leftOut) throws SQLException {
        ResultSetMetaData columns = found.getMetaData();
        while (found.next()) {
            StringJoiner row = new StringJoiner("|", title + ": ", "");
            for (int at = 1; at <= columns.getColumnCount(); at++) {
                if (!List.of(leftOut).contains(columns.getColumnLabel(at).toUpperCase())) row.add(found.getString(at));
            }
            System.out.println(row);
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection db = DriverManager.getConnection(arguments[0])) {
            DatabaseMetaData catalog = db.getMetaData();
            show("schema", catalog.getSchemas());
            for (String schema : List.of("public", "stock")) {
                String[] kinds = {"TABLE", "VIEW", "MATERIALIZED VIEW"};
                show("table", catalog.getTables(null, schema, "%", kinds));
                for (ResultSet tables = catalog.getTables(null, schema, "%", kinds); tables.next(); ) {
                    String table = tables.getString("TABLE_NAME");
                    show("column", catalog.getColumns(null, schema, table, "%"));
                    show("key", catalog.getPrimaryKeys(null, schema, table));
                    show("foreign key", catalog.getImportedKeys(null, schema, table));
                    show("index", catalog.getIndexInfo(null, schema, table, false, true), "CARDINALITY", "PAGES");
                }
            }
        }
    }
}
