"""The benchmarks of `make bench`.

Each bench_NAME.py has `run(rig)`, which yields Figures. `make bench BENCH=NAME` runs one alone.
"""
