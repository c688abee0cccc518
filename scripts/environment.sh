# shellcheck shell=bash disable=SC2034  # The scripts that source this file use its variables.
# Where the checkout, cargo and its output are, and what each job needs of the machine.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# Just after rustup has run, its directory is not yet on the PATH.
PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin

# Absolute, so that it names the same directory after a `cd`.
CARGO_TARGET_DIR=$(realpath --canonicalize-missing -- "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR
venv=$CARGO_TARGET_DIR/lint-venv

build_packages=(build-essential cmake libclang-dev pkg-config libhwloc-dev libudev-dev)
# The `rdma-sys` feature also needs a libclang older than 16, as Debian 12's is.
rdma_sys_packages=(libibverbs-dev librdmacm-dev)
lab_packages=(qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers)
launcher_packages=(mpich openmpi-bin)
java_packages=(default-jdk-headless junit4 libmpj-java)
test_packages=("${build_packages[@]}" "${launcher_packages[@]}" "${java_packages[@]}" iproute2
    libfabric-bin libfabric-dev python3-dev strace util-linux valgrind)

install_python_tools() {
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check \
        --requirement "$root/.ci/requirements.txt"
}

has_adapter() {
    [[ -d /dev/infiniband ]] && grep -qsw ACTIVE /sys/class/infiniband/*/ports/*/state
}

# scripts/rdma-lab runs only on x86-64.
can_test_verbs() {
    [[ $(uname -m) == x86_64 ]] || has_adapter
}
