"""One warm call of a benchmark's `coda` contestant and one of its floor, for `ncu --profile-from-start off`.

python -m tools.one_call SUITE CASE
"""

import sys

import torch

from coda_mini.measure import suites

if __name__ == "__main__":
    suite, case = sys.argv[1:]
    benchmark = suites.cases(suite)[case]("cuda")
    for function in filter(None, (benchmark.contestants["coda"], benchmark.floor)):
        function(*benchmark.args)
        with torch.cuda.profiler.profile():
            function(*benchmark.args)
            torch.cuda.synchronize()
