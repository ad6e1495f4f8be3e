"""Prints a report as a Python program would read it. The arguments are a host, a port, a user, a password and a database."""
import sys

import pymysql

host, port, user, password, database = sys.argv[1:]
db = pymysql.connect(host=host, port=int(port), user=user, password=password.encode(), database=database)
cursor = db.cursor()
cursor.execute("SELECT o.* FROM orders o JOIN users ON id = user_id WHERE name IN %s ORDER BY order_no", [("O'Neil", "a\\', 'b")])
print([column[:2] for column in cursor.description], *cursor, sep="\n")
streamed = db.cursor(pymysql.cursors.SSCursor)
streamed.execute("SELECT status, SUM(price), COUNT(*) FROM orders GROUP BY status ORDER BY status")
print(*streamed, db.get_autocommit(), sep="\n")
db.commit()
