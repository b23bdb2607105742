import email.utils
import json
import random
import re
import socket
import time
import traceback
import urllib.parse

import pytest

from coda_mini.judge.search import chat_client
from coda_mini.judge.search.chat_client import Endpoint, PromptTooLong
from coda_mini.judge.search.proposals import ProposerError
from tests.judge.search.chat_server import KEY, answer, events, failure, holds_key, reply, serving


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


def endpoint(url, key=KEY, max_tokens=None, timeout=30):
    return Endpoint(url, "small", key, max_tokens, timeout)


def refusal(url, **settings):
    with pytest.raises(ProposerError) as caught:
        endpoint(url, **settings).ask("?")
    assert not holds_key("".join(traceback.format_exception(caught.value)))
    return str(caught.value)


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions", " \n"])
def test_the_request(ending):
    with serving(reply("γ")) as server:
        assert endpoint(server.url + ending, KEY + "\r\n").ask("Why γ?") == ("γ", False)
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert request.body == {"model": "small", "stream": False, "messages": [{"role": "user", "content": "Why γ?"}]}


def test_no_key_is_sent_but_the_one_given(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(reply("yes")) as server:
        endpoint(server.url, None).ask("?")
    assert "Authorization" not in server.requests[0].headers


def test_a_local_server_is_not_reached_through_a_proxy(monkeypatch):
    with serving(reply("proxy")) as proxy, serving(reply("server")) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert endpoint(server.url).ask("?").text == "server"


def test_any_other_server_is(monkeypatch):
    monkeypatch.setattr(chat_client, "_THIS_MACHINE", re.compile("none"))
    monkeypatch.setenv("no_proxy", "")
    with serving(reply("proxy")) as proxy, serving(reply("server")) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert endpoint(server.url).ask("?").text == "proxy"
        monkeypatch.setenv("http_proxy", proxy.url.replace("http", "gopher"))
        assert "set a proxy" in refusal(server.url)


def test_the_limit_on_tokens_takes_the_name_that_the_server_wants():
    with serving(failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens'."), reply("a")) as server:
        model = endpoint(server.url, max_tokens=50)
        assert [model.ask("?").text for _ in range(2)] == ["a", "a"]
    limits = [{name: x for name, x in request.body.items() if "tokens" in name} for request in server.requests]
    assert limits == [{"max_tokens": 50}, {"max_completion_tokens": 50}, {"max_completion_tokens": 50}]


def silent(handler):
    handler.server.closing.wait(10)


def dripping(handler):
    answer("", Content_Length=10**6)(handler)
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b" ")


PASSING = {
    **{str(status): failure(status) for status in (408, 429, 500, 503, 529)},
    "gateway's page": answer("<html>Bad gateway</html>", 502),
    "silent": silent,
    "dripping": dripping,
    "hangs up": lambda handler: None,
    "empty": answer(""),
    "half a body": answer('{"choices": [{"mess', Content_Length=500),
    "half a stream": answer(events(["def"], finish=None)),
    "error with status 200": failure(200),
    "error in a stream": answer(events(["def"], finish=None) + 'data: {"error": "memory"}\n\ndata: [DONE]\n\n'),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_survived(fault, caplog):
    with serving(PASSING[fault], reply("yes")) as server:
        assert endpoint(server.url, timeout=0.5).ask("?").text == "yes"
    assert "Trying again in 1 s" in caplog.text


def test_a_lasting_fault_ends_with_the_servers_words(waits):
    with serving(failure(500, "out of\x1b[2J\nmemory")) as server:
        assert '500: "out of [2J memory" That was the last of 5 tries' in refusal(server.url)
    assert waits == [1, 4, 15, 45]


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("0", 0), ("2.5", 2.5), ("-3", 1), ("nan", 1), ("soon", 1)])
def test_retry_after_in_seconds(header, seconds, waits):
    with serving(failure(429, Retry_After=header), reply("yes")) as server:
        endpoint(server.url).ask("?")
    assert waits == [seconds]


@pytest.mark.parametrize("ahead", [100, -100])
def test_retry_after_as_a_date(ahead, waits):
    date = email.utils.formatdate(time.time() + ahead, usegmt=True)
    with serving(failure(503, Retry_After=date), reply("yes")) as server:
        endpoint(server.url).ask("?")
    assert waits == [pytest.approx(max(ahead, 0), abs=20)]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (failure(401), "refused the key. Check CODA_MINI_API_KEY"),
        (failure(403, "not in your plan"), "not in your plan.*may use this model"),
        (failure(404, "The model `small` does not exist"), "does not exist.*Check --model"),
        (answer({"detail": "Server is pinned to 'big'"}, 400), "pinned to 'big'.*Check --model"),
        (answer("<html>Unsupported method</html>", 501), "a web page.*--endpoint"),
        (answer("<!doctype html>"), "no chat reply, but a web page"),
        (answer({"choices": []}), "no chat reply"),
        (answer({"error": {"message": "Top up", "code": "insufficient_quota"}}, 429), "Top up"),
        (failure(429, Retry_After="3600"), "a wait of 3600 s"),
    ],
)
def test_what_waiting_cannot_mend_is_said_at_once(step, said, waits):
    with serving(step) as server, pytest.raises(ProposerError, match=said):
        endpoint(server.url).ask("?")
    assert len(server.requests) == 1 and waits == []


def test_a_missing_key_is_asked_for():
    with serving(failure(401)) as server:
        assert "needs a key. Set CODA_MINI_API_KEY" in refusal(server.url, key=None)


def test_a_prompt_that_does_not_fit():
    with serving(failure(400, "This model's maximum context length is 2048")) as server, pytest.raises(PromptTooLong):
        endpoint(server.url).ask("?")


QUESTION = "Fuse `y = relu(a @ w.T)` into one kernel, please.\n" * 200  # SmolLM2's tokenizer makes 4200 tokens of it


def counted(tokens, streamed=False):
    usage = {"usage": {"prompt_tokens": tokens}}
    if streamed:
        return answer(events(["yes"]).replace('"usage": {}', json.dumps(usage)[1:-1]))
    return answer({"choices": [{"message": {"content": "yes"}}], **usage})


@pytest.mark.parametrize("streamed", [False, True])
def test_a_prompt_that_the_server_cut_short_is_noticed_from_its_usage(streamed):
    with serving(counted(2050, streamed)) as server, pytest.raises(PromptTooLong, match="read 2,050 tokens"):
        endpoint(server.url).ask(QUESTION)


@pytest.mark.parametrize("tokens", [4200, 3000, 0, None, "many"])
def test_a_plausible_or_missing_count_of_tokens_is_no_fault(tokens):
    with serving(counted(tokens)) as server:
        assert endpoint(server.url).ask(QUESTION + " " * 20_000 + "-" * 20_000).text == "yes"


def test_a_server_that_never_was_there_is_not_waited_for(waits):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        assert "cannot be reached" in refusal(f"http://127.0.0.1:{ours.getsockname()[1]}/v1")
    assert waits == []


def test_https_to_a_plain_server(monkeypatch):
    with serving(reply("yes")) as server:
        monkeypatch.setattr(server.RequestHandlerClass, "handle", lambda it: it.wfile.write(b"HTTP/1.0 400 No\r\n\r\n"))
        assert "cannot be reached" in refusal(server.url.replace("http", "https"))


def test_an_endless_reply_is_refused(monkeypatch):
    monkeypatch.setattr(chat_client, "MAX_BYTES", 10**6)
    with serving(reply("a" * 2 * 10**6)) as server:
        assert "sent over 1 MB" in refusal(server.url)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_server_that_streams_anyway(newline):
    with serving(answer(events(["γ\u2028", "data: b\n", "c"], "length", newline))) as server:
        assert endpoint(server.url).ask("?") == ("γ\u2028data: b\nc", True)


@pytest.mark.parametrize(
    ("step", "text"),
    [
        (reply("yes", reasoning_content="no"), "yes"),
        (reply([{"type": "thinking", "text": "no"}, {"type": "text", "text": "yes"}]), "yes"),
        (reply(None, "tool_calls", refusal=None), ""),
        (reply(None, refusal="I cannot."), "I cannot."),
        (reply("yes", None), "yes"),
    ],
)
def test_each_form_of_a_message(step, text):
    with serving(step) as server:
        assert endpoint(server.url).ask("?").text == text


def test_a_damaged_reply_gives_text_or_a_clear_error():
    rng = random.Random(0)
    whole = [events(["a", "b"]), json.dumps({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})]
    with serving() as server:
        model = endpoint(server.url)
        for _ in range(60):
            body = bytearray(rng.choice(whole).encode())
            start = rng.randrange(len(body))
            body[start : start + rng.choice([1, 5, 999])] = rng.choice([b"", b"null", b"[]", rng.randbytes(3)])
            server.script = [answer(bytes(body))]
            try:
                assert isinstance(model.ask("?").text, str)
            except ProposerError as error:
                assert str(error).isprintable() and server.url in str(error)


@pytest.mark.parametrize("status", [200, 400, 401, 403, 429, 500])
def test_a_key_that_the_server_echoes_is_hidden(status, caplog):
    echoes = [KEY, urllib.parse.quote(KEY, safe=""), KEY.replace("/", "\\/"), KEY[:12], "-" * 250 + KEY * 3]
    with serving(failure(status, " ".join(echoes))) as server:
        assert not holds_key(refusal(server.url) + caplog.text)


def test_a_key_in_a_reply_is_hidden_even_across_a_streams_pieces():
    with serving(answer(events(["# ", KEY[:5], KEY[5:]]))) as server:
        assert endpoint(server.url).ask("?").text == "# ***"


def test_a_short_key_is_hidden_in_errors_but_leaves_code_alone():
    with serving(reply("x = exp(x)"), failure(400, "Bearer x expired")) as server:
        assert endpoint(server.url, "x").ask("?").text == "x = exp(x)"
        assert "Bearer * expired" in refusal(server.url, key="x")


def test_a_query_is_sent_but_never_shown(caplog):
    caplog.set_level("DEBUG")
    query = "key=" + urllib.parse.quote(KEY, safe="")
    with serving(lambda handler: failure(404, handler.path)(handler)) as server:
        assert "/v1/chat/completions" in refusal(f"{server.url}?{query}", key=None)
    assert server.requests[0].path == f"/v1/chat/completions?{query}"
    assert not holds_key(caplog.text)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(status):
    with serving(reply("yes")) as other, serving(answer("", status, Location=f"{other.url}?{KEY}")) as server:
        assert "redirects" in refusal(server.url)
    assert other.requests == []


def test_a_bad_address_or_key_is_refused_unseen_and_unsent():
    with serving(reply("yes")) as server:
        host = server.url.removeprefix("http://")
        assert "Put the key in CODA_MINI_API_KEY" in refusal(f"http://me:{KEY[:12]}@{host}")
        malformed = [f"{server.url}/a b", "http://[", "http://127..1/v1", "http://127.0.0.1:99999/v1"]
        for address in ["", KEY, host, f"ftp://{host}", f"http://me:{KEY}@{host}", *malformed]:
            with pytest.raises(ProposerError) as caught:
                endpoint(address)
            assert not holds_key(str(caught.value))
        for key in [f"{KEY}\nMore: x", f"Bearer {KEY}", f"“{KEY}”"]:
            assert "Set it again" in refusal(server.url, key=key)
    assert server.requests == []
