// A stand-in for libcuda.so.1 with one GPU, which MOCK_* variables configure.
// Work is queued and done only when someone waits for it, so that a missing wait gives a wrong answer.
// With MOCK_EAGER it is done at once. With MOCK_COUNTS, the number of calls of each kind is printed at the end.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.c"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, NO_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600 };

static long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

typedef struct { void (*run)(const uint64_t *, uint64_t, uint64_t); int parameters, shared_limit; } Function;
typedef struct { int position; float time; } Event;
typedef struct { void *to; const void *from; size_t len; int byte; Function *function; uint64_t arguments[4]; } Work;
typedef struct { int len, frees; Work work[128]; } Graph;

static Function functions[] = {{twice, 4, 48 << 10}, {chain, 1, 48 << 10}, {plus, 4, 48 << 10}, {readback, 3, 48 << 10}};
static Work queue[1 << 16];
static int queued, done, launches, failure;
static int plain, replays, changes, waits, graphs, most_graphs, sources, frees;
static _Atomic int modules, compiled, retained;
static long allocated;
static _Thread_local void *context;

static int wait_for(int position) {
    for (; done < position; done++) {
        Work *work = &queue[done];
        if (work->function) {
            failure = setting("MOCK_CRASH", 0);
            for (size_t block = 0; block < work->len; block++) work->function->run(work->arguments, block, work->len);
        } else if (work->from) {
            memcpy(work->to, work->from, work->len);
        } else {
            memset(work->to, work->byte, work->len);
        }
    }
    return failure;
}

static int enqueue(Work work) {
    if (!context) return NO_CONTEXT;
    launches += work.function != NULL;
    queue[queued++] = work;
    return setting("MOCK_EAGER", 0) ? wait_for(queued), 0 : failure;
}

int cuInit(unsigned flags) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int *version) { return *version = setting("MOCK_VERSION", 12040), 0; }
int cuGetErrorString(int code, const char **text) {
    return *text = code == 700 ? "an illegal memory access was encountered" : "unknown error", 0;
}
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int len, int device) { return snprintf(name, len, "Mock H100"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = setting("MOCK_MEMORY", 1 << 30), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = setting("MOCK_CAPABILITY", 90);
    if (attribute == 97) return *value = setting("MOCK_SHARED", 227 << 10), 0;
    return *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : attribute == 16 ? 5 : -1, 0;
}

int cuDevicePrimaryCtxRetain(void **primary, int device) { return retained++, *primary = &queued, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = 1, 0; }
int cuDevicePrimaryCtxRelease_v2(int device) {
    if (--retained) return 0;
    if (allocated || graphs || sources || modules) abort();
    if (setting("MOCK_COUNTS", 0))
        fprintf(stderr, "plain=%d replays=%d changes=%d waits=%d graphs=%d compiled=%d\n", plain, replays, changes, waits,
                most_graphs, compiled);
    return 0;
}
int cuCtxSetCurrent(void *current) { return context = current, 0; }
int cuCtxGetCurrent(void **current) { return *current = context, 0; }
int cuCtxSynchronize(void) { return waits++, wait_for(queued); }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = queue, context ? 0 : NO_CONTEXT; }
int cuStreamDestroy_v2(void *stream) { return 0; }
void *last_awaited_stream;
int cuStreamSynchronize(void *stream) { return waits++, last_awaited_stream = stream, wait_for(queued); }

// Every launch takes half a millisecond.
int cuEventCreate(Event **event, unsigned flags) { return *event = calloc(1, sizeof(Event)), 0; }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }
int cuEventRecord(Event *event, void *stream) { return *event = (Event){queued, launches * 0.5f}, 0; }
int cuEventSynchronize(Event *event) { return wait_for(event->position); }
int cuEventElapsedTime(float *time, Event *start, Event *end) {
    return *time = end->time - start->time, done < end->position ? NOT_READY : 0;
}

int cuModuleLoadDataEx(void **module, const char *ptx, unsigned count, int *options, void **values) {
    if (!context) return NO_CONTEXT;
    if (!strncmp(ptx, "cubin", 5)) return ptx[5] == '!' ? INVALID_IMAGE : (modules++, *module = functions, 0);
    if (!setting("MOCK_BAD_PTX", 0)) return modules++, compiled++, *module = functions, strcmp(ptx, "// ptx") ? INVALID_VALUE : 0;
    if (count == 2 && options[0] == 5 && options[1] == 6) snprintf(values[0], (size_t)values[1], "line 1; fatal");
    return 218;
}
int cuModuleUnload(void *module) { return context ? (modules--, 0) : NO_CONTEXT; }
int cuLibraryLoadData(void **library, const char *ptx, int *options, void **values, unsigned count, int *library_options,
                      void **library_values, unsigned library_count) {
    return cuModuleLoadDataEx(library, ptx, count, options, values);
}
int cuLibraryGetModule(void **module, void *library) { return context ? (*module = library, 0) : NO_CONTEXT; }
int cuLibraryUnload(void *library) { return modules--, 0; }
int cuModuleGetFunction(Function **function, Function *module, const char *name) {
    const char *names[] = {"twice", "chain", "plus", "readback"};
    for (int i = 0; i < 4; i++)
        if (!strcmp(name, names[i])) return *function = module + i, 0;
    return NOT_FOUND;
}
int cuFuncSetAttribute(Function *function, int attribute, int bytes) {
    if (attribute != 8 || bytes > setting("MOCK_SHARED", 227 << 10)) return INVALID_VALUE;
    return function->shared_limit = bytes, 0;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Function *function, int threads, size_t shared) {
    return *blocks = 2048 / threads, 0;
}
int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared, void *stream, uint64_t **arguments, void **extra) {
    if (shared > function->shared_limit || y * z * ty * tz != 1) return INVALID_VALUE;
    Work work = {.function = function, .len = x};
    for (int i = 0; i < function->parameters; i++) work.arguments[i] = *arguments[i];
    return plain++, enqueue(work);
}

// A node is the address of its work in the source graph, and an executable graph is a copy of that.
// Streams cannot be captured: on a real GPU, that would fail any other thread that waits for the device.
typedef struct { Graph copy, *source; } Executable;
typedef struct { Function *function; unsigned grid[3], block[3], shared; uint64_t **arguments; } KernelNode;
typedef struct { void *to; size_t pitch; unsigned value, size; size_t width, height; } FillNode;
typedef struct { size_t at[4]; int type; void *host, *device, *array, *reserved; size_t pitch, height; } Side;
typedef struct { Side from, to; size_t width, height, depth; } CopyNode;
int cuGraphCreate(Graph **graph, unsigned flags) { return sources++, *graph = calloc(1, sizeof(Graph)), (*graph)->frees = frees, 0; }

// Only a chain keeps the order of a stream.
static int append(Work **node, Graph *graph, Work **after, size_t count, Work work) {
    if (count != (graph->len > 0) || (count && *after != &graph->work[graph->len - 1])) return INVALID_VALUE;
    return *node = &graph->work[graph->len++], **node = work, 0;
}
int cuGraphAddKernelNode_v2(Work **node, Graph *graph, Work **after, size_t count, KernelNode *launch) {
    Work work = {.function = launch->function, .len = launch->grid[0]};
    for (int i = 0; i < work.function->parameters; i++) work.arguments[i] = *launch->arguments[i];
    return append(node, graph, after, count, work);
}
int cuGraphAddMemsetNode(Work **node, Graph *graph, Work **after, size_t count, FillNode *fill, void *owner) {
    if (!owner || fill->size != 1) return INVALID_VALUE;
    return append(node, graph, after, count, (Work){fill->to, 0, fill->width * fill->height, fill->value});
}
int cuGraphAddMemcpyNode(Work **node, Graph *graph, Work **after, size_t count, CopyNode *copy, void *owner) {
    if (!owner || copy->from.type != 2 || copy->to.type != 2) return INVALID_VALUE;
    return append(node, graph, after, count, (Work){copy->to.device, copy->from.device, copy->width * copy->height * copy->depth});
}
int cuGraphDestroy(Graph *graph) { return sources--, free(graph), 0; }
int cuGraphInstantiateWithFlags(Executable **executable, Graph *graph, unsigned long long flags) {
    if (setting("MOCK_NO_GRAPHS", 0)) return OUT_OF_MEMORY;
    if (++graphs > most_graphs) most_graphs = graphs;
    return *executable = malloc(sizeof(Executable)), **executable = (Executable){*graph, graph}, 0;
}
int cuGraphExecDestroy(Executable *executable) { return graphs--, free(executable), 0; }
int cuGraphExecKernelNodeSetParams_v2(Executable *executable, Work *node, KernelNode *launch) {
    Work *work = &executable->copy.work[node - executable->source->work];
    if (work->function != launch->function) return INVALID_VALUE;
    for (int i = 0; i < work->function->parameters; i++) work->arguments[i] = *launch->arguments[i];
    return work->len = launch->grid[0], changes++, 0;
}
int cuGraphLaunch(Executable *executable, void *stream) {
    if (executable->copy.frees != frees) return INVALID_VALUE;
    for (int i = 0; i < executable->copy.len; i++) enqueue(executable->copy.work[i]);
    return replays++, failure;
}

int cuMemGetInfo_v2(size_t *left, size_t *total) { return cuDeviceTotalMem_v2(total, 0), *left = *total - allocated, 0; }
int cuMemAlloc_v2(char **address, size_t bytes) {
    if (bytes > setting("MOCK_MEMORY", 1 << 30) - allocated) return OUT_OF_MEMORY;
    size_t *header = aligned_alloc(256, bytes + 256);
    return allocated += *header = bytes, *address = (char *)header + 256, 0;
}
int cuMemFree_v2(char *address) { return frees++, allocated -= *(size_t *)(address - 256), free(address - 256), 0; }
// Only the latest pinned allocation is remembered.
static char *pinned, *pinned_end;
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) { return *address = pinned = malloc(bytes), pinned_end = pinned + bytes, 0; }
int cuPointerGetAttributes(unsigned count, int *attributes, unsigned **values, char *address) {
    return count == 1 && attributes[0] == 2 ? *values[0] = pinned <= address && address < pinned_end, 0 : INVALID_VALUE;
}
int cuMemFreeHost(void *address) { return free(address), 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t len, void *stream) { return enqueue((Work){to, 0, len, byte}); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t len, void *stream) { return enqueue((Work){to, from, len}); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t len, void *stream) { return enqueue((Work){to, from, len}); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t len, void *stream) { return enqueue((Work){to, from, len}); }
