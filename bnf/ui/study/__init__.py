"""Study mode: the only page that participants see.

| File | Job |
|---|---|
| page.py | The page's events: arriving, answering, resuming and leaving |
| forms.py, *.html | Each stage's heading and form |
| writing.py | Configures the co-writer for a trial |
| participant.js | The participant stored in the browser |
| questions.js | Persists unsent answers in the browser |
"""

from bnf.ui.study.page import StudyPage

__all__ = ["StudyPage"]
