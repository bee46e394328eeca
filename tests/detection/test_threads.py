from types import SimpleNamespace

import torch

from talisman.detection.mmdet import threads


def test_training_gives_up_the_cores_that_others_use_and_takes_them_back(monkeypatch):
    clock, taken = SimpleNamespace(now=0.0, own=0.0, others=0.0), []
    time = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.own)
    monkeypatch.setattr(threads, "time", time)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(
        threads.psutil,
        "cpu_times",
        lambda percpu: [SimpleNamespace(user=(clock.own + clock.others) / 2, system=0)] * 4,
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", taken.append)
    hook = threads.SpareCoresHook()
    for own, others in ((2, 0), (1.3, 0.7), (1, 1), (0.2, 1.8), (1, 0.1)):
        clock.now, clock.own, clock.others = clock.now + 1, clock.own + own, clock.others + others
        hook.before_train_iter()
    assert taken == [2, 1, 1, 1, 2]
