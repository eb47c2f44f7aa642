#!/bin/sh
# Runs Python on emulated 64-bit ARM, with this checkout, the cpu plugin and the C example installed:
#     tools/on_arm.sh -m pytest tests/plugins/numpy
# The first run fills build/arm with QEMU, Debian's Python for arm64, its wheels and a C compiler.
set -eu
top=$(cd "$(dirname "$0")/.." && pwd)
arm=$top/build/arm

install() {
    "${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check \
        --constraint "$top/constraints.txt" "$@"
}

if [ ! "$arm/ready" -nt "$top/constraints.txt" ] || [ ! "$arm/ready" -nt "$top/pyproject.toml" ]; then
    rm -rf "$arm"
    "$top/tools/unpack_debian.sh" "$arm/host" "$(dpkg --print-architecture)" qemu-user
    "$top/tools/unpack_debian.sh" "$arm/root" arm64 python3 libstdc++6
    install --target "$arm/host" ziglang
    version=$(readlink "$arm/root/usr/bin/python3")
    install --target "$arm/site" --python-version "${version#python}" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        pytest pytest-timeout "$top" "$top/plugins/cpu" "$top/examples/backend-c"

    # With -0 this script is `sys.executable`, so that workers are emulated too.
    cat > "$arm/root/usr/bin/python" <<END
#!/bin/sh
exec "$arm/host/usr/bin/qemu-aarch64" -L "$arm/root" -0 "\$0" "$arm/root/usr/bin/python3" "\$@"
END
    # Zig's runtime library would bring its own `log2` and others, in place of the system's.
    # It runs outside the emulator, so it is told which processor "native" is.
    cat > "$arm/cc" <<END
#!/bin/sh
for word; do shift; [ "\$word" = -mcpu=native ] && word=-mcpu=neoverse_n1; set -- "\$@" "\$word"; done
exec "$arm/host/ziglang/zig" cc -target aarch64-linux-gnu.2.28 \\
    -rtlib=none "$arm/root/lib/aarch64-linux-gnu/libgcc_s.so.1" "\$@"
END
    chmod +x "$arm/root/usr/bin/python" "$arm/cc"
    touch "$arm/ready"
fi

# The checkout comes first: of the installed copy, only the entry points are used.
plugins=$top/plugins/numpy/src:$top/plugins/cpu/src
export PYTHONPATH="$top:$top/conformance:$plugins:$top/examples/backend-c:$arm/site"
export LD_LIBRARY_PATH="$arm/host/usr/lib/$(uname -m)-linux-gnu"
export QEMU_CPU=neoverse-n1 ACCEL_CACHE_DIR="$arm/cache" ZIG_GLOBAL_CACHE_DIR="$arm/zig"
export CC="$arm/cc"
exec "$arm/root/usr/bin/python" "$@"
