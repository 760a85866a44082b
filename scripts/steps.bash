# shellcheck shell=bash
# What .ci/run and scripts/release-check share. They source it from the root of the checkout.

timings=

# step NAME COMMAND...
step() {
    local start=$SECONDS
    printf '\n== %s\n' "$1"
    "${@:2}"
    add_timing "$1" $((SECONDS - start))
}

add_timing() {
    local line
    printf -v line '%3d:%02d  %s\n' $(($2 / 60)) $(($2 % 60)) "$1"
    printf '== %s' "$line"
    timings+=$line
}

print_timings() {
    local status=$?
    printf '\nMinutes and seconds:\n%s%3d:%02d  in all, with exit status %d\n' "$timings" \
        $((SECONDS / 60)) $((SECONDS % 60)) $status
}
trap print_timings EXIT

# The tests need NVIDIA's headers and NVRTC, from a toolkit or else from pip.
find_cuda() {
    export CUDA_HOME=${CUDA_HOME:-/usr/local/cuda}
    if ! ls "$CUDA_HOME"/include/{cuda,nvrtc,cublasLt,cudnn_graph}.h >/dev/null 2>&1; then
        CUDA_HOME=$PWD/build-cuda
        scripts/cuda-home "$CUDA_HOME"
    fi
}

export DITFUSE_TEST_NO_SKIPS=1 CMAKE_FLAGS=-DDITFUSE_WERROR=ON
# The tarball and the wheel compile what the first build has, and -Werror changes no object.
export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_IGNOREOPTIONS=-Werror CCACHE_DIR=$PWD/build-ccache
