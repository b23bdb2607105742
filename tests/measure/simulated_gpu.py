"""A stand-in for torch.cuda with a clock that tests move, so that the timer's logic runs without a GPU."""

import contextlib
import uuid
from types import SimpleNamespace

import torch

from coda_mini.measure import benchmark, card, cuda_graphs, timing
from coda_mini.measure.records import Ceilings

FLUSH_MS = 50.0


class SimulatedGpu:
    def __init__(self, monkeypatch):
        self.now, self.log, self.capturing, self.debug_mode = 0.0, [], None, 0
        self.python_is_slow = False
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self):
                self.at = gpu.now

            def elapsed_time(self, end):
                return end.at - self.at

            def query(self):
                return gpu.python_is_slow

        class Graph:
            def capture_begin(self, pool=None, capture_error_mode="global"):
                gpu.capturing = self.work = []

            def capture_end(self):
                gpu.capturing = None
                if any(name == "illegal" for name, _ in self.work):
                    raise RuntimeError("operation failed due to a previous error during capture\nmore")

            def replay(self):
                for name, ms in self.work:
                    gpu.launch(name, ms)

        properties = SimpleNamespace(uuid=f"test-{uuid.uuid4()}", L2_cache_size=4096)
        replacements = {
            "is_available": lambda: True,
            "current_device": lambda: 0,
            "get_device_properties": lambda device: properties,
            "synchronize": lambda: None,
            "_sleep": lambda cycles: self.log.append("probe"),
            "empty_cache": lambda: self.log.append("empty_cache"),
            "graph_pool_handle": lambda: (0, 1),
            "reset_peak_memory_stats": lambda: None,
            "max_memory_allocated": lambda: 0,
            "memory_allocated": lambda: 0,
            "stream": lambda stream: contextlib.nullcontext(),
            "device": lambda device: contextlib.nullcontext(),
            "get_sync_debug_mode": lambda: self.debug_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "debug_mode", mode),
            "Event": Event,
            "CUDAGraph": Graph,
        }
        for name, value in replacements.items():
            monkeypatch.setattr(torch.cuda, name, value)
        filler = SimpleNamespace(sum=lambda: self.launch("flush", FLUSH_MS))
        monkeypatch.setattr(
            timing, "torch", SimpleNamespace(cuda=torch.cuda, float32=None, ones=lambda *_, **__: filler)
        )
        monkeypatch.setattr(timing, "MAX_ROUNDS", 12)
        monkeypatch.setattr(cuda_graphs, "_side_stream", lambda device: None)
        monkeypatch.setattr(cuda_graphs, "_recover", lambda graph, pool: self.log.append("recovered"))
        monkeypatch.setattr(card, "_measured", {0: Ceilings("Simulated", 1e9, 1e12)})

        def validate(*args):
            validation = benchmark.validate(*args)
            validation.gpu = torch.device("cuda")
            return validation

        monkeypatch.setattr("coda_mini.course.race.validate", validate)

    def launch(self, name, ms):
        if self.capturing is not None:
            self.capturing.append((name, ms))
        else:
            self.now += ms
            self.log.append(name)

    def read_back(self):
        if self.debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")

    def costing(self, name, ms, function=lambda *args: None):
        return lambda *args: (self.launch(name, ms), function(*args))[1]


def made_up_record(suite="lessons", case="test-race", **changes):
    """Test data: no card gave these numbers."""
    from coda_mini.measure.records import Record

    ms = {"eager": 4.0, "torch.compile": 3.0, "unfused": 3.2, "fused": 2.2, "floor": 2.0}
    values = {
        "gpu": "Test Card",
        "ms": ms,
        "spread": {name: [0.97 * t, 1.04 * t] for name, t in ms.items()},
        "gemm_ms": {"unfused": 2.1, "fused": 2.1},
        "launches": {"eager": 6, "unfused": 5, "fused": 3},
        "bytes": {"eager": 2_500_000_000, "unfused": 1_900_000_000, "fused": 700_000_000},
        "size": "16,384 tokens, d 2048",
        "graphs": True,
        "rounds": 50,
        "bandwidth": 1e12,
        "matmul_rate": 1e14,
        "torch": "2.11.0",
        "triton": "3.6.0",
        "date": "2000-01-01",
    }
    return Record(suite=suite, case=case, **values | changes)
