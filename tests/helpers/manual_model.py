"""The scripted endpoint for the manual's commands. It is no model: it knows the examples."""

import json

from support import calling, completion

WORDS = """\
from collections import Counter


def commonest(words, count):
    return sorted(Counter(words).items(), key=lambda pair: (-pair[1], pair[0]))[:count]
"""
TABLE = """\
def fit_predict(X_train, y_train, X_test):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    known = y_train.notna()
    columns = X_train.select_dtypes("number").columns
    tree = DecisionTreeRegressor if y_train.nunique() > 12 else DecisionTreeClassifier
    model = tree(min_samples_leaf=5, random_state=0)
    return model.fit(X_train.loc[known, columns], y_train[known]).predict(X_test[columns])
"""
ANSWER = {
    "answer": "1961",
    "confidence": "90",
    "evidences": [],
}
_FILLERS = {"string": "1", "integer": 1, "number": 1, "array": [], "object": {}, "boolean": True}


def respond(body):
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or ()}
    text = "\n".join(str(message.get("content")) for message in body["messages"])
    has_called = any(message.get("tool_calls") for message in body["messages"])
    if "search" in tools and "finish" in tools:
        call = ("finish", ANSWER) if has_called else ("search", {"query": ["Hollin Reef wreck"]})
        reply = calling(call)
    elif "write_file" in tools and "words.py" in text and not has_called:
        reply = calling(("write_file", {"path": "words.py", "content": WORDS}))
    elif "submit" in tools:
        wanted = tools["submit"]["parameters"].get("properties", {})
        filled = {k: _FILLERS[v["type"]] for k, v in wanted.items() if "default" not in v}
        reply = calling(("submit", {"code": TABLE} if "code" in wanted else filled))
    elif "correct: yes or no" in text:
        reply = completion("reasoning: This judge is scripted.\ncorrect: no")
    elif "fit_predict" in text and not tools:
        reply = completion(f"```python\n{TABLE}```")
    else:
        reply = completion("This reply is scripted.")
    # Redraft reads the count to see that no part of the prompt was dropped.
    reply[1]["usage"] = {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 20}
    return reply
