from redraft_serving.engines.transformers_server import _pass_on_broken_calls
from redraft_train.base_models import RANDOM_MODEL, load_tokenizer


def test_a_call_that_does_not_parse_comes_back_as_text_and_not_as_a_fault(monkeypatch):
    from transformers.cli.serving import chat_completion
    from trl.chat_template_utils import qwen3_template

    tokenizer = load_tokenizer(RANDOM_MODEL)
    monkeypatch.setattr(tokenizer, "response_template", qwen3_template)
    original = chat_completion.parse_assistant_message
    monkeypatch.setattr(chat_completion, "parse_assistant_message", original)  # To put it back.
    _pass_on_broken_calls()

    def parse(arguments):
        said = f'<tool_call>\n{{"name": "add", "arguments": {arguments}}}\n</tool_call>'
        prompt, reply = map(tokenizer.encode, ("<|im_start|>assistant\n", said))
        return chat_completion.parse_assistant_message(
            tokenizer, None, reply, input_ids=prompt, cleaned_content="as text"
        )

    assert parse('{"n": 1}')[2][0].name == "add"
    assert parse('{"n": "a": 1}') == ("as text", None, None)
