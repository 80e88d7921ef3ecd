"""The benchmarks of `make bench`.

Each bench_NAME.py has `run(rig)`, which yields Figures. `make bench BENCH=NAME` runs one alone.
BENCH_SCALE=0.1 shrinks the large workloads, for a quick look.
"""
