import os
import sqlite3
from contextlib import closing
from pathlib import Path

import runfacts


def amounts():
    return [(int(line),) for line in Path("data/orders.txt").read_text().split()]


with runfacts.record("load", strict=True), closing(sqlite3.connect("data/shop.db")) as shop, shop:
    shop.execute("DROP TABLE IF EXISTS orders")
    shop.execute("CREATE TABLE orders (amount INTEGER)")
    shop.executemany("INSERT INTO orders VALUES (?)", amounts())

with runfacts.record("total", strict=True), closing(sqlite3.connect("data/shop.db")) as shop:
    [total] = shop.execute("SELECT sum(amount) FROM orders").fetchone()
    Path("data/total.txt").write_text(f"{os.environ['REGION']} {total}\n")
