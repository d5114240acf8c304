# shellcheck shell=bash
# The set-up that the scripts share. It uses what the system has, puts the rest in .deps/ and .venv/, and needs no root.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build/release
deps=$root/.deps
venv=$root/.venv
unpacked=$deps/debian/usr
cuda_wheels=$deps/cuda/nvidia/cu13

export PATH=$deps/bin:$venv/bin:$PATH
export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$unpacked
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
# CMake and pip would each pick another name for the same compiler, and ccache would take them for two.
export CXX=${CXX:-g++}

say() { echo "set-up: $*" >&2; }
have() { command -v "$1" >/dev/null; }

# With the command's exit code for "could not measure", so that a broken set-up never reads as a wrong result.
give_up() {
  say "$*"
  exit 3
}

# Runs a step with its chatter on stderr. Scripts that start together take turns.
set_up() {
  mkdir -p "$deps" || give_up "cannot write to $root"
  {
    flock 9
    "$@" 9>&-
  } 9>"$deps/lock" >&2 </dev/null
}

# Unpacks Debian packages, and what they need that the system lacks, into .deps/debian.
unpack_packages() {
  have apt-get || return 1
  say "unpacking $*"
  local apt=$deps/apt package
  mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial"
  cat >"$apt/config" <<EOF
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt/cache";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
EOF
  # One unreachable source among several does no harm.
  apt-get -c "$apt/config" -qq update || true
  apt-get -c "$apt/config" -qq install --download-only --reinstall --no-install-recommends "$@" || return 1
  for package in "$apt"/cache/archives/*.deb; do
    dpkg -x "$package" "$deps/debian" && rm "$package" || return 1
  done
}

# Usage: ensure_program NAME [PACKAGE]
# Puts a program on PATH, from its Debian package if need be.
ensure_program() {
  have "$1" && return
  [ -x "$unpacked/bin/$1" ] || unpack_packages "${2:-$1}" || return 1
  mkdir -p "$deps/bin"
  cat >"$deps/bin/$1" <<'EOF'
#!/bin/sh
deps=$(dirname "$0")/..
lib=$deps/debian/usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH="$lib:$lib/pulseaudio${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export CCACHE_DIR="${CCACHE_DIR:-$deps/ccache}"
exec "$deps/debian/usr/bin/$(basename "$0")" "$@"
EOF
  chmod +x "$deps/bin/$1"
}

# For the tests of `fleet`. nss_wrapper gives their sshd a made-up user, so that it runs without root.
ensure_sshd() {
  ensure_program ssh openssh-client && ensure_program ssh-keygen openssh-client || return 1
  [ -x /usr/sbin/sshd ] || [ -x "$unpacked/sbin/sshd" ] || unpack_packages openssh-server || return 1
  compgen -G "$unpacked/lib/*/libnss_wrapper.so" >/dev/null || unpack_packages libnss-wrapper
}

# For the test of the report's page, which skips without it.
ensure_browser() {
  have chromium-headless-shell && return
  if ensure_program chromium-headless-shell && unpack_packages fonts-liberation; then
    # In place of Debian's launcher, which looks in /usr/lib.
    ln -sf ../lib/chromium/chromium-headless-shell "$unpacked/bin/"
  else
    say "testing without a browser"
  fi
}

ensure_venv() {
  [ -x "$venv/bin/pip" ] && return
  have python3 || give_up "python3 is missing; install it and run this again"
  python3 -m venv "$venv" >/dev/null 2>&1 && return
  # Debian's Python comes without the part of venv that installs pip.
  python3 -m venv --without-pip "$venv" && unpack_packages python3-pip-whl || return 1
  local wheel=("$unpacked"/share/python-wheels/pip-*.whl)
  "$venv/bin/python" "${wheel[0]}/pip" install --quiet --no-index "${wheel[0]}"
}

pip_install() {
  say "installing $*"
  ensure_venv || give_up "cannot create $venv; install Python's venv module"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" || give_up "pip could not install $*"
}

# Whether a program's first "major.minor" is at least the one given.
is_recent() {
  local found
  found=$("$1" --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+' | sed -n 1p)
  [ -n "$found" ] && printf '%s\n' "$2" "$found" | sort --version-sort --check=quiet
}

# Sets CUDACXX, unless the caller has.
ensure_nvcc() {
  [ -n "${CUDACXX:-}" ] && return
  local candidate
  for candidate in nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    if is_recent "$candidate" 13.0; then
      CUDACXX=$(command -v "$candidate")
      export CUDACXX
      return
    fi
  done
  if [ ! -e "$cuda_wheels/lib64" ]; then
    # Apart from .venv, where PyTorch would choose its own versions of these.
    pip_install --upgrade --target "$deps/cuda" 'cuda-toolkit[nvcc,crt,nvvm,cudart,cccl,cublas]==13.0.2'
    # The names that CMake and nvcc look for, which wheels cannot hold because they are links.
    ln -sf libcudart.so.13 "$cuda_wheels/lib/libcudart.so"
    ln -s lib "$cuda_wheels/lib64"
  fi
  export CUDACXX=$cuda_wheels/bin/nvcc
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cuda_wheels/lib # for cuBLASLt, loaded at run time
}

ensure_libraries() {
  local header packages missing=()
  # A library's CMake files expect its parts under one prefix, so the packages of a line are unpacked together.
  while read -r header packages; do
    [ -e "/usr/include/$header" ] || [ -e "/usr/local/include/$header" ] || [ -e "$unpacked/include/$header" ] ||
      read -ra missing <<<"${missing[*]} $packages"
  done <<'EOF'
CLI/CLI.hpp        libcli11-dev
nlohmann/json.hpp  nlohmann-json3-dev
fmt/format.h       libfmt-dev ^libfmt[0-9]+$
rapidjson/stream.h rapidjson-dev
libfccp/csv.h      libfccp-dev
gmock/gmock.h      libgmock-dev libgtest-dev
rapidcheck.h       librapidcheck-dev
EOF
  [ ${#missing[@]} -eq 0 ] || unpack_packages "${missing[@]}" || say "CMake will download the missing libraries"
}

configure() {
  have "$CXX" || give_up "there is no C++ compiler; install g++ 12 or later and run this again"
  is_recent cmake 3.25 || pip_install cmake==3.31.10
  have ninja || pip_install ninja==1.13.0
  hash -r
  ensure_nvcc

  # CMake keeps its first answers, which are wrong once the checkout meets another compiler, card or library.
  local circumstances
  circumstances="$root $CUDACXX $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true)"
  circumstances+=" $(cksum <"$root/cmake/dependencies.cmake")"
  [ -e "$build/build.ninja" ] && [ "$(cat "$build/circumstances" 2>/dev/null)" = "$circumstances" ] && return
  ensure_libraries
  ensure_program ccache || say "building without ccache"
  cmake -S "$root" --preset release --fresh --log-level=WARNING || give_up "CMake could not configure the build"
  echo "$circumstances" >"$build/circumstances"
}

build_target() {
  configure
  cmake --build "$build" --target "$1" || give_up "the build failed"
}

# Usage: ensure_requirements FILE [PIP_OPTION...]. Installs a file of pins from scripts/, unless it is unchanged.
ensure_requirements() {
  cmp -s "$root/scripts/$1" "$venv/$1" && return
  pip_install --requirement "$root/scripts/$1" "${@:2}"
  cp "$root/scripts/$1" "$venv/"
}

ensure_python_packages() {
  ensure_requirements python-requirements.txt --no-warn-conflicts
  [ -e "$venv/has-torch" ] && [ "$venv/has-torch" -nt "$root/scripts/torch-requirements.txt" ] && return
  # Without a card torch only has to import, which the system's CUDA libraries may allow: that saves 2 GB of wheels.
  if ! have nvidia-smi; then pip_install --no-deps --requirement "$root/scripts/torch-requirements.txt"; fi
  if have nvidia-smi || ! "$venv/bin/python" -c 'import torch' 2>/dev/null; then
    pip_install --requirement "$root/scripts/torch-requirements.txt"
  fi
  touch "$venv/has-torch"
}

# Installs the package into .venv. With the same flags as build/release, ccache supplies the kernels.
install_package() {
  configure
  ensure_python_packages
  RIDGELINE_STRICT=ON pip_install --no-build-isolation --no-deps --config-settings=build-dir=build/python \
    --config-settings=cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON "$root"
}
