/* The simulated card, as the environment describes it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpusim/driver/driver.h"

enum { KIB = 1024, DRIVER_VERSION = 13000 };

static const gpusim_profile profiles[] = {
    {75, 68, 64 * KIB}, /* which the product must refuse */
    {80, 108, 163 * KIB},  {86, 82, 99 * KIB},   {89, 128, 99 * KIB},       {90, 132, 227 * KIB},
    {100, 148, 227 * KIB}, {120, 170, 99 * KIB}, {121, 48, 99 * KIB, true},
};

static const char *setting(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* A number with an optional K, M or G; negative if it is anything else. */
static int64_t parse_amount(const char *text)
{
    static const char units[] = "KMG";
    char *end = NULL;
    double amount = strtod(text, &end);
    const char *unit = end != text && *end ? strchr(units, *end) : NULL;
    if (unit) {
        amount *= (double)((int64_t)KIB << 10 * (unit - units));
        end++;
    }
    return !*end && amount >= 0 && amount < 0x1p50 ? (int64_t)amount : -1;
}

int cuInit(unsigned flags)
{
    LOCK(NEEDS_NOTHING);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (driver.profile.architecture)
        return CUDA_SUCCESS;

    const char *architecture = setting("GPUSIM_ARCH", "sm_89");
    gpusim_profile profile = {0};
    for (int i = 0; i < COUNT(profiles); i++) {
        char name[16];
        snprintf(name, sizeof name, "sm_%d", profiles[i].architecture);
        if (!strcmp(name, architecture))
            profile = profiles[i];
    }
    profile.memory_bytes = parse_amount(setting("GPUSIM_VRAM", "24G"));
    profile.skip_kernels = strcmp(setting("GPUSIM_SKIP_KERNELS", "0"), "0") != 0;
    profile.drives_display = strcmp(setting("GPUSIM_DISPLAY", "0"), "0") != 0;
    driver.failing_allocation = parse_amount(setting("GPUSIM_FAIL_ALLOCATION", "0"));
    profile.cards = (int)parse_amount(setting("GPUSIM_CARDS", "1"));
    if (profile.cards < 1)
        return FAIL(CUDA_ERROR_NO_DEVICE, "GPUSIM_CARDS must be a number from 1");
    if (!profile.architecture)
        return FAIL(CUDA_ERROR_NO_DEVICE, "GPUSIM_ARCH: there is no profile %s", architecture);
    if (profile.memory_bytes < 0)
        return FAIL(CUDA_ERROR_NO_DEVICE, "GPUSIM_VRAM must be a size such as 12G");
    if (driver.failing_allocation < 0)
        return FAIL(CUDA_ERROR_NO_DEVICE, "GPUSIM_FAIL_ALLOCATION must be a number");
    driver.profile = profile;
    return CUDA_SUCCESS;
}

int cuDriverGetVersion(int *version)
{
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

/* NVRTC asks any driver it finds for a private table. It accepts a refusal, but crashes if the
 * function is missing. */
int cuGetExportTable(const void **table, const void *id)
{
    (void)id;
    *table = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    *count = driver.profile.cards;
    return CUDA_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    if (ordinal < 0 || ordinal >= driver.profile.cards)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int capacity, int device)
{
    ENTER(NEEDS_INIT);
    if (device < 0 || device >= driver.profile.cards)
        return CUDA_ERROR_INVALID_DEVICE;
    if (capacity <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)capacity, "sm_%d simulator", driver.profile.architecture);
    return CUDA_SUCCESS;
}

/* In a domain that no machine has. */
int cuDeviceGetPCIBusId(char *address, int capacity, int device)
{
    ENTER(NEEDS_INIT);
    if (device < 0 || device >= driver.profile.cards)
        return CUDA_ERROR_INVALID_DEVICE;
    snprintf(address, (size_t)capacity, "FFFF:%02X:00.0", device);
    return CUDA_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    ENTER(NEEDS_INIT);
    const gpusim_profile *p = &driver.profile;
    const int answers[][2] = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, p->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, p->drives_display},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, p->integrated},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, p->architecture / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, p->architecture % 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, p->shared_bytes},
    };
    if (device < 0 || device >= driver.profile.cards)
        return CUDA_ERROR_INVALID_DEVICE;
    for (int i = 0; i < COUNT(answers); i++) {
        if (answers[i][0] == attribute) {
            *value = answers[i][1];
            return CUDA_SUCCESS;
        }
    }
    return reject(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not simulated", attribute);
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    ENTER(NEEDS_INIT);
    if (device < 0 || device >= driver.profile.cards)
        return CUDA_ERROR_INVALID_DEVICE;
    *bytes = (size_t)driver.profile.memory_bytes;
    return CUDA_SUCCESS;
}
