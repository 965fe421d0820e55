// What the op in bridge.c hands to a kernel. Kernels know nothing of TensorFlow.
#pragma once
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef void Task(const void *work, int item);

typedef struct {
    const int64_t *plan;  // whole numbers, whose meaning is the kernel's own
    void **inputs, **outputs;
    // Runs every item once, on any thread and in any order. So no result may depend on either.
    void (*parallel)(Task *task, const void *work, int items);
} Call;
