#!/bin/sh
# Runs a command, from the top of the checkout, with Mesa's rusticl as the only OpenCL driver:
#     tools/on_rusticl.sh .venv/bin/accel devices
# The first run unpacks Debian's build of it into build/rusticl.
set -eu
cd "$(dirname "$0")/.."
mesa=$PWD/build/rusticl
libraries=$mesa/usr/lib/$(uname -m)-linux-gnu

if [ ! -e "$mesa/ready" ]; then
    tools/unpack_debian.sh "$mesa" "$(dpkg --print-architecture)" mesa-opencl-icd
    if [ -d "$mesa/usr/lib/clc" ]; then
        # The driver has this folder compiled in, so our copy gets another name of the same length.
        ln -sfn rusticl/usr/lib/clc build/libclc
        sed -i --follow-symlinks 's|/usr/lib/clc/|build/libclc/|g' "$libraries/libRusticlOpenCL.so.1"
    fi
    touch "$mesa/ready"
fi

export OCL_ICD_VENDORS="$mesa/etc/OpenCL/vendors/rusticl.icd" LD_LIBRARY_PATH="$libraries"
export RUSTICL_ENABLE=llvmpipe
exec "$@"
