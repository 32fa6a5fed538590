"""Seeing what dbt builds, from the `manifest.json` and `run_results.json` that its run leaves.

`options` and `profiles` say where a run works, `nodes` and `code` what each model is, and `earlier` what its
tables held before. `runs` reads a run and tells the step's listener. `launchers` notices dbt in the step's
own process. dbt itself is never imported or started.
"""
