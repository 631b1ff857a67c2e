"""The co-writer: an editor in which a person and the model write one story together.

The draft lives in the browser, and the server is stateless.

| File | Job |
|---|---|
| draft.js | The editing rules |
| history.js | Undo, redo and the browser's storage |
| server.js | Requests, and saving for a study |
| questions.js | Questions about flagged words |
| view.js, page.html, style.css | Rendering |
| editor.js, controls.js | Actions and event listeners |
| component.py | The Gradio component |
| requests.py | Request handlers |
"""

from bnf.ui.cowriter.component import GET_DRAFT_SCRIPT, SUBMIT_SCRIPT, Task, add_co_writer
from bnf.ui.cowriter.requests import FindFlagged, Host, StorySubmission

__all__ = ["GET_DRAFT_SCRIPT", "SUBMIT_SCRIPT", "FindFlagged", "Host", "StorySubmission", "Task", "add_co_writer"]
