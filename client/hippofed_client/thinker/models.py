"""The two kinds of Thinker: a Hugging Face model on this machine, and an OpenAI-compatible endpoint."""

import hashlib
import json
import os
import ssl
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

import httpx

from hippofed_client.audit import AuditLog
from hippofed_client.service import is_loopback
from hippofed_client.site_file import SiteFile
from hippofed_client.thinker.dialogue import Ask, Messages
from hippofed_model.errors import HippofedError

KEY_VARIABLE = "HIPPOFED_WRITER_KEY"
MAX_TOKENS = 600
MAX_SECONDS = 300
MAX_REPLY_BYTES = 1 << 20


def open_thinker(site: SiteFile, model: str, endpoint: str | None) -> Ask:
    """Each call is in the site's audit log before it is made."""
    url = _permitted(endpoint, site) if endpoint else None
    answer = _remote(url, model) if url else _local(model, site.device)
    audit = AuditLog(site.work_dir, site.name)

    def ask(dialogues: Sequence[Messages]) -> list[str]:
        sent = f"one visit's findings, to {model} on {url.host if url else 'this machine'}"
        for messages in dialogues:
            digest = hashlib.sha256(json.dumps(messages).encode()).hexdigest()
            audit.append(task={"kind": "write-report"}, reply={sent: True}, arrays={}, masked=False, sha256=digest)
        return answer(dialogues)

    return ask


def _permitted(endpoint: str, site: SiteFile) -> httpx.URL:
    try:
        url = httpx.URL(f"{endpoint.rstrip('/')}/chat/completions")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise HippofedError("--endpoint must be an address such as http://127.0.0.1:8000/v1.")
    if is_loopback(url.host):
        return url
    if url.host not in map(str.lower, site.policy.writer_hosts):
        raise HippofedError(
            f"Patients' findings would be sent to {url.host}, which `policy.writer_hosts` does not list. "
            "Add it to the site file if your hospital allows that."
        )
    if url.scheme != "https":
        raise HippofedError(f"Patients' findings go to {url.host} only over https. Change --endpoint.")
    return url


def _remote(url: httpx.URL, model: str) -> Ask:
    """No proxy or redirect is followed, since either would take the findings to a host that nobody listed."""
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get(KEY_VARIABLE)) else {}
    tls = ssl.create_default_context()

    def answer(dialogues: Sequence[Messages]) -> list[str]:
        # A server that answers one at a time keeps the last waiting for all the others.
        seconds = MAX_SECONDS * len(dialogues)
        client = httpx.Client(
            headers=headers, timeout=httpx.Timeout(MAX_SECONDS, read=seconds), trust_env=False, verify=tls
        )
        with client, ThreadPool(len(dialogues)) as pool:  # unlike an executor, it does not hold up Ctrl-C
            return pool.map(partial(_post, client, url, model), dialogues)

    return answer


def _post(client: httpx.Client, url: httpx.URL, model: str, messages: Messages) -> str:
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS}
    try:
        with client.stream("POST", url, json=body) as response:
            reply = next(response.iter_bytes(MAX_REPLY_BYTES + 1), b"")
        if response.status_code != httpx.codes.OK:
            problem = f"answered {response.status_code}. Check --endpoint, --model and {KEY_VARIABLE}"
        elif len(reply) > MAX_REPLY_BYTES:
            problem = f"answered with more than the limit of {MAX_REPLY_BYTES >> 20} MiB"
        else:
            return str(json.loads(reply)["choices"][0]["message"]["content"] or "")
    except httpx.HTTPError as error:
        problem = f"cannot be reached ({type(error).__name__}). Check that it is running"
    except (ValueError, LookupError, TypeError):
        problem = "did not answer with a chat completion. Check --endpoint"
    raise HippofedError(f"{url.host} {problem}. The same command again goes on from the reports already written.")


def _local(name: str, device: str) -> Ask:
    from hippofed_model.devices import resolve_device
    from hippofed_model.networks.pretrained import load_pretrained

    where = resolve_device(device)
    network, tokeniser = load_pretrained("AutoModelForCausalLM", name, bfloat16=where.type == "cuda")
    if not tokeniser.chat_template:
        raise HippofedError(f"{name} has no chat template. Choose an instruction-tuned model.")
    network.to(where)
    tokeniser.padding_side, tokeniser.pad_token = "left", tokeniser.pad_token or tokeniser.eos_token

    def answer(dialogues: Sequence[Messages]) -> list[str]:
        prompts = tokeniser.apply_chat_template(
            list(dialogues), add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        ).to(where)
        tokens = network.generate(
            **prompts, max_new_tokens=MAX_TOKENS, do_sample=False, pad_token_id=tokeniser.pad_token_id
        )
        return list(tokeniser.batch_decode(tokens[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True))

    return answer
