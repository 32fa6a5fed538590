"""A project's own operators."""

import os
from datetime import timedelta

from either_airflow import DATA, BaseOperator, TimeDeltaTrigger, note, write


class CopyOperator(BaseOperator):
    template_fields = ("source", "target")

    def __init__(self, *, source, target, **kwargs):
        super().__init__(**kwargs)
        self.source, self.target = source, target

    def execute(self, context):
        write(self.target, (DATA / self.source).read_text())


def locate_copy(task):
    return {"inputs": {"source": task.source}, "outputs": {"copy": task.target}}


class DeferringOperator(BaseOperator):
    """Its input changes while it is deferred."""

    def execute(self, context):
        write("in/deferred.txt", "after\n")
        # Airflow can fail a task whose trigger fires before its first process has ended.
        pause = timedelta(seconds=float(os.environ["POKE_SECONDS"]))
        self.defer(trigger=TimeDeltaTrigger(pause), method_name="resume")

    def resume(self, context, event=None):
        write("out/deferred.txt")


class OverridingOperator(BaseOperator):
    """It fetches its input and writes its output in hook methods that do not call super()."""

    def __init__(self, *, tag, **kwargs):
        super().__init__(**kwargs)
        self.tag = tag

    def pre_execute(self, context):
        write(f"in/fetched-{self.tag}.txt")

    def execute(self, context):
        note("overriding.log", self.tag)

    def post_execute(self, context, result=None):
        write(f"out/overriding-{self.tag}.txt")


class Setting:
    """Airflow renders such an object in place, as it does a pod's environment variables."""

    template_fields = ("value",)

    def __init__(self, value):
        self.value = value


class QueryOperator(BaseOperator):
    template_fields = ("sql", "settings", "image")
    template_ext = (".sql",)

    def __init__(self, *, sql, settings=(), image=None, conn_id="default_warehouse", **kwargs):
        super().__init__(**kwargs)
        self.sql, self.settings, self.image, self.conn_id = sql, settings, image, conn_id

    def execute(self, context):
        note("rendered.log", " ".join([self.sql, *(one.value for one in self.settings)]))
