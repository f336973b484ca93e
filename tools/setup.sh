#!/usr/bin/env bash
# Installs what building and testing need on Debian, and skips what is already there.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

packages=(
  cmake
  g++
  git
  libbenchmark-dev
  libgoogle-glog-dev
  libgtest-dev
  libjemalloc2
  libmimalloc2.0
  libtcmalloc-minimal4
  libvulkan-dev
  make
  mesa-vulkan-drivers
  ocl-icd-opencl-dev
  oclgrind
  pkg-config
  pocl-opencl-icd
  python3
  valgrind
  vulkan-validationlayers
)
ci_packages=(
  abigail-tools
  clang
  clang-format
  clang-tidy
  libclang-rt-dev
  libmpich-dev
  lld
  mpich
  shellcheck
)
cross_packages=(g++-aarch64-linux-gnu)
# GoogleTest, glog and what glog loads.
aarch64_packages=(libgtest-dev libgoogle-glog-dev libgoogle-glog0v6 libgflags2.2 libunwind8 liblzma5)
# Debian 12 has no buildifier or ruff, so these come from conda-forge.
linters=(buildifier=8.5 mypy=2.3 ruff=0.16)
# What the adapters are tested against, also from conda-forge.
frameworks=(pytorch-cpu=2.14 numpy=2 pip pytest pytest-xdist cuda-{cudart,crt}-dev_linux-64=13.0)
# Debian 12's qemu spends a second and 150 MiB on each pool's reservation of addresses.
emulator=(qemu-execve-aarch64=10)

usage() {
  cat <<'END'
Usage: tools/setup.sh [--ci]

Installs the Debian packages that building and testing need, through sudo unless run as root.
A Bazel that is already on PATH is used as it is.

  --ci  also install the linters, clang, libabigail, MPICH, PyTorch and the aarch64 tools
        that .ci/run uses
END
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    sudo "$@"
  fi
}

install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || have sudo || die "run this as root to install: ${missing[*]}"
  echo "Installing ${missing[*]}"
  # One unreachable source must not stop an install that the others can serve.
  as_root apt-get -qq update || true
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}"
}

install_linters() {
  local linter missing=()
  for linter in "${linters[@]}"; do
    have "${linter%=*}" || missing+=("$linter")
  done
  ((${#missing[@]})) || return 0
  have micromamba || die "put ${missing[*]} on PATH, or install micromamba to fetch them from conda-forge"
  echo "Installing ${linters[*]} in $linter_prefix"
  micromamba create -q -y -p "$linter_prefix" --override-channels -c conda-forge "${linters[@]}"
}

# install_environment PREFIX PACKAGE...
install_environment() {
  local prefix=$1 stamp=$1/packages
  shift
  [[ $(cat "$stamp" 2>/dev/null) != "$*" ]] || return 0
  have micromamba || die "install micromamba to fetch $* from conda-forge"
  echo "Installing $* in $prefix"
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@"
  echo "$*" >"$stamp"
}

# Unpacks arm64 packages through a private apt state, so the system gains no second architecture.
unpack_aarch64_libraries() {
  local stamp=$aarch64_prefix/packages work=$aarch64_prefix/apt archive
  [[ $(cat "$stamp" 2>/dev/null) != "${aarch64_packages[*]}" ]] || return 0
  echo "Unpacking arm64 libraries in $aarch64_prefix"
  rm -rf "$aarch64_prefix"
  mkdir -p "$work/lists/partial" "$work/cache"
  touch "$work/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$work/cache"
    -o "Dir::State::lists=$work/lists" -o "Dir::State::status=$work/status")
  "${apt[@]}" update || true
  (cd "$work" && "${apt[@]}" download "${aarch64_packages[@]}")
  for archive in "$work"/*.deb; do
    dpkg-deb --extract "$archive" "$aarch64_prefix"
  done
  rm -rf "$work"
  echo "${aarch64_packages[*]}" >"$stamp"
}

ci=false
case "$*" in
  "") ;;
  --ci) ci=true ;;
  -h | --help) usage && exit ;;
  *) die "unknown argument '$*'; the only option is --ci" ;;
esac

have bazel || packages+=(bazel-bootstrap)
if $ci; then
  packages+=("${ci_packages[@]}" "${cross_packages[@]}")
fi
have apt-get || die "this system has no apt-get; install its equivalents of: ${packages[*]}"
install_packages "${packages[@]}"
if $ci; then
  install_linters
  install_environment "$frameworks_prefix" "${frameworks[@]}"
  install_environment "$qemu_prefix" "${emulator[@]}"
  unpack_aarch64_libraries
fi
