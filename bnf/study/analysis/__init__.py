"""From participants' logs to tables and tests.

| File | Job |
|---|---|
| cohort.py | Groups participants by design, and compares the conditions within each group |
| tables.py | One row for each story, and one for each person |
| statistics.py | The tests, Holm's correction and agreement between raters |
| blind.py | The results of the blind stage |
| planted.py | What became of a planted error, and which errors a check catches |
| power.py | Simulates a design to find how many participants it needs |
"""

from bnf.study.analysis.cohort import Analysis, Cohort

__all__ = ["Analysis", "Cohort"]
