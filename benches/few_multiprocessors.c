// Makes a large GPU look and work like one with eight multiprocessors, as an Orin has, for one process.
//
// Built as libcuda.so, and linked to the real driver, it answers two calls and leaves the others to that. The context
// that it hands out is a green one, which needs CUDA 12.4 and changes no setting of the GPU.

#include <dlfcn.h>
#include <stdio.h>

enum { WANTED = 8, MULTIPROCESSOR_COUNT = 16, RESOURCE_OF_MULTIPROCESSORS = 1, OWN_DEFAULT_STREAM = 1, NOT_SUPPORTED = 801 };

// The start of `CUdevResource`, with room to spare.
typedef struct {
    char header[96];
    unsigned multiprocessors;
    long rest[32];
} Resource;

int cuDeviceGetDevResource(int device, Resource* all, int type);
int cuDevSmResourceSplitByCount(Resource* groups, unsigned* count, const Resource* all, Resource* rest, unsigned flags, unsigned least);
int cuDevResourceGenerateDesc(void** description, Resource* resources, unsigned count);
int cuGreenCtxCreate(void** green, void* description, int device, unsigned flags);
int cuCtxFromGreenCtx(void** context, void* green);

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    int (*real)(int*, int, int) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuDeviceGetAttribute");
    const int status = real(value, attribute, device);
    if (attribute == MULTIPROCESSOR_COUNT) *value = WANTED;
    return status;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
    Resource all = {0}, few = {0};
    unsigned groups = 1;
    void *description, *green;
    int status = cuDeviceGetDevResource(device, &all, RESOURCE_OF_MULTIPROCESSORS);
    if (!status) status = cuDevSmResourceSplitByCount(&few, &groups, &all, NULL, 0, WANTED);
    if (!status && few.multiprocessors != WANTED) {
        fprintf(stderr, "this GPU's smallest group has %u multiprocessors\n", few.multiprocessors);
        status = NOT_SUPPORTED;
    }
    if (!status) status = cuDevResourceGenerateDesc(&description, &few, 1);
    if (!status) status = cuGreenCtxCreate(&green, description, device, OWN_DEFAULT_STREAM);
    return status ? status : cuCtxFromGreenCtx(context, green);
}
