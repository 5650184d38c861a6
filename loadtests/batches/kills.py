"""Kills replicas while they work on batches, and then checks that each line got its own result exactly once."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from openai.types import Batch

from loadtests.batches.replicas import Replica, Start
from strictserve.core.store_settings import StoreSettings
from strictserve.store.store import Store
from tests.support.batches import ENDED, Json, content_of, line, read_results, saying, submit, wait

_REFUSED_EVERY = 50


@dataclass(frozen=True)
class Plan:
    start: Start
    body: Callable[[str], Json]
    """A request whose answer must hold the given custom_id."""
    rows: int
    kills: int
    seed: int


def light_body(custom_id: str) -> Json:
    # The padding makes validating a file take several transactions.
    return saying(f"{custom_id} {'x' * 8000}")


def whole_body(custom_id: str) -> Json:
    return saying("Name a number.", regex=f"{custom_id} [0-9]{{4}}")


def run_kills(plan: Plan, url: str, count: int) -> str:
    """`count` replicas share the store. Of several, every third kill takes all."""
    dice, batches, found = random.Random(plan.seed), list[Batch](), Counter[str]()
    with ExitStack() as everything:
        lives = [everything.enter_context(ExitStack()) for _ in range(count)]
        replicas = [life.enter_context(plan.start(url)) for life in lives]
        status = "completed"
        for kill in range(plan.kills):
            if status in ENDED:
                with replicas[0].sdk() as sdk:
                    batches.append(submit(sdk, _file(plan, len(batches))))
            _wait_for_a_moment(replicas[0], batches[-1], status, dice, plan.rows)
            victims = range(count) if kill % 3 == 2 else [dice.randrange(count)]
            for victim in victims:
                replicas[victim].kill()
            status = _status(url, batches[-1])
            found[status] += 1
            for victim in victims:
                lives[victim].close()
                replicas[victim] = lives[victim].enter_context(plan.start(url))
            if status == "finalizing":
                with replicas[0].sdk() as sdk:
                    status = wait(sdk, batches[-1]).status
        with replicas[0].sdk() as sdk:
            for number, batch in enumerate(batches):
                _check(plan, number, *read_results(sdk, wait(sdk, batch, seconds=3600)))
    moments = ", ".join(f"{times} {name}" for name, times in found.most_common())
    rows = len(batches) * plan.rows
    return f"{plan.kills} kills (the batch was: {moments}); each of {rows:,} rows has its own result once"


def _wait_for_a_moment(replica: Replica, batch: Batch, status: str, dice: random.Random, rows: int) -> None:
    """Validating and finalizing are over so soon that they would seldom be hit unless some kills aimed at them."""
    if status in ENDED and dice.random() < 0.7:
        time.sleep(dice.uniform(0, 0.05))
        return
    with replica.sdk() as sdk:
        answered = _answered(sdk.batches.retrieve(batch.id))
        target = rows if dice.random() < 0.5 else dice.randint(min(answered + 1, rows), rows)
        while (batch := sdk.batches.retrieve(batch.id)).status not in ENDED and _answered(batch) < target:
            time.sleep(0.01 if _answered(batch) > rows * 0.8 else 0.1)
    time.sleep(dice.uniform(0, 0.05))


def _answered(batch: Batch) -> int:
    return batch.request_counts.completed + batch.request_counts.failed if batch.request_counts else 0


def _status(url: str, batch: Batch) -> str:
    store = Store(StoreSettings(url))
    with closing(store.database):
        return str(store.batches.get("", batch.id).status)


def _file(plan: Plan, number: int) -> bytes:
    ids = (f"row-{number}-{row}" for row in range(plan.rows))
    return b"".join(line(each, plan.body(each) if row % _REFUSED_EVERY else {}) for row, each in enumerate(ids))


def _check(plan: Plan, number: int, answers: dict[str, Json], errors: dict[str, Json]) -> None:
    assert list(answers) == [f"row-{number}-{row}" for row in range(plan.rows) if row % _REFUSED_EVERY]
    assert list(errors) == [f"row-{number}-{row}" for row in range(0, plan.rows, _REFUSED_EVERY)]
    assert all(f"{custom_id} " in content_of(result) for custom_id, result in answers.items())
