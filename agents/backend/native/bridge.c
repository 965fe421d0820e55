// A TensorFlow op that calls a kernel by its address, and the threads that kernels share.
// It uses TensorFlow's C interface for plug-ins, found at run time, so it builds without TensorFlow.
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <time.h>

#include "call.h"

EXPORT bool has_instructions(const char *name) {
#if defined(__x86_64__)
    if (!strcmp(name, "avx512")) return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
    if (!strcmp(name, "avx2")) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return !strcmp(name, "portable");
}

// Threads. The caller works too, so a helper that wakes late only takes fewer items.

static const double AWAKE_SECONDS = 0.003;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;
static struct {
    Task *task;
    const void *work;
    _Atomic int items, taken, done;
    fenv_t rounding;  // the caller's, which flushes denormal numbers
} job;

static bool has_work(void) { return job.taken < job.items; }
static bool is_done(void) { return job.done == job.items; }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

// Waking a core takes longer than the gaps in an update, so a thread first stays awake, yielding to any other.
static void await(bool (*is_ready)(void), pthread_cond_t *signal) {
    pthread_mutex_unlock(&lock);
    for (const double end = seconds() + AWAKE_SECONDS; !is_ready() && seconds() < end;) sched_yield();
    for (pthread_mutex_lock(&lock); !is_ready();) pthread_cond_wait(signal, &lock);
}

static void work_until_none_is_left(void) {
    while (has_work()) {
        int item = job.taken++;
        pthread_mutex_unlock(&lock);
        fesetenv(&job.rounding);
        job.task(job.work, item);
        pthread_mutex_lock(&lock);
        if (++job.done == job.items) pthread_cond_signal(&finished);
    }
}

static void *help(void *nothing) {
    for (pthread_mutex_lock(&lock);; await(has_work, &posted)) work_until_none_is_left();
    return nothing;
}

static void parallel(Task *task, const void *work, int items) {
    pthread_mutex_lock(&lock);
    job.task = task, job.work = work;
    job.taken = job.done = 0;
    job.items = items;
    fegetenv(&job.rounding);
    if (items > 1) pthread_cond_broadcast(&posted);
    work_until_none_is_left();
    await(is_done, &finished);
    pthread_mutex_unlock(&lock);
}

// The op. Input 0 holds the kernel's address, the size of each output, and then the plan.

enum { FLOAT = 1, RESOURCE = 20 };
typedef void Copy(void *context, void *source, void *destination);
static struct Interface {  // in the order of _INTERFACE in library.py
    void *(*NewStatus)(void);
    void (*DeleteStatus)(void *status);
    int (*GetCode)(void *status);
    void (*OpKernelContext_Failure)(void *context, void *status);
    int (*NumInputs)(void *context), (*NumOutputs)(void *context);
    int (*InputDatatype)(void *context, int index);
    void (*GetInput)(void *context, int index, void **tensor, void *status);
    void *(*AllocateOutput)(void *context, int index, int type, const int64_t *shape, int rank, size_t, void *status);
    void *(*TensorData)(void *tensor);
    size_t (*TensorByteSize)(void *tensor);
    void (*DeleteTensor)(void *tensor);
    // Null in older TensorFlows, where no kernel is given a variable.
    void (*GetInputTensorFromVariable)(void *context, int index, bool, bool, bool, Copy *, void **tensor, void *status);
} tf;

EXPORT void start(const struct Interface *interface, int threads) {
    tf = *interface;
    for (pthread_t helper; threads > 1; threads--)
        if (!pthread_create(&helper, NULL, help, NULL)) pthread_detach(helper);
}

// A variable that shares its memory, as a fresh target network does, gets its own before it is written.
static void copy(void *context, void *source, void *destination) {
    (void)context;
    memcpy(tf.TensorData(destination), tf.TensorData(source), tf.TensorByteSize(source));
    tf.DeleteTensor(source);
    tf.DeleteTensor(destination);
}

EXPORT void compute(void *state, void *context) {
    (void)state;
    int inputs = tf.NumInputs(context), outputs = tf.NumOutputs(context), held = 0;
    void *status = tf.NewStatus(), *tensors[inputs + outputs], *arrays[inputs + outputs];
    for (; held < inputs + outputs; held++) {
        if (held >= inputs) {
            const int64_t *size = (int64_t *)arrays[0] + 1 + held - inputs;
            tensors[held] = tf.AllocateOutput(context, held - inputs, FLOAT, size, 1, *size * sizeof(float), status);
        } else if (tf.InputDatatype(context, held) == RESOURCE) {
            tensors[held] = NULL;
            tf.GetInputTensorFromVariable(context, held, false, false, false, copy, &tensors[held], status);
        } else {
            tf.GetInput(context, held, &tensors[held], status);
        }
        if (tf.GetCode(status) || !tensors[held]) break;
        arrays[held] = tf.TensorData(tensors[held]);
    }
    if (held == inputs + outputs) {
        const int64_t *header = arrays[0];
        pthread_mutex_lock(&turn);  // one kernel at a time has every thread
        ((void (*)(const Call *))header[0])(&(Call){header + 1 + outputs, arrays + 1, arrays + inputs, parallel});
        pthread_mutex_unlock(&turn);
    } else if (tf.GetCode(status)) {
        tf.OpKernelContext_Failure(context, status);
    }
    while (held--) tf.DeleteTensor(tensors[held]);
    tf.DeleteStatus(status);
}
