"""Library functions in which a thread may wait for another without leaving the CPU."""

import re

SPINNING = re.compile(r"(GOMP_|__kmpc_)\w+|pthread_spin_lock|sched_yield")
SPINNING_LIBRARY = re.compile(r"lib[gi]?omp\d*\.so.*")
