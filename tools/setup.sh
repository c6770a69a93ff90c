# shellcheck shell=bash
# Functions that install what the scripts in this folder need. They write only
# to standard error, so the calling script's output can be piped.

readonly CACHE="${XDG_CACHE_HOME:-${HOME}/.cache}/shardkit"

say() { echo "shardkit: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }
have_cuda_toolkit() { have nvcc || [[ -n "${CUDA_HOME:-}" ]]; }

installing_is_off() { [[ "${SHARDKIT_NO_INSTALL:-0}" != 0 ]]; }

# may_install WHAT...: fails, saying what is missing, if installing is off.
may_install() {
  installing_is_off || return 0
  say "SHARDKIT_NO_INSTALL is set, so not installing: $*"
  return 1
}

# Runs a command while no other set-up of this user runs.
with_setup_lock() {
  mkdir -p "${CACHE}"
  {
    flock -n 9 || { say "waiting for another set-up" && flock 9; }
    "$@" 9>&- >&2 </dev/null
  } 9>"${CACHE}/lock"
}

# Installs Debian packages. Fails quietly on other distributions.
apt_install() {
  may_install "$@" && have apt-get || return 1
  local as_root=(env)
  if ((EUID != 0)); then
    if ! have sudo; then
      say "as root, run: apt-get install $*"
      return 1
    fi
    as_root=(sudo env)
  fi
  say "installing $*"
  as_root+=(DEBIAN_FRONTEND=noninteractive)
  local apt=("${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300)
  # One unreachable source fails the update, though ours may have been read.
  "${apt[@]}" update || say "apt-get update failed; trying to install anyway"
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# conda_install PREFIX PACKAGE...: creates an environment from conda-forge.
# Environments cannot be moved into place, so a marker tells a whole one from
# one whose installation was interrupted.
conda_install() {
  local prefix="$1" tool
  shift
  [[ -e "${prefix}/.complete" ]] && return
  may_install "$@" || return 1
  for tool in micromamba mamba conda; do
    have "${tool}" || continue
    say "installing $* from conda-forge into ${prefix}"
    rm -rf "${prefix}"
    if "${tool}" create --yes --quiet --prefix "${prefix}" \
      --override-channels --channel conda-forge "$@"; then
      touch "${prefix}/.complete"
      return
    fi
  done
  return 1
}

# Prints a Python that has PyTorch and safetensors: SHARDKIT_PYTHON, or else one
# that is installed from conda-forge into Shardkit's cache.
find_pytorch() {
  if [[ -z "${SHARDKIT_PYTHON:-}" ]]; then
    with_setup_lock conda_install "${CACHE}/pytorch" \
      python=3.13 pytorch-cpu=2.14.1 safetensors numpy ||
      die "cannot install PyTorch; set SHARDKIT_PYTHON to a Python that has it"
  fi
  echo "${SHARDKIT_PYTHON:-${CACHE}/pytorch/bin/python}"
}

# find_mpi NAME VERSION: prints the prefix of openmpi or mpich, which is
# installed from conda-forge into Shardkit's cache.
find_mpi() {
  with_setup_lock conda_install "${CACHE}/$1-$2" "$1=$2" ||
    die "cannot install $1 $2, which needs micromamba, mamba or conda"
  echo "${CACHE}/$1-$2"
}

# Makes sure of clang, with its sanitisers and libFuzzer.
need_clang_runtimes() {
  have clang &&
    compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" >/dev/null &&
    return
  with_setup_lock apt_install clang libclang-rt-dev ||
    die "install clang, with its sanitisers and libFuzzer"
}

# module_version ROOT: prints the version in a checkout's MODULE.bazel.
module_version() {
  sed -n '/^module(/,/^)/s/^ *version = "\(.*\)",$/\1/p' "$1/MODULE.bazel" |
    grep . || die "$1/MODULE.bazel has no version"
}

# install_package ROOT FOLDER [REQUIREMENT...]: makes FOLDER a Python environment
# with PyTorch, a wheel that it builds from the checkout, and the requirements.
install_package() {
  local python
  python="$(find_pytorch)" && may_install "the Python package" "${@:3}" &&
    "${python}" -m venv --system-site-packages --without-pip "$2" &&
    "$2/bin/python" -m pip wheel --quiet --no-deps --wheel-dir="$2" "$1" &&
    "$2/bin/python" -m pip install --quiet "$2"/shardkit-*.whl "${@:3}"
} >&2
