"""A module that the DAG file imports."""


def transform(number):
    return number
