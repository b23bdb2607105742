"""A client for the OpenAI-compatible chat protocol: one question, one reply, and retries if the server is busy."""

import email.utils
import json
import logging
import re
import time
from typing import Any, NamedTuple

import httpx

from coda_mini.judge.search.proposals import ProposerError

KEY_VARIABLE = "CODA_MINI_API_KEY"
WAITS = (1, 4, 15, 45)  # seconds before each further try, unless the server names its own
LONGEST_WAIT = 120
MAX_BYTES = 20_000_000  # a stream spends some 200 bytes on each token
_PATH = "/chat/completions"
_EXAMPLE = "such as http://127.0.0.1:8000/v1"
_HOST = re.compile(rb"[\w:-]{1,63}(\.[\w-]{1,63})*\.?")
_THIS_MACHINE = re.compile(r"localhost|127[\d.]+|0\.0\.0\.0|::1")  # to a proxy, these mean its own machine
_KEY_FRAGMENT = 8  # the shortest piece of a key that is hidden wherever it appears


class Reply(NamedTuple):
    text: str
    truncated: bool  # it reached the limit on tokens


class PromptTooLong(ProposerError):
    """The question does not fit in the model's context."""


class _TryAgain(Exception):
    def __init__(self, why: str, wait: float | None = None) -> None:
        super().__init__(why)
        self.wait = wait


class Endpoint:
    """A model on a server. No message that leaves here holds the key."""

    def __init__(self, address: str, model: str, key: str | None, max_tokens: int | None, timeout: float) -> None:
        self._url, self._key = _chat_url(address), (key or "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise ProposerError(f"{KEY_VARIABLE} holds a space or a character that no key has. Set it again.")
        if not model.strip():
            raise ProposerError("The model has no name. Give the one that the server knows it by, with --model.")
        # Some services take a key in the query, so that stays out of our messages and of httpx's log of requests.
        self._shown = self._url.copy_with(query=None)
        logging.getLogger("httpx").addFilter(lambda record: self._url not in (record.args or ()))
        self._settings: dict[str, Any] = {"model": model, "stream": False}
        self._settings |= {} if max_tokens is None else {"max_tokens": max_tokens}
        self._timeout, self._reached = timeout, False
        direct = httpx.HTTPTransport() if _THIS_MACHINE.fullmatch(self._url.host) else None  # None allows a proxy
        headers = {"Content-Type": "application/json", "Connection": "close"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            self._client = httpx.Client(transport=direct, headers=headers, timeout=timeout, follow_redirects=False)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise ProposerError(f"The variables that set a proxy cannot be used: {error}") from None

    def ask(self, question: str) -> Reply:
        """Tries again after a failure that may pass, and raises `ProposerError` for any other."""
        waits = iter(WAITS)
        while True:
            try:
                text, truncated = self._ask_once(question)
                # A short key is a placeholder such as "x", and replacing that would break the code.
                return Reply(text.replace(self._key, "***") if len(self._key) >= _KEY_FRAGMENT else text, truncated)
            except _TryAgain as failure:
                why, asked = self._printable(f"{self._shown} {failure}"), failure.wait
            except ProposerError as error:
                raise type(error)(self._printable(f"{self._shown} {error}")) from None
            if (usual := next(waits, None)) is None:
                raise ProposerError(f"{why} That was the last of {len(WAITS) + 1} tries.")
            wait = usual if asked is None else asked
            if wait > LONGEST_WAIT:
                raise ProposerError(f"{why} It asks for a wait of {wait:.0f} s. Search again after that.")
            logging.getLogger(__name__).warning("%s Trying again in %.0f s.", why, wait)
            time.sleep(wait)

    def _ask_once(self, question: str) -> Reply:
        # One user message and no temperature: some models refuse a system message, and some any temperature.
        status, headers, body = self._post({**self._settings, "messages": [{"role": "user", "content": question}]})
        if status == 200:
            _refuse_truncation(question, body)
            return _read_reply(body)
        if status == 400 and "max_tokens" in self._settings and "max_completion_tokens" in body:
            # OpenAI's newer models take only the new name, and many other servers only the old.
            self._settings["max_completion_tokens"] = self._settings.pop("max_tokens")
            return self._ask_once(question)

        said = f"answered {status}: {_error_text(body)}"
        if 300 <= status < 400:
            raise ProposerError("redirects to another address, which is not followed. Give that one as --endpoint.")
        if status == 401:  # its text often quotes both ends of the key
            problem = "refused the key. Check" if self._key else "needs a key. Set"
            raise ProposerError(f"{problem} {KEY_VARIABLE}.")
        if status == 403:
            raise ProposerError(f"{said} Check that {KEY_VARIABLE} holds a key that may use this model.")
        if (status in (408, 409, 429) or status >= 500) and status != 501 and "insufficient_quota" not in body:
            raise _TryAgain(said, _retry_after(headers))
        if status == 413 or re.search(r"(?i)context.(length|size|window)|too long|prompt has \d+ tokens", body):
            raise PromptTooLong(f"{said} Use a model with a longer context, or a lower --max-tokens.")
        raise ProposerError(said if status in (402, 429) else f"{said} Check --model, and --endpoint, {_EXAMPLE}.")

    def _post(self, content: dict[str, Any]) -> tuple[int, httpx.Headers, str]:
        deadline, body = time.monotonic() + self._timeout, bytearray()
        try:
            with self._client.stream("POST", self._url, content=json.dumps(content)) as response:
                self._reached = True
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > MAX_BYTES:
                        raise ProposerError(f"sent over {MAX_BYTES // 10**6} MB. Set --max-tokens.")
                    if time.monotonic() > deadline:  # the client's own timeout starts again with every byte
                        raise TimeoutError
                return response.status_code, response.headers, body.decode("utf-8-sig", errors="replace")
        except (TimeoutError, httpx.TimeoutException):
            raise _TryAgain(f"gave no whole reply in {self._timeout:g} s.") from None
        except httpx.RequestError as error:
            # A server that has answered before may be restarting. One that never has was probably named wrongly.
            if isinstance(error, httpx.ConnectError | httpx.ProxyError) and not self._reached:
                raise ProposerError(f"cannot be reached ({error}). Is --endpoint right, and is it up?") from None
            raise _TryAgain(f"broke off ({error}).") from None

    def _printable(self, message: str) -> str:
        """One line with no control characters, and no piece of the key: a server may echo it cut short or escaped."""
        letters = [letter if letter.isprintable() else " " for letter in message]
        for secret in (self._key, *(value for _, value in self._url.params.multi_items() if value)):
            pieces = [re.escape(secret[i : i + _KEY_FRAGMENT]) for i in range(len(secret) - _KEY_FRAGMENT + 1)]
            pattern = "|".join(pieces) or rf"(?<![\w.]){re.escape(secret)}(?!\w)"
            for match in re.finditer(f"(?=({pattern}))", message):
                letters[match.start(1) : match.end(1)] = "*" * len(match[1])
        return re.sub(r"\*{3,}", "***", " ".join("".join(letters).split()))


def _chat_url(address: str) -> httpx.URL:
    """No error quotes the address, which may hold a password, or be a key pasted in the wrong place."""
    try:
        url = httpx.URL(address.strip())
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.userinfo:
        raise ProposerError(f"The endpoint holds a user name or password. Put the key in {KEY_VARIABLE} instead.")
    names_a_server = _HOST.fullmatch(url.raw_host) and 0 <= (url.port or 0) < 2**16
    if not names_a_server or url.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", address.strip()):
        raise ProposerError(f"The endpoint must be an http or https address, {_EXAMPLE}.")
    path = url.raw_path.decode().partition("?")[0]
    return url.copy_with(path=path.rstrip("/").removesuffix(_PATH) + _PATH, fragment=None)


def _retry_after(headers: httpx.Headers) -> float | None:
    """The header holds seconds, or a date."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _error_text(body: str) -> str:
    """A server's own words for an error, in quotes."""
    match _json(body):
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"detail": str(text)} | {"message": str(text)}:
            return f'"{text[:400]}"'
    return "a web page." if body.lstrip().startswith("<") else f'"{body[:400]}"'


def _refuse_truncation(question: str, body: str) -> None:
    """Ollama drops the part of a prompt that does not fit, and answers 200. Only its count of tokens shows that."""
    # Tokenizers make about one token of each word or run of punctuation, or more: 1.2 to 1.6 with GPT-2 and SmolLM2.
    fewest_tokens = 0.75 * len(re.findall(r"\w+|[^\w\s]+", question))
    read = max(map(int, re.findall(r'"prompt_tokens":\s*([0-9]{1,9})', body)), default=0)
    if 0 < read < fewest_tokens:
        advice = "Give the model a longer context: in Ollama, set OLLAMA_CONTEXT_LENGTH on the server."
        raise PromptTooLong(f"cut the prompt short: it read {read:,} tokens of {len(question):,} characters. {advice}")


def _read_reply(body: str) -> Reply:
    # Some servers stream though asked not to. Only these three end a line: JSON may hold others unescaped.
    events = [line[5:].strip() for line in re.split(r"\r\n?|\n", body) if line.startswith("data:")]
    text, finish = "", None
    for event in events or [body]:
        match _json(event):
            case {"error": error} if error:  # the status had been sent before it went wrong
                raise _TryAgain(f"failed while answering: {_error_text(event)}")
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                text, finish = _text(message), choice.get("finish_reason") or "stop"
            case {"choices": [dict(choice), *_]} if events:
                text, finish = text + _text(choice.get("delta")), choice.get("finish_reason") or finish
    if finish or "[DONE]" in events:
        return Reply(text, finish == "length")
    if events or body.lstrip()[:1] in ("", ":") or (body.lstrip().startswith("{") and _json(body) is None):
        raise _TryAgain("broke off in the middle of a reply.")
    raise ProposerError(f"sent no chat reply, but {_error_text(body)} Check --endpoint, {_EXAMPLE}.")


def _text(message: Any) -> str:
    """Reasoning that comes in a field or a part of its own is left behind."""
    match message:
        case {"content": str(text)} | {"refusal": str(text)}:
            return text
        case {"content": list(parts)}:
            return "".join(str(part.get("text")) for part in parts if type(part) is dict and part.get("type") == "text")
    return ""
