"""Clients too heavy for `make test`. `make test-clients` installs them in an environment of their own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

from tests.support.calls import closed
from tests.support.models import MODEL, reference_logprobs, tokenizer

HERE = Path(__file__).parent
CLIENTS = Path(os.environ.get("CLIENTS", ".venv/clients")).absolute()
PET = closed(kind={"enum": ["cat", "dog"]}, age={"type": "integer", "minimum": 0, "maximum": 30})
# Each of these would otherwise call its maker.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "TELEMETRY_ENABLED": "false",
}


@pytest.fixture
def run(tmp_path):
    def run(*command):
        caches = dict.fromkeys(("CURATOR_CACHE_DIR", "DSPY_CACHEDIR", "HF_DATASETS_CACHE"), str(tmp_path))
        ran = subprocess.run(command, cwd=tmp_path, env=os.environ | OFFLINE | caches, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-4000:]
        return ran.stdout.splitlines()[-1]

    return run


def assert_pets(pets, count):
    assert len(pets) == count
    assert all(map(jsonschema.Draft202012Validator(PET).is_valid, pets)), pets


@pytest.mark.parametrize(
    ("client", "ways"), [("litellm", 6), ("dspy", 1), ("agents", 4), ("llama_index", 3), ("agent_framework", 4)]
)
def test_python_libraries(server, run, client, ways):
    assert_pets(json.loads(run(CLIENTS / "bin/python", HERE / "ask.py", client, server.url, MODEL)), ways)


def test_vercels_ai_sdk(server, run):
    assert_pets(json.loads(run("node", shutil.copy(HERE / "ask.mjs", CLIENTS), server.url, MODEL)), 15)


def test_curator_in_batch_mode(server, run):
    assert_pets(json.loads(run(CLIENTS / "curator/bin/python", HERE / "ask.py", "curator", server.url, MODEL)), 3)


def test_guidellm(server, run, tmp_path):
    flags = f"""--backend kind=openai_http,target={server.url} --profile kind=concurrent,streams=2
        --constraint kind=max_requests,count=4 --data kind=synthetic_text,prompt_tokens=16,output_tokens=8"""
    run(CLIENTS / "bin/guidellm", "run", *flags.split())
    (benchmark,) = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert not requests["errored"]
    assert [request["output_tokens"] for request in requests["successful"]] == [8] * 4


def test_lm_eval_scores_multiple_choice_as_transformers_does(server, run, tmp_path):
    questions = [
        {"text": "The capital of France is", "choices": ["Berlin", "Paris"], "answer": 1},
        {"text": "On a clear day the sky is", "choices": ["blue", "made of green cheese"], "answer": 0},
    ]
    (tmp_path / "questions.json").write_text(json.dumps(questions))
    task = {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.json"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
    }
    (tmp_path / "questions.yaml").write_text(json.dumps(task))
    flags = f"""--model local-completions --model_args model={MODEL},base_url={server.url}/v1/completions
        --tasks questions.yaml --batch_size 4 --log_samples --output_path results"""
    run(CLIENTS / "bin/lm_eval", *flags.split())
    (log,) = tmp_path.glob("results/*/samples_*.jsonl")
    for question, sample in zip(questions, map(json.loads, log.read_text().splitlines()), strict=True):
        assert sample["acc"] == 1
        for choice, (score, _) in zip(question["choices"], sample["filtered_resps"], strict=True):
            expected = reference_logprobs(tokenizer().encode(question["text"]), tokenizer().encode(f" {choice}"))
            assert float(score) == pytest.approx(sum(expected), abs=0.01)
