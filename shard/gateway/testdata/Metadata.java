import java.sql.*;

/** Prints what a BI tool asks of a database. The arguments are its URL, a user and a password. */
public class Metadata {
    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            for (String column : columns) System.out.print(rows.getObject(column) + "|");
            System.out.println();
        }
    }

    public static void main(String[] args) throws SQLException {
        try (Connection db = DriverManager.getConnection(args[0], args[1], args[2])) {
            DatabaseMetaData meta = db.getMetaData();
            String shop = db.getCatalog();
            System.out.println(shop + " " + meta.getDatabaseMajorVersion() + " " + db.getAutoCommit());
            print(meta.getTables(shop, null, "%", new String[] {"TABLE"}), "TABLE_CAT", "TABLE_NAME", "TABLE_TYPE");
            print(meta.getColumns(shop, null, "orders", "%"), "COLUMN_NAME", "DATA_TYPE", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE");
            print(meta.getPrimaryKeys(shop, null, "orders"), "TABLE_NAME", "COLUMN_NAME", "KEY_SEQ");
            print(meta.getIndexInfo(shop, null, "orders", false, true), "INDEX_NAME", "COLUMN_NAME", "NON_UNIQUE");
            print(meta.getImportedKeys(shop, null, "items"), "PKTABLE_NAME");
            print(meta.getProcedures(shop, null, "%"), "PROCEDURE_NAME");

            db.setAutoCommit(false);
            db.setReadOnly(true);
            db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            PreparedStatement query = db.prepareStatement("SELECT * FROM orders WHERE created_at > ? AND price > ? ORDER BY order_no");
            query.setTimestamp(1, Timestamp.valueOf("2026-06-03 10:00:00.125"));
            query.setBigDecimal(2, new java.math.BigDecimal("0.25"));
            query.setMaxRows(3);
            ResultSet rows = query.executeQuery();
            ResultSetMetaData columns = rows.getMetaData();
            for (int i = 1; i <= columns.getColumnCount(); i++) {
                System.out.println(columns.getColumnName(i) + " " + JDBCType.valueOf(columns.getColumnType(i)) + " "
                    + columns.getColumnClassName(i) + " " + columns.getPrecision(i) + " " + columns.getTableName(i));
            }
            print(rows, "order_no", "paid", "price", "note", "created_at");
            db.commit();
            System.out.println(db.getAutoCommit() + " " + db.getTransactionIsolation() + " " + db.isValid(5));
        }
    }
}
