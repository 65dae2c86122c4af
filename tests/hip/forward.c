/* A libamdhip64 for tests that forwards to the CUDA driver, whether the real one or the double.
   It is compiled against HIP's own header, and keeps the parts of HIP that CUDA's driver lacks:
   a current device and a last error for each thread. The two number their errors alike. */
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdint.h>

typedef unsigned long long address;

int cuInit(unsigned);
int cuGetErrorString(int, const char **);
int cuDeviceGetCount(int *);
int cuDeviceGet(int *, int);
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxPushCurrent_v2(void *);
int cuCtxPopCurrent_v2(void **);
int cuMemGetInfo_v2(size_t *, size_t *);
int cuMemAlloc_v2(address *, size_t);
int cuMemFree_v2(address);
int cuMemHostAlloc(void **, size_t, unsigned);
int cuMemFreeHost(void *);
int cuPointerGetAttributes(unsigned, int *, void **, address);
int cuStreamCreate(hipStream_t *, unsigned);
int cuStreamDestroy_v2(hipStream_t);
int cuThreadExchangeStreamCaptureMode(hipStreamCaptureMode *);
int cuStreamIsCapturing(hipStream_t, hipStreamCaptureStatus *);
int cuStreamQuery(hipStream_t);
int cuStreamSynchronize(hipStream_t);
int cuStreamWaitEvent(hipStream_t, hipEvent_t, unsigned);
int cuStreamAddCallback(hipStream_t, hipStreamCallback_t, void *, unsigned);
int cuEventCreate(hipEvent_t *, unsigned);
int cuEventDestroy_v2(hipEvent_t);
int cuEventRecord(hipEvent_t, hipStream_t);
int cuEventQuery(hipEvent_t);
int cuMemcpyHtoDAsync_v2(address, const void *, size_t, hipStream_t);
int cuMemcpyDtoHAsync_v2(void *, address, size_t, hipStream_t);
int cuMemcpyDtoDAsync_v2(address, address, size_t, hipStream_t);
int cuMemsetD8Async(address, unsigned char, size_t, hipStream_t);

enum { MAX_DEVICES = 16, POINTER_ATTRIBUTE_MEMORY_TYPE = 2 };

static _Thread_local int current;
static _Thread_local hipError_t last_error;

static hipError_t answer(int code)
{
    if (code)
        last_error = (hipError_t)code;
    return (hipError_t)code;
}

/* Pushes the primary context of the thread's current device. */
static int enter(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *contexts[MAX_DEVICES];
    int code = 0, device;

    pthread_mutex_lock(&lock);
    if (!contexts[current] && !(code = cuInit(0)) && !(code = cuDeviceGet(&device, current)))
        code = cuDevicePrimaryCtxRetain(&contexts[current], device);
    void *context = contexts[current];
    pthread_mutex_unlock(&lock);
    return code ? code : cuCtxPushCurrent_v2(context);
}

static hipError_t leave(int code)
{
    void *context;
    cuCtxPopCurrent_v2(&context);
    return answer(code);
}

#define FORWARD(name, parameters, call)           \
    hipError_t name parameters                    \
    {                                             \
        int code = enter();                       \
        return code ? answer(code) : leave(call); \
    }

hipError_t hipPeekAtLastError(void)
{
    return last_error;
}

hipError_t hipGetLastError(void)
{
    hipError_t code = last_error;
    last_error = hipSuccess;
    return code;
}

const char *hipGetErrorString(hipError_t code)
{
    const char *text = NULL;
    return cuGetErrorString((int)code, &text) == 0 && text ? text : "unknown error";
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = 0;
    int code = cuInit(0);
    if (!code)
        code = cuDeviceGetCount(count);
    if (*count > MAX_DEVICES)
        *count = MAX_DEVICES;
    return answer(code);
}

hipError_t hipGetDevice(int *device)
{
    *device = current;
    return hipSuccess;
}

hipError_t hipSetDevice(int device)
{
    int count;
    if (hipGetDeviceCount(&count) || device < 0 || device >= count)
        return answer(hipErrorInvalidDevice);
    current = device;
    return hipSuccess;
}

static int allocate(void **memory, size_t bytes)
{
    address start = 0;
    int code = cuMemAlloc_v2(&start, bytes);
    *memory = (void *)(uintptr_t)start;
    return code;
}

static int get_host_flags(unsigned *flags, void *memory)
{
    int attribute = POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *out = &type;
    int code = cuPointerGetAttributes(1, &attribute, &out, (uintptr_t)memory);
    *flags = hipHostMallocDefault;
    return code ? code : type ? hipSuccess : hipErrorInvalidValue;
}

/* HIP documents a copy of memory that is not pinned as synchronous, however small it is. */
static int upload(address to, void *from, size_t bytes, hipStream_t stream)
{
    unsigned flags;
    int code = cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
    return code || get_host_flags(&flags, from) == 0 ? code : cuStreamSynchronize(stream);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode)
{
    return answer(cuThreadExchangeStreamCaptureMode(mode));
}

FORWARD(hipStreamIsCapturing, (hipStream_t stream, hipStreamCaptureStatus *status), cuStreamIsCapturing(stream, status))
FORWARD(hipMemGetInfo, (size_t *free, size_t *total), cuMemGetInfo_v2(free, total))
FORWARD(hipMalloc, (void **memory, size_t bytes), allocate(memory, bytes))
FORWARD(hipFree, (void *memory), cuMemFree_v2((uintptr_t)memory))
FORWARD(hipHostMalloc, (void **memory, size_t bytes, unsigned flags), cuMemHostAlloc(memory, bytes, flags))
FORWARD(hipHostFree, (void *memory), cuMemFreeHost(memory))
FORWARD(hipHostGetFlags, (unsigned *flags, void *memory), get_host_flags(flags, memory))

FORWARD(hipStreamCreateWithFlags, (hipStream_t *stream, unsigned flags), cuStreamCreate(stream, flags))
FORWARD(hipStreamDestroy, (hipStream_t stream), cuStreamDestroy_v2(stream))
FORWARD(hipStreamQuery, (hipStream_t stream), cuStreamQuery(stream))
FORWARD(hipStreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags),
        cuStreamWaitEvent(stream, event, flags))
FORWARD(hipStreamAddCallback, (hipStream_t stream, hipStreamCallback_t callback, void *data, unsigned flags),
        cuStreamAddCallback(stream, callback, data, flags))

/* HIP documents the scope of a release as having no effect on CUDA. */
FORWARD(hipEventCreateWithFlags, (hipEvent_t *event, unsigned flags),
        cuEventCreate(event, flags & ~(unsigned)(hipEventReleaseToDevice | hipEventReleaseToSystem)))
FORWARD(hipEventDestroy, (hipEvent_t event), cuEventDestroy_v2(event))
FORWARD(hipEventRecord, (hipEvent_t event, hipStream_t stream), cuEventRecord(event, stream))
FORWARD(hipEventQuery, (hipEvent_t event), cuEventQuery(event))

FORWARD(hipMemcpyHtoDAsync, (hipDeviceptr_t to, void *from, size_t bytes, hipStream_t stream),
        upload((uintptr_t)to, from, bytes, stream))
FORWARD(hipMemcpyDtoHAsync, (void *to, hipDeviceptr_t from, size_t bytes, hipStream_t stream),
        cuMemcpyDtoHAsync_v2(to, (uintptr_t)from, bytes, stream))
FORWARD(hipMemcpyDtoDAsync, (hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream),
        cuMemcpyDtoDAsync_v2((uintptr_t)to, (uintptr_t)from, bytes, stream))
FORWARD(hipMemsetD8Async, (hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t stream),
        cuMemsetD8Async((uintptr_t)to, value, bytes, stream))
