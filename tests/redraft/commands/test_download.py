import json

from in_process import redraft


def test_another_address_is_fetched_even_if_it_begins_like_the_last(web, monkeypatch):
    web.get = lambda path: (200, f"problem,answer,answer_type\nWhy?,{path},Set Answer\n", {})
    monkeypatch.setenv("HF_ENDPOINT", web.address)

    def checksum(name=None):
        source = ("--source", f"{web.address}/{name}") if name else ()
        out, _ = redraft("download", "deepsearchqa", *source, "--json")
        return json.loads(out)["deepsearchqa"]["checksum"]

    sums = [checksum(name) for name in ("set.csv", "set.csv.v2", "set?v=1", "set?v=2", None)]
    assert len(set(sums)) == 5
    assert (checksum(), len(web.gets)) == (sums[-1], 5)
