"""No credential in a config is recorded, and every other setting is. All secrets here are made up."""

import json
import time
from argparse import Namespace
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kdrift_core.run.config import plain_config, without_secrets
from kdrift_core.run.secret_text import MAX_TEXT

SECRET_NAMES = """
token hub_token hubToken HF_TOKEN hftoken hf_token_write push_to_hub_token use_auth_token zenodo_token api_tokens
wandb_api_key WANDB_KEY apiKey APIKey apikey x-api-key OPENAI_API_KEY_2 logger.comet.key aws_secret_access_key
client_secret password PGPASSWORD db_pass db_pwd pwd pass
creds passphrase Authorization auth cookie credentials webhook_url
"""
KEPT = {
    "max_tokens": 64, "max_new_tokens": "64", "num_token": 5, "tokenizer": "bert-base", "tokenizer_name": "gpt2",
    "pad_token": "PAD", "eos_token": "</s>", "eos_token_id": 2, "cls_token": "[CLS]", "maskToken": "mask",
    "special_tokens": ["<a>", "b"], "vision_token": "<|image|>", "token": True, "token_pooling": "attention",
    "key_dim": 64, "prompt_key": "uniform", "prompt_key_init": "uniform", "key": "accuracy", "label_key": "y",
    "use_auth_token": True, "hub_token": None, "api_key": "", "hf_token": "${oc.env:HF_TOKEN}", "token_file": "t.txt",
    "method": "pass", "forward_pass": "single", "dsn": "on", "author": "Ada", "PWD": "/home/ada", "keys": ["a", "b"],
    "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8", "loss": "kd_loss", "data": "hf_datasets",
    "model": "sk-learn-logistic-regression-v2", "url": "http://host:8080/data@v1?split=test",
    "repo": "git+ssh://git@host:lab/code.git@main", "metrics": ["token", "accuracy"],
    "argv": ["--use-auth-token", "--lr", "0.1", "--max-tokens", "64", "--pad-token", "PAD"],
    "command": "python -u train.py --use_auth_token --max-tokens=64 --tokenizer gpt2 use_auth_token=True",
    "sacred": {"observer": "mongo"},
    "repr": "Tokenizer(pad_token='[PAD]', token=None, key_dim=64)",
}  # fmt: skip
TEXTS = {
    "train.py --hub-token=MADEUP --lr 0.1": "train.py --hub-token=*** --lr 0.1",
    "train.py --api-key MADEUP --lr 0.1": "train.py --api-key *** --lr 0.1",
    "train.py --password 'MADE UP' +logger.token=MADEUP": "train.py --password '***' +logger.token=***",
    "HF_TOKEN=MADEUP python x.py": "HF_TOKEN=*** python x.py",
    "['--api-key', 'MADEUP', '--lr', '0.1']": "['--api-key', '***', '--lr', '0.1']",
    "curl -H 'Authorization: Basic MADEUP==' -u ada:MADEUP h": "curl -H 'Authorization: Basic ***' -u ada:*** h",
    "train.py --token \\\n  MADEUP": "train.py --token \\\n  ***",
    "wandb login " + "MADEUP" * 6: "wandb login ***",
    "password    = MADEUP": "password    = ***",
    "Bearer MADEUP": "Bearer ***",
    "Cookie: a=MADEUP; b=MADEUP": "Cookie: ***",
    "postgresql://u:MADEUP@h/db": "postgresql://u:***@h/db",
    "redis://:MADE/U@P@h:6379/0": "redis://:***@h:6379/0",
    "smtp://ada@lab.org:MADEUP@h": "smtp://ada@lab.org:***@h",
    "https://MADEUP0123456789ab@h/repo": "https://***@h/repo",
    "https://h/f?access_token=MADEUP&v=2": "https://h/f?access_token=***&v=2",
    "https://h/f?X-Amz-Signature=MADEUP&sig=MADE%2B&v=2": "https://h/f?X-Amz-Signature=***&sig=***&v=2",
    "https://hooks.slack.com/services/T0/B0/MADEUP": "https://hooks.slack.com/services/***",
    "Server=h;Password=MADE,UP;Database=d": "Server=h;Password=***;Database=d",
    "Logger(project='p', api_key='MADE\\'UP', n=1)": "Logger(project='p', api_key='***', n=1)",
    "Session(auth=('ada', 'MADEUP'), token=b'MADEUP')": "Session(auth=***, token=b'***')",
    "OrderedDict([('hub_token', 'MADEUP')])": "OrderedDict([('hub_token', '***')])",
    '{"lr":1,"apiKey":"MADEUP"}': '{"lr":1,"apiKey":"***"}',
    r'"{\"token\": \"MADEUP\"}"': r'"{\"token\": \"***\"}"',
    "wandb:\n  api_key: MADEUP\n  project: p": "wandb:\n  api_key: ***\n  project: p",
    "use hf_" + "MADEUP" * 6 + " here": "use *** here",
    "ghp_" + "MADEUP" * 6: "***",
    "sk-proj-" + "MADEUP" * 6: "***",
    "kd_" + "MADEUP-" * 6 + "x": "***",
    "-----BEGIN RSA PRIVATE KEY-----\nMADEUP": "***",
}


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_is_known_by_its_name_at_any_depth(name):
    config = {name: "MADEUP", "outer": [{"lr": 0.1, name: "MADEUP"}]}
    assert plain_config(config) == {name: "***", "outer": [{"lr": 0.1, name: "***"}]}


def test_other_settings_stay():
    assert plain_config(KEPT) == KEPT


@pytest.mark.parametrize(("text", "shown"), TEXTS.items())
def test_a_secret_inside_a_text_is_hidden_and_the_rest_stays(text, shown):
    assert plain_config({"note": text}) == plain_config({"note": shown}) == {"note": shown}


def test_secrets_in_lists_objects_and_deep_mappings():
    @dataclass
    class Hub:
        token: str

    deep = {"password": "MADEUP"}
    for _ in range(12):
        deep = {"inner": deep}
    config = Namespace(
        argv=["train.py", "--api-key", "MADEUP", "--hub-token=MADEUP", "--lr", "0.1"],
        headers=[("X-Api-Key", "MADEUP")],
        env=[{"name": "HF_TOKEN", "value": "MADEUP"}],
        wandb={"key": "MADEUP", "project": "p"},
        secrets={"lab": {"first": "MADEUP"}},
        auth=("ada", "MADEUP"),
        mirrors={"ftp://u:MADEUP@h": 1},
        key="MADEUP0123456789abcdef",
        task={"token": "MADEUP_0123456789abcdef"},
        password=123456,
        hub=Hub("MADEUP"),
        deep=deep,
    )
    plain = plain_config(config)
    assert "MADEUP" not in json.dumps(plain)
    assert plain["argv"] == ["train.py", "--api-key", "***", "--hub-token=***", "--lr", "0.1"]
    assert (plain["wandb"], plain["password"]) == ({"key": "***", "project": "p"}, "***")


@pytest.mark.parametrize("secret", ["postgresql://u:QQQQQQQQ@h/db", "hf_" + "Q" * 34, "api_key='QQQQ QQQQ'"])
def test_no_part_of_a_secret_survives_the_cut_of_a_long_text(secret):
    for kept in range(len(secret) + 1):
        text = " " * (MAX_TEXT - kept) + secret + " more"
        plain = plain_config({"note": text})
        assert "Q" not in plain["note"]
        assert plain_config(plain) == plain
        assert "Q" not in without_secrets(text[:MAX_TEXT])


PIECES = [*TEXTS, *" =:,'\"\\()[]{}@/&\n\ud800", "token", "--api-key", "key", "True", "x", "://", "***", " " * 1980]
_text = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
_values = st.recursive(
    _text | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(_text, inner), max_leaves=6
)


@settings(max_examples=200)
@given(st.dictionaries(_text, _values, max_size=3))
def test_a_recorded_config_is_left_as_it_is(config):
    plain = plain_config(config)
    assert plain_config(plain) == without_secrets(plain) == plain


@pytest.mark.parametrize(
    "piece", ["key=", "a", "://a:", "://a:b@", "--a ", "sk-", "key=(", "a.", "token=,", "?", " ", "--a \\"]
)
def test_a_long_text_takes_linear_time(piece):
    started = time.process_time()
    without_secrets(piece * (50_000 // len(piece)))
    assert time.process_time() - started < 2
