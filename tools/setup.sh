#!/usr/bin/env bash
# Installs what building and testing need, from Debian's packages or from conda-forge.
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
)
# The same from conda-forge, with a compiler that suits its libraries. It has no Oclgrind.
conda_packages=(
  bazel=6
  benchmark
  binutils
  cmake
  conda-gcc-specs
  gcc=14
  git
  glog=0.6 # later ones have no file for pkg-config
  gtest
  gxx=14
  libvulkan-headers
  libvulkan-loader
  make
  mesa-lavapipe
  ocl-icd
  opencl-headers
  pkg-config
  python
  valgrind
)
# Apart, because it and lavapipe want different versions of the SPIR-V tools.
conda_opencl=(pocl-cpu)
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
frameworks=(pytorch-cpu=2.14 numpy=2 pip pytest cuda-{cudart,crt}-dev_linux-64=13.0)
# Debian 12's qemu spends a second and 150 MiB on each pool's reservation of addresses.
emulator=(qemu-execve-aarch64=10)
# Debian 12's validation layer is too old to follow timeline semaphores.
validation=(mesa-lavapipe=26 vulkan-validation-layers=1.4)
# The oldest that docs/building.md names, as far as they install together.
oldest_tools=(gcc_impl_linux-64=7 sysroot_linux-64=2.17 cmake=3.14)

library_alone='The library alone needs none of this, only a C compiler, make and CMake 3.14:
  cmake -B build && cmake --build build'

usage() {
  cat <<'END'
Usage: tools/setup.sh [--conda | --ci] [COMMAND...]

Installs what building and testing need, unless it is there, and then runs COMMAND with it.
It takes Debian's packages where apt has them and you are root or may use sudo. Elsewhere it takes
conda-forge's, into your cache folder, with micromamba, mamba or conda.

  --conda  take conda-forge's even where apt would serve
  --ci     also install the linters, clang, libabigail, MPICH, PyTorch, and the old and aarch64
           tools that .ci/run uses; this needs Debian on x86-64

END
  echo "$library_alone"
}

say() { echo "$*" >&2; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    sudo "$@"
  fi
}

# Only someone in an administrators' group is asked for a password.
may_be_root() {
  ((EUID == 0)) && return
  have sudo || return
  sudo -n -v 2>/dev/null && return
  [[ -t 0 && " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]] && sudo -v
}

# Other releases lack some of the packages, and Ubuntu 22.04's Bazel is too old.
apt_offers() {
  apt-get -qq --simulate --no-install-recommends install "$@" >/dev/null 2>&1 || return
  [[ " $* " != *" bazel-bootstrap "* ]] ||
    dpkg --compare-versions "$(apt-cache show --no-all-versions bazel-bootstrap | sed -n 's/^Version: //p')" ge 4
}

# Sets $obstacle, and installs nothing, if apt cannot serve.
install_with_apt() {
  local package missing=()
  have apt-get || { obstacle="This system has no apt-get" && return; }
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  may_be_root || { obstacle="Only root can install ${missing[*]}" && return; }
  # One unreachable source must not stop an install that the others can serve.
  as_root apt-get -qq update >&2 || true
  apt_offers "${missing[@]}" || { obstacle="apt cannot supply all of ${missing[*]}" && return; }
  say "Installing ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}" >&2
}

# In a shell that is set up for them, these are functions, and only the variables name the programs.
find_conda() {
  local program
  for program in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    have "$program" && echo "$program" && return
  done
  die "there is no micromamba, mamba or conda on PATH to fetch packages from conda-forge.
Install one of them and run this again. micromamba is a single file, and needs no root.
$library_alone"
}

# install_environment PREFIX PACKAGE...
install_environment() {
  local prefix=$1 stamp=$1/packages conda
  shift
  [[ $(cat "$stamp" 2>/dev/null) != "$*" ]] || return 0
  conda=$(find_conda)
  say "Installing $* in $prefix"
  rm -rf "$prefix"
  "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2 ||
    die "$conda could not install them; its messages are above.
$library_alone"
  echo "$*" >"$stamp"
}

install_linters() {
  local linter
  for linter in "${linters[@]}"; do
    have "${linter%=*}" || install_environment "$linter_prefix" "${linters[@]}"
  done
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

install_for_ci() {
  [[ $(uname -m) == x86_64 ]] || die "--ci needs Debian on x86-64"
  install_with_apt "${packages[@]}" "${ci_packages[@]}" "${cross_packages[@]}"
  [[ -z $obstacle ]] || die "$obstacle, and --ci needs Debian's packages"
  install_linters
  install_environment "$frameworks_prefix" "${frameworks[@]}"
  install_environment "$vulkan_prefix" "${validation[@]}"
  install_environment "$qemu_prefix" "${emulator[@]}"
  install_environment "$oldest_prefix" "${oldest_tools[@]}"
  unpack_aarch64_libraries
}

# conda-forge's own splits arguments at spaces and takes any Java. With some options it also passes
# over the package's unpacked helpers, which are the only ones that can find their libraries.
replace_bazel_launcher() {
  local launcher=$build_prefix/bin/bazel
  cat >"$launcher.$$" <<'END'
#!/bin/sh
prefix=$(dirname "$(dirname "$(realpath "$0")")")
export JAVA_HOME="$prefix/lib/jvm"
[ "$*" = --version ] || set -- --install_base="$(realpath "$prefix"/share/bazel/install/*)" "$@"
exec "$prefix/bin/bazel-real" "$@"
END
  chmod +x "$launcher.$$"
  mv "$launcher.$$" "$launcher"
}

use_conda() {
  install_environment "$build_prefix" "${conda_packages[@]}"
  install_environment "$opencl_prefix" "${conda_opencl[@]}"
  install -D -t "$build_prefix/etc/OpenCL/vendors" "$opencl_prefix/etc/OpenCL/vendors/pocl.icd"
  replace_bazel_launcher
  export PATH=$build_prefix/bin:$PATH CC=$build_prefix/bin/gcc CXX=$build_prefix/bin/g++
  # The compiler looks there anyway, and Bazel would link every header into each sandbox.
  export PKG_CONFIG_SYSTEM_INCLUDE_PATH=$build_prefix/include
  (($#)) || say "The tools are in $build_prefix, which is not on your PATH.
Put tools/setup.sh before a command, as in: tools/setup.sh bazel test //..."
}

option=
case ${1:-} in
  --ci | --conda) option=$1 && shift ;;
  -h | --help) usage && exit ;;
esac
[[ ${1:-} != -* ]] || die "unexpected option '$1'; give at most one of --conda and --ci"

obstacle=
have bazel || packages+=(bazel-bootstrap)
if [[ $option == --ci ]]; then
  install_for_ci
elif [[ $option == --conda || -e $build_prefix/packages ]]; then
  use_conda "$@"
else
  install_with_apt "${packages[@]}"
  if [[ -n $obstacle ]]; then
    say "$obstacle, so the tools will come from conda-forge."
    use_conda "$@"
  fi
fi
exec "$@"
