#!/bin/bash
# Usage: run.sh BUILD SECONDS NAME    (from the repository's root; see `make fuzz`)
# The corpus grows from run to run in BUILD/corpus/NAME, and a failing input is kept in BUILD.
set -euo pipefail

build=$1 seconds=$2 name=$3
mkdir -p "$build/corpus/$name"
options=(-max_total_time="$seconds" -max_len=4096 -len_control=20 -timeout=25 -print_final_stats=1
	-artifact_prefix="$build/$name-" "$build/corpus/$name")
[[ ! -e tests/fuzz/$name.dict ]] || options+=(-dict="tests/fuzz/$name.dict")
[[ ! -e tests/fuzz/seeds/$name ]] || options+=("tests/fuzz/seeds/$name")

# In memory, because some targets flush what they write.
FUZZ_SCRATCH=$(mktemp -d -p /dev/shm)
export FUZZ_SCRATCH
trap 'rm -rf "$FUZZ_SCRATCH"' EXIT

if ! "$build/fuzzers/$name" "${options[@]}" >"$build/$name.log" 2>&1; then
	tail -n 60 "$build/$name.log"
	echo "$name failed. The whole log is $build/$name.log." >&2
	exit 1
fi
echo "$name: $(grep '^Done' "$build/$name.log")"
