# shellcheck shell=bash
# Set-up for tools/check, tools/demo, tools/bundle and .ci/run, on Debian or Ubuntu. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/.deps
build=${NVFP4_BUILD_DIR:-$root/build}
[[ $build == /* ]] || build=$PWD/$build
export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the calling script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# A need is a command, a file's absolute path, pc:NAME for pkg-config, or py:MODULE.
have() {
    case $1 in
    /*) compgen -G "$1" ;;
    pc:*) pkg-config --exists "${1#pc:}" ;;
    py:*) python3 -c "import ${1#py:}" ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# Takes NEED=PACKAGE pairs, and installs the packages whose needs are not met.
need_packages() {
    local pair missing=() as_root=()
    for pair in "$@"; do
        have "${pair%%=*}" || [[ " ${missing[*]} " == *" ${pair#*=} "* ]] || missing+=("${pair#*=}")
    done
    ((${#missing[@]} > 0)) || return 0
    have apt-get || die "install the equivalents of these Debian packages, then try again: ${missing[*]}"
    if ((EUID != 0)); then
        have sudo || die "run this as root, then try again: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing with apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying the package lists at hand"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
        die "apt-get could not install: ${missing[*]}"
}

# Prints nothing if there is no NVIDIA driver.
driver_major() {
    nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]\+\)\..*/\1/p' || true
}

# Whether a folder has cuda.h and both compilers, new enough for every target and not too new for the driver.
usable_toolkit() {
    local version driver
    version=$(sed -n 's/^#define CUDA_VERSION \([0-9]\+\).*/\1/p' "$1/include/cuda.h" 2>/dev/null) || return 1
    driver=$(driver_major)
    ((${version:-0} >= 12090 && (version < 13000 || ${driver:-580} >= 580))) &&
        have "$1/lib*/libnvrtc.so.*" && have "$1/lib*/libnvJitLink.so.*"
}

# The examples link with the driver, and the wheels have no stub of it.
make_driver_stub() {
    mkdir -p "$1/lib/stubs"
    cc -E "$1/include/cuda.h" | grep -oE '\bcu[A-Z][A-Za-z0-9_]*' | sort -u | sed 's/.*/void &(void) {}/' |
        cc -shared -fPIC -Wl,-soname,libcuda.so.1 -x c - -o "$1/lib/stubs/libcuda.so"
}

# Takes a folder, then the wheels.
unpack_wheels() {
    need_packages py:pip=python3-pip
    python3 -m pip install --quiet --no-deps --upgrade --only-binary=:all: --target "$@"
}

fetch_toolkit() {
    local wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-nvjitlink==13.0.88 nvidia-cuda-runtime==13.0.96) driver
    driver=$(driver_major)
    if ((${driver:-580} < 580)); then
        wheels=(nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-nvjitlink-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79)
    fi
    say "Installing NVIDIA's compilers and headers from PyPI into $deps/cuda (about 220 MB): ${wheels[*]}"
    local staging=$deps/cuda.partial
    rm -rf "$staging"
    mkdir -p "$staging/lib" "$staging/include"
    unpack_wheels "$staging/wheels" "${wheels[@]}" ||
        die "pip could not fetch ${wheels[*]}; install CUDA 12.9 or later and set CUDA_HOME"
    find "$staging/wheels" \( -name 'libnvrtc*' -o -name 'libnvJitLink*' \) ! -name '*.alt.*' -exec mv -t "$staging/lib" {} +
    cp -R "$staging"/wheels/nvidia/*/include/. "$staging/include"
    make_driver_stub "$staging"
    rm -rf "$staging/wheels" "$deps/cuda"
    mv "$staging" "$deps/cuda"
}

# Finds or fetches the compilers and cuda.h. Sets toolkit and toolkit_lib.
need_toolkit() {
    for toolkit in "$deps/cuda" "${CUDA_HOME:-/usr/local/cuda}" ''; do
        [[ -n $toolkit ]] && usable_toolkit "$toolkit" && break
    done
    if [[ -z $toolkit ]]; then
        fetch_toolkit
        toolkit=$deps/cuda
    fi
    toolkit_lib=$toolkit/lib64
    have "$toolkit_lib/libnvrtc.so.*" || toolkit_lib=$toolkit/lib
    export CUDA_HOME=$toolkit LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit_lib
}

# Puts nvdisasm on PATH, for the tests that read machine code.
need_disassembler() {
    local wheel=nvidia-cuda-nvdisasm==13.2.86 folder=$deps/nvdisasm
    PATH=$PATH:$folder/nvidia/cu13/bin
    ! have nvdisasm || return 0
    say "Installing from PyPI into $folder: $wheel"
    unpack_wheels "$folder" "$wheel" || die "pip could not fetch $wheel; put nvdisasm on PATH"
}

need_build_tools() {
    need_packages cc=build-essential c++=build-essential /usr/include/stdio.h=libc6-dev meson=meson ninja=ninja-build \
        pkg-config=pkg-config python3=python3 pc:libxxhash=libxxhash-dev pc:json-c=libjson-c-dev "$@"
    need_toolkit
}

# Configures $build with these meson options, unless it already has them.
configure() {
    local options=("-Dtoolkit=$toolkit" "$@") again=() output
    local stamp=$build/setup-options
    [[ -f $build/build.ninja && -f $stamp && $(<"$stamp") == "${options[*]}" ]] && return
    [[ -f $build/meson-private/coredata.dat ]] && again=(--reconfigure)
    say "Configuring $build"
    output=$(meson setup "${again[@]}" "$build" "$root" "${options[@]}" 2>&1) || die "meson failed:"$'\n'"$output"
    printf '%s\n' "${options[*]}" >"$stamp"
}

compile() {
    say "Building in $build"
    if [[ -t 1 ]]; then
        ninja -C "$build" "$@"
    else
        ninja -C "$build" "$@" | sed '/^\[[0-9]*\/[0-9]*\] \|^ninja: \(Entering\|no work\)/d' >&2
    fi
}

# Tests use a locale with decimal commas, which few machines have. Its sorting tables, 2.5 MB, are left out.
make_locale() {
    local category
    mkdir -p "$build/locale"
    {
        printf 'LC_COLLATE\ncopy "POSIX"\nEND LC_COLLATE\n'
        for category in LC_{CTYPE,NUMERIC,MONETARY,TIME,MESSAGES,PAPER,NAME,ADDRESS,TELEPHONE,MEASUREMENT,IDENTIFICATION}; do
            printf '%s\ncopy "de_DE"\nEND %s\n' "$category" "$category"
        done
    } | localedef -f UTF-8 "$build/locale/de_DE.UTF-8"
}

build_with_tests() {
    local options
    read -ra options <<<"${NVFP4_MESON_OPTIONS:-}"
    need_build_tools pc:criterion=libcriterion-dev /usr/share/i18n/locales/de_DE=locales
    configure -Dtools=true -Dexamples=true -Dtests=true "${options[@]}"
    compile all
    [[ -f $build/locale/de_DE.UTF-8/LC_NUMERIC ]] || make_locale
}

# Takes a folder, then the wheels. Makes a virtual environment of them with $NVFP4_PYTHON, unless it is there already.
need_venv() {
    local venv=$1 python=${NVFP4_PYTHON:-python3} uv=$deps/uv/bin/uv
    shift
    [[ -f $venv/wheels && $(<"$venv/wheels") == "$python $*" ]] && return
    [[ -x $uv ]] || unpack_wheels "$deps/uv" uv==0.13.15
    say "Installing from PyPI into $venv: $*"
    "$uv" venv --quiet --clear --no-project --python "$(command -v "$python")" "$venv"
    "$uv" pip install --quiet --system-certs --no-cache --python "$venv" "$@"
    echo "$python $*" >"$venv/wheels"
}
