import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from talisman.accel.hardware import one_thread


def test_keeping_to_one_thread_leaves_the_others_their_cores():
    before, counts = torch.get_num_threads(), []
    torch.set_num_threads(3)
    try:
        with one_thread():
            (other := threading.Thread(target=lambda: counts.append(torch.get_num_threads()))).start()
            other.join()
            with ThreadPoolExecutor(1) as worker:
                counts += [
                    torch.get_num_threads(),
                    worker.submit(one_thread()(torch.get_num_threads)).result(),
                ]
        assert [*counts, torch.get_num_threads()] == [3, 1, 1, 3]
    finally:
        torch.set_num_threads(before)
