#!/bin/sh
# Runs the examples on the simulated GPU. usage: examples_test.sh FILE_BESIDE_THE_SIMULATOR GEMV MOE_GRAPH [DECODE_BLOCK]
set -eu
[ $# -ge 3 ] || { echo "the examples were not built"; exit 77; }
gemv=$(realpath "$2")
moe_graph=$(realpath "$3")
decode_block=${4:+$(realpath "$4")}
LD_LIBRARY_PATH=$(dirname "$(realpath "$1")")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export LD_LIBRARY_PATH NVFP4_CACHE_DIR="$folder/cache"
cd "$folder"

"$gemv"
"$moe_graph"
[ -z "$decode_block" ] || "$decode_block"

# fill FILE COUNT OCTAL_BYTE
fill() { head -c "$2" /dev/zero | tr '\0' "\\$3" >"$1"; }
fill weights 48 167 # 6
fill weight_scales 6 100 # 2
fill input 16 042 # 1
fill input_scales 2 070 # 1
run() {
    "$gemv" --m 3 --weights weights --weight-scales weight_scales --input input --input-scales input_scales \
        --output-type fp32 --output output "$@"
}

# refuses WORDS ARGUMENT...
refuses() {
    words=$1
    shift
    if run "$@" 2>message || [ -e output ] || ! grep -qF -- "$words" message; then
        echo "expected a refusal with \"$words\", for: $*"
        cat message
        exit 1
    fi
}
refuses "multiple of 16" --k 100
refuses "exactly 96 bytes" --k 64
refuses "not both" --k 32 --weight-scale-2 1 --weight-global-scale 1
refuses "--speed is unknown" --k 32 --speed 11

# 32 * 6 * 2 / 8 * 0.5
run --k 32 --weight-global-scale 8 --input-scale 0.5
[ "$(od -An -v -tf4 output | xargs)" = "24 24 24" ]
