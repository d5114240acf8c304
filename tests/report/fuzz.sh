#!/usr/bin/env bash
# Usage: tests/report/fuzz.sh SECONDS [SAMPLE...]
# Fuzzes the readers of result and hosts files under sanitizers, starting from the samples. Needs clang with libFuzzer.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
folder=$root/build/fuzz
seconds=${1:?give the number of seconds}
mkdir -p "$folder/corpus"
[ $# -eq 1 ] || cp -- "${@:2}" "$folder/corpus"

cd "$root"
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all
  -D_GLIBCXX_ASSERTIONS -DFMT_HEADER_ONLY -Iinclude -Isrc -isystem .deps/debian/usr/include)
objects=()
while read -r source; do
  objects+=("$folder/${source//\//-}.o")
  $(command -v ccache) "${CXX:-clang++}" "${flags[@]}" -c "$source" -o "${objects[-1]}"
done < <(find src/report src/probe/record src/cli/fleet/hosts.cpp src/harness/workloads/case.cpp tests/report/fuzz_readers.cpp -name '*.cpp')
"${CXX:-clang++}" "${flags[@]}" "${objects[@]}" -o "$folder/fuzz"
cd "$folder"
exec ./fuzz corpus -max_total_time="$seconds" -max_len=1500 -timeout=10
