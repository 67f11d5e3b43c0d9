"""The floor: aiohttp and orjson, with each message appended to its case's file."""

import asyncio
import os
import sys
import time
from pathlib import Path

import aiohttp
import orjson

url, cases, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
LOOK = {"name": "look", "description": "Look at something.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": LOOK}]
IS_PLAIN = "plain" in sys.argv[4:]
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
FIELDS = {"model": "mock"} | ({} if IS_PLAIN else STREAM)


async def assemble(response):
    if IS_PLAIN:
        return orjson.loads(await response.read())["choices"][0]["message"]
    texts, calls, rest = [], [], b""
    async for piece in response.content.iter_any():
        *events, rest = (rest + piece).split(b"\n\n")
        for event in events:
            if event == b"data: [DONE]":
                break
            for choice in orjson.loads(event[6:])["choices"]:
                delta = choice["delta"]
                if text := delta.get("content"):
                    texts.append(text)
                for call in delta.get("tool_calls", ()):
                    if (index := call.pop("index")) == len(calls):
                        calls.append(call)
                    else:
                        calls[index]["function"]["arguments"] += call["function"]["arguments"]
    message = {"role": "assistant", "content": "".join(texts)}
    return message | {"tool_calls": calls} if calls else message


async def play(session, slots, number):
    async with slots:
        with (folder / f"{number}.jsonl").open("ab", buffering=0) as file:
            messages = []

            def add(message):
                messages.append(message)
                file.write(orjson.dumps(message) + b"\n")

            add({"role": "user", "content": f"Look around, case {number}."})
            while True:
                data = orjson.dumps({**FIELDS, "messages": messages, "tools": TOOLS})
                async with session.post(f"{url}/chat/completions", data=data) as response:
                    add(await assemble(response))
                if not (calls := messages[-1].get("tool_calls")):
                    return
                text = os.urandom(512).hex()
                add({"role": "tool", "tool_call_id": calls[0]["id"], "content": text})


async def main():
    folder.mkdir()
    slots = asyncio.Semaphore(64)
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        await asyncio.gather(*(play(session, slots, number) for number in range(cases)))


began = time.process_time()
asyncio.run(main())
print(time.process_time() - began)
