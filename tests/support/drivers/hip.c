/* A recording stand-in for libamdhip64, compiled against the real header. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include "record.h"

static __thread hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;
static u64 handles = 0x7f0000000000ull;

const char *hipGetErrorName(hipError_t status) { return status == hipErrorInvalidImage ? "hipErrorInvalidImage" : "?"; }
const char *hipGetErrorString(hipError_t status) { return "a fake failure"; }

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
    hipStreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *out, const void *image) {
    *out = (hipModule_t)__sync_add_and_fetch(&handles, 1);
    return RECORD("{\"image\": %llu, \"relaxed\": %d}", (u64)image, capture_mode == hipStreamCaptureModeRelaxed);
}

hipError_t hipModuleGetFunction(hipFunction_t *out, hipModule_t module, const char *name) {
    *out = (hipFunction_t)module;
    return RECORD("{\"entry\": \"%s\", \"kernel\": %llu}", name, (u64)*out);
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *out, hipFunction_t kernel, int threads,
                                                              size_t shared) {
    *out = 2;
    return RECORD("{\"threads\": %d, \"shared\": %zu}", threads, shared);
}

hipError_t hipModuleLaunchKernel(hipFunction_t kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                 hipStream_t stream, void **parameters, void **extra) {
    if (!grid_x || grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || extra) return hipErrorInvalidValue;
    return RECORD(
        "{\"kernel\": %llu, \"blocks\": %u, \"threads\": %u, \"shared\": %u, \"stream\": %llu, \"parameters\": %llu}",
        (u64)kernel, grid_x, block_x, shared, (u64)stream, (u64)parameters);
}
