/* A stand-in for libnvidia-ml.so.1, steered by files in the folder $STAND_IN_NVML.
 *
 * A call returns the number in the file CALL.DEVICE, CALL or all, whichever exists first, and
 * otherwise succeeds. -1 blocks it for as long as the file says so. Device 100 is a MIG device in
 * slot 1 of device 0.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned version, sensor; int celsius; } Temperature;

enum { HANG = -1, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, MIG = 100 };
#define GIB (1ULL << 30)

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_NVML"), name);
    return fopen(path, mode);
}

static long setting(const char *name, long otherwise) {
    long value;
    FILE *file = open_file(name, "r");
    if (!file) return otherwise;
    if (fscanf(file, "%ld", &value) != 1) value = otherwise;
    fclose(file);
    return value;
}

static int outcome(const char *call, intptr_t device) {
    char own[128];
    snprintf(own, sizeof own, "%s.%d", call, (int)device);
    for (;;) {
        int code = setting(own, setting(call, setting("all", 0)));
        if (code != HANG) return code;
        FILE *mark = open_file("hanging", "w");
        if (mark) fclose(mark);
        usleep(5000);
    }
}

/* A handle is the device's number plus one, so that it is never null. */
#define DEVICE (handle - 1)
#define CHECK(call, device) { int code = outcome(call, device); if (code) return code; }
#define READING(function, call, type, value) \
    int function(intptr_t handle, type *out) { CHECK(call, DEVICE); *out = value; return 0; }

int nvmlInitWithFlags(unsigned flags) { return outcome("init", 0); }
int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    CHECK("driver", 0);
    snprintf(out, size, "580.1");
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *out) {
    CHECK("count", 0);
    *out = setting("gpus", 1);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *out) {
    CHECK("handle", index);
    *out = index + 1;
    return 0;
}

int nvmlDeviceGetUUID(intptr_t handle, char *out, unsigned size) {
    CHECK("uuid", DEVICE);
    snprintf(out, size, "%s-%d", DEVICE == MIG ? "MIG" : "GPU", (int)DEVICE);
    return 0;
}

int nvmlDeviceGetName(intptr_t handle, char *out, unsigned size) {
    snprintf(out, size, "Stand-in");
    return 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t handle, Memory *out) {
    CHECK("memory", DEVICE);
    out->total = (DEVICE == MIG ? 10 : setting("total_gib", 80)) * GIB;
    out->used = out->total ? (DEVICE == MIG ? 4 : 21) * GIB : 0;
    return 0;
}

int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned *out) {
    CHECK("utilization", DEVICE);
    out[0] = 75;
    out[1] = 10;
    return 0;
}

READING(nvmlDeviceGetPowerUsage, "power", unsigned, 250500)
READING(nvmlDeviceGetEnforcedPowerLimit, "power", unsigned, 700000)
READING(nvmlDeviceGetTotalEnergyConsumption, "power", u64, 5000000000000)
READING(nvmlDeviceGetCurrentClocksThrottleReasons, "clocks", u64, setting("clock_events", 1))
READING(nvmlDeviceGetMaxMigDeviceCount, "slots", unsigned, 7)

int nvmlDeviceGetTemperature(intptr_t handle, unsigned sensor, unsigned *out) {
    CHECK("temperature", DEVICE);
    *out = 48;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t handle, unsigned *count, Process *out) {
    CHECK("memory", DEVICE);
    unsigned room = *count;
    *count = setting("processes", 0);
    if (room < *count) return INSUFFICIENT_SIZE;
    /* The first one's memory is not available. */
    for (unsigned i = 0; i < *count; i++) out[i] = (Process){1000 + i, i ? i * GIB : ~0ULL, 0, 0};
    return 0;
}

int nvmlDeviceGetMigMode(intptr_t handle, unsigned *current, unsigned *pending) {
    if (DEVICE != 0 || !setting("mig", 0)) return NOT_SUPPORTED;
    *current = *pending = 1;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t handle, unsigned slot, intptr_t *out) {
    *out = MIG + 1;
    return slot == 1 ? 0 : NOT_FOUND;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(intptr_t handle, Memory2 *out) {
    Memory memory;
    int code = nvmlDeviceGetMemoryInfo(handle, &memory);
    if (code) return code;
    out->total = memory.total;
    out->reserved = memory.total ? GIB : 0;
    out->used = memory.used - out->reserved;
    return 0;
}

int nvmlDeviceGetTemperatureV(intptr_t handle, Temperature *out) {
    CHECK("temperature", DEVICE);
    out->celsius = 48;
    return 0;
}

READING(nvmlDeviceGetCurrentClocksEventReasons, "clocks", u64, setting("clock_events", 1))
#endif
