"""Chat completions on behalf of another program, whose messages and replies stay as they are.

A benchmark's harness must see the endpoint's own behaviour, so no call is recovered from a reply's
text and no broken argument is repaired. Only empty turns and repeated call ids are repaired when
they are sent, since a score must not depend on which of those a server tolerates.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from redraft_core.chat.messages import Tool
from redraft_core.chat.replies import Reply, Request, Usage
from redraft_core.models.apis import chat_api
from redraft_core.models.apis.histories import repaired_messages

PATH, REPLY_NAME = chat_api.PATH, chat_api.REPLY_NAME
OUTPUT_LIMIT_FIELDS, DEFAULTS = chat_api.OUTPUT_LIMIT_FIELDS, chat_api.DEFAULTS
STREAM_FORMS, ASSEMBLY = chat_api.STREAM_FORMS, chat_api.ASSEMBLY


class RawRequest(Request, frozen=True, kw_only=True):
    fields: dict[str, Any]


def write(request: Request) -> dict[str, Any]:
    assert isinstance(request, RawRequest)
    return request.fields | {"messages": repaired_messages(request.fields["messages"])}


def read(raw: dict[str, Any], tools: Sequence[Tool], output_limit: float) -> Reply:
    reply, sent = chat_api.read(raw, (), output_limit), raw["choices"][0]["message"]
    # Some servers send an empty list of calls, for which BFCL would drop the reply's text.
    kept = {key: value for key, value in sent.items() if value or key != "tool_calls"}
    return structs.replace(reply, message=structs.replace(reply.message, opaque={"message": kept}))


def completion(reply: Reply) -> dict[str, Any]:
    """The response that `read` made this reply of."""
    message, usage = reply.message, reply.usage or Usage(0, 0)
    reason = "length" if reply.cut_off else "tool_calls" if message.tool_calls else "stop"
    sent = {"role": "assistant", **(message.opaque or {})["message"]}
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "finish_reason": reason, "message": sent}],
        "usage": {"prompt_tokens": usage.prompt, "completion_tokens": usage.completion},
    }
