import runfacts

RATE = 2


def declare_rates(currency):
    step = runfacts.current()
    step.input(f"rates_{currency}", "sql/orders.sql")
